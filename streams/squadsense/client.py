"""A small client for the gateway, for game servers and tools written in Python."""

import logging
import re
import time
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote

import httpx
import orjson
from tenacity import RetryCallState, Retrying, retry_if_exception, stop_before_delay, wait_random_exponential

__all__ = ["Client", "GatewayError", "Rejection"]

log = logging.getLogger(__name__)

Event = dict[str, Any]

_BATCH_BYTES = 2**20
_CURSORS_KEPT = 100_000
_FIGURES = re.compile(r"[\d.]+")
_BACK_OFF = wait_random_exponential(multiplier=0.2, min=0.1, max=5)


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


class Client:
    """Sends events to a gateway in batches, and follows what comes of them.

    Calls block, and retry what may be retried. A client is for one thread. Leaving its `with` block flushes it, and
    drops that flush's rejections.

    Args:
        url: Where the gateway listens.
        key: An API key. Sending needs the `ingest` scope, and following and lookups need `read`.
        profile: The engine whose axes and units the events use, such as "unreal". The gateway has a default.
        reading: Other query parameters that say how to read the events, such as `{"axes": "x,y"}`.
        recording: Whether the ticks come from a recording, so that they are labelled however long they wait.
        batch_size: A batch is sent when it has this many events.
        linger_s: A batch is also sent when an event is added after this long. There is no timer, so call `flush`
            when events stop.
        retry_s: How long a request is retried before `GatewayError` is raised. Unsent events stay for the next flush.

    Attributes:
        warnings: The gateway's warnings about the input so far. Each is also logged, once.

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
        recording: bool = False,
        batch_size: int = 100,
        linger_s: float = 0.1,
        retry_s: float = 30,
    ) -> None:
        self._http = httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"} if key else {}, timeout=40)
        self._query = {name: value for name, value in (("profile", profile), ("recording", recording)) if value}
        self._query |= reading or {}
        self.warnings: list[str] = []
        self._batch_size = batch_size
        self._linger_s = linger_s
        self._retrying = Retrying(
            retry=retry_if_exception(_may_retry), wait=_choose_pause, stop=stop_before_delay(retry_s), reraise=True
        )
        self._batch: list[bytes] = []
        self._batch_bytes = 0
        self._batch_began = 0.0
        self._rejections: list[Rejection] = []
        self._cursors: OrderedDict[str, str] = OrderedDict()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with closing(self._http):
            if error_type is None:
                self.flush()

    def send(self, event: dict[str, Any]) -> list[Rejection]:
        """Add an event of any type to the batch. If that sends the batch, return its rejections."""
        if not self._batch:
            self._batch_began = time.monotonic()
        self._batch.append(orjson.dumps(event, option=orjson.OPT_SERIALIZE_NUMPY))
        self._batch_bytes += len(self._batch[-1])
        full = len(self._batch) >= self._batch_size or self._batch_bytes >= _BATCH_BYTES
        return self.flush() if full or time.monotonic() - self._batch_began >= self._linger_s else []

    def flush(self) -> list[Rejection]:
        """Send what is waiting, and return the events that the gateway could not use."""
        while batch := self._batch[: self._batch_size]:
            body = b"[%b]" % b",".join(batch)
            try:
                receipt = self._request("POST", "/v1/events", params=self._query, content=body)
                verdicts = receipt["rejected"]
                self._warn(receipt.get("warnings", ()))
            except GatewayError as error:
                if error.status not in (400, 413, 422):
                    raise
                # Sending these again would only be refused again, and hold up all that follows.
                verdicts = [{"index": n, "field": None, "reason": str(error)} for n in range(len(batch))]
            del self._batch[: len(batch)]
            self._rejections += (Rejection(orjson.loads(batch[v["index"]]), v["field"], v["reason"]) for v in verdicts)
        rejections, self._rejections, self._batch_bytes = self._rejections, [], 0
        return rejections

    def poll(self, match_id: str, *, wait_s: float = 0) -> list[Event]:
        """Return the match's events since the last poll, waiting up to `wait_s` for one.

        If some were trimmed away unread, this raises with status 410, and the next poll starts from the oldest kept.
        """
        query = {"cursor": self._cursors.get(match_id, ""), "wait": wait_s}
        try:
            page = self._request("GET", f"/v1/matches/{_quote_id(match_id)}/events", params=query)
        except GatewayError as error:
            if error.status == 410:
                del self._cursors[match_id]
            raise
        self._cursors[match_id] = page["cursor"]
        self._cursors.move_to_end(match_id)
        if len(self._cursors) > _CURSORS_KEPT:
            self._cursors.popitem(last=False)
        return list(page["events"])

    def follow(self, match_id: str) -> Iterator[Event]:
        """Yield the match's events as they happen, without end."""
        while True:
            yield from self.poll(match_id, wait_s=25)

    def squads(self, match_id: str) -> list[Event]:
        """Return the match's live squads as they stand, with their slots and tactics."""
        return list(self._request("GET", f"/v1/matches/{_quote_id(match_id)}/squads")["squads"])

    def lookup(self, player_ids: Sequence[str]) -> dict[str, Event | None]:
        """Return a lobby's styles by player id, with None for a player who has no counted result."""
        return dict(self._request("POST", "/v1/players/lookup", json={"player_ids": list(player_ids)})["players"])

    def end(self, match_id: str) -> list[Rejection]:
        """Flush, then end the match: its squads are forgotten and its alerts clear."""
        self._rejections = self.flush()  # if the request fails, the next flush returns them
        self._request("POST", f"/v1/matches/{_quote_id(match_id)}/end")
        return self.flush()

    def _warn(self, warnings: Sequence[str]) -> None:
        """Keep and log each warning once, though its figures differ from one request to the next."""
        for text in warnings:
            if _FIGURES.sub("", text) not in [_FIGURES.sub("", known) for known in self.warnings]:
                self.warnings.append(text)
                log.warning("%s", text)

    def _request(self, method: str, path: str, **options: Any) -> Any:
        return self._retrying(self._attempt, method, path, **options)

    def _attempt(self, method: str, path: str, **options: Any) -> Any:
        try:
            response = self._http.request(method, path, **options)
        except httpx.TransportError as error:
            raise GatewayError(f"Cannot reach the gateway ({error}).") from error
        if response.is_success:
            return response.json()
        try:
            reason = response.json()["reason"]
        except (ValueError, KeyError, TypeError):  # a proxy's page
            reason = f"The gateway answered {response.status_code} {response.reason_phrase}."
        retry_after = response.headers.get("retry-after", "")
        raise GatewayError(reason, response.status_code, float(retry_after) if retry_after.isdigit() else 0)


def _may_retry(error: BaseException) -> bool:
    return isinstance(error, GatewayError) and error.status in (None, 408, 429, 502, 503, 504)


def _choose_pause(state: RetryCallState) -> float:
    error = state.outcome.exception() if state.outcome else None
    return max(_BACK_OFF(state), error.retry_after_s if isinstance(error, GatewayError) else 0)


def _quote_id(id_: str) -> str:
    return quote(str(id_), safe="").replace(".", "%2E")  # or an id of ".." would be read as a step up the path
