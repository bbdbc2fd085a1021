"""Drives an analysis service through plain HTTP, as a client in another language would."""

import hashlib
import subprocess

import httpx

from benchmarks.harness.processes import HOWDEEP, until
from tests.analysis.studies import QUICK

BRIEF = QUICK | {"extra_seeds": 0}
ENDLESS = QUICK | {"folds": 20, "fold_repeats": 100, "extra_seeds": 20}
"""Takes minutes, so there is time to interrupt it."""


def digest(data):
    return hashlib.sha256(data).hexdigest()


def upload(url, files):
    """Name -> bytes becomes name -> digest."""
    parts = [("files", (digest(data), data)) for data in files.values()]
    httpx.post(f"{url}/uploads", files=parts, timeout=60).raise_for_status()
    return {name: digest(data) for name, data in files.items()}


def submission(url, lab, options=BRIEF, **changes):
    images = {
        path.relative_to(lab.images).as_posix(): path.read_bytes()
        for path in lab.images.glob("*/*")
    }
    trials = upload(url, {"trials.csv": lab.trials.read_bytes()})
    body = {"images": upload(url, images), "trials": trials, "options": options, "draw": False}
    return body | changes


def submit(url, body):
    reply = httpx.post(f"{url}/jobs", json=body, timeout=120)
    assert reply.status_code == 200, reply.text
    return reply.json()["id"]


def get(url, path):
    return httpx.get(f"{url}{path}", timeout=60).raise_for_status().json()


def ended(url, job):
    until(lambda: get(url, f"/jobs/{job}")["state"] not in ("queued", "running"))
    return get(url, f"/jobs/{job}")


def steps(url, job, stage):
    """How many steps of this stage are done, or None before it starts."""
    return get(url, f"/jobs/{job}")["progress"]["stages"].get(stage, [None])[0]


def flags(options):
    return [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]


def start_analysis(url, images, trials, out, options):
    """`howdeep analyze --server` in the background, and its job."""
    before = {job["id"] for job in get(url, "/jobs")["jobs"]}
    command = [*HOWDEEP, "analyze", images, trials, "--out", out, "--server", url, *flags(options)]
    client = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    def new_jobs():
        assert client.poll() is None, client.stderr.read()
        return {job["id"] for job in get(url, "/jobs")["jobs"]} - before

    return client, until(new_jobs).pop()
