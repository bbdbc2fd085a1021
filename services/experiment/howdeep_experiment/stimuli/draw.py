"""Draws balanced, disjoint sets.

The order depends only on the seed and each name. So when the visual check excludes a stimulus,
one new image takes its place and the others, which have been checked, stay.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import cycle, islice

from howdeep_experiment.stimuli.stimulus_folder import PRACTICE
from howdeep_proto.errors import InputError
from howdeep_proto.options.experiment import StimulusOptions


def rank(name: str, seed: int) -> bytes:
    return hashlib.sha256(f"{seed}/{name}".encode()).digest()


def draw_sets(
    names: Sequence[str], targets: Collection[str], options: StimulusOptions
) -> dict[str, int]:
    """The set of each drawn name. A name is `class/sub-category/.../file`."""
    sizes = dict.fromkeys(range(1, options.sets + 1), options.set_size)
    sizes[PRACTICE] = options.practice
    drawn: dict[str, int] = {}
    for is_target in (True, False):
        side = [name for name in names if (name.partition("/")[0] in targets) == is_target]
        deck = _deal(side, "", options.seed)
        for number, size in sizes.items():
            drawn |= dict.fromkeys(islice(deck, size // 2), number)
    return drawn


def _deal(names: Sequence[str], folder: str, seed: int) -> Iterator[str]:
    """Takes from the sub-folders in turn, so any stretch is even over them, at every level."""
    own: list[str] = []
    below: dict[str, list[str]] = defaultdict(list)
    for name in names:
        child, slash, _ = name.removeprefix(folder).partition("/")
        (below[f"{folder}{child}/"] if slash else own).append(name)
    children = sorted(below, key=lambda child: rank(child, seed))
    decks = [_deal(below[child], child, seed) for child in children]
    if own:
        decks.append(_deal_files(own, folder, seed))
    return map(next, cycle(decks))


def _deal_files(names: Sequence[str], folder: str, seed: int) -> Iterator[str]:
    yield from sorted(names, key=lambda name: rank(name, seed))
    raise InputError(
        f"The usable photographs directly in {folder!r} ({len(names)}) are too few for sets that "
        "are even over the folders. Add some, move them into another folder, or lower --sets, "
        "--set-size or --practice; the practice images come on top of the sets."
    )
