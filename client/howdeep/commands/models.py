"""`howdeep models` and `howdeep layers`."""

from pathlib import Path

from cyclopts import App

from howdeep.commands.flags import ExtractorUrl
from howdeep.commands.terminal import print_table, show_progress, stdout
from howdeep.sources import open_source
from howdeep_proto.settings import Settings

app = App(name="models")


@app.command(name="list")
@app.default
def models(*, all: bool = False, extractor: ExtractorUrl = None) -> None:
    """List the models.

    Parameters
    ----------
    all
        Add every timm and torchvision classifier.
    """
    with open_source(extractor) as source:
        print_table(["model", "weights"], [(m.name, m.source) for m in source.models(all)])
    if not all:
        stdout.print(
            "\nAny timm or torchvision classifier works too, such as resnet50 (--all lists them)."
            "\nuntrained:MODEL and untrained:MODEL:SEED have random weights."
        )


@app.command
def add(name: str, weights: Path, /, *, like: str) -> None:
    """Give your own weights a name.

    Parameters
    ----------
    name
        What --model will call it.
    weights
        A .safetensors file, or a state dict saved by torch.
    like
        The model whose architecture and preprocessing they have, such as torchvision:resnet50.
    """
    from howdeep_extractor.models.importing import add_model

    add_model(name, weights, like, Settings().home)
    stdout.print(f"Added {name}. Use it with --model {name}")


@app.command
def remove(name: str, /) -> None:
    """Delete one of your own models.

    Parameters
    ----------
    name
        What --model calls it.
    """
    from howdeep_extractor.models import own_models

    own_models.remove(name, Settings().home)
    stdout.print(f"Removed {name}")


def layers(model: str, /, *, size: int | None = None, extractor: ExtractorUrl = None) -> None:
    """List a model's default layers, in the order in which they run.

    Parameters
    ----------
    model
        A name from `howdeep models`.
    size
        The side of the input in pixels, for models that allow another than their own.
    """
    with show_progress(), open_source(extractor) as source:
        info = source.describe(model, size=size)
    rows = [
        (it.name, " x ".join(map(str, it.shape)), f"{it.size:,}", f"{it.depth:.2f}")
        for it in info.layers
    ]
    print_table(["layer", "shape", "units", "depth"], rows)
    if info.weights:
        stdout.print(f"\nWeights: {info.weights}.")
