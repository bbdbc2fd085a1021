"""The sentences that go with the verdict, in the terminal and in the report."""

from collections.abc import Iterable

import pandas as pd

from howdeep_analysis.agreement_results import Agreement, Estimate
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
