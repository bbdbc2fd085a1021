"""Generated JPEGs that cost as much to decode as photographs of their size."""

import io
import secrets
from functools import cache
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from PIL import Image

from howdeep_extractor.engines.probes import probe_images
from howdeep_proto.parallel import CORES

DIFFERENT_PICTURES = 64


@cache
def _pictures(side: int) -> list[bytes]:
    files = []
    for pixels in probe_images(DIFFERENT_PICTURES, side):
        grain = np.random.default_rng(len(files)).normal(0, 6, (side, side, 1))
        file = io.BytesIO()
        Image.fromarray(np.clip(pixels + grain, 0, 255).astype(np.uint8)).save(
            file, "JPEG", quality=90
        )
        files.append(file.getvalue())
    return files


def new_photos(count: int, side: int = 256) -> list[bytes]:
    """No cache has seen them: each ends in random bytes, which decoders ignore."""
    pictures = _pictures(side)
    return [pictures[i % len(pictures)] + secrets.token_bytes(8) for i in range(count)]


def write_photos(folder: Path, count: int, side: int = 256) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    for index, data in enumerate(new_photos(count, side)):
        (folder / f"{index:06d}.jpg").write_bytes(data)
    return folder


def write_distinct_photos(folder: Path, count: int, seed: int) -> None:
    """Two classes that differ slightly in colour, with no near copies among them."""
    parts = [range(start, min(count, start + 1000)) for start in range(0, count, 1000)]
    write = delayed(_write_distinct)
    Parallel(min(len(parts), CORES))(write(folder, part, seed) for part in parts)


def _write_distinct(folder: Path, numbers: range, seed: int) -> None:
    random = np.random.default_rng([seed, numbers.start])
    for index in numbers:
        label = ("animal", "object")[index % 2]
        cells = random.integers(0, 240, (24, 24, 3), np.uint8)
        cells[..., index % 2] += 3
        (folder / label).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray(cells).resize((256, 256), Image.Resampling.BICUBIC)
        image.save(folder / label / f"{index:06d}.jpg", quality=90)
