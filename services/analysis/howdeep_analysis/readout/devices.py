"""Where a readout is fitted. On the CPU, NumPy is as fast as torch and far quicker to import."""

from collections.abc import Callable
from functools import cache
from typing import TypeVar

import numpy as np

from howdeep_analysis.readout.feature_matrix import Array
from howdeep_proto.arrays import Floats
from howdeep_proto.errors import MissingDependencyError, is_out_of_memory
from howdeep_proto.progress import log

Result = TypeVar("Result")

# A smaller problem takes less time on the CPU than a GPU needs to start its many small steps.
_LEAST_VALUES_FOR_A_GPU = 2**25


def fitted_on(device: str, features: Floats, fit: Callable[[Array], Result]) -> Result:
    """`fit` of the features on `device`: `cpu`, `cuda`, `cuda:N`, or `auto`. `mps` means the CPU.

    So does a GPU that is full: an extractor or a colleague may be using it.
    """
    try:
        if gpu := _gpu_for(device, features.size):
            import torch

            torch.backends.cuda.matmul.allow_tf32 = False
            return fit(torch.from_numpy(features).to(gpu))
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        log.warning("The GPU is out of memory, so this readout is fitted on the CPU.")
    return fit(features)


def _gpu_for(device: str, values: int) -> str | None:
    if device in ("cpu", "mps") or (device == "auto" and values < _LEAST_VALUES_FOR_A_GPU):
        return None
    import torch

    if device == "auto":
        return "cuda" if torch.cuda.is_available() and not _fault_of("cuda") else None
    if (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise MissingDependencyError(
            f"There is no device {device!r} to fit the readout on. Set HOWDEEP_DEVICE=auto."
        )
    if fault := _fault_of(device):
        raise MissingDependencyError(f"{device} {fault}. Set HOWDEEP_DEVICE=cpu.")
    return device


@cache
def _fault_of(gpu: str) -> str | None:
    """torch finds old GPUs for which it has no kernels."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = False
    values = np.random.default_rng(0).standard_normal((64, 256), np.float32)
    try:
        there = torch.from_numpy(values).to(gpu).clip(min=-1)
        found, expected = (there @ there.T).cpu().numpy(), values.clip(-1) @ values.clip(-1).T
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise  # No verdict, so none is remembered.
        fault = f"does not run ({str(error).splitlines()[0]})"
    else:
        if np.allclose(found, expected, rtol=1e-5, atol=1e-3):
            return None
        fault = "does not give the CPU's numbers"
    log.warning("%s %s, so it fits no readouts.", gpu, fault)
    return fault
