import resource
import shutil
import signal
import sqlite3
import subprocess
import threading
import time
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from redis import Redis

from benchmarks.harness.processes import HOWDEEP
from howdeep_extractor.cache import write_behind
from howdeep_extractor.cache.disk_store import DiskStore
from howdeep_extractor.cache.feature_cache import Cache, setup_name, tap_name
from howdeep_extractor.cache.store import StoreError
from howdeep_extractor.extractor import Extractor
from howdeep_proto.contract.features import Provenance
from howdeep_proto.contract.sampling import Layer, Tap
from howdeep_proto.images.folders import scan_folder
from howdeep_proto.options.features import FeatureSpec, Preprocessing
from howdeep_proto.settings import Settings
from tests.extractor.pictures import write_pictures

ingredients = st.fixed_dictionaries(
    {
        "identity": st.sampled_from(["weights a", "weights b"]),
        "engine": st.sampled_from(["onnx", "torch"]),
        "device": st.sampled_from(["cpu", "cuda"]),
        "precision": st.sampled_from(["float32", "float16"]),
        "decoder": st.sampled_from(["1", "2"]),
        "fit": st.sampled_from(["crop", "pad", "stretch"]),
        "background": st.sampled_from(["white", "black"]),
        "grey": st.booleans(),
        "size": st.sampled_from([None, 64, 96]),
        "luminance": st.none() | st.integers(1, 254),
        "layer": st.sampled_from(["conv1", "conv11"]),
        "units": st.integers(1, 20),
        "seed": st.integers(0, 20),
    }
)


def key(identity, engine, device, precision, decoder, layer, units, seed, **options):
    provenance = Provenance(
        model="any",
        weights_sha256="",
        identity=identity,
        engine=engine,
        device=device,
        precision=precision,
        decoder=decoder,
    )
    tap = Tap.of(Layer(name=layer, shape=(8, 4, 4)), units, seed)
    return setup_name(provenance.numerics, Preprocessing(**options)), tap_name(tap)


@given(ingredients, ingredients)
def test_each_ingredient_changes_the_key(first, second):
    assert set(Preprocessing.model_fields) < set(first)
    for name in first:
        assert (key(**first | {name: second[name]}) == key(**first)) == (
            first[name] == second[name]
        )


class Lab:
    def __init__(self, folder, **settings):
        self.images = write_pictures(folder / "images", ["a.png", "b.png", "c.png"])
        self.extractor = Extractor(Settings(home=folder / "home", **settings))

    def run(self, layers="conv1", **options):
        spec = FeatureSpec(model="untrained:alexnet", layers=layers, **options)
        [batch] = self.extractor.features(scan_folder(self.images).images, spec)
        self.extractor._cache.flush()  # So that the next run has to ask the store.
        return batch

    def same_as(self, batch):
        """Runs again, checks the numbers, and tells whether they all came from the cache."""
        again = self.run()
        assert np.array_equal(again.features["conv1"], batch.features["conv1"])
        return all(again.cached)

    def resumes(self, batch):
        return any(time.sleep(0.1) or self.same_as(batch) for _ in range(200))


@pytest.fixture
def open_lab(tmp_path):
    with ExitStack() as stack:

        def open_lab(**settings):
            lab = Lab(tmp_path, **settings)
            stack.callback(lab.extractor.close)
            return lab

        yield open_lab


@pytest.fixture
def client(redis):
    with Redis.from_url(redis.url) as client:
        yield client


@pytest.mark.parametrize("kind", ["redis", "embedded"])
def test_hits_and_misses(kind, open_lab, request):
    lab = open_lab(redis_url=request.getfixturevalue("redis").url if kind == "redis" else None)
    cold = lab.run()
    assert cold.cached == [False] * 3 and lab.same_as(cold)
    for change in ({"seed": 1}, {"units": 7}, {"grey": True}, {"layers": "conv1,conv2"}):
        assert lab.run(**change).cached == [False] * 3
    assert all(lab.run("conv1@1").cached)

    write_pictures(lab.images, ["b.png"], first_seed=9)
    mixed = lab.run()
    assert mixed.cached == [True, False, True]
    assert (mixed.features["conv1"] == cold.features["conv1"]).all(1).tolist() == mixed.cached


def test_layers_are_found_in_other_requests_entries_and_stored_once(open_lab, redis, client):
    lab = open_lab(redis_url=redis.url)
    expected = open_lab(cache_gb=0).run("conv1,conv2,conv3").features
    lab.run("conv3,conv1")
    assert not any(lab.run("conv1,conv2,conv3").cached)
    assert sum(map(client.strlen, client.keys())) // (4 * 4096) == 3 * 3
    for layers in ("conv1,conv2,conv3", "conv2", "conv3,conv2", "conv1,conv3"):
        batch = open_lab(redis_url=redis.url).run(layers)
        assert all(batch.cached)
        for layer, values in batch.features.items():
            np.testing.assert_array_equal(values, expected[layer])


def test_whole_large_layers_push_nobody_out(open_lab, redis, client):
    lab = open_lab(redis_url=redis.url)
    spec = FeatureSpec(model="pixels", size=600, units="all")
    list(lab.extractor.features(scan_folder(lab.images).images, spec))
    lab.extractor.close()
    assert client.dbsize() == 0


class HeldStore(dict):
    """Writes only when it is let go."""

    def __init__(self):
        self.go = threading.Event()

    def get(self, keys):
        return [dict.get(self, key) for key in keys]

    def put(self, entries):
        assert self.go.wait(30)
        self.update(entries)

    def close(self):
        pass


def test_rows_are_read_before_they_are_written_and_memory_is_bounded(monkeypatch):
    monkeypatch.setattr(write_behind, "MAX_UNWRITTEN_CACHE_BYTES", 100_000)
    cache = Cache(store := HeldStore())
    rows, found = np.random.default_rng(0).random((2, 10, 4096), np.float32)
    first, second = list("abcdefghij"), list("klmnopqrst")
    cache.write("setup", first, {"tap": rows})
    assert cache.read_into("setup", first, {"tap": found}).all() and not store
    np.testing.assert_array_equal(found, rows)
    over_the_bound = threading.Thread(target=cache.write, args=("setup", second, {"tap": rows}))
    over_the_bound.start()
    over_the_bound.join(0.2)
    assert not cache.read_into("setup", second, {"tap": found}).any()
    store.go.set()
    over_the_bound.join()
    cache.close()
    assert Cache(store).read_into("setup", first + second, {"tap": np.vstack([rows, rows])}).all()


def test_a_damaged_or_misplaced_entry_is_a_miss(open_lab, redis, client):
    lab = open_lab(redis_url=redis.url)
    cold, keys = lab.run(), [key for key in client.keys("*") if b"layouts" not in key]
    client.set(keys[0], client.get(keys[1]))
    client.setrange(keys[1], 100, b"junk")
    client.delete(keys[2])
    client.rpush(keys[2], "another type")
    assert lab.run().cached == [False] * 3
    assert lab.same_as(cold)


def test_redis_frozen_then_killed(open_lab, redis, monkeypatch):
    lab = open_lab(redis_url=redis.url)
    cold = lab.run()
    redis.process.send_signal(signal.SIGSTOP)
    calls, execute = [], Redis.execute_command
    monkeypatch.setattr(
        Redis,
        "execute_command",
        lambda *given, **named: calls.append(given[2]) or execute(*given, **named),
    )
    assert not lab.same_as(cold) and not lab.same_as(cold)
    assert sum(key != b"howdeep:probe" for key in calls) == 1  # One timeout, and none after it.
    redis.process.send_signal(signal.SIGCONT)
    assert lab.resumes(cold)
    redis.kill()
    assert not lab.same_as(cold)
    redis.start()
    assert lab.resumes(cold)


def test_a_full_redis_is_still_read(open_lab, redis, client):
    lab = open_lab(redis_url=redis.url)
    cold = lab.run()
    client.config_set("maxmemory", 1)
    assert not any(lab.run(seed=1).cached + lab.run(seed=1).cached)
    assert lab.same_as(cold)


@pytest.mark.parametrize("damage", ["header", "middle", "cut short"])
def test_a_damaged_file_is_replaced(damage, open_lab, tmp_path):
    lab = open_lab()
    cold = lab.run()
    lab.extractor.close()
    path = tmp_path / "home" / "cache" / "pieces.sqlite"
    data = path.read_bytes()
    kept = {"header": 0, "middle": 5000, "cut short": 9000}[damage]
    path.write_bytes(data[:kept] + b"\xa5" * (damage != "cut short") * (len(data) - kept))
    lab = open_lab()
    assert not lab.same_as(cold)
    assert lab.resumes(cold)


def test_a_disk_that_takes_no_more_costs_only_the_caching(open_lab):
    lab = open_lab()
    cold = open_lab(cache_gb=0).run()
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, limits[1]))
    try:
        assert not lab.same_as(cold) and not lab.same_as(cold)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert lab.resumes(cold)


@pytest.mark.parametrize("units", [4096, 1])
def test_the_embedded_cache_keeps_to_its_cap_and_to_a_lowered_one(units, tmp_path):
    rows = np.ones((600, units), np.float32)
    for cap in (4_000_000, 1_000_000) if units > 1 else (200_000,):
        cache, images = Cache(DiskStore(tmp_path, cap)), [f"{cap + i:064}" for i in range(600)]
        for start in range(0, 600, 10):
            cache.write("setup", images[start : start + 10], {"tap": rows[:10]})
            cache.flush()
        found = cache.read_into("setup", images, {"tap": rows}).ravel().tolist()
        cache.close()
        on_disk = sum(path.stat().st_size for path in tmp_path.iterdir())
        assert found == sorted(found) and found[-1] and 0.4 * cap < on_disk <= 1.1 * cap


def test_a_damaged_or_lost_piece_is_a_miss(open_lab, tmp_path):
    lab = open_lab()
    cold = lab.run()
    for damage in (lambda path: path.write_bytes(path.read_bytes()[7:]), Path.unlink):
        for path in (tmp_path / "home" / "cache").glob("*.piece"):
            damage(path)
        assert not any(lab.run().cached) and lab.same_as(cold)


def test_processes_share_the_embedded_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HOWDEEP_HOME", str(tmp_path / "home"))
    write_pictures(tmp_path / "images", [f"{i}.png" for i in range(200)])

    def start(seed):
        options = ["--model", "pixels", "--seed", str(seed), "--out", tmp_path / f"{seed}.npz"]
        command = [*HOWDEEP, "extract", tmp_path / "images", *options]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)

    for expected in ("200 computed", "200 cached"):
        for process in [start(seed) for seed in range(3)]:
            assert expected in process.communicate()[1]


def is_cached_at_once(store):
    store.put({b"key": b"value"})
    return store.get([b"key"]) == [b"value"]


@pytest.mark.parametrize("is_linked", [False, True])
def test_old_and_damaged_caches_go_and_nothing_else_does(is_linked, tmp_path):
    folder = tmp_path / "cache"
    if is_linked:
        folder.symlink_to(tmp_path)
    folder.mkdir(exist_ok=True)
    (folder / "thesis.tex").touch()
    with closing(sqlite3.connect(folder / "features.sqlite")) as first_version:
        first_version.execute("CREATE TABLE entries (key BLOB UNIQUE, value BLOB)")
    with closing(DiskStore(folder, 10**6)) as store:
        assert is_cached_at_once(store) and is_cached_at_once(store)
        store.close()
        (folder / "pieces.sqlite").write_bytes(b"junk" * 999)
        with pytest.raises(StoreError):
            store.get([b"key"])
        assert is_cached_at_once(store)
    left = {path.name for path in folder.iterdir() if path.is_file()}
    assert left == {"thesis.tex", "pieces.sqlite", "1.piece"}


def test_a_cache_that_was_deleted_in_use_starts_again(tmp_path):
    with closing(DiskStore(tmp_path / "cache", 10**6)) as store:
        assert is_cached_at_once(store)
        shutil.rmtree(tmp_path / "cache")
        assert [is_cached_at_once(store) for _ in range(2)] == [False, True]


@pytest.mark.parametrize("damage", ["start = NULL", "size = 'text'", "size = 1 << 62"])
def test_nonsense_in_the_index_is_a_miss(damage, tmp_path):
    with closing(DiskStore(tmp_path, 10**6)) as store:
        assert is_cached_at_once(store)
        store._connection.executescript(f"UPDATE entries SET {damage}")
        assert store.get([b"key"]) == [None]


def test_a_piece_that_windows_holds_for_a_reader_fails_no_cache(tmp_path, monkeypatch):
    def in_use(path, missing_ok=False):
        raise PermissionError

    with closing(DiskStore(tmp_path, 5000)) as store, monkeypatch.context() as patch:
        assert is_cached_at_once(store)
        patch.setattr(Path, "unlink", in_use)
        store.put({b"other": b"value"})
        assert store.get([b"key", b"other"]) == [b"value", None]
