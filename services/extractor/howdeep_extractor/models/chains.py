"""The paper's three networks, described once for every engine: plain chains of steps."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import count

import numpy as np

from howdeep_proto.arrays import Floats
from howdeep_proto.errors import InputError

Shape = tuple[int, ...]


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
    position = count()  # In torchvision's `features`, where each ReLU and pool takes a place.
    for block, (convs, channels) in enumerate(
        zip(convs_per_block, (64, 128, 256, 512, 512), strict=True), start=1
    ):
        for conv in range(1, convs + 1):
            steps.append(Conv(f"conv{block}_{conv}", (f"features.{next(position)}",), channels))
            next(position)
        steps.append(Pool(f"pool{block}"))
        next(position)
    return (
        *steps,
        Dense("fc6", ("classifier.0", "pre_logits.fc1")),
        Dense("fc7", ("classifier.3", "pre_logits.fc2")),
    )


CHAINS: dict[str, Chain] = {
    "vgg16": _vgg(2, 2, 3, 3, 3),
    "vgg19": _vgg(2, 2, 4, 4, 4),
    "alexnet": (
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
    ),
}


def with_inputs(chain: Chain) -> list[tuple[Step, Shape]]:
    """Each step with the shape that it takes in."""
    shape: Shape = (3, 224, 224)
    steps = []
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
        if shape != (found if len(shape) != 2 else (*found[:1], int(np.prod(found[1:])))):
            raise InputError(f"The weights' {key!r} has the shape {found}, not {shape}.")
        keys[name] = key
    return keys


def untrained_parameter(name: str, shape: Shape, seed: int) -> Floats:
    """He's uniform initialisation, which keeps the scale of activations through the depth."""
    if name.endswith(".bias"):
        return np.zeros(shape, np.float32)
    values = np.random.default_rng([seed, *name.encode()]).random(shape, np.float32)
    values -= 0.5
    values *= 2 * (6 / int(np.prod(shape[1:]))) ** 0.5
    return values
