"""Processes are killed with SIGKILL while jobs run. The numbers must be those of a local run."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest

from benchmarks.harness.processes import HOWDEEP, Server, free_port, missing, program, service
from howdeep import HowdeepError, analyze
from howdeep.remote.connection import Connection
from howdeep.remote.extractor import RemoteExtractor
from howdeep_analysis.service import job_runner
from howdeep_analysis.service.job_store import JobStore
from howdeep_proto.contract.features import EXTRACTOR_SERVICE
from howdeep_proto.progress import silent
from howdeep_proto.settings import Settings
from tests.analysis.service.driving import (
    ENDLESS,
    ended,
    get,
    start_analysis,
    steps,
    submission,
    submit,
    until,
)
from tests.analysis.studies import QUICK, contents

DELORME = {"model": "vgg16", "layers": "conv1_1,conv1_2,conv2_1,conv2_2", "extra_seeds": 0}


def restart(*servers):
    for server in servers:
        server.kill()
    for server in servers:
        server.start()


def impatient_worker(home, **env):
    """With waits of seconds in place of minutes."""
    worker = service("analysis", HOWDEEP_HOME=home, **env)
    script = (
        "from howdeep_analysis.service import job_queue; from howdeep.cli import main;"
        "job_queue.ROUND_S, job_queue.MAX_RESUMES = 0.3, 2; main()"
    )
    worker.command[: len(HOWDEEP)] = [sys.executable, "-c", script]
    return worker


def test_delorme_while_redis_the_extractor_and_the_service_are_killed(delorme, redis, tmp_path):
    images, trials, home = delorme / "images", delorme / "trials.csv", tmp_path / "service"
    with (
        service("extractor", HOWDEEP_REDIS_URL=redis.url) as extractor,
        service("analysis", HOWDEEP_HOME=home, HOWDEEP_EXTRACTOR_URL=extractor.url) as analysis,
    ):
        client, job = start_analysis(analysis.url, images, trials, tmp_path / "remote", DELORME)

        def done(stage):
            assert client.poll() is None, client.stderr.read()
            return steps(analysis.url, job, f"{stage} of vgg16") or 0

        for victim, after in ((redis, 30), (extractor, 120)):
            until(lambda after=after: done("Features") > after)
            assert done("Features") < 500
            restart(victim)
        until(lambda: done("Readouts"))
        analysis.kill()
        stored = {path: path.stat().st_ino for path in home.glob("readouts/*.gz")}
        analysis.start()
        assert client.wait() == 0, client.communicate()
        client.communicate()
        assert analysis.log().count(f"Job {job} starts") == 2

    after = {path: path.stat().st_ino for path in home.glob("readouts/*.gz")}
    assert stored.items() < after.items(), "finished layers stay, and others were still to do"
    analyze(images, trials, out=tmp_path / "local", **DELORME)
    assert contents(tmp_path / "remote") == contents(tmp_path / "local")


def test_a_job_waits_for_an_extractor_that_is_not_back_yet(lab, tmp_path):
    """As after a reboot, when the worker is up first."""
    with (
        service("extractor") as extractor,
        service("analysis", HOWDEEP_HOME=tmp_path, HOWDEEP_EXTRACTOR_URL=extractor.url) as worker,
    ):
        job = submit(worker.url, submission(worker.url, lab, QUICK | {"extra_seeds": 20}))
        until(lambda: f"Job {job} starts" in worker.log())
        extractor.kill()
        restart(worker)
        until(lambda: "Waiting for the extractor" in str(get(worker.url, f"/jobs/{job}")))
        extractor.start()
        assert ended(worker.url, job)["state"] == "finished"


def test_a_job_does_not_wait_for_the_extractor_without_end(server, lab, monkeypatch):
    job = ended(server.url, submit(server.url, submission(server.url, lab)))["id"]
    gone = RemoteExtractor(Connection(f"127.0.0.1:{free_port()}", EXTRACTOR_SERVICE, patience_s=0))
    monkeypatch.setattr(job_runner, "EXTRACTOR_PATIENCE_S", 0.5)
    runner = job_runner.JobRunner(JobStore(server.home / "jobs"), gone, Settings())
    with pytest.raises(HowdeepError, match="Gave up waiting for the extractor"):
        runner.run(job, silent, print)


def test_a_job_that_keeps_losing_its_worker_fails(lab, tmp_path):
    with impatient_worker(tmp_path) as worker:
        job = submit(worker.url, submission(worker.url, lab, ENDLESS))
        for starts, how in enumerate((signal.SIGINT, signal.SIGTERM, signal.SIGKILL), 1):
            until(lambda starts=starts: worker.log().count(f"Job {job} starts") == starts)
            worker.kill(how)
            worker.start()
        assert "stopped again and again" in ended(worker.url, job)["failure"]["message"]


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


def nginx(servers, folder):
    port = free_port()
    folder.mkdir()
    upstreams = "".join(f"server 127.0.0.1:{server.port} max_fails=0;" for server in servers)
    scratch = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off;"
        f"{''.join(f'{name}_temp_path {name};' for name in scratch)} upstream all {{ {upstreams} }}"
        f"server {{ listen 127.0.0.1:{port}; client_max_body_size 512m;"
        "location / { proxy_pass http://all; proxy_set_header Host $http_host; } } }"
    )
    return Server([program("nginx"), "-e", "stderr", "-p", folder, "-c", "nginx.conf"], port)


def test_two_extractors_and_two_workers_lose_one_of_each(lab, redis, tmp_path):
    def options(seed):
        return QUICK | {"seed": seed, "fold_repeats": 3, "extra_seeds": 12}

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
        }
        workers = [start(impatient_worker(tmp_path / "home", **shared)) for _ in range(2)]
        front = start(nginx(workers, tmp_path / "workers"))

        jobs = [submit(front.url, submission(front.url, lab, options(seed))) for seed in range(4)]
        (interrupted,) = until(lambda: running_on(workers[0]))
        restart(workers[0], extractors[0])
        assert [ended(front.url, job)["state"] for job in jobs] == ["finished"] * 4
        assert sum(it.log().count(f"Job {interrupted} starts") for it in workers) == 2
        assert all("POST '/features' 200" in extractor.log() for extractor in extractors)

        # A worker that freezes loses its job to the other, and must not spoil it on waking.
        jobs.append(submit(front.url, submission(front.url, lab, options(4))))
        (frozen,) = until(lambda: [it for it in workers if f"Job {jobs[-1]} starts" in it.log()])
        (other,) = set(workers) - {frozen}
        frozen.process.send_signal(signal.SIGSTOP)
        until(lambda: f"Job {jobs[-1]} starts" in other.log())
        frozen.process.send_signal(signal.SIGCONT)
        assert ended(front.url, jobs[-1])["state"] == "finished"

        for seed, job in enumerate(jobs):
            local = analyze(lab.images, lab.trials, **options(seed))
            assert get(front.url, f"/jobs/{job}/results") == local.results

        database.kill(signal.SIGINT)
        until(lambda: httpx.get(f"{other.url}/ready").status_code == 503)
        assert httpx.get(f"{other.url}/jobs").status_code == 503
        assert httpx.get(f"{other.url}/health").status_code == 200
