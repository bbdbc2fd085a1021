"""Hooks as a careful lab would run them on a GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from benchmarks.peers.hooks import CORES, Hooks
from howdeep_proto.options.features import InputFormat


class _Files(Dataset):
    """Gives 8-bit pixels, which are a quarter as much to pass on as floats."""

    def __init__(self, folder: Path) -> None:
        self.paths = sorted(folder.iterdir())

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> torch.Tensor:
        with Image.open(self.paths[index]) as image:
            square = image.convert("RGB").resize((224, 224), Image.Resampling.BILINEAR)
        return torch.from_numpy(np.array(square))


def loader(folder: Path, batch_size: int) -> DataLoader:
    """Its workers stay, so that starting them is not timed."""
    return DataLoader(
        _Files(folder),
        batch_size,
        num_workers=max(1, CORES - 2),
        pin_memory=torch.cuda.is_available(),
        persistent_workers=True,
    )


@contextmanager
def _tuned_cudnn() -> Iterator[None]:
    """The switches hold for the whole process, so they are set back before a rival runs."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False):
        yield


class GpuHooks(Hooks):
    """Channels-last, with the weights kept in `precision` and nothing waiting for a copy."""

    def __init__(self, name: str, device: str, precision: str) -> None:
        super().__init__(name, channels_last=True, device=device)
        self.device, self.dtype = device, getattr(torch, precision)
        self.model.to(self.dtype)
        self.mean, self.std = 255 * torch.tensor([InputFormat().mean, InputFormat().std]).to(device)

    def through(self, batches: DataLoader) -> list[torch.Tensor]:
        rows = []
        with torch.inference_mode(), _tuned_cudnn():
            for pixels in batches:
                inputs = (pixels.to(self.device, non_blocking=True) - self.mean) / self.std
                found = self(inputs.to(self.dtype).permute(0, 3, 1, 2))
                rows.append(torch.cat(found, 1).float().to("cpu", non_blocking=True))
        if self.device != "cpu":
            torch.cuda.synchronize()
        return rows


class WholeMaps(GpuHooks):
    """Copies each map to the host and samples there, as thingsvision does."""

    def read(self, module, inputs, output) -> None:
        super().read(module, inputs, output.to("cpu", copy=True))
