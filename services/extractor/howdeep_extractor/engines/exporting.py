"""Exports a network to ONNX, with its default layers as the outputs."""

import logging
import threading
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from howdeep_extractor.models.networks import Network
from howdeep_extractor.models.watching import Watched, module_call

OPSET = 20

_EXPORTER_LOCK = threading.Lock()  # The exporter has global state.

for _talker in ("torch.onnx", "onnxscript", "onnx_ir"):
    logging.getLogger(_talker).setLevel(logging.ERROR)


class _DefaultLayers(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.watched = Watched(network.architecture.build(network), network.outline.input)
        self._calls = [module_call(layer.name) for layer in network.outline.defaults]

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        outputs: dict[tuple[str, int], Tensor] = {}

        def keep(name: str, call: int, output: Tensor) -> None:
            if (name, call) in self._calls:
                outputs[name, call] = output.clone()

        self.watched(pixels, keep)
        return tuple(outputs[call] for call in self._calls)


def export(network: Network, path: Path) -> None:
    size = network.outline.input.size
    # An example of one image would fix the batch size.
    example = torch.zeros(2, size, size, 3, dtype=torch.uint8)
    module = _DefaultLayers(network).eval()
    with _EXPORTER_LOCK, torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (example,),
            path,
            input_names=["pixels"],
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
            opset_version=OPSET,
            external_data=True,
            verbose=False,
        )
