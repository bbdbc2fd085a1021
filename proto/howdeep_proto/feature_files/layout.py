"""What a feature file holds besides an array per layer. docs/models.md describes it."""

import json
import re
from importlib import import_module
from pathlib import PurePath
from types import ModuleType
from typing import Literal, Self

from pydantic import Field

from howdeep_proto import __version__
from howdeep_proto.arrays import Indices
from howdeep_proto.contract.features import LayerInfo, ModelInfo, Provenance
from howdeep_proto.contract.sampling import Tap, layers_with
from howdeep_proto.errors import InputError, MissingDependencyError
from howdeep_proto.message import Message
from howdeep_proto.options.features import FeatureSpec, InputFormat

FORMAT_VERSION = 2

IMAGES, FAILED_IMAGES, ERRORS = "images", "failed_images", "errors"
HEADER, SHAPES, INDICES = "howdeep", "shapes", "indices"
RESERVED = frozenset({IMAGES, FAILED_IMAGES, ERRORS, HEADER, SHAPES, INDICES})
"""No layer has one of these names."""

Format = Literal["npz", "h5", "mat"]
FORMATS: dict[str, Format] = {".npz": "npz", ".h5": "h5", ".hdf5": "h5", ".mat": "mat"}

_LONGEST_MATLAB_NAME = 63


class Header(Message):
    """How howdeep made the features. It is empty for those that were made elsewhere."""

    format_version: int = FORMAT_VERSION
    howdeep: str = __version__
    settings: FeatureSpec | None = None
    provenance: Provenance | None = None
    input: InputFormat | None = None
    layers: dict[str, LayerInfo] = Field(default_factory=dict)
    """The whole layer behind each array. Version 1 has none, and no `input`."""

    @classmethod
    def of(cls, spec: FeatureSpec, model: ModelInfo, provenance: Provenance) -> Self:
        by_name = {layer.name: layer for layer in model.layers}
        asked = spec.layers or [it.name for it in layers_with(spec.units, model.layers, spec.model)]
        return cls(
            settings=spec.part(FeatureSpec).model_copy(update={"layers": ()}),
            provenance=provenance,
            input=model.input,
            layers={text: by_name[spec.layer_ref(text).name] for text in asked},
        )

    def taps(self) -> dict[str, Tap]:
        """How each array was read from its layer."""
        if (spec := self.settings) is None:
            return {}
        return {
            text: Tap.of(layer, spec.units, spec.layer_ref(text).seed)
            for text, layer in self.layers.items()
        }

    def indices(self) -> dict[str, Indices]:
        """For each layer of which only some units were kept, their flat positions in its shape."""
        taps = self.taps().items()
        return {text: tap.indices() for text, tap in taps if tap.units not in ("all", "mean")}

    def as_text(self) -> str:
        provenance = self.provenance and self.provenance.model_dump(exclude_none=True)
        layers = {text: it.model_dump(exclude_defaults=True) for text, it in self.layers.items()}
        plain = self.model_dump(exclude={"settings": {"layers"}})
        return json.dumps(plain | {"provenance": provenance, "layers": layers})


def format_of(name: str) -> Format:
    if format := FORMATS.get(PurePath(name).suffix.lower()):
        return format
    raise InputError(f"Can't tell the format of {name!r}. End its name in .npz, .h5 or .mat.")


def matlab_name(layer: str) -> str:
    """MATLAB loads only variables whose names are identifiers: `layer1.0` is `layer1_0`."""
    name = re.sub("[^A-Za-z0-9]", "_", layer)
    return (name if name[0].isalpha() else f"layer_{name}")[:_LONGEST_MATLAB_NAME]


def scipy_io() -> ModuleType:
    try:
        return import_module("scipy.io")
    except ModuleNotFoundError:  # The light client does without it.
        raise MissingDependencyError("A .mat file needs SciPy. Run `pip install scipy`.") from None
