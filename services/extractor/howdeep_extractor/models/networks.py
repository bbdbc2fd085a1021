"""What every architecture offers, and a network: an architecture with one set of weights."""

import hashlib
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from howdeep_extractor.models.downloads import fetch
from howdeep_extractor.models.outline import Outline
from howdeep_extractor.models.own_models import Record
from howdeep_extractor.models.weights import WeightFile, Weights, file_sha256
from howdeep_proto.contract.sampling import SAMPLER_VERSION
from howdeep_proto.errors import ConflictError, MissingDependencyError

if TYPE_CHECKING:
    from torch import nn


@dataclass(frozen=True)
class Trainable:
    """A network with a new two-class head, and its early part frozen."""

    front: "nn.Module"
    """Pixels to the input of `back`. It never changes, so its output can be kept."""
    back: "nn.Module"
    """Gives two logits."""
    head: "list[nn.Parameter]"
    whole: "nn.Module"
    """What is saved; it shares its parameters with the two parts."""


class Architecture(ABC):
    name: str
    has_weights = True

    @property
    @abstractmethod
    def code(self) -> str:
        """Its name, and the version of whatever builds it."""

    @abstractmethod
    def outline(self, home: Path, size: int | None) -> Outline:
        """For images of `size` pixels a side; None is the architecture's own."""

    @abstractmethod
    def build(self, network: "Network") -> "nn.Module":
        """In evaluation mode, on the CPU, with modules named as the layers are."""

    @abstractmethod
    def trainable(self, network: "Network", freeze: str | None, seed: int) -> Trainable:
        """Frozen up to and including the layer `freeze`."""

    @abstractmethod
    def adopt(self, weights: Weights) -> tuple[Record, Weights]:
        """What to store as an own model. Refuses weights that do not fit."""


@dataclass(eq=False)
class Network:
    name: str
    architecture: Architecture
    outline: Outline
    home: Path
    own_file: Path | None = None
    seed: int | None = None
    """Set for an untrained network."""
    # Not a cached_property: in Python 3.11 its one lock would hold up all models during a download.
    _file_sha256: str | None = field(default=None, init=False)

    @property
    def source(self) -> str:
        if self.own_file:
            return f"own weights for {self.architecture.name}"
        if self.seed is not None:
            return f"untrained, seed {self.seed}"
        return self.outline.weights_at or "no weights"

    @property
    def weights_in_words(self) -> str:
        if self.seed is not None:
            return f"random weights from seed {self.seed}"
        return self.source if self.own_file else self.outline.weights_in_words

    @property
    def weights_file(self) -> Path:
        if self.own_file:
            return self.own_file
        if self.outline.weights_at is None:
            raise MissingDependencyError(
                f"{self.name} has no published weights. Add yours with `howdeep models add`, "
                f"or use untrained:{self.name}."
            )
        return fetch(self.outline.weights_at)

    def open_weights(self) -> WeightFile:
        """Engines load late, and by then an own model may have been replaced."""
        weights = WeightFile(self.weights_file)
        if self.weights_sha256 != file_sha256(self.weights_file, self.home):
            raise ConflictError(f"The weights of {self.name} changed meanwhile. Run it again.")
        return weights

    @property
    def weights_sha256(self) -> str:
        """The hash of the weight file or, where there is none, of the recipe."""
        if self.seed is not None or not self.architecture.has_weights:
            return hashlib.sha256(f"{self.architecture.code} seed {self.seed}".encode()).hexdigest()
        if self._file_sha256 is None:
            self._file_sha256 = file_sha256(self.weights_file, self.home)
        return self._file_sha256

    @property
    def identity(self) -> str:
        """Equal for two networks only if the same request gives the same features."""
        input = self.outline.input.model_dump()
        parts = self.architecture.code, self.weights_sha256, input, SAMPLER_VERSION
        return hashlib.sha256(repr(parts).encode()).hexdigest()
