"""Images on their way to an extractor, and a long list of them as a stream of requests."""

import hashlib
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace

from howdeep_proto.contract.features import FeatureBatch, ModelInfo
from howdeep_proto.errors import ConflictError, HowdeepError
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.limits import MEGABYTE
from howdeep_proto.options.features import FeatureSpec

_CHUNK_BYTES = 64 * MEGABYTE
"""Of the files in one request, and of its reply."""
_MOST_IN_FLIGHT = 48

CAPACITY_HEADER = "Howdeep-Extractor"
"""In each reply: a random name for the extractor, and how many images it works on at once."""


@dataclass(frozen=True)
class Upload:
    name: str
    sha256: str
    data: bytes | None = None
    """None when only the digest was sent, or the file was refused."""
    refusal: HowdeepError | None = None

    @classmethod
    def of(cls, name: str, read: Callable[[], bytes]) -> "Upload":
        try:
            data = read()
        except HowdeepError as error:
            return cls(name, "", refusal=error)
        return cls(name, hashlib.sha256(data).hexdigest(), data)


def _usual_request(capacity: int) -> int:
    return min(max(capacity, 32), 128)


def requests_to_fill(capacity: int) -> int:
    """How many requests keep an extractor busy that works on `capacity` images at once."""
    return 2 + math.ceil(2 * capacity / _usual_request(capacity))


def images_per_request(model: ModelInfo, spec: FeatureSpec, capacity: int) -> int:
    """Fewer than usual where the reply would be large."""
    widest = max(
        max(layer.shape) if spec.units in ("mean", "cls") else math.prod(layer.shape)
        for layer in model.layers
    )
    width = min(widest, spec.units) if isinstance(spec.units, int) else widest
    fitting = _CHUNK_BYTES // (4 * width * len(spec.layers or model.layers))
    # A power of two divides into whole batches.
    return min(_usual_request(capacity), 1 << max(0, fitting.bit_length() - 1))


def stream_requests(
    images: Sequence[ImageFile],
    per_request: int,
    request: Callable[[list[Upload]], FeatureBatch],
    in_flight: Callable[[], int],
) -> Iterator[FeatureBatch]:
    """Yields the replies in order. `in_flight` says how many requests to keep open just now."""

    def serve(part: Sequence[ImageFile]) -> list[FeatureBatch]:
        return [request(uploads) for uploads in _read(part)]

    parts = (images[start : start + per_request] for start in range(0, len(images), per_request))
    start, first = 0, None
    for batch in _in_order(serve, parts, in_flight):
        first = first or batch.provenance
        if batch.provenance.numerics != first.numerics:
            raise ConflictError(
                f"Features came from two set-ups ({first!r} and {batch.provenance!r}). "
                "Make all extractors alike and run again."
            )
        failures = [replace(failure, index=start + failure.index) for failure in batch.failures]
        start += len(batch.names) + len(failures)
        yield replace(batch, failures=failures)


def _read(images: Sequence[ImageFile]) -> Iterator[list[Upload]]:
    """As one request, or as several if the files are large."""
    uploads: list[Upload] = []
    size = 0
    for image in images:
        try:
            data = image.read()
            uploads.append(Upload(image.name, image.sha256, data))
            size += len(data)
        except HowdeepError as error:
            uploads.append(Upload(image.name, "", refusal=error))
        if size >= _CHUNK_BYTES:
            yield uploads
            uploads, size = [], 0
    if uploads:
        yield uploads


def _in_order(
    serve: Callable[[Sequence[ImageFile]], list[FeatureBatch]],
    parts: Iterator[Sequence[ImageFile]],
    in_flight: Callable[[], int],
) -> Iterator[FeatureBatch]:
    pool = ThreadPoolExecutor(_MOST_IN_FLIGHT)
    replies: deque[Future[list[FeatureBatch]]] = deque()
    try:
        for part in parts:
            while len(replies) >= min(in_flight(), _MOST_IN_FLIGHT):
                yield from replies.popleft().result()
            replies.append(pool.submit(serve, part))
        while replies:
            yield from replies.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
