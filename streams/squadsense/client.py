"""A client for the gateway, for game servers and tools written in Python. `clients/README.md` has its contract."""

import logging
import random
import re
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from itertools import count
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Self
from urllib.parse import quote

import httpx
import orjson
from tenacity import Retrying, retry_if_exception, stop_before_delay

__all__ = ["Client", "GatewayError", "Rejection"]

log = logging.getLogger(__name__)

Event = dict[str, Any]

_BATCH_BYTES = 2**20
_MATCHES_KEPT, _IDS_KEPT, _PROBLEMS_KEPT = 10_000, 4000, 100
_TICK_LIFETIME_S, _POLL_S, _VIEW_EVERY_S = 10, 25, 0.2
_TYPES = {"formation", "tactic", "fight", "style", "alert"}
_REFUSED_FOR_GOOD = 400, 413, 422  # sending these again would only hold up all that follows
_FIGURES = re.compile(r"[\d.]+")


class GatewayError(Exception):
    """The gateway refused a request, or could not be reached.

    Args:
        reason: The gateway's explanation, which becomes the message.
        status: The HTTP status, or None if there was no answer.
        retry_after_s: How long the gateway asked the caller to wait, or 0.

    >>> with Client(gateway_url) as client:
    ...     try:
    ...         client.poll("m1", wait_s=3600)
    ...     except GatewayError as error:
    ...         print(error.status, error)
    422 query.wait: Input should be less than or equal to 30
    """

    def __init__(self, reason: str, status: int | None = None, retry_after_s: float = 0) -> None:
        super().__init__(reason)
        self.status = status
        self.retry_after_s = retry_after_s


@dataclass(frozen=True)
class Rejection:
    """An event that the gateway could not use. The others in its batch are not affected.

    Args:
        event: The event as it was sent.
        field: The field that is at fault, or None if no one field is.
        reason: What is wrong, and how to put it right.

    >>> with Client(gateway_url) as client:
    ...     rejections = client.send({"match_id": "m1", "player_id": "p9", "score": 3730}) + client.flush()
    >>> [(rejection.event["player_id"], rejection.field) for rejection in rejections]
    [('p9', 'ts')]
    """

    event: Event
    field: str | None
    reason: str


class _Queued(NamedTuple):
    json: bytes
    is_tick: bool
    at: float


@dataclass
class _Match:
    """What a client remembers of a match. `blows` counts the identical combat events at `blows_ts`."""

    path: str
    cursor: str = ""
    seen: dict[str, None] = field(default_factory=dict)
    blows: Counter[str] = field(default_factory=Counter)
    blows_ts: object = None
    heard: SimpleQueue[Event] | None = None
    squads: list[Event] | None = None
    is_over: threading.Event = field(default_factory=threading.Event)


class Client:
    """Sends events to a gateway in batches, and follows what comes of them.

    Calls block, and retry what may be retried, unless it is in the `background`. A client is for one thread. Leaving
    its `with` block flushes it, and puts that flush's rejections in `rejections` and the log.

    Args:
        url: Where the gateway listens.
        key: An API key, or a token. Sending needs the `ingest` scope, and following and lookups need `read`.
        profile: The engine whose axes and units the events use, such as "unreal". The gateway has a default.
        reading: Other query parameters that say how to read the events, such as `{"axes": "x,y"}`.
        answers_in: Query parameters for the coordinates of answers, such as `{"profile": "unreal"}`.
        recording: Whether the ticks come from a recording, so that they are labelled however long they wait.
        background: Leave the network to threads, so that `send`, `poll`, `squads` and `end` return at once.
        batch_size: A batch is sent when it has this many events.
        linger_s: A batch is also sent when an event is added after this long. Only in the background is there a
            timer, so otherwise call `flush` when events stop.
        retry_s: How long a request is retried before `GatewayError` is raised. Unsent events stay for the next flush.
        timeout_s: How long one request may take.
        most_queued: Past this many unsent events, the oldest tick is dropped.

    Attributes:
        warnings: The gateway's warnings about the input so far. Each is also logged, once.
        rejections: Those that no call has returned yet.
        problems: The last hundred failures and drops that were not raised. Each is also logged.

    >>> with Client(gateway_url) as client:
    ...     rejections = client.send({"match_id": "m1", "player_id": "p7", "ts": 0, "score": 3730})
    ...     rejections += client.flush()
    ...     events = client.poll("m1", wait_s=30)
    >>> rejections, [(event["type"], event["player_id"]) for event in events]
    ([], [('style', 'p7')])
    """

    def __init__(
        self,
        url: str = "http://127.0.0.1:8080",
        *,
        key: str | None = None,
        profile: str | None = None,
        reading: Mapping[str, Any] | None = None,
        answers_in: Mapping[str, Any] | None = None,
        recording: bool = False,
        background: bool = False,
        batch_size: int = 100,
        linger_s: float = 0.1,
        retry_s: float = 30,
        timeout_s: float = 10,
        most_queued: int = 20_000,
    ) -> None:
        self.warnings: list[str] = []
        self.rejections: list[Rejection] = []
        self.problems: deque[str] = deque(maxlen=_PROBLEMS_KEPT)
        self._http = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"} if key else {})
        self._query = {name: value for name, value in (("profile", profile), ("recording", recording)) if value}
        self._query |= reading or {}
        self._answers_in, self._background = dict(answers_in or {}), background
        self._batch_size, self._most_queued = batch_size, max(most_queued, batch_size)
        self._linger_s, self._retry_s, self._timeout_s = linger_s, retry_s, timeout_s
        self._retry = Retrying(
            retry=retry_if_exception(_may_retry),
            wait=lambda state: _choose_pause(state.outcome and state.outcome.exception(), state.attempt_number),
            stop=stop_before_delay(retry_s),
            reraise=True,
        )
        self._queue: deque[_Queued] = deque()
        self._leaving: list[_Queued] = []
        self._dropped = 0
        self._matches: dict[str, _Match] = {}
        self._changed, self._closed = threading.Condition(), threading.Event()
        if background:
            self._repeat(self._send_queued, linger_s, self._closed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with closing(self):
            if error_type is None:
                self.rejections = self.flush()

    def close(self) -> None:
        """Stop at once, without sending what waits."""
        for stop in (self._closed, *(match.is_over for match in self._matches.values())):
            stop.set()
        self._http.close()
        for rejection in self.rejections:
            log.warning("Rejected: %s", rejection.reason)

    def send(self, event: dict[str, Any]) -> list[Rejection]:
        """Add an event of any type to the batch. Return the rejections that have come since the last call."""
        if event.get("type") == "combat" and event.get("event_id") is None:
            event = event | {"event_id": self._identify(event)}
        queue, now, is_tick = self._queue, time.monotonic(), "units" in event or event.get("type") == "position"
        with self._changed:
            queue.append(_Queued(_to_json(event), is_tick or ("x" in event and "score" not in event), now))
            if len(queue) > self._most_queued:
                del queue[next((n for n, queued in enumerate(queue) if queued.is_tick), -1)]
                self._dropped += 1
        if not self._background and (len(queue) >= self._batch_size or now - queue[0].at >= self._linger_s):
            return self.flush()
        return self._take_rejections()

    def flush(self) -> list[Rejection]:
        """Send what is waiting, and return the events that the gateway could not use."""
        if not self._background:
            self._retry(self._send_queued)
        with self._changed:
            if not self._changed.wait_for(lambda: not (self._queue or self._leaving), self._retry_s):
                raise GatewayError(f"Events are still waiting. {self.problems[-1] if self.problems else ''}")
        return self._take_rejections()

    def poll(self, match_id: str, *, wait_s: float = 0) -> list[Event]:
        """Return the match's events since the last poll, waiting up to `wait_s` for one.

        If some were trimmed away unread, this raises with status 410, and the next poll goes on from the oldest kept.
        In the background that is one of the `problems`, and the match is followed from its first poll until `forget`.
        """
        match = self._match(match_id)
        if not self._background:
            return self._retry(self._read_feed, match, wait_s)
        if (heard := match.heard) is None:
            heard = match.heard = SimpleQueue()
            self._repeat(lambda: list(map(heard.put, self._read_feed(match, _POLL_S))), 0, match.is_over)
        with suppress(Empty):
            return [heard.get(timeout=wait_s), *(heard.get() for _ in range(heard.qsize()))]
        return []

    def follow(self, match_id: str) -> Iterator[Event]:
        """Yield the match's events as they happen, without end."""
        while True:
            yield from self.poll(match_id, wait_s=_POLL_S)

    def squads(self, match_id: str) -> list[Event]:
        """Return the match's live squads, with their slots and tactics. In the background, the latest fetched."""
        match = self._match(match_id)

        def fetch() -> None:
            match.squads = self._request("GET", f"{match.path}/squads", params=self._answers_in)["squads"]

        if not self._background:
            self._retry(fetch)
        elif match.squads is None:
            match.squads = []
            self._repeat(fetch, _VIEW_EVERY_S, match.is_over)
        return match.squads or []

    def lookup(self, player_ids: Sequence[str]) -> dict[str, Event | None]:
        """Return a lobby's styles by player id, with None for a player who has no counted result. It always blocks."""
        lobby = {"player_ids": list(player_ids)}
        return dict(self._retry(self._request, "POST", "/v1/players/lookup", json=lobby)["players"])

    def end(self, match_id: str) -> list[Rejection]:
        """Flush, then end the match: its squads are forgotten and its alerts clear."""
        if self._background:
            return self.send({"type": "end", "match_id": match_id})
        self.rejections = self.flush()  # if the request fails, the next flush returns them
        self._retry(self._request, "POST", f"{self._match(match_id).path}/end")
        return self._take_rejections()

    def forget(self, match_id: str) -> None:
        """Stop following a match, and forget its cursor."""
        self._match(match_id).is_over.set()
        del self._matches[str(match_id)]

    def _match(self, match_id: object) -> _Match:
        id_ = str(match_id)
        path = "/v1/matches/" + quote(id_, safe="").replace(".", "%2E")  # or ".." would be a step up the path
        self._matches[id_] = match = self._matches.pop(id_, None) or _Match(path)
        if len(self._matches) > _MATCHES_KEPT:
            self._matches.pop(next(iter(self._matches))).is_over.set()
        return match

    def _identify(self, combat: Event) -> str:
        """Return an id that is the same if the whole match is sent again, and differs between identical blows."""
        match, digest = self._match(combat.get("match_id")), blake2b(_to_json(combat), digest_size=10).hexdigest()
        if match.blows_ts != combat.get("ts"):
            match.blows_ts, match.blows = combat.get("ts"), Counter()
        match.blows[digest] += 1
        return f"{digest}-{match.blows[digest]}"

    def _take_rejections(self) -> list[Rejection]:
        with self._changed:
            taken, self.rejections = self.rejections, []
        return taken

    def _send_queued(self) -> None:
        while batch := self._take_batch():
            try:
                body = b"[%b]" % b",".join(queued.json for queued in batch)
                receipt = self._request("POST", "/v1/events", params=self._query, content=body)
            except GatewayError as error:
                if error.status not in _REFUSED_FOR_GOOD:
                    raise
                receipt = {"rejected": [{"index": n, "field": None, "reason": str(error)} for n in range(len(batch))]}
            self._warn(receipt.get("warnings", ()))
            with self._changed:
                for verdict in receipt["rejected"]:
                    event = orjson.loads(batch[verdict["index"]].json)
                    self.rejections.append(Rejection(event, verdict["field"], verdict["reason"]))
                self._leaving = []

    def _take_batch(self) -> list[_Queued]:
        """Return the batch that failed, if any, filled up from the queue. The background drops stale ticks."""
        stale_at = time.monotonic() - _TICK_LIFETIME_S if self._background and "recording" not in self._query else 0
        with self._changed:
            self._queue.extendleft(reversed(self._leaving))
            self._leaving, size = [], 0
            while self._queue and len(self._leaving) < self._batch_size and size < _BATCH_BYTES:
                if (queued := self._queue.popleft()).is_tick and queued.at < stale_at:
                    self._dropped += 1
                else:
                    self._leaving.append(queued)
                    size += len(queued.json)
            if self._dropped:
                self._report(f"{self._dropped} events were dropped, as stale ticks or from a full queue.")
            self._dropped = 0
            self._changed.notify_all()
            return self._leaving

    def _read_feed(self, match: _Match, wait_s: float) -> list[Event]:
        query = {"cursor": match.cursor, "wait": wait_s} | self._answers_in
        try:
            page = self._request("GET", f"{match.path}/events", wait_s, params=query)
        except GatewayError as error:
            match.cursor = "" if error.status == 410 else match.cursor
            raise
        news = {each["id"]: each for each in page["events"] if each["type"] in _TYPES and each["id"] not in match.seen}
        match.cursor = page["cursor"]
        match.seen |= dict.fromkeys(news)
        while len(match.seen) > _IDS_KEPT:
            del match.seen[next(iter(match.seen))]
        return list(news.values())

    def _repeat(self, step: Callable[[], object], every_s: float, until: threading.Event) -> None:
        def run() -> None:
            failures = count(1)
            while not until.is_set():
                try:
                    step()
                    failures, pause = count(1), every_s
                except (GatewayError, RuntimeError) as error:  # httpx raises the second once it is closed
                    pause = _choose_pause(error, next(failures))
                    if not until.is_set():
                        self._report(str(error))
                until.wait(pause)

        threading.Thread(target=run, name="squadsense", daemon=True).start()

    def _report(self, problem: str) -> None:
        self.problems.append(problem)
        log.warning("%s", problem)

    def _warn(self, warnings: Sequence[str]) -> None:
        """Keep and log each warning once, though its figures differ from one request to the next."""
        for text in warnings:
            if _FIGURES.sub("", text) not in [_FIGURES.sub("", known) for known in self.warnings]:
                self.warnings.append(text)
                log.warning("%s", text)

    def _request(self, method: str, path: str, wait_s: float = 0, **options: Any) -> Any:
        try:
            response = self._http.request(method, path, timeout=self._timeout_s + wait_s, **options)
        except httpx.RequestError as error:
            raise GatewayError(f"Cannot reach the gateway ({error}).") from error
        try:
            if response.is_success:
                return response.json()
            reason = response.json()["reason"]
        except (ValueError, KeyError, TypeError):  # a proxy's page
            reason = f"The gateway answered {response.status_code} {response.reason_phrase}."
        retry_after = response.headers.get("retry-after", "")
        raise GatewayError(reason, response.status_code, float(retry_after) if retry_after.isdigit() else 0)


_to_json = partial(orjson.dumps, option=orjson.OPT_SERIALIZE_NUMPY)


def _may_retry(error: BaseException) -> bool:
    return isinstance(error, GatewayError) and error.status in (None, 408, 429, 502, 503, 504)


def _choose_pause(error: object, failures: int) -> float:
    """Double up to 5 s, with jitter so that a fleet of servers does not come back all at once."""
    pause = random.uniform(0.5, 1) * min(5, 0.1 * 2.0 ** min(failures, 6))
    return max(pause, error.retry_after_s if isinstance(error, GatewayError) else 0)
