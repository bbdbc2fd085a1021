"""Splits trials into groups, and tests whether agreement lies deeper in one than in another.

The best layer jumps about on a plateau, and the more so in a noisy group. So the test is on the
centre of agreement: the layers' mean depth, each weighted by its covariance with people. Noise
lowers the whole curve, which leaves its centre where it is.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np
import pandas as pd

from howdeep_analysis.agreement.correlations import AlignedScores
from howdeep_analysis.agreement.intervals import Z, plain_intervals, simultaneous_intervals
from howdeep_analysis.agreement.partial import Residuals, refit_differences
from howdeep_analysis.agreement.ranks import Array, divide
from howdeep_analysis.agreement.resampling import Resampled, draw_halves, over_people
from howdeep_analysis.agreement.results import Curve, DepthShifts, Estimate, Shift
from howdeep_analysis.behavior.conditions import natural_order
from howdeep_proto.errors import InputError

MAX_CONDITIONS = 50
MAX_PARTICIPANTS = 1000
GROUP = "by"
"""The column that `split_trials` adds."""


def split_trials(trials: pd.DataFrame, by: str) -> tuple[pd.DataFrame, list[str]]:
    """The trials that are in a group, and the groups' names in order."""
    trials = _fast_and_slow(trials) if by == "rt" else trials.assign(**{GROUP: trials[by]})
    names = sorted(set(trials[GROUP]), key=natural_order)
    most = MAX_PARTICIPANTS if by == "participant" else MAX_CONDITIONS
    if not 2 <= len(names) <= most:
        way_out = {
            "rt": "An image needs a fast and a slow response; check --rt-column.",
            "condition": "Check --condition-column and --keep.",
            "participant": "Check --participant-column and --keep.",
        }
        raise InputError(
            f"--by {by} needs 2 to {most:,} groups, and there are {len(names):,}. {way_out[by]}"
        )
    return trials, names


def _fast_and_slow(trials: pd.DataFrame) -> pd.DataFrame:
    trials = trials[trials["rt_ms"].notna()]
    is_slow = trials["rt_ms"] > trials.groupby("participant")["rt_ms"].transform("median")
    # Otherwise the slow group would lack the easiest images, and the fast one the hardest.
    in_both = is_slow.groupby(trials["image"]).transform("nunique") == 2
    return trials.assign(**{GROUP: np.where(is_slow, "slow", "fast")})[in_both]


class GroupedScores(AlignedScores):
    """Of trials from `split_trials`. All groups meet the same draws of images and participants,
    so whatever they share cancels in their differences.
    """

    def shifts(self, curves: Sequence[Curve], groups: Sequence[str]) -> tuple[DepthShifts, ...]:
        """For each model that is no control."""
        group = pd.Index(groups).get_indexer(pd.Index(self._trials[GROUP]))
        self._draw_participants_within(group, len(groups))
        models = list(dict.fromkeys(curve.model for curve in curves if not curve.control))
        members = np.array([[not c.control and c.model == m for c in curves] for m in models])
        depths = np.array([curve.depth for curve in curves])
        found = [self._centres(group == it, members, depths) for it in range(len(groups))]
        return tuple(
            _compare(
                model,
                {name: centres[row] for name, centres in zip(groups, found, strict=True)},
                in_pairs=self._question.by != "participant",
            )
            for row, model in enumerate(models)
        )

    def _draw_participants_within(self, group: Array, count: int) -> None:
        """A repeat of the study would put as many people into each group."""
        takes_part = np.zeros((self.participants, count), int)
        takes_part[self._person, group] = 1
        kinds = np.column_stack([self._everyone.image_sets(), takes_part])
        distinct, strata = np.unique(kinds, axis=0, return_inverse=True)
        halves = draw_halves(strata, self._draws.images.shape[1], self._rng(5))
        self._draws = replace(self._draws, participants=halves, freedom=len(strata) - len(distinct))

    def _centres(self, in_group: Array, members: Array, depths: Array) -> list[Resampled | str]:
        """Per model, one group's centre or why it has none. `members` is (models, curves).

        People's means are not ranked: an image's mean is unbiased however few trials it has, and
        its rank is not. Each class's mean is taken out, or a bias toward one answer would count.
        """
        measure = self._asked
        people = self._tally(replace(measure, values=np.where(in_group, measure.values, np.nan)))
        kept = people.answered()
        people, classes, controls = people[kept], self._answers[kept], self._controls[kept]
        human, draws = people.means(), replace(self._draws, images=self._draws.images[kept])
        if reason := self._why_no_interval(human, kept, measure.name, len(controls)):
            return [reason] * len(members)

        observed = Residuals.of(self._model[:, kept], controls.values, classes)
        shares = _shares_of_covariance(observed, human)
        covariances = shares.sum(axis=1)
        totals = members @ covariances
        centres = divide(members @ (depths * covariances), totals)
        # To first order, a centre moves by the sum of these times each layer's covariance.
        slopes = divide(members * (depths - centres[:, None]), totals[:, None])
        pattern = slopes @ observed.curves
        over_participants, over_trials = over_people(lambda means: pattern @ means.T, people, draws)

        contrasts = replace(self._contrasts, scores=self._contrasts.scores[..., kept])
        weights = draws.for_refits()
        sides = [
            _sums(slopes @ _shares_of_covariance(refit, human), weights)
            for refit in Residuals.of_refits(contrasts, controls, classes)
        ]
        refits = refit_differences(contrasts, sides, len(members), weights.shape[1])
        resampled = Resampled(
            value=centres,
            over_images=_sums(slopes @ shares, draws.images) * observed.leverage(),
            over_participants=over_participants,
            over_trials=over_trials,
            refits=refits[..., 0],
            refits_over_images=refits[..., 1:],
            image_freedom=min(draws.image_freedom, len(np.unique(self._families[kept])) - 1),
            refit_freedom=contrasts.freedom,
            freedom=draws.freedom,
            shrinkage=1,
        )
        layers = (members & observed.curves.any(axis=1)).sum(axis=1)
        agrees = totals > Z * _sums(members @ shares, draws.images).std(axis=1)
        reasons = np.select(
            [layers < 2, ~agrees],
            ["fewer than two layers have a rho", "the layers, taken together, show no agreement"],
            "",
        )
        return [str(reason) or resampled[[row]] for row, reason in enumerate(reasons)]


def _shares_of_covariance(residuals: Residuals, human: Array) -> Array:
    """(curves, images): what each image adds to a curve's covariance with people.

    The second term sums to 0. It stands for the image's part in the length of the curve's ranks.
    """
    products = residuals.curves * residuals.unexplained(human[None])
    squares = residuals.curves**2
    excess = squares - squares.mean(axis=1, keepdims=True)
    result: Array = products - products.sum(axis=1, keepdims=True) * excess / 2
    return result


def _sums(shares: Array, weights: Array) -> Array:
    """(rows, draws): each row's sum in each draw of the images, however many that holds."""
    totals = shares.sum(axis=1, keepdims=True)
    result: Array = totals + (shares - totals / shares.shape[1]) @ weights
    return result


def _compare(model: str, centres: dict[str, Resampled | str], in_pairs: bool) -> DepthShifts:
    """Each later group minus each earlier one, or else each minus the mean of all."""
    known = {name: it for name, it in centres.items() if isinstance(it, Resampled)}
    estimates = tuple(
        Estimate.of(plain_intervals(it)[0]) if isinstance(it, Resampled) else Estimate(reason=it)
        for it in centres.values()
    )
    if len(known) < 2:
        return DepthShifts(model=model, centres=estimates, shifts=())
    names, each = list(known), np.eye(len(known))
    pairs: Sequence[tuple[str, str | None]] = [(name, None) for name in names]
    contrasts = each - each.mean(axis=0)
    if in_pairs:
        earlier, later = np.transpose(list(combinations(range(len(names)), 2)))
        pairs = [(names[a], names[b]) for a, b in zip(later, earlier, strict=True)]
        contrasts = each[later] - each[earlier]
    intervals = simultaneous_intervals(Resampled.combine(list(known.values()), contrasts))
    shifts = tuple(
        Shift(group=group, against=against, difference=Estimate.of(numbers))
        for (group, against), numbers in zip(pairs, intervals, strict=True)
    )
    return DepthShifts(model=model, centres=estimates, shifts=shifts)
