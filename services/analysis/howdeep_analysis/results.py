"""results.json, the one saved result, and the table per layer that is made from it.

Folders that users hold must keep opening: give a new field a default, and raise FORMAT_VERSION
when an older howdeep could not read it.
"""

from enum import StrEnum
from typing import Annotated, Any, Literal

import pandas as pd
from pydantic import AliasChoices, BeforeValidator, Field

from howdeep_analysis.agreement.results import Agreement, Estimate
from howdeep_analysis.behavior.results import Behavior, RtHistogram
from howdeep_analysis.confusions.results import Confusions
from howdeep_analysis.trials.audit import Exclusion
from howdeep_proto.analysis_folder import FORMAT, FORMAT_VERSION
from howdeep_proto.contract.features import Provenance
from howdeep_proto.errors import listing
from howdeep_proto.message import Message
from howdeep_proto.options.features import InputFormat, Units

_OTHER_CORRELATIONS = ("rho_targets", "rho_distractors", "rho_unadjusted", "rho_rt", "paper_rho")


class Role(StrEnum):
    """Why a curve is there. The values stand in the `control` column."""

    MODEL = ""
    PIXELS = "pixels"
    UNTRAINED = "untrained"
    SHUFFLED = "shuffled"
    SAMPLE = "seed"
    """A model, analysed again with another seed."""
    CONTROLLED_FOR = "control-for"
    """A layer that only --control-for asked for."""


class Point(Message):
    """The readout behind one point of a curve."""

    control: Role
    model: str
    layer: str
    depth: float
    seed: int
    units: int
    accuracy: float
    C: float
    converged: bool


class ModelRecord(Message):
    provenance: Provenance
    input: InputFormat | None
    """None where howdeep did not prepare the images, or has no record of it."""
    copies_removed: list[tuple[str, str]]
    """(training image, the stimulus that it is a copy or a relative of)"""
    copies_sharing_a_fold: list[list[str]]


class GivenFeatures(Message):
    """Features that stood in for images and a model."""

    units: Units | None = None
    """Which units they hold of each layer; None if howdeep did not extract them."""
    seeds: list[int] = Field(default_factory=list)


class ImageSet(Message):
    targets: dict[str, int]
    """Class -> number of images."""
    distractors: dict[str, int]
    classes: dict[str, int] = Field(default_factory=dict)
    """In place of the other two, if the task is to name the class."""
    sha256: str
    """Of the names and digests of its images."""

    def __str__(self) -> str:
        if self.classes:
            count, names = sum(self.classes.values()), listing(self.classes, 20)
            return f"{count:,} images in {len(self.classes):,} classes ({names})"
        return " and ".join(
            f"{sum(classes.values()):,} {role} ({listing(classes, 8)})"
            for role, classes in (("targets", self.targets), ("distractors", self.distractors))
        )


class Thumbnail(Message):
    image: str
    jpeg: str
    """Base64."""


Side = Literal["people", "model"]


class Disagreement(Thumbnail):
    easier_for: Side
    human_score: float
    model_score: float


class Gallery(Message):
    """The strongest disagreements between people and one layer."""

    model: str
    layer: str
    images: list[Disagreement]
    chosen_by: Literal["majority", "median", "rank"] = "rank"
    """What tells easy from hard for people. Format 1 went by rank, whoever was right."""
    found: dict[Side, int] = Field(default_factory=dict)
    """How many disagreements there are in all."""


def _as_several(galleries: Any) -> Any:
    return [galleries] if isinstance(galleries, dict) else galleries


class Results(Message):
    format: str = FORMAT
    format_version: int = FORMAT_VERSION
    versions: dict[str, str]
    options: dict[str, Any]
    """`AnalysisOptions` as they were in that version."""
    models: dict[str, ModelRecord]
    """Controls too."""
    given: GivenFeatures | None = None
    stimuli: ImageSet
    training: ImageSet | None
    folds: int | None
    """Of the cross-fitting: fewer than asked for if a class is small, None with a training set."""
    families: list[list[str]] = Field(default_factory=list)
    """Stimuli that come from one source."""
    families_found_by: list[str] = Field(default_factory=list)
    unbalanced: bool
    """The readout's boundary was moved to make up for its training classes."""
    trial_files: dict[str, str]
    """Name -> SHA-256."""
    audit: list[str]
    excluded: dict[Exclusion, int] | None = None
    """Format 1 has these counts only in the sentences of `audit`."""
    context: list[str]
    """People, the ceiling and the controls, in words."""
    notes: list[str]
    behavior: Behavior | None
    """None for a table of scores, and if no trial is marked right or wrong."""
    rt: dict[str, RtHistogram]
    """By condition; empty without reaction times."""
    points: list[Point]
    """In the order of `agreement.layers`."""
    agreement: Agreement
    confusions: Confusions | None = None
    galleries: Annotated[list[Gallery], BeforeValidator(_as_several)] = Field(
        validation_alias=AliasChoices("galleries", "gallery")
    )
    """Of each model's peak and last layer. Format 1 has one `gallery`."""
    network_inputs: list[Thumbnail]


def human_accuracy(behavior: Behavior | None) -> Estimate:
    if behavior is None:
        return Estimate(reason="no trial is marked right or wrong")
    low, high = behavior.intervals.get("accuracy", (None, None))
    return Estimate(value=behavior.accuracy, low=low, high=high)


def point_table(points: list[Point], agreement: Agreement) -> pd.DataFrame:
    """A row per point, controls included."""
    verdicts = {verdict.model: verdict for verdict in agreement.verdicts if verdict.has_peak}
    rows = []
    for point, layer in zip(points, agreement.layers, strict=True):
        verdict = verdicts.get(point.model) if point.control is Role.MODEL else None
        row = point.model_dump(include={"control", "model", "layer", "depth", "accuracy"})
        row |= with_interval("rho", layer.rho) | {"p_peak": layer.p_peak}
        row["peak"] = verdict is not None and point.layer == verdict.peak
        row["tied"] = verdict is not None and point.layer in verdict.tied
        for name in _OTHER_CORRELATIONS:
            row |= with_interval(name, layer.estimates[name])
        row["error_consistency"] = layer.estimates["error_consistency"].value
        row |= point.model_dump(mode="json")
        for name in ("error_consistency", "lead"):
            row |= with_interval(name, layer.estimates.get(name, Estimate()))
        if agreement.question.controls:
            row |= with_interval("rho_uncontrolled", layer.estimates["rho_uncontrolled"])
        rows.append(row)
    table = pd.DataFrame(rows)
    # A column that is None throughout would not be numeric.
    return table.astype({name: float for name in table if table[name].isna().all()})


def with_interval(name: str, estimate: Estimate) -> dict[str, float | None]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
