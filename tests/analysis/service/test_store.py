import io
import json
import os
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest

from benchmarks.harness.processes import howdeep, missing, service
from howdeep_analysis.service.job_queue import JobQueue
from howdeep_analysis.service.job_store import JobStore
from howdeep_analysis.service.uploads import GRACE_S, SHORT_GRACE_S
from howdeep_proto.contract.jobs import Submission
from howdeep_proto.errors import ConflictError, TooLargeError, UnavailableError
from howdeep_proto.settings import Settings
from tests.analysis.service.driving import BRIEF, digest, ended, get, submission, submit


def add(store, data, age_s=0):
    store.uploads.add(digest(data), io.BytesIO(data))
    os.utime(store.uploads.path(digest(data)), (time.time() - age_s,) * 2)
    return digest(data)


def test_what_no_job_needs_goes_after_its_grace(tmp_path):
    store = JobStore(Settings(home=tmp_path))
    store.root.mkdir()
    names = ("used", "of a newer job", "of an unqueued job", "asked for", "new", "abandoned")
    files = {name: add(store, name.encode()) for name in names}
    for job, name in zip("abc", names, strict=False):
        store.add_job(job, Submission(images={"x": files[name]}, trials={"y": files[name]}))
    record = store.folder("b") / "job.json"
    record.write_text(json.dumps({"format_version": 3, "files": [files["of a newer job"]]}))
    long_ago = time.time() - GRACE_S - 60
    for path in tmp_path.rglob("*"):
        if path.name != files["new"]:
            os.utime(path, (long_ago, long_ago))
    for job in "ab":
        (store.folder(job) / ".howdeep-of-a-killed-worker").mkdir()

    store.uploads.lacking([files["asked for"]])
    store.sweep({"a", "b"}, active={"b"})

    gone = store.uploads.lacking(files.values())
    assert gone == [files["of an unqueued job"], files["abandoned"]]
    assert [path.parent.name for path in tmp_path.rglob(".howdeep-*")] == ["b"]
    with pytest.raises(ConflictError, match="Upgrade howdeep"):
        store.submission("b")
    record.write_text("{")
    with pytest.raises(ConflictError, match="damaged"):
        store.submission("b")


def test_uploads_with_no_job_stay_under_their_cap(tmp_path):
    store = JobStore(Settings(home=tmp_path, uploads_gb=35_000 / 1e9))
    store.root.mkdir()
    used = add(store, bytes(30_000), age_s=9 * SHORT_GRACE_S)
    store.add_job("a", Submission(images={"x": used}, trials={}))
    old = [add(store, bytes([n]) * 10_000, age_s=(8 - n) * SHORT_GRACE_S) for n in range(4)]
    assert store.uploads.lacking([used, *old]) == old[:1]  # Asking renews the others.
    with pytest.raises(TooLargeError, match="HOWDEEP_UPLOADS_GB"):
        add(store, b"x" * 10_000)


@contextmanager
def small_disk(folder):
    """A file system of 150 MB at `folder`, for commands that start with the words yielded."""
    script = 'mount -t tmpfs -o size=150m none "$0" && echo mounted && exec cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            missing("a mount namespace")
        yield ["nsenter", f"--target={holder.pid}", "--user", "--mount", "--preserve-credentials"]


def test_a_full_disk_has_a_way_out(lab, tmp_path):
    with small_disk(tmp_path) as inside:
        server = service("analysis", HOWDEEP_HOME=tmp_path)
        server.command[:0] = inside

        def shell(line):
            subprocess.run([*inside, "sh", "-c", line, tmp_path], capture_output=True)

        def status(method, path, **arguments):
            reply = httpx.request(method, server.url + path, **arguments)
            assert reply.is_success or "disk is full" in reply.json()["detail"]
            return reply.status_code

        with server:
            body = submission(server.url, lab)
            jobs = [ended(server.url, submit(server.url, body))["id"] for _ in range(2)]
            shell('cat /dev/zero >> "$0/filler"')
            assert status("GET", "/ready") == 503
            assert status("POST", "/uploads", files={"files": (digest(b"x"), b"x")}) == 413
            assert status("POST", "/jobs", json=body) == 413
            assert status("DELETE", f"/jobs/{jobs[0]}") == 204

            server.kill()
            shell('cat /dev/zero >> "$0/filler"')
            server.start()
            assert status("GET", f"/jobs/{jobs[1]}/archive") == 200
            assert status("DELETE", f"/jobs/{jobs[1]}") == 204

            shell('rm "$0/filler"')
            assert status("GET", "/ready") == 200
            again = submit(server.url, submission(server.url, lab, BRIEF | {"seed": 1}))
            assert ended(server.url, again)["state"] == "finished"


def test_the_jobs_of_format_version_1_are_finished_and_served(tmp_path):
    """The sample is the `jobs` folder of a killed service: one job finished, one queued."""
    shutil.unpack_archive(Path(__file__).with_name("version_1.zip"), tmp_path / "jobs")
    with service("analysis", HOWDEEP_HOME=tmp_path) as server:
        waiting, done = (job["id"] for job in get(server.url, "/jobs")["jobs"])
        assert ended(server.url, waiting)["state"] == "finished"
        for job in (waiting, done):
            fetched = howdeep("jobs", "fetch", job, "--server", server.url, "--out", tmp_path / job)
            assert "pixels" in fetched.stdout


def test_a_deletion_during_a_submission_leaves_the_files_that_it_has_found(tmp_path, monkeypatch):
    store = JobStore(Settings(home=tmp_path))
    store.root.mkdir()
    queue, file = JobQueue(store, SimpleNamespace(key=repr)), add(store, b"shared")
    lacking = store.uploads.lacking

    def lacking_then_deleted(digests):
        absent = lacking(digests)
        store.uploads.remove_unused([file], time.time() + 1)
        return absent

    monkeypatch.setattr(store.uploads, "lacking", lacking_then_deleted)
    monkeypatch.setattr(queue, "_finished_with", lambda key: [])
    with pytest.raises(UnavailableError):  # This queue has no database.
        queue.submit(Submission(images={"x": file}, trials={}))
    assert not lacking([file])
