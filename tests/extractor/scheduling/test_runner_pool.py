import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

import howdeep
from howdeep_extractor import extractor
from howdeep_extractor.scheduling import runner_pool
from howdeep_extractor.scheduling.runner_pool import RunnerPool
from howdeep_proto.errors import BusyError, OutOfMemoryError
from tests.extractor.pictures import write_pictures


class Model:
    def __init__(self):
        self.hook = self  # A cycle, as in a real network.


def test_the_idle_make_way_and_the_budget_is_never_passed():
    pool = RunnerPool(100)
    with pool.lease("a", 40, Model) as model:
        first = weakref.ref(model)
    del model
    with pool.lease("b", 40, Model), pool.lease("c", 40, Model):
        assert first() is None
        with pytest.raises(BusyError), pool.lease("d", 40, Model, patience_s=0):
            pass
        with pool.lease("small", 10, Model, patience_s=0):
            pass


def test_any_number_of_models_that_fit_are_loaded_once():
    pool, loads = RunnerPool(100), []
    for key in [*range(10)] * 3:
        with pool.lease(key, 10, lambda key=key: loads.append(key) or Model()):
            pass
    assert loads == [*range(10)]


def test_a_model_larger_than_the_budget_runs_and_leaves_room_for_a_small_one():
    pool = RunnerPool(100)
    with pool.lease("huge", 500, Model, 0) as huge, pool.lease("small", 5, Model, 0) as small:
        assert huge is not small


def test_a_fourth_model_gets_its_turn_while_three_are_never_idle(monkeypatch):
    monkeypatch.setattr(runner_pool, "TURN_PER_LOADING_TIME", 0)
    pool = RunnerPool(90)

    def use(key, patience_s):
        with pool.lease(key, 30, Model, patience_s):
            return key

    with ExitStack() as oldest, ExitStack() as others, ThreadPoolExecutor() as threads:
        oldest.enter_context(pool.lease("a", 30, Model))
        for key in "bc":
            others.enter_context(pool.lease(key, 30, Model))
        fourth = threads.submit(use, "d", 30)
        while not pool._line:
            time.sleep(0.01)
        assert use("b", 0) == "b"
        with pytest.raises(BusyError):
            use("a", 0)
        oldest.close()
        assert fourth.result() == "d"


def test_extract_keeps_its_model_loaded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOWDEEP_HOME", str(tmp_path / "home"))
    opened, open_engine = [], extractor.open_engine
    monkeypatch.setattr(
        extractor, "open_engine", lambda *given: opened.append(1) or open_engine(*given)
    )
    for seed in range(2):
        howdeep.extract(write_pictures(tmp_path / "images", ["a.png"], seed), "pixels")
    assert len(opened) == 1


def test_loading_one_model_does_not_stall_another():
    pool, loading, served = RunnerPool(100), threading.Event(), threading.Event()
    overtaken = []

    def load_slowly():
        with pool.lease("slow", 10, lambda: loading.set() or overtaken.append(served.wait(30))):
            pass

    thread = threading.Thread(target=load_slowly)
    thread.start()
    assert loading.wait(30)
    with pool.lease("quick", 10, Model):
        served.set()
    thread.join()
    assert overtaken == [True]


def test_a_model_that_was_told_to_try_again_keeps_its_place_for_a_moment(monkeypatch):
    monkeypatch.setattr(runner_pool, "TURN_PER_LOADING_TIME", 0)
    monkeypatch.setattr(runner_pool, "PLACE_KEPT_S", 0.5)
    pool = RunnerPool(100)
    with pool.lease("busy", 60, Model):
        for key in ("waiting", "busy"):
            with pytest.raises(BusyError), pool.lease(key, 60, Model, patience_s=0):
                pass
        with pool.lease("busy", 60, Model):  # Once the other has failed to come back.
            pass


def test_a_small_model_whose_leaving_is_of_no_use_is_served_meanwhile(monkeypatch):
    monkeypatch.setattr(runner_pool, "TURN_PER_LOADING_TIME", 0)
    pool = RunnerPool(100)

    def use(key, size, patience_s):
        with pool.lease(key, size, Model, patience_s) as model:
            return model

    small = use("small", 5, 0)
    with ThreadPoolExecutor() as threads, pool.lease("busy", 60, Model):
        threads.submit(use, "waiting", 60, 30)
        while not pool._line:
            time.sleep(0.01)
        assert use("small", 5, 0) is small


def test_memory_that_runs_out_while_a_model_loads_is_named(tmp_path, monkeypatch):
    def open_engine(*given):
        raise RuntimeError("DefaultCPUAllocator: can't allocate memory")

    monkeypatch.setenv("HOWDEEP_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(extractor, "open_engine", open_engine)
    with pytest.raises(OutOfMemoryError, match="HOWDEEP_MODELS_GB"):
        howdeep.extract(write_pictures(tmp_path / "images", ["a.png"]), "pixels")
