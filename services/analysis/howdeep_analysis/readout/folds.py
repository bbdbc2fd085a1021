"""Stratified folds in which the images of a group stay together."""

import numpy as np

from howdeep_proto.arrays import Flags, Indices


def groups_per_class(classes: Indices, groups: Indices, count: int = 2) -> Indices:
    """How many groups each of at least `count` classes has.

    Images with the same number in `groups` are one group.
    """
    count = max(count, classes.max(initial=0) + 1)
    return np.bincount(summarise_groups(classes, groups)[2], minlength=count)


def draw_folds(
    classes: Indices, groups: Indices, count: int, random: np.random.RandomState
) -> Flags:
    """(folds, images): who is held out. Fewer than `count` folds if a class has too few groups.

    `RandomState`, because NumPy promises that its stream will never change.
    """
    group_of, sizes, group_classes = summarise_groups(classes, groups)
    count = min(count, *np.bincount(group_classes, minlength=2))
    # Dealt like cards: class by class, the large groups first.
    order = np.lexsort((random.permutation(len(sizes)), -sizes, group_classes))
    held_out: Flags = np.argsort(order)[group_of] % count == np.arange(count)[:, None]
    return held_out


def summarise_groups(classes: Indices, groups: Indices) -> tuple[Indices, Indices, Indices]:
    """Each image's group counted from 0, and each group's size and most common class."""
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    members = np.zeros((len(sizes), classes.max(initial=0) + 1), int)
    np.add.at(members, (group_of, classes.astype(int)), 1)
    return group_of, sizes, members.argmax(axis=1)
