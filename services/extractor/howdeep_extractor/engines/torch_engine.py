"""The torch engine: CUDA, Apple's MPS, and the CPU where there is no ONNX graph."""

import threading
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext, suppress

import numpy as np
import torch
from torch import Tensor

from howdeep_extractor.engines.engine import GPU_BATCH_SIZE, GPU_GRANULE, Engine
from howdeep_extractor.models.networks import Network
from howdeep_extractor.models.watching import Watched, module_call
from howdeep_proto.arrays import Floats
from howdeep_proto.contract.sampling import Tap, keeping_indices
from howdeep_proto.images.pixels import Pixels

_MPS_LOCK = threading.Lock()  # All networks share its one queue of commands.


class _DeepestRead(Exception):
    """Ends a forward pass."""


class TorchEngine(Engine):
    name = "torch"
    lanes = 1

    def __init__(self, network: Network, device: str) -> None:
        self._network, self.device = network, device
        self._on_cuda = self.can_halve = device.startswith("cuda")
        self._lane, self._loading = threading.local(), threading.Lock()
        self._watched: Watched | None = None
        if self._on_cuda:
            # While one lane computes, the others decode and copy.
            self.lanes, self.batch_size, self.granule = 4, GPU_BATCH_SIZE, GPU_GRANULE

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

    def run(self, pixels: Pixels, taps: Sequence[Tap]) -> list[Floats]:
        if self._on_cuda:
            return self._run_on_cuda(pixels, taps)
        with _MPS_LOCK if self.device == "mps" else nullcontext():
            found = self._read(torch.tensor(pixels, device=self.device), taps)
            return [values.float().contiguous().cpu().numpy() for values in found]

    def _run_on_cuda(self, pixels: Pixels, taps: Sequence[Tap]) -> list[Floats]:
        """Each lane has a stream, so that its copies overlap the other lanes' kernels."""
        torch.cuda.set_device(self.device)  # Of this thread. Else the first GPU is opened too.
        if not hasattr(self._lane, "stream"):
            self._lane.stream = torch.cuda.Stream(self.device)
        turn_off_tf32()
        # torch reuses pinned memory, so these buffers are allocated only once.
        shape = (self.padded_size(len(pixels)), *pixels.shape[1:])
        pinned = torch.empty(shape, dtype=torch.uint8, pin_memory=True)
        pinned.numpy()[: len(pixels)] = pixels
        with torch.cuda.stream(self._lane.stream):
            found = self._read(pinned.to(self.device, non_blocking=True), taps)
            rows = torch.cat(found, 1)[: len(pixels)].float().to("cpu", non_blocking=True)
            copied = torch.cuda.Event(blocking=True)  # Else waiting spins on a decoder's core.
            copied.record()
        copied.synchronize()
        return np.split(rows.numpy(), np.cumsum([tap.width for tap in taps[:-1]], dtype=int), 1)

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


def turn_off_tf32() -> None:
    """With it "float32" has 10 bits of precision. The switches hold for the whole process."""
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.fp32_precision = "ieee"


def read_tap(output: Tensor, tap: Tap) -> Tensor:
    """A copy, as (images, tap.width)."""
    if tap.units == "mean":
        return output[:, tap.layer.prefix_tokens :].mean(tap.mean_axes, dtype=torch.float32)
    if tap.units == "all":
        return output.flatten(1).clone()
    coordinates = _coordinates(tap, output.device)
    if coordinates.is_cuda:  # Another lane may have made them, and may free them.
        coordinates.record_stream(torch.cuda.current_stream(output.device))
    # By coordinates: flattening a channels-last map would copy all of it.
    index: tuple[slice | Tensor, ...] = (slice(None), *coordinates)
    return output[index]


@keeping_indices
def _coordinates(tap: Tap, device: torch.device) -> Tensor:
    """(axes, units)"""
    return torch.tensor(np.array(np.unravel_index(tap.indices(), tap.layer.shape)), device=device)
