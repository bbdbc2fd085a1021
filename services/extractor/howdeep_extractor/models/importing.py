"""Takes a user's weight file in as a named model, after checking that it fits."""

from pathlib import Path

import numpy as np

from howdeep_extractor.models import catalogue, own_models, zoo
from howdeep_extractor.models.architectures import BUILT_IN
from howdeep_extractor.models.weights import WeightFile
from howdeep_proto.errors import ConflictError, InputError


def check_name_is_free(name: str, home: Path) -> None:
    own_models.check_new_name(name, home)
    if name in BUILT_IN or zoo.knows(name):
        raise ConflictError(f"{name!r} is the name of a published model. Choose another.")


def add_model(name: str, file: Path, like: str, home: Path) -> None:
    """`like` names a model of the same architecture and preprocessing."""
    check_name_is_free(name, home)
    architecture = catalogue.find_network(like, home).architecture
    # DataParallel and torch.compile prefix every key.
    weights = {
        key.removeprefix("_orig_mod.").removeprefix("module."): array
        for key, array in WeightFile(file).items()
    }
    if spoilt := [key for key, array in weights.items() if not np.isfinite(array).all()]:
        raise InputError(f"The weights' {spoilt[0]!r} is not finite. Use an earlier checkpoint.")
    own_models.save(name, home, *architecture.adopt(weights), fingerprints=[])
