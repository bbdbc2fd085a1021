"""Lines a table of trials up with model scores, and says what can't be computed from them."""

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
from howdeep_analysis.agreement.partial import Controls, Residuals, resample_partial_rho
from howdeep_analysis.agreement.ranks import Array, ranks
from howdeep_analysis.agreement.resampling import (
    Resampled,
    Tallies,
    draw,
    draw_halves,
    readout_variance,
    resample_rho,
)
from howdeep_analysis.agreement.results import Estimate, Question, Reliability
from howdeep_analysis.readout.replicates import Contrasts
from howdeep_analysis.scoring.split import Split
from howdeep_proto.task import TARGET

FEWEST_IMAGES = 3
FEWEST_IMAGES_FOR_INTERVAL = 20
FEWEST_DIFFERING_IMAGES = 5

_SPLITS_FOR_THE_INTERVAL = 20
_NO_TARGETS = "the task is to name the class"
_NO_TRIALS = "a table of scores has no trials"
_NOT_JUDGED = "no trial is marked right or wrong"
NO_REFITS = "a class has too few images to tell how much the readouts would vary"
FLAT_LAYER = "the layer gives every image the same score"
CONTROLLED_LAYER = "the layer is controlled for"
PLAIN = Question()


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
    controls: Controls | None = None
    has_targets: bool = True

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
        return cls(names, answers, families, np.array(scores), stacked, has_targets=not split.named)

    @property
    def contrasts_or_fixed(self) -> Contrasts:
        return self.contrasts or Contrasts.none(*self.scores.shape)

    def controlling_for(self, rows: list[int], covariates: Array) -> Self:
        """Holds these curves constant, and the (covariates, images) values."""
        refits = self.contrasts_or_fixed.scores[rows]
        values = np.vstack([self.scores[rows], covariates])
        fixed = np.broadcast_to(covariates[:, None, None], (len(covariates), *refits.shape[1:]))
        return replace(self, controls=Controls(values, np.concatenate([refits, fixed])))


class AlignedScores:
    """Images and participants are taken in order of name, so the order of rows decides nothing."""

    def __init__(
        self,
        people: pd.DataFrame,
        scored: ScoredImages,
        draws: int,
        seed: int,
        question: Question = PLAIN,
    ) -> None:
        """`people` is a table of trials or of scores."""
        self._has_trials = "participant" in people
        self._trials, self._question = measures.counted(people, question), question
        self._image, images = pd.factorize(self._trials["image"], sort=True)
        who = self._trials["participant"] if self._has_trials else np.zeros(len(self._trials))
        self._person, names = pd.factorize(who, sort=True)
        self._shape, self._seed = (len(images), len(names)), seed
        self._score = measures.human_score(self._trials)
        self._asked = measures.asked_for(self._trials, question).ease
        self._people = self._tally(self._score)
        self._everyone = self._tally(Measure("trials", np.ones(len(self._trials))))

        columns = pd.Index(scored.names).get_indexer(images)
        self._model, self._answers = scored.scores.take(columns, axis=1), scored.answers[columns]
        self._families = pd.factorize(scored.families[columns])[0]
        self._has_targets = scored.has_targets
        self._is_refitted = scored.contrasts is not None
        contrasts = scored.contrasts_or_fixed
        self._contrasts = replace(contrasts, scores=contrasts.scores[..., columns])
        self._controls = (scored.controls or Controls.none(contrasts))[columns]

        self.images = len(images)
        self.participants = len(names) if self._has_trials else 0
        self.set_sizes = np.bincount(self._everyone.image_sets()[: self.participants])
        self.lone_participants = int((self.set_sizes == 1).sum())
        self._draws = draw(self._everyone, self._answers, self._families, draws, self._rng(0))

    @property
    def measured_images(self) -> int:
        """Those that `rho` rests on. An image that nobody got right has no RT."""
        return len(self._tally(self._asked).answered())

    def rho(self) -> Correlations:
        """The one that the verdict is about."""
        return self._correlate(self._asked, controlled=True)

    def other_rhos(self) -> dict[str, Correlations]:
        """By their columns in the tables."""
        is_target, rt = self._answers == TARGET, measures.correct_rt(self._trials)
        unadjusted, against_rt = self._none(_NO_TRIALS), self._none("no correct response has an RT")
        if self._has_trials and self._has_targets:
            said_target = measures.target_answers(self._trials, is_target[self._image])
            unadjusted = self._correlate(said_target, signs=np.where(is_target, 1, -1))
        if not np.isnan(rt.values).all():
            against_rt = self._correlate(rt)
        uncontrolled = {"rho_uncontrolled": self._correlate(self._asked)} if self._controls else {}
        if not self._has_targets:
            two_sided = "rho_targets", "rho_distractors", "rho_unadjusted"
            absent = dict.fromkeys(two_sided, self._none(_NO_TARGETS))
            return uncontrolled | absent | {"rho_rt": against_rt}
        return uncontrolled | {
            "rho_targets": self._correlate(self._asked, among=is_target, controlled=True),
            "rho_distractors": self._correlate(self._asked, among=~is_target, controlled=True),
            "rho_unadjusted": unadjusted,
            "rho_rt": against_rt,
        }

    def error_consistency(self) -> list[Estimate]:
        if reason := self._why_no_errors():
            return self._none(reason).estimates
        kappas = self._jackknife(partial(consistency.readout_kappas, self._model))
        errors = kappas.standard_errors(self._kappa_of_readouts(), self._contrasts.freedom)
        no_errors = "neither the readout nor the participants made an error"
        no_interval = why_too_few_images(self._families) or self._why_no_refits()
        estimates = [
            with_interval(value, error, no_errors, no_interval)
            for value, error in zip(kappas.value, errors, strict=True)
        ]
        return _unless(_why_flat(self._model), estimates)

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
        if reason := self._why_no_errors() or self._why_no_group():
            return Estimate(reason=reason)
        chosen = self._rng(1).permutation(self.participants)[: consistency.MOST_PAIRED_PARTICIPANTS]
        kappa = self._jackknife(partial(consistency.human_kappa, chosen=np.sort(chosen)))
        return with_interval(
            kappa.value.item(),
            kappa.standard_errors().item(),
            f"no two participants share {consistency.FEWEST_SHARED_IMAGES} images with an error",
            why_too_few_images(self._families),
        )

    def reliability(self) -> Reliability:
        if reason := self._why_no_group():
            return Reliability.unknown(reason)
        measured, controls = self._tally(self._asked), self._controls.values
        splits = draw_halves(self._everyone.image_sets(), consistency.SPLITS, self._rng(2))
        rhos = consistency.split_half_rhos(measured, splits, controls)
        # A mean over the few splits that happen to work would not stand for the study.
        if len(rhos) < consistency.SPLITS / 2:
            return Reliability.unknown(
                f"two halves of the participants do not share {consistency.FEWEST_SHARED_IMAGES} "
                "images whose scores vary"
            )
        if (rho := float(np.mean(rhos))) <= 0:
            return Reliability.unknown(f"halves of the participants do not agree (rho {rho:z.2f})")

        def mean_rho(people: Tallies) -> Array:
            rhos = consistency.split_half_rhos(
                people, splits[:, :_SPLITS_FOR_THE_INTERVAL], controls
            )
            return np.array([rhos.mean() if len(rhos) else np.nan])

        error = jackknife(mean_rho, measured, self._families, self._rng(4)).standard_errors().item()
        halves = with_interval(rho, error, "", why_too_few_images(self._families))
        return Reliability.of_halves(halves)

    def paper(self) -> tuple[list[Estimate], Estimate]:
        """The paper's rho for each curve, and its inter-subject agreement."""
        reason = None if self._question.is_plain else "it is only for the plain rho of accuracy"
        if reason := (
            reason or self._why_no_group() or _why_no_rho(self._people.means(), "human score")
        ):
            return self._none(reason).estimates, Estimate(reason=reason)
        rhos, inter_subject = paper_bootstrap(self._model, self._people, self._rng(3))
        return _unless(_why_flat(self._model), [*map(Estimate.of, rhos)]), Estimate(
            value=inter_subject
        )

    def _correlate(
        self,
        measure: Measure,
        among: Array | None = None,
        signs: Array | int = 1,
        controlled: bool = False,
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
        controls, reasons = self._controls[kept], _why_flat(model)
        if held := len(controls) * controlled:
            residuals = Residuals.of(model, controls.values)
            if not residuals.unexplained(ranks(human[None])).any():
                return self._none(f"the controls explain all of the {measure.name}")
            left = residuals.curves.any(axis=1)
            reasons = np.where(left | (reasons != ""), reasons, CONTROLLED_LAYER)
            rho = resample_partial_rho(model, contrasts, controls, people, draws)
        else:
            rho = resample_rho(model, contrasts, people, draws)
        if reason := self._why_no_interval(human, kept, measure.name, held):
            values = [Estimate(value=value, reason=reason) for value in rho.value]
            return Correlations(_unless(reasons, values))
        return Correlations(_unless(reasons, [*map(Estimate.of, rho_intervals(rho))]), rho)

    def _why_no_interval(
        self, human: Array, kept: Array, measure: str, controls: int
    ) -> str | None:
        return (
            why_too_few_images(self._families[kept], controls)
            or _why_too_alike(human, measure)
            or self._why_no_refits()
        )

    def _why_no_errors(self) -> str | None:
        if not self._has_trials:
            return _NO_TRIALS
        return None if self._people.counts.nnz else _NOT_JUDGED

    def _jackknife(self, statistic: Callable[[Tallies], Array]) -> Jackknife:
        return jackknife(statistic, self._people, self._families, self._rng(4))

    def _why_no_refits(self) -> str | None:
        return None if self._is_refitted else NO_REFITS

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


def why_too_few_images(families: Array, controls: int = 0) -> str | None:
    needed = FEWEST_IMAGES_FOR_INTERVAL + controls
    if (count := len(np.unique(families))) >= needed:
        return None
    kind = "images" if count == len(families) else "unrelated images or families"
    return f"an interval needs {needed} {kind} and there are {count}"


def _why_too_alike(human: Array, measure: str) -> str | None:
    differing = len(human) - np.unique_counts(human).counts.max()
    if differing < FEWEST_DIFFERING_IMAGES:
        return f"all images but {differing} have the same {measure}, too few for an interval"
    return None


def _why_flat(model: Array) -> Array:
    return np.where(np.ptp(model, axis=1), "", FLAT_LAYER)


def _unless(reasons: Array, estimates: list[Estimate]) -> list[Estimate]:
    """`reasons` says for each curve why it has no estimate, or is empty."""
    return [
        Estimate(reason=str(reason)) if reason else estimate
        for reason, estimate in zip(reasons, estimates, strict=True)
    ]


def with_interval(value: float, error: float, why_nan: str, why_none: str | None) -> Estimate:
    """For a correlation or a kappa."""
    if np.isnan(value):
        return Estimate(reason=why_nan)
    if why_none or np.isnan(error):
        return Estimate(value=value, reason=why_none or "it rests on too few participants")
    return Estimate.of(fisher_intervals(np.array([value]), np.array([error]))[0])
