"""What is known of an architecture without its weights: its input and its layers."""

from functools import cached_property

import numpy as np

from howdeep_extractor.sampling import Layer
from howdeep_proto.contract.features import LayerInfo
from howdeep_proto.errors import InputError, listing, suggestion
from howdeep_proto.message import Message
from howdeep_proto.options.features import InputFormat

CALL_MARK = ":"
"""`relu:2` is the second call of a module that runs more than once."""


class Outline(Message):
    input: InputFormat = InputFormat()
    layers: tuple[Layer, ...]
    """Every output that can be read, in the order in which they are ready."""
    weights_at: str | None = None
    """Its published weights: a URL, or `owner/repository/file` on Hugging Face."""

    @cached_property
    def positions(self) -> dict[str, int]:
        return {layer.name: position for position, layer in enumerate(self.layers)}

    @cached_property
    def defaults(self) -> list[Layer]:
        return [layer for layer in self.layers if layer.default]

    def layer(self, name: str, model: str) -> Layer:
        if name in self.positions:
            return self.layers[self.positions[name]]
        if calls := [known for known in self.positions if known.startswith(name + CALL_MARK)]:
            raise InputError(f"{name!r} runs more than once in {model}. Choose {listing(calls)}.")
        raise InputError(
            f"{model} has no layer {name!r} that can be read."
            f"{suggestion(name, self.positions)} `howdeep layers {model}` lists its layers."
        )

    def info(self, layer: Layer) -> LayerInfo:
        """A layer that is not a default one gets a depth between its neighbours'."""
        steps = [-1, *(self.positions[default.name] for default in self.defaults)]
        rank = np.interp(self.positions[layer.name], steps, range(len(steps)))
        return LayerInfo(name=layer.name, shape=layer.shape, depth=rank / len(self.defaults))
