"""What decides an image's features: its preprocessing, the layers and their units."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal, Self

from PIL import ImageColor
from pydantic import AfterValidator, Field, ValidationError, WrapValidator

from howdeep_proto.limits import MAX_INPUT_SIZE, MAX_LAYERS_PER_REQUEST, MAX_SAMPLED_UNITS
from howdeep_proto.message import Message, Names, Reply, Seed


def _units(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value.lower() if isinstance(value, str) else value)
    except ValidationError:
        raise ValueError(
            f"give 1 to {MAX_SAMPLED_UNITS:,}, 'all', 'mean' or 'cls', not {value!r}"
        ) from None


def _hex_colour(colour: str) -> str:
    red, green, blue = (min(level, 255) for level in ImageColor.getrgb(colour)[:3])
    if min(red, green, blue) < 0:
        raise ValueError(f"{colour!r} is no colour: a percentage is over 100")
    return f"#{red:02x}{green:02x}{blue:02x}"


Units = Annotated[
    Annotated[int, Field(ge=1, le=MAX_SAMPLED_UNITS)] | Literal["all", "mean", "cls"],
    WrapValidator(_units),
]
InputSize = Annotated[int, Field(ge=32, le=MAX_INPUT_SIZE)]


@dataclass(frozen=True)
class LayerRef:
    """A layer, and which of its units are read."""

    name: str
    units: Units
    seed: int
    """Of the sample, if there is one."""

    @classmethod
    def parse(cls, text: str, units: Units, seed: int) -> Self:
        """`conv5_2` takes `seed`, and `conv5_2@3` has its own."""
        if match := re.fullmatch(r"(.+)@([0-9]{1,10})", text):
            return cls(match[1], units, int(match[2]))
        return cls(text, units, seed)

    def __str__(self) -> str:
        return f"{self.name}@{self.seed}"

    def replicate(self, number: int) -> Self:
        """Another sample of the layer; 0 is this one. Neighbouring seeds share none."""
        return replace(self, seed=(self.seed + number * 0x9E3779B1) % 2**32)

    def is_sample_of(self, shape: Sequence[int]) -> bool:
        """False where the seed changes nothing, as a layer of this shape is read whole."""
        return isinstance(self.units, int) and self.units < math.prod(shape)


class Preprocessing(Message):
    """How an image becomes the square that the network sees."""

    fit: Literal["crop", "pad", "stretch"] = "crop"
    """Take the largest centre square, pad to a square, or stretch."""
    background: Annotated[str, AfterValidator(_hex_colour)] = "#ffffff"
    """Colour under transparency and padding: a name or #rrggbb."""
    grey: bool = False
    """Turn images grey."""
    luminance: int | None = Field(default=None, ge=1, le=254)
    """Shift every image to this mean grey level (of 255)."""
    size: InputSize | None = None
    """The side of the square in pixels, for models that allow another than their own."""


class FeatureSpec(Preprocessing):
    """Everything about a request that decides its numbers."""

    model: str = Field(max_length=200)
    """A name from `howdeep models`."""
    layers: Annotated[Names, Field(max_length=MAX_LAYERS_PER_REQUEST)] = ()
    """Comma-separated; all by default. `conv5_2@3` is that layer sampled with seed 3."""
    units: Units = 4096
    """How many units to sample per layer, `all`, each channel's `mean`, or the `cls` token."""
    seed: Seed = 0
    """Seed of the sample."""

    def layer_ref(self, text: str) -> LayerRef:
        return LayerRef.parse(text, self.units, self.seed)


class InputFormat(Reply):
    """The model's own preprocessing."""

    size: int = 224
    interpolation: Literal["bilinear", "bicubic", "lanczos"] = "bilinear"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
