"""Picks the engine for a network."""

from functools import partial

from howdeep_extractor.engines.devices import UntrustedDevices, checked_engine, each_device
from howdeep_extractor.engines.engine import Engine, PixelEngine
from howdeep_extractor.engines.fused_engine import FusedEngine
from howdeep_extractor.engines.gabor_engine import GaborEngine
from howdeep_extractor.models.architectures import ChainArchitecture, GaborControl, PixelControl
from howdeep_extractor.models.networks import Network
from howdeep_proto.errors import InputError
from howdeep_proto.settings import Settings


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
    open_on = partial(_open_on, network, settings, other_modules)
    if device == "cpu":
        return open_on("cpu")
    try:
        return checked_engine(network, settings, each_device(device), open_on)
    except UntrustedDevices as faults:
        engine = open_on("cpu")
        engine.note = f"the CPU serves because {faults}"
        return engine


def _open_on(network: Network, settings: Settings, other_modules: bool, device: str) -> Engine:
    asked, note = settings.engine, None
    if asked == "onnx" or (asked == "auto" and device == "cpu"):
        if isinstance(network.architecture, ChainArchitecture) and asked == "auto":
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

    engine = TorchEngine(network, device)
    engine.note = note
    return engine
