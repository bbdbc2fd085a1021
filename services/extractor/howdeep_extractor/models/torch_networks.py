"""Any network as a torch module."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from howdeep_extractor.models.chains import CHAINS, Conv, Dense, with_inputs
from howdeep_extractor.models.networks import ChainWeights, Network


class _ConvRelu(nn.Conv2d):
    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps).relu_()


class _DenseRelu(nn.Linear):
    def forward(self, maps: Tensor) -> Tensor:
        return super().forward(maps.flatten(1)).relu_()


def torch_module(network: Network) -> nn.Module:
    """In evaluation mode, on the CPU, with modules named as the network's layers are."""
    if network.architecture in CHAINS:
        return _chain_module(network)
    from howdeep_extractor.models import zoo

    if network.seed is not None:
        return zoo.untrained(network.architecture, network.seed)
    if network.own_file:
        return zoo.with_weights(network.architecture, network.classes, network.open_weights())
    return zoo.pretrained(network.architecture, network.weights_file)


def _chain_module(network: Network) -> nn.Module:
    modules: OrderedDict[str, nn.Module] = OrderedDict()
    for step, shape in with_inputs(CHAINS[network.architecture]):
        if isinstance(step, Conv):
            modules[step.name] = _ConvRelu(
                shape[0], step.channels, step.kernel, step.stride, step.padding, device="meta"
            )
        elif isinstance(step, Dense):
            modules[step.name] = _DenseRelu(
                step.weight_shape(shape)[1], step.channels, device="meta"
            )
        else:
            modules[step.name] = nn.MaxPool2d(step.kernel, stride=2)
    module, weights = nn.Sequential(modules), ChainWeights(network)
    state = {name: torch.from_numpy(weights[name]) for name in weights.shapes}
    module.load_state_dict(state, assign=True)
    return module.eval()
