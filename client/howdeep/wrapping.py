"""`howdeep.wrap`: a torch module in place of a model's name."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from PIL import Image

from howdeep_proto.errors import InputError
from howdeep_proto.message import split_names


@dataclass(frozen=True, eq=False)
class WrappedModel:
    name: str
    module: Any = field(repr=False)
    layers: tuple[str, ...]
    preprocess: Callable[[Image.Image], Any] = field(repr=False)


def wrap(
    module: Any,
    layers: str | Sequence[str] = (),
    preprocess: Callable[[Image.Image], Any] | None = None,
    *,
    name: str | None = None,
) -> WrappedModel:
    """Makes a torch module usable wherever Python takes a model's name.

    `layers` are names from `module.named_modules()`; one that runs several times gives a layer per
    call. `preprocess` turns an RGB PIL image into a tensor. `name` is what results call the model.
    """
    torch = sys.modules.get("torch")  # Whoever has a module has imported it.
    if torch is None or not isinstance(module, torch.nn.Module):
        raise InputError(f"Can't wrap a {type(module).__name__}. Give a torch.nn.Module.")
    names = split_names(layers)
    if not isinstance(names, tuple) or not names or not isinstance(names[0], str):
        children = [child for child, _ in module.named_children()]
        raise InputError(f"Give `layers` as names of its modules, such as {children[:5]}.")
    if not callable(preprocess):
        raise InputError("Give `preprocess`: a function that turns a PIL image into a tensor.")
    name = type(module).__name__ if name is None else name
    if not isinstance(name, str) or split_names(name) != (name,):
        raise InputError(f"{name!r} can't name a model. Give text without commas.")
    return WrappedModel(name, module, names, preprocess)
