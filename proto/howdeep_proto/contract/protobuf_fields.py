"""The framing of protobuf's fields, so that a large one can bypass the library's copies.

A field is a key, and then either a number or a size and that many bytes. Keys, numbers and sizes
are varints: 7 bits a byte, lowest first, with the top bit set on all bytes but the last.
"""

import io
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from google.protobuf.message import DecodeError

from howdeep_proto.byte_parts import PartsReader

_NUMBER, _SIZED = 0, 2
"""Kinds of field: the low three bits of a key."""


class Field(NamedTuple):
    number: int
    head: bytes
    """All that comes before the content."""
    size: int
    """Of the content."""


def field_head(number: int, size: int) -> bytes:
    return _varint(number << 3 | _SIZED) + _varint(size)


def _varint(value: int) -> bytes:
    if value < 0x80:
        return bytes([value])
    return bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


class FieldReader:
    def __init__(self, parts: Iterable[bytes]) -> None:
        self._file = io.BufferedReader(PartsReader(parts))
        self._position = 0

    def fields(self, size: int | None = None) -> Iterator[Field]:
        """Those in the next `size` bytes, or in all. Read each one's content before the next."""
        start = self._position
        while self._file.peek(1) if size is None else self._position < start + size:
            key, value = self._read_varint(), self._read_varint()
            number, kind = divmod(key, 8)
            if kind not in (_NUMBER, _SIZED):
                raise DecodeError("The reply has a field of an unknown kind.")
            yield Field(number, _varint(key) + _varint(value), value if kind == _SIZED else 0)

    def read(self, size: int) -> bytes:
        content = bytearray(size)
        self.read_into(memoryview(content))
        return bytes(content)

    def read_into(self, buffer: memoryview) -> None:
        if self._file.readinto(buffer) < len(buffer):
            raise DecodeError("The reply is cut short.")
        self._position += len(buffer)

    def _read_varint(self) -> int:
        [byte] = self.read(1)
        return byte if byte < 0x80 else byte & 0x7F | self._read_varint() << 7
