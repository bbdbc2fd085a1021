"""How a statistic varies over images, participants and readouts. A draw is a column of weights."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtri, stdtrit

from howdeep_analysis.agreement.ranks import Array, correlate, divide, ranks, weighted_rho
from howdeep_analysis.readout.folds import summarise_groups
from howdeep_analysis.readout.replicates import Contrasts

# Bounds memory, and lets the ranking of a batch of draws stay in the processor's cache.
_DRAWS_AT_ONCE = 100
# They give only a variance, which is averaged over the contrasts.
_DRAWS_FOR_REFITS = 200
_PER_ROW = (
    "value",
    "over_images",
    "over_participants",
    "over_trials",
    "refits",
    "refits_over_images",
)


@dataclass(frozen=True)
class Tallies:
    """The sum and the number of each participant's outcomes, both (images, participants)."""

    sums: csr_array
    counts: csr_array

    @classmethod
    def of(cls, image: Array, person: Array, outcome: Array, shape: tuple[int, int]) -> "Tallies":
        """From one image index, participant index and outcome a trial."""
        cells = (image, person)
        return cls(
            csr_array((outcome.astype(np.float64), cells), shape),
            csr_array((np.ones(len(outcome)), cells), shape),
        )

    def only(self, kept: Array) -> "Tallies":
        """With zeros for the other entries. `kept` is in the order of `counts.nonzero()`."""
        sums, counts = self.sums.copy(), self.counts.copy()
        sums.data *= kept
        counts.data *= kept
        return Tallies(sums, counts)

    def __getitem__(self, images: Array) -> "Tallies":
        return Tallies(self.sums[images], self.counts[images])

    def answered(self) -> Array:
        return np.flatnonzero(self.counts.sum(axis=1))

    def means(self) -> Array:
        return divide(self.sums.sum(axis=1), self.counts.sum(axis=1))

    def image_sets(self) -> Array:
        """A number for each participant. Those linked by shared images have the same one."""
        images, people = self.counts.shape
        image, person = self.counts.nonzero()
        graph = csr_array((np.ones(len(image)), (person, people + image)), (people + images,) * 2)
        return connected_components(graph, directed=False)[1][:people]

    def weighted_means(self, weights: Array) -> Array:
        """(images, draws). An image that nobody in a draw saw keeps its observed mean."""
        sums, counts = self.sums @ weights, self.counts @ weights
        means = np.repeat(self.means()[:, None], weights.shape[1], axis=1)
        np.divide(sums, counts, out=means, where=counts > 0)
        return means


@dataclass(frozen=True)
class Draws:
    images: Array
    """(images, draws)"""
    participants: Array
    """(participants, draws)"""
    image_freedom: int
    """Families of images less classes."""
    freedom: int
    """Participants less image sets."""

    def for_refits(self) -> Array:
        """The images as they are, and then a few draws of them."""
        return np.column_stack([np.ones(len(self.images)), self.images[:, :_DRAWS_FOR_REFITS]])


@dataclass(frozen=True)
class Resampled:
    """A statistic per row, and how it varies with each thing that a repeat would draw anew.

    Resampling images shows image and trial noise; resampling participants shows participant and
    trial noise. Doing both at once would count trial noise three times.
    """

    value: Array
    over_images: Array
    """(rows, draws), like the next two."""
    over_participants: Array
    over_trials: Array
    refits: Array
    """(rows, contrasts): differences between readouts, scaled by the root of their weights."""
    refits_over_images: Array
    """(rows, contrasts, a few draws)"""
    image_freedom: int
    refit_freedom: float
    freedom: int
    """Degrees of freedom among the participants."""
    shrinkage: float
    """Resampling participants adds noise, which multiplies each rho, and so its spread, by this."""

    def __getitem__(self, rows: Array | list[int]) -> "Resampled":
        return replace(self, **{name: getattr(self, name)[rows] for name in _PER_ROW})

    def __len__(self) -> int:
        return len(self.value)

    def __sub__(self, other: "Resampled") -> "Resampled":
        parts = {name: getattr(self, name) - getattr(other, name) for name in _PER_ROW}
        return replace(self, **parts)

    @staticmethod
    def combine(parts: Sequence["Resampled"], weights: Array) -> "Resampled":
        """A row for each row of `weights`: that weighted sum of the parts' rows."""
        rows = {name: np.concatenate([getattr(it, name) for it in parts]) for name in _PER_ROW}
        sums: dict[str, Any] = {name: np.tensordot(weights, it, 1) for name, it in rows.items()}
        return replace(parts[0], image_freedom=min(it.image_freedom for it in parts), **sums)

    def errors(self) -> Array:
        """(rows, draws) errors around 0 whose variance counts each source of noise once."""
        images = _centred(self.over_images)
        people = _centred(self.over_participants) / self.shrinkage
        trials = _centred(self.over_trials) / self.shrinkage
        of_people = (people.var(axis=1) - trials.var(axis=1)).clip(min=0)
        of_readouts = readout_variance(self.refits, self.refits_over_images.var(axis=2))
        # Random mixtures of the contrasts keep the rows' correlation with each other.
        mixtures = np.random.default_rng(0).standard_normal((self.refits.shape[1], images.shape[1]))
        readouts = _centred(self.refits @ mixtures)
        errors = images + _scaled_to(of_people, people) + _scaled_to(of_readouts, readouts)

        rough_variances = [
            (images.var(axis=1), self.image_freedom),
            (people.var(axis=1), self.freedom),
            ((self.refits**2).sum(axis=1), self.refit_freedom),
        ]
        total = images.var(axis=1) + of_people + of_readouts
        result: Array = errors * t_over_z(total, rough_variances)[:, None]
        return result


def readout_variance(refits: Array, over_images: Array) -> Array:
    """What new readouts would add to the variance of each row's statistic.

    Resampling images already covers a readout's noise from image to image, which makes up
    `over_images` of the squares of the (rows, contrasts) `refits`. The rest moves a whole layer.
    """
    result: Array = (refits**2 - over_images).sum(axis=1).clip(min=0)
    return result


def t_over_z(total: Array, parts: list[tuple[Array, float]]) -> Array:
    """Widens errors so that normal quantiles of them are Student's.

    The variance `total` rests on `parts`, each with its degrees of freedom (Satterthwaite).
    """
    roughness = sum(divide(part, total).clip(max=1) ** 2 / max(count, 1) for part, count in parts)
    result: Array = stdtrit(1 / np.clip(roughness, 1e-9, 1), 0.975) / ndtri(0.975)
    return result


def _centred(draws: Array) -> Array:
    result: Array = draws - draws.mean(axis=1, keepdims=True)
    return result


def _scaled_to(variance: Array, draws: Array) -> Array:
    result: Array = np.sqrt(divide(variance, draws.var(axis=1)))[:, None] * draws
    return result


def draw(
    people: Tallies, answers: Array, families: Array, draws: int, rng: np.random.Generator
) -> Draws:
    """Whole families of images within their class, and participants within their image set."""
    sets = people.image_sets()
    family_of, _, classes = summarise_groups(answers, families)
    # A class of one family would be the same in every draw, so such classes are drawn together.
    is_alone = np.bincount(classes)[classes] == 1
    classes[is_alone] = classes[is_alone.argmax()]
    return Draws(
        draw_weights(classes, draws, rng)[family_of],
        draw_halves(sets, draws, rng),
        image_freedom=len(classes) - len(np.unique(classes)),
        freedom=len(sets) - len(np.unique(sets)),
    )


def draw_halves(strata: Array, draws: int, rng: np.random.Generator) -> Array:
    """(members, draws): 1 for a random half of each stratum, 0 for the rest.

    A mean varies as much over halves as over draws with replacement. Ranks of scores near 100%
    do not: they barely move when a participant is counted twice, which hides how people differ.
    """
    # In order of stratum, and at random within it, members go to the two halves in turn.
    places = np.argsort(np.argsort(strata + rng.random((draws, len(strata)))))
    return ((places.T + rng.integers(2, size=draws)) % 2).astype(np.float32)


def draw_weights(strata: Array, draws: int, rng: np.random.Generator) -> Array:
    """(members, draws): how often each member is drawn, within its stratum.

    Drawing n - 1 of n (Rao and Wu, 1988) keeps the variance of a small stratum unbiased.
    """
    weights = np.empty((len(strata), draws), np.float32)
    for stratum in np.unique(strata):
        members = np.flatnonzero(strata == stratum)
        weights[members] = count_picks(len(members), max(len(members) - 1, 1), draws, rng)
    return weights


def count_picks(members: int, picks: int, draws: int, rng: np.random.Generator) -> Array:
    """(members, draws): the counts of `picks` picks with replacement."""
    counts = np.empty((draws, members), np.float32)
    for row in counts:
        row[:] = np.bincount(rng.integers(members, size=picks), minlength=members)
    return counts.T


def resample_rho(model: Array, contrasts: Contrasts, people: Tallies, draws: Draws) -> Resampled:
    """Rho between (curves, images) model scores and people's mean outcome per image."""
    human = people.means()
    observed = ranks(np.vstack([model, human]))
    over_participants, over_trials = over_people(
        lambda means: correlate(observed, ranks(means)), people, draws
    )
    weights = draws.for_refits()
    rhos = np.zeros((*contrasts.scores.shape[:3], weights.shape[1]))
    if (refitted := contrasts.scores.any(axis=-1)).any():
        rhos[refitted] = weighted_rho(contrasts.scores[refitted], human, weights)
    refits = contrasts.differences(rhos)
    return Resampled(
        value=correlate(observed[:-1], observed[-1:])[:, 0],
        over_images=weighted_rho(model, human, draws.images),
        over_participants=over_participants[:-1],
        over_trials=over_trials[:-1],
        refits=refits[..., 0],
        refits_over_images=refits[..., 1:],
        image_freedom=draws.image_freedom,
        refit_freedom=contrasts.freedom,
        freedom=draws.freedom,
        # The last row is the observed scores, whose rho with themselves would be 1.
        shrinkage=float(over_trials[-1].mean()),
    )


def over_people(
    statistic: Callable[[Array], Array], people: Tallies, draws: Draws
) -> tuple[Array, Array]:
    """`statistic`, from (draws, images) means to (rows, draws), over participants and trials."""
    if np.count_nonzero(people.counts.sum(axis=0)) == 1:
        # A draw that lacks a lone participant keeps the observed means, so all draws are alike.
        same = statistic(people.means()[None]).repeat(draws.participants.shape[1], axis=1)
        return same, same
    with_people, with_trials = [], []
    for weights in in_batches(draws.participants):
        means = people.weighted_means(weights)
        with_people.append(statistic(np.ascontiguousarray(means.T)))
        with_trials.append(statistic(stagger(means)))
    return np.hstack(with_people), np.hstack(with_trials)


def in_batches(weights: Array) -> Iterator[Array]:
    yield from np.array_split(weights, -(-weights.shape[1] // _DRAWS_AT_ONCE), axis=1)


def stagger(means: Array) -> Array:
    """(images, draws) -> (draws, images), with image i moved on by i draws.

    Each image keeps its own noise, but the images of a row no longer share their participants.
    """
    return means.take(_staggered_positions(*means.shape))


@lru_cache(maxsize=2)
def _staggered_positions(images: int, draws: int) -> Array:
    image = np.arange(images)
    return image * draws + (np.arange(draws)[:, None] - image) % draws
