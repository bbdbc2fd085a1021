"""Fine-tunes a network on two classes and stores it as an own model."""

import hashlib
import logging
import shutil
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from howdeep_extractor.engines.choice import find_device
from howdeep_extractor.engines.engine import CORES
from howdeep_extractor.finetune.trainable import prepare
from howdeep_extractor.finetune.training import Epoch, best_epoch, train
from howdeep_extractor.models import catalogue, own_models, zoo
from howdeep_extractor.models.chains import CHAINS
from howdeep_extractor.models.importing import check_name_is_free
from howdeep_extractor.models.networks import PIXELS
from howdeep_proto.errors import InputError, listing
from howdeep_proto.images.fingerprints import copy_groups, fingerprint
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.images.pixels import Pixels, decode, network_input
from howdeep_proto.options.finetune import FinetuneOptions
from howdeep_proto.progress import Progress
from howdeep_proto.settings import Settings
from howdeep_proto.task import Task

log = logging.getLogger("howdeep")


def finetune(
    images: Sequence[ImageFile],
    name: str,
    options: FinetuneOptions,
    settings: Settings,
    progress: Progress,
) -> list[Epoch]:
    """The same call after an interruption resumes from the last finished epoch."""
    home, device = settings.home, find_device(settings.device)
    check_name_is_free(name, home)
    if loose := [image.name for image in images if image.label is None]:
        raise InputError(f"No class for {listing(loose)}. Put each image in its class's folder.")
    targets = Task.of((image.label or "" for image in images), options.target).targets
    is_target = np.array([image.label in targets for image in images])
    network = catalogue.find_network(options.model, home)
    if network.architecture == PIXELS:
        raise InputError("`pixels` has nothing to train. Name a network with --model.")
    model = prepare(network, options.freeze, options.seed)

    fingerprints = []
    with ThreadPoolExecutor(CORES) as pool:
        for text in pool.map(lambda image: fingerprint(decode(image.read(), image.name)), images):
            fingerprints.append(text)
            progress("Reading images", len(fingerprints), len(images))
    held_out = validation_split(
        is_target, copy_groups(fingerprints), options.validation, options.seed
    )
    log.info(
        "Training on %d images, validating on %d, on %s.", sum(~held_out), sum(held_out), device
    )

    def load(index: int) -> Pixels:
        return network_input(
            images[index].read(), images[index].name, options, network.outline.input
        )

    # More epochs or more patience continue a run; any other change starts a new one.
    course = options.model_dump_json(exclude={"epochs", "patience"})
    run = repr((network.identity, course, [(image.label, image.sha256) for image in images]))
    checkpoint = home / "training" / name / f"{hashlib.sha256(run.encode()).hexdigest()}.pt"
    history = train(model, load, is_target, held_out, options, device, checkpoint, progress)

    is_chain = network.architecture in CHAINS
    record = own_models.Record(
        architecture=network.architecture if is_chain else zoo.full_name(network.architecture),
        classes=None if is_chain else 2,
        training={
            "options": options.model_dump(),
            "start_weights_sha256": network.weights_sha256,
            "best_epoch": best_epoch(history),
            "epochs": [epoch.model_dump() for epoch in history],
        },
    )
    weights = {key: tensor.cpu().numpy() for key, tensor in model.whole.state_dict().items()}
    seen = [*own_models.trained_on(options.model, home), *fingerprints]
    own_models.save(name, home, record, weights, seen)
    shutil.rmtree(checkpoint.parent)
    return history


def validation_split(
    is_target: NDArray[np.bool_], groups: NDArray[np.intp], share: float, seed: int
) -> NDArray[np.bool_]:
    """Which images are held out: `share` of each class, with copies on one side."""
    random, leaders = np.random.default_rng(seed), np.unique(groups)
    held_out = np.zeros(len(groups), bool)
    for side in (True, False):
        own = random.permutation(leaders[is_target[leaders] == side])
        held_out |= np.isin(groups, own[: max(1, round(share * len(own)))])
    if len(set(zip(is_target, held_out, strict=True))) < 4:
        raise InputError("Fine-tuning needs at least two different images of each class. Add more.")
    return held_out
