"""What the cache needs of the place that holds its entries."""

from collections.abc import Mapping, Sequence
from typing import Protocol

Value = bytes | memoryview


class StoreError(Exception):
    """The store is down, frozen or damaged."""


class Store(Protocol):
    def get(self, keys: Sequence[bytes]) -> Sequence[Value | None]: ...

    def put(self, entries: Mapping[bytes, Value]) -> None:
        """A full store drops them quietly: it can still be read."""

    def close(self) -> None: ...
