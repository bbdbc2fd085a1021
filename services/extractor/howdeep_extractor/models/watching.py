"""Runs a torch network and shows each module's output as it appears."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from howdeep_extractor.models.outline import CALL_MARK
from howdeep_proto.options.features import InputFormat

Visit = Callable[[str, int, Tensor], None]
"""Gets a module's name, which of its calls this is (from 1), and its output.

It must copy what it keeps: an in-place ReLU or a residual `+=` may overwrite the output next.
"""


def module_call(layer: str) -> tuple[str, int]:
    name, _, call = layer.partition(CALL_MARK)
    return name, int(call or 1)


class Watcher:
    """Hooks on all of a network's modules. Threads may share one."""

    def __init__(self, network: nn.Module) -> None:
        self._current = threading.local()
        self._hooks = [
            module.register_forward_hook(partial(self._saw, name))
            for name, module in network.named_modules()
            if name and not isinstance(module, torch.jit.ScriptModule)  # Those take no hooks.
        ]

    @contextmanager
    def showing(self, visit: Visit | None) -> Iterator[None]:
        """For one forward pass in this thread."""
        self._current.visit, self._current.calls = visit, Counter()
        try:
            yield
        finally:
            self._current.visit = None

    def close(self) -> None:
        for hook in self._hooks:
            hook.remove()

    def _saw(self, name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        if (visit := getattr(self._current, "visit", None)) is None:
            return
        self._current.calls[name] += 1
        # Attention modules add their weights to the output, and recurrent ones their state.
        if isinstance(output, Mapping):
            output = list(output.values())
        if isinstance(output, tuple | list) and output:
            output = output[0]
        if isinstance(output, Tensor) and output.is_floating_point():
            visit(name, self._current.calls[name], output)


class Watched(nn.Module):
    """A network that takes 8-bit pixels. Threads may share one."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, input: InputFormat) -> None:
        super().__init__()
        self.network = network
        for name, values in (("mean", input.mean), ("std", input.std)):
            self.register_buffer(name, 255 * torch.tensor(values)[:, None, None], persistent=False)
        self._watcher = Watcher(network)

    def forward(self, pixels: Tensor, visit: Visit | None = None) -> Any:
        """`pixels` is (images, height, width, 3), so the network gets them channels-last."""
        # Permuted first: ONNX Runtime is ten times slower along a last axis of three.
        images = (pixels.float().permute(0, 3, 1, 2) - self.mean) / self.std
        with self._watcher.showing(visit):
            return self.network(images)


def freeze_through(layer: str, network: nn.Module, input: InputFormat) -> None:
    """Freezes what the layer depends on, which includes loose parameters such as a class token."""
    weights, gradients = list(network.parameters()), list[Tensor | None]()

    def visit(name: str, call: int, output: Tensor) -> None:
        if (name, call) == module_call(layer):
            gradients.extend(torch.autograd.grad(output.sum(), weights, allow_unused=True))

    Watched(network, input)(torch.zeros(1, input.size, input.size, 3, dtype=torch.uint8), visit)
    for weight, gradient in zip(weights, gradients, strict=True):
        weight.requires_grad_(gradient is None)
