"""Reads multipart forms into memory, where the budget counts them.

Starlette's reader moves large files to a temporary disk, which may be full or be memory itself,
and is slower on small files.
"""

import io
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.routing import APIRoute
from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header
from starlette.datastructures import FormData, UploadFile

from howdeep_proto import limits
from howdeep_proto.errors import TooLargeError

MULTIPART = "multipart/form-data"

_MOST_FIELDS = limits.MAX_LAYERS_PER_REQUEST + 100


class InMemoryFormRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_in_memory(request: Request) -> Response:
            return await handle(_Request(request.scope, request.receive))

        return handle_in_memory


class _Request(Request):
    async def form(self, **unused: Any) -> FormData:  # type: ignore[override]
        kind, options = parse_options_header(self.headers.get("content-type"))
        if kind != MULTIPART.encode():
            return await super().form()
        parts = _Parts()
        try:
            parser = MultipartParser(options.get(b"boundary", b""), parts.callbacks())
            async for chunk in self.stream():
                parser.write(chunk)
        except FormParserError as error:
            raise HTTPException(400, f"The multipart form is malformed: {error}") from None
        if not parts.is_whole:
            raise HTTPException(400, "The multipart form ends before its last boundary.")
        return _Form(parts.items)


class _Form(FormData):
    async def close(self) -> None:
        """Without a thread for each file."""
        for _, value in self.multi_items():
            if isinstance(value, UploadFile):
                value.file.close()


class _Parts:
    """Collects what the parser finds. A header or a file may come in several slices."""

    def __init__(self) -> None:
        self.items: list[tuple[str, str | UploadFile]] = []
        self.is_whole = False
        self._files = 0
        self._header = self._value = self._disposition = b""
        self._content = io.BytesIO()

    def callbacks(self) -> Any:
        return {name: getattr(self, name) for name in vars(_Parts) if name.startswith("on_")}

    def on_header_field(self, data: bytes, start: int, end: int) -> None:
        self._header += data[start:end]

    def on_header_value(self, data: bytes, start: int, end: int) -> None:
        self._value += data[start:end]

    def on_header_end(self) -> None:
        if self._header.lower() == b"content-disposition":
            self._disposition = self._value
        self._header = self._value = b""

    def on_part_data(self, data: bytes, start: int, end: int) -> None:
        self._content.write(memoryview(data)[start:end])

    def on_part_end(self) -> None:
        options, content = parse_options_header(self._disposition)[1], self._content.getvalue()
        self._disposition, self._content = b"", io.BytesIO()
        if b"name" not in options:
            raise FormParserError("a part has no name")
        name = _text(options[b"name"])
        if b"filename" in options:
            self._files += 1
            filename = _text(options[b"filename"])
            file = UploadFile(io.BytesIO(content), size=len(content), filename=filename)
            self.items.append((name, file))
        elif len(content) > limits.MEGABYTE:
            raise TooLargeError(f"The field {name!r} is over 1 MB. Give a file a file name.")
        else:
            self.items.append((name, _text(content)))
        if self._files > limits.MAX_IMAGES_PER_REQUEST:
            raise TooLargeError(
                f"There are over {limits.MAX_IMAGES_PER_REQUEST} files. Send them in parts."
            )
        if len(self.items) - self._files > _MOST_FIELDS:
            raise TooLargeError(f"There are over {_MOST_FIELDS} fields. Join lists with commas.")

    def on_end(self) -> None:
        self.is_whole = True


def _text(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")
