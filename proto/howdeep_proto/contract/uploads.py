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
_CHUNKS_IN_FLIGHT = 3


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


def images_per_request(model: ModelInfo, spec: FeatureSpec, most: int) -> int:
    """At most `most`, and fewer where the reply would be large."""
    widest = max(
        max(layer.shape) if spec.units in ("mean", "cls") else math.prod(layer.shape)
        for layer in model.layers
    )
    width = min(widest, spec.units) if isinstance(spec.units, int) else widest
    return max(1, min(most, _CHUNK_BYTES // (4 * width * len(spec.layers or model.layers))))


def stream_requests(
    images: Sequence[ImageFile], per_request: int, request: Callable[[list[Upload]], FeatureBatch]
) -> Iterator[FeatureBatch]:
    """Keeps a few requests in flight and yields their replies in order."""
    start, first = 0, None
    for batch in _in_order(request, _chunks(images, per_request)):
        first = first or batch.provenance
        if batch.provenance.numerics != first.numerics:
            raise ConflictError(
                f"Features came from two set-ups ({first!r} and {batch.provenance!r}). "
                "Make all extractors alike and run again."
            )
        failures = [replace(failure, index=start + failure.index) for failure in batch.failures]
        start += len(batch.names) + len(failures)
        yield replace(batch, failures=failures)


def _chunks(images: Sequence[ImageFile], per_request: int) -> Iterator[list[Upload]]:
    # Even parts, so that the last is no straggler.
    per_request = math.ceil(len(images) / max(1, math.ceil(len(images) / per_request)))
    chunk: list[Upload] = []
    size = 0
    for image in images:
        try:
            data = image.read()
            chunk.append(Upload(image.name, image.sha256, data))
            size += len(data)
        except HowdeepError as error:
            chunk.append(Upload(image.name, "", refusal=error))
        if len(chunk) == per_request or size >= _CHUNK_BYTES:
            yield chunk
            chunk, size = [], 0
    if chunk:
        yield chunk


def _in_order(
    request: Callable[[list[Upload]], FeatureBatch], chunks: Iterator[list[Upload]]
) -> Iterator[FeatureBatch]:
    pool = ThreadPoolExecutor(_CHUNKS_IN_FLIGHT)
    replies: deque[Future[FeatureBatch]] = deque()
    try:
        for chunk in chunks:
            replies.append(pool.submit(request, chunk))
            if len(replies) > _CHUNKS_IN_FLIGHT:
                yield replies.popleft().result()
        while replies:
            yield replies.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
