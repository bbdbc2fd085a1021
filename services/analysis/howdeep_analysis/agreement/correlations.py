"""Lines a table of trials up with model scores, and says what can't be computed from them."""

from dataclasses import replace

import numpy as np
import pandas as pd

from howdeep_analysis.agreement import consistency
from howdeep_analysis.agreement.findings import Correlations, bounded
from howdeep_analysis.agreement.intervals import rho_intervals
from howdeep_analysis.agreement.paper_bootstrap import paper_bootstrap
from howdeep_analysis.agreement.ranks import Array
from howdeep_analysis.agreement.resampling import Tallies, draw, resample_rho
from howdeep_analysis.agreement.results import Estimate, Reliability
from howdeep_analysis.simulation.observers import SIMULATED

FEWEST_IMAGES = 3
FEWEST_IMAGES_FOR_INTERVAL = 20
FEWEST_DIFFERING_IMAGES = 5
FEW_PARTICIPANTS = 8

_NO_TRIALS = "a table of scores has no trials"
_FLAT_LAYER = "the layer gives every image the same score"


class Study:
    """Images and participants are taken in order of name, so the order of rows decides nothing."""

    def __init__(
        self,
        people: pd.DataFrame,
        scores: pd.DataFrame,
        is_target: pd.Series,
        draws: int,
        seed: int,
    ) -> None:
        """`people` has `image` and `correct`, and unless it holds scores, `participant`.

        `scores` has a column for each curve; it and `is_target` are indexed by image.
        """
        self._has_trials = "participant" in people
        if not self._has_trials:
            people = people.assign(participant="")
        trials = people[people["correct"].notna()]
        self._image, images = pd.factorize(trials["image"], sort=True)
        self._person, names = pd.factorize(trials["participant"], sort=True)
        self._shape = len(images), len(names)
        self._correct = trials["correct"].to_numpy(np.float64)
        self._rt_ms = trials.reindex(columns=["rt_ms"])["rt_ms"].to_numpy(np.float64)
        self._seed = seed
        self._simulated = sum(name.startswith(SIMULATED) for name in names)
        self._model = np.ascontiguousarray(scores.loc[images].to_numpy().T)
        self._people = self._tally(self._correct)
        self.is_target: Array = is_target.loc[images].to_numpy()
        self.participants = len(names) if self._has_trials else 0
        self.set_sizes = np.bincount(self._people.image_sets()[: self.participants])
        self._draws = draw(self._people, self.is_target, draws, self._rng(0))

    def rho(self, among: Array | None = None) -> Correlations:
        return self._correlate(self._model, self._people, "human score", among)

    def rho_unadjusted(self) -> Correlations:
        if not self._has_trials:
            return self._none(_NO_TRIALS)
        said_target = np.where(self.is_target[self._image], self._correct, 1 - self._correct)
        decisions = np.where(self.is_target, self._model, -self._model)
        return self._correlate(decisions, self._tally(said_target), "share of target answers")

    def rho_rt(self) -> Correlations:
        # Whole microseconds add up exactly, in any order.
        times = self._tally(np.where(self._correct == 1, np.rint(self._rt_ms * 1000), np.nan))
        if not times.counts.nnz:
            return self._none("no correct response has an RT")
        return self._correlate(self._model, times, "mean RT")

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
        return _unless_flat(self._model, [*map(bounded, rhos)]), Estimate(value=inter_subject)

    def notes(self) -> list[str]:
        if not self._has_trials:
            return [
                "A table of scores names no participants, so the intervals hold for new images "
                "and the same people."
            ]
        notes = []
        if self._simulated:
            notes.append(
                f"{self._simulated} of {self.participants} participants are simulated observers, "
                "not people."
            )
        if alone := int((self.set_sizes == 1).sum()):
            notes.append(
                f"{alone} of {self.participants} participants share no image with anyone else, so "
                "the intervals leave out how other people would differ from them."
            )
        if 1 < self.participants < FEW_PARTICIPANTS:
            notes.append(
                f"{self.participants} participants say little about how people differ, so the "
                "intervals may be too narrow."
            )
        return notes

    def _correlate(
        self, model: Array, people: Tallies, measure: str, among: Array | None = None
    ) -> Correlations:
        kept = people.answered()
        kept = kept if among is None else kept[among[kept]]
        model, people = model[:, kept], people[kept]
        human = people.means()
        if reason := _why_no_rho(human, measure):
            return self._none(reason)
        rho = resample_rho(model, people, replace(self._draws, images=self._draws.images[kept]))
        if reason := _why_no_interval(human, measure):
            values = [Estimate(value=value, reason=reason) for value in rho.value]
            return Correlations(_unless_flat(model, values))
        return Correlations(_unless_flat(model, [*map(bounded, rho_intervals(rho))]), rho)

    def _tally(self, outcome: Array) -> Tallies:
        kept = ~np.isnan(outcome)
        return Tallies.of(self._image[kept], self._person[kept], outcome[kept], self._shape)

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
