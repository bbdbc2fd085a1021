"""Finds the device and picks the engine for a network."""

import ctypes
import sys

from howdeep_extractor.engines.engine import Engine, PixelEngine
from howdeep_extractor.engines.fused_engine import FusedEngine
from howdeep_extractor.engines.gabor_engine import GaborEngine
from howdeep_extractor.models.architectures import ChainArchitecture, GaborControl, PixelControl
from howdeep_extractor.models.networks import Network
from howdeep_proto.errors import InputError, MissingDependencyError
from howdeep_proto.settings import Settings


def find_device(asked: str) -> str:
    """`cpu`, `mps`, `cuda` or `cuda:N`. A device that was asked for and is absent is an error."""
    if asked == "cpu" or (asked == "auto" and not _may_have_gpu()):
        return "cpu"
    import torch

    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = ["cuda", *gpus] if torch.cuda.is_available() else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if asked != "auto" and asked not in present:
        raise MissingDependencyError(
            f"The device {asked!r} is absent; torch finds {', '.join(present)}. "
            "Check the driver, or unset HOWDEEP_DEVICE."
        )
    return present[0] if asked == "auto" else asked


def _may_have_gpu() -> bool:
    """Spares a machine without NVIDIA's driver the seconds that importing torch takes."""
    try:
        return sys.platform != "linux" or bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


def check_settings(settings: Settings, device: str) -> None:
    if settings.engine == "onnx" and device == "mps":
        raise InputError("The onnx engine does not run on mps. Set HOWDEEP_DEVICE=cpu.")
    if settings.precision == "float16" and (settings.engine == "onnx" or "cuda" not in device):
        raise InputError("float16 needs the torch engine on CUDA. Unset HOWDEEP_PRECISION.")


def open_engine(network: Network, settings: Settings, device: str, other_modules: bool) -> Engine:
    """`other_modules` says that layers beyond the default ones will be read."""
    if isinstance(network.architecture, PixelControl):
        return PixelEngine()
    if isinstance(network.architecture, GaborControl):
        return GaborEngine()
    note = None
    if settings.engine == "onnx" or (settings.engine == "auto" and device == "cpu"):
        if isinstance(network.architecture, ChainArchitecture) and settings.engine == "auto":
            return FusedEngine(network.architecture.chain, network)
        from howdeep_extractor.engines.exported_engine import ExportedEngine
        from howdeep_extractor.engines.stored_graph import ExportError

        note = "torch serves because the ONNX graph holds only the default layers"
        if not other_modules:
            try:
                return ExportedEngine(network, device, settings.graphs_gb * 1e9)
            except ExportError as error:
                note = f"torch serves because {error}"
    from howdeep_extractor.engines.torch_engine import TorchEngine

    engine = TorchEngine(network, device, settings.precision)
    engine.note = note or engine.note
    return engine
