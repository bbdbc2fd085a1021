"""Where a readout is fitted. On the CPU, NumPy is as fast as torch and far quicker to import."""

from howdeep_analysis.readout.feature_matrix import Array
from howdeep_proto.arrays import Floats
from howdeep_proto.errors import MissingDependencyError

# A smaller problem takes less time on the CPU than a GPU needs to start its many small steps.
_LEAST_VALUES_FOR_A_GPU = 2**25


def placed(features: Floats, device: str) -> Array:
    """The features on `device`: `cpu`, `cuda`, `cuda:N`, or `auto`. `mps` means the CPU."""
    if device in ("cpu", "mps") or (device == "auto" and features.size < _LEAST_VALUES_FOR_A_GPU):
        return features
    import torch

    if device == "auto":
        # An extractor or a colleague may be using the same GPU.
        has_room = torch.cuda.is_available() and torch.cuda.mem_get_info()[0] > 3 * features.nbytes
        return torch.from_numpy(features).cuda() if has_room else features
    if (torch.device(device).index or 0) >= torch.cuda.device_count():
        raise MissingDependencyError(
            f"There is no device {device!r} to fit the readout on. Set HOWDEEP_DEVICE=auto."
        )
    return torch.from_numpy(features).to(device)
