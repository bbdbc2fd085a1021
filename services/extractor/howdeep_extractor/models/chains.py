"""The paper's three networks, described once for every engine: plain chains of steps."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from howdeep_extractor.models.networks import Network
from howdeep_proto.arrays import Floats
from howdeep_proto.errors import InputError

Shape = tuple[int, ...]

VERSION = 1
"""Part of each network's identity: raise it when this file changes any number."""
INPUT_SHAPE: Shape = (3, 224, 224)


@dataclass(frozen=True)
class Conv:
    """A convolution and its ReLU."""

    name: str
    keys: tuple[str, ...]
    """What torchvision's and timm's weight files call it."""
    channels: int
    kernel: int = 3
    stride: int = 1
    padding: int = 1

    def output(self, shape: Shape) -> Shape:
        side = (shape[1] + 2 * self.padding - self.kernel) // self.stride + 1
        return (self.channels, side, side)

    def weight_shape(self, shape: Shape) -> Shape:
        return (self.channels, shape[0], self.kernel, self.kernel)


@dataclass(frozen=True)
class Dense:
    """A fully connected layer and its ReLU."""

    name: str
    keys: tuple[str, ...]
    channels: int = 4096

    def output(self, shape: Shape) -> Shape:
        return (self.channels,)

    def weight_shape(self, shape: Shape) -> Shape:
        return (self.channels, int(np.prod(shape)))


@dataclass(frozen=True)
class Pool:
    """Max pooling with a stride of 2."""

    name: str
    kernel: int = 2

    def output(self, shape: Shape) -> Shape:
        side = (shape[1] - self.kernel) // 2 + 1
        return (shape[0], side, side)


Step = Conv | Dense | Pool
Chain = tuple[Step, ...]


def _vgg(*convs_per_block: int) -> Chain:
    steps: list[Step] = []
    position = 0  # In torchvision's `features`, where each ReLU and pool takes a place.
    for block, convs in enumerate(convs_per_block, start=1):
        channels = min(32 * 2**block, 512)
        for conv in range(1, convs + 1):
            steps.append(Conv(f"conv{block}_{conv}", (f"features.{position}",), channels))
            position += 2
        steps.append(Pool(f"pool{block}"))
        position += 1
    return (
        *steps,
        Dense("fc6", ("classifier.0", "pre_logits.fc1")),
        Dense("fc7", ("classifier.3", "pre_logits.fc2")),
    )


VGG16 = _vgg(2, 2, 3, 3, 3)
VGG19 = _vgg(2, 2, 4, 4, 4)
ALEXNET: Chain = (
    Conv("conv1", ("features.0",), 64, kernel=11, stride=4, padding=2),
    Pool("pool1", 3),
    Conv("conv2", ("features.3",), 192, kernel=5, padding=2),
    Pool("pool2", 3),
    Conv("conv3", ("features.6",), 384),
    Conv("conv4", ("features.8",), 256),
    Conv("conv5", ("features.10",), 256),
    Pool("pool5", 3),
    Dense("fc6", ("classifier.1",)),
    Dense("fc7", ("classifier.4",)),
)


def with_inputs(chain: Chain) -> list[tuple[Step, Shape]]:
    """Each step with the shape that it takes in."""
    shape, steps = INPUT_SHAPE, []
    for step in chain:
        steps.append((step, shape))
        shape = step.output(shape)
    return steps


def parameter_shapes(chain: Chain) -> dict[str, Shape]:
    shapes = {}
    for step, shape in with_inputs(chain):
        if not isinstance(step, Pool):
            shapes[f"{step.name}.weight"] = step.weight_shape(shape)
            shapes[f"{step.name}.bias"] = (step.channels,)
    return shapes


def stored_keys(chain: Chain, stored: Mapping[str, Shape]) -> dict[str, str]:
    """`conv1_1.weight` -> its key in a weight file that holds tensors of these shapes."""
    aliases = {step.name: step.keys for step in chain if not isinstance(step, Pool)}
    keys = {}
    for name, shape in parameter_shapes(chain).items():
        layer, kind = name.split(".")
        candidates = [f"{alias}.{kind}" for alias in (*aliases[layer], layer)]
        key = next((key for key in candidates if key in stored), None)
        if key is None:
            raise InputError(f"The weights lack {candidates[0]!r}. Are they for another network?")
        found = tuple(stored[key])
        # timm stores the fully connected layers as convolutions.
        as_matrix = (*found[:1], int(np.prod(found[1:])))
        if shape != (as_matrix if len(shape) == 2 else found):
            raise InputError(f"The weights' {key!r} has the shape {found}, not {shape}.")
        keys[name] = key
    return keys


class ChainWeights:
    """A network's parameters, by names such as `conv1_1.weight`."""

    def __init__(self, chain: Chain, network: Network) -> None:
        self._seed = network.seed
        self.shapes = parameter_shapes(chain)
        if network.seed is None:
            self._file = network.open_weights()
            self._keys = stored_keys(chain, self._file.shapes)

    def __getitem__(self, name: str) -> Floats:
        shape = self.shapes[name]
        if self._seed is None:
            return self._file[self._keys[name]].reshape(shape)
        if name.endswith(".bias"):
            return np.zeros(shape, np.float32)
        # He's uniform initialisation, which keeps the scale of activations through the depth.
        values = np.random.default_rng([self._seed, *name.encode()]).random(shape, np.float32)
        values -= 0.5
        values *= 2 * (6 / int(np.prod(shape[1:]))) ** 0.5
        return values
