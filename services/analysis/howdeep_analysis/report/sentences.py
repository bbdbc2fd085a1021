"""The sentences that go with the verdict, in the terminal and in the report."""

import numpy as np
import pandas as pd

from howdeep_analysis.agreement.groups import MAX_CONDITIONS
from howdeep_analysis.agreement.results import Agreement, ConditionAgreement, Estimate
from howdeep_analysis.results import Role
from howdeep_analysis.scoring.split import Split
from howdeep_analysis.simulation.observers import SIMULATED
from howdeep_analysis.wording import Wording, joined
from howdeep_proto.errors import listing
from howdeep_proto.task import TARGET

FEW_PARTICIPANTS = 8


def in_words(estimate: Estimate, digits: int = 2) -> str:
    if estimate.value is None:
        return f"not computed, as {estimate.reason}"
    value = f"{estimate.value:z.{digits}f}"
    return value if estimate.low is None else f"{value} ({interval_of(estimate, digits)})"


def interval_of(estimate: Estimate, digits: int = 2) -> str:
    """If it leaves out 0, neither end is rounded onto it."""
    assert estimate.low is not None and estimate.high is not None
    leaves_out_zero = estimate.low * estimate.high > 0
    low, high = (
        np.format_float_positional(end, precision=1, fractional=False)
        if leaves_out_zero and not round(end, digits)
        else f"{end:z.{digits}f}"
        for end in (estimate.low, estimate.high)
    )
    return f"95% interval {low} to {high}"


def context(table: pd.DataFrame, agreement: Agreement, accuracy: Estimate) -> list[str]:
    """What a rho is to be held against: people, the ceiling and the controls."""
    words = Wording(agreement.question)
    lines = [f"Noise ceiling of {words.rho}: {in_words(agreement.reliability.ceiling)}."]
    if accuracy.value is not None:
        lines.insert(0, f"People's accuracy: {in_words(accuracy, 3)}.")
    names = {Role.PIXELS: "Pixels", Role.UNTRAINED: "Untrained", Role.SHUFFLED: "Shuffled labels"}
    parts = {name: table[table["control"] == control] for control, name in names.items()}
    for model, rows in table[table["control"] == Role.CONTROLLED_FOR].groupby("model"):
        parts[f"Control from {model}"] = rows
    for name, rows in parts.items():
        if len(rows):
            rho = _extremes(words.rho, rows["rho"])
            if agreement.question.controls and rows["rho"].isna().all():
                rho = _extremes("uncontrolled rho", rows["rho_uncontrolled"])
            layers = f", over {len(rows)} layers" if len(rows) > 1 else ""
            lines.append(f"{name}{layers}: {_extremes('accuracy', rows['accuracy'])}; {rho}.")
    samples = table[table["control"].isin([Role.MODEL, Role.SAMPLE])]
    rhos = samples.groupby(["model", "layer"])["rho"]
    if (spread := (rhos.max() - rhos.min()).max()) > 0:
        lines.append(
            f"Over {samples['seed'].nunique()} seeds, a layer's rho varies by up to {spread:.2f}."
        )
    return lines if agreement.question.is_plain else [f"Rho is {words.definition}.", *lines]


def notes_on_measure(images: pd.DataFrame, agreement: Agreement) -> list[str]:
    measured = images[images[agreement.question.column].notna()]
    if len(measured) == len(images):
        return []
    classes = sorted(set(measured["label"]))
    only = f", all of them {listing(classes)}" if len(classes) < images["label"].nunique() else ""
    value = Wording(agreement.question).value
    return [f"Rho rests on the {len(measured):,} of {len(images):,} images with a {value}{only}."]


def notes_on_split(split: Split, folds: int) -> list[str]:
    notes, outcome = [], "shared a fold and " * split.is_cross_fitted
    if families := split.families:
        notes.append(
            f"By {' and '.join(split.families_found_by)}, {sum(map(len, families)):,} stimuli form "
            f"{len(families):,} families of one source, such as {listing(families[0], 3)}. Each "
            f"{outcome}was resampled whole (--group-pattern)."
        )
    if removed := [name for name, _ in split.leakage.removed]:
        kind = "Copies and relatives" if split.families_found_by else "Copies"
        notes.append(
            f"{kind} of stimuli were left out of the training set ({len(removed)}): "
            f"{listing(removed)}."
        )
    if twins := [name for names in split.leakage.sharing_a_fold for name in names]:
        notes.append(
            f"{len(twins)} stimuli are copies of each other, which {outcome}were resampled "
            f"together: {listing(twins)}."
        )
    if split.is_cross_fitted and (least := split.smallest_class) < folds:
        notes.append(f"One class has only {least} different images, so there were {least} folds.")
    if split.is_unbalanced and split.named:
        notes.append(
            "The classes that trained the readout differ in size, so cross-validation placed its "
            "boundaries."
        )
    elif split.is_unbalanced:
        notes.append(
            f"{(split.answers[split.training] == TARGET).mean():.0%} of the images that trained "
            "the readout are targets, so cross-validation placed its boundary midway between the "
            "classes."
        )
    return notes


def with_notes(agreement: Agreement, trials: pd.DataFrame) -> Agreement:
    """Adds what a reader must know about whom the intervals hold for."""
    people, notes = agreement.participants, _on_few_people(agreement)
    if simulated := sum(name.startswith(SIMULATED) for name in trials["participant"].unique()):
        notes.insert(
            0, f"{simulated} of {people} participants are simulated observers, not people."
        )
    if "condition" in trials and trials["condition"].nunique() > MAX_CONDITIONS:
        notes.append(f"There are over {MAX_CONDITIONS} conditions, so none has its own curve.")
    conditions = tuple(
        it.model_copy(update={"notes": tuple(_on_few_people(it))}) for it in agreement.conditions
    )
    for note in dict.fromkeys(note for it in conditions for note in it.notes if note not in notes):
        names = [repr(it.condition) for it in conditions if note in it.notes]
        notes.append(f"In the condition{'s' * (len(names) > 1)} {joined(names)}, {note}")
    return agreement.model_copy(update={"notes": tuple(notes), "conditions": conditions})


def _on_few_people(agreement: Agreement | ConditionAgreement) -> list[str]:
    people, notes = agreement.participants, []
    if not people:
        notes.append(
            "A table of scores names no participants, so the intervals hold for new images and "
            "the same people."
        )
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
    return notes


def gaps(agreement: Agreement, titles: dict[str, str]) -> list[str]:
    """Why cells of the tables are empty. `titles` has the columns, each with its name in words."""
    layers = [layer for layer in agreement.layers if not layer.control]
    affected: dict[str, list[str]] = {}
    for measure, title in titles.items():
        for layer in layers:
            if (estimate := layer.estimates[measure]).reason:
                missing = title if estimate.value is None else f"interval of {title}"
                gap = f"No {missing}, as {estimate.reason}"
                affected.setdefault(gap, []).append(f"{layer.model} {layer.layer}")
    return [
        f"{gap}." if len(names) == len(layers) else f"{gap} ({listing(names)})."
        for gap, names in affected.items()
    ]


def _extremes(name: str, values: pd.Series) -> str:
    """Never "a to b", which would be taken for an interval."""
    if values.isna().all():
        return f"{name} not computed"
    lowest, highest = (f"{end:z.2f}" for end in (values.min(), values.max()))
    if lowest == highest:
        return f"{name} {lowest}"
    return f"lowest {name} {lowest}, highest {highest}"
