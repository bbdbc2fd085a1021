"""The checks of devices, on simulated ones: the CPU with a fault added."""

import threading
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch

from benchmarks.harness.photos import write_photos
from benchmarks.harness.sleeping import SleepingEngine
from howdeep_extractor import extractor
from howdeep_extractor.engines import choice, devices
from howdeep_extractor.engines.probes import check_images, probe_images, worst_error
from howdeep_extractor.engines.torch_engine import TorchEngine
from howdeep_extractor.models.catalogue import find_network
from howdeep_proto.contract.sampling import Tap
from howdeep_proto.errors import MissingDependencyError, UnavailableError
from howdeep_proto.images.folders import scan_folder
from howdeep_proto.options.features import FeatureSpec
from howdeep_proto.settings import Settings


class Simulated(TorchEngine):
    """`fault` gets the precision and the rows of each tap, and may change them or raise."""

    def __init__(self, network, name, fault):
        super().__init__(network, "cpu")
        self.name, self.fault, self.can_halve = name, fault, name != "cpu"

    def run(self, pixels, taps):
        precision, self.precision = self.precision, "float32"
        found, self.precision = super().run(pixels, taps), precision
        for rows in found:
            self.fault(precision, rows)
        return found


def sound(precision, rows):
    pass


def slightly_wrong(precision, rows):
    rows *= 1.001


def without_kernels(precision, rows):
    raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore")


def halved_photographs_wrong(precision, rows):
    if precision == "float16":
        rows[1] *= 1.01


@pytest.fixture
def open_on(home, monkeypatch):
    def open_on(*faults, **settings):
        by_name = {f"cuda:{index}": fault for index, fault in enumerate(faults)}
        monkeypatch.setattr(devices, "_in_use", set())
        monkeypatch.setattr(choice, "each_device", lambda device: [*by_name])
        monkeypatch.setattr(
            choice,
            "_open_on",
            lambda network, _, __, name: Simulated(network, name, by_name.get(name, sound)),
        )
        network = find_network("untrained:test_resnet", home, 64)
        return choice.open_engine(network, Settings(**settings), "cuda", False)

    return open_on


@pytest.mark.parametrize(
    ("fault", "cause"), [(slightly_wrong, "off by 1.0e-03"), (without_kernels, "no kernel image")]
)
def test_a_failing_device_gives_way_unless_it_was_asked_for(fault, cause, open_on, caplog):
    engine = open_on(fault)
    assert engine.name == "cpu" and cause in engine.note and "Using the CPU" in caplog.text
    engine = open_on(fault, sound, sound)
    assert (engine.name, engine.lanes) == ("cuda:1", 2)
    with pytest.raises(MissingDependencyError, match=cause):
        open_on(sound, fault, device="cuda")


def test_float16_must_pass_on_every_image_and_device(open_on):
    assert open_on(sound, sound).precision == "float16"
    assert open_on(sound, precision="float32").precision == "float32"
    engine = open_on(sound, halved_photographs_wrong)
    assert engine.precision == "float32" and "float16 is off by 1.0e-02" in engine.note
    assert all(it.precision == "float32" for it in engine._batches_on)


def test_float16_that_was_asked_for_says_how_far_it_is_off(open_on, caplog):
    engine = open_on(halved_photographs_wrong, precision="float16")
    assert engine.precision == "float16" and "float16 is off by 1.0e-02" in engine.note
    assert engine.note in caplog.text


def test_the_check_has_photographs_and_a_silhouette():
    noise, *photographs, silhouette = check_images(64)
    assert len(photographs) == 2 and noise.shape == (64, 64, 3)
    assert set(np.unique(silhouette)) == {0, 255}


def test_a_dead_device_is_told_from_a_full_one_and_fails_ready(monkeypatch):
    def failing(message):
        def fail(*given, **named):
            raise RuntimeError(message)

        return fail

    monkeypatch.setattr(devices, "_in_use", {"cuda"})
    service, gpu = extractor.Extractor(Settings(device="cpu", cache_gb=0)), SleepingEngine(0)
    monkeypatch.setattr(torch, "ones", failing("CUDA error: out of memory"))
    assert service.is_ready()
    gpu.run = failing("CUDA error: an illegal memory access was encountered")
    monkeypatch.setattr(torch, "ones", gpu.run)
    assert not service.is_ready()
    with pytest.raises(UnavailableError, match="cuda has failed"):
        devices.AllDevices([gpu]).run(None, [])


def test_one_job_uses_every_device(tmp_path, monkeypatch):
    gpus = [SleepingEngine(0.05) for _ in range(4)]
    for gpu in gpus:
        gpu.batch_size, gpu.lanes = 8, 2
    monkeypatch.setattr(extractor, "open_engine", lambda *given: devices.AllDevices(gpus))
    source = extractor.Extractor(Settings(home=tmp_path / "home", device="cpu", cache_gb=0))
    images = scan_folder(write_photos(tmp_path / "images", 64, 32)).images
    list(source.features(images, FeatureSpec(model="pixels", size=32, units=4)))
    assert all(gpu.useful for gpu in gpus) and sum(gpu.useful for gpu in gpus) == 64


def test_a_device_meets_no_more_threads_than_it_has_lanes():
    gpus = {SleepingEngine(0): set() for _ in range(2)}
    for gpu, threads in gpus.items():
        gpu.run = lambda *given, threads=threads: threads.add(threading.current_thread())
    engine = devices.AllDevices([*gpus])
    for _ in range(engine.lanes):
        (lane := threading.Thread(target=engine.run, args=(None, []))).start()
        lane.join()
    assert 0 < max(map(len, gpus.values())) <= SleepingEngine.lanes


@pytest.mark.parametrize("layers", [1, 3])
def test_the_cuda_path_pads_and_splits_rightly_with_its_streams_mocked(layers, home, monkeypatch):
    for name in ("set_device", "Stream", "stream", "Event"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    empty = torch.empty
    monkeypatch.setattr(
        torch, "empty", lambda *size, pin_memory=False, **rest: empty(*size, **rest)
    )
    network = find_network("untrained:test_resnet", home, 64)
    engine, pixels = TorchEngine(network, "cpu"), probe_images(5, 64)
    taps = list(map(Tap.of, network.outline.defaults[:layers], (100, "mean", "all"), range(3)))
    expected = engine.run(pixels, taps)
    engine.granule = 4
    assert worst_error(engine._run_on_cuda(pixels, taps), expected) < 1e-5
    engine.precision = "float16"
    found = engine._run_on_cuda(pixels, taps)
    assert 1e-5 < worst_error(found, expected) < 5e-3 and found[0].dtype == np.float32
