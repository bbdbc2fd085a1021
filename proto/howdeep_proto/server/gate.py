"""Decides who gets in, before a byte of the body is read."""

import base64
import secrets
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from howdeep_proto import errors
from howdeep_proto.server.addresses import is_loopback
from howdeep_proto.settings import Settings

PROBE_PATHS = ("/health", "/ready")
_ADVICE = {
    401: {"WWW-Authenticate": 'Basic realm="howdeep", charset="UTF-8"'},  # Browsers then prompt.
    429: {"Retry-After": "1"},
}


def error_reply(status: int, message: str) -> JSONResponse:
    text = message.encode(errors="backslashreplace").decode()
    return JSONResponse({"detail": text}, status, _ADVICE.get(status))


def _check_site(method: str, headers: Headers) -> None:
    """Keeps other sites' pages out: they can reach localhost, and the browser adds the key."""
    origin = headers.get("origin")
    if origin is not None and origin.lower().partition("://")[2] != headers.get("host", "").lower():
        raise errors.ForbiddenError(f"Requests from the web page {origin!r} are refused.")
    # A page's images, scripts and frames are fetched with no Origin.
    is_foreign = headers.get("sec-fetch-site") in ("cross-site", "same-site")
    follows_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
    if is_foreign and not follows_link:
        raise errors.ForbiddenError("Requests from other sites' pages are refused.")


def _offered_key(authorization: str) -> bytes:
    """A bearer token, or the password of HTTP Basic under any user name."""
    scheme, _, credentials = authorization.encode("latin-1").partition(b" ")
    if scheme.lower() == b"basic":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    return credentials if scheme.lower() == b"bearer" else b""


class Gate:
    """ASGI middleware: the site, the host and the key."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        try:
            _check_site(scope["method"], headers)
            self._check_host(headers)
            if scope["path"] not in PROBE_PATHS:
                self._check_key(headers)
            if scope["method"] == "POST" and scope["query_string"]:
                # Ignoring `?seed=3` would be a quietly wrong number.
                raise errors.InputError("Options of a POST go in its body, not in the URL.")
        except errors.HowdeepError as error:
            return await error_reply(error.status, str(error))(scope, receive, send)
        await self._app(scope, receive, send)

    def _check_host(self, headers: Headers) -> None:
        """A site can point a name of its own at localhost, and is then no other site."""
        host = headers.get("host", "").lower()
        allowed = [name.lower() for name in self._settings.allowed_hosts]
        if self._settings.api_key and (not allowed or "*" in allowed):
            return  # A page that borrows a name still lacks the key.
        try:
            name = urlsplit(f"//{host}").hostname or ""
        except ValueError:
            name = ""
        if not is_loopback(name) and name not in allowed:
            raise errors.ForbiddenError(f"Unknown host {host!r}. Add it to HOWDEEP_ALLOWED_HOSTS.")

    def _check_key(self, headers: Headers) -> None:
        if self._settings.api_key is None:
            return
        key = _offered_key(headers.get("authorization", ""))
        if not secrets.compare_digest(key, self._settings.api_key.get_secret_value().encode()):
            fault = "The key is wrong" if key else "This service needs its key"
            raise errors.UnauthorizedError(
                f"{fault}: set HOWDEEP_API_KEY, or send the header 'Authorization: Bearer KEY'. "
                "In a browser, give it as the password, under any user name."
            )
