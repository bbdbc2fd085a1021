"""What one can ask an extractor for, and what it answers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from PIL import ImageColor
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    WrapValidator,
)

from howdeep_proto.errors import InputError, validation_message
from howdeep_proto.limits import MAX_LAYERS_PER_REQUEST, MAX_SAMPLED_UNITS

Floats = NDArray[np.float32]


class Message(BaseModel):
    """Immutable, and strict about unknown fields: a misspelt option must not be ignored."""

    model_config = ConfigDict(frozen=True, extra="forbid", use_attribute_docstrings=True)

    @classmethod
    def checked(cls, **values: Any) -> Self:
        """From a user's values: a bad one is an `InputError` of one line."""
        try:
            return cls(**values)
        except ValidationError as error:
            raise InputError(validation_message(error.errors())) from None


def split_names(value: Any) -> Any:
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, list | tuple) or not all(isinstance(text, str) for text in texts):
        return value
    names = (name.strip() for text in texts for name in text.split(","))
    return tuple(dict.fromkeys(name for name in names if name))


def _units(value: Any, validate: Callable[[Any], Any]) -> Any:
    try:
        return validate(value.lower() if isinstance(value, str) else value)
    except ValidationError:
        raise ValueError(
            f"give 1 to {MAX_SAMPLED_UNITS:,}, 'all' or 'mean', not {value!r}"
        ) from None


def _hex_colour(colour: str) -> str:
    red, green, blue = (min(level, 255) for level in ImageColor.getrgb(colour)[:3])
    return f"#{red:02x}{green:02x}{blue:02x}"


Names = Annotated[tuple[str, ...], BeforeValidator(split_names)]
"""`"a,b"`, `["a", "b"]` and `["a,b"]` are the same; repeats are dropped."""
Seed = Annotated[int, Field(ge=0, lt=2**32)]
Units = Annotated[
    Annotated[int, Field(ge=1, le=MAX_SAMPLED_UNITS)] | Literal["all", "mean"],
    WrapValidator(_units),
]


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


class FeatureSpec(Preprocessing):
    """Everything about a request that decides its numbers."""

    model: str = Field(max_length=200)
    """A name from `howdeep models`."""
    layers: Annotated[Names, Field(max_length=MAX_LAYERS_PER_REQUEST)] = ()
    """Comma-separated; all by default. `conv5_2@3` is that layer sampled with seed 3."""
    units: Units = 4096
    """How many units to sample per layer, `all`, or the `mean` of each channel."""
    seed: Seed = 0
    """Seed of the sample."""


class LayerInfo(Message):
    name: str
    shape: tuple[int, ...]
    """For one image: (channels, height, width), (tokens, channels) or (units,)."""
    depth: float
    """Position over count among the model's default layers."""


class InputFormat(Message):
    """The model's own preprocessing."""

    size: int = 224
    interpolation: Literal["bilinear", "bicubic", "lanczos"] = "bilinear"
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)


class Provenance(Message):
    """What produced the numbers."""

    model: str
    weights_sha256: str
    engine: str
    device: str
    precision: str
    decoder: str
    """Version of the path from bytes to pixels."""
    identity: str = ""
    """A hash of the weights, the architecture's code, its input and the sampler's version."""
    note: str | None = None
    """Why the engine or precision is not the one expected."""


class ModelSummary(Message):
    name: str
    source: str
    """Where its weights come from."""


class ModelInfo(ModelSummary):
    input: InputFormat
    layers: tuple[LayerInfo, ...]
    """The default layers, in the order in which they run."""


@dataclass(frozen=True)
class Failure:
    """An image that gave no features."""

    index: int
    """Its position in the request."""
    name: str
    sha256: str
    error: str
    not_cached: bool = False
    """It was asked for by digest and the server needs the file."""


@dataclass(frozen=True)
class FeatureBatch:
    """Row i of every array belongs to `names[i]`. Failed images have no row."""

    provenance: Provenance
    names: list[str]
    digests: list[str]
    cached: list[bool]
    features: dict[str, Floats]
    """Layer name, as it was asked for -> (images, units)."""
    failures: list[Failure] = field(default_factory=list)
