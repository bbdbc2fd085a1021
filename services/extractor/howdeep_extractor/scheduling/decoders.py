"""Decodes a batch of images on all cores.

Pillow holds the interpreter's lock for part of each image, which would starve a GPU. Large batches
therefore go to worker processes (`decoder_process`). Whatever a worker does not deliver is decoded
here, so errors and the bound on decoding's memory stand in one place.
"""

import atexit
import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from queue import LifoQueue
from typing import Any

import numpy as np

from howdeep_extractor.scheduling import decoder_process
from howdeep_proto.images.decoding_memory import ORDINARY_PIXELS
from howdeep_proto.images.pixels import BadImage, Pixels, unnamed_input
from howdeep_proto.limits import MAX_IMAGE_PIXELS
from howdeep_proto.options.features import InputFormat, Preprocessing
from howdeep_proto.parallel import CORES

_WORKERS = min(CORES, 32)
_IMAGES_PER_PART = 8
_LEAST_FOR_WORKERS = 16
_LARGEST_FILE_FOR_WORKERS = 2**20
_PIPE_BYTES = 2**18


class _Worker:
    """Starts when it is first needed, and again after it has died."""

    def __init__(self) -> None:
        self._process: Any = None
        atexit.register(self.stop)

    def decode(
        self, files: list[bytes], options: Preprocessing, format: InputFormat, out: Pixels
    ) -> list[bool]:
        """Which of the images it wrote to `out`."""
        import_path = os.pathsep.join(map(str, sys.path))
        try:
            self._process = self._process or subprocess.Popen(
                [sys.executable, "-P", "-m", decoder_process.__name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                pipesize=_PIPE_BYTES,
                start_new_session=True,  # Out of Ctrl-C's reach: it ends when its input does.
                env=os.environ | {"PYTHONPATH": import_path, "OPENBLAS_NUM_THREADS": "1"},
            )
            pickle.dump((files, options, format), self._process.stdin)
            self._process.stdin.flush()
            for line in self._process.stdout:
                if line.endswith(decoder_process.REPLY_START):
                    break
            is_whole = self._process.stdout.readinto(out.data) == out.nbytes
            if is_whole and len(flags := self._process.stdout.read(len(files))) == len(files):
                return list(map(bool, flags))
        except OSError:
            pass
        self.stop()
        return [False] * len(files)

    def stop(self) -> None:
        if self._process:
            with suppress(OSError), self._process:
                self._process.kill()
        self._process = None


class Decoders:
    def __init__(self) -> None:
        self._threads = ThreadPoolExecutor(CORES, "howdeep-decoder")
        # Large images take long and wait for memory, so they must not fill the others' threads.
        self.threads_for_large = ThreadPoolExecutor(CORES, "howdeep-large-decoder")
        self._idle: LifoQueue[_Worker] = LifoQueue()
        for _ in range(_WORKERS):
            self._idle.put(_Worker())

    def decode(
        self,
        files: Sequence[bytes | Pixels],
        options: Preprocessing,
        format: InputFormat,
        for_gpu: bool,
    ) -> tuple[Pixels, dict[int, BadImage]]:
        """(files, size, size, 3), and by position what is wrong with those that gave no pixels.

        A large image is refused as too large. It comes back decoded, by way of `LargeImages`.
        """
        pixels = np.empty((len(files), format.size, format.size, 3), np.uint8)
        left: Sequence[int] = range(len(files))
        if for_gpu and len(files) >= _LEAST_FOR_WORKERS:
            small = [
                it if isinstance(it, bytes) and len(it) <= _LARGEST_FILE_FOR_WORKERS else b""
                for it in files
            ]

            def in_a_worker(start: int) -> list[bool]:
                part, worker = slice(start, start + _IMAGES_PER_PART), self._idle.get()
                try:
                    return worker.decode(small[part], options, format, pixels[part])
                finally:
                    self._idle.put(worker)

            parts = self._threads.map(in_a_worker, range(0, len(files), _IMAGES_PER_PART))
            left = np.flatnonzero(~np.concatenate([*parts])).tolist()

        def here(position: int) -> BadImage | None:
            image = files[position]
            if isinstance(image, bytes):
                found = decode_one(image, options, format, ORDINARY_PIXELS)
                if isinstance(found, BadImage):
                    return found
                image = found
            pixels[position] = image
            return None

        faults = zip(left, self._threads.map(here, left), strict=True)
        return pixels, {position: fault for position, fault in faults if fault}


class LargeImages:
    """One request's images that take too long for a lane to wait. Requests take turns.

    At most `most_ahead` are between the start of their decoding and `finished`, so that their
    pixels do not pile up before a slow network.
    """

    def __init__(self, most_ahead: int) -> None:
        self._most_ahead, self._lock = most_ahead, threading.Lock()
        self._waiting: deque[tuple[int, Callable[[], None]]] = deque()
        self._ahead: set[int] = set()
        self._decoding, self._is_withdrawn = 0, False

    def add(self, place: int, decode: Callable[[], None]) -> None:
        with self._lock:
            if not self._is_withdrawn:
                self._waiting.append((place, decode))
                self._start_more()

    def finished(self, place: int) -> None:
        if place in self._ahead:
            with self._lock:
                self._ahead.remove(place)
                self._start_more()

    def withdraw(self) -> None:
        with self._lock:
            self._is_withdrawn = True
            self._waiting.clear()

    def _start_more(self) -> None:
        while self._waiting and self._decoding < CORES and len(self._ahead) < self._most_ahead:
            place, decode = self._waiting.popleft()
            self._ahead.add(place)
            self._decoding += 1
            decoders_of(os.getpid()).threads_for_large.submit(self._decode, decode)

    def _decode(self, decode: Callable[[], None]) -> None:
        if not self._is_withdrawn:
            decode()
        with self._lock:
            self._decoding -= 1
            self._start_more()


def decode_one(
    data: bytes, options: Preprocessing, format: InputFormat, most_pixels: int = MAX_IMAGE_PIXELS
) -> Pixels | BadImage:
    try:
        return unnamed_input(data, options, format, most_pixels)
    except BadImage as fault:
        return BadImage(fault.reason, fault.kind)  # The traceback would keep the pixels.


@cache
def decoders_of(process_id: int) -> Decoders:
    """A forked process has none of its parent's threads, so it needs its own."""
    return Decoders()
