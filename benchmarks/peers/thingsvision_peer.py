"""thingsvision on VGG16: all 15 layers in one pass, sampled per batch.

Runs in its own environment. Each line of input is a batch size and a folder to extract.
"""

import os
import sys
from pathlib import Path

import torch
import torchvision
from PIL import Image
from thingsvision import get_extractor_from_model

torch.set_num_threads(os.cpu_count())
model = torchvision.models.vgg16().eval()
model.load_state_dict(torch.load(sys.argv[1], weights_only=True))
layers = [name for name, module in model.named_modules() if isinstance(module, torch.nn.ReLU)]
extractor = get_extractor_from_model(model, device="cpu", backend="pt")
preprocess = extractor.get_transformations(resize_dim=224, crop_dim=224)
units = {}

for line in sys.stdin:
    size, folder = line.strip().split(" ", 1)
    paths, rows = sorted(Path(folder).iterdir()), []
    with extractor.batch_extraction(module_names=layers, output_type="tensor") as batches:
        for start in range(0, len(paths), int(size)):
            images = [
                preprocess(Image.open(p).convert("RGB")) for p in paths[start : start + int(size)]
            ]
            maps = batches.extract_batch(torch.stack(images), flatten_acts=True)
            units = units or {name: torch.randperm(maps[name].shape[1])[:4096] for name in layers}
            rows.append(torch.cat([maps[name][:, units[name]] for name in layers], dim=1))
    print("done", len(torch.cat(rows)), flush=True)
