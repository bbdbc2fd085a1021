"""The kinds of architecture. Importing torch takes seconds, so each does it late."""

import math
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from howdeep_extractor.models import chains, own_models
from howdeep_extractor.models.networks import Architecture, Network, Trainable
from howdeep_extractor.models.outline import Outline
from howdeep_extractor.models.own_models import Record
from howdeep_extractor.models.training_data import describe_weights
from howdeep_extractor.models.weights import Weights
from howdeep_proto.contract.sampling import Layer
from howdeep_proto.errors import InputError
from howdeep_proto.files.memo import Memo, key_of
from howdeep_proto.options.features import InputFormat

if TYPE_CHECKING:
    from torch import nn


class NoNetwork(Architecture):
    """A control that is computed straight from the pixels."""

    has_weights = False

    def build(self, network: Network) -> "nn.Module":
        raise InputError(f"`{self.name}` has no network. Name another model.")

    def trainable(self, network: Network, freeze: str | None, seed: int) -> Trainable:
        raise InputError(f"`{self.name}` has nothing to train. Name a network with --model.")

    def adopt(self, weights: Weights) -> tuple[Record, Weights]:
        raise InputError(f"`{self.name}` has no weights. Name a network with --like.")


class PixelControl(NoNetwork):
    name = code = "pixels"

    def outline(self, home: Path, size: int | None) -> Outline:
        size = size or InputFormat().size
        plain = InputFormat(size=size, mean=(0, 0, 0), std=(1, 1, 1))
        return Outline(input=plain, layers=(Layer(name=self.name, shape=(3, size, size)),))


class GaborControl(NoNetwork):
    """Its channels are Gabor energy by wavelength and orientation, the means and then the
    deviations of luminance, red-green and blue-yellow, and the mean and deviation of the gradient.
    """

    name, code = "gabor", "gabor 1"
    SIZE, CELLS = 128, 6
    WAVELENGTHS, ORIENTATIONS = (4, 8, 16, 32), 8

    def outline(self, home: Path, size: int | None) -> Outline:
        plain = InputFormat(size=size or self.SIZE, mean=(0, 0, 0), std=(1, 1, 1))
        shape = (len(self.WAVELENGTHS) * self.ORIENTATIONS + 8, self.CELLS, self.CELLS)
        return Outline(input=plain, layers=(Layer(name=self.name, shape=shape),))


@dataclass(eq=False)
class ChainArchitecture(Architecture):
    """One of the paper's networks, which need no torch on a CPU."""

    name: str
    chain: chains.Chain
    weights_at: str
    weights_name: str

    @property
    def code(self) -> str:
        return f"{self.name} {chains.VERSION}"

    def outline(self, home: Path, size: int | None) -> Outline:
        if size not in (None, own := InputFormat().size):
            raise InputError(f"{self.name} takes only {own} pixels a side. Leave out --size.")
        layers = tuple(
            Layer(name=step.name, shape=step.output(shape))
            for step, shape in chains.with_inputs(self.chain)
            if not isinstance(step, chains.Pool)
        )
        in_words = describe_weights(self.weights_name, "in1k")
        return Outline(
            layers=layers,
            parameters=sum(map(math.prod, chains.parameter_shapes(self.chain).values())),
            weights_at=self.weights_at,
            weights_in_words=in_words,
        )

    def build(self, network: Network) -> "nn.Module":
        from howdeep_extractor.models import chain_modules

        return chain_modules.build(self.chain, network)

    def trainable(self, network: Network, freeze: str | None, seed: int) -> Trainable:
        from howdeep_extractor.models import chain_modules

        return chain_modules.trainable(self.chain, network, freeze)

    def adopt(self, weights: Weights) -> tuple[Record, Weights]:
        keys = chains.stored_keys(self.chain, {key: array.shape for key, array in weights.items()})
        return Record(architecture=self.name), {name: weights[key] for name, key in keys.items()}


@cache
def zoo_versions() -> str:
    return " ".join(f"{name}-{version(name)}" for name in ("timm", "torch", "torchvision"))


@dataclass(frozen=True)
class ZooArchitecture(Architecture):
    """A timm or torchvision classifier."""

    name: str
    classes: int | None = None
    """The outputs of an own model's classifier."""

    @property
    def code(self) -> str:
        return f"{self.name} {zoo_versions()}"

    def outline(self, home: Path, size: int | None) -> Outline:
        memo, key = Memo(home / "outlines"), key_of(self.code, self.classes, size)
        if stored := memo.get(key):
            return Outline.model_validate(stored)
        from howdeep_extractor.models import zoo

        outline = zoo.outline(self.name, self.classes, size, [*BUILT_IN, *own_models.names(home)])
        memo.put(key, outline.model_dump())
        return outline

    def build(self, network: Network) -> "nn.Module":
        from howdeep_extractor.models import zoo

        if network.seed is not None:
            module = zoo.untrained(self.name, network.seed)
        elif network.own_file:
            module = zoo.with_weights(self.name, self.classes, network.open_weights())
        else:
            module = zoo.pretrained(self.name, network.weights_file)
        return zoo.resized(self.name, module, network.outline.input.size)

    def trainable(self, network: Network, freeze: str | None, seed: int) -> Trainable:
        from howdeep_extractor.models import zoo

        return zoo.trainable(network, freeze, seed)

    def adopt(self, weights: Weights) -> tuple[Record, Weights]:
        from howdeep_extractor.models import zoo, zoo_names

        name = zoo_names.full_name(self.name)
        classes = next((len(weights[k]) for k in zoo.classifier_keys(name) if k in weights), 0)
        zoo.with_weights(name, classes, weights)
        return Record(architecture=name, classes=classes), weights


_VGG16, _VGG19 = "timm/vgg16.tv_in1k", "timm/vgg19.tv_in1k"
_ALEXNET = "torchvision's AlexNet_Weights.IMAGENET1K_V1"
_ALEXNET_URL = "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth"
BUILT_IN: dict[str, Architecture] = {
    "vgg16": ChainArchitecture("vgg16", chains.VGG16, f"{_VGG16}/model.safetensors", _VGG16),
    "vgg19": ChainArchitecture("vgg19", chains.VGG19, f"{_VGG19}/model.safetensors", _VGG19),
    "alexnet": ChainArchitecture("alexnet", chains.ALEXNET, _ALEXNET_URL, _ALEXNET),
    "pixels": PixelControl(),
    "gabor": GaborControl(),
}
