import io
import queue
import sys
from contextlib import ExitStack
from functools import partial

import numpy as np
import pytest
from PIL import Image

from benchmarks.harness.photos import new_photos
from howdeep_extractor.extractor import Extractor
from howdeep_extractor.scheduling import decoders
from howdeep_proto.contract.uploads import Upload
from howdeep_proto.errors import TooLargeError
from howdeep_proto.images.decoding_memory import room_for
from howdeep_proto.images.pixels import unnamed_input
from howdeep_proto.limits import MAX_LARGE_DECODING_BYTES
from howdeep_proto.options.features import FeatureSpec, InputFormat, Preprocessing
from howdeep_proto.parallel import CORES
from howdeep_proto.settings import Settings

OPTIONS, FORMAT = Preprocessing(fit="pad", grey=True), InputFormat(size=64)


@pytest.fixture
def pool():
    pool = decoders.Decoders()
    yield pool
    for worker in pool._idle.queue:
        worker.stop()


def test_workers_give_the_same_pixels_and_leave_the_rest_to_their_parent(pool, monkeypatch):
    Image.new("RGB", (2000, 1100), "red").save(large := io.BytesIO(), "PNG")
    files = [*new_photos(20, 48), b"no image", large.getvalue()]
    expected = {i: unnamed_input(it, OPTIONS, FORMAT) for i, it in enumerate(files[:20])}
    files.append(expected.setdefault(22, expected[3]))
    decoded_here = []
    monkeypatch.setattr(
        decoders,
        "unnamed_input",
        lambda data, *rest: decoded_here.append(data) or unnamed_input(data, *rest),
    )

    def check():
        decoded_here.clear()
        pixels, faults = pool.decode(files, OPTIONS, FORMAT, for_gpu=True)
        assert [*faults] == [20, 21] and "can't be decoded" in faults[20].reason
        assert faults[21].kind is TooLargeError
        np.testing.assert_array_equal(pixels[[*expected]], [*expected.values()])

    check()
    assert set(decoded_here) == set(files[20:22])
    for worker in pool._idle.queue:
        if worker._process:
            worker._process.kill()
    check()
    assert len(decoded_here) > 2


def test_large_images_hold_up_no_lane_and_give_their_own_rows():
    files = []
    for level in range(4 * CORES):
        Image.new("L", (2000, 1100), level).save(file := io.BytesIO(), "PNG")
        files.append(file.getvalue())
    large, small = ([Upload.of("", it.__bytes__) for it in some] for some in (files, new_photos(1)))
    extractor = Extractor(Settings(cache_gb=0, device="cpu"))
    spec = extractor.resolve(FeatureSpec(model="pixels", units="mean"))
    with ExitStack() as stack:
        with room_for(MAX_LARGE_DECODING_BYTES):  # No large image can be decoded meanwhile.
            waiting = stack.enter_context(extractor.start(large, spec, False))
            stack.enter_context(extractor.start(small, spec, False)).ready.result(30)
            assert not waiting.ready.done()
        levels = waiting.result().features["pixels"][:, 0] * 255
    np.testing.assert_allclose(levels, range(4 * CORES), atol=1e-3)


def test_a_python_that_prints_as_it_starts_shifts_no_pixel(pool, tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("print('Welcome to the cluster', flush=True)")
    monkeypatch.setattr(sys, "path", [str(tmp_path), tmp_path / "no string", *sys.path])
    files = new_photos(16, 48)
    pixels, faults = pool.decode(files, Preprocessing(), FORMAT, for_gpu=True)
    assert not faults
    assert np.array_equal(pixels, [unnamed_input(it, Preprocessing(), FORMAT) for it in files])


def test_large_images_are_decoded_only_as_fast_as_the_network_takes_them():
    large, decoded = decoders.LargeImages(most_ahead=3), queue.Queue()
    for place in range(9):
        large.add(place, partial(decoded.put, place))
    assert {decoded.get(timeout=30) for _ in range(3)} == {0, 1, 2}
    large.finished(1)
    assert decoded.get(timeout=30) == 3
    large.withdraw()
    large.finished(0)
    with pytest.raises(queue.Empty):
        decoded.get(timeout=0.1)
