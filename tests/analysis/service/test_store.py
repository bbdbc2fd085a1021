import io
import json
import os
import shutil
import time
from pathlib import Path

import pytest

from benchmarks.harness.processes import howdeep, service
from howdeep_analysis.service.job_store import GRACE_S, JobStore
from howdeep_proto.contract.jobs import Submission
from howdeep_proto.errors import ConflictError
from tests.analysis.service.driving import digest, ended, get


def test_uploads_that_no_job_refers_to_go_after_their_grace(tmp_path):
    store = JobStore(tmp_path)
    names = ("used", "of a newer job", "of an unqueued job", "asked for", "new", "abandoned")
    files = {name: digest(name.encode()) for name in names}
    for name in names:
        store.add_upload(files[name], io.BytesIO(name.encode()))
    for job, name in zip("abc", names, strict=False):
        store.add_job(job, Submission(images={"x": files[name]}, trials={"y": files[name]}))
    record = store.archive("b").with_name("job.json")
    record.write_text(json.dumps({"format_version": 3, "files": [files["of a newer job"]]}))
    long_ago = time.time() - GRACE_S - 60
    for path in tmp_path.rglob("*"):
        if path.name != files["new"]:
            os.utime(path, (long_ago, long_ago))

    store.lacking([files["asked for"]])
    store.sweep({"a", "b"})

    assert store.lacking(files.values()) == [files["of an unqueued job"], files["abandoned"]]
    with pytest.raises(ConflictError, match="Upgrade howdeep"):
        store.submission("b")


def test_the_jobs_of_format_version_1_are_finished_and_served(tmp_path):
    """The sample is the `jobs` folder of a killed service: one job finished, one queued."""
    shutil.unpack_archive(Path(__file__).with_name("version_1.zip"), tmp_path / "jobs")
    with service("analysis", HOWDEEP_HOME=tmp_path) as server:
        waiting, done = (job["id"] for job in get(server.url, "/jobs")["jobs"])
        assert ended(server.url, waiting)["state"] == "finished"
        for job in (waiting, done):
            fetched = howdeep("jobs", "fetch", job, "--server", server.url, "--out", tmp_path / job)
            assert "pixels" in fetched.stdout
