"""Cache entries in Redis, which evicts by its own policy."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from howdeep_extractor.cache.store import StoreError, Value
from howdeep_proto.errors import InputError

_TIMEOUT_SECONDS = 0.5
_BYTES_PER_WRITE = 2**22
"""Redis answers nobody else during a command, so each is kept short."""


class RedisStore:
    def __init__(self, url: str) -> None:
        try:
            self._client: Any = redis.Redis.from_url(
                url,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                socket_read_size=2**21,  # Else each value is read in parts and joined.
                # Once, for a pooled connection that a restart has cut; a timeout is final.
                retry=Retry(NoBackoff(), 1, supported_errors=(redis.ConnectionError,)),
                max_connections=1024,
            )
        except ValueError as error:
            raise InputError("HOWDEEP_REDIS_URL must look like redis://HOST:6379.") from error

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        try:
            return list(self._client.mget(keys))
        except redis.RedisError as error:
            raise StoreError(error) from error

    def put(self, entries: Mapping[bytes, Value]) -> None:
        items = list(entries.items())
        step = max(1, _BYTES_PER_WRITE // max(map(len, entries.values())))
        try:
            with suppress(redis.exceptions.OutOfMemoryError, redis.exceptions.ReadOnlyError):
                for start in range(0, len(items), step):
                    self._client.mset(dict(items[start : start + step]))
        except redis.RedisError as error:
            raise StoreError(error) from error

    def close(self) -> None:
        self._client.close()
