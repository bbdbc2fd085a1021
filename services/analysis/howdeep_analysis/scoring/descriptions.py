"""Decodes each image once for the short texts by which its copies and relatives are found."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from joblib import Parallel, delayed
from PIL import Image

from howdeep_proto.errors import HowdeepError
from howdeep_proto.files.memo import Memo, key_of
from howdeep_proto.images.decoding_memory import ORDINARY_PIXELS
from howdeep_proto.images.fingerprints import MATCHING_VERSION
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.images.pixels import DECODER_VERSION, decoded
from howdeep_proto.limits import MAX_IMAGE_PIXELS
from howdeep_proto.parallel import CORES, map_in_threads
from howdeep_proto.progress import Progress

Description = Callable[[Image.Image], str]

MANY_IMAGES = 10_000
"""Then processes pay. Threads wait for the interpreter's lock for a third of each image's time."""


def describe(
    images: Sequence[ImageFile], kinds: Sequence[Description], memo: Memo, progress: Progress
) -> list[list[str]]:
    """For each kind of description, that of each image. All come from one decoding.

    Kept in runs of about 256 whose ends the digests decide: a new image spoils only its own.
    """
    by_digest = {image.sha256: image for image in images}
    runs: list[list[str]] = [[]]
    for digest in sorted(by_digest):
        if digest.endswith("00") and runs[-1]:
            runs.append([])
        runs[-1].append(digest)

    found: dict[str, tuple[str, ...]] = {}
    for run in runs:
        progress("Looking for copies", len(found), len(by_digest))
        keys = {
            kind: key_of(kind.__name__, MATCHING_VERSION, DECODER_VERSION, run) for kind in kinds
        }
        texts = {kind: memo.get(keys[kind]) for kind in kinds}
        if lacking := [kind for kind in kinds if texts[kind] is None]:
            part = [by_digest[digest] for digest in run]
            computed = _describe_all(part, lacking, len(by_digest) >= MANY_IMAGES)
            for column, kind in enumerate(lacking):
                texts[kind] = [row[column] for row in computed]
                memo.put(keys[kind], texts[kind])
        found.update(zip(run, zip(*texts.values(), strict=True), strict=True))
    progress("Looking for copies", len(found), len(by_digest))
    return [[found[image.sha256][column] for image in images] for column in range(len(kinds))]


def _describe_all(
    images: list[ImageFile], kinds: list[Description], are_many: bool
) -> list[list[str]]:
    """Workers leave large and bad images to this process, which bounds the memory of decoding."""
    rows: list[list[str]] = [[]] * len(images)
    if are_many:
        workers = Parallel(min(CORES, 16), batch_size=8)
        rows = workers(delayed(_if_small)(image, kinds) for image in images)
    left = [image for image, row in zip(images, rows, strict=True) if not row]
    others = iter(map_in_threads(lambda image: _texts(image, kinds), left, most_threads=8))
    return [row or next(others) for row in rows]


def _if_small(image: ImageFile, kinds: list[Description]) -> list[str]:
    with suppress(HowdeepError):
        return _texts(image, kinds, ORDINARY_PIXELS)
    return []


def _texts(
    image: ImageFile, kinds: list[Description], most_pixels: int = MAX_IMAGE_PIXELS
) -> list[str]:
    with decoded(image.read(), image.name, most_pixels=most_pixels) as picture:
        return [kind(picture) for kind in kinds]
