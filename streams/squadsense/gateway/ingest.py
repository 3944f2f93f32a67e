"""The routes that write to the topics. Each answers only once Kafka has what it was given."""

import asyncio
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query, Request
from redis import RedisError

from squadsense.broker.publisher import TooLarge
from squadsense.broker.topics import CLEAN, RECORDING, Message, Topics
from squadsense.errors import Unavailable
from squadsense.events import Fault, Incoming, Profile, Reader, encode
from squadsense.events.outgoing import RejectedEvent, rejection
from squadsense.events.schema import EndEvent
from squadsense.gateway.access import Access
from squadsense.gateway.admission import Capacity, Rate
from squadsense.gateway.ids import AS_IN_EVENTS
from squadsense.gateway.refusals import faults_of_size, refusals
from squadsense.gateway.roster import Roster
from squadsense.gateway.schemas import request_schema
from squadsense.monitoring import metrics
from squadsense.store.feeds import note_rejections
from squadsense.system import System
from squadsense_models.formations.tick import Tick

PUBLISH_TIMEOUT_S = 5
QUEUE_BYTES = 64 * 2**20
INLINE_BYTES = 256 * 1024  # a larger body is read in a thread, so that it does not hold up other requests


@dataclass(frozen=True)
class Verdict:
    index: int
    field: str | None
    reason: str


@dataclass(frozen=True)
class Receipt:
    """`accepted` events are in Kafka. Each of the others has a verdict, by its index from 0."""

    accepted: int
    rejected: list[Verdict]


@dataclass(frozen=True)
class Queued:
    """The request is in Kafka, behind the events that were accepted before it."""

    queued: bool


class Intake:
    def __init__(self, system: System) -> None:
        settings = system.settings
        self._system = system
        self._limits = settings.limits
        self._topics = Topics.under(settings.prefix)
        self._readers = {profile: Reader(profile, settings.limits) for profile in Profile}
        self._units_dropped = 0
        self._rate = Rate(settings.limits.events_per_second)
        self._queue = Capacity(QUEUE_BYTES, "The queue to Kafka is full.")
        self._roster = Roster(settings)

    async def take(self, request: Request, profile: Profile, kind: bytes) -> Receipt:
        self._rate.check(time.monotonic())
        self._queue.check()
        body = await request.body()
        with self._queue.taking(len(body)):
            items = await self._read(body, self._readers[profile])
            self._rate.spend(len(items), time.monotonic())
            events, faults = self._admit(items, time.monotonic())
            rejections = [
                # A tick that was read and then turned away is kept in the plain form.
                rejection(
                    fault,
                    {"route": "/v1/events", "index": n, "profile": profile if fault is items[n] else Profile.UNITY},
                )
                for n, fault in faults.items()
            ]
            try:
                await self._publish([*self._topics.pack(events, kind), *map(self._topics.outgoing, rejections)])
            except TooLarge as refusal:  # all the rest are in Kafka, so the request as a whole has not failed
                sent = dict(zip((n for n in range(len(items)) if n not in faults), events, strict=True))
                refused = faults_of_size(refusal, {n: encode(event) for n, event in sent.items()})
                events, faults = [sent[n] for n in sent if n not in refused], dict(sorted((faults | refused).items()))
                metrics.count(Counter(("rejected", fault.code) for fault in refused.values()))
        await self._record(events, rejections)
        return Receipt(len(events), [Verdict(n, fault.field, fault.reason) for n, fault in faults.items()])

    async def end(self, match_id: str) -> None:
        await self._publish(self._topics.pack([EndEvent(match_id)]))
        self._roster.end(match_id)

    async def erase(self, player_id: str) -> None:
        await self._publish([self._topics.erasure(player_id)])

    async def _read(self, body: bytes, reader: Reader) -> list[Incoming | Fault]:
        return reader.read(body) if len(body) <= INLINE_BYTES else await asyncio.to_thread(reader.read, body)

    def _admit(self, items: Sequence[Incoming | Fault], now: float) -> tuple[list[Incoming], dict[int, Fault]]:
        self._roster.expire(now)
        events: list[Incoming] = []
        faults = {}
        for index, item in enumerate(items):
            if isinstance(item, Fault):
                faults[index] = item
            elif not isinstance(item, Tick):
                events.append(item)
            elif self._roster.has_room_for(item.squad):
                self._roster.hear(item.squad, now)
                events.append(item)
            else:
                faults[index] = self._limits.too_many_squads(item)
        return events, faults

    async def _publish(self, messages: Sequence[Message]) -> None:
        try:
            async with asyncio.timeout(PUBLISH_TIMEOUT_S):
                await self._system.publisher.publish(messages)
        except TimeoutError:
            raise Unavailable("Kafka did not answer in time. Sending the same events again is safe.") from None

    async def _record(self, events: Sequence[Incoming], rejections: Sequence[RejectedEvent]) -> None:
        ticks = sum(isinstance(event, Tick) for event in events)
        counts = Counter(("rejected", event.code) for event in rejections)
        counts["accepted", "tick"], counts["accepted", "result"] = ticks, len(events) - ticks
        dropped = sum(reader.units_dropped for reader in self._readers.values())
        counts["skipped", "unit_without_position"], self._units_dropped = dropped - self._units_dropped, dropped
        metrics.count(counts)
        if rejections:
            with suppress(RedisError):  # the caller has the verdicts and Kafka the events: only the dashboard misses
                await asyncio.to_thread(note_rejections, self._system.store, rejections)


def ingest_routes(system: System, access: Access) -> APIRouter:
    router = APIRouter(responses=refusals(401, 403, 422, 503), tags=["writing"])
    intake = Intake(system)
    AnId = Annotated[str, Path(min_length=1, max_length=system.settings.limits.id_length), AS_IN_EVENTS]
    body = {"application/json": {"schema": request_schema()[0]}, "application/x-ndjson": {"schema": {"type": "string"}}}

    @router.post(
        "/v1/events",
        dependencies=[access.needs("ingest")],
        responses=refusals(400, 408, 413, 429),
        openapi_extra={"requestBody": {"required": True, "content": body}},
    )
    async def send_events(
        request: Request,
        profile: Annotated[Profile, Query(description="The engine's axes and units.")] = system.settings.profile,
        recording: Annotated[bool, Query(description="These ticks are not live, so never shed them.")] = False,
    ) -> Receipt:
        """Send ticks and match results: one event, an array or JSON Lines, plain or gzip."""
        return await intake.take(request, profile, RECORDING if recording else CLEAN)

    @router.post("/v1/matches/{match_id:path}/end", dependencies=[access.needs("ingest")], responses=refusals(404))
    async def end_match(match_id: AnId) -> Queued:
        """Forget a match's squads and clear its alerts."""
        await intake.end(match_id)
        return Queued(True)

    @router.delete("/v1/players/{player_id:path}", dependencies=[access.needs("admin")], responses=refusals(404))
    async def erase_player(player_id: AnId) -> Queued:
        """Erase a player. Later results start afresh."""
        known = await asyncio.to_thread(system.store.redis.exists, system.store.keys.player(player_id))
        await intake.erase(player_id)  # even if unknown: their first result may still be on its way
        if not known:
            raise HTTPException(404, "There is no such player. Any result of theirs that is on its way will be erased.")
        return Queued(True)

    return router
