"""From a model's name to its network. A name is never taken for a path or an address."""

import hashlib
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from howdeep_extractor.models import chains, own_models
from howdeep_extractor.models.networks import PIXELS, Network, zoo_versions
from howdeep_extractor.models.outline import Layer, Outline
from howdeep_proto import __version__
from howdeep_proto.contract.features import ModelSummary
from howdeep_proto.files.outputs import new_file
from howdeep_proto.options.features import InputFormat

_PUBLISHED = {
    "vgg16": "timm/vgg16.tv_in1k/model.safetensors",
    "vgg19": "timm/vgg19.tv_in1k/model.safetensors",
    "alexnet": "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth",
}
_UNTRAINED = re.compile(r"untrained:(?P<architecture>.+?)(:(?P<seed>[0-9]{1,9}))?")


def find_network(name: str, home: Path) -> Network:
    if record := own_models.find(name, home):
        outline = find_outline(record.architecture, home, record.classes)
        file = own_models.weights_path(name, home)
        return Network(name, record.architecture, outline, home, file, record.classes)
    if untrained := _UNTRAINED.fullmatch(name):
        architecture, seed = untrained["architecture"], int(untrained["seed"] or 0)
        if record := own_models.find(architecture, home):
            architecture = record.architecture
        return Network(name, architecture, find_outline(architecture, home), home, seed=seed)
    return Network(name, name, find_outline(name, home), home)


@lru_cache(maxsize=64)
def find_outline(architecture: str, home: Path, classes: int | None = None) -> Outline:
    if architecture == PIXELS:
        plain = InputFormat(mean=(0, 0, 0), std=(1, 1, 1))
        return Outline(input=plain, layers=(Layer(name=PIXELS, shape=(3, 224, 224)),))
    if architecture in chains.CHAINS:
        layers = tuple(
            Layer(name=step.name, shape=step.output(shape))
            for step, shape in chains.with_inputs(chains.CHAINS[architecture])
            if not isinstance(step, chains.Pool)
        )
        return Outline(layers=layers, weights_at=_PUBLISHED[architecture])
    # Kept on disk, so that later runs need not import torch at all.
    key = f"{architecture!r} {classes} {zoo_versions()} {__version__}"
    path = home / "outlines" / f"{hashlib.sha256(key.encode()).hexdigest()}.json"
    with suppress(OSError, ValueError):
        return Outline.model_validate_json(path.read_bytes())
    from howdeep_extractor.models import zoo

    outline = zoo.outline(architecture, classes, also_known=[m.name for m in list_models(home)])
    with suppress(OSError), new_file(path) as draft:
        draft.write_text(outline.model_dump_json())
    return outline


def list_models(home: Path, everything: bool = False) -> list[ModelSummary]:
    """The paper's models, the pixel control and the user's own; or timm's and torchvision's too."""
    sources = _PUBLISHED | {PIXELS: "no weights"} | dict.fromkeys(own_models.names(home), "own")
    if everything:
        from howdeep_extractor.models import zoo

        sources |= {name: library for name, library in zoo.names().items() if name not in sources}
    return [ModelSummary(name=name, source=source) for name, source in sources.items()]
