"""Everything that decides an analysis, apart from its files.

The names are the same as flags, as Python keywords and as the fields of a submitted job.
"""

from typing import Annotated

from pydantic import AfterValidator, Field

from howdeep_proto.limits import MAX_LAYERS_PER_REQUEST
from howdeep_proto.message import Message, Names, Seed
from howdeep_proto.options.features import LayerRef, Preprocessing, Units
from howdeep_proto.options.readout import ReadoutOptions
from howdeep_proto.options.trials import TrialOptions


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


class AnalysisOptions(ReadoutOptions, TrialOptions, Preprocessing, CurveOptions):
    """All of them, as one run takes them."""
