"""What a lab would write without howdeep, each with its best set-up."""

import io
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import timm
import torch
import torchvision
from PIL import Image
from torchvision.transforms import CenterCrop, Compose, Normalize, Resize, ToTensor

from howdeep_extractor.models.architectures import ChainArchitecture
from howdeep_extractor.models.catalogue import find_network
from howdeep_extractor.models.chains import ChainWeights, stored_keys
from howdeep_extractor.models.tracing import EMBEDDING
from howdeep_proto.settings import Settings

CORES = os.cpu_count() or 1
UNITS = 4096
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

preprocess = Compose([Resize(224), CenterCrop(224), ToTensor(), Normalize(MEAN, STD)])


def decode(data: bytes) -> torch.Tensor:
    return preprocess(Image.open(io.BytesIO(data)).convert("RGB"))


def library_model(name: str) -> tuple[torch.nn.Module, list[str]]:
    """torchvision's or timm's own module with our model's weights, and the modules to read."""
    network = find_network(name, Settings().home)
    architecture = network.architecture
    if not isinstance(architecture, ChainArchitecture):
        model = timm.create_model(architecture.name, pretrained=network.seed is None)
        layers = [layer.name for layer in network.outline.defaults]
        return model.eval(), ["head_drop" if it == EMBEDDING else it for it in layers]
    model = torchvision.models.get_model(architecture.name)
    weights = ChainWeights(architecture.chain, network)
    state = model.state_dict()
    shapes = {key: tuple(tensor.shape) for key, tensor in state.items()}
    for ours, theirs in stored_keys(architecture.chain, shapes).items():
        state[theirs].copy_(torch.from_numpy(weights[ours]))
    relus = [name for name, module in model.named_modules() if isinstance(module, torch.nn.ReLU)]
    return model.eval(), relus


class Hooks(torch.nn.Module):
    """Forward hooks that sample 4,096 units of each layer."""

    def __init__(self, name: str, channels_last: bool = False, device: str = "cpu") -> None:
        super().__init__()
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        model, self.layers = library_model(name)
        self.model, self.found, self.units = model.to(device, memory_format=self.layout), [], {}
        for layer in self.layers:
            self.model.get_submodule(layer).register_forward_hook(self.read)
        with torch.no_grad():
            self(torch.zeros(1, 3, 224, 224, device=device))

    def read(self, module, inputs, output) -> None:
        if output.ndim == 4 and self.layout == torch.channels_last:
            output = output.permute(0, 2, 3, 1)  # So that flattening copies nothing.
        flat = output.flatten(1)
        if module not in self.units:
            self.units[module] = torch.randperm(flat.shape[1])[:UNITS].sort().values.to(flat.device)
        self.found.append(flat[:, self.units[module]])

    def forward(self, images: torch.Tensor) -> list[torch.Tensor]:
        self.found = []
        self.model(images.contiguous(memory_format=self.layout))
        return self.found

    def extract(self, photos: Sequence[bytes], batch_size: int) -> list[np.ndarray]:
        rows = []
        with torch.inference_mode(), ThreadPoolExecutor(CORES) as pool:
            for start in range(0, len(photos), batch_size):
                rows.append(
                    self(torch.stack([*pool.map(decode, photos[start : start + batch_size])]))
                )
        return [torch.cat(layer).numpy() for layer in zip(*rows, strict=True)]
