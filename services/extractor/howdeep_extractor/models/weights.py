"""Weight files: fetching, hashing and reading them. Nothing here unpickles code."""

import argparse
import errno
import hashlib
import logging
import os
import re
import urllib.error
from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from howdeep_proto.errors import InputError, MissingDependencyError
from howdeep_proto.files.memo import Memo, key_of

log = logging.getLogger("howdeep")

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

Array = np.ndarray[Any, Any]
Weights = Mapping[str, Array]

# Some names end in a count of epochs, as in `-300e.pth`, which torch's pattern takes for a hash.
_STATED_HASH = re.compile(r"-([0-9a-f]{8,})\.")
_OLDER_HUB_FILE = "pytorch_model.bin"
_WRAPPERS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network")


@cache
def fetch(location: str) -> Path:
    """Published weights, from the libraries' own caches. Only a missing file uses the network."""
    try:
        return _from_url(location) if "://" in location else _from_hub(*location.rsplit("/", 1))
    except Exception as error:  # Each client has errors of its own for each way to fail.
        cause, remedy = _diagnosis(error)
        raise MissingDependencyError(
            f"Can't download the weights {location}: {cause}. {remedy}, or fetch the file "
            "elsewhere and register it with `howdeep models add`."
        ) from error


def _diagnosis(error: BaseException) -> tuple[str, str]:
    """The cause and its remedy. Hugging Face's client reports some refusals as a lost network."""
    replies = [getattr(it, "response", it) for it in (error, error.__cause__)]
    statuses = {getattr(reply, name, None) for reply in replies for name in ("status_code", "code")}
    if statuses & {404, 410}:
        return "the server has no such file", "Choose other weights"
    if statuses & {401, 403}:
        return "the server refuses access", "If they have a licence, accept it and set HF_TOKEN"
    if "invalid hash" in str(error):
        return "the file does not have the hash in its name", "Try again"
    if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS):
        return f"they can't be stored ({error})", "Make room, set HF_HOME and TORCH_HOME"
    return f"no good answer came ({type(error).__name__})", "Check the network"


def _from_hub(repository: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    cached = try_to_load_from_cache(repository, file)
    if cached is not None and not isinstance(cached, str):  # The cache knows that there is none.
        cached = try_to_load_from_cache(repository, _OLDER_HUB_FILE)
    if isinstance(cached, str):
        return Path(cached)
    log.info("Downloading the weights %s from Hugging Face, once.", repository)
    try:
        return Path(hf_hub_download(repository, file))
    except RemoteEntryNotFoundError:
        return Path(hf_hub_download(repository, _OLDER_HUB_FILE))


def _from_url(url: str) -> Path:
    from torch import hub

    path = Path(hub.get_dir(), "checkpoints", url.rpartition("/")[2])
    if not path.exists():
        log.info("Downloading the weights %s, once.", url)
        path.parent.mkdir(parents=True, exist_ok=True)
        stated_hash = _STATED_HASH.search(path.name)
        try:
            hub.download_url_to_file(url, str(path), stated_hash[1] if stated_hash else None)
        except urllib.error.HTTPError as refusal:
            refusal.close()  # It holds the connection, which torch leaves open.
            raise
    return path


def file_sha256(path: Path, home: Path) -> str:
    """Remembered while the file is untouched: hashing VGG16 takes longer than a cached run."""
    status = path.stat()
    return _sha256_of_version(path, home, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(maxsize=64)
def _sha256_of_version(path: Path, home: Path, *size_and_times: int) -> str:
    memo, key = Memo(home / "hashes"), key_of(str(path.resolve()), *size_and_times)
    if (digest := memo.get(key)) is None:
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        memo.put(key, digest)
    return str(digest)


class WeightFile(Weights):
    """The tensors of a safetensors file or a torch state dict, each read when it is asked for."""

    def __init__(self, path: Path) -> None:
        self._unreadable = (
            f"{path.name!r} is damaged, or is neither safetensors nor a plain state dict. "
            "Fetch it again, or save it with `torch.save(model.state_dict(), FILE)`."
        )
        if path.suffix.lower() == ".safetensors":
            self._open_safetensors(path)
        else:
            self._open_state_dict(path)

    def _open_safetensors(self, path: Path) -> None:
        try:
            file = safe_open(path, "numpy")
            slices = {key: file.get_slice(key) for key in file.keys()}  # noqa: SIM118
        except SafetensorError as error:
            raise InputError(self._unreadable) from error
        self.shapes = {key: tuple(part.get_shape()) for key, part in slices.items()}
        self._read: Callable[[str], Array] = file.get_tensor
        if any(part.get_dtype() == "BF16" for part in slices.values()):
            import ml_dtypes  # noqa: F401  (Teaches NumPy the type.)

    def _open_state_dict(self, path: Path) -> None:
        import torch

        try:
            # Training scripts save the weights beside their arguments and the optimiser's state.
            with torch.serialization.safe_globals([argparse.Namespace]):
                state = torch.load(path, "cpu", weights_only=True)
            while inner := [state[key] for key in _WRAPPERS if isinstance(state.get(key), Mapping)]:
                state = inner[0]
            self.shapes = {key: tuple(tensor.shape) for key, tensor in state.items()}
        except OSError:
            raise
        except Exception as error:  # The restricted unpickler raises nearly any type.
            raise InputError(self._unreadable) from error

        def read(key: str) -> Array:
            tensor = state[key].detach()
            return np.asarray(tensor.float() if tensor.is_floating_point() else tensor)

        self._read = read

    def __getitem__(self, key: str) -> Array:
        if key not in self.shapes:
            raise KeyError(key)
        array = self._read(key)
        return array if array.dtype.kind in "iub" else array.astype(np.float32, copy=False)

    def __iter__(self) -> Iterator[str]:
        return iter(self.shapes)

    def __len__(self) -> int:
        return len(self.shapes)
