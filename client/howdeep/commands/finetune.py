from pathlib import Path
from typing import Annotated

from howdeep.commands.flags import Flattened
from howdeep.commands.terminal import show_progress, stdout
from howdeep_proto.images.folders import scan_folder
from howdeep_proto.options.finetune import FinetuneOptions
from howdeep_proto.settings import Settings


def finetune(
    train: Path, /, *, name: str, options: Annotated[FinetuneOptions | None, Flattened] = None
) -> None:
    """Train a network on two classes. After an interruption, the same command resumes.

    Parameters
    ----------
    train
        A folder with one sub-folder per class. It must not hold your stimuli.
    name
        What --model will call the result.
    """
    from howdeep_extractor.finetune import finetuning, training

    with show_progress() as progress:
        images, options = scan_folder(train).images, options or FinetuneOptions()
        history = finetuning.finetune(images, name, options, Settings(), progress)
    best = training.best_epoch(history)
    accuracy = history[best - 1].validation_accuracy
    if accuracy <= 0.6:
        stdout.print(
            "It learned little: chance is 0.5. Try more images or another --learning-rate."
        )
    stdout.print(
        f"Saved epoch {best} of {len(history)}, with a balanced validation accuracy of "
        f"{accuracy:.3f}. Use it with --model {name}"
    )
