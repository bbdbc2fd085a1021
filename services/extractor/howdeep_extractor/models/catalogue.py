"""From a model's name to its network. A name is never taken for a path or an address."""

import re
from functools import lru_cache
from pathlib import Path

from howdeep_extractor.models import own_models
from howdeep_extractor.models.architectures import BUILT_IN, ZooArchitecture
from howdeep_extractor.models.networks import Architecture, Network
from howdeep_extractor.models.outline import Outline
from howdeep_proto.contract.features import ModelSummary

_UNTRAINED = re.compile(r"untrained:(?P<model>.+?)(:(?P<seed>[0-9]{1,9}))?")


def find_network(name: str, home: Path, size: int | None = None) -> Network:
    if record := own_models.find(name, home):
        own_file = own_models.weights_path(name, home)
        outlined = _outlined(record.architecture, home, size, record.classes)
        return Network(name, *outlined, home, own_file)
    if untrained := _UNTRAINED.fullmatch(name):
        record = own_models.find(untrained["model"], home)
        architecture = record.architecture if record else untrained["model"]
        seed = int(untrained["seed"] or 0)
        return Network(name, *_outlined(architecture, home, size), home, seed=seed)
    return Network(name, *_outlined(name, home, size), home)


@lru_cache(maxsize=64)
def _outlined(
    name: str, home: Path, size: int | None = None, classes: int | None = None
) -> tuple[Architecture, Outline]:
    architecture = BUILT_IN.get(name) or ZooArchitecture(name, classes)
    return architecture, architecture.outline(home, size)


def list_models(home: Path, everything: bool = False) -> list[ModelSummary]:
    """The paper's models, the controls and the user's own; or timm's and torchvision's too."""
    sources = {name: Network(name, *_outlined(name, home), home).source for name in BUILT_IN}
    sources |= dict.fromkeys(own_models.names(home), "own")
    if everything:
        from howdeep_extractor.models import zoo_names

        sources |= {name: it for name, it in zoo_names.names().items() if name not in sources}
    return [ModelSummary(name=name, source=source) for name, source in sources.items()]
