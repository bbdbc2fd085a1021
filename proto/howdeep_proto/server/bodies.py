"""Limits the size and the duration of a request's body."""

import asyncio
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from howdeep_proto import limits
from howdeep_proto.errors import TooLargeError, TooSlowError
from howdeep_proto.limits import MEGABYTE
from howdeep_proto.server.gate import error_reply


class BodyLimit:
    """ASGI middleware. Starlette's own answers in plain text, and waits for ever."""

    def __init__(self, app: ASGIApp, most_bytes: int) -> None:
        self._app, self._most_bytes = app, most_bytes
        self._too_large = f"The request is over the limit of {most_bytes // MEGABYTE} MB. Split it."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if int(Headers(scope=scope).get("content-length", 0)) > self._most_bytes:
            return await error_reply(TooLargeError.status, self._too_large)(scope, receive, send)
        await self._app(scope, self._limited(receive), send)

    def _limited(self, receive: Receive) -> Receive:
        received, is_whole = 0, False
        patience_s: float = limits.MAX_SECONDS_PER_MEGABYTE

        async def receive_within_limits() -> Message:
            nonlocal received, is_whole, patience_s
            if is_whole:
                return await receive()
            started = time.monotonic()
            try:
                async with asyncio.timeout(patience_s):
                    message = await receive()
            except TimeoutError:
                raise TooSlowError(
                    f"A megabyte of the upload took over {limits.MAX_SECONDS_PER_MEGABYTE} s. "
                    "Check the network and send it again."
                ) from None
            patience_s -= time.monotonic() - started
            before, received = received, received + len(message.get("body", b""))
            if received > self._most_bytes:
                raise TooLargeError(self._too_large)
            if received // MEGABYTE > before // MEGABYTE:
                patience_s = limits.MAX_SECONDS_PER_MEGABYTE
            is_whole = not message.get("more_body", False)
            return message

        return receive_within_limits
