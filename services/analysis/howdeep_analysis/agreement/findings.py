"""Resampled correlations -> estimates, and findings in plain sentences."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from howdeep_analysis.agreement.intervals import Peak, find_peak, peak_difference
from howdeep_analysis.agreement.resampling import Resampled
from howdeep_analysis.agreement.results import Comparison, Curve, Estimate, Verdict


@dataclass(frozen=True)
class Correlations:
    """One kind of rho, for every curve."""

    estimates: list[Estimate]
    resampled: Resampled | None = None
    """None if no estimate has an interval."""


@dataclass(frozen=True)
class Findings:
    verdicts: tuple[Verdict, ...]
    comparisons: tuple[Comparison, ...]
    p_peak: dict[int, float]
    """By curve, for those that competed."""


def bounded(numbers: Iterable[float]) -> Estimate:
    value, low, high = numbers
    return Estimate(value=value, low=low, high=high)


def judge(curves: Sequence[Curve], rho: Correlations) -> Findings:
    """A verdict on each model that is no control, and a comparison of each two."""
    models: dict[str, list[int]] = {}
    for row, curve in enumerate(curves):
        if not curve.control:
            models.setdefault(curve.model, []).append(row)
    verdicts, peaks = [], {}
    p_peak: dict[int, float] = {}
    for model, rows in models.items():
        rows.sort(key=lambda row: curves[row].depth)
        last = curves[rows[-1]].layer
        live = [row for row in rows if rho.estimates[row].low is not None]
        if rho.resampled is None or not live:
            verdicts.append(_no_verdict(model, last, rho.estimates[rows[-1]].reason))
            continue
        peak = find_peak(rho.resampled[live])
        peaks[model] = rho.resampled[live], peak
        p_peak |= dict(zip(live, peak.chances.tolist(), strict=True))
        layers = [curves[row].layer for row in live]
        verdicts.append(_verdict(model, layers, last, peak, rho.estimates[live[peak.row]]))
    comparisons = (_compare(a, b, *peaks[a], *peaks[b]) for a, b in combinations(peaks, 2))
    return Findings(tuple(verdicts), tuple(comparisons), p_peak)


def _no_verdict(model: str, last: str, reason: str | None) -> Verdict:
    return Verdict(
        model=model,
        finding="undefined",
        sentence=f"There is no verdict on {model}: {reason}.",
        peak=None,
        last=last,
        tied=(),
        drop=Estimate(reason=reason),
    )


def _verdict(model: str, layers: list[str], last: str, peak: Peak, best: Estimate) -> Verdict:
    name, tied = layers[peak.row], tuple(layers[row] for row in peak.contenders)
    rho = f"rho {_figures(best, 2)}"
    rivals = [layer for layer in tied if layer != name]
    if not rivals:
        opening = f"{model} agrees best with people at {name} ({rho})"
    elif len(tied) == len(layers):
        opening = f"All layers of {model} tie (highest at {name}: {rho})"
    else:
        opening = (
            f"{model} agrees best with people at {name} ({rho}), which ties with {_and(rivals)}"
        )

    drop, finding, sentence = bounded(peak.drop), "no_drop", ""
    if layers[-1] != last:
        drop = Estimate(reason=f"the last layer, {last}, gives every image the same score")
        finding, sentence = "undefined", f"{opening}; no drop can be measured, as {drop.reason}."
    elif len(layers) == 1:
        drop = Estimate(reason="there is only one layer")
        finding, sentence = "one_layer", f"{model} agrees with people at {name} ({rho})."
    elif name == last:
        drop = Estimate(reason="the peak is the last layer")
        finding, sentence = "peak_at_last", f"{opening}; there is no drop, as {drop.reason}."
    elif peak.drop[1] > 0:
        finding = "drop"
        sentence = f"{opening}; agreement drops by the last layer, {last} ({_figures(drop, 3)})."
    else:
        sentence = (
            f"{opening}; there is no evidence of a drop by the last layer, {last} "
            f"(difference {_figures(drop, 3)})."
        )
    if not peak.agrees:
        finding = "no_agreement"
        sentence = (
            f"There is no evidence that any layer of {model} agrees with people, allowing for "
            f"the number tried (highest at {name}: {rho})."
        )
    return Verdict.model_validate(
        {"model": model, "finding": finding, "sentence": sentence}
        | {"peak": name, "last": last, "tied": tied, "drop": drop}
    )


def _compare(
    first: str, second: str, first_rho: Resampled, a: Peak, second_rho: Resampled, b: Peak
) -> Comparison:
    numbers = peak_difference(first_rho, a.row, a.contenders, second_rho, b.row, b.contenders)
    value, low, high = numbers
    if low > 0 or high < 0:
        better, worse = (first, second) if value > 0 else (second, first)
        lead = bounded(numbers if value > 0 else -np.array([value, high, low]))
        sentence = (
            f"At its best layer {better} agrees with people more than {worse} does "
            f"(difference {_figures(lead, 3)})."
        )
    else:
        sentence = (
            f"There is no evidence that {first} and {second} differ at their best layers "
            f"(difference {_figures(bounded(numbers), 3)})."
        )
    return Comparison(first=first, second=second, difference=bounded(numbers), sentence=sentence)


def _figures(estimate: Estimate, digits: int) -> str:
    value, low, high = (f"{x:z.{digits}f}" for x in (estimate.value, estimate.low, estimate.high))
    return f"{value}, 95% interval {low} to {high}"


def _and(names: list[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
