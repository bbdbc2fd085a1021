"""Standard errors for statistics that are too slow to bootstrap."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from howdeep_analysis.agreement.ranks import Array
from howdeep_analysis.agreement.resampling import Tallies, t_over_z

_BLOCKS = 24


@dataclass(frozen=True)
class Jackknife:
    """A statistic per row, and its (rows, blocks) values with one block of trials left out."""

    value: Array
    without_images: Array
    without_participants: Array
    without_trials: Array

    def standard_errors(self, of_readouts: Array | None = None, freedom: float = 0) -> Array:
        """Widened to Student's t. As in `Resampled`, trial noise is counted once."""
        images, people, trials = map(
            variance, (self.without_images, self.without_participants, self.without_trials)
        )
        readouts = np.zeros_like(images) if of_readouts is None else of_readouts
        total = images + (people - trials).clip(min=0) + readouts
        parts = [
            (images, self.without_images.shape[1] - 1),
            (people, self.without_participants.shape[1] - 1),
            (readouts, freedom),
        ]
        errors: Array = np.sqrt(total) * t_over_z(total, parts)
        return errors


def variance(left_out: Array) -> Array:
    """Of the statistic, from its values with each block left out, along the last axis."""
    result: Array = (left_out.shape[-1] - 1) * left_out.var(axis=-1)
    return result


def jackknife(
    statistic: Callable[[Tallies], Array],
    people: Tallies,
    families: Array,
    rng: np.random.Generator,
) -> Jackknife:
    """Leaves out, in turn, blocks of families of images, of participants, and of single trials."""
    image, person = people.counts.nonzero()
    trials = families[image] * people.counts.shape[1] + person
    left_out = (
        without_blocks(statistic, people, it, rng) for it in (families[image], person, trials)
    )
    return Jackknife(statistic(people), *left_out)


def without_blocks(
    statistic: Callable[[Tallies], Array], people: Tallies, members: Array, rng: np.random.Generator
) -> Array:
    """(rows, blocks). Entries of `people` with the same number in `members` share a block."""
    distinct, member_of = np.unique(members, return_inverse=True)
    if len(distinct) == 1:
        return statistic(people)[:, None]
    blocks = rng.permutation(len(distinct))[member_of] % _BLOCKS
    return np.column_stack([statistic(people.only(blocks != it)) for it in np.unique(blocks)])
