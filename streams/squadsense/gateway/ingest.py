"""The routes that write to the topics. Each answers only once Kafka has what it was given.

The events' JSON Schemas, which are also in the OpenAPI document.

Those of events in are of the clean form. The reader takes many more forms than these; `docs/input.md` lists them.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from operator import or_
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, HTTPException, Path, Request, Response
from pydantic import TypeAdapter
from redis import RedisError

from squadsense import metrics
from squadsense.errors import Unavailable, UserError
from squadsense.events import Fault, Reader, encode
from squadsense.events.kinds import KIND_OF, KIND_TAGGED, KINDS
from squadsense.events.outgoing import (
    AlertEvent,
    FormationEvent,
    RejectedEvent,
    Source,
    StyleEvent,
    TacticEvent,
    rejection,
    to_json,
)
from squadsense.gateway.auth import SECURITY, Access
from squadsense.gateway.errors import AS_IN_EVENTS, faults_of_size, refusals
from squadsense.gateway.limits import Capacity, Rate, Roster
from squadsense.records import CLEAN, RECORDING, Message
from squadsense.runtime.producer import TooLarge
from squadsense.runtime.system import System
from squadsense.runtime.topics import Topics
from squadsense.settings import AS_CLEAN, ReadingQuery
from squadsense.store.feeds import append_rejections
from squadsense.store.players import is_known
from squadsense_models.events.sanity_checks import UNGROUPED, InputSample
from squadsense_models.events.schema import EndEvent, Event, PositionEvent, TickEvent

PUBLISH_TIMEOUT_S = 5
QUEUE_BYTES = 64 * 2**20
INLINE_BYTES = 256 * 1024  # a larger body is read in a thread, so that it does not hold up other requests
LOOKED_AT_PER_S = 300  # units; past that, requests go by without warnings, which the workers still give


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
class _Way:
    """How the requests with one query string are read, and what their rejections need to be read again."""

    reader: Reader
    kind: bytes
    source: Source
    warnings: list[str]

    def rejection(self, fault: Fault, index: int) -> RejectedEvent:
        return rejection(fault, {"route": "/v1/events", "index": index, **self.source})


@dataclass
class _Load:
    """What is kept of a request while Kafka is waited for. Without its events, the next one's reuse their memory."""

    messages: list[Message]
    types: dict[int, type]
    """Of the accepted events, by index."""
    texts: list[bytes]
    faults: dict[int, Fault]
    rejections: list[RejectedEvent]
    warnings: list[str]


class Intake:
    def __init__(self, system: System) -> None:
        self._settings = settings = system.settings
        self._system = system
        self._topics = Topics.under(settings.prefix)
        self._way: Callable[[bytes], _Way] = lru_cache(maxsize=64)(self._new_way)
        self._as_clean = self._way(AS_CLEAN.encode())
        self._rate = Rate(settings.limits.events_per_second)
        self._first_looks, self._later_looks = (Rate(LOOKED_AT_PER_S, saved_s=60) for _ in range(2))
        self._queue = Capacity(QUEUE_BYTES, "The queue to Kafka is full.")
        self._roster = Roster(settings)

    async def take(self, request: Request) -> Receipt:
        way = self._way(request.scope["query_string"])
        self._rate.check(time.monotonic())
        self._queue.check()
        body, read = await request.body(), way.reader.events_as_sent
        with self._queue.taking(len(body)):
            load = self._load(way, *read(body) if len(body) <= INLINE_BYTES else await asyncio.to_thread(read, body))
            try:
                await self._publish(load.messages)
            except TooLarge as refusal:  # all the rest are in Kafka, so the request as a whole has not failed
                load.faults |= faults_of_size(refusal, dict(zip(load.types, load.texts, strict=True)))
                load.types = {n: type_ for n, type_ in load.types.items() if n not in load.faults}
        await self._record(load, way.reader)
        verdicts = [Verdict(n, fault.field, fault.reason) for n, fault in sorted(load.faults.items())]
        return Receipt(len(load.types), verdicts, load.warnings)

    async def end(self, match_id: str) -> None:
        await self._publish(self._topics.pack([EndEvent(match_id)]))
        self._roster.end(match_id)

    async def erase(self, player_id: str) -> None:
        await self._publish([self._topics.erasure(player_id), self._topics.unit_erasure(player_id)])

    def _new_way(self, query_string: bytes) -> _Way:
        text = query_string.decode(errors="replace")
        try:
            query = ReadingQuery.parse(text)
            reader = self._settings.reader(**query.options())
        except UserError as error:
            raise HTTPException(422, str(error)) from None
        source: Source = {"profile": reader.profile} | ({"query": query.text()} if query.options() else {})
        warnings = [*ReadingQuery.misspellings(text), *reader.warnings.values()]
        return _Way(reader, RECORDING if query.recording else CLEAN, source, warnings)

    def _load(self, way: _Way, items: Sequence[Event | Fault], as_sent: list[bytes] | None) -> _Load:
        now = time.monotonic()
        self._rate.spend(len(items), now)
        known = self._roster.expire(now)
        events, faults = self._admit(items, now)
        rejections = [  # a tick that was read and then turned away is kept in the clean form
            (way if fault is items[n] else self._as_clean).rejection(fault, n) for n, fault in faults.items()
        ]
        texts = [as_sent[n] for n in events] if as_sent else list(map(encode, events.values()))
        messages = [*self._topics.pack(events.values(), way.kind, texts), *map(self._topics.outgoing, rejections)]
        warnings = [*way.warnings, *self._doubts(items, now, newcomers=len(self._roster) > known)]
        return _Load(messages, {n: type(event) for n, event in events.items()}, texts, faults, rejections, warnings)

    def _admit(self, items: Sequence[Event | Fault], now: float) -> tuple[dict[int, Event], dict[int, Fault]]:
        """The events and the faults, by index."""
        roster, events, faults = self._roster, {}, {}
        for index, item in enumerate(items):
            if type(item) is TickEvent or type(item) is PositionEvent:
                if not roster.admit((item.match_id, item.team, item.squad_id), now):
                    faults[index] = self._settings.limits.too_many_squads(item)
                    continue
            elif isinstance(item, Fault):
                faults[index] = item
                continue
            elif type(item) is EndEvent and item.round is None:
                roster.end(item.match_id)
            events[index] = item
        return events, faults

    def _doubts(self, items: Sequence[Event | Fault], now: float, *, newcomers: bool) -> list[str]:
        """New squads have an allowance of their own, so that someone's first try is looked at on a busy gateway."""
        allowance, look = self._first_looks if newcomers else self._later_looks, InputSample()
        if not allowance.has_room(now):
            return []
        allowance.spend(look.add(items), now)
        return [
            doubt[1] for doubt in look.warnings(self._settings.styles.min_duration_s) if newcomers or doubt != UNGROUPED
        ]

    async def _publish(self, messages: Sequence[Message]) -> None:
        try:
            async with asyncio.timeout(PUBLISH_TIMEOUT_S):
                await self._system.publisher.publish(messages)
        except TimeoutError:
            raise Unavailable("Kafka did not answer in time. Sending the same events again is safe.") from None

    async def _record(self, load: _Load, reader: Reader) -> None:
        counts = Counter(("rejected", fault.code) for fault in load.faults.values())
        counts.update({("accepted", KIND_OF[type_].tag): n for type_, n in Counter(load.types.values()).items()})
        counts.update({("skipped", reason): n for reason, n in reader.take_skips().items() if n})
        metrics.count(counts)
        if load.rejections:
            with suppress(RedisError):  # the caller has the verdicts and Kafka the events: only the dashboard misses
                await asyncio.to_thread(append_rejections, self._system.store, load.rejections)


def ingest_routes(system: System, access: Access) -> APIRouter:
    router = APIRouter(responses=refusals(401, 403, 422, 503), tags=["writing"])
    intake = Intake(system)
    AnId = Annotated[str, Path(min_length=1, max_length=system.settings.limits.id_length), AS_IN_EVENTS]
    body = {"application/json": {"schema": request_schema()[0]}, "application/x-ndjson": {"schema": {"type": "string"}}}

    @router.post(
        "/v1/events",
        responses=refusals(400, 408, 413, 429),
        response_model=Receipt,
        # FastAPI would solve the query and the key's dependency anew for each request, at the cost of many ticks.
        openapi_extra={
            "requestBody": {"required": True, "content": body},
            "parameters": query_parameters(),
            "security": SECURITY,
        },
    )
    async def send_events(request: Request) -> Response:
        """Send events of any type: one event, an array or JSON Lines, plain or gzip."""
        access.check(request, "ingest")
        receipt = await intake.take(request)
        answer: dict[str, Any] = {"accepted": receipt.accepted, "rejected": receipt.rejected}
        answer |= {"warnings": receipt.warnings} if receipt.warnings else {}
        return Response(to_json(answer), media_type="application/json")

    @router.post("/v1/matches/{match_id:path}/end", dependencies=[access.needs("ingest")], responses=refusals(404))
    async def end_match(match_id: AnId) -> Queued:
        """Forget a match's squads and clear its alerts."""
        await intake.end(match_id)
        return Queued(True)

    @router.delete("/v1/players/{player_id:path}", dependencies=[access.needs("admin")], responses=refusals(404))
    async def erase_player(player_id: AnId) -> Queued:
        """Erase a player. Later results start afresh."""
        known = await asyncio.to_thread(is_known, system.store, player_id)
        await intake.erase(player_id)  # even if unknown: their first result may still be on its way
        if not known:
            raise HTTPException(404, "There is no such player. Any result of theirs that is on its way will be erased.")
        return Queued(True)

    return router


EVENTS_OUT = {
    "formation": FormationEvent,
    "tactic": TacticEvent,
    "style": StyleEvent,
    "alert": AlertEvent,
    "rejected": RejectedEvent,
}

_RENAMED = {b'TickEvent"': b'Tick"', b'ResultEvent"': b'MatchResult"'}  # generated clients know them by these
_NEED_NO_TYPE = ("Tick", "PositionEvent", "MatchResult")


def json_schema(name: str) -> dict[str, Any]:
    if name in EVENTS_OUT:
        schema = TypeAdapter(EVENTS_OUT[name]).json_schema()
    else:
        reference, parts = _of_events_in(KIND_TAGGED[name].schema, "#/$defs/{name}")
        schema = parts.pop(reference["$ref"].rpartition("/")[2]) | ({"$defs": parts} if parts else {})
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def request_schema() -> tuple[dict[str, Any], dict[str, Any]]:
    """The schema of a body of events, and the components that it refers to."""
    schema, parts = _of_events_in(reduce(or_, (kind.schema for kind in KINDS)), "#/components/schemas/{name}")
    return {"anyOf": [*schema["anyOf"], {"type": "array", "items": {"anyOf": schema["anyOf"]}}]}, parts


def query_parameters() -> list[dict[str, Any]]:
    """Those of a request with events, as OpenAPI lists them."""
    schema = ReadingQuery.model_json_schema()
    parameters = []
    for name, about in schema["properties"].items():
        kind = about.get("anyOf", [{"type": about.get("type")}])[0]  # without null, which a query cannot say
        kind = schema["$defs"]["Profile"] if "$ref" in kind else kind
        parameters.append({"name": name, "in": "query", "description": about["description"], "schema": kind})
    return parameters


def _of_events_in(kind: Any, references: str) -> tuple[dict[str, Any], dict[str, Any]]:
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
