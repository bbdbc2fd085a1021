"""Cold and cached extraction against its peers, on the CPU.

python -m benchmarks.extraction [vgg16] [clients] [cached] [models] [sizes]

The peers need `pip install litserve openvino`. thingsvision needs an environment of its own:
set THINGSVISION_PYTHON to its interpreter.
"""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from itertools import product
from pathlib import Path

import httpx
import psutil
import torch

import howdeep
from benchmarks.harness.photos import new_photos, write_photos
from benchmarks.harness.processes import Server, free_port, redis_server, service
from benchmarks.harness.processes import howdeep as command
from benchmarks.harness.timing import race, report
from benchmarks.peers.hooks import CORES, Hooks, library_model
from benchmarks.peers.openvino_peer import HAS_BFLOAT16, Extract, OpenVino
from howdeep.remote.connection import Connection
from howdeep.remote.extractor import read_batch
from howdeep_proto.contract import wire
from howdeep_proto.contract.features import EXTRACTOR_SERVICE

BATCH_SIZES = (1, 8, 32)
LAYOUTS = {"channels first": False, "channels last": True}

Rivals = dict[str, Callable[[], object]]

http = httpx.Client(timeout=600)


def form(photos: Sequence[bytes], model: str, accept: str) -> dict[str, object]:
    files = [("images", ("photo.jpg", data)) for data in photos]
    return {"data": {"model": model}, "files": files, "headers": {"Accept": accept}}


def post(url: str, photos: Sequence[bytes], accept: str = wire.PROTOBUF) -> bytes:
    return http.post(f"{url}/features", **form(photos, "vgg16", accept)).raise_for_status().content


@cache
def connection_to(url: str) -> Connection:
    return Connection(url, EXTRACTOR_SERVICE)


def features(url: str, photos: Sequence[bytes], model: str = "vgg16", cached: bool = False) -> None:
    """Sends every file, and parses the reply, with the code of howdeep's client."""
    request = form(photos, model, wire.PROTOBUF)
    batch = connection_to(url).streamed(read_batch, "POST", "/features", **request)
    assert batch.cached == [cached] * len(photos)


def at_its_best(peer: str, set_ups: dict[str, Callable[[int], Extract]], count: int) -> Rivals:
    """The set-up and batch size that are quickest on half as many images."""
    photos = new_photos(count // 2)
    sizes = [size for size in BATCH_SIZES if size * CORES <= len(photos)]
    candidates = {}
    for (set_up, in_batches), size in product(set_ups.items(), sizes):
        extract = candidates[f"{peer}, {set_up}, batches of {size}"] = in_batches(size)
        extract(photos[:size])
    seconds = race({name: partial(it, photos) for name, it in candidates.items()}, rounds=1)
    name = min(seconds, key=seconds.get)
    best = candidates[name]
    return {name: lambda: best(new_photos(count))}


def batched(extract: Callable[[list[bytes], int], object]) -> Callable[[int], Extract]:
    return lambda size: lambda photos: extract(photos, size)


def in_each_layout(model: str) -> dict[str, Hooks]:
    """A transformer has no maps to lay out."""
    layouts = list(LAYOUTS)[: 1 if "vit" in model else None]
    return {layout: Hooks(model, LAYOUTS[layout]) for layout in layouts}


def openvino_rivals(hooks: dict[str, Hooks], precisions: list[str], count: int) -> Rivals:
    graphs, rivals = {layout: OpenVino(it) for layout, it in hooks.items()}, {}
    for precision in precisions:
        set_ups = {
            layout: partial(graph.in_batches, precision=precision)
            for layout, graph in graphs.items()
        }
        rivals |= at_its_best(f"OpenVINO {precision}", set_ups, count)
    return rivals


@contextmanager
def thingsvision(scratch: Path) -> Iterator[Callable[[list[bytes], int], object]]:
    torch.save(library_model("vgg16")[0].state_dict(), scratch / "vgg16.pt")
    script = Path(__file__).with_name("peers") / "thingsvision_peer.py"
    arguments = [os.environ["THINGSVISION_PYTHON"], script, scratch / "vgg16.pt"]
    with subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as peer:

        def extract(photos: list[bytes], batch_size: int) -> None:
            folder = Path(tempfile.mkdtemp(dir=scratch))
            for index, data in enumerate(photos):
                (folder / f"{index}.jpg").write_bytes(data)
            print(batch_size, folder, file=peer.stdin, flush=True)
            assert f"done {len(photos)}\n" in iter(peer.stdout.readline, "")

        yield extract


def cold_vgg16(url: str, scratch: Path, count: int = 16 * CORES) -> None:
    def fresh_folder() -> Path:
        return write_photos(Path(tempfile.mkdtemp(dir=scratch)), count)

    howdeep.extract(write_photos(scratch / "first", 2))
    rivals = {
        "POST /features": lambda: features(url, new_photos(count)),
        "howdeep.extract": lambda: howdeep.extract(fresh_folder()),
    }
    hooks = in_each_layout("vgg16")
    rivals |= openvino_rivals(hooks, ["f32", "bf16"] if HAS_BFLOAT16 else ["f32"], count)
    for layout, peer in hooks.items():
        rivals |= at_its_best("torch hooks", {layout: batched(peer.extract)}, count)
    with ExitStack() as stack:
        if "THINGSVISION_PYTHON" in os.environ:
            extract = stack.enter_context(thingsvision(scratch))
            rivals |= at_its_best("thingsvision", {"one pass": batched(extract)}, count)
        report(f"Cold VGG16, 15 layers, {count} images", race(rivals), count)


def many_clients(url: str, scratch: Path, count: int = 96) -> None:
    def storm(url: str) -> None:
        with ThreadPoolExecutor(16) as pool:
            replies = list(pool.map(lambda photo: post(url, [photo]), new_photos(count)))
        assert all(len(reply) >= 15 * 4096 * 4 for reply in replies)

    def signal_all(processes: list[psutil.Process], how: signal.Signals) -> None:
        for process in processes:
            process.send_signal(how)

    def in_its_turn(url: str, processes: list[psutil.Process]) -> None:
        """An idle LitServe polls, which would slow the others."""
        signal_all(processes, signal.SIGCONT)
        storm(url)
        signal_all(processes, signal.SIGSTOP)

    rivals = {"howdeep": partial(storm, url)}
    with ExitStack() as stack:
        for size in (4, 16):
            port = free_port()
            peer = Server(
                [sys.executable, "-m", "benchmarks.peers.litserve_peer", port, size], port
            )
            parent = psutil.Process(stack.enter_context(peer).process.pid)
            post(peer.url, new_photos(1))
            processes = [parent, *parent.children(recursive=True)]
            stack.callback(signal_all, processes, signal.SIGKILL)
            signal_all(processes, signal.SIGSTOP)
            rivals[f"LitServe, batches of up to {size}"] = partial(in_its_turn, peer.url, processes)
        report("16 clients, one image a request", race(rivals), count)


def cached(url: str, scratch: Path, count: int = 192) -> None:
    photos = new_photos(count)

    def as_our_client_sends(address: str) -> None:
        parts = [photos[start : start + 32] for start in range(0, count, 32)]
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(partial(features, address, cached=True), parts))

    with redis_server() as redis, service("extractor", HOWDEEP_REDIS_URL=redis.url) as other:
        rivals = {"cold": lambda: features(url, new_photos(count))}
        for name, address in {"embedded": url, "Redis": other.url}.items():
            features(address, photos)
            rivals[f"{name}, 32 a request, 3 in flight"] = partial(as_our_client_sends, address)
            rivals[f"{name}, one request"] = partial(features, address, photos, cached=True)
        rivals["embedded, one image a request"] = lambda: [post(url, [photo]) for photo in photos]
        for accept in (wire.NPZ, wire.JSON):
            rivals[f"embedded, {accept}, not parsed"] = partial(post, url, photos, accept=accept)
        report(f"Cached POST /features, {count} images", race(rivals), count)


def other_models(url: str, scratch: Path) -> None:
    # The speed of a dense network does not depend on its weights.
    images_per_core = {
        "untrained:alexnet": 64,
        "resnet18": 32,
        "resnet50": 16,
        "untrained:vit_small_patch16_224": 16,
    }
    for model, share in images_per_core.items():
        count, hooks = share * CORES, in_each_layout(model)
        features(url, new_photos(4 * CORES), model)
        rivals = {"POST /features": lambda m=model, n=count: features(url, new_photos(n), m)}
        rivals |= openvino_rivals(hooks, ["f32"], count)
        set_ups = {layout: batched(peer.extract) for layout, peer in hooks.items()}
        rivals |= at_its_best("torch hooks", set_ups, count)
        report(f"Cold {model}, {count} images", race(rivals), count)


def sizes(url: str, scratch: Path) -> None:
    def extract(folder: Path, *options: str) -> None:
        command("extract", folder, "--model", "vgg16", "--out", scratch / "out.npz", *options)

    for count, side in [(1, 256), (100, 256), (100, 2048), (1000, 256)]:
        first, second = (
            write_photos(Path(tempfile.mkdtemp(dir=scratch)), count, side) for _ in "12"
        )
        rivals = {
            "howdeep extract, cold": partial(extract, first),
            "howdeep extract, cached": partial(extract, first),
            "with --extractor, cold": partial(extract, second, "--extractor", url),
            "with --extractor, cached": partial(extract, second, "--extractor", url),
        }
        report(f"The whole command, {count} images of {side} pixels", race(rivals, rounds=1), count)


PARTS = {
    "vgg16": cold_vgg16,
    "clients": many_clients,
    "cached": cached,
    "models": other_models,
    "sizes": sizes,
}

if __name__ == "__main__":
    torch.set_num_threads(CORES)
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"HOWDEEP_HOME": home, "HOWDEEP_DEVICE": "cpu"}
        with service("extractor") as server:
            features(server.url, new_photos(16))
            for part in sys.argv[1:] or PARTS:
                PARTS[part](server.url, Path(home))
