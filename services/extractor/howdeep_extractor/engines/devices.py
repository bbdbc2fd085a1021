"""Finds the devices, checks a network's numbers on each, and makes several work as one."""

import ctypes
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from howdeep_extractor.engines.engine import Engine
from howdeep_extractor.engines.probes import TOLERANCES, check_images, worst_error
from howdeep_extractor.models.networks import Network
from howdeep_proto.arrays import Floats
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.errors import MissingDependencyError, UnavailableError, is_out_of_memory
from howdeep_proto.images.pixels import Pixels
from howdeep_proto.progress import log
from howdeep_proto.settings import Settings

_in_use: set[str] = set()


class UntrustedDevices(Exception):
    """No device passed its check, and the CPU may stand in."""


def find_device(asked: str) -> str:
    """`cpu`, `mps`, `cuda` or `cuda:N`. A device that was asked for and is absent is an error."""
    if asked == "cpu" or (asked == "auto" and not _may_have_gpu()):
        return "cpu"
    import torch

    present = ["cuda", *each_device("cuda")] if torch.cuda.is_available() else []
    present += ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if asked != "auto" and asked not in present:
        raise MissingDependencyError(
            f"The device {asked!r} is absent; torch finds {', '.join(present)}. "
            "Check the driver, or unset HOWDEEP_DEVICE."
        )
    return present[0] if asked == "auto" else asked


def each_device(device: str) -> list[str]:
    """`cuda` stands for every GPU."""
    import torch

    if device != "cuda":
        return [device]
    return [f"cuda:{index}" for index in range(torch.cuda.device_count())]


def _may_have_gpu() -> bool:
    """Spares a machine without NVIDIA's driver the seconds that importing torch takes."""
    try:
        return sys.platform != "linux" or bool(ctypes.CDLL("libcuda.so.1"))
    except OSError:
        return False


def is_alive(device: str) -> bool:
    """Most CUDA errors are sticky: after one, the process can never use that GPU again."""
    import torch

    try:
        return bool(torch.ones(1, device=device).item())
    except RuntimeError as error:
        return is_out_of_memory(error)


def dead_devices() -> list[str]:
    """Of those that passed a check in this process. MPS takes work from one thread only."""
    return [device for device in sorted(_in_use - {"mps"}) if not is_alive(device)]


def checked_engine(
    network: Network, settings: Settings, devices: list[str], open_on: Callable[[str], Engine]
) -> Engine:
    """The float32 engines of `open_on` that give the CPU's numbers, at the precision they earn."""
    from howdeep_extractor.engines.torch_engine import TorchEngine

    pixels = check_images(network.outline.input.size)
    taps = [Tap.of(layer, 4096, 0) for layer in network.outline.defaults]
    expected = TorchEngine(network, "cpu").run(pixels, taps)

    def error_of(engine: Engine) -> float:
        found = engine.run(pixels, taps)
        return max(
            worst_error([rows[image] for rows in found], [rows[image] for rows in expected])
            for image in range(len(pixels))
        )

    def try_device(device: str) -> Engine | str:
        """The engine, or what is wrong."""
        try:
            error = error_of(engine := open_on(device))
        except Exception as failure:  # A missing kernel has no type of its own.
            if is_out_of_memory(failure) and settings.device != "auto":
                raise UnavailableError(f"{device} has no room for {network.name}.") from failure
            reason = str(failure).partition("\n")[0].rstrip(".")
            return f"{network.name} does not run on {device} ({reason})"
        if error > TOLERANCES["float32"]:
            return f"{network.name} on {device} is off by {error:.1e} from the CPU"
        _in_use.add(device)
        return engine

    with ThreadPoolExecutor(len(devices)) as threads:
        tried = list(threads.map(try_device, devices))
    engines = [it for it in tried if isinstance(it, Engine)]
    if faults := "; ".join(it for it in tried if isinstance(it, str)):
        if settings.device != "auto":
            raise MissingDependencyError(f"{faults}. Choose another HOWDEEP_DEVICE.")
        log.warning("%s. Using %s.", faults, "the other GPUs" if engines else "the CPU")
        if not engines:
            raise UntrustedDevices(faults)
    if settings.precision != "float32" and all(engine.can_halve for engine in engines):
        _try_float16(engines, error_of, is_asked=settings.precision == "float16")
    return AllDevices(engines)


def _try_float16(
    engines: list[Engine], error_of: Callable[[Engine], float], is_asked: bool
) -> None:
    """All devices get one precision, so that it does not matter which takes an image."""
    for engine in engines:
        engine.precision = "float16"
    error = float("inf")
    with suppress(RuntimeError):  # Some operations have no float16.
        error = max(map(error_of, engines))
    if error > TOLERANCES["float16"]:
        for engine in engines:
            engine.note = f"float16 is off by {error:.1e} on this network"
            engine.precision = "float16" if is_asked else "float32"
        if is_asked:
            log.warning("%s. Unset HOWDEEP_PRECISION.", engines[0].note)


class AllDevices(Engine):
    """Engines for one network. Each batch goes to the least busy."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        first = engines[0]
        self.name, self.device, self.precision = first.name, first.device, first.precision
        self.note, self.batch_size, self.granule = first.note, first.batch_size, first.granule
        self.lanes = sum(engine.lanes for engine in engines)
        self._batches_on, self._lock = dict.fromkeys(engines, 0), threading.Lock()
        # Each thread that uses a GPU keeps its own stream, plans and cached memory there.
        self._threads = {it: ThreadPoolExecutor(it.lanes, "howdeep-device") for it in engines}

    def run(self, pixels: Pixels, taps: Sequence[Tap]) -> list[Floats]:
        with self._lock:
            engine = min(self._batches_on, key=self._batches_on.__getitem__)
            self._batches_on[engine] += 1
        try:
            return self._threads[engine].submit(engine.run, pixels, taps).result()
        except Exception as error:
            if not is_alive(engine.device):
                raise UnavailableError(f"{engine.device} has failed. Restart howdeep.") from error
            raise
        finally:
            with self._lock:
                self._batches_on[engine] -= 1
