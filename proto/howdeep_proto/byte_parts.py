"""A large message as a series of parts, so that it is never copied whole."""

import io
from collections.abc import Iterable, Iterator
from typing import Any

Part = bytes | memoryview
"""A view is flat and of bytes."""

_FEW_BYTES = 2**16


def joining_small(parts: Iterable[Part]) -> Iterator[Part]:
    """Small parts are cheaper to copy together than to send one by one."""
    small: list[Part] = []
    size = 0
    for part in parts:
        is_small = len(part) < _FEW_BYTES
        if is_small:
            small.append(part)
            size += len(part)
        if small and (not is_small or size >= 4 * _FEW_BYTES):
            yield b"".join(small)
            small, size = [], 0
        if not is_small:
            yield part
    if small:
        yield b"".join(small)


class PartsReader(io.RawIOBase):
    """A file that reads from parts as they arrive."""

    def __init__(self, parts: Iterable[Part]) -> None:
        self._parts = filter(None, parts)
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unread = self._unread or memoryview(next(self._parts, b""))
        size = min(len(buffer), len(unread))
        buffer[:size], self._unread = unread[:size], unread[size:]
        return size


class PartsWriter(io.RawIOBase):
    """A file that keeps what it is given without copying it. A seek must replace a whole part."""

    def __init__(self) -> None:
        self._parts: dict[int, Part] = {}
        self._position = 0

    @property
    def parts(self) -> list[Part]:
        return list(self._parts.values())

    def write(self, part: Any) -> int:
        if len(part):
            self._parts[self._position] = part
        self._position += len(part)
        return len(part)

    def seek(self, position: int, whence: int = io.SEEK_SET) -> int:
        self._position = position + (self._position if whence == io.SEEK_CUR else 0)
        return self._position
