"""Finds the images that would lie on both sides of a split."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from howdeep_analysis.scoring.appearance import Appearances, appearance
from howdeep_proto.arrays import Indices
from howdeep_proto.errors import InputError, listing
from howdeep_proto.files.memo import Memo, key_of
from howdeep_proto.images.fingerprints import (
    MATCHING_VERSION,
    copy_groups,
    find_copies,
    fingerprint,
)
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.images.pixels import DECODER_VERSION, decoded
from howdeep_proto.parallel import map_in_threads
from howdeep_proto.progress import Progress


@dataclass(frozen=True)
class Leakage:
    removed: list[tuple[str, str]]
    """(training image, the stimulus that it is a copy or a relative of), by name."""
    sharing_a_fold: list[list[str]]
    """Groups of stimuli that are copies of each other."""


def digests_of(images: Sequence[ImageFile], progress: Progress) -> list[str]:
    digests = []
    for done, image in enumerate(images, 1):
        digests.append(image.sha256)
        if done % 1000 == 0 or done == len(images) > 1000:
            progress("Reading images", done, len(images))
    return digests


def group_copies(
    images: Sequence[ImageFile], near: bool, memo: Memo, progress: Progress
) -> Indices:
    """For each image, the index of the first that is the same file or, if `near`, a near copy."""
    digests = digests_of(images, progress)
    _, firsts, distinct_of = np.unique(digests, return_index=True, return_inverse=True)
    groups: Indices = firsts[distinct_of]
    if not near:
        return groups
    firsts.sort()
    key = key_of("groups", MATCHING_VERSION, DECODER_VERSION, digests)
    if (leaders := memo.get(key)) is None:
        leaders = copy_groups(_fingerprints([images[i] for i in firsts], memo, progress)).tolist()
        memo.put(key, leaders)
    return np.asarray(firsts[leaders][np.searchsorted(firsts, groups)])


def list_copies(images: Sequence[ImageFile], groups: Indices, stimuli: int) -> Leakage:
    """The first `stimuli` of the images are the stimuli; the others are for training."""
    members = defaultdict(list)
    for image, group in zip(images[:stimuli], groups, strict=False):
        members[group].append(image.name)
    return Leakage(
        removed=[
            (image.name, members[group][0])
            for image, group in zip(images[stimuli:], groups[stimuli:], strict=True)
            if group < stimuli
        ],
        sharing_a_fold=[names for names in members.values() if len(names) > 1],
    )


def refuse_seen_stimuli(
    model: str,
    trained_on: Sequence[str],
    stimuli: Sequence[ImageFile],
    near: bool,
    memo: Memo,
    progress: Progress,
) -> None:
    if not trained_on:
        return
    fingerprints = _fingerprints(stimuli, memo, progress)
    known = set(trained_on)
    seen = np.array([text in known for text in fingerprints])
    if near:
        seen |= find_copies(fingerprints, trained_on) >= 0
    if names := [image.name for image in compress(stimuli, seen)]:
        raise InputError(
            f"The model {model!r} was fine-tuned on {len(names)} of the stimuli or on copies of "
            f"them ({listing(names)}). Fine-tune it without them, or leave them out here."
        )


def _fingerprints(images: Sequence[ImageFile], memo: Memo, progress: Progress) -> list[str]:
    return [text for text, _ in _describe(images, memo, progress)]


def appearances_of(images: Sequence[ImageFile], memo: Memo, progress: Progress) -> Appearances:
    return Appearances.of([text for _, text in _describe(images, memo, progress)])


def _describe(images: Sequence[ImageFile], memo: Memo, progress: Progress) -> list[list[str]]:
    """Each image's fingerprint and appearance, from one decoding.

    Kept in runs of about 256 whose ends the digests decide: a new image spoils only its own.
    """
    by_digest = {image.sha256: image for image in images}
    runs: list[list[str]] = [[]]
    for digest in sorted(by_digest):
        if digest.endswith("00") and runs[-1]:
            runs.append([])
        runs[-1].append(digest)

    def compute(digest: str) -> list[str]:
        with decoded(by_digest[digest].read(), by_digest[digest].name) as image:
            return [fingerprint(image), appearance(image)]

    found: dict[str, list[str]] = {}
    for run in runs:
        progress("Looking for copies", len(found), len(by_digest))
        key = key_of("descriptions", MATCHING_VERSION, DECODER_VERSION, run)
        if (texts := memo.get(key)) is None:
            # More threads would only hold more decoded images at once.
            texts = map_in_threads(compute, run, most_threads=8)
            memo.put(key, texts)
        found.update(zip(run, texts, strict=True))
    progress("Looking for copies", len(found), len(by_digest))
    return [found[image.sha256] for image in images]
