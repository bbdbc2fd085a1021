"""One budget for the memory of all open requests, from their first byte to their reply's last."""

import threading

from prometheus_client import Gauge
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from howdeep_proto import limits
from howdeep_proto.errors import BusyError, HowdeepError, TooLargeError
from howdeep_proto.limits import MEGABYTE
from howdeep_proto.server.forms import MULTIPART
from howdeep_proto.server.gate import PROBE_PATHS, error_reply
from howdeep_proto.server.sending import PIECE_BYTES, send_in_pieces

HELD = Gauge("howdeep_held_bytes", "Memory that open requests have claimed")

_BYTES_PER_JSON_VALUE = 300
"""Of its Python objects, and their checked copies."""


class Budget:
    """The last part of it is only for small requests, so large ones can't shut them out."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._claims: dict[object, int] = {}
        self._held = 0

    def claim(self, owner: object, size: int) -> None:
        """Adds to what `owner` holds, or refuses. It never waits, so it cannot deadlock."""
        most_if_large = limits.MAX_OPEN_BYTES - limits.KEPT_FOR_SMALL_REQUESTS_BYTES
        with self._lock:
            if owner not in self._claims and len(self._claims) >= limits.MAX_OPEN_REQUESTS:
                raise BusyError(f"It has {len(self._claims)} open requests. Try again shortly.")
            total = self._claims.get(owner, 0) + size
            if total > most_if_large:
                raise TooLargeError(
                    f"The request would take over {most_if_large // MEGABYTE} MB of the server's "
                    "memory. Send it in parts."
                )
            most = limits.MAX_OPEN_BYTES if total <= limits.SMALL_REQUEST_BYTES else most_if_large
            if self._held + size > most:
                raise BusyError(
                    f"Other requests hold the memory that this one needs ({total // MEGABYTE} MB). "
                    "Try again shortly, or ask for less at a time."
                )
            self._claims[owner] = total
            self._held += size
            HELD.set(self._held)

    def release(self, owner: object) -> None:
        with self._lock:
            self._held -= self._claims.pop(owner, 0)
            HELD.set(self._held)


def claim_memory(request: Request, size: int) -> None:
    """Call it before a route builds anything large. It is held until the reply has been sent."""
    request.state.exchange.claim_for_reply(size)


class _Exchange:
    """One request's traffic, charged to the budget as it passes."""

    def __init__(self, budget: Budget, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        self._budget, self._scope, self._receive, self._send = budget, scope, receive, send
        self._stated_length = int(headers.get("content-length", 0))
        self._is_multipart = headers.get("content-type", "").lower().startswith(MULTIPART)
        self._claimed_for_reply = 0
        self._unsent_start: Message | None = None
        self._is_refused = False

    def admit(self) -> None:
        """A body of stated length is claimed at once, so that a refusal wastes no upload."""
        self._budget.claim(self, PIECE_BYTES + self._stated_length)

    def claim_for_reply(self, size: int) -> None:
        self._budget.claim(self, size)
        self._claimed_for_reply += size

    async def receive(self) -> Message:
        message = await self._receive()
        body = message.get("body", b"")
        size = 0 if self._stated_length else len(body)
        if not self._is_multipart:  # It will be joined, decoded and parsed.
            size += 2 * len(body) + _BYTES_PER_JSON_VALUE * body.count(b",")
        if size:
            self._budget.claim(self, size)
        return message

    async def send(self, message: Message) -> None:
        """Holds the status back until it is known that the first part of the body has room."""
        if message["type"] == "http.response.start":
            self._unsent_start = message
            return
        if start := self._unsent_start:
            self._unsent_start = None
            size = len(message.get("body", b""))
            try:
                if size > max(PIECE_BYTES, self._claimed_for_reply):
                    self.claim_for_reply(size - self._claimed_for_reply)
            except HowdeepError as error:
                return await self.refuse(error)
            await self._send(start)
        if not self._is_refused:
            await send_in_pieces(self._send, message)

    async def refuse(self, error: HowdeepError) -> None:
        self._is_refused = True
        await error_reply(error.status, str(error))(self._scope, self._receive, self._send)


class Budgeted:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._budget = Budget()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in (*PROBE_PATHS, "/metrics"):
            return await self._app(scope, receive, send)
        exchange = _Exchange(self._budget, scope, receive, send)
        scope.setdefault("state", {})["exchange"] = exchange
        try:
            exchange.admit()
        except HowdeepError as error:
            return await exchange.refuse(error)
        try:
            await self._app(scope, exchange.receive, exchange.send)
        finally:
            self._budget.release(exchange)
            del scope["state"]["exchange"]  # A cycle would keep the request until a collection.
