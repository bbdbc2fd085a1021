"""From trials and readouts to confusion matrices, and how well their errors agree."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from howdeep_analysis.agreement.correlations import (
    FLAT_LAYER,
    NO_REFITS,
    why_too_few_images,
    with_interval,
)
from howdeep_analysis.agreement.jackknife import Jackknife, jackknife, variance
from howdeep_analysis.agreement.ranks import Array
from howdeep_analysis.agreement.resampling import Tallies, draw_halves, readout_variance
from howdeep_analysis.agreement.results import Estimate, Reliability
from howdeep_analysis.confusions import patterns
from howdeep_analysis.confusions.results import Confusions, LayerConfusions, Matrix
from howdeep_analysis.readout.replicates import Contrasts
from howdeep_analysis.scoring.split import Split
from howdeep_proto.task import NO_ANSWER

MOST_CLASSES = 100
"""A matrix grows with the square of this, and its cells empty."""
FEWEST_ANSWERS_FOR_I2N = 20
"""For the median image. With fewer, nearly every d' is at the cap."""
_SPLITS, _SPLITS_FOR_THE_INTERVAL = 100, 5


@dataclass(frozen=True)
class NamedImages:
    names: list[str]
    classes: tuple[str, ...]
    answers: Array
    """The right one for each image, as a position in `classes`."""
    families: Array

    @classmethod
    def of(cls, split: Split) -> Self:
        stimuli = slice(split.stimuli)
        names = [image.name for image in split.images[stimuli]]
        return cls(names, split.named, split.answers[stimuli], split.groups[stimuli])


@dataclass(frozen=True)
class LayerMargins:
    margins: Array
    """(images, rivals)"""
    contrasts: Contrasts | None
    """Of margins."""


@dataclass(frozen=True)
class _Pattern:
    of_people: Callable[[Array], Array]
    """Counts -> cells."""
    of_readouts: Callable[[Array], Callable[[Array], Array]]
    """Margins -> (people's counts -> a row of cells per readout)."""
    why_not: str | None = None


def measure_confusions(
    trials: pd.DataFrame,
    images: NamedImages,
    layers: Mapping[tuple[str, str], LayerMargins],
    seed: int,
) -> Confusions | None:
    """`layers` goes by model and layer. None unless trials tell which of 3 or more was answered."""
    if not 2 < len(images.classes) <= MOST_CLASSES or "choice" not in trials:
        return None
    is_known, is_wrong = trials["choice"] != NO_ANSWER, trials["correct"].eq(0)
    is_wrong &= trials["timeout"].eq(False)
    if not (is_known & is_wrong).any():
        return None
    people = _People(trials[is_known], images, seed)
    kinds = _patterns(images, people.counts)
    estimates = {name: people.agreement(kind, layers) for name, kind in kinds.items()}
    return Confusions(
        classes=images.classes,
        people=_by_name(patterns.confusion_matrix(images.answers, people.counts), images.classes),
        ceilings={name: people.ceiling(kind) for name, kind in kinds.items()},
        layers=tuple(
            LayerConfusions(
                model=model,
                layer=layer,
                matrix=_readout_matrix(images, own.margins),
                estimates={name: column[row] for name, column in estimates.items()},
            )
            for row, ((model, layer), own) in enumerate(layers.items())
        ),
        unknown_answers=int((is_wrong & ~is_known).sum()),
    )


def _patterns(images: NamedImages, counts: Array) -> dict[str, _Pattern]:
    answers, classes = images.answers, len(images.classes)

    def human_errors(counts: Array) -> Array:
        return patterns.error_rates(patterns.confusion_matrix(answers, counts))

    def readout_errors(margins: Array) -> Callable[[Array], Array]:
        # A readout does the trials that people did.
        chosen = patterns.chosen_classes(answers, margins)
        return lambda counts: patterns.error_rates(
            patterns.readout_matrices(answers, chosen, counts.sum(axis=1), classes)
        )

    def readout_i2n(margins: Array) -> Callable[[Array], Array]:
        cells = patterns.readout_i2n(answers, margins)
        return lambda counts: cells

    too_few = None
    if (usual := np.median(counts.sum(axis=1))) < FEWEST_ANSWERS_FOR_I2N:
        too_few = f"it needs {FEWEST_ANSWERS_FOR_I2N} answers an image and there are {usual:g}"
    return {
        "confusion_r": _Pattern(human_errors, readout_errors),
        "i2n": _Pattern(partial(patterns.human_i2n, answers), readout_i2n, too_few),
    }


class _People:
    """Their answers, tallied with a row for each image and class."""

    def __init__(self, trials: pd.DataFrame, images: NamedImages, seed: int) -> None:
        self._shape, self._seed = (len(images.names), len(images.classes)), seed
        image = pd.Index(images.names).get_indexer(pd.Index(trials["image"]))
        person, names = pd.factorize(trials["participant"], sort=True)
        rows, once = image * self._shape[1] + trials["choice"].to_numpy(), np.ones(len(trials))
        self._tallies = Tallies.of(rows, person, once, (int(np.prod(self._shape)), len(names)))
        self._sets = Tallies.of(image, person, once, (self._shape[0], len(names))).image_sets()
        self._families = images.families
        self._left_out = self._jackknife(lambda tallies: tallies.counts.sum(axis=1))
        self.counts = self._left_out.value.reshape(self._shape)

    def agreement(
        self, kind: _Pattern, layers: Mapping[tuple[str, str], LayerMargins]
    ) -> list[Estimate]:
        if kind.why_not:
            return [Estimate(reason=kind.why_not)] * len(layers)
        out = self._left_out
        blocks = out.without_images, out.without_participants, out.without_trials
        ends = np.cumsum([1, *(it.shape[1] for it in blocks)])[:-1]
        counts = np.column_stack([out.value, *blocks]).T.reshape(-1, *self._shape)
        human = [kind.of_people(it) for it in counts]

        def correlate(margins: Array, columns: slice) -> Array:
            model = kind.of_readouts(margins)
            pairs = zip(map(model, counts[columns]), human[columns], strict=True)
            return np.column_stack([patterns.correlate_patterns(*pair) for pair in pairs])

        estimates = []
        for layer in layers.values():
            if not layer.margins.any():
                estimates.append(Estimate(reason=FLAT_LAYER))
                continue
            own = correlate(layer.margins[None], slice(None))
            r = Jackknife(own[:, 0], *np.split(np.nan_to_num(own), ends, axis=1)[1:])
            error, no_interval = np.nan, why_too_few_images(self._families)
            if contrasts := layer.contrasts:
                margins = contrasts.scores.reshape(-1, *layer.margins.shape)
                others = np.nan_to_num(correlate(margins, slice(ends[1])))
                refits = contrasts.differences(others.reshape(1, -1, 2, ends[1]))
                of_readouts = readout_variance(refits[..., 0], variance(refits[..., 1:]))
                error = r.standard_errors(of_readouts, contrasts.freedom).item()
            else:
                no_interval = no_interval or NO_REFITS
            no_pattern = "the readout or the participants made too few errors"
            estimates.append(with_interval(r.value.item(), error, no_pattern, no_interval))
        return estimates

    def ceiling(self, kind: _Pattern) -> Estimate:
        """From disjoint halves of the participants, like that of rho."""
        if kind.why_not or np.bincount(self._sets).max() < 2:
            return Estimate(reason=kind.why_not or "no two participants saw the same image")
        splits = draw_halves(self._sets, _SPLITS, np.random.default_rng([self._seed, 2]))

        def between_halves(splits: Array, tallies: Tallies) -> Array:
            found = []
            for half in splits.T:
                first, second = (
                    kind.of_people((tallies.counts @ it).reshape(self._shape))
                    for it in (half, 1 - half)
                )
                second = np.where(np.isnan(first), np.nan, second)
                found.append(patterns.correlate_patterns(first[None], second))
            return np.asarray(np.nan_to_num(found).mean(axis=0))

        if (r := between_halves(splits, self._tallies).item()) <= 0:
            return Estimate(reason=f"halves of the participants do not agree (r {r:z.2f})")
        rough = self._jackknife(partial(between_halves, splits[:, :_SPLITS_FOR_THE_INTERVAL]))
        no_interval = why_too_few_images(self._families)
        halves = with_interval(r, rough.standard_errors().item(), "", no_interval)
        return Reliability.of_halves(halves).ceiling

    def _jackknife(self, statistic: Callable[[Tallies], Array]) -> Jackknife:
        families = self._families.repeat(self._shape[1])
        return jackknife(statistic, self._tallies, families, np.random.default_rng([self._seed, 4]))


def _readout_matrix(images: NamedImages, margins: Array) -> Matrix:
    if not margins.any():
        return {}
    chosen, once = patterns.chosen_classes(images.answers, margins[None]), np.ones(len(margins))
    [matrix] = patterns.readout_matrices(images.answers, chosen, once, len(images.classes))
    return _by_name(matrix, images.classes)


def _by_name(matrix: Array, classes: tuple[str, ...]) -> Matrix:
    return {
        shown: {classes[answer]: int(row[answer]) for answer in np.flatnonzero(row)}
        for shown, row in zip(classes, matrix, strict=True)
    }
