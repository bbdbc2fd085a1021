"""Settings of one machine, from `HOWDEEP_*` variables."""

import re
from pathlib import Path
from typing import Annotated, Literal

from platformdirs import user_data_path
from pydantic import AfterValidator, Field, SecretStr
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from howdeep_proto.message import Names

EngineName = Literal["auto", "onnx", "torch"]
PrecisionName = Literal["auto", "float32", "float16"]


def _known_device(name: str) -> str:
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]+)?", name):
        raise ValueError(f"give auto, cpu, cuda, cuda:N or mps, not {name!r}")
    return name


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="HOWDEEP_", env_ignore_empty=True, frozen=True)

    home: Annotated[Path, AfterValidator(Path.expanduser)] = user_data_path("howdeep", False)
    """Holds the cache, exported graphs, fitted readouts, jobs and own models."""
    device: Annotated[str, AfterValidator(_known_device)] = "auto"
    engine: EngineName = "auto"
    precision: PrecisionName = "auto"
    models_gb: float = Field(default=4, gt=0)
    """Memory for the networks that an extractor keeps loaded. VGG16 takes 1.1 GB."""

    redis_url: str | None = None
    cache_gb: float = Field(default=10, ge=0)
    """Cap of the embedded cache; 0 turns it off. 1 GB holds 3,800 images of VGG16."""
    graphs_gb: float = Field(default=10, ge=0)
    """Cap of the exported ONNX graphs. One takes about as much as its network's weights."""
    downloads_gb: float = Field(default=50, ge=0)
    """Once howdeep has downloaded this much of weights, it downloads no more."""
    readouts_gb: float = Field(default=2, ge=0)
    """Cap of the stored scores of layers and fingerprints of images."""
    uploads_gb: float = Field(default=100, gt=0)
    """Cap of the uploads that belong to no job yet. The new files of one job must fit."""

    api_key: SecretStr | None = None
    allowed_hosts: Annotated[Names, NoDecode] = ()
    """Names besides localhost under which a service may be addressed."""
    published_on: str | None = None
    """In howdeep's container image: the address of the host on which its port is published."""

    extractor_url: str | None = None
    database_url: SecretStr | None = None
    """Where the analysis service keeps its jobs; SQLite under `home` by default."""
