"""Each kind of step against plain torch, and the store of compiled code."""

import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytest
import torch
from torch.nn import functional

from howdeep_extractor.kernels import compiling, vectors
from howdeep_extractor.kernels.steps import prepare
from howdeep_extractor.models.chains import Conv, Dense, Pool
from tests.extractor.pictures import relative_error

# Step, images, input channels and side. Tiles fit the map or hang over its edge, and groups of
# tiles span images and end short.
CASES = [
    (Conv("x", (), 64), 2, 3, 20),
    (Conv("x", (), 128, kernel=11, stride=4, padding=2), 2, 3, 36),
    (Conv("x", (), 64), 1, 64, 28),
    (Conv("x", (), 128), 5, 64, 22),
    (Conv("x", (), 384), 7, 192, 13),
    (Conv("x", (), 64), 1, 16, 3),
    (Conv("x", (), 192, kernel=5, padding=2), 2, 64, 27),
    (Pool("x"), 2, 64, 14),
    (Pool("x", 3), 2, 192, 13),
    (Dense("x", (), 100), 17, 32, 3),
    (Dense("x", (), 64), 1, 100, 1),
]


def with_torch(step, images, channels, side):
    """The weights, the input and plain torch's output."""
    random = torch.Generator().manual_seed(0)
    maps, weights = torch.randn(images, channels, side, side, generator=random), {}
    if isinstance(step, Pool):
        out = functional.max_pool2d(maps, step.kernel, 2)
    else:
        weight = torch.randn(step.weight_shape(maps.shape[1:]), generator=random)
        bias = 10 * torch.randn(step.channels, generator=random)
        weights = {"x.weight": weight.numpy(), "x.bias": bias.numpy()}
        if isinstance(step, Dense):
            out = functional.linear(maps.flatten(1), weight, bias).relu()[:, :, None, None]
        else:
            out = functional.conv2d(maps, weight, bias, step.stride, step.padding).relu()
    return weights, *(it.permute(0, 2, 3, 1).numpy().copy() for it in (maps, out))


WITHOUT_AVX512 = vectors.FEATURES.replace("+avx512", "-avx512")


@pytest.mark.parametrize(
    ("lanes", "processor"),
    [
        pytest.param(16, {}, id="AVX-512's vectors, in this processor's registers"),
        pytest.param(8, {"NUMBA_CPU_FEATURES": WITHOUT_AVX512}, id="AVX2"),
        pytest.param(4, {"NUMBA_CPU_NAME": "generic"}, id="registers of four, like NEON's"),
    ],
)
def test_each_width_matches_plain_torch_and_stays_in_bounds(lanes, processor, tmp_path):
    cases = [(case[0], *with_torch(*case)) for case in CASES]
    given = [(step, weights, maps, out.shape) for step, weights, maps, out in cases]
    one_image_too_many = *given[2][:3], (2, 28, 28, 64)
    (tmp_path / "cases").write_bytes(pickle.dumps([*given, one_image_too_many]))
    program = [sys.executable, Path(__file__).with_name("run_steps.py"), str(lanes)]
    environment = os.environ | processor | {"NUMBA_BOUNDSCHECK": "1"}
    subprocess.run([*program, "cases", "results"], cwd=tmp_path, env=environment, check=True)
    *results, refusal = pickle.loads((tmp_path / "results").read_bytes())
    assert isinstance(refusal, IndexError)
    for found, (step, _, _, expected) in zip(results, cases, strict=True):
        assert relative_error(found, expected) < 1e-5, step


@pytest.mark.parametrize("case", CASES)
def test_an_image_gives_the_same_bits_in_any_company(case):
    step, _, channels, side = case
    weights, maps, expected = with_torch(step, 18, channels, min(side, 24 + 12 * (channels == 3)))
    forward, together = prepare(step, weights), np.empty_like(expected)
    maps[4] = np.nan
    forward(maps, together)
    assert np.isnan(together[4]).all()
    for part in (slice(0, 1), slice(1, 4), slice(5, 17), slice(17, 18)):
        apart = np.empty_like(together[part])
        forward(maps[part], apart)
        assert np.array_equal(apart, together[part])


def test_a_pool_does_not_drop_a_nan():
    maps, out = np.zeros((4, 2, 2, 16), np.float32), np.zeros((4, 1, 1, 16), np.float32)
    maps[range(4), [0, 0, 1, 1], [0, 1, 0, 1]] = np.nan
    prepare(Pool("x"), {})(maps, out)
    assert np.isnan(out).all()


def test_other_threads_run_while_a_kernel_does():
    weights, maps, expected = with_torch(Conv("x", (), 256), 4, 256, 56)
    forward, out = prepare(Conv("x", (), 256), weights), np.empty_like(expected)

    def seen_half_done():
        out[:] = -1
        running = thread.submit(forward, maps, out)
        while out[0, 0, 0, 0] < 0 and not running.done():
            pass
        is_half_done = out[-1, -1, -1, -1] < 0
        running.result()
        return is_half_done

    with ThreadPoolExecutor(1) as thread:
        assert any(seen_half_done() for _ in range(50))


def first(values):
    return values[0]


def is_loaded_from_disk():
    compiled = compiling.kernel(compiling.floats(1))(first)
    assert compiled(np.full(1, 7, np.float32)) == 7
    return bool(compiled.stats.cache_hits)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "store"))
    assert [is_loaded_from_disk(), is_loaded_from_disk()] == [False, True]
    yield tmp_path / "store"
    assert not [*Path(__file__).parent.rglob("*.nbi")], "Something was written beside the source."


@pytest.mark.parametrize(
    ("owner", "name", "value"),
    [
        (vectors, "PROCESSOR", "another"),
        (vectors, "FEATURES", "+another"),
        (numba, "__version__", "99"),
        (numba.config, "BOUNDSCHECK", 1),
    ],
)
def test_code_for_another_processor_or_compiler_is_not_used(store, monkeypatch, owner, name, value):
    monkeypatch.setattr(owner, name, value)
    assert not is_loaded_from_disk()


def test_a_change_in_any_source_file_compiles_again(store, tmp_path, monkeypatch):
    source = shutil.copytree(Path(compiling.__file__).parent, tmp_path / "source")
    monkeypatch.setattr(compiling, "__file__", str(source / "compiling.py"))
    assert is_loaded_from_disk()
    with (source / "products.py").open("a") as file:
        file.write("ROWS = 7\n")
    assert not is_loaded_from_disk()


def test_a_damaged_store_is_replaced_and_one_that_takes_no_files_is_done_without(store):
    [code] = store.rglob("*.nbc")
    code.write_bytes(code.read_bytes()[:100])
    assert [is_loaded_from_disk() for _ in range(3)] == [False, False, True]
    shutil.rmtree(store)
    store.touch()  # Permissions would not stop root.
    assert [is_loaded_from_disk() for _ in range(2)] == [False, False]
    assert str(store) == numba.config.CACHE_DIR
