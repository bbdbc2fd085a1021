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
from howdeep_analysis.report.sentences import in_words, interval_of
from howdeep_analysis.wording import Wording, joined

_Rhos = dict[str, Estimate]
"""Of one model, by layer: those that competed for the peak."""


def with_sentences(agreement: Agreement) -> Agreement:
    words = Wording(agreement.question)

    def by_model(rhos: Sequence[Estimate]) -> dict[str, _Rhos]:
        models: dict[str, _Rhos] = {verdict.model: {} for verdict in agreement.verdicts}
        for curve, rho in zip(agreement.layers, rhos, strict=True):
            if not curve.control and rho.low is not None:
                models[curve.model][curve.layer] = rho
        return models

    def worded(verdicts: Sequence[Verdict], rhos: Sequence[Estimate]) -> tuple[Verdict, ...]:
        models = by_model(rhos)
        return tuple(
            it.model_copy(update={"sentence": _verdict(it, models[it.model], words)})
            for it in verdicts
        )

    def each_worded(groups: Sequence[ConditionAgreement]) -> tuple[ConditionAgreement, ...]:
        return tuple(
            it.model_copy(update={"verdicts": worded(it.verdicts, it.rho)}) for it in groups
        )

    overall = [layer.rho for layer in agreement.layers]
    models = by_model(overall)
    peaks = {
        it.model: f"{words.rho} {models[it.model][it.peak].value:z.2f} at {it.peak}"
        for it in agreement.verdicts
        if it.peak is not None
    }
    parts = {
        "verdicts": worded(agreement.verdicts, overall),
        "conditions": each_worded(agreement.conditions),
        "groups": each_worded(agreement.groups),
        "depth_shifts": tuple(
            it.model_copy(update={"sentence": shift_sentence(it, agreement)})
            for it in agreement.depth_shifts
        ),
        "comparisons": tuple(
            it.model_copy(update={"sentence": _comparison(it, peaks, words)})
            for it in agreement.comparisons
        ),
    }
    return agreement.model_copy(update=parts)


def _verdict(verdict: Verdict, rhos: _Rhos, words: Wording) -> str:
    model, peak, last, drop = verdict.model, verdict.peak, verdict.last, verdict.drop
    if peak is None:
        return f"There is no verdict on {model}: {drop.reason}."
    rho = f"{words.rho} {rhos[peak].value:z.2f}, {interval_of(rhos[peak])}"
    people = words.people + words.beyond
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
        case "drop" | "no_drop":
            is_evident = verdict.finding == "drop"
            claim = "agreement drops" if is_evident else "there is no evidence of a drop"
            return (
                f"{opening}; {claim} by the last layer, {last} ({words.rho} "
                f"{rhos[last].value:z.2f}). {_difference(peak, last, drop)}"
            )


def _comparison(comparison: Comparison, peaks: dict[str, str], words: Wording) -> str:
    """The model with the higher peak comes first. `peaks` has each one's in words."""
    first, second, difference = comparison.first, comparison.second, comparison.difference
    if (difference.value or 0) < 0:
        first, second, difference = second, first, difference.negated()
    both = f"({peaks[first]} against {peaks[second]}). {_difference(first, second, difference)}"
    if (difference.low or 0) <= 0:
        return (
            f"There is no evidence that {first} and {second} differ at their best layers"
            f"{_regarding(words)} {both}"
        )
    return (
        f"At its best layer {first} agrees with {words.people}{words.beyond} more than {second} "
        f"does {both}"
    )


def _difference(first: str, second: str, difference: Estimate) -> str:
    return f"The difference, {first} minus {second}, is {in_words(difference, 3)}."


def _regarding(words: Wording) -> str:
    """For a sentence that would not say otherwise what it is about."""
    return "" if words.question.is_plain else f" in agreement with {words.people}{words.beyond}"
