"""The hooks' network in OpenVINO, with a batch on each core.

Normalising and sampling are inside the graph, so only pixels go in and only samples come out.
"""

import io
import sys
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue

import numpy as np
import torch
from PIL import Image, ImageOps

from benchmarks.peers.hooks import CORES, MEAN, STD, Hooks

# OpenVINO reports its import to its makers, unless its telemetry package can't be imported.
sys.modules["openvino_telemetry"] = None

import openvino  # noqa: E402

Extract = Callable[[Sequence[bytes]], object]

HAS_BFLOAT16 = "BF16" in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")

_IMAGE = (224, 224, 3)


class _FromPixels(torch.nn.Module):
    def __init__(self, hooks: Hooks) -> None:
        super().__init__()
        self.hooks = hooks

    def forward(self, pixels: torch.Tensor) -> list[torch.Tensor]:
        images = (pixels.float() - 255 * torch.tensor(MEAN)) / (255 * torch.tensor(STD))
        return self.hooks(images.permute(0, 3, 1, 2))


def _decode(data: bytes) -> np.ndarray:
    image = Image.open(io.BytesIO(data)).convert("RGB")
    return np.asarray(ImageOps.fit(image, _IMAGE[:2], Image.Resampling.BILINEAR))


class OpenVino:
    def __init__(self, hooks: Hooks) -> None:
        example = torch.zeros(2, *_IMAGE, dtype=torch.uint8)
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            self.model = openvino.convert_model(_FromPixels(hooks).eval(), example_input=example)

    def in_batches(self, size: int, precision: str) -> Extract:
        """Compiled for that one size, which must divide the number of photos."""
        self.model.reshape([size, *_IMAGE])
        settings = {"NUM_STREAMS": CORES, "INFERENCE_PRECISION_HINT": precision}
        compiled, idle = openvino.compile_model(self.model, "CPU", settings), SimpleQueue()
        for _ in range(CORES):
            idle.put(compiled.create_infer_request())

        def run(batch: Sequence[bytes]) -> Sequence[np.ndarray]:
            request = idle.get()
            layers = request.infer(np.stack([_decode(data) for data in batch])).to_tuple()
            idle.put(request)
            return layers

        def extract(photos: Sequence[bytes]) -> list[np.ndarray]:
            batches = [photos[start : start + size] for start in range(0, len(photos), size)]
            with ThreadPoolExecutor(CORES) as pool:
                return [np.concatenate(it) for it in zip(*pool.map(run, batches), strict=True)]

        return extract
