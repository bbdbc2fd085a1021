"""Lines a table of trials up with model scores, and says what can't be computed from them."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from howdeep_analysis.agreement import consistency, measures
from howdeep_analysis.agreement.intervals import rho_intervals
from howdeep_analysis.agreement.measures import Measure
from howdeep_analysis.agreement.paper_bootstrap import paper_bootstrap
from howdeep_analysis.agreement.ranks import Array
from howdeep_analysis.agreement.resampling import Resampled, Tallies, draw, resample_rho
from howdeep_analysis.agreement.results import Estimate, Reliability
from howdeep_proto.task import TARGET

FEWEST_IMAGES = 3
FEWEST_IMAGES_FOR_INTERVAL = 20
FEWEST_DIFFERING_IMAGES = 5

_NO_TRIALS = "a table of scores has no trials"
_FLAT_LAYER = "the layer gives every image the same score"


@dataclass(frozen=True)
class Correlations:
    """One kind of rho, for every curve."""

    estimates: list[Estimate]
    resampled: Resampled | None = None
    """None if no estimate has an interval."""


class AlignedScores:
    """Images and participants are taken in order of name, so the order of rows decides nothing."""

    def __init__(
        self, people: pd.DataFrame, scores: pd.DataFrame, answers: pd.Series, draws: int, seed: int
    ) -> None:
        """`people` is a table of trials or of scores.

        `scores` has a column for each curve. It and the right `answers` are indexed by image.
        """
        self._has_trials = "participant" in people
        self._trials = people[~np.isnan(measures.human_score(people).values)]
        self._image, images = pd.factorize(self._trials["image"], sort=True)
        who = self._trials["participant"] if self._has_trials else np.zeros(len(self._trials))
        self._person, names = pd.factorize(who, sort=True)
        self._shape = len(images), len(names)
        self._seed = seed
        self._model = np.ascontiguousarray(scores.loc[images].to_numpy().T)
        self._score = measures.human_score(self._trials)
        self._people = self._tally(self._score)
        self._answers = answers.loc[images].to_numpy()
        self.images = len(images)
        self.participants = len(names) if self._has_trials else 0
        self.set_sizes = np.bincount(self._people.image_sets()[: self.participants])
        self._draws = draw(self._people, self._answers, draws, self._rng(0))

    def rho(self) -> Correlations:
        """The one that the verdict is about."""
        return self._correlate(self._model, self._score.ease)

    def other_rhos(self) -> dict[str, Correlations]:
        """By their columns in the tables."""
        is_target, rt = self._answers == TARGET, measures.correct_rt(self._trials)
        unadjusted, against_rt = self._none(_NO_TRIALS), self._none("no correct response has an RT")
        if self._has_trials:
            said_target = measures.target_answers(self._trials, is_target[self._image])
            decisions = np.where(is_target, self._model, -self._model)
            unadjusted = self._correlate(decisions, said_target)
        if not np.isnan(rt.values).all():
            against_rt = self._correlate(self._model, rt)
        return {
            "rho_targets": self._correlate(self._model, self._score, among=is_target),
            "rho_distractors": self._correlate(self._model, self._score, among=~is_target),
            "rho_unadjusted": unadjusted,
            "rho_rt": against_rt,
        }

    def error_consistency(self) -> list[Estimate]:
        if not self._has_trials:
            return self._none(_NO_TRIALS).estimates
        return [
            _mean(kappas, "neither the readout nor the participants made an error")
            if np.ptp(row)
            else Estimate(reason=_FLAT_LAYER)
            for row, kappas in zip(
                self._model, consistency.readout_kappas(self._model, self._people), strict=True
            )
        ]

    def human_error_consistency(self) -> Estimate:
        if reason := self._why_no_group():
            return Estimate(reason=reason)
        return _mean(
            consistency.human_kappas(self._people, self._rng(1)),
            f"no two participants share {consistency.FEWEST_SHARED_IMAGES} images with an error",
        )

    def reliability(self) -> Reliability:
        reason = self._why_no_group()
        rhos = np.empty(0) if reason else consistency.split_half_rhos(self._people, self._rng(2))
        # A mean over the few splits that happen to work would not stand for the study.
        if len(rhos) < consistency.SPLITS / 2:
            missing = Estimate(
                reason=reason
                or f"two halves of the participants do not share {consistency.FEWEST_SHARED_IMAGES}"
                " images whose scores vary"
            )
            return Reliability(split_half=missing, ceiling=missing)
        rho = float(np.mean(rhos))
        if rho <= 0:
            missing = Estimate(reason=f"halves of the participants do not agree (rho {rho:z.2f})")
            return Reliability(split_half=missing, ceiling=missing)
        whole = 2 * rho / (1 + rho)
        return Reliability(split_half=Estimate(value=whole), ceiling=Estimate(value=whole**0.5))

    def paper(self) -> tuple[list[Estimate], Estimate]:
        """The paper's rho for each curve, and its inter-subject agreement."""
        if reason := self._why_no_group() or _why_no_rho(self._people.means(), "human score"):
            return self._none(reason).estimates, Estimate(reason=reason)
        rhos, inter_subject = paper_bootstrap(self._model, self._people, self._rng(3))
        return _unless_flat(self._model, [*map(Estimate.of, rhos)]), Estimate(value=inter_subject)

    def _correlate(
        self, model: Array, measure: Measure, among: Array | None = None
    ) -> Correlations:
        people = self._tally(measure)
        kept = people.answered()
        kept = kept if among is None else kept[among[kept]]
        model, people = model[:, kept], people[kept]
        human = people.means()
        if reason := _why_no_rho(human, measure.name):
            return self._none(reason)
        rho = resample_rho(model, people, replace(self._draws, images=self._draws.images[kept]))
        if reason := _why_no_interval(human, measure.name):
            values = [Estimate(value=value, reason=reason) for value in rho.value]
            return Correlations(_unless_flat(model, values))
        return Correlations(_unless_flat(model, [*map(Estimate.of, rho_intervals(rho))]), rho)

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


def _why_no_interval(human: Array, measure: str) -> str | None:
    if len(human) < FEWEST_IMAGES_FOR_INTERVAL:
        return f"an interval needs {FEWEST_IMAGES_FOR_INTERVAL} images and there are {len(human)}"
    differing = len(human) - np.unique_counts(human).counts.max()
    if differing < FEWEST_DIFFERING_IMAGES:
        return f"all images but {differing} have the same {measure}, too few for an interval"
    return None


def _unless_flat(model: Array, estimates: list[Estimate]) -> list[Estimate]:
    return [
        estimate if np.ptp(row) else Estimate(reason=_FLAT_LAYER)
        for row, estimate in zip(model, estimates, strict=True)
    ]


def _mean(values: Array, reason_if_none: str) -> Estimate:
    return Estimate(value=values.mean()) if len(values) else Estimate(reason=reason_if_none)
