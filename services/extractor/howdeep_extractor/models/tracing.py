"""Finds the layers of any torch network by running it, and picks the block-level ones."""

import math
from collections import Counter
from collections.abc import Iterator

import torch
from torch import nn

from howdeep_extractor.models.outline import CALL_MARK
from howdeep_extractor.models.watching import Watched
from howdeep_extractor.sampling import Layer
from howdeep_proto.options.features import InputFormat

Shape = tuple[int, ...]
Shapes = dict[tuple[str, int], Shape]
"""By a module's name and which of its calls it is."""

_STACK_NAMES = ("blocks", "layers", "stages")


def trace_layers(network: nn.Module, input: InputFormat) -> tuple[Layer, ...]:
    watched = Watched(network, input)
    one, two = (_output_shapes(watched, input.size, images) for images in (1, 2))
    calls = Counter(name for name, _ in one)
    # Two batch sizes tell the image axis from an axis of tokens or windows.
    shapes = {
        call: shape[1:]
        for call, shape in one.items()
        if len(shape) > 1 and shape[0] == 1 and 0 not in shape and two.get(call) == (2, *shape[1:])
    }
    once = {name: shape for (name, _), shape in shapes.items() if calls[name] == 1}
    blocks = set(_block_names(network, "", once))
    layers, channels_last = [], False
    for (name, call), shape in shapes.items():
        # Maps are square, so the odd axis holds the channels. A cube is like the map before it.
        if len(shape) == 3 and len(set(shape)) > 1:
            channels_last = shape[1] != shape[2]
        label = name if calls[name] == 1 else f"{name}{CALL_MARK}{call}"
        axis = len(shape) - 1 if len(shape) == 2 or channels_last else 0
        layers.append(Layer(name=label, shape=shape, channel_axis=axis, default=name in blocks))
    return tuple(layers)


def _output_shapes(watched: Watched, size: int, images: int) -> Shapes:
    shapes: Shapes = {}
    with torch.inference_mode():
        pixels = torch.zeros(images, size, size, 3, dtype=torch.uint8)
        watched(pixels, lambda name, call, output: shapes.update({(name, call): (*output.shape,)}))
    return shapes


def _block_names(parent: nn.Module, prefix: str, shapes: dict[str, Shape]) -> Iterator[str]:
    """Whole blocks; outside them, activations, the global pool and a transformer's last norm."""
    after_stack = False
    for child_name, child in parent.named_children():
        name, kind = prefix + child_name, type(child).__name__.lower()
        shape = shapes.get(name, ())  # Empty if the module can't be read.
        is_global_pool = "pool" in kind and shape and max(shape) == math.prod(shape)
        is_block, in_head = not _is_leaf(child), "head" in name
        is_last_norm = after_stack and not in_head and isinstance(child, nn.LayerNorm)
        if is_global_pool:
            yield name
        elif is_block and (_is_container(child) or not shape or in_head):
            yield from _block_names(child, f"{name}.", shapes)
            after_stack = True
        elif shape and (is_block or _is_activation(child) or is_last_norm):
            yield name


def _is_container(module: nn.Module) -> bool:
    """It only holds blocks, and is no block itself."""
    only_chains = type(module).forward is nn.Sequential.forward
    of_blocks = isinstance(module, nn.Sequential) and not any(map(_is_leaf, module.children()))
    has_stack = any(
        name in _STACK_NAMES and isinstance(child, nn.Sequential | nn.ModuleList)
        for name, child in module.named_children()
        if any(not _is_leaf(part) for part in child.children())
    )
    return only_chains or of_blocks or has_stack


def _is_leaf(module: nn.Module) -> bool:
    return not any(module.children())


def _is_activation(module: nn.Module) -> bool:
    return "activation" in type(module).__module__
