"""How far float16 moves VGG16's features and each layer's rho.

python -m benchmarks.float16 IMAGES TRIALS

Without a GPU, float16 is simulated: weights, inputs and outputs of each layer are rounded to it,
and sums stay in float32, as in a tensor core.
"""

import os
import sys
import tempfile

import torch

import howdeep
from howdeep_extractor.engines.probes import worst_error
from howdeep_extractor.models import chain_modules


def rounded_module(chain, network, build=chain_modules.build) -> torch.nn.Module:
    module = build(chain, network).half().float()
    module.register_forward_pre_hook(lambda _, inputs: inputs[0].half().float())
    for layer in module.children():
        layer.register_forward_hook(lambda _, inputs, output: output.half().float())
    return module


def measure(images: str, trials: str, **variables: str):
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"HOWDEEP_HOME": home, **variables}
        layers = howdeep.analyze(images, trials, pixels=False).layers
        return list(howdeep.extract(images).layers.values()), layers["rho"]


if __name__ == "__main__":
    exact, exact_rho = measure(*sys.argv[1:], HOWDEEP_PRECISION="float32")
    if torch.cuda.is_available():
        kind, (halved, rho) = "float16", measure(*sys.argv[1:], HOWDEEP_PRECISION="float16")
    else:
        chain_modules.build = rounded_module
        kind, (halved, rho) = "Simulated float16", measure(*sys.argv[1:], HOWDEEP_ENGINE="torch")
    error, shift = worst_error(halved, exact), (rho - exact_rho).abs().max()
    print(f"{kind}: the worst layer is off by {error:.1e}, and no rho moves more than {shift:.4f}")
    sys.exit(int(error > 5e-3 or shift > 0.005))
