"""What an extractor answers."""

from dataclasses import dataclass, field
from typing import NamedTuple

from howdeep_proto.arrays import Floats
from howdeep_proto.contract.sampling import Layer
from howdeep_proto.message import Reply
from howdeep_proto.options.features import InputFormat

EXTRACTOR_SERVICE = "howdeep extractor"


class LayerInfo(Layer):
    depth: float
    """Position over count among the model's default layers."""


class NumericalIdentity(NamedTuple):
    """Where this is equal, the same request gives the same numbers."""

    weights_sha256: str
    identity: str
    engine: str
    device: str
    precision: str
    decoder: str


class Provenance(Reply):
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
    weights: str = ""
    """Their full name and what they were trained on, in words."""
    note: str | None = None
    """Why the engine or precision is not the one expected."""

    @property
    def numerics(self) -> NumericalIdentity:
        """Compare this, not the whole: a model's name and the note change no number."""
        return NumericalIdentity(*(getattr(self, name) for name in NumericalIdentity._fields))


class ModelSummary(Reply):
    name: str
    source: str
    """Where its weights come from."""


class ModelInfo(ModelSummary):
    weights: str = ""
    """Their full name and what they were trained on, in words."""
    input: InputFormat | None
    """None where howdeep does not prepare the images itself."""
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
    """Layer name, as it was asked for -> (images, units). May be empty if there is no row."""
    failures: list[Failure] = field(default_factory=list)
