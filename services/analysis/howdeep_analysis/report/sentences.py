"""The sentences that go with the verdict, in the terminal and in the report."""

from collections.abc import Iterable

import pandas as pd

from howdeep_analysis.agreement.results import Agreement, Estimate
from howdeep_analysis.agreement.summary import MAX_CONDITIONS
from howdeep_analysis.results import Role
from howdeep_analysis.simulation.observers import SIMULATED
from howdeep_proto.errors import listing

FEW_PARTICIPANTS = 8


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
    names = {Role.PIXELS: "Pixels", Role.UNTRAINED: "Untrained", Role.SHUFFLED: "Shuffled labels"}
    for control, name in names.items():
        if len(rows := table[table["control"] == control]):
            lines.append(f"{name}: accuracy {_range(rows['accuracy'])}, rho {_range(rows['rho'])}.")
    samples = table[table["control"].isin([Role.MODEL, Role.SAMPLE])]
    rho = samples.groupby(["model", "layer"])["rho"]
    if (spread := (rho.max() - rho.min()).max()) > 0:
        lines.append(
            f"Over {samples['seed'].nunique()} samples of units, a layer's rho varies by up to "
            f"{spread:.2f}."
        )
    return lines


def doubts_about_drops(table: pd.DataFrame, agreement: Agreement) -> list[str]:
    """Intervals take each readout as given, and another C alone can move rho."""
    chosen = table[table["control"] == Role.MODEL].set_index(["model", "layer"])["C"].to_dict()
    return [
        f"The drop in {it.model} may come from the readouts: C is {at_peak:g} at {it.peak} and "
        f"{at_last:g} at {it.last}. Check it with --c-grid {at_peak:g} and --c-grid {at_last:g}."
        for it in agreement.verdicts
        if it.finding == "drop"
        and (at_peak := chosen[it.model, it.peak]) != (at_last := chosen[it.model, it.last])
    ]


def notes_on_people(agreement: Agreement, trials: pd.DataFrame) -> list[str]:
    """What a reader must know about whom the intervals hold for."""
    people = agreement.participants
    if not people:
        return [
            "A table of scores names no participants, so the intervals hold for new images and "
            "the same people."
        ]
    notes = []
    if simulated := sum(name.startswith(SIMULATED) for name in trials["participant"].unique()):
        notes.append(f"{simulated} of {people} participants are simulated observers, not people.")
    if agreement.lone_participants:
        notes.append(
            f"{agreement.lone_participants} of {people} participants share no image with anyone "
            "else, so the intervals leave out how other people would differ from them."
        )
    if 1 < people < FEW_PARTICIPANTS:
        notes.append(
            f"{people} participants say little about how people differ, so the intervals may be "
            "too narrow."
        )
    if "condition" in trials and trials["condition"].nunique() > MAX_CONDITIONS:
        notes.append(f"There are over {MAX_CONDITIONS} conditions, so none has its own curve.")
    return notes


def gaps(agreement: Agreement, measures: Iterable[str]) -> list[str]:
    """Why cells of the tables are empty."""
    layers = [layer for layer in agreement.layers if not layer.control]
    affected: dict[str, list[str]] = {}
    for measure in measures:
        for layer in layers:
            if (estimate := layer.estimates[measure]).reason:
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
