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
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx
import numpy as np
import psutil
from PIL import Image

import howdeep
from benchmarks.harness import crowd
from benchmarks.harness.crowd import USUAL_MODEL, Refused, Scene, User
from benchmarks.harness.photos import write_distinct_photos, write_photos
from benchmarks.harness.processes import redis_server, service

CAP_GB = 6
"""Of both services and Redis together. Above it the services are killed, as in a container."""
DISK_CAPS_GB = {"graphs": 0.01, "readouts": 0.01, "uploads": 0.02}
MODELS_GB = 0.6
"""AlexNet and five small models. New seeds keep pushing others out."""
USUAL_LAYERS = ("conv1", "conv2", "conv3")

EVERYDAY = ["asks"] * 5 + ["sends_a_bad_image", "sends_a_bad_colour", "sends_too_much", "leaves"]
HABITS = [
    *[["stops_reading"]] * 4,
    *[["stops_uploading"]] * 6,
    *[["sends_a_huge_image"]] * 3,
    *[["asks_another_model"]] * 3,
    ["asks_for_wide_samples"],
    ["uploads_for_no_job", "submits_a_long_name"],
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


SHORT = Storm(8, 2, 3_000, other_models=(), has_costly_habits=False, most_batches=100)
"""For CI, which shares its cores with other tests."""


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
    """One full batch of the polite user's model, on the idle extractor."""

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
        while time.time() < until:
            habit = user.random.choice(habits)
            try:
                getattr(user, habit)()
                outcome.counts[habit] += 1
            except Refused:
                outcome.refusals[habit] += 1
                user.pause(1)
            except (AssertionError, httpx.HTTPError, OSError) as error:
                outcome.faults.append(f"{habit}: {error!r}")
                user.pause(1)
    return outcome


def be_polite(seed: int, scene: Scene, until: float) -> list[float]:
    """In a process of its own, so that the crowd's threads do not slow its clock."""
    seconds = []
    with User(seed, scene, until) as user:
        while time.time() < until:
            seconds.append(user.times_new_images(1))
            user.pause(0.1)
    return seconds


def time_a_batch(scene: Scene) -> float:
    with User(0, scene, 0) as user:
        return min(user.times_new_images(32) for _ in range(3))


def damage_graphs(home: Path) -> None:
    """One is removed, and the others get wrong weights."""
    for number, path in enumerate(home.glob("graphs/[!.]*/graph.onnx*")):
        with suppress(OSError), path.open("r+b") as file:
            file.seek(path.stat().st_size // 2)
            file.write(bytes(range(256))) if number else path.unlink()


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


def run(storm: Storm) -> Outcome:
    outcome = Outcome()
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        spawning = multiprocessing.get_context("spawn")
        polite = stack.enter_context(ProcessPoolExecutor(1, spawning))
        threads = stack.enter_context(ThreadPoolExecutor(USERS))
        polite.submit(be_polite, 0, None, 0)  # Starts its process.
        redis = stack.enter_context(
            redis_server("--maxmemory", "200mb", "--maxmemory-policy", "allkeys-lru")
        )
        env = {f"HOWDEEP_{name.upper()}_GB": cap for name, cap in DISK_CAPS_GB.items()}
        env |= {"HOWDEEP_HOME": home, "HOWDEEP_MODELS_GB": MODELS_GB}
        extractor = stack.enter_context(service("extractor", **env, HOWDEEP_REDIS_URL=redis.url))
        env |= {"HOWDEEP_EXTRACTOR_URL": extractor.url}
        services = extractor, stack.enter_context(service("analysis", **env))
        scene = set_scene(storm, home / "scene", *services)
        outcome.batch_s = time_a_batch(scene)
        habits = HABITS.copy()
        if storm.has_costly_habits:
            habits += COSTLY_HABITS
            with User(0, scene, 0) as user:
                scene.agreement = user.stores_the_study()
        habits += [EVERYDAY] * (USERS - 1 - len(habits))
        troubles = [
            lambda: damage_graphs(home),
            lambda: redis.process.send_signal(signal.SIGSTOP),
            lambda: redis.process.send_signal(signal.SIGCONT),
            redis.kill,
            redis.start,
        ]

        def watch_memory(until: float) -> None:
            while time.time() < until:
                outcome.peak_gb = max(outcome.peak_gb, gigabytes(*services, redis))
                if outcome.peak_gb > CAP_GB:
                    for server in services:
                        server.kill()
                    raise MemoryError(f"The servers took {outcome.peak_gb:.1f} GB.")
                time.sleep(0.1)

        for first_seed in range(USERS, USERS * (storm.rounds + 1), USERS):
            round_s = storm.seconds / storm.rounds
            until = time.time() + round_s
            waits = polite.submit(be_polite, first_seed, scene, until)
            users = [
                threads.submit(behave, habit, seed, scene, until)
                for seed, habit in enumerate(habits, first_seed + 1)
            ]
            for steps_left, trouble in zip(range(len(troubles), 0, -1), troubles, strict=True):
                watch_memory(until - round_s * steps_left / (len(troubles) + 1))
                trouble()
            while not all(user.done() for user in users):
                watch_memory(time.time() + 0.1)
            for found in (user.result() for user in users):
                outcome.counts += found.counts
                outcome.refusals += found.refusals
                outcome.faults += found.faults
            outcome.polite_s += waits.result()
            outcome.check(_settles(services), "Requests hold memory after their users have left.")
            outcome.resting_gb.append(gigabytes(*services))

        folders = {name: home / name for name in DISK_CAPS_GB} | {"uploads": home / "jobs/uploads"}
        outcome.disk_gb = {name: disk_gb(folder) for name, folder in folders.items()}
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
        f"{slow:.2f} s, slowest {slowest:.2f} s. A batch takes {outcome.batch_s:.2f} s."
    )
    print("Faults:", *Counter(outcome.faults).most_common(20) or ["none"], sep="\n  ")
    sys.exit(bool(outcome.faults))


if __name__ == "__main__":
    main(float(sys.argv[1]) if len(sys.argv) > 1 else 600)
