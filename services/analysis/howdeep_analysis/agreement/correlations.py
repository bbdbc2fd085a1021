"""Lines a table of trials up with model scores, and says what can't be computed from them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from howdeep_analysis.agreement import consistency, measures
from howdeep_analysis.agreement.intervals import fisher_intervals, rho_intervals
from howdeep_analysis.agreement.jackknife import Jackknife, jackknife, variance, without_blocks
from howdeep_analysis.agreement.measures import Measure
from howdeep_analysis.agreement.paper_bootstrap import paper_bootstrap
from howdeep_analysis.agreement.ranks import Array
from howdeep_analysis.agreement.resampling import (
    Resampled,
    Tallies,
    draw,
    draw_halves,
    readout_variance,
    resample_rho,
)
from howdeep_analysis.agreement.results import Estimate, Reliability
from howdeep_analysis.readout.replicates import Contrasts
from howdeep_analysis.scoring.split import Split
from howdeep_proto.task import TARGET

FEWEST_IMAGES = 3
FEWEST_IMAGES_FOR_INTERVAL = 20
FEWEST_DIFFERING_IMAGES = 5

_SPLITS_FOR_THE_INTERVAL = 20
_NO_TRIALS = "a table of scores has no trials"
_FLAT_LAYER = "the layer gives every image the same score"


@dataclass(frozen=True)
class Correlations:
    """One kind of rho, for every curve."""

    estimates: list[Estimate]
    resampled: Resampled | None = None
    """None if no estimate has an interval."""


@dataclass(frozen=True)
class ScoredImages:
    names: Sequence[str]
    answers: Array
    """The right one for each image."""
    families: Array
    """Images with the same number come from one source."""
    scores: Array
    """(curves, images), positive where the readout is right."""
    contrasts: Contrasts | None
    """With a first axis of curves. None means that too few images trained the readouts."""

    @classmethod
    def of(
        cls, split: Split, scores: Sequence[Array], contrasts: Sequence[Contrasts | None]
    ) -> Self:
        """From a row per curve. One without contrasts, beside others, is taken as fixed."""
        names = [image.name for image in split.images[: split.stimuli]]
        answers, families = split.answers[: len(names)], split.groups[: len(names)]
        if stacked := next(filter(None, contrasts), None):
            rows = [it.scores if it else np.zeros_like(stacked.scores) for it in contrasts]
            stacked = Contrasts(np.array(rows), stacked.weights)
        return cls(names, answers, families, np.array(scores), stacked)


class AlignedScores:
    """Images and participants are taken in order of name, so the order of rows decides nothing."""

    def __init__(self, people: pd.DataFrame, scored: ScoredImages, draws: int, seed: int) -> None:
        """`people` is a table of trials or of scores."""
        self._has_trials = "participant" in people
        self._trials = people[~np.isnan(measures.human_score(people).values)]
        self._image, images = pd.factorize(self._trials["image"], sort=True)
        who = self._trials["participant"] if self._has_trials else np.zeros(len(self._trials))
        self._person, names = pd.factorize(who, sort=True)
        self._shape, self._seed = (len(images), len(names)), seed
        self._score = measures.human_score(self._trials)
        self._people = self._tally(self._score)

        columns = pd.Index(scored.names).get_indexer(images)
        self._model, self._answers = scored.scores.take(columns, axis=1), scored.answers[columns]
        self._families = pd.factorize(scored.families[columns])[0]
        self._is_refitted = scored.contrasts is not None
        contrasts = scored.contrasts or Contrasts.none(*scored.scores.shape)
        self._contrasts = replace(contrasts, scores=contrasts.scores[..., columns])

        self.images = len(images)
        self.participants = len(names) if self._has_trials else 0
        self.set_sizes = np.bincount(self._people.image_sets()[: self.participants])
        self.lone_participants = int((self.set_sizes == 1).sum())
        self._draws = draw(self._people, self._answers, self._families, draws, self._rng(0))

    def rho(self) -> Correlations:
        """The one that the verdict is about."""
        return self._correlate(self._score.ease)

    def other_rhos(self) -> dict[str, Correlations]:
        """By their columns in the tables."""
        is_target, rt = self._answers == TARGET, measures.correct_rt(self._trials)
        unadjusted, against_rt = self._none(_NO_TRIALS), self._none("no correct response has an RT")
        if self._has_trials:
            said_target = measures.target_answers(self._trials, is_target[self._image])
            unadjusted = self._correlate(said_target, signs=np.where(is_target, 1, -1))
        if not np.isnan(rt.values).all():
            against_rt = self._correlate(rt)
        return {
            "rho_targets": self._correlate(self._score, among=is_target),
            "rho_distractors": self._correlate(self._score, among=~is_target),
            "rho_unadjusted": unadjusted,
            "rho_rt": against_rt,
        }

    def error_consistency(self) -> list[Estimate]:
        if not self._has_trials:
            return self._none(_NO_TRIALS).estimates
        kappas = self._jackknife(partial(consistency.readout_kappas, self._model))
        errors = kappas.standard_errors(self._kappa_of_readouts(), self._contrasts.freedom)
        no_errors = "neither the readout nor the participants made an error"
        no_interval = _why_too_few_images(self._families) or self._why_no_refits()
        estimates = [
            _with_interval(value, error, no_errors, no_interval)
            for value, error in zip(kappas.value, errors, strict=True)
        ]
        return _unless_flat(self._model, estimates)

    def _kappa_of_readouts(self) -> Array:
        """The variance that new readouts would add to each curve's error consistency."""
        scores, people = self._contrasts.scores, self._people
        statistic = partial(consistency.readout_kappas, scores.reshape(-1, self.images))
        families = self._families[people.counts.nonzero()[0]]
        left_out = without_blocks(statistic, people, families, self._rng(4))
        kappas = np.nan_to_num(np.column_stack([statistic(people), left_out]))
        refits = self._contrasts.differences(kappas.reshape(*scores.shape[:3], kappas.shape[1]))
        return readout_variance(refits[..., 0], variance(refits[..., 1:]))

    def human_error_consistency(self) -> Estimate:
        if reason := self._why_no_group():
            return Estimate(reason=reason)
        chosen = self._rng(1).permutation(self.participants)[: consistency.MOST_PAIRED_PARTICIPANTS]
        kappa = self._jackknife(partial(consistency.human_kappa, chosen=np.sort(chosen)))
        return _with_interval(
            kappa.value.item(),
            kappa.standard_errors().item(),
            f"no two participants share {consistency.FEWEST_SHARED_IMAGES} images with an error",
            _why_too_few_images(self._families),
        )

    def reliability(self) -> Reliability:
        if reason := self._why_no_group():
            return Reliability.unknown(reason)
        splits = draw_halves(self._people.image_sets(), consistency.SPLITS, self._rng(2))
        rhos = consistency.split_half_rhos(self._people, splits)
        # A mean over the few splits that happen to work would not stand for the study.
        if len(rhos) < consistency.SPLITS / 2:
            return Reliability.unknown(
                f"two halves of the participants do not share {consistency.FEWEST_SHARED_IMAGES} "
                "images whose scores vary"
            )
        if (rho := float(np.mean(rhos))) <= 0:
            return Reliability.unknown(f"halves of the participants do not agree (rho {rho:z.2f})")

        def mean_rho(people: Tallies) -> Array:
            rhos = consistency.split_half_rhos(people, splits[:, :_SPLITS_FOR_THE_INTERVAL])
            return np.array([rhos.mean() if len(rhos) else np.nan])

        error = self._jackknife(mean_rho).standard_errors().item()
        halves = _with_interval(rho, error, "", _why_too_few_images(self._families))
        whole = halves.transformed(lambda rho: 2 * max(rho, 0) / (1 + max(rho, 0)))
        return Reliability(split_half=whole, ceiling=whole.transformed(math.sqrt))

    def paper(self) -> tuple[list[Estimate], Estimate]:
        """The paper's rho for each curve, and its inter-subject agreement."""
        if reason := self._why_no_group() or _why_no_rho(self._people.means(), "human score"):
            return self._none(reason).estimates, Estimate(reason=reason)
        rhos, inter_subject = paper_bootstrap(self._model, self._people, self._rng(3))
        return _unless_flat(self._model, [*map(Estimate.of, rhos)]), Estimate(value=inter_subject)

    def _correlate(
        self, measure: Measure, among: Array | None = None, signs: Array | int = 1
    ) -> Correlations:
        """`among` picks images, and `signs` turn each image's scores."""
        people = self._tally(measure)
        kept = people.answered()
        kept = kept if among is None else kept[among[kept]]
        model, people = (signs * self._model)[:, kept], people[kept]
        contrasts = replace(self._contrasts, scores=(signs * self._contrasts.scores)[..., kept])
        human = people.means()
        if reason := _why_no_rho(human, measure.name):
            return self._none(reason)
        draws = replace(self._draws, images=self._draws.images[kept])
        rho = resample_rho(model, contrasts, people, draws)
        if reason := (
            _why_too_few_images(self._families[kept])
            or _why_too_alike(human, measure.name)
            or self._why_no_refits()
        ):
            values = [Estimate(value=value, reason=reason) for value in rho.value]
            return Correlations(_unless_flat(model, values))
        return Correlations(_unless_flat(model, [*map(Estimate.of, rho_intervals(rho))]), rho)

    def _jackknife(self, statistic: Callable[[Tallies], Array]) -> Jackknife:
        return jackknife(statistic, self._people, self._families, self._rng(4))

    def _why_no_refits(self) -> str | None:
        reason = "a class has too few images to tell how much the readouts would vary"
        return None if self._is_refitted else reason

    def _tally(self, measure: Measure) -> Tallies:
        kept = ~np.isnan(measure.values)
        return Tallies.of(self._image[kept], self._person[kept], measure.values[kept], self._shape)

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, purpose])

    def _none(self, reason: str) -> Correlations:
        return Correlations([Estimate(reason=reason)] * len(self._model))

    def _why_no_group(self) -> str | None:
        return {0: _NO_TRIALS, 1: "there is only one participant"}.get(self.participants)


def _why_no_rho(human: Array, measure: str) -> str | None:
    if len(human) < FEWEST_IMAGES:
        return f"fewer than {FEWEST_IMAGES} images have a {measure}"
    return None if np.ptp(human) else f"every image has the same {measure}"


def _why_too_few_images(families: Array) -> str | None:
    if (count := len(np.unique(families))) >= FEWEST_IMAGES_FOR_INTERVAL:
        return None
    kind = "images" if count == len(families) else "unrelated images or families"
    return f"an interval needs {FEWEST_IMAGES_FOR_INTERVAL} {kind} and there are {count}"


def _why_too_alike(human: Array, measure: str) -> str | None:
    differing = len(human) - np.unique_counts(human).counts.max()
    if differing < FEWEST_DIFFERING_IMAGES:
        return f"all images but {differing} have the same {measure}, too few for an interval"
    return None


def _unless_flat(model: Array, estimates: list[Estimate]) -> list[Estimate]:
    return [
        estimate if np.ptp(row) else Estimate(reason=_FLAT_LAYER)
        for row, estimate in zip(model, estimates, strict=True)
    ]


def _with_interval(value: float, error: float, why_nan: str, why_none: str | None) -> Estimate:
    """For a correlation or a kappa."""
    if np.isnan(value):
        return Estimate(reason=why_nan)
    if why_none or np.isnan(error):
        return Estimate(value=value, reason=why_none or "it rests on too few participants")
    return Estimate.of(fisher_intervals(np.array([value]), np.array([error]))[0])
