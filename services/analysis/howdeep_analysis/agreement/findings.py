"""From resampled correlations to a verdict on each model. `report.sentences` words them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

from howdeep_analysis.agreement.correlations import CONTROLLED_LAYER, Correlations
from howdeep_analysis.agreement.intervals import Peak, find_peak, leads_over_last, peak_difference
from howdeep_analysis.agreement.results import Comparison, Curve, Estimate, Finding, Verdict


@dataclass(frozen=True)
class Findings:
    verdicts: tuple[Verdict, ...]
    comparisons: tuple[Comparison, ...]
    p_peak: dict[int, float]
    """By curve, for those that competed."""
    leads: list[Estimate]
    """Each curve's rho minus that of its model's last layer. Controls have none."""


def reach_verdicts(curves: Sequence[Curve], rho: Correlations) -> Findings:
    """A verdict on each model that is no control, and a comparison of each two."""
    models: dict[str, list[int]] = {}
    for row, curve in enumerate(curves):
        if not curve.control:
            models.setdefault(curve.model, []).append(row)
    verdicts, peaks = [], {}
    p_peak: dict[int, float] = {}
    leads = [Estimate()] * len(curves)
    for model, rows in models.items():
        rows.sort(key=lambda row: curves[row].depth)
        last = curves[rows[-1]].layer
        live = [row for row in rows if rho.estimates[row].low is not None]
        if rho.resampled is None or not live:
            drop = Estimate(reason=rho.estimates[rows[-1]].reason)
            verdicts.append(Verdict(model=model, finding="undefined", last=last, drop=drop))
            continue
        peak = peaks[model] = find_peak(rho.resampled[live])
        p_peak |= dict(zip(live, peak.chances.tolist(), strict=True))
        if live[-1] == rows[-1]:
            for row, numbers in zip(live, leads_over_last(peak.rho), strict=True):
                leads[row] = Estimate.of(numbers)
        layers = [curves[row].layer for row in live]
        is_controlled = rho.estimates[rows[-1]].reason == CONTROLLED_LAYER
        verdicts.append(_verdict(model, layers, last, peak, is_controlled))
    comparisons = (
        Comparison(first=a, second=b, difference=Estimate.of(peak_difference(peaks[a], peaks[b])))
        for a, b in combinations(peaks, 2)
    )
    return Findings(tuple(verdicts), tuple(comparisons), p_peak, leads)


def _verdict(
    model: str, layers: list[str], last: str, peak: Peak, last_is_controlled: bool
) -> Verdict:
    finding: Finding
    if layers[-1] != last:
        finding = "undefined"
        fault = "is controlled for" if last_is_controlled else "gives every image the same score"
        drop = Estimate(reason=f"the last layer, {last}, {fault}")
    elif len(layers) == 1:
        finding, drop = "one_layer", Estimate(reason="there is only one layer")
    elif layers[peak.row] == last:
        finding, drop = "peak_at_last", Estimate(reason="the peak is the last layer")
    else:
        finding, drop = "drop" if peak.drop[1] > 0 else "no_drop", Estimate.of(peak.drop)
    return Verdict(
        model=model,
        finding=finding if peak.agrees else "no_agreement",
        peak=layers[peak.row],
        last=last,
        last_is_controlled=last_is_controlled,
        tied=tuple(layers[row] for row in peak.contenders),
        drop=drop,
    )
