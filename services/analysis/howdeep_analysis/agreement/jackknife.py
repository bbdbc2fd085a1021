"""Standard errors for statistics that are too slow to bootstrap."""

from collections.abc import Callable
from dataclasses import dataclass, fields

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

    def __getitem__(self, rows: slice) -> "Jackknife":
        return Jackknife(*(getattr(self, field.name)[rows] for field in fields(self)))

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
    sums, counts = people.sums[image, person], people.counts[image, person]

    def without_each_block(members: Array) -> Array:
        distinct, member_of = np.unique(members, return_inverse=True)
        blocks = rng.permutation(len(distinct))[member_of] % _BLOCKS
        if len(distinct) == 1:
            return statistic(people)[:, None]
        return np.column_stack(
            [
                statistic(people.with_cells(image[kept], person[kept], sums[kept], counts[kept]))
                for kept in blocks != np.arange(blocks.max() + 1)[:, None]
            ]
        )

    trials = families[image] * people.counts.shape[1] + person
    return Jackknife(statistic(people), *map(without_each_block, (families[image], person, trials)))
