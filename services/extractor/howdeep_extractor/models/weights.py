"""Weight files: hashing and reading them. Nothing here unpickles code."""

import argparse
import hashlib
from collections.abc import Callable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open

from howdeep_proto.errors import InputError
from howdeep_proto.files.memo import Memo, key_of

Array = np.ndarray[Any, Any]
Weights = Mapping[str, Array]

_WRAPPERS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network")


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
