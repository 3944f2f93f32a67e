"""The routes that write to the topics, and the events' JSON Schemas.

Each route answers only once Kafka has what it was given.
"""

import asyncio
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache, partial, reduce
from itertools import compress, islice
from operator import attrgetter, or_
from pathlib import Path as FilePath
from typing import Annotated, Any, TypeVar, get_args

import msgspec
from fastapi import APIRouter, HTTPException, Path, Query, Request, Response
from pydantic import TypeAdapter
from redis import RedisError

from squadsense import metrics
from squadsense.errors import Unavailable, UserError
from squadsense.events import Fault, FaultCode, Reader, encode
from squadsense.events.fast_json import TickParser
from squadsense.events.outputs import Outgoing, RejectedEvent, Source, rejection, to_json
from squadsense.gateway.auth import Authorizer
from squadsense.gateway.errors import AS_IN_EVENTS, error_responses
from squadsense.gateway.limits import RateLimiter, SquadLimiter
from squadsense.records import CLEAN, KIND_OF, KIND_TAGGED, KINDS, RECORDING, Message
from squadsense.runtime.producer import TooLarge, why_refused
from squadsense.runtime.system import System
from squadsense.runtime.topics import Topics
from squadsense.settings import AS_CLEAN, ReadingQuery
from squadsense.store.feeds import append_rejections
from squadsense.store.players import is_known
from squadsense_models.events.faults import quote
from squadsense_models.events.sanity_checks import SAMPLED_SQUADS, UNGROUPED, InputSample
from squadsense_models.events.schema import EndEvent, Event, PositionEvent, TickEvent
from squadsense_models.formations.classifier import SHIPPED, Card
from squadsense_models.ticks import Squad, order_name

PUBLISH_TIMEOUT_S = 5
REDIS_WAIT_S = 1
INLINE_BYTES = 256 * 1024  # a larger body is read in a thread, so that it does not hold up other requests
MOST_ORDER_WARNINGS = 5
SAMPLED_PER_S = 300  # units; past that, requests go by without warnings, which the workers still give

EVENTS_OUT = {kind.__name__.removesuffix("Event").lower(): kind for kind in get_args(Outgoing)}
_RENAMED = {b'TickEvent"': b'Tick"', b'ResultEvent"': b'MatchResult"'}  # generated clients know them by these
_NEED_NO_TYPE = ("Tick", "PositionEvent", "MatchResult")

_SQUAD_EVENTS = frozenset({TickEvent, PositionEvent})
_squad_ids = attrgetter("match_id", "team", "squad_id")

T = TypeVar("T")


@dataclass(frozen=True)
class Verdict:
    index: int
    field: str | None
    reason: str


@dataclass(frozen=True)
class Receipt:
    """`accepted` events are in Kafka. Each of the others has a verdict, by its index from 0.

    `warnings` is there if the request alone gives reason to doubt that it was read as it was meant.
    """

    accepted: int
    rejected: list[Verdict]
    warnings: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Queued:
    """The request is in Kafka, behind the events that were accepted before it."""

    queued: bool


@dataclass(frozen=True)
class _QueryReader:
    """How the requests with one query string are read, and what their rejections need to be read again."""

    reader: Reader
    record_kind: bytes
    source: Source
    warnings: list[str]

    def rejection(self, fault: Fault, index: int) -> RejectedEvent:
        return rejection(fault, {"route": "/v1/events", "index": index, **self.source})


@dataclass
class _Submission:
    """What is kept of a request while it waits for Kafka. Its events are not, so the next one's reuse their memory."""

    messages: list[Message]
    types: list[type]
    """The type of each event, by index."""
    texts: Sequence[bytes]
    """The clean form of each event that has no fault."""
    faults: dict[int, Fault]
    rejections: list[RejectedEvent]
    warnings: list[str]

    def refuse_too_large(self, error: TooLarge) -> None:
        """Give a fault to each event that Kafka refused for its size."""
        reasons = {message.value: why_refused(message) for message in error.messages}
        sent = [n for n in range(len(self.types)) if n not in self.faults]
        for n, text in zip(sent, self.texts, strict=True):
            if text in reasons:
                self.faults[n] = Fault(reasons[text], None, FaultCode.LIMIT.value, text)


class Ingester:
    """Checks a request's events against the schema and the limits, and publishes those that pass."""

    def __init__(self, system: System) -> None:
        self._settings = settings = system.settings
        self._system = system
        self._topics = Topics.under(settings.prefix)
        self._reader_for: Callable[[bytes], _QueryReader] = lru_cache(maxsize=64)(self._make_reader)
        self._clean_reader = self._reader_for(AS_CLEAN.encode())
        self._rate = RateLimiter(settings.limits.events_per_second)
        self._new_squad_samples, self._other_samples = (RateLimiter(SAMPLED_PER_S, saved_s=60) for _ in range(2))
        self._squads = SquadLimiter(settings)
        self._parser = TickParser(settings.limits)

    @cached_property
    def _parser_loading(self) -> asyncio.Future[object]:
        """The parser's kernel is loaded when first wanted, and in a thread, since it may have to be compiled."""
        return asyncio.ensure_future(asyncio.to_thread(self._parser.split, b"{}"))

    async def ingest(self, request: Request) -> Response:
        """Answer with a `Receipt`."""
        query = self._reader_for(request.scope["query_string"])
        self._rate.check(time.monotonic())
        body, read = await request.body(), partial(query.reader.events, sample=False)
        submission = self._prepare_ticks(query, body) or self._prepare(
            query, read(body) if len(body) <= INLINE_BYTES else await asyncio.to_thread(read, body)
        )
        try:
            await self._publish(submission.messages)
        except TooLarge as error:  # all the rest are in Kafka, so the request as a whole has not failed
            submission.refuse_too_large(error)
        await self._report(submission, query.reader)
        verdicts = [Verdict(n, fault.field, fault.reason) for n, fault in sorted(submission.faults.items())]
        receipt = {"accepted": len(submission.types) - len(verdicts), "rejected": verdicts}
        warnings = {"warnings": submission.warnings} if submission.warnings else {}
        return Response(to_json(receipt | warnings), media_type="application/json")

    async def end_match(self, match_id: str) -> None:
        await self._publish(self._topics.pack([EndEvent(match_id)]))
        self._squads.end(match_id)

    async def erase_player(self, player_id: str) -> None:
        await self._publish([self._topics.erasure(player_id), self._topics.unit_erasure(player_id)])

    def _make_reader(self, query_string: bytes) -> _QueryReader:
        text = query_string.decode(errors="replace")
        try:
            query = ReadingQuery.parse(text)
            reader = self._settings.reader(**query.options())
        except UserError as error:
            raise HTTPException(422, str(error)) from None
        source: Source = {"profile": reader.profile} | ({"query": query.text()} if query.options() else {})
        warnings = [*ReadingQuery.misspellings(text), *reader.take_warnings()]
        return _QueryReader(reader, RECORDING if query.recording else CLEAN, source, warnings)

    def _prepare_ticks(self, query: _QueryReader, body: bytes) -> _Submission | None:
        """Do as `_prepare` without decoding the body, if it holds only clean ticks of live squads. Most do."""
        may_split = len(body) <= INLINE_BYTES and query.reader.may_parse_as_is(body) and self._parser_loading.done()
        if not (may_split and (ticks := self._parser.split_body(body))):
            return None
        (headers, texts), now = ticks, time.monotonic()
        squads = [header.squad for header in headers]
        self._squads.expire(now)
        if not self._squads.admit_if_live(squads, now):
            return None
        self._rate.spend(len(texts), now)
        by_match = defaultdict(list)
        for squad, text in zip(squads, texts, strict=True):
            by_match[squad.match_id].append(text)
        messages = self._topics.pack_by_match(by_match, query.record_kind)
        warnings = self._check_sanity(_read_sample(query.reader, squads, texts), now, new_squads=False)
        warnings += self._check_orders({header.order for header in headers})
        return _Submission(messages, [TickEvent] * len(texts), texts, {}, [], query.warnings + warnings)

    def _prepare(self, query: _QueryReader, items: Sequence[Any]) -> _Submission:
        now, types = time.monotonic(), list(map(type, items))
        self._rate.spend(len(items), now)
        squads_before = self._squads.expire(now)
        is_routine = _SQUAD_EVENTS.issuperset(types) and self._squads.admit_if_live(map(_squad_ids, items), now)
        faults = {} if is_routine else self._admit(items, now)
        events = _without(faults, items)
        texts = list(map(encode, events))
        rejections = [  # a tick that was read and then turned away is kept in the clean form
            (query if fault is items[n] else self._clean_reader).rejection(fault, n) for n, fault in faults.items()
        ]
        messages = [*self._topics.pack(events, query.record_kind, texts), *map(self._topics.outgoing, rejections)]
        warnings = [*query.warnings, *self._check_sanity(items, now, new_squads=len(self._squads) > squads_before)]
        warnings += query.reader.take_warnings()
        warnings += self._check_orders({order_name(event.order) for event in events if type(event) in _SQUAD_EVENTS})
        return _Submission(messages, types, texts, faults, rejections, warnings)

    def _admit(self, items: Sequence[Any], now: float) -> dict[int, Fault]:
        """Return, by index, the reader's faults and one for each event of a squad that is past the limit."""
        faults = {}
        for index, item in enumerate(items):
            if type(item) in _SQUAD_EVENTS:
                if not self._squads.admit(_squad_ids(item), now):
                    faults[index] = self._settings.limits.too_many_squads(item, self._squads.count(item.match_id))
            elif isinstance(item, Fault):
                faults[index] = item
            elif type(item) is EndEvent and item.round is None:
                self._squads.end(item.match_id)
        return faults

    def _check_orders(self, orders: set[str | None]) -> list[str]:
        named = sorted(order for order in orders if order and order != "none")
        known = formation_labels(self._settings.model) if named else []
        ignored = [quote(order) for order in named if order not in known][:MOST_ORDER_WARNINGS]
        return [f"The order {order} is ignored, since the model knows only {', '.join(known)}." for order in ignored]

    def _check_sanity(self, items: Iterable[Event | Fault], now: float, *, new_squads: bool) -> list[str]:
        """Return warnings about the input. New squads have their own allowance, so a first try is always sampled."""
        allowance = self._new_squad_samples if new_squads else self._other_samples
        if not allowance.has_room(now):
            return []
        sample = InputSample()
        allowance.spend(sample.add(items), now)
        found = sample.warnings(self._settings.styles)
        return [warning[1] for warning in found if new_squads or warning != UNGROUPED]

    async def _publish(self, messages: Sequence[Message]) -> None:
        try:
            async with asyncio.timeout(PUBLISH_TIMEOUT_S):
                await self._system.publisher.publish(messages)
        except TimeoutError:
            raise Unavailable("Kafka did not answer in time. Sending the same events again is safe.") from None

    async def _report(self, submission: _Submission, reader: Reader) -> None:
        """Tell the metrics and the dashboard what became of the events."""
        accepted = _without(submission.faults, submission.types)
        counts = {("accepted", KIND_OF[type_].tag): accepted.count(type_) for type_ in set(accepted)}
        counts |= {("skipped", reason): n for reason, n in reader.take_skips().items() if n}
        if submission.faults:
            counts |= Counter(("rejected", fault.code) for fault in submission.faults.values())
        metrics.add_counts(counts)
        if submission.rejections:
            appending = asyncio.to_thread(append_rejections, self._system.store, submission.rejections)
            with suppress(RedisError, TimeoutError):  # Kafka has the events, and only the dashboard misses them
                await asyncio.wait_for(appending, REDIS_WAIT_S)


@cache
def formation_labels(model: FilePath | None) -> list[str]:
    return [label for label in Card.read(model or SHIPPED).labels if label != "none"]


def _read_sample(reader: Reader, squads: list[Squad], texts: list[bytes]) -> Iterator[Event | Fault]:
    """Decode just the ticks that a sample takes, and only once it asks for them."""
    sampled = set(islice(dict.fromkeys(squads), SAMPLED_SQUADS))
    yield from reader.events(b"\n".join(compress(texts, map(sampled.__contains__, squads))), sample=False)


def _without(indices: Collection[int], items: Sequence[T]) -> Sequence[T]:
    return [item for n, item in enumerate(items) if n not in indices] if indices else items


def ingest_routes(ingester: Ingester, system: System, auth: Authorizer) -> APIRouter:
    router = APIRouter(responses=error_responses(401, 403, 422, 503), tags=["writing"])
    may_ingest = [auth.require("ingest")]
    AnId = Annotated[str, Path(min_length=1, max_length=system.settings.limits.id_length), AS_IN_EVENTS]
    body = {"application/json": {"schema": request_schema()[0]}, "application/x-ndjson": {"schema": {"type": "string"}}}

    @router.post(
        "/v1/events",
        dependencies=may_ingest,
        responses=error_responses(400, 408, 413, 429),
        response_model=Receipt,
        openapi_extra={"requestBody": {"required": True, "content": body}},
    )
    async def send_events(request: Request, _: Annotated[ReadingQuery, Query()]) -> Response:
        """Send events of any type: one event, an array or JSON Lines, plain or gzip."""
        return await ingester.ingest(request)

    @router.post("/v1/matches/{match_id:path}/end", dependencies=may_ingest, responses=error_responses(404))
    async def end_match(match_id: AnId) -> Queued:
        """Forget a match's squads and clear its alerts."""
        await ingester.end_match(match_id)
        return Queued(True)

    @router.delete("/v1/players/{player_id:path}", dependencies=[auth.require("admin")], responses=error_responses(404))
    async def erase_player(player_id: AnId) -> Queued:
        """Erase a player. Later results start afresh."""
        known = await asyncio.to_thread(is_known, system.store, player_id)
        await ingester.erase_player(player_id)  # even if unknown: their first result may still be on its way
        if not known:
            raise HTTPException(404, "There is no such player. Any result of theirs that is on its way will be erased.")
        return Queued(True)

    return router


def json_schema(name: str) -> dict[str, Any]:
    """Return one event's schema. That of an incoming event is of its clean form, though the reader takes others."""
    if name in EVENTS_OUT:
        schema = TypeAdapter(EVENTS_OUT[name]).json_schema()
    else:
        reference, parts = _incoming_schema(KIND_TAGGED[name].schema, "#/$defs/{name}")
        schema = parts.pop(reference["$ref"].rpartition("/")[2]) | ({"$defs": parts} if parts else {})
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def request_schema() -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the schema of a body of events, and the components that it refers to."""
    schema, parts = _incoming_schema(reduce(or_, (kind.schema for kind in KINDS)), "#/components/schemas/{name}")
    return {"anyOf": [*schema["anyOf"], {"type": "array", "items": {"anyOf": schema["anyOf"]}}]}, parts


def _incoming_schema(kind: Any, references: str) -> tuple[dict[str, Any], dict[str, Any]]:
    text = msgspec.json.encode(msgspec.json.schema_components([kind], ref_template=references))
    for name, known_as in _RENAMED.items():
        text = text.replace(name, known_as)
    (schema,), parts = msgspec.json.decode(text)
    for name, part in parts.items():
        del part["additionalProperties"]  # an unknown field never rejects an event
        if name in _NEED_NO_TYPE:
            part["required"].remove("type")
            part["properties"]["type"] = {"description": f"Optional: {part['properties']['type']['enum'][0]}."}
    return schema, parts
