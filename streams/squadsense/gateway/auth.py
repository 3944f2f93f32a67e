"""Check API keys and their scopes, give out tokens, and keep other sites' pages away from a gateway with no keys."""

import hmac
import math
import re
import secrets
import time
from base64 import b64decode, urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from ipaddress import ip_address
from typing import Annotated, Any, Literal, NamedTuple

import orjson
from fastapi import APIRouter, Depends, HTTPException, Request
from fastapi.security import HTTPBearer
from pydantic import BaseModel, Field
from starlette.datastructures import QueryParams
from starlette.types import Message, Send

from squadsense.errors import UserError
from squadsense.gateway.errors import Id, error_responses
from squadsense.settings import Keys, Settings

Scope = Literal["ingest", "read", "admin"]

BEARER = HTTPBearer(auto_error=False, description="An API key. A gateway on loopback with no keys needs none.")
TOKEN_PREFIX, EXPIRED = b"sst.", "The token has expired. Ask the game's server for another."
_TOKEN_ROUTES = re.compile(r"/v1/matches/.+/(events|stream|squads)")
_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9.-]+))(?::[0-9]{1,5})?")


class Grant(NamedTuple):
    """What a token allows."""

    match_id: str
    team: str | None
    expires_at: float


def is_loopback(host: str | None) -> bool:
    with suppress(ValueError):
        return ip_address(host or "").is_loopback
    return host == "localhost"


def require_keys_beyond_loopback(settings: Settings) -> None:
    keys = settings.keys
    if not (is_loopback(settings.host) or keys.ingest or keys.read or keys.admin):
        raise UserError(
            f"Will not listen on {settings.host} without an API key. Make one with `openssl rand -hex 24` and put it "
            "in SQUADSENSE_KEYS__INGEST, SQUADSENSE_KEYS__READ or SQUADSENSE_KEYS__ADMIN."
        )


class Authorizer:
    """Decides who may call a route. The admin scope includes the others."""

    def __init__(self, keys: Keys, *, has_workers: bool) -> None:
        # Digests are all one length, so comparing them gives away nothing, not even a key's length.
        self._digests = [
            (scope, sha256(key.get_secret_value().encode()).digest()) for scope, listed in keys for key in listed
        ]
        # A token is signed with the key that asked for it. So every gateway takes it, until that key is withdrawn.
        self._signers = [digest for scope, digest in self._digests if scope != "ingest"] or [secrets.token_bytes()]
        # Workers count formations and tactics, and a team may hold a token from before this process began.
        self._teams_read_until = math.inf if has_workers and (keys.read or keys.admin) else 0.0

    def require(self, scope: Scope) -> Any:
        """Return a dependency that refuses any request without this scope."""

        async def check(request: Request, _: Annotated[object, Depends(BEARER)]) -> None:
            self.check(request, scope)

        return Depends(check)

    def check(self, request: Request, scope: Scope) -> None:
        # A browser lends its stored key, and its reach to loopback, to whatever page it has open.
        if request.method != "GET" and _is_from_another_site(request):
            raise HTTPException(403, "Another site's page may not write to this gateway.")
        if _offered_key(request).startswith(TOKEN_PREFIX):
            raise HTTPException(403, "A token reads only its match's events, stream and squads.")
        if self._digests:
            self._check_key(request, scope)
        elif not all(map(_names_loopback, request.headers.getlist("host"))):
            raise HTTPException(403, "This gateway has no API keys, so it answers only as localhost or 127.0.0.1.")

    def check_for_match(self, request: Request, match_id: str, token: str | None) -> Grant | None:
        """Refuse a request that may not read this match. Return what its token allows, or None if it has a key."""
        offered = _offered_key(request) if token is None else token.encode(errors="replace")
        if token is None and not offered.startswith(TOKEN_PREFIX):
            self.check(request, "read")
            return None
        claims, _, signature = offered.removeprefix(TOKEN_PREFIX).partition(b".")
        if not any(hmac.compare_digest(signature, _sign(signer, claims)) for signer in self._signers):
            raise HTTPException(401, "This is no token of this gateway's, or its key has been withdrawn.")
        grant = Grant(*orjson.loads(urlsafe_b64decode(claims + b"==")))
        if grant.expires_at <= time.time():
            raise HTTPException(401, EXPIRED)
        if grant.match_id != match_id:
            raise HTTPException(403, "The token is for another match.")
        self._note_team(grant)
        return grant

    def may_be_a_player(self, request: Request) -> bool:
        """Say whether a request could not read matches, while some team may hold a token."""
        with suppress(HTTPException):
            self.check(request, "read")
            return False
        return time.time() < self._teams_read_until

    def _note_team(self, grant: Grant) -> None:
        if grant.team is not None:
            self._teams_read_until = max(self._teams_read_until, grant.expires_at)

    def issue_token(self, request: Request, grant: Grant) -> str:
        self._note_team(grant)
        signer = sha256(_offered_key(request)).digest() if self._digests else self._signers[0]
        claims = urlsafe_b64encode(orjson.dumps(list(grant))).rstrip(b"=")
        return (TOKEN_PREFIX + claims + b"." + _sign(signer, claims)).decode()

    def _check_key(self, request: Request, scope: Scope) -> None:
        offered = sha256(_offered_key(request)).digest()
        scopes = {granted for granted, digest in self._digests if hmac.compare_digest(offered, digest)}
        if not scopes:
            reason = "Send an API key as `Authorization: Bearer KEY`. In a browser, give it as the password."
            raise HTTPException(401, reason, {"WWW-Authenticate": 'Basic realm="squadsense"'})
        if not scopes & {scope, "admin"}:
            raise HTTPException(403, f"This key lacks the {scope} scope.")


class TokenRequest(BaseModel, extra="forbid"):  # a misspelt `team` would give away both teams
    match_id: Id = Field(max_length=1024)
    team: Id | None = Field(None, description="Show only this team's squads, and no tactic or fight.")
    ttl_s: float = Field(4 * 3600, gt=0, le=7 * 86_400, description="How long it lasts.")


class Token(BaseModel):
    token: str
    expires_at: float


def token_routes(auth: Authorizer) -> APIRouter:
    router = APIRouter(dependencies=[auth.require("read")], responses=error_responses(400, 401, 403, 422))

    @router.post("/v1/tokens", tags=["following"])
    def create_token(request: Request, wanted: TokenRequest) -> Token:
        """A token that reads only one match. With `team`, it is safe on a player's machine."""
        grant = Grant(wanted.match_id, wanted.team, time.time() + wanted.ttl_s)
        return Token(token=auth.issue_token(request, grant), expires_at=grant.expires_at)

    return router


def open_to_any_page_with_a_token(scope: Mapping[str, Any], send: Send) -> Send:
    """Let another site's page, such as an overlay, read the answer. Given a `token`, no stored key counts."""

    async def send_opened(message: Message) -> None:
        if message["type"] == "http.response.start":
            opened = (b"access-control-allow-origin", b"*"), (b"access-control-expose-headers", b"retry-after")
            message["headers"] = [*message["headers"], *opened]
        await send(message)

    has_token = _TOKEN_ROUTES.fullmatch(scope.get("path", "")) and "token" in QueryParams(scope["query_string"])
    return send_opened if has_token else send


def _sign(signer: bytes, claims: bytes) -> bytes:
    return hmac.new(signer, claims, sha256).hexdigest().encode()


def _is_from_another_site(request: Request) -> bool:
    """Older browsers, and all of them over plain HTTP to another machine, send Origin but no Sec-Fetch-Site."""
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        return site not in ("none", "same-origin")
    origin = headers.get("origin")
    return origin is not None and origin.partition("://")[2].lower() != headers.get("host", "?").lower()


@lru_cache(maxsize=16)
def _names_loopback(host: str) -> bool:
    """Parse the Host header itself, since `request.url` takes the listening address for one that it cannot read."""
    parts = _HOST.fullmatch(host.lower())
    return parts is not None and is_loopback(parts["v6"] or parts["name"])


def _offered_key(request: Request) -> bytes:
    scheme, _, credentials = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return b64decode(credentials).partition(b":")[2]
    if scheme.lower() == "bearer":
        return credentials.strip().encode("latin-1")
    return request.headers.get("x-api-key", "").encode("latin-1")
