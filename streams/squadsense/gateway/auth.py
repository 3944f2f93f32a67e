"""Check API keys and their scopes, and keep other sites' pages away from a gateway that has no keys."""

import re
from base64 import b64decode
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from hmac import compare_digest
from ipaddress import ip_address
from typing import Annotated, Any, Literal

from fastapi import Depends, HTTPException, Request
from fastapi.security import HTTPBearer

from squadsense.errors import UserError
from squadsense.settings import Keys, Settings

Scope = Literal["ingest", "read", "admin"]

_BEARER = HTTPBearer(auto_error=False, description="An API key. A gateway on loopback with no keys needs none.")
OPENAPI_SECURITY: list[dict[str, list[str]]] = [{_BEARER.scheme_name: []}]
"""How OpenAPI says that a route needs a key."""
_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9.-]+))(?::[0-9]{1,5})?")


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

    def __init__(self, keys: Keys) -> None:
        # Digests are all one length, so comparing them gives away nothing, not even a key's length.
        self._digests = [
            (scope, sha256(key.get_secret_value().encode()).digest()) for scope, secrets in keys for key in secrets
        ]

    def require(self, scope: Scope) -> Any:
        """Return a dependency that refuses any request without this scope."""

        async def check(request: Request, _: Annotated[object, Depends(_BEARER)]) -> None:
            self.check(request, scope)

        return Depends(check)

    def check(self, request: Request, scope: Scope) -> None:
        # A browser lends its stored key, and its reach to loopback, to whatever page it has open.
        if request.method != "GET" and _is_from_another_site(request):
            raise HTTPException(403, "Another site's page may not write to this gateway.")
        if self._digests:
            self._check_key(request, scope)
        elif not all(map(_names_loopback, request.headers.getlist("host"))):
            raise HTTPException(403, "This gateway has no API keys, so it answers only as localhost or 127.0.0.1.")

    def _check_key(self, request: Request, scope: Scope) -> None:
        offered = sha256(_offered_key(request)).digest()
        scopes = {granted for granted, digest in self._digests if compare_digest(offered, digest)}
        if not scopes:
            reason = "Send an API key as `Authorization: Bearer KEY`. In a browser, give it as the password."
            raise HTTPException(401, reason, {"WWW-Authenticate": 'Basic realm="squadsense"'})
        if not scopes & {scope, "admin"}:
            raise HTTPException(403, f"This key lacks the {scope} scope.")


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
