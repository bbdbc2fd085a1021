"""The training loop: balanced loss, early stopping, and a checkpoint after each epoch."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from howdeep_extractor.models.networks import Trainable
from howdeep_proto.arrays import Flags, Indices
from howdeep_proto.errors import InputError, is_out_of_memory
from howdeep_proto.files.outputs import new_file
from howdeep_proto.images.pixels import Pixels
from howdeep_proto.message import Message
from howdeep_proto.options.finetune import FinetuneOptions
from howdeep_proto.parallel import map_in_threads
from howdeep_proto.progress import Progress, log

_KEPT_INPUT_BYTES = 2**31
_HEAD_RATE_FACTOR = 100


class Epoch(Message):
    training_loss: float
    validation_loss: float
    validation_accuracy: float
    """The mean of the two classes' accuracies."""


class Examples:
    """The inputs of a network's trainable part, kept in memory as far as they fit."""

    def __init__(self, load: Callable[[int], Pixels], model: Trainable, device: str) -> None:
        self._load, self._front, self._device = load, model.front.to(device), device
        self._kept: dict[int, Tensor] = {}

    def __getitem__(self, indices: Sequence[int]) -> Tensor:
        fresh = {}
        if missing := [index for index in indices if index not in self._kept]:
            pixels = torch.from_numpy(np.stack(map_in_threads(self._load, missing)))
            with torch.no_grad():
                outputs = self._front(pixels.to(self._device))
            fresh = dict(zip(missing, outputs.cpu(), strict=True))  # The device needs its memory.
            if len(self._kept) * outputs[0].nbytes < _KEPT_INPUT_BYTES:
                self._kept |= fresh
        inputs = [fresh[i] if i in fresh else self._kept[i] for i in indices]
        return torch.stack(inputs).to(self._device)


def train(
    model: Trainable,
    load: Callable[[int], Pixels],
    answers: Indices,
    held_out: Flags,
    options: FinetuneOptions,
    device: str,
    checkpoint: Path,
    progress: Progress,
) -> list[Epoch]:
    """Leaves `model` with the weights of the epoch that had the lowest validation loss."""
    torch.backends.cudnn.deterministic = True  # So that a seed, and a resumed run, repeat.
    examples, back = Examples(load, model, device), model.back.to(device)
    trained = {name: weight for name, weight in back.named_parameters() if weight.requires_grad}
    body = [weight for weight in trained.values() if not any(weight is it for it in model.head)]
    head: dict[str, Any] = {"params": model.head, "lr": _HEAD_RATE_FACTOR * options.learning_rate}
    optimiser = torch.optim.AdamW([{"params": body}, head], options.learning_rate, fused=True)
    labels = torch.tensor(answers, device=device).long()

    at_once = options.batch_size

    def run_part(part: list[int], weights: Tensor, scale: float | None) -> tuple[float, Tensor]:
        """A function of its own, so that a part that fails leaves no activations behind."""
        with torch.set_grad_enabled(scale is not None):
            logits, truth = back(examples[part]), labels[part]
            loss = cross_entropy(logits, truth, weights, reduction="sum")
        if scale is not None:
            (loss * scale).backward()
        return loss.item(), truth[logits.argmax(1) == truth].bincount(minlength=2)

    def run_batch(batch: Indices, weights: Tensor, scale: float | None) -> tuple[float, Tensor]:
        """The loss, and how many of each class are right. With a `scale`, also the gradient.

        A batch that does not fit in memory goes through in parts, whose gradients add up.
        """
        nonlocal at_once
        while True:
            optimiser.zero_grad()
            loss_sum, right = 0.0, torch.zeros_like(weights)
            try:
                for start in range(0, len(batch), at_once):
                    part = batch[start : start + at_once].tolist()
                    loss, right_in_part = run_part(part, weights, scale)
                    loss_sum, right = loss_sum + loss, right + right_in_part
                return loss_sum, right
            except (MemoryError, RuntimeError) as error:
                if at_once == 1 or not is_out_of_memory(error):
                    raise
                at_once //= 2

    def run_epoch(stage: str, indices: Indices, learn: bool) -> tuple[float, float]:
        """The loss and the accuracy, with both classes counting alike."""
        sizes = labels[indices].bincount()
        scale = len(indices) / options.batch_size if learn else None
        loss_sum, right = 0.0, torch.zeros(2, device=device)
        for start in range(0, len(indices), options.batch_size):
            batch = indices[start : start + options.batch_size]
            loss, right_in_batch = run_batch(batch, 0.5 / sizes, scale)
            if learn:
                optimiser.step()
            loss_sum, right = loss_sum + loss, right + right_in_batch
            progress(stage, start + len(batch), len(indices))
        if not np.isfinite(loss_sum):
            raise InputError("The loss is not finite. Lower --learning-rate.")
        return loss_sum, (right / sizes).mean().item()

    history: list[Epoch] = []
    best: dict[str, Tensor] = {}
    if checkpoint.exists():
        saved: dict[str, Any] = torch.load(checkpoint, "cpu", weights_only=True)
        back.load_state_dict(saved["weights"], strict=False)
        optimiser.load_state_dict(saved["optimiser"])
        history, best = [Epoch(**epoch) for epoch in saved["history"]], saved["best"]
        log.info("Resuming after epoch %d.", len(history))
    while len(history) < options.epochs and len(history) - best_epoch(history) < options.patience:
        number = len(history) + 1
        order = np.random.default_rng([options.seed, number]).permutation(np.flatnonzero(~held_out))
        fit_loss, _ = run_epoch("Training", order, learn=True)
        loss, accuracy = run_epoch("Validation", np.flatnonzero(held_out), learn=False)
        epoch = Epoch(training_loss=fit_loss, validation_loss=loss, validation_accuracy=accuracy)
        history.append(epoch)
        if best_epoch(history) == number:
            best = {name: weight.detach().to("cpu", copy=True) for name, weight in trained.items()}
        with new_file(checkpoint) as draft:
            state = {"weights": trained, "best": best, "optimiser": optimiser.state_dict()}
            torch.save(state | {"history": [epoch.model_dump() for epoch in history]}, draft)
        log.info("Epoch %d: validation loss %.3f, balanced accuracy %.3f", number, loss, accuracy)
    back.load_state_dict(best, strict=False)
    return history


def best_epoch(history: Sequence[Epoch]) -> int:
    """Counted from 1; 0 before the first."""
    return 1 + int(np.argmin([epoch.validation_loss for epoch in history])) if history else 0
