"""The bootstrap over images and participants. A draw is a column of weights."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtri, stdtrit

from howdeep_analysis.agreement.ranks import Array, correlate, divide, ranks, weighted_rho

# Bounds memory, and lets the ranking of a batch of draws stay in the processor's cache.
_DRAWS_AT_ONCE = 100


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
    freedom: int
    """Participants less image sets."""


@dataclass(frozen=True)
class Resampled:
    """A statistic per row, and its (rows, draws) values under three kinds of resampling.

    Resampling images shows image and trial noise; resampling participants shows participant and
    trial noise. Doing both at once would count trial noise three times.
    """

    value: Array
    over_images: Array
    over_participants: Array
    over_trials: Array
    freedom: int
    """Degrees of freedom among the participants."""
    shrinkage: float
    """Resampling participants adds noise, which multiplies each rho, and so its spread, by this."""

    def __getitem__(self, rows: Array | list[int]) -> "Resampled":
        value, images, people, trials = (part[rows] for part in self._parts())
        return Resampled(value, images, people, trials, self.freedom, self.shrinkage)

    def __len__(self) -> int:
        return len(self.value)

    def __sub__(self, other: "Resampled") -> "Resampled":
        value, images, people, trials = map(np.subtract, self._parts(), other._parts())
        return Resampled(value, images, people, trials, self.freedom, self.shrinkage)

    def errors(self) -> Array:
        """(rows, draws) errors around 0 whose variance counts each source of noise once."""
        images, people, trials = (x - x.mean(axis=1, keepdims=True) for x in self._parts()[1:])
        people, trials = people / self.shrinkage, trials / self.shrinkage
        with_trials = people.var(axis=1)
        own = (with_trials - trials.var(axis=1)).clip(min=0)
        errors = images + np.sqrt(divide(own, with_trials))[:, None] * people
        # Few participants give a rough variance. Student's t allows for that, with Satterthwaite's
        # degrees of freedom; the errors are widened so that normal quantiles can be used on them.
        share = divide(with_trials, images.var(axis=1) + own).clip(1e-3, 1)
        widening = stdtrit(max(self.freedom, 1) / share**2, 0.975) / ndtri(0.975)
        result: Array = errors * widening[:, None]
        return result

    def _parts(self) -> tuple[Array, ...]:
        return self.value, self.over_images, self.over_participants, self.over_trials


def draw(people: Tallies, answers: Array, draws: int, rng: np.random.Generator) -> Draws:
    """Images within their class, and participants within their image set."""
    sets = people.image_sets()
    freedom = len(sets) - len(np.unique(sets))
    return Draws(draw_weights(answers, draws, rng), draw_halves(sets, draws, rng), freedom)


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


def resample_rho(model: Array, people: Tallies, draws: Draws) -> Resampled:
    """Rho between (curves, images) model scores and people's mean outcome per image."""
    human = people.means()
    observed = ranks(np.vstack([model, human]))
    with_people, with_trials = [], []
    for weights in in_batches(draws.participants):
        means = people.weighted_means(weights)
        with_people.append(correlate(observed, ranks(np.ascontiguousarray(means.T))))
        with_trials.append(correlate(observed, ranks(stagger(means))))
    over_participants, over_trials = np.hstack(with_people), np.hstack(with_trials)
    return Resampled(
        correlate(observed[:-1], observed[-1:])[:, 0],
        weighted_rho(model, human, draws.images),
        over_participants[:-1],
        over_trials[:-1],
        draws.freedom,
        # The last row is the observed scores, whose rho with themselves would be 1.
        shrinkage=float(over_trials[-1].mean()),
    )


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
