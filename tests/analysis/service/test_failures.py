"""Processes are killed with SIGKILL while jobs run. The numbers must be those of a local run."""

import gzip
import os
import shutil
import signal
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import psutil
import pytest

from benchmarks.harness.holding import Hold, prepared
from benchmarks.harness.processes import Server, free_port, missing, nginx, service, until
from howdeep import HowdeepError, analyze
from howdeep.remote.connection import Connection
from howdeep.remote.extractor import RemoteExtractor
from howdeep_analysis.service import job_runner
from howdeep_analysis.service.job_store import JobStore
from howdeep_proto.contract.features import EXTRACTOR_SERVICE
from howdeep_proto.errors import OutOfMemoryError
from howdeep_proto.progress import silent
from howdeep_proto.settings import Settings
from tests.analysis.service.driving import ended, get, steps, submission, submit
from tests.analysis.studies import QUICK

DELORME = QUICK | {"model": "untrained:alexnet", "layers": "conv1,conv2", "extra_seeds": 0}
NETWORK = "howdeep_extractor.engines.fused_engine:FusedEngine.run"
STORING = "howdeep_analysis.scoring.stored:StoredReadouts.put"
IMPATIENT = """
from howdeep_analysis.service import job_queue
job_queue.ROUND_S, job_queue.MAX_RESUMES, job_queue.DATABASE_PATIENCE_S = 0.5, 2, 4
"""


def restart(*servers):
    for server in servers:
        server.kill()
    for server in servers:
        server.start()


def test_delorme_while_redis_the_extractor_and_the_service_are_killed(delorme, redis, tmp_path):
    images, trials, home = delorme / "images", delorme / "trials.csv", tmp_path / "service"
    # The pixels and the first layer are stored, and the second is not.
    network, storing = Hold(NETWORK, tmp_path, calls=2), Hold(STORING, tmp_path, calls=2)
    with (
        prepared("extractor", network.script, HOWDEEP_REDIS_URL=redis.url) as extractor,
        prepared(
            "analysis", storing.script, HOWDEEP_HOME=home, HOWDEEP_EXTRACTOR_URL=extractor.url
        ) as analysis,
        ThreadPoolExecutor() as pool,
    ):
        client = pool.submit(analyze, images, trials, server=analysis.url, **DELORME)
        network.wait_for(extractor.process)
        [job] = (job["id"] for job in get(analysis.url, "/jobs")["jobs"])
        restart(redis)
        network.allow(12)
        network.wait_for(extractor.process)
        extractor.kill()
        network.allow()
        extractor.start()

        storing.wait_for(analysis.process)
        extractor.kill()
        analysis.kill()
        # Packed in another way, they would change if they were computed again.
        stored = {
            path: gzip.compress(gzip.decompress(path.read_bytes()))
            for path in home.glob("readouts/*.gz")
        }
        for path, data in stored.items():
            path.write_bytes(data)
        storing.allow()
        analysis.start()  # As after a reboot, the worker is up first.
        until(lambda: "Waiting for the extractor" in str(get(analysis.url, f"/jobs/{job}")))
        extractor.start()
        remote = client.result()
        assert analysis.log().count(f"Job {job} starts") == 2

    after = {path: path.read_bytes() for path in home.glob("readouts/*.gz")}
    assert stored.items() < after.items(), "finished layers stay, and others were still to do"
    local = analyze(images, trials, **DELORME)
    assert remote.results == local.results and remote.scores.equals(local.scores)


def test_a_job_does_not_wait_for_the_extractor_without_end(server, lab, monkeypatch):
    job = ended(server.url, submit(server.url, submission(server.url, lab)))["id"]
    gone = RemoteExtractor(Connection(f"127.0.0.1:{free_port()}", EXTRACTOR_SERVICE, patience_s=0))
    monkeypatch.setattr(job_runner, "EXTRACTOR_PATIENCE_S", 0.5)
    runner = job_runner.JobRunner(JobStore(Settings(home=server.home)), gone, Settings())
    with pytest.raises(HowdeepError, match="Gave up waiting for the extractor"):
        runner.run(job, silent, print)

    def out_of_memory(*_):
        raise OutOfMemoryError("Memory ran out while an image was decoded.")

    monkeypatch.setattr(runner, "_analyze", out_of_memory)
    monkeypatch.setattr(job_runner, "EXTRACTOR_PATIENCE_S", 0)
    with pytest.raises(HowdeepError, match="Gave up waiting for memory"):
        runner.run(job, silent, print)


def test_a_job_that_keeps_losing_its_worker_fails(lab, tmp_path):
    script = IMPATIENT + Hold(STORING, tmp_path, calls=0).script
    with prepared("analysis", script, HOWDEEP_HOME=tmp_path) as worker:
        job = submit(worker.url, submission(worker.url, lab))
        for starts, how in enumerate((signal.SIGINT, signal.SIGTERM, signal.SIGKILL), 1):
            until(lambda starts=starts: worker.log().count(f"Job {job} starts") == starts)
            worker.kill(how)
            worker.start()
        assert "stopped again and again" in ended(worker.url, job)["failure"]["message"]
    store = JobStore(Settings(home=tmp_path))
    store.sweep({job}, active=())
    assert [path.name for path in store.folder(job).iterdir()] == ["job.json"]


@contextmanager
def postgres():
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=""
    )
    programs, port = Path(found or missing("PostgreSQL")).resolve().parent, free_port()
    with tempfile.TemporaryDirectory() as data:
        user = []
        if os.geteuid() == 0:  # It refuses to run as root.
            user = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
            shutil.chown(data, "postgres")
        create = [*user, programs / "initdb", "--no-sync", "-U", "howdeep", data]
        subprocess.run(create, check=True, capture_output=True)
        with Server([*user, programs / "postgres", "-D", data, "-k", data, "-p", port], port) as it:
            it.url = f"postgresql://howdeep@127.0.0.1:{port}/howdeep"
            until(lambda: "ready to accept connections" in it.log())
            try:
                yield it
            finally:
                it.kill(signal.SIGQUIT)


def test_two_extractors_and_two_workers_lose_one_of_each(lab, redis, tmp_path):
    def options(seed):
        return QUICK | {"seed": 10 * seed, "extra_seeds": 1}

    def running_on(worker):
        jobs = [job for job in get(front.url, "/jobs")["jobs"] if job["state"] == "running"]
        return [job["id"] for job in jobs if f"Job {job['id']} starts" in worker.log()]

    with ExitStack() as stack:
        start = stack.enter_context
        database = start(postgres())
        extractors = [start(service("extractor", HOWDEEP_REDIS_URL=redis.url)) for _ in range(2)]
        shared = {
            "HOWDEEP_EXTRACTOR_URL": start(nginx(extractors, tmp_path / "extractors")).url,
            "HOWDEEP_DATABASE_URL": database.url,
            "HOWDEEP_HOME": tmp_path / "home",
        }
        storing = Hold(STORING, tmp_path, calls=1)
        workers = [start(prepared("analysis", IMPATIENT + storing.script, **shared)) for _ in "ab"]
        front = start(nginx(workers, tmp_path / "workers"))

        jobs = [submit(front.url, submission(front.url, lab, options(seed))) for seed in range(4)]
        storing.wait_for(workers[0].process)
        (interrupted,) = running_on(workers[0])
        restart(workers[0], extractors[0])
        storing.allow()
        assert [ended(front.url, job)["state"] for job in jobs] == ["finished"] * 4
        assert sum(it.log().count(f"Job {interrupted} starts") for it in workers) == 2
        assert all("POST '/features' 200" in extractor.log() for extractor in extractors)

        # A worker that freezes loses its job to the other, and must not spoil it on waking.
        storing.allow(0)
        jobs.append(submit(front.url, submission(front.url, lab, options(4))))
        (frozen,) = until(lambda: [it for it in workers if f"Job {jobs[-1]} starts" in it.log()])
        (other,) = set(workers) - {frozen}
        storing.wait_for(frozen.process)
        until(lambda: steps(front.url, jobs[-1], "Readouts of pixels") is not None)
        frozen.process.send_signal(signal.SIGSTOP)
        until(lambda: f"Job {jobs[-1]} starts" in other.log())
        frozen.process.send_signal(signal.SIGCONT)
        storing.allow()
        assert ended(front.url, jobs[-1])["state"] == "finished"

        for seed, job in enumerate(jobs):
            local = analyze(lab.images, lab.trials, **options(seed))
            assert get(front.url, f"/jobs/{job}/results") == local.results

        # A database that freezes holds no request, and one that dies makes the workers unready.
        master = psutil.Process(database.process.pid)
        processes = [master, *master.children()]
        for process in processes:
            process.suspend()
        try:
            assert httpx.delete(f"{other.url}/jobs/{jobs[0]}", timeout=60).status_code == 503
        finally:
            for process in processes:
                process.resume()
        until(lambda: httpx.get(f"{other.url}/ready").status_code == 200)
        database.kill(signal.SIGINT)
        until(lambda: httpx.get(f"{other.url}/ready").status_code == 503)
        assert httpx.get(f"{other.url}/jobs").status_code == 503
        assert httpx.get(f"{other.url}/health").status_code == 200
