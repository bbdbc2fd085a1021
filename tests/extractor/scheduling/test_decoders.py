import io
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import pytest
from PIL import Image

from benchmarks.harness.photos import new_photos
from howdeep_extractor.scheduling import decoders
from howdeep_proto.images.decoding_memory import room_for
from howdeep_proto.images.pixels import unnamed_input
from howdeep_proto.limits import MAX_LARGE_DECODING_BYTES
from howdeep_proto.options.features import InputFormat, Preprocessing
from howdeep_proto.parallel import CORES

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
    expected = {i: unnamed_input(it, OPTIONS, FORMAT) for i, it in enumerate(files) if i != 20}
    decoded_here = []
    monkeypatch.setattr(
        decoders,
        "unnamed_input",
        lambda data, *rest: decoded_here.append(data) or unnamed_input(data, *rest),
    )

    def check():
        decoded_here.clear()
        pixels, faults = pool.decode(files, OPTIONS, FORMAT, for_gpu=True)
        assert [*faults] == [20] and "can't be decoded" in faults[20].reason
        np.testing.assert_array_equal(pixels[[*expected]], [*expected.values()])

    check()
    assert set(decoded_here) == set(files[20:])
    for worker in pool._idle.queue:
        if worker._process:
            worker._process.kill()
    check()
    assert len(decoded_here) > 2


def test_large_images_that_wait_for_memory_hold_up_no_small_one(pool):
    Image.new("L", (2000, 1100)).save(large := io.BytesIO(), "PNG")
    with ThreadPoolExecutor() as requests, room_for(MAX_LARGE_DECODING_BYTES):
        waiting = requests.submit(pool.decode, [large.getvalue()] * CORES, OPTIONS, FORMAT, False)
        assert not wait([waiting], 0.2).done
        small = requests.submit(pool.decode, new_photos(1, 48), OPTIONS, FORMAT, False)
        assert small.result(30)[1] == {}
    assert waiting.result()[1] == {}
