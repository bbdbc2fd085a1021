"""The sentences that go with the verdict, in the terminal and in the report."""

from collections.abc import Iterable

import pandas as pd

from howdeep_analysis.agreement.results import Agreement, Estimate
from howdeep_proto.errors import listing


def in_words(estimate: Estimate, digits: int = 2) -> str:
    if estimate.value is None:
        return f"not computed, as {estimate.reason}"
    if estimate.low is None or estimate.high is None:
        return f"{estimate.value:.{digits}f}"
    return f"{estimate.value:.{digits}f} ({estimate.low:.{digits}f} to {estimate.high:.{digits}f})"


def context(table: pd.DataFrame, agreement: Agreement, accuracy: Estimate) -> list[str]:
    """What a rho is to be held against: people, the ceiling and the controls."""
    lines = [f"Noise ceiling of rho: {in_words(agreement.reliability.ceiling)}."]
    if accuracy.value is not None:
        lines.insert(0, f"People's accuracy: {in_words(accuracy, 3)}.")
    names = {"pixels": "Pixels", "untrained": "Untrained", "shuffled": "Shuffled labels"}
    for control, name in names.items():
        if len(rows := table[table["control"] == control]):
            lines.append(f"{name}: accuracy {_range(rows['accuracy'])}, rho {_range(rows['rho'])}.")
    samples = table[table["control"].isin(["", "seed"])]
    rho = samples.groupby(["model", "layer"])["rho"]
    if (spread := (rho.max() - rho.min()).max()) > 0:
        lines.append(
            f"Over {samples['seed'].nunique()} samples of units, a layer's rho varies by up to "
            f"{spread:.2f}."
        )
    return lines


def doubts_about_drops(table: pd.DataFrame, agreement: Agreement) -> list[str]:
    """Intervals take each readout as given, and another C alone can move rho."""
    chosen = table[table["control"] == ""].set_index(["model", "layer"])["C"].to_dict()
    return [
        f"The drop in {it.model} may come from the readouts: C is {at_peak:g} at {it.peak} and "
        f"{at_last:g} at {it.last}. Check it with --c-grid {at_peak:g} and --c-grid {at_last:g}."
        for it in agreement.verdicts
        if it.finding == "drop"
        and (at_peak := chosen[it.model, it.peak]) != (at_last := chosen[it.model, it.last])
    ]


def gaps(agreement: Agreement, measures: Iterable[str]) -> list[str]:
    """Why cells of the tables are empty."""
    layers = [layer for layer in agreement.layers if not layer.control]
    affected: dict[str, list[str]] = {}
    for measure in measures:
        for layer in layers:
            if (estimate := getattr(layer, measure)).reason:
                missing = measure if estimate.value is None else f"interval of {measure}"
                gap = f"No {missing}, as {estimate.reason}"
                affected.setdefault(gap, []).append(f"{layer.model} {layer.layer}")
    return [
        f"{gap}." if len(names) == len(layers) else f"{gap} ({listing(names)})."
        for gap, names in affected.items()
    ]


def _range(values: pd.Series) -> str:
    if values.isna().all():
        return "not computed"
    return " to ".join(dict.fromkeys(f"{end:.2f}" for end in (values.min(), values.max())))
