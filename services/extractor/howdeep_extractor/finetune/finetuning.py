"""Fine-tunes a network on two classes and stores it as an own model."""

import hashlib
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from howdeep_extractor.engines.devices import (
    UntrustedDevices,
    checked_engine,
    each_device,
    find_device,
)
from howdeep_extractor.engines.torch_engine import TorchEngine
from howdeep_extractor.finetune.training import Epoch, best_epoch, train
from howdeep_extractor.models import catalogue, own_models
from howdeep_extractor.models.importing import check_name_is_free
from howdeep_extractor.models.networks import Network, Trainable
from howdeep_proto.arrays import Flags, Indices
from howdeep_proto.errors import InputError, OutOfMemoryError, is_out_of_memory
from howdeep_proto.files.caps import keep_under_cap, mark_used
from howdeep_proto.images.fingerprints import copy_groups, fingerprint
from howdeep_proto.images.folders import ImageFile, folder_labels
from howdeep_proto.images.pixels import Pixels, decoded, network_input
from howdeep_proto.limits import MAX_CHECKPOINT_BYTES
from howdeep_proto.options.finetune import FinetuneOptions
from howdeep_proto.parallel import map_in_threads
from howdeep_proto.progress import Progress, log
from howdeep_proto.settings import Settings
from howdeep_proto.task import DISTRACTOR, TARGET, Task


def finetune(
    images: Sequence[ImageFile],
    name: str,
    options: FinetuneOptions,
    settings: Settings,
    progress: Progress,
) -> list[Epoch]:
    """The same call after an interruption resumes from the last finished epoch."""
    home = settings.home
    check_name_is_free(name, home)
    labels = folder_labels(images)
    answers = Task.two_sided(labels, options.target).right_answers(labels)
    network = catalogue.find_network(options.model, home, options.size)
    model = _trainable(network, options.freeze, options.seed)
    device = _trusted_device(network, settings)
    fingerprints = map_in_threads(_fingerprint, images, progress, "Reading images")
    groups = copy_groups(fingerprints)
    held_out = validation_split(answers, groups, options.validation, options.seed)
    sizes = sum(~held_out), sum(held_out)
    log.info("Training on %d images, validating on %d, on %s.", *sizes, device)

    def load(index: int) -> Pixels:
        image = images[index]
        return network_input(image.read(), image.name, options, network.outline.input)

    # More epochs or more patience continue a run; any other change starts a new one.
    course = options.model_dump_json(exclude={"epochs", "patience"})
    run = repr((network.identity, course, [(image.label, image.sha256) for image in images]))
    checkpoint = home / "training" / name / f"{hashlib.sha256(run.encode()).hexdigest()}.pt"
    _drop_oldest_checkpoints(but=checkpoint)
    try:
        history = train(model, load, answers, held_out, options, device, checkpoint, progress)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise OutOfMemoryError(
            f"{device} has no room to train this. Free some memory, or --freeze a later layer."
        ) from error

    state = {key: tensor.cpu().numpy() for key, tensor in model.whole.state_dict().items()}
    record, weights = network.architecture.adopt(state)
    training = {
        "options": options.model_dump(),
        "start_weights_sha256": network.weights_sha256,
        "best_epoch": best_epoch(history),
        "epochs": [epoch.model_dump() for epoch in history],
    }
    seen = [*own_models.trained_on(options.model, home), *fingerprints]
    own_models.save(name, home, record.model_copy(update={"training": training}), weights, seen)
    shutil.rmtree(checkpoint.parent)
    return history


def _drop_oldest_checkpoints(but: Path) -> None:
    """Those under its own name first, and then those of other names."""
    for kept in (but, but.parent):
        mark_used(kept)
        keep_under_cap(kept.parent, MAX_CHECKPOINT_BYTES, added_bytes=MAX_CHECKPOINT_BYTES)


def _trusted_device(network: Network, settings: Settings) -> str:
    """One on which the network gives the CPU's numbers."""
    if (device := find_device(settings.device)) == "cpu":
        return device
    exact = settings.model_copy(update={"precision": "float32"})
    try:
        open_on = partial(TorchEngine, network)
        return checked_engine(network, exact, each_device(device)[:1], open_on).device
    except UntrustedDevices:
        return "cpu"


def _trainable(network: Network, freeze: str | None, seed: int) -> Trainable:
    """Everything stays in evaluation mode: no dropout, and batch norms keep their statistics."""
    if freeze:
        network.outline.layer(freeze, network.name)
    model = network.architecture.trainable(network, freeze, seed)
    for weight in model.head:
        weight.requires_grad_()
    if sum(weight.requires_grad for weight in model.back.parameters()) == len(model.head):
        raise InputError(f"--freeze {freeze} leaves no layer to train. Name an earlier one.")
    return model


def _fingerprint(image: ImageFile) -> str:
    with decoded(image.read(), image.name) as picture:
        return fingerprint(picture)


def validation_split(answers: Indices, groups: Indices, share: float, seed: int) -> Flags:
    """Which images are held out: `share` of each class. `groups` gives each one's first copy."""
    random, first_copies = np.random.default_rng(seed), np.unique(groups)
    held_out = np.zeros(len(groups), bool)
    for answer in (TARGET, DISTRACTOR):
        shuffled = random.permutation(first_copies[answers[first_copies] == answer])
        held_out |= np.isin(groups, shuffled[: max(1, round(share * len(shuffled)))])
    if any(set(answers[side]) != {TARGET, DISTRACTOR} for side in (held_out, ~held_out)):
        raise InputError("Fine-tuning needs at least two different images of each class. Add more.")
    return held_out
