"""Sends replies without copying them whole, and drops clients that stop reading."""

import asyncio
from collections.abc import Iterable, Sequence

from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from howdeep_proto import limits
from howdeep_proto.byte_parts import Part, joining_small

PIECE_BYTES = limits.MEGABYTE


class ImpatientProtocol(HttpToolsProtocol):
    """Cuts a connection that takes too long over one piece. ASGI has no way to do that."""

    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        # Pause on any unsent byte: it may be a view that keeps a whole array in memory.
        transport.set_write_buffer_limits(0)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._deadline = self.loop.call_later(limits.MAX_SECONDS_PER_MEGABYTE, self.transport.abort)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._deadline:
            self._deadline.cancel()


async def send_in_pieces(send: Send, message: Message) -> None:
    """Each `send` waits until the piece before has left, so this ends when the whole body has."""
    body = message.get("body", b"")
    if len(body) <= PIECE_BYTES:
        return await send(message)
    for start in range(0, len(body), PIECE_BYTES):
        piece = memoryview(body)[start : start + PIECE_BYTES]
        await send({**message, "body": piece, "more_body": True})
        await asyncio.sleep(0)  # A fast reader never makes `send` wait, and others need a turn.
    await send({**message, "body": b""})


class PartsResponse(Response):
    """Parts from an iterator are made as they are sent, on the event loop, so keep each quick.

    When its client leaves, a `StreamingResponse` keeps its content until garbage is collected.
    """

    def __init__(self, parts: Iterable[Part], media_type: str) -> None:
        super().__init__(media_type=media_type)
        self._parts = parts
        del self.headers["Content-Length"]
        if isinstance(parts, Sequence):  # Then the server need not copy each part into a chunk.
            self.headers["Content-Length"] = str(sum(map(len, parts)))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        leaving = asyncio.create_task(until_client_leaves(receive))
        try:
            for part in joining_small(self._parts):
                if leaving.done():
                    break
                await send({"type": "http.response.body", "body": part, "more_body": True})
                await asyncio.sleep(0)
            await send({"type": "http.response.body"})
        finally:
            leaving.cancel()


async def until_client_leaves(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
