"""Turns a photograph into a stimulus, and decides which ones to drop."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from howdeep_experiment.stimuli.stimulus_folder import folder_of
from howdeep_proto.errors import InputError, TooLargeError
from howdeep_proto.images.fingerprints import copy_groups, fingerprint
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.images.pixels import decoded, prepare
from howdeep_proto.options.experiment import StimulusOptions
from howdeep_proto.options.features import InputFormat, Preprocessing

LISTED = "exclusion list"
WHITE = 240
"""JPEG noise keeps a white background above this level in every channel."""


@dataclass
class Photograph:
    source: ImageFile
    output_name: str
    path: Path
    """Where the treated image is, unless the source is unreadable."""
    fingerprint: str | None = None
    shorter_side: int = 0
    reason: str = ""
    """Why it is dropped; empty for one that is kept."""
    detail: str = ""
    set_number: int | None = None
    sheet: str = ""
    tile: int | None = None

    @property
    def folder(self) -> str:
        return self.source.name.rpartition("/")[0]

    @property
    def use(self) -> str:
        return "excluded" if self.reason else folder_of(self.set_number)

    def drop(self, reason: str, detail: str = "") -> None:
        """The first reason stands."""
        if not self.reason:
            self.reason, self.detail = reason, detail


def treat(photo: Photograph, options: StimulusOptions) -> None:
    """Writes the treated image, and drops the photograph for any fault of its own."""
    try:
        with decoded(photo.source.read(), photo.source.name) as image:
            _treat_decoded(photo, image, options)
    except (InputError, TooLargeError) as error:
        photo.drop("unreadable", str(error))


def _treat_decoded(photo: Photograph, image: Image.Image, options: StimulusOptions) -> None:
    photo.fingerprint, photo.shorter_side = fingerprint(image), min(image.size)
    if photo.source.label is None:
        photo.drop("no class", "It lies in no sub-folder.")
    if photo.shorter_side < options.size:
        photo.drop("too small", f"{image.width} x {image.height} pixels")
    if (white := white_share_of_border(image)) > options.white_border:
        photo.drop("white background", f"{white:.0%} of the border is white")
    treatment = Preprocessing(grey=not options.colour, luminance=options.luminance or None)
    square = prepare(image, treatment, InputFormat(size=options.size, interpolation="bicubic"))
    square = square if options.colour else square.convert("L")
    square.info.clear()  # A colour profile or gamma would make browsers show other pixels.
    square.save(photo.path, "PNG", compress_level=1)


def white_share_of_border(image: Image.Image) -> float:
    """Each of the four edges counts the same, so a white sky stays at about a half."""
    width, height = image.size
    band = max(1, min(width, height) // 50)
    edges = [
        (0, 0, width, band),
        (0, height - band, width, height),
        (0, 0, band, height),
        (width - band, 0, width, height),
    ]
    white = [(np.asarray(image.crop(edge)).min(axis=2) >= WHITE).mean() for edge in edges]
    return float(np.mean(white))


def drop_copies(photos: Sequence[Photograph]) -> None:
    """Keeps the largest of each group of near copies, or none if one is listed or mislabelled."""
    readable = [photo for photo in photos if photo.fingerprint]
    groups = defaultdict(list)
    group_ids = copy_groups([photo.fingerprint or "" for photo in readable])
    for photo, group_id in zip(readable, group_ids, strict=True):
        groups[group_id].append(photo)
    for group in groups.values():
        listed = next((photo for photo in group if photo.reason == LISTED), None)
        kept = sorted((p for p in group if not p.reason), key=lambda photo: -photo.shorter_side)
        by_class = {photo.source.label: photo for photo in kept}
        for photo in kept:
            rival = next((p for label, p in by_class.items() if label != photo.source.label), None)
            if listed:
                photo.drop("duplicate", f"of {listed.source.name}, which is on the exclusion list")
            elif rival:
                photo.drop("duplicate", f"of {rival.source.name}, which has another class")
            elif photo is not kept[0]:
                photo.drop("duplicate", f"of {kept[0].source.name}")
