"""Stratified folds in which copies of an image stay together."""

import numpy as np
from numpy.typing import NDArray

Flags = NDArray[np.bool_]
Groups = NDArray[np.intp]
"""Per image, a number that it shares with its copies."""


def distinct_per_class(is_target: Flags, groups: Groups) -> tuple[int, int]:
    """How many groups there are of distractors, and of targets."""
    classes = _summarise(is_target, groups)[2]
    return int((~classes).sum()), int(classes.sum())


def draw_folds(
    is_target: Flags, groups: Groups, count: int, random: np.random.RandomState
) -> Flags:
    """(folds, images): who is held out. Fewer than `count` folds if a class has too few groups.

    `RandomState`, because NumPy promises that its stream will never change.
    """
    group_of, sizes, classes = _summarise(is_target, groups)
    count = min(count, *distinct_per_class(is_target, groups))
    # Dealt like cards: class by class, the large groups first.
    order = np.lexsort((random.permutation(len(sizes)), -sizes, classes))
    held_out: Flags = np.argsort(order)[group_of] % count == np.arange(count)[:, None]
    return held_out


def _summarise(is_target: Flags, groups: Groups) -> tuple[Groups, NDArray[np.intp], Flags]:
    """Each image's group counted from 0, and each group's size and commoner class."""
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    return group_of, sizes, 2 * np.bincount(group_of, is_target) >= sizes
