"""The kinds of array that pass between packages, and that users give."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from howdeep_proto.errors import InputError

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]


def raw_bytes(values: Floats) -> memoryview:
    """Little-endian and row by row. No copy, if the array is laid out so."""
    return np.ascontiguousarray(values, "<f4").reshape(-1).view(np.uint8).data


def as_array(values: Any, what: str) -> NDArray[Any]:
    """Also a torch tensor on any device, without importing torch. `what` starts a sentence."""
    try:
        if hasattr(values, "detach"):
            values = (values.float() if values.is_floating_point() else values).detach().cpu()
        return np.asarray(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what} is no array ({error}). Give a NumPy array.") from error
