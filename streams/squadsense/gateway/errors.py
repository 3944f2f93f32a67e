"""Check the ids in a request, and turn every error into an answer: JSON with a `reason`, and a fitting status."""

import sys
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from html import escape
from typing import Annotated, Any

from fastapi import HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse, Response
from pydantic import AfterValidator, BeforeValidator, ValidationInfo
from redis import RedisError
from starlette.exceptions import HTTPException as AnyHTTPException

from squadsense import metrics
from squadsense.errors import Unavailable
from squadsense.events import LimitExceeded
from squadsense.runtime.producer import TooLarge
from squadsense.store.feeds import REJECTIONS, Rejections, Trimmed
from squadsense_models.events.faults import EventError
from squadsense_models.events.values import parse_name, parse_required_id
from squadsense_models.styles import StateError

STATUS_MEANINGS = {
    400: "The request cannot be read.",
    401: "No key, or an unknown one.",
    403: "The key lacks the scope.",
    404: "There is no such thing.",
    408: "The body came too slowly.",
    410: "Events after the cursor have been trimmed away. Ask again without it.",
    413: "The request is past a limit.",
    422: "A parameter or the body is wrong.",
    429: "Too much at once. Send it again after `Retry-After` seconds.",
    503: "Kafka, Redis or the archive is away. Send it again after `Retry-After` seconds.",
}

_REQUEST_ERRORS = (AnyHTTPException, RequestValidationError, LimitExceeded, TooLarge, Trimmed)
ANSWERED_ERRORS = (*_REQUEST_ERRORS, Unavailable, RedisError, StateError)

_SIGN_IN = """<!doctype html><html lang="en"><meta name="viewport" content="width=device-width">
<title>squadsense</title><h1>Sign in to squadsense</h1><p>{}</p>
<p>The dashboard needs a read key or an admin key. Any user name will do.</p>
<p><a href="sign-out">Sign in</a></p></html>"""

_refused: deque[tuple[float, int, str]] = deque(maxlen=REJECTIONS)
"""When, with what status and why this process last refused whole requests of events. A stranger can cause these, and
they happen while Redis is away, so they are not stored."""


@dataclass(frozen=True)
class Refusal:
    """`retry_after_s` repeats the Retry-After header, for hosts that cannot read headers."""

    reason: str
    retry_after_s: int = 0


def error_responses(*statuses: int) -> dict[int | str, dict[str, Any]]:
    """Describe these statuses for a route's entry in the OpenAPI document."""
    return {status: {"model": Refusal, "description": STATUS_MEANINGS[status]} for status in statuses}


async def answer_error(request: Request, error: Exception) -> Response:
    refusal = _as_http_error(error)
    if refusal.status_code != 404:
        metrics.REFUSED.labels(refusal.status_code).inc()
    if request.scope["path"] == "/v1/events":
        _refused.append((time.time(), refusal.status_code, refusal.detail[:500]))
    if refusal.status_code in (401, 403) and request.scope["path"] == "/":
        return sign_in_page(refusal)
    wait_s = (refusal.headers or {}).get("Retry-After")
    body = {"reason": refusal.detail} | ({"retry_after_s": int(wait_s)} if wait_s else {})
    return JSONResponse(body, refusal.status_code, refusal.headers)


def sign_in_page(refusal: AnyHTTPException) -> Response:
    """Return the page for a person who has cancelled the sign-in, given the wrong kind of key, or signed out."""
    return HTMLResponse(_SIGN_IN.format(escape(refusal.detail)), refusal.status_code, refusal.headers)


def refused_requests() -> list[Rejections]:
    causes: dict[object, Rejections] = {}
    for at, status, reason in reversed(_refused.copy()):
        last = Rejections(at, None, f"A whole request was refused: {reason}", None, {"status": status})
        causes.setdefault((status, reason), last).count += 1
    return list(causes.values())


def _as_http_error(error: Exception) -> AnyHTTPException:
    match error:
        case AnyHTTPException():
            return error
        case LimitExceeded():
            return HTTPException(413, error.fault.reason)
        case TooLarge():
            return HTTPException(413, str(error))
        case Trimmed():
            return HTTPException(410, STATUS_MEANINGS[410])
        case RequestValidationError():
            faults = (f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5])
            return HTTPException(422, "; ".join(faults).replace(": Value error, ", ": "))
        case RedisError():
            return HTTPException(503, "Redis is away.", {"Retry-After": "2"})
        case _:
            return HTTPException(503, str(error), {"Retry-After": "2"})


def _validator(read: Callable[[object, str, int], str | None]) -> Callable[[object, ValidationInfo], str | None]:
    def validate(value: object, info: ValidationInfo) -> str | None:
        try:
            return read(value, info.field_name or "The id", sys.maxsize)  # one that is too long is just not found
        except EventError as error:
            raise ValueError(error.reason) from None

    return validate


AS_IN_EVENTS = AfterValidator(_validator(parse_required_id))
"""Reads an id in a path as one in an event is read, so that a game finds what it sent."""

Id = Annotated[str, BeforeValidator(_validator(parse_required_id), json_schema_input_type=str | int)]
Name = Annotated[str | None, BeforeValidator(_validator(parse_name), json_schema_input_type=str | int | None)]
