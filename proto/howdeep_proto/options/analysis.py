"""Everything that decides an analysis, apart from its files.

The names are the same as flags, as Python keywords and as the fields of a submitted job.
"""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from howdeep_proto.limits import MAX_LAYERS_PER_REQUEST
from howdeep_proto.message import Message, Names, Seed
from howdeep_proto.options.features import LayerRef, Preprocessing, Units
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.options.trials import TrialOptions

_BUILT_IN_MEASURES = {"accuracy": "higher", "rt": "lower"}
"""With the values that are easier."""
_TABLE_ENDINGS = (".csv", ".tsv", ".txt", ".xlsx", ".xls", ".ods", ".json")


def _without_seeds(layers: tuple[str, ...]) -> tuple[str, ...]:
    if any(LayerRef.parse(layer, "all", 0).name != layer for layer in layers):
        raise ValueError("name layers without '@', and choose samples by --seed and --unit-samples")
    return layers


class CurveOptions(Message):
    """Which curves are computed, how finely, and under what heading."""

    model: Annotated[Names, Field(min_length=1, max_length=20)] = ("vgg16",)
    """A name from `howdeep models`. Repeat it to compare models."""
    layers: Annotated[
        Names, Field(max_length=MAX_LAYERS_PER_REQUEST), AfterValidator(_without_seeds)
    ] = ()
    """Comma-separated; all by default. Each model takes those that it has."""
    units: Units = 4096
    """How many units to sample per layer, `all`, each channel's `mean`, or the `cls` token."""
    seed: Seed = 0
    """Seed of the sample of units and of the bootstrap."""
    draws: int = Field(default=2000, ge=200, le=20_000)
    """Bootstrap draws."""
    pixels: bool = True
    """Control: read the class out of raw pixels."""
    untrained: bool = False
    """Control: each network with random weights. Doubles the forward passes."""
    extra_seeds: int | None = Field(default=None, ge=0, le=20)
    """Control: repeat each model's curve with this many other values of --seed."""
    note: str | None = Field(default=None, max_length=1000)
    """A sentence of yours for the top of the report and of methods.md."""


def is_table(control: str) -> bool:
    """Whether a value of --control-for names a table of covariates."""
    return control.lower().endswith(_TABLE_ENDINGS)


def _usual_spelling(measure: str) -> str:
    return measure.lower() if measure.lower() in _BUILT_IN_MEASURES else measure


def _one_or_several(value: Any) -> Any:
    """Unlike `Names`, it leaves a comma alone, as a path may hold one."""
    return (value,) if isinstance(value, str) else value


class QuestionOptions(Message):
    """What rho is, and for whom."""

    measure: Annotated[str, Field(min_length=1), AfterValidator(_usual_spelling)] = "accuracy"
    """What layers are compared with: `accuracy`, `rt`, or a column with a number per trial."""
    easier: Literal["higher", "lower"] | None = None
    """Which values of a --measure column mean that an image is easier."""
    control_for: Annotated[
        tuple[str, ...], BeforeValidator(_one_or_several), Field(max_length=20)
    ] = ()
    """Make rho a partial correlation, beyond `pixels`, `gabor`, MODEL:LAYER, or the numbers in a
    table with a row per image. May be repeated."""
    by: Literal["condition", "participant", "rt"] | None = None
    """Give a curve per group, and test whether agreement lies deeper in one. `rt` splits each
    participant's responses at their median."""

    @property
    def measure_column(self) -> str | None:
        return None if self.measure in _BUILT_IN_MEASURES else self.measure

    @model_validator(mode="after")
    def _check_question(self) -> Self:
        if self.measure == "none":
            raise ValueError("--measure must be `accuracy`, `rt` or a column; `none` is neither")
        if self.measure_column and not self.easier:
            raise ValueError(
                f"--measure {self.measure!r}: which of its values mean that an image is easier? "
                "Add --easier higher (as for confidence) or --easier lower (as for difficulty)"
            )
        if self.easier not in (None, _BUILT_IN_MEASURES.get(self.measure, self.easier)):
            raise ValueError(
                f"--easier is for a column, not --measure {self.measure}; leave it out"
            )
        if self.measure == self.by == "rt":
            raise ValueError("--by rt would split the very RTs of --measure rt; leave one out")
        return self


class AnalysisOptions(QuestionOptions, ReadoutOptions, TrialOptions, Preprocessing, CurveOptions):
    """All of them, as one run takes them."""
