"""Findings as plain sentences."""

from collections.abc import Sequence

from howdeep_analysis.agreement.results import (
    Agreement,
    Comparison,
    ConditionAgreement,
    Estimate,
    Verdict,
)
from howdeep_analysis.report.groups import shift_sentence
from howdeep_analysis.report.wording import Wording, joined


def with_sentences(agreement: Agreement) -> Agreement:
    words = Wording(agreement.question)

    def worded(verdicts: Sequence[Verdict], rhos: Sequence[Estimate]) -> tuple[Verdict, ...]:
        models: dict[str, dict[str, Estimate]] = {verdict.model: {} for verdict in verdicts}
        for curve, rho in zip(agreement.layers, rhos, strict=True):
            if not curve.control and rho.low is not None:
                models[curve.model][curve.layer] = rho
        return tuple(
            it.model_copy(update={"sentence": _verdict(it, models[it.model], words)})
            for it in verdicts
        )

    def each_worded(groups: Sequence[ConditionAgreement]) -> tuple[ConditionAgreement, ...]:
        return tuple(
            it.model_copy(update={"verdicts": worded(it.verdicts, it.rho)}) for it in groups
        )

    parts = {
        "verdicts": worded(agreement.verdicts, [layer.rho for layer in agreement.layers]),
        "conditions": each_worded(agreement.conditions),
        "groups": each_worded(agreement.groups),
        "depth_shifts": tuple(
            it.model_copy(update={"sentence": shift_sentence(it, agreement)})
            for it in agreement.depth_shifts
        ),
        "comparisons": tuple(
            it.model_copy(update={"sentence": _comparison(it, words)})
            for it in agreement.comparisons
        ),
    }
    return agreement.model_copy(update=parts)


def _verdict(verdict: Verdict, rhos: dict[str, Estimate], words: Wording) -> str:
    """`rhos` holds the layers that competed for the peak."""
    model, peak, last, drop = verdict.model, verdict.peak, verdict.last, verdict.drop
    if peak is None:
        return f"There is no verdict on {model}: {drop.reason}."
    rho, people = f"{words.rho} {_figures(rhos[peak], 2)}", words.people + words.beyond
    regarding = _regarding(words)
    opening = f"{model} agrees best with {people} at {peak} ({rho})"
    if len(verdict.tied) == len(rhos) > 1:
        opening = f"All layers of {model} tie{regarding} (highest at {peak}: {rho})"
    elif rivals := [layer for layer in verdict.tied if layer != peak]:
        opening += f", which ties with {joined(rivals)}"
    match verdict.finding:
        case "no_agreement":
            return (
                f"There is no evidence that any layer of {model} agrees with {people}, allowing "
                f"for the number tried (highest at {peak}: {rho})."
            )
        case "one_layer":
            return f"{model} agrees with {people} at {peak} ({rho})."
        case "undefined":
            return f"{opening}; no drop can be measured, as {drop.reason}."
        case "peak_at_last":
            return f"{opening}; there is no drop, as {drop.reason}."
        case "drop":
            return f"{opening}; agreement drops by the last layer, {last} ({_figures(drop, 3)})."
        case "no_drop":
            return (
                f"{opening}; there is no evidence of a drop by the last layer, {last} "
                f"(difference {_figures(drop, 3)})."
            )


def _comparison(comparison: Comparison, words: Wording) -> str:
    first, second, difference = comparison.first, comparison.second, comparison.difference
    assert difference.value is not None
    assert difference.low is not None and difference.high is not None
    if difference.low <= 0 <= difference.high:
        return (
            f"There is no evidence that {first} and {second} differ at their best layers"
            f"{_regarding(words)} (difference {_figures(difference, 3)})."
        )
    if difference.value < 0:
        first, second = second, first
        difference = Estimate.of([-difference.value, -difference.high, -difference.low])
    return (
        f"At its best layer {first} agrees with {words.people}{words.beyond} more than {second} "
        f"does (difference {_figures(difference, 3)})."
    )


def _regarding(words: Wording) -> str:
    """For a sentence that would not say otherwise what it is about."""
    return "" if words.question.is_plain else f" in agreement with {words.people}{words.beyond}"


def _figures(estimate: Estimate, digits: int) -> str:
    value, low, high = (f"{x:z.{digits}f}" for x in (estimate.value, estimate.low, estimate.high))
    return f"{value}, 95% interval {low} to {high}"
