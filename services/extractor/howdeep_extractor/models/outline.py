"""What is known of an architecture without its weights: its input and its layers."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from howdeep_proto.contract.features import LayerInfo
from howdeep_proto.contract.sampling import Layer, Tap, layers_with
from howdeep_proto.errors import InputError, TooLargeError, listing, suggestion
from howdeep_proto.limits import MAX_SAMPLED_UNITS_PER_IMAGE
from howdeep_proto.message import Message
from howdeep_proto.options.features import FeatureSpec, InputFormat

CALL_MARK = ":"
"""`relu:2` is the second call of a module that runs more than once."""


class Outline(Message):
    input: InputFormat = InputFormat()
    layers: tuple[Layer, ...]
    """Every output that can be read, in the order in which they are ready."""
    parameters: int = 0
    weights_at: str | None = None
    """Its published weights: a URL, or `owner/repository/file` on Hugging Face."""
    weights_in_words: str = ""
    """Their full name, and what they were trained on."""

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

    def taps(self, spec: FeatureSpec) -> dict[str, Tap]:
        """By the name under which each is asked for."""
        asked = spec.layers or [
            it.name for it in layers_with(spec.units, self.defaults, spec.model)
        ]
        refs = {text: spec.layer_ref(text) for text in asked}
        taps = {
            text: Tap.of(self.layer(ref.name, spec.model), ref.units, ref.seed)
            for text, ref in refs.items()
        }
        sampled = sum(tap.units for tap in taps.values() if isinstance(tap.units, int))
        if sampled > MAX_SAMPLED_UNITS_PER_IMAGE:
            raise TooLargeError(
                f"That samples {sampled:,} units of each image, over the limit of "
                f"{MAX_SAMPLED_UNITS_PER_IMAGE:,}. Ask for fewer layers or units, or for `all`."
            )
        return taps

    def in_order(self, taps: Iterable[Tap]) -> tuple[LayerInfo, ...]:
        asked = {tap.layer for tap in taps}
        return tuple(self._info(layer) for layer in self.layers if layer in asked)

    def _info(self, layer: Layer) -> LayerInfo:
        """A layer that is not a default one gets a depth between its neighbours'."""
        steps = [-1, *(self.positions[default.name] for default in self.defaults)]
        rank = np.interp(self.positions[layer.name], steps, range(len(steps)))
        return LayerInfo(**layer.model_dump(), depth=rank / len(self.defaults))
