"""Bounds the memory of the images that one process holds at their full size."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from PIL import Image

from howdeep_proto import limits

UNCOUNTED_BYTES = 3 * limits.MEGABYTE
"""A thread may take this much without asking, which spares small images the locks."""
_ORDINARY_BYTES = limits.MAX_ORDINARY_DECODING_BYTES // 8
ORDINARY_PIXELS = _ORDINARY_BYTES // limits.MAX_DECODING_BYTES_PER_PIXEL
"""An image with no more never waits for a large one."""

# malloc keeps freed blocks of up to 32 MB for the thread that had them. Larger ones it gives back.
Image.core.set_block_size(64 * limits.MEGABYTE)  # type: ignore[attr-defined]


class Allowance:
    """Bytes that threads take and give back. First come, first served, so no large one starves."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._turn = threading.Lock()
        self._given_back = threading.Condition()

    @contextmanager
    def taking(self, size: int) -> Iterator[None]:
        with self._turn, self._given_back:
            while self._free < size:
                self._given_back.wait()
            self._free -= size
        try:
            yield
        finally:
            with self._given_back:
                self._free += size
                self._given_back.notify()


# Two queues, so that an ordinary image never waits behind a huge one.
_ORDINARY = Allowance(limits.MAX_ORDINARY_DECODING_BYTES)
_LARGE = Allowance(limits.MAX_LARGE_DECODING_BYTES)


def bytes_to_decode(image: Image.Image) -> int:
    """The peak from an opened file to a small square. A copy takes 4 bytes a pixel."""
    # CMYK and the buffers of other codecs cost more copies.
    is_lean = image.format in ("JPEG", "MPO", "PNG") and image.mode != "CMYK"
    bytes_per_pixel = 12 if is_lean else limits.MAX_DECODING_BYTES_PER_PIXEL
    return bytes_per_pixel * image.width * image.height


def room_for(size: int) -> AbstractContextManager[None]:
    """Waits until `size` bytes are free. A thread must not hold two at once."""
    if size <= UNCOUNTED_BYTES:
        return nullcontext()
    return (_ORDINARY if size <= _ORDINARY_BYTES else _LARGE).taking(size)
