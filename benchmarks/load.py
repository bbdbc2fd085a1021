"""32 users do at once all that can harm others, on both services, while Redis and the disk fail.

python -m benchmarks.load [SECONDS]. Every row that comes back is checked. The time is split into
rounds, and memory and disk are measured at rest after each. A full disk, a dead database and
killed workers are left to the tests.
"""

import io
import multiprocessing
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path

import httpx
import numpy as np
import psutil
from PIL import Image

import howdeep
from benchmarks.harness import crowd
from benchmarks.harness.crowd import USUAL_MODEL, Refused, Scene, User
from benchmarks.harness.photos import write_distinct_photos, write_photos
from benchmarks.harness.processes import Server, redis_server, service

CAP_GB = 6
"""Of both services and Redis together. Above it the run ends, as a container would."""
DISK_CAPS_GB = {"graphs": 0.01, "readouts": 0.01, "uploads": 0.02}
MODELS_GB = 0.6
"""AlexNet and five small models. New seeds keep pushing others out."""
USUAL_LAYERS = ("conv1", "conv2", "conv3")
FAILURES = (AssertionError, httpx.HTTPError, OSError)

SLIPS = [
    "sends_a_bad_image",
    "sends_a_bad_colour",
    "sends_too_much",
    "submits_a_long_name",
    "leaves",
]
EVERYDAY = [habit for slip in SLIPS for habit in ("asks", slip)]
HABITS = [
    *[["stops_reading"]] * 4,
    *[["stops_uploading"]] * 6,
    *[["sends_a_huge_image"]] * 3,
    *[["asks_another_model"]] * 3,
    ["asks_for_wide_samples"],
    ["uploads_for_no_job"],
]
COSTLY_HABITS = [["asks_for_a_new_seed"], ["runs_a_job"], ["runs_a_job"]]
USERS = 32
"""One is polite, and those without another habit do everyday things."""


@dataclass(frozen=True)
class Storm:
    seconds: float
    rounds: int
    huge_side: int = 8_900
    other_models: tuple[str, ...] = ("gabor", "untrained:test_resnet", "untrained:test_convnext")
    has_costly_habits: bool = True
    most_batches: float = 10
    """Within which the polite user must have 99% of the answers."""
    env: dict[str, object] = field(default_factory=dict)
    """Of the services."""


SHORT = Storm(
    8,
    2,
    3_000,
    other_models=(),
    has_costly_habits=False,
    most_batches=100,
    env={"MALLOC_MMAP_THRESHOLD_": 2**17},
)
"""For CI, which shares its cores with other tests. Freed memory leaves the services here: what
malloc would keep for later still grows in the first seconds, and that would look like a leak."""


@dataclass
class Outcome:
    counts: Counter[str] = field(default_factory=Counter)
    refusals: Counter[str] = field(default_factory=Counter)
    faults: list[str] = field(default_factory=list)
    peak_gb: float = 0
    resting_gb: list[float] = field(default_factory=list)
    """Of the services, after each round."""
    disk_gb: dict[str, float] = field(default_factory=dict)
    polite_s: list[float] = field(default_factory=list)
    batch_s: float = 0
    """Of 32 new images through the polite user's model, on the idle extractor."""

    def add(self, other: "Outcome") -> None:
        self.counts += other.counts
        self.refusals += other.refusals
        self.faults += other.faults
        self.polite_s += other.polite_s

    def check(self, holds: bool, fault: str) -> None:
        if not holds:
            self.faults.append(fault)


def set_scene(storm: Storm, scratch: Path, extractor, analysis) -> Scene:
    paths = sorted(write_photos(scratch / "photos", 16).iterdir())
    layers = {USUAL_MODEL: USUAL_LAYERS, "pixels": ()} | dict.fromkeys(storm.other_models, ())
    truth = {model: dict(howdeep.extract(paths, model, layers[model])) for model in layers}
    wide = howdeep.extract(paths[:2], "pixels", crowd.WIDE_LAYERS, units=crowd.WIDE_UNITS)
    # Transparent, which takes most memory to decode.
    huge = io.BytesIO()
    Image.new("RGBA", (storm.huge_side,) * 2, (0, 0, 255, 51)).save(huge, "PNG", compress_level=1)
    on_white = np.full((224, 224, 3), (204, 204, 255), np.uint8)
    write_distinct_photos(folder := scratch / "study", 40, seed=0)
    study = {it.relative_to(folder).as_posix(): it.read_bytes() for it in folder.glob("*/*")}
    chance = np.random.default_rng(0)
    trials = (f"{who},{name},{int(chance.random() < 0.8)}" for who in range(10) for name in study)
    study["trials.csv"] = "\n".join(["participant,image,correct", *trials]).encode()
    photos = [path.read_bytes() for path in paths]
    addresses = extractor.port, analysis.port
    return Scene(*addresses, photos, truth, dict(wide), huge.getvalue(), on_white, study)


def behave(habits: list[str], seed: int, scene: Scene, until: float) -> Outcome:
    outcome = Outcome()
    with User(seed, scene, until) as user:
        user.pause(user.random.uniform(0, 0.1 * (until - time.time())))  # Not all in one instant.
        for habit in islice(cycle(habits), seed, None):
            try:
                getattr(user, habit)()
                outcome.counts[habit] += 1
            except Refused:
                outcome.refusals[habit] += 1
                user.pause(1)
            except FAILURES as error:
                outcome.faults.append(f"{habit}: {error!r}")
                user.pause(1)
            if time.time() >= until:
                break
    return outcome


def be_polite(seed: int, scene: Scene, until: float) -> Outcome:
    """In a process of its own, so that the crowd's threads do not slow its clock."""
    outcome = Outcome()
    with User(seed, scene, until) as user:
        while time.time() < until:
            try:
                outcome.polite_s.append(user.times_new_images(1))
            except (Refused, *FAILURES) as error:
                outcome.faults.append(f"the polite user: {error!r}")
            user.pause(0.1)
    return outcome


def damage_graphs(home: Path) -> None:
    """One is removed, and the others get wrong weights."""
    for number, path in enumerate(home.glob("graphs/[!.]*/graph.onnx*")):
        with suppress(OSError), path.open("r+b") as file:
            file.seek(path.stat().st_size // 2)
            file.write(bytes(range(256)))
            if number == 0:
                path.unlink()


def gigabytes(*servers) -> float:
    total = 0
    for server in servers:
        with suppress(psutil.Error):
            process = psutil.Process(server.process.pid)
            total += sum(it.memory_info().rss for it in [process, *process.children(True)])
    return total / 1e9


def disk_gb(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e9


def held_bytes(server) -> float:
    metrics = httpx.get(f"{server.url}/metrics", trust_env=False, timeout=60).text
    return float(re.search(r"^howdeep_held_bytes (\S+)", metrics, re.M)[1])


def start_servers(stack: ExitStack, home: Path, storm: Storm) -> tuple[Server, list[Server]]:
    """Redis, and the extractor and the analysis service."""
    redis = redis_server("--maxmemory", "200mb", "--maxmemory-policy", "allkeys-lru")
    env = {f"HOWDEEP_{name.upper()}_GB": cap for name, cap in DISK_CAPS_GB.items()}
    env |= {"HOWDEEP_HOME": home, "HOWDEEP_MODELS_GB": MODELS_GB} | storm.env
    stack.enter_context(redis)
    extractor = stack.enter_context(service("extractor", **env, HOWDEEP_REDIS_URL=redis.url))
    analysis = stack.enter_context(service("analysis", **env, HOWDEEP_EXTRACTOR_URL=extractor.url))
    return redis, [extractor, analysis]


def make_trouble(users: list[Future], seconds: float, home: Path, redis, services) -> float:
    """Spreads the faults over one round, and returns the peak of memory in GB."""
    troubles = [
        lambda: damage_graphs(home),
        lambda: redis.process.send_signal(signal.SIGSTOP),
        lambda: redis.process.send_signal(signal.SIGCONT),
        redis.kill,
        redis.start,
    ]
    step_s = seconds / (len(troubles) + 1)
    peak_gb, due = 0.0, time.time() + step_s
    while troubles or not all(user.done() for user in users):
        if (peak_gb := max(peak_gb, gigabytes(*services, redis))) > CAP_GB:
            raise MemoryError(f"The servers took {peak_gb:.1f} GB.")
        if troubles and time.time() >= due:
            troubles.pop(0)()
            due += step_s
        time.sleep(0.1)
    return peak_gb


def run(storm: Storm) -> Outcome:
    outcome, habits = Outcome(), HABITS + (COSTLY_HABITS if storm.has_costly_habits else [])
    habits += [EVERYDAY] * (USERS - 1 - len(habits))
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        polite = stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))
        polite.submit(be_polite, 0, None, 0)  # Starts its process.
        threads = stack.enter_context(ThreadPoolExecutor(USERS))
        redis, services = start_servers(stack, home, storm)
        scene = set_scene(storm, home / "scene", *services)
        with User(0, scene, 0) as user:
            outcome.batch_s = min(user.times_new_images(32) for _ in range(3))
            scene.agreement = user.stores_the_study() if storm.has_costly_habits else None
        round_s = storm.seconds / storm.rounds
        for first_seed in range(USERS, USERS * (storm.rounds + 1), USERS):
            until = time.time() + round_s
            users = [polite.submit(be_polite, first_seed, scene, until)]
            for seed, habit in enumerate(habits, first_seed + 1):
                users.append(threads.submit(behave, habit, seed, scene, until))
            peak_gb = make_trouble(users, round_s, home, redis, services)
            outcome.peak_gb = max(outcome.peak_gb, peak_gb)
            for user in users:
                outcome.add(user.result())
            outcome.check(_settles(services), "Requests hold memory after their users have left.")
            outcome.resting_gb.append(gigabytes(*services))
            for name in DISK_CAPS_GB:
                size = disk_gb(home / ("jobs/uploads" if name == "uploads" else name))
                outcome.disk_gb[name] = max(size, outcome.disk_gb.get(name, 0))
        with User(1, scene, 0) as user:
            outcome.check(user.finds_caching_at_work(), "Caching has not resumed.")
        lines = (line for server in services for line in server.log().splitlines())
        outcome.faults += [line for line in lines if re.search(r"' 5\d\d |Traceback", line)]
    judge(outcome, storm, habits)
    return outcome


def _settles(services) -> bool:
    return any(not sum(map(held_bytes, services)) or time.sleep(0.1) for _ in range(300))


def judge(outcome: Outcome, storm: Storm, habits: list[list[str]]) -> None:
    for habit in {habit for some in habits for habit in some}:
        outcome.check(outcome.counts[habit] > 0, f"No user got through with {habit}.")
    resting = outcome.resting_gb
    outcome.check(resting[-1] < 1.25 * resting[(len(resting) - 1) // 2], "Memory grows.")
    for name, size in outcome.disk_gb.items():
        # The study's own uploads, and the cap's slack.
        outcome.check(size < 1.1 * DISK_CAPS_GB[name], f"{name} is over its cap.")
    batches = np.quantile(outcome.polite_s, 0.99) / outcome.batch_s
    outcome.check(batches < storm.most_batches, f"The polite user waited {batches:.0f} batches.")


def main(seconds: float) -> None:
    outcome = run(Storm(seconds, rounds=max(2, round(seconds / 120))))
    median, slow, slowest = np.quantile(outcome.polite_s, [0.5, 0.99, 1])
    print(f"Done: {dict(outcome.counts)}\nAnswered with 429: {dict(outcome.refusals)}")
    print(f"Memory: peak {outcome.peak_gb:.2f} GB; at rest {np.round(outcome.resting_gb, 2)}")
    print("Disk, GB:", {name: round(size, 4) for name, size in outcome.disk_gb.items()})
    print(
        f"The polite user's {len(outcome.polite_s)} requests: median {median:.2f} s, 99% within "
        f"{slow:.2f} s, slowest {slowest:.2f} s. A batch of 32 takes {outcome.batch_s:.2f} s."
    )
    print("Faults:", *Counter(outcome.faults).most_common(20) or ["none"], sep="\n  ")
    sys.exit(bool(outcome.faults))


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 600)
