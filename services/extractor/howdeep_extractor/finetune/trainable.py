"""A network prepared for training: a new two-class head, and its early part frozen."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from howdeep_extractor.models.chains import CHAINS
from howdeep_extractor.models.networks import Network
from howdeep_extractor.models.torch_networks import torch_module
from howdeep_extractor.models.watching import Watched, module_call
from howdeep_proto.errors import InputError


@dataclass(frozen=True)
class Trainable:
    front: nn.Module
    """Pixels to the input of `back`. It never changes, so its output can be kept."""
    back: nn.Module
    """Gives two logits."""
    head: list[nn.Parameter]
    whole: nn.Module
    """What is saved; it shares its parameters with the two parts."""


def prepare(network: Network, freeze: str | None, seed: int) -> Trainable:
    """Everything stays in evaluation mode: no dropout, and batch norms keep their statistics."""
    if freeze:
        network.outline.layer(freeze, network.name)
    split = _split_chain if network.architecture in CHAINS else _split_zoo
    trainable = split(network, freeze, seed)
    for weight in trainable.head:
        weight.requires_grad_()
    if sum(weight.requires_grad for weight in trainable.back.parameters()) == len(trainable.head):
        raise InputError(f"--freeze {freeze} leaves no layer to train. Name an earlier one.")
    return trainable


def _split_chain(network: Network, freeze: str | None, seed: int) -> Trainable:
    whole = torch_module(network)
    names, steps = zip(*whole.named_children(), strict=True)
    cut = names.index(freeze) + 1 if freeze else 0
    cut += cut < len(steps) and isinstance(steps[cut], nn.MaxPool2d)
    head = nn.Linear(network.outline.defaults[-1].size, 2)
    # A linear head has one optimum, so it needs no random start.
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)
    front = Watched(nn.Sequential(*steps[:cut]), network.outline.input)
    return Trainable(front, nn.Sequential(*steps[cut:], head), [*head.parameters()], whole)


def _split_zoo(network: Network, freeze: str | None, seed: int) -> Trainable:
    from howdeep_extractor.models import zoo

    whole = zoo.untrained(network.architecture, seed, classes=2)
    head_keys, start = zoo.classifier_keys(network.architecture), torch_module(network).state_dict()
    whole.load_state_dict(
        {key: new if key in head_keys else start[key] for key, new in whole.state_dict().items()}
    )
    if freeze:
        _freeze_through(whole, network, freeze)
    front = Watched(nn.Identity(), network.outline.input)
    return Trainable(front, whole, [whole.get_parameter(key) for key in head_keys], whole)


def _freeze_through(module: nn.Module, network: Network, layer: str) -> None:
    """Freezes what the layer depends on, which includes loose parameters such as a class token."""
    weights, needed = list(module.parameters()), list[Tensor | None]()

    def visit(name: str, call: int, output: Tensor) -> None:
        if (name, call) == module_call(layer):
            needed.extend(torch.autograd.grad(output.sum(), weights, allow_unused=True))

    size = network.outline.input.size
    Watched(module, network.outline.input)(torch.zeros(1, size, size, 3, dtype=torch.uint8), visit)
    for weight, gradient in zip(weights, needed, strict=True):
        weight.requires_grad_(gradient is None)
