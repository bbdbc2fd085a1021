"""The one place that imports ONNX Runtime and opens its sessions."""

import os
from collections.abc import Mapping
from typing import TypeAlias

from howdeep_proto.errors import MissingDependencyError

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, on import.

import onnxruntime as ort

Session: TypeAlias = ort.InferenceSession
RUNTIME = f"onnxruntime-{ort.__version__}"

_ARENA = ort.OrtMemoryInfo(
    "Cpu", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
)
# One arena for all sessions: each layer then reuses memory that is still in the CPU's cache.
ort.create_and_register_allocator(_ARENA, ort.OrtArenaCfg(0, -1, -1, -1))


def open_session(model: bytes, device: str, files: Mapping[str, bytes]) -> Session:
    """Tensors that the model marks as external are in `files`, by name. They are copied."""
    options = ort.SessionOptions()
    options.log_severity_level = 3
    # Each core runs a batch of its own, which beats sharing one batch: nobody waits or spins.
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.add_session_config_entry("session.use_device_allocator_for_initializers", "1")
    sizes = [len(data) for data in files.values()]
    options.add_external_initializers_from_files_in_memory([*files], [*files.values()], sizes)
    provider, settings = "CPUExecutionProvider", {}
    if device != "cpu":
        provider = "CUDAExecutionProvider"
        settings = {
            "device_id": device.partition(":")[2] or "0",
            "use_tf32": "0",
            "cudnn_conv_algo_search": "HEURISTIC",
        }
    session = Session(model, options, providers=[(provider, settings)])
    session.disable_fallback()
    # Without a working GPU it would run on the CPU and only log a line.
    if provider not in session.get_providers():
        raise MissingDependencyError(
            f"ONNX Runtime can't use {device}: it needs CUDA 13 and driver 580. "
            "Update the driver or set HOWDEEP_ENGINE=torch."
        )
    return session
