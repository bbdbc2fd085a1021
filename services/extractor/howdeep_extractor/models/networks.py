"""A network: an architecture together with one set of weights."""

import hashlib
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import version
from pathlib import Path

from howdeep_extractor.models import chains
from howdeep_extractor.models.outline import Outline
from howdeep_extractor.models.weights import WeightFile, fetch, file_sha256
from howdeep_extractor.sampling import SAMPLER_VERSION
from howdeep_proto.arrays import Floats
from howdeep_proto.errors import ConflictError, MissingDependencyError

PIXELS = "pixels"


@cache
def zoo_versions() -> str:
    """What decides how a timm or torchvision architecture is built."""
    return " ".join(f"{name}-{version(name)}" for name in ("timm", "torch", "torchvision"))


@dataclass(frozen=True)
class Network:
    name: str
    architecture: str
    """`pixels`, a key of `CHAINS`, or a name for `zoo.build`."""
    outline: Outline
    home: Path
    own_file: Path | None = None
    classes: int | None = None
    """The outputs of an own model's classifier."""
    seed: int | None = None
    """Set for an untrained network."""
    # Not a cached_property: in Python 3.11 its one lock would hold up all models during a download.
    _hashes: list[str] = field(default_factory=list, init=False, compare=False)

    @property
    def source(self) -> str:
        if self.own_file:
            return f"own weights for {self.architecture}"
        if self.seed is not None:
            return f"untrained, seed {self.seed}"
        return self.outline.weights_at or "no weights"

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
        if self.seed is not None or self.architecture == PIXELS:
            return hashlib.sha256(f"{self._code} seed {self.seed}".encode()).hexdigest()
        if not self._hashes:
            self._hashes.append(file_sha256(self.weights_file, self.home))
        return self._hashes[0]

    @property
    def _code(self) -> str:
        if self.architecture == PIXELS:
            return PIXELS
        is_chain = self.architecture in chains.CHAINS
        return f"{self.architecture} {'1' if is_chain else zoo_versions()}"

    @property
    def identity(self) -> str:
        """Equal for two networks only if the same request gives the same features."""
        parts = self._code, self.weights_sha256, self.outline.input.model_dump(), SAMPLER_VERSION
        return hashlib.sha256(repr(parts).encode()).hexdigest()


class ChainWeights:
    """The parameters of one of the paper's networks, by names such as `conv1_1.weight`."""

    def __init__(self, network: Network) -> None:
        chain = chains.CHAINS[network.architecture]
        self._seed = network.seed
        self.shapes = chains.parameter_shapes(chain)
        if network.seed is None:
            self._file = network.open_weights()
            self._keys = chains.stored_keys(chain, self._file.shapes)

    def __getitem__(self, name: str) -> Floats:
        if self._seed is not None:
            return chains.untrained_parameter(name, self.shapes[name], self._seed)
        return self._file[self._keys[name]].reshape(self.shapes[name])
