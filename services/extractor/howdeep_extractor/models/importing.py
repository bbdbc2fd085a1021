"""Takes a user's weight file in as a named model, after checking that it fits."""

from pathlib import Path

import numpy as np

from howdeep_extractor.models import catalogue, chains, own_models, zoo
from howdeep_extractor.models.networks import PIXELS
from howdeep_extractor.models.weights import WeightFile
from howdeep_proto.errors import ConflictError, InputError


def check_name_is_free(name: str, home: Path) -> None:
    own_models.check_name(name)
    if name in own_models.names(home):
        raise ConflictError(
            f"You already have a model {name!r}. Choose another name, or run "
            f"`howdeep models remove {name}`."
        )
    if name == PIXELS or zoo.knows(name):
        raise ConflictError(f"{name!r} is the name of a published model. Choose another.")


def add_model(name: str, file: Path, like: str, home: Path) -> None:
    """`like` names a model of the same architecture and preprocessing."""
    check_name_is_free(name, home)
    architecture = catalogue.find_network(like, home).architecture
    if architecture == PIXELS:
        raise InputError("`pixels` has no weights. Name a network with --like.")
    # DataParallel and torch.compile prefix every key.
    weights = {
        key.removeprefix("_orig_mod.").removeprefix("module."): array
        for key, array in WeightFile(file).items()
    }
    if spoilt := [key for key, array in weights.items() if not np.isfinite(array).all()]:
        raise InputError(f"The weights' {spoilt[0]!r} is not finite. Use an earlier checkpoint.")
    classes = None
    if chain := chains.CHAINS.get(architecture):
        keys = chains.stored_keys(chain, {key: array.shape for key, array in weights.items()})
        weights = {name: weights[key] for name, key in keys.items()}
    else:
        architecture = zoo.full_name(architecture)
        classifier = zoo.classifier_keys(architecture)
        classes = next((len(weights[key]) for key in classifier if key in weights), 0)
        zoo.with_weights(architecture, classes, weights)
    record = own_models.Record(architecture=architecture, classes=classes)
    own_models.save(name, home, record, weights, fingerprints=[])
