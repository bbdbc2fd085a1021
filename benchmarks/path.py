"""The path around the network, with a simulated GPU: an engine that only sleeps.

python -m benchmarks.path [caches] [lock] [padding] [devices] [extractors]

`lock` needs py-spy, and `extractors` nginx.
"""

import itertools
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import sleeping
from benchmarks.harness.photos import new_photos, write_photos
from benchmarks.harness.processes import nginx, program, redis_server
from benchmarks.harness.timing import race, report
from howdeep.sources import open_source
from howdeep_extractor.extractor import Extractor
from howdeep_proto.contract.uploads import Upload
from howdeep_proto.images.folders import scan_folder
from howdeep_proto.options.features import FeatureSpec
from howdeep_proto.settings import Settings

SLOW_SECONDS = 0.025
"""For an image. Eight such devices leave two cores time to spare."""

_seeds = itertools.count()


def new_spec(**options: object) -> FeatureSpec:
    """A network that is not loaded, and of which nothing is cached."""
    return FeatureSpec(model=f"untrained:vgg16:{next(_seeds)}", **options)


def extract(folder: Path, spec: FeatureSpec, url: str | None = None, **settings: object) -> None:
    """Until the cache has been written."""
    with open_source(url, Settings(**settings)) as source:
        for _ in source.features(scan_folder(folder).images, spec):
            pass


def caches(scratch: Path, count: int = 4096) -> None:
    sleeping.install(sleeping.H100_SECONDS)
    folder = write_photos(scratch / "caches", count)
    # Both are full from the second round on, as in steady use.
    with redis_server("--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru") as redis:
        choices = {
            "no cache": {"cache_gb": 0},
            "embedded": {"cache_gb": 1},
            "Redis": {"redis_url": redis.url},
        }
        rivals = {
            name: lambda settings=settings: extract(folder, new_spec(), **settings)
            for name, settings in choices.items()
        }
        race(rivals, 1)
        report(f"Cold, simulated H100, {count} images", race(rivals, 5), count)


def lock(scratch: Path, count: int = 8192, samples_per_second: int = 250) -> None:
    """At a rate that leaves a core free, so that a thread is seldom stopped while it holds it."""
    folder, profile = write_photos(scratch / "lock", count), scratch / "profile.txt"
    watch = [program("py-spy"), "record", "--gil", "--nonblocking", "--format", "raw"]
    watch += ["--rate", str(samples_per_second), "--output", profile, "--pid", str(os.getpid())]
    sleeping.install(0.0025)
    with redis_server() as redis:
        for name, settings in {"embedded": {}, "Redis": {"redis_url": redis.url}}.items():
            extract(write_photos(scratch / "warm", 64), new_spec(), **settings)
            with subprocess.Popen(watch, stdout=subprocess.PIPE) as spy:
                spy.stdout.readline()
                extract(folder, new_spec(), **settings)
                spy.send_signal(2)
                spy.communicate()
            samples = sum(int(line.split()[-1]) for line in profile.read_text().splitlines())
            milliseconds = 1e3 * samples / samples_per_second / count
            print(f"\nUnder the interpreter's lock, {name}: {milliseconds:.3f} ms an image")


def padding(scratch: Path) -> None:
    [engine], shares = sleeping.install(0), []
    uploads = [Upload.of("photo", lambda data=data: data) for data in new_photos(300)]
    with closing(Extractor(Settings(cache_gb=0))) as extractor:
        spec = extractor.resolve(new_spec(units=16))
        for count in [64, 65, *np.random.default_rng().integers(64, 300, 20)]:
            engine.useful = engine.padded = 0
            with extractor.start(uploads[:count], spec, skip_bad=False) as extraction:
                extraction.result()
            shares.append(engine.useful / engine.padded)
    print(
        f"\nUseful share of batches: {min(shares):.1%} at worst, {np.mean(shares):.1%} on average"
    )


def devices(scratch: Path, count: int = 512) -> None:
    def run(devices: int) -> None:
        sleeping.install(SLOW_SECONDS, devices)
        extract(folders[devices], new_spec())

    folders = {n: write_photos(scratch / f"devices{n}", count * n) for n in (1, 8)}
    _report_scaling("devices", race({n: partial(run, n) for n in folders}, 1), count)


def extractors(scratch: Path, count: int = 1024) -> None:
    folders = {n: write_photos(scratch / f"extractors{n}", count * n) for n in (1, 8)}
    with ExitStack() as stack:
        start = partial(sleeping.sleeping_extractor, 2 * SLOW_SECONDS, HOWDEEP_CACHE_GB="0")
        servers = [stack.enter_context(start()) for _ in range(8)]
        urls = {1: servers[0].url, 8: stack.enter_context(nginx(servers, scratch / "nginx")).url}
        spec = new_spec(units=256)  # Eight extractors share this machine's cores.
        for server in servers:
            extract(write_photos(scratch / "warm", 16), spec, server.url)
        seconds = race({n: partial(extract, folders[n], spec, urls[n]) for n in urls}, 1)
    _report_scaling("extractors behind nginx", seconds, count)


def _report_scaling(what: str, seconds: dict[int, float], images_each: int) -> None:
    one, eight = (n * images_each / seconds[n] for n in (1, 8))
    print(f"\nOne job on slow simulated {what}: {one:.0f} images/s on one, {eight:.0f} on eight")
    print(f"That is {eight / one:.1f} times as fast", flush=True)


PARTS = {part.__name__: part for part in (caches, lock, padding, devices, extractors)}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"HOWDEEP_HOME": home, "HOWDEEP_DEVICE": "cpu"}
        for part in sys.argv[1:] or PARTS:
            PARTS[part](Path(home))
