"""The torch engine: CUDA, Apple's MPS, and the CPU where there is no ONNX graph."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

import torch
from torch import Tensor

from howdeep_extractor.engines.engine import GPU_BATCH_SIZES, DeviceFullError, Engine, padded_size
from howdeep_extractor.engines.probes import probe_images, worst_error
from howdeep_extractor.models.networks import Network
from howdeep_extractor.models.watching import Watched, module_call
from howdeep_proto.arrays import Floats
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.images.pixels import Pixels
from howdeep_proto.settings import PrecisionName

FLOAT16_TOLERANCE = 5e-3


class _DeepestRead(Exception):
    """Ends a forward pass."""


class TorchEngine(Engine):
    name = "torch"
    lanes = 1

    def __init__(self, network: Network, device: str, precision: PrecisionName) -> None:
        self._network, self.device = network, device
        self._on_cuda = device.startswith("cuda")
        self._lane, self._loading = threading.local(), threading.Lock()
        self._watched: Watched | None = None
        if self._on_cuda:
            # While one lane computes, one decodes and one copies.
            self.lanes, self.batch_size = 3, GPU_BATCH_SIZES[-1]
            torch.backends.cudnn.allow_tf32 = False  # Else "float32" has 10 bits of precision.
        if precision != "auto":
            self.precision = precision
        elif self._on_cuda:
            self.choose_precision()

    def _load(self) -> Watched:
        """On first use: a run that is served from the cache needs no weights."""
        with self._loading:
            if self._watched is None:
                network = self._network
                watched = Watched(network.architecture.build(network), network.outline.input)
                for weight in watched.parameters():
                    if weight.ndim == 4:
                        weight.data = weight.data.contiguous(memory_format=torch.channels_last)
                self._watched = watched.to(self.device)
            return self._watched

    def choose_precision(self) -> None:
        """float16 if, on this network, it stays near float32 at every default layer."""
        outline = self._network.outline
        pixels = probe_images(8, outline.input.size)
        taps = [Tap.of(layer, 4096, 0) for layer in outline.defaults]
        self.precision = "float32"
        exact = self.run(pixels, taps)
        self.precision = "float16"
        if (error := worst_error(self.run(pixels, taps), exact)) > FLOAT16_TOLERANCE:
            self.precision, self.note = "float32", f"float16 is off by {error:.1e} on this network"

    def run(self, pixels: Pixels, taps: Sequence[Tap]) -> list[Floats]:
        try:
            if self._on_cuda:
                found = self._run_on_cuda(pixels, taps)
            else:
                found = self._read(torch.tensor(pixels, device=self.device), taps)
            return [values.cpu().numpy() for values in found]
        except torch.OutOfMemoryError:
            raise DeviceFullError from None

    def _run_on_cuda(self, pixels: Pixels, taps: Sequence[Tap]) -> list[Tensor]:
        """Each lane has a stream, so that its copies overlap the other lanes' kernels."""
        if not hasattr(self._lane, "stream"):
            self._lane.stream = torch.cuda.Stream(self.device)
        count, stream = len(pixels), self._lane.stream
        # torch reuses pinned memory, so these buffers are allocated only once.
        shape = (padded_size(count), *pixels.shape[1:])
        pinned = torch.empty(shape, dtype=torch.uint8, pin_memory=True)
        pinned.numpy()[:count] = pixels
        with torch.cuda.stream(stream):
            found = self._read(pinned.to(self.device, non_blocking=True), taps)
            copies = [values[:count].to("cpu", non_blocking=True) for values in found]
        stream.synchronize()
        return copies

    def _read(self, pixels: Tensor, taps: Sequence[Tap]) -> list[Tensor]:
        waiting = defaultdict(list)
        for tap in taps:
            waiting[module_call(tap.layer.name)].append(tap)
        found: dict[Tap, Tensor] = {}

        def visit(name: str, call: int, output: Tensor) -> None:
            for tap in waiting.pop((name, call), []):
                found[tap] = read_tap(output, tap)
            if not waiting:
                raise _DeepestRead

        watched = self._load()
        halved = torch.autocast(pixels.device.type, torch.float16, self.precision == "float16")
        with torch.inference_mode(), halved, suppress(_DeepestRead):
            watched(pixels, visit)
        return [found[tap] for tap in taps]


def read_tap(output: Tensor, tap: Tap) -> Tensor:
    if tap.units == "mean":
        return output[:, tap.layer.prefix_tokens :].mean(tap.mean_axes, dtype=torch.float32)
    if tap.units == "all":
        return output.flatten(1).to(torch.float32, copy=True)
    # By coordinates: flattening a channels-last map would copy all of it.
    index: tuple[slice | Tensor, ...] = (slice(None), *_coordinates(tap, output.device))
    return output[index].float().contiguous()


@lru_cache(maxsize=1024)
def _coordinates(tap: Tap, device: torch.device) -> list[Tensor]:
    axes = torch.unravel_index(torch.tensor(tap.indices()), tap.layer.shape)
    return [axis.to(device) for axis in axes]
