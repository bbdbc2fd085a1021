import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from PIL import Image

from benchmarks.harness.processes import until
from howdeep_proto.errors import InputError, TooLargeError
from howdeep_proto.images import decoding_memory
from howdeep_proto.images.decoding_memory import Allowance
from howdeep_proto.images.pixels import decoded
from tests.extractor.pictures import decode, encoded

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

PRELUDE = """
import re, resource, sys
from pathlib import Path
from PIL import Image
from howdeep_proto.images.decoding_memory import bytes_to_decode
from howdeep_proto.images.pixels import network_input
from howdeep_proto.options.features import InputFormat, Preprocessing

Image.init()

def status(name):
    return 1024 * int(re.search(name + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

def prepare(path):
    network_input(Path(path).read_bytes(), "a", Preprocessing(), InputFormat())
"""


def run(code, *paths):
    environment = ["env", "MALLOC_MMAP_THRESHOLD_=65536"]  # Freed memory leaves the process.
    command = [*environment, sys.executable, "-c", PRELUDE + code, *paths]
    return subprocess.check_output(command, text=True).splitlines()


@pytest.fixture(scope="module")
def costly(tmp_path_factory):
    """The kinds of file that take most memory for their pixels."""
    folder, turned = tmp_path_factory.mktemp("costly"), Image.Exif()
    turned[274] = 6
    kinds = {
        "progressive.jpg": ("RGB", {"progressive": True, "subsampling": 0}),
        "print.jpg": ("CMYK", {"progressive": True}),
        "clear.png": ("RGBA", {"compress_level": 1}),
        "deep.png": ("I;16", {"compress_level": 1, "transparency": 0}),
        "floats.tif": ("F", {"compression": "tiff_lzw"}),
        "clear.webp": ("RGBA", {"lossless": True, "method": 0, "quality": 0}),
    }
    for name, (mode, options) in kinds.items():
        Image.new(mode, (2000, 1500)).save(folder / name, exif=turned, **options)
    return [folder / name for name in kinds]


@linux_only
def test_the_estimate_covers_the_real_peak(costly):
    code = """
for path in sys.argv[1:]:
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    prepare(path)
    print((status("VmHWM") - before) / bytes_to_decode(Image.open(path)))
"""
    shares = [float(line) for line in run(code, *costly)]
    assert len(shares) == len(costly) and all(0.4 < share <= 1 for share in shares), shares


@linux_only
def test_a_good_image_is_not_blamed_when_memory_runs_out(costly):
    code = """
for path in sys.argv[1:]:
    for megabytes in (4, 16):
        resource.setrlimit(resource.RLIMIT_AS, (status("VmSize") + megabytes * 2**20, -1))
        try:
            prepare(path)
        except Exception as error:
            print(type(error).__name__)
"""
    assert run(code, *costly) == ["OutOfMemoryError"] * 2 * len(costly)


def test_large_images_take_turns_and_hold_up_no_ordinary_one(monkeypatch):
    large, ordinary = (encoded(Image.new("L", (width, 1000))) for width in (3000, 1000))
    monkeypatch.setattr(decoding_memory, "_LARGE", Allowance(60_000_000))  # Room for one.
    with ThreadPoolExecutor() as pool:
        with pytest.raises(InputError):  # A failure gives its room back.
            decode(large[:200], "cut")
        with decoded(large, "first"):
            second = pool.submit(decode, large, "second")
            assert pool.submit(decode, ordinary, "ordinary").result(30).size == (1000, 1000)
            assert not wait([second], 0.3).done
        assert second.result(30).size == (3000, 1000)


def test_small_takers_do_not_overtake_a_large_one():
    allowance, order = Allowance(10), []

    def take(size):
        with allowance.taking(size):
            order.append(size)

    with ThreadPoolExecutor() as pool, allowance.taking(5):
        pool.submit(take, 10)
        until(allowance._turn.locked)
        wait([pool.submit(take, 1)], 0.1)
    assert order == [10, 1]


def test_a_thread_of_pixels_is_refused():
    """Resizing it would take far more memory than its pixels."""
    with pytest.raises(TooLargeError, match="side of over 100,000"):
        decode(b"P5 1 80000000 255 ", "thread.pgm")
