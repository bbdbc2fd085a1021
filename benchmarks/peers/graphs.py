"""The hooks' network as a graph for ONNX Runtime or OpenVINO, with a batch on each core.

Normalising and sampling are inside the graph, so only pixels go in and only samples come out.
"""

import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

import numpy as np
import torch
from PIL import Image, ImageOps

from benchmarks.peers.hooks import CORES, MEAN, STD, Hooks

# Both would report to their makers as they are imported. OpenVINO has no switch for it, but does
# nothing where its telemetry package can't be imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None

import onnxruntime  # noqa: E402
import openvino  # noqa: E402

Extract = Callable[[Sequence[bytes]], list[np.ndarray]]

HAS_BFLOAT16 = "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")

_EXAMPLE = torch.zeros(2, 224, 224, 3, dtype=torch.uint8)


class _FromPixels(torch.nn.Module):
    def __init__(self, hooks: Hooks) -> None:
        super().__init__()
        self.hooks = hooks

    def forward(self, pixels: torch.Tensor) -> list[torch.Tensor]:
        images = (pixels.float() - 255 * torch.tensor(MEAN)) / (255 * torch.tensor(STD))
        return self.hooks(images.permute(0, 3, 1, 2))


def _decode(data: bytes) -> np.ndarray:
    image = Image.open(io.BytesIO(data)).convert("RGB")
    return np.asarray(ImageOps.fit(image, (224, 224), Image.Resampling.BILINEAR))


def _in_batches(run: Callable[[np.ndarray], Sequence[np.ndarray]], size: int) -> Extract:
    def extract(photos: Sequence[bytes]) -> list[np.ndarray]:
        def batch(start: int) -> Sequence[np.ndarray]:
            return run(np.stack([_decode(data) for data in photos[start : start + size]]))

        with ThreadPoolExecutor(CORES) as pool:
            rows = list(pool.map(batch, range(0, len(photos), size)))
        return [np.concatenate(layer) for layer in zip(*rows, strict=True)]

    return extract


class PlainOnnx:
    def __init__(self, hooks: Hooks, folder: Path) -> None:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                _FromPixels(hooks).eval(),
                (_EXAMPLE,),
                folder / "plain.onnx",
                input_names=["pixels"],
                dynamic_shapes=({0: torch.export.Dim.DYNAMIC},),
                opset_version=20,
                verbose=False,
            )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(
            folder / "plain.onnx", options, providers=["CPUExecutionProvider"]
        )

    def in_batches(self, size: int) -> Extract:
        return _in_batches(lambda pixels: self.session.run(None, {"pixels": pixels}), size)


class OpenVino:
    def __init__(self, hooks: Hooks) -> None:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            self.model = openvino.convert_model(_FromPixels(hooks).eval(), example_input=_EXAMPLE)

    def in_batches(self, size: int, precision: str) -> Extract:
        """Compiled for that one size, which must divide the number of photos."""
        self.model.reshape([size, *_EXAMPLE.shape[1:]])
        settings = {"NUM_STREAMS": CORES, "INFERENCE_PRECISION_HINT": precision}
        compiled = openvino.compile_model(self.model, "CPU", settings)
        requests = SimpleQueue()
        for _ in range(CORES):
            requests.put(compiled.create_infer_request())

        def run(pixels: np.ndarray) -> Sequence[np.ndarray]:
            request = requests.get()
            outputs = request.infer(pixels).to_tuple()
            requests.put(request)
            return outputs

        return _in_batches(run, size)
