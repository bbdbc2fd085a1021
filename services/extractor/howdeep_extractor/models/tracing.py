"""Finds the layers of any torch network by running it, and picks the block-level ones."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterator

import torch
from torch import Tensor, nn

from howdeep_extractor.models.outline import CALL_MARK
from howdeep_extractor.models.watching import Visit, Watched
from howdeep_proto.contract.sampling import Layer
from howdeep_proto.options.features import InputFormat

Shape = tuple[int, ...]
Shapes = dict[tuple[str, int], Shape]
"""By a module's name and which of its calls it is."""
Run = Callable[[int, Visit], object]
"""Passes that many images through a network."""

EMBEDDING = "embedding"
"""The layer that a classifier takes in."""

_STACK_NAMES = ("blocks", "layers", "stages")
_CLASS_TOKEN = re.compile(r"(cls|class)_(token|embedding)_?\d?$")
_OTHER_TOKENS = re.compile(r"(dist|distillation|reg|register|storage)_tokens?$")


def trace_layers(network: nn.Module, input: InputFormat) -> tuple[Layer, ...]:
    """The default ones end in the pooled embedding, where the network has one."""
    watched, random = Watched(network, input), torch.Generator().manual_seed(0)
    vectors: dict[str, Tensor] = {}

    def run(images: int, visit: Visit) -> None:
        def keep_vectors(name: str, call: int, output: Tensor) -> None:
            if output.numel() == images * max(output.shape[1:], default=0):
                vectors[name] = output.flatten().clone()
            visit(name, call, output)

        shape = (images, input.size, input.size, 3)
        with torch.inference_mode():
            watched(torch.randint(256, shape, dtype=torch.uint8, generator=random), keep_vectors)

    layers = find_layers(network, run)
    names = [layer.name for layer in layers]
    if EMBEDDING not in names or EMBEDDING not in vectors:
        return layers
    defaults = [layer.name for layer in layers[: names.index(EMBEDDING)] if layer.default]
    # A ResNet's `global_pool` is that embedding already.
    last = vectors.get(defaults[-1]) if defaults else None
    if last is None or not torch.equal(last, vectors[EMBEDDING]):
        defaults.append(EMBEDDING)
    return tuple(it.model_copy(update={"default": it.name in defaults}) for it in layers)


def find_layers(network: nn.Module, run: Run, square: bool = True) -> tuple[Layer, ...]:
    """Every output whose first axis is the images'. `square` says whether the input is."""
    one, two = output_shapes(run, 1), output_shapes(run, 2)
    calls = Counter(name for name, _ in one)
    # Two batch sizes tell the image axis from an axis of tokens or windows.
    shapes = {
        call: shape[1:]
        for call, shape in one.items()
        if len(shape) > 1 and shape[0] == 1 and 0 not in shape and two.get(call) == (2, *shape[1:])
    }
    once = {name: shape for (name, _), shape in shapes.items() if calls[name] == 1}
    blocks = set(_block_names(network, "", once))
    prefix, has_class_token = _prefix_tokens(network)
    layers, channels_last, positions_so_far = [], False, set[int]()
    for (name, call), shape in shapes.items():
        # In a square map the odd axis holds the channels. A cube is like the map before it.
        if square and len(shape) == 3 and len(set(shape)) > 1:
            channels_last = shape[1] != shape[2]
        axis = len(shape) - 1 if len(shape) == 2 or channels_last else 0
        positions = math.prod(shape) // shape[axis]
        is_prefixed = len(shape) == 2 and _includes(prefix, positions, positions_so_far)
        positions_so_far.add(positions)
        layers.append(
            Layer(
                name=name if calls[name] == 1 else f"{name}{CALL_MARK}{call}",
                shape=shape,
                channel_axis=axis,
                prefix_tokens=prefix if is_prefixed else 0,
                class_token=is_prefixed and has_class_token,
                default=name in blocks,
            )
        )
    return tuple(layers)


def output_shapes(run: Run, images: int) -> Shapes:
    shapes: Shapes = {}
    run(images, lambda name, call, output: shapes.update({(name, call): (*output.shape,)}))
    return shapes


def _prefix_tokens(network: nn.Module) -> tuple[int, bool]:
    """How many learned tokens it puts before the patches, and whether a class token leads."""
    parameters = dict(network.named_parameters())
    leading = [it for name, it in parameters.items() if _CLASS_TOKEN.search(name)][:1]
    others = [it for name, it in parameters.items() if _OTHER_TOKENS.search(name)]
    return sum(it.numel() // it.shape[-1] for it in leading + others), bool(leading)


def _includes(prefix: int, tokens: int, positions_so_far: set[int]) -> bool:
    """Whether so many tokens are the prefix and a grid of patches; some models add it late."""
    patches = tokens - prefix
    if not prefix or patches <= 1:
        return False
    return patches in positions_so_far or (_is_square(patches) and not _is_square(tokens))


def _is_square(number: int) -> bool:
    return math.isqrt(number) ** 2 == number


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
