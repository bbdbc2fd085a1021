"""Takes a user's weight file in as a named model, after checking that it fits."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from howdeep_extractor.models import catalogue, own_models, zoo_names
from howdeep_extractor.models.architectures import BUILT_IN
from howdeep_extractor.models.weights import WeightFile, Weights
from howdeep_proto.errors import ConflictError, InputError

# DataParallel and torch.compile add these wherever they wrap, as in `features.module.0.weight`.
_PARALLEL_OR_COMPILED = re.compile(r"(?<![^.])(module|_orig_mod)\.")


def check_name_is_free(name: str, home: Path) -> None:
    own_models.check_new_name(name, home)
    if name in BUILT_IN or zoo_names.knows(name):
        raise ConflictError(f"{name!r} is the name of a published model. Choose another.")


def add_model(name: str, file: Path, like: str, home: Path) -> None:
    """`like` names a model of the same architecture and preprocessing."""
    check_name_is_free(name, home)
    architecture = catalogue.find_network(like, home).architecture
    weights = dict(WeightFile(file))
    if spoilt := [key for key, array in weights.items() if not np.isfinite(array).all()]:
        raise InputError(f"The weights' {spoilt[0]!r} is not finite. Use an earlier checkpoint.")
    refusals = []
    for unwrapped in _without_wrappers(weights):
        try:
            adopted = architecture.adopt(unwrapped)
        except InputError as refusal:
            refusals.append(refusal)
        else:
            return own_models.save(name, home, *adopted, fingerprints=[])
    raise refusals[0]


def _without_wrappers(weights: Weights) -> Iterator[Weights]:
    """The weights, and again without each prefix that all keys share, such as `model.`."""
    weights = {_PARALLEL_OR_COMPILED.sub("", key): array for key, array in weights.items()}
    yield weights
    while len({key.partition(".")[0] for key in weights}) == 1 and "." in min(weights):
        weights = {key.partition(".")[2]: array for key, array in weights.items()}
        yield weights
