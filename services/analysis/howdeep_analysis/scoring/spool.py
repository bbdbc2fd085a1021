"""Takes all layers in one pass over the images and hands them back one at a time."""

import io
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from howdeep_proto.arrays import Floats, raw_bytes
from howdeep_proto.errors import TooLargeError
from howdeep_proto.limits import MEGABYTE

MOST_BYTES_IN_MEMORY = 512 * MEGABYTE


class Spool:
    """One file with a stretch per layer.

    The file has no name, so the system frees it however the process ends.
    """

    def __init__(self, images: int, folder: Path) -> None:
        self._images, self._folder = images, folder
        self._file: io.BufferedIOBase = io.BytesIO()
        self._stretches: dict[str, tuple[int, int]] = {}
        """Layer -> its first byte and its units."""

    def fill(self, batches: Iterable[dict[str, Floats]]) -> None:
        done = 0
        for batch in batches:
            with self._explaining_disk_errors():
                if not self._stretches:
                    self._lay_out(batch)
                for layer, (start, units) in self._stretches.items():
                    self._file.seek(start + 4 * units * done)
                    self._file.write(raw_bytes(batch[layer]))
                self._file.flush()
            done += len(batch[layer])

    def units(self, layer: str) -> int:
        return self._stretches[layer][1]

    def read(self, layer: str) -> Floats:
        start, units = self._stretches[layer]
        features = np.empty((self._images, units), np.float32)
        self._file.seek(start)
        self._file.readinto(features.data)
        return features

    def close(self) -> None:
        with suppress(OSError):  # After a failed write, closing tries it again.
            self._file.close()

    def _lay_out(self, batch: dict[str, Floats]) -> None:
        size = 0
        for layer, features in batch.items():
            self._stretches[layer] = size, features.shape[1]
            size += 4 * features.shape[1] * self._images
        if size <= MOST_BYTES_IN_MEMORY:
            return
        self._folder.mkdir(parents=True, exist_ok=True)
        if size > (free := shutil.disk_usage(self._folder).free):
            raise self._no_room(f"they need {size / 1e9:.1f} GB and {free / 1e9:.1f} GB are free")
        self._file = TemporaryFile(dir=self._folder)  # noqa: SIM115

    @contextmanager
    def _explaining_disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise self._no_room(str(error.strerror)) from error

    def _no_room(self, reason: str) -> TooLargeError:
        return TooLargeError(
            f"Can't hold the features in {str(self._folder)!r} ({reason}). Free some space, move "
            "HOWDEEP_HOME, or ask for fewer layers, --units or --unit-samples."
        )
