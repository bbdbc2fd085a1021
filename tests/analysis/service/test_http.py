import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from zipfile import ZipFile

import httpx
import psutil
import pytest

import howdeep
from benchmarks.harness.processes import until
from tests.analysis.service.driving import (
    BRIEF,
    ENDLESS,
    digest,
    ended,
    get,
    steps,
    submission,
    submit,
    upload,
)


def lacking(url, *digests):
    return httpx.post(f"{url}/uploads/lacking", json={"digests": digests}).json()["digests"]


def test_an_upload_is_stored_only_under_its_true_digest(server):
    claimed = digest(b"one")
    for name in (claimed, "../../escaped"):
        reply = httpx.post(f"{server.url}/uploads", files={"files": (name, b"another")})
        assert reply.status_code == 422 and digest(b"another") in reply.json()["detail"]
    assert lacking(server.url, claimed, digest(b"another")) == [claimed, digest(b"another")]
    upload(server.url, {"": b"one"})
    assert lacking(server.url, claimed) == []


def test_results_equal_a_local_run(server, lab):
    job = ended(server.url, submit(server.url, submission(server.url, lab)))
    assert job["state"] == "finished"
    local = howdeep.analyze(lab.images, lab.trials, **BRIEF)
    assert get(server.url, f"/jobs/{job['id']}/results") == local.results
    assert job["progress"]["notes"] == local.audit
    assert job["progress"]["stages"]["Statistics"] == [1, 1]
    assert httpx.get(f"{server.url}/jobs/{job['id']}/report").status_code == 404
    assert 'howdeep_jobs_ended_total{outcome="finished"}' in httpx.get(f"{server.url}/metrics").text


def test_the_same_work_is_done_once(server, lab):
    body = submission(server.url, lab, BRIEF | {"seed": 1}, submitter="me")
    with ThreadPoolExecutor(6) as pool:
        (job,) = set(pool.map(lambda _: submit(server.url, body), range(6)))
    ended(server.url, job)
    reordered = body | {
        "images": dict(reversed(body["images"].items())),
        "options": body["options"] | {"fit": "crop", "model": ["pixels"]},
    }
    assert submit(server.url, reordered) == job
    assert server.log().count(f"Job {job} starts") == 1
    assert submit(server.url, submission(server.url, lab, BRIEF | {"seed": 2})) != job


@pytest.mark.parametrize("submitters", [("one", "another"), (None, None)])
def test_two_people_with_the_same_work_get_a_job_each(server, lab, submitters):
    body = submission(server.url, lab, BRIEF | {"note": str(submitters)})
    jobs = [submit(server.url, body | {"submitter": it}) for it in submitters]
    first, second = (ended(server.url, job) for job in jobs)
    assert first["id"] != second["id"] and first["progress"] == second["progress"]
    assert f"Job {second['id']} starts" not in server.log(), "the work is still done once"
    results = get(server.url, f"/jobs/{first['id']}/results")
    httpx.delete(f"{server.url}/jobs/{first['id']}").raise_for_status()
    assert get(server.url, f"/jobs/{second['id']}/results") == results


@pytest.mark.parametrize(
    ("damaged", "refused"),
    [
        (None, ["archive", "results", "report"]),
        ("results.json", ["archive", "results"]),
        ("scores.csv", ["archive"]),
    ],
)
def test_a_damaged_archive_is_not_served_and_is_made_again(server, lab, damaged, refused):
    body = submission(server.url, lab, BRIEF | {"note": "damaged"}, submitter="me")
    job = ended(server.url, submit(server.url, body))["id"]
    results = get(server.url, f"/jobs/{job}/results")
    archive = server.home / "jobs" / "runs" / job / "analysis.zip"
    data = bytearray(archive.read_bytes())
    if damaged:
        with ZipFile(archive) as whole:
            data[whole.getinfo(damaged).header_offset + 200] ^= 0xFF
    archive.write_bytes(data if damaged else data[:-99])
    if "results" not in refused:
        assert get(server.url, f"/jobs/{job}/results") == results
    for part in refused:
        reply = httpx.get(f"{server.url}/jobs/{job}/{part}")
        assert reply.status_code == 404 and "Submit it again" in reply.json()["detail"]
    again = ended(server.url, submit(server.url, body))["id"]
    assert get(server.url, f"/jobs/{again}/results") == results


def test_names_are_never_paths(server, lab, tmp_path):
    body = submission(server.url, lab)
    (tmp_path / "decoy.csv").write_text("participant,image,correct\n")
    table = body["trials"]["trials.csv"]
    for name in (str(tmp_path / "decoy.csv"), "../" * 12 + f"{tmp_path}/new.csv", "nul\0.csv"):
        job = ended(server.url, submit(server.url, body | {"trials": {name: table}}))
        assert get(server.url, f"/jobs/{job['id']}/results")["trial_files"] == {name: table}
    assert [path.read_text() for path in tmp_path.iterdir()] == ["participant,image,correct\n"]


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"options": {"model": "vgg61"}}, 404, "vgg61"),
        ({"options": {"model": "/etc/hostname"}}, 404, "/etc/hostname"),
        ({"options": {"model": "m" * 201}}, 422, "200 characters"),
        ({"options": BRIEF | {"layers": "conv9"}}, 422, "conv9"),
        ({"options": BRIEF | {"extractor": "localhost"}}, 422, "extractor"),
        ({"options": BRIEF | {"target": "\ud800"}}, 422, "text"),
        ({"trials": {"t.csv": "../jobs.sqlite"}}, 422, "trials"),
        ({"trials": {"t.csv": digest(b"never sent")}}, 409, "Upload them first"),
        ({"images": {}}, 422, "images"),
    ],
)
def test_a_bad_submission_is_refused_at_once(server, lab, change, status, words):
    body = json.dumps(submission(server.url, lab) | change)
    headers = {"Content-Type": "application/json"}
    reply = httpx.post(f"{server.url}/jobs", content=body, headers=headers, timeout=120)
    assert (reply.status_code, words in reply.json()["detail"]) == (status, True), reply.text


def test_a_failed_job_says_why_runs_once_and_can_be_submitted_again(server, lab):
    body = submission(server.url, lab, BRIEF | {"target": "zebra"})
    job = ended(server.url, submit(server.url, body))
    assert job["state"] == "failed"
    assert "'zebra'" in job["failure"]["message"] and job["failure"]["status"] == 422
    assert httpx.get(f"{server.url}/jobs/{job['id']}/archive").status_code == 409
    assert ended(server.url, submit(server.url, body))["id"] != job["id"]
    assert server.log().count(f"Job {job['id']} starts") == 1


def test_cancelling_frees_the_worker(server, lab):
    body = submission(server.url, lab, ENDLESS)
    endless = submit(server.url, body)
    until(lambda: steps(server.url, endless, "Readouts of pixels") is not None)
    waiting = submit(server.url, submission(server.url, lab, BRIEF | {"seed": 3}))
    assert get(server.url, f"/jobs/{waiting}")["state"] == "queued"
    assert httpx.post(f"{server.url}/jobs/{endless}/cancel").json()["state"] == "cancelled"
    assert ended(server.url, waiting)["state"] == "finished"
    assert get(server.url, f"/jobs/{endless}")["state"] == "cancelled"
    assert httpx.post(f"{server.url}/jobs/{waiting}/cancel").json()["state"] == "finished"

    again = submit(server.url, body)
    assert again != endless
    until(lambda: steps(server.url, again, "Readouts of pixels") is not None)
    assert httpx.delete(f"{server.url}/jobs/{again}").status_code == 204
    until(lambda: f"Job {again} ends" in server.log())
    assert httpx.get(f"{server.url}/jobs/{again}").status_code == 404
    assert not (server.home / "jobs" / "runs" / again).exists()


def test_deleting_a_job_removes_only_its_own_uploads(server, lab):
    shared = submission(server.url, lab)
    own = upload(server.url, {"own.csv": lab.trials.read_bytes() + b"\n"})
    ended(server.url, submit(server.url, shared))
    job = ended(server.url, submit(server.url, shared | {"trials": own}))["id"]
    httpx.delete(f"{server.url}/jobs/{job}").raise_for_status()
    until(lambda: not any(server.home.rglob(own["own.csv"])))
    assert lacking(server.url, *shared["images"].values()) == []


def test_a_damaged_upload_gives_no_numbers(server, lab):
    data = lab.trials.read_bytes() + b"\n\n"
    body = submission(server.url, lab, trials=upload(server.url, {"trials.csv": data}))
    (stored,) = server.home.rglob(digest(data))
    stored.write_bytes(data[: data.index(b"\n005")])
    assert "damaged" in ended(server.url, submit(server.url, body))["failure"]["message"]
    assert lacking(server.url, digest(data)) == [digest(data)]


def test_the_job_engine_pickles_nothing_and_opens_no_socket(server, lab):
    ended(server.url, submit(server.url, submission(server.url, lab)))
    with closing(sqlite3.connect(server.home / "jobs" / "jobs.sqlite")) as database:
        for table in ("workflow_status", "operation_outputs"):
            formats = database.execute(f"SELECT DISTINCT serialization FROM {table}").fetchall()
            assert formats == [("portable_json",)]
    sockets = psutil.Process(server.process.pid).net_connections("inet")
    assert {tuple(socket.laddr) for socket in sockets} == {("127.0.0.1", server.port)}
