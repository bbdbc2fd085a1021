"""The paper's networks as torch modules."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from howdeep_extractor.models.chains import Chain, ChainWeights, Conv, Dense, Pool, with_inputs
from howdeep_extractor.models.networks import Network, Trainable
from howdeep_extractor.models.watching import Watched


class _ConvRelu(nn.Conv2d):
    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps).relu_()


class _DenseRelu(nn.Linear):
    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.flatten(1)).relu_()


def build(chain: Chain, network: Network) -> nn.Sequential:
    steps: OrderedDict[str, nn.Module] = OrderedDict()
    for step, shape in with_inputs(chain):
        if isinstance(step, Conv):
            steps[step.name] = _ConvRelu(
                shape[0], step.channels, step.kernel, step.stride, step.padding, device="meta"
            )
        elif isinstance(step, Dense):
            steps[step.name] = _DenseRelu(step.weight_shape(shape)[1], step.channels, device="meta")
        else:
            steps[step.name] = nn.MaxPool2d(step.kernel, stride=2)
    module, weights = nn.Sequential(steps), ChainWeights(chain, network)
    state = {name: torch.from_numpy(weights[name]) for name in weights.shapes}
    module.load_state_dict(state, assign=True)
    return module.eval()


def trainable(chain: Chain, network: Network, freeze: str | None) -> Trainable:
    whole = build(chain, network)
    steps = list(whole)
    frozen = [step.name for step in chain].index(freeze) + 1 if freeze else 0
    if frozen < len(chain) and isinstance(chain[frozen], Pool):
        frozen += 1  # A pool has no weights, and its output is smaller to keep.
    head = nn.Linear(network.outline.defaults[-1].size, 2)
    # A linear head has one optimum, so it needs no random start.
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    front = Watched(nn.Sequential(*steps[:frozen]), network.outline.input)
    return Trainable(front, nn.Sequential(*steps[frozen:], head), [*head.parameters()], whole)
