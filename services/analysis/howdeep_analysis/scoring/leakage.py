"""Finds the images that would lie on both sides of a split."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from howdeep_analysis.scoring.appearance import Appearances, appearance
from howdeep_analysis.scoring.descriptions import describe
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
from howdeep_proto.images.pixels import DECODER_VERSION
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
    images: Sequence[ImageFile],
    near: bool,
    memo: Memo,
    progress: Progress,
    appearances_follow: bool = False,
) -> Indices:
    """For each image, the index of the first that is the same file or, if `near`, a near copy.

    If `appearances_follow`, they are taken from the same decoding and stored.
    """
    digests = digests_of(images, progress)
    _, firsts, distinct_of = np.unique(digests, return_index=True, return_inverse=True)
    groups: Indices = firsts[distinct_of]
    if not near:
        return groups
    firsts.sort()
    key = key_of("groups", MATCHING_VERSION, DECODER_VERSION, digests)
    if (leaders := memo.get(key)) is None:
        kinds = [fingerprint, appearance] if appearances_follow else [fingerprint]
        fingerprints, *_ = describe([images[i] for i in firsts], kinds, memo, progress)
        leaders = copy_groups(fingerprints).tolist()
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
    [fingerprints] = describe(stimuli, [fingerprint], memo, progress)
    known = set(trained_on)
    seen = np.array([text in known for text in fingerprints])
    if near:
        seen |= find_copies(fingerprints, trained_on) >= 0
    if names := [image.name for image in compress(stimuli, seen)]:
        raise InputError(
            f"The model {model!r} was fine-tuned on {len(names)} of the stimuli or on copies of "
            f"them ({listing(names)}). Fine-tune it without them, or leave them out here."
        )


def appearances_of(images: Sequence[ImageFile], memo: Memo, progress: Progress) -> Appearances:
    return Appearances.of(*describe(images, [appearance], memo, progress))
