import io
import re
import shlex
import signal
import sqlite3
import zipfile
from contextlib import closing

import httpx
import numpy as np
import pytest
import torch
import torchvision

from benchmarks.harness.processes import howdeep, until
from howdeep import HowdeepError, analyze, extract
from howdeep.commands.jobs import fetch
from howdeep.remote.jobs import JobClient
from howdeep_extractor.models import own_models
from howdeep_extractor.models.importing import add_model
from tests.analysis.service.driving import BRIEF, flags, get, start_analysis, steps
from tests.analysis.studies import contents, draw_classes


def test_the_folder_and_the_words_are_those_of_a_local_run(server, lab, tmp_path):
    """With a training set, and participants who are known only by the names of their files."""
    draw_classes(tmp_path / "train", {"animal": 15, "car": 15}, seed=6)
    (tmp_path / "trials").mkdir()
    (tmp_path / "trials" / "consent.pdf").write_text("not for the server")
    for person, rows in lab.table.groupby("participant"):
        rows.drop(columns="participant").to_csv(tmp_path / "trials" / f"é{person}.csv", index=False)
    command = ["analyze", lab.images, "trials", "--train", "train", "--out", "out", *flags(BRIEF)]

    local = howdeep(*command, cwd=tmp_path)
    (tmp_path / "out" / "figures" / "mine.svg").write_text("edited by hand")
    expected = contents(tmp_path / "out")
    (tmp_path / "out" / "layers.csv").unlink()
    remote = howdeep(*command, "--server", server.url, cwd=tmp_path)

    assert contents(tmp_path / "out") == expected
    assert remote.stdout == local.stdout
    for line in local.stderr.splitlines():
        assert line.partition("  ")[0].partition(" ━")[0] in remote.stderr
    assert b"not for the server" not in contents(server.home / "jobs" / "uploads").values()
    job = get(server.url, "/jobs")["jobs"][0]["id"]
    assert f"{server.url}/jobs/{job}\n" in remote.stderr
    assert httpx.get(f"{server.url}/jobs/{job}/report").content == expected["report.html"]


def test_covariates_travel_with_the_job(server, lab, tmp_path):
    sizes = lab.table.groupby("image")["rt_ms"].std().to_frame("size")
    options = BRIEF | {"measure": "rt", "by": "participant", "control_for": tmp_path / "sizes.csv"}
    sizes.to_csv(tmp_path / "sizes.csv")
    local, remote = (
        analyze(lab.images, lab.trials, server=url, **options) for url in (None, server.url)
    )
    assert remote.results == local.results and remote.groups.equals(local.groups)
    (sizes % 7).to_csv(tmp_path / "sizes.csv")
    changed = analyze(lab.images, lab.trials, server=server.url, **options)
    assert changed.layers["rho"].item() != local.layers["rho"].item()


def test_features_travel_in_parts_and_give_the_local_folder(server, lab, tmp_path, monkeypatch):
    monkeypatch.setattr("howdeep.remote.jobs._BATCH_BYTES", 50_000)
    draw_classes(tmp_path / "train", {"animal": 15, "car": 15}, seed=6)
    extract(lab.images, "pixels", units="all", size=32).save(tmp_path / "f.mat")
    train = extract(tmp_path / "train", "pixels", units="all", size=32)
    for out, url in (("local", None), ("remote", server.url)):
        analyze(
            tmp_path / "f.mat", lab.trials, train=train, out=tmp_path / out, server=url, **BRIEF
        )
    assert contents(tmp_path / "remote") == contents(tmp_path / "local")
    (tmp_path / "f.npz").write_text("damaged")
    with pytest.raises(HowdeepError, match=r"Can't read 'f\.npz'"):
        analyze(tmp_path / "f.npz", lab.trials, server=server.url)


def test_only_what_the_server_lacks_is_uploaded(server, tmp_path):
    table = draw_classes(tmp_path / "images", {"animal": 12, "car": 12}, seed=7)
    analyze(tmp_path / "images", table, server=server.url, **BRIEF)
    before = {path: path.stat().st_ino for path in server.home.glob("jobs/uploads/*/*")}
    remote = analyze(tmp_path / "images", table[24:], server=server.url, **BRIEF)
    after = {path: path.stat().st_ino for path in server.home.glob("jobs/uploads/*/*")}
    assert len(after.items() - before.items()) == 1
    assert remote.results == analyze(tmp_path / "images", table[24:], **BRIEF).results


def test_only_the_same_command_finds_a_job_again(server, lab, tmp_path, monkeypatch):
    counts = []
    for home in ("mine", "mine", "yours"):
        monkeypatch.setenv("HOME", str(tmp_path / home))
        analyze(lab.images, lab.trials, server=server.url, **BRIEF)
        counts.append(len(get(server.url, "/jobs")["jobs"]))
    assert counts[0] == counts[1] == counts[2] - 1


def test_an_undrawn_job_leaves_no_earlier_report(server, lab, tmp_path):
    analyze(lab.images, lab.trials, server=server.url, **BRIEF | {"seed": 9})
    job = get(server.url, "/jobs")["jobs"][0]["id"]
    fetch(job, out=tmp_path, server=server.url)
    expected = contents(tmp_path)
    (tmp_path / "report.html").write_text("of other results")
    fetch(job, out=tmp_path, server=server.url)
    assert contents(tmp_path) == expected


def test_bad_input_raises_the_error_of_a_local_run(server, lab, tmp_path):
    errors = []
    for where in (None, server.url):
        with pytest.raises(HowdeepError) as caught:
            analyze(lab.images, lab.table[["image"]], out=tmp_path / "out", server=where, **BRIEF)
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]
    assert not any(tmp_path.iterdir())


def test_an_address_that_is_no_analysis_service_is_named_as_such(server, lab):
    with pytest.raises(HowdeepError, match="is not the right service"):
        analyze(lab.images, lab.trials, server=f"{server.url}/elsewhere", **BRIEF)


def test_other_weights_under_an_old_name_are_other_work(server, lab, tmp_path):
    with torch.device("meta"):
        blanks = torchvision.models.alexnet().state_dict()
    weights = {name: torch.zeros(1).expand(blank.shape) for name, blank in blanks.items()}
    scores = []
    for seed in range(2):
        torch.manual_seed(seed)
        weights["features.0.weight"] = torch.randn(weights["features.0.weight"].shape)
        torch.save(weights, tmp_path / "weights.pt")
        add_model("mine", tmp_path / "weights.pt", "alexnet", server.home)
        options = BRIEF | {"model": "mine", "layers": "conv1"}
        scores.append(analyze(lab.images, lab.trials, server=server.url, **options).scores["score"])
        own_models.remove("mine", server.home)
    assert not np.allclose(*scores)


def test_a_database_that_is_being_written_is_not_sent_in_part(server, lab, tmp_path):
    with closing(sqlite3.connect(tmp_path / "live.db")) as database:
        database.execute("PRAGMA journal_mode = WAL")
        lab.table.to_sql("trials", database)
        with pytest.raises(HowdeepError, match="-wal"):
            analyze(lab.images, tmp_path / "live.db", server=server.url, **BRIEF)


def test_ctrl_c_leaves_the_job_running_and_shows_the_way_back(server, held, lab, tmp_path):
    out = tmp_path / "my results"
    options = BRIEF | {"note": "in the way"}
    other, blocker = start_analysis(server.url, lab.images, lab.trials, tmp_path / "a", options)
    until(lambda: steps(server.url, blocker, "Statistics"))
    client, job = start_analysis(server.url, lab.images, lab.trials, out, BRIEF | {"seed": 8})
    until(lambda: f"GET '/jobs/{job}'" in server.log())
    client.send_signal(signal.SIGINT)
    said = client.communicate()[1]
    assert client.returncode == 130 and "Traceback" not in said and not out.exists()

    listed = howdeep("jobs", "--server", server.url).stdout
    assert re.search(f"{job} .* queued", listed)
    assert re.search(f"{blocker} .* running +Statistics: ", listed)
    howdeep("jobs", "cancel", blocker, "--server", server.url)
    assert "was cancelled" in other.communicate()[1] and other.returncode == 1
    held.allow()

    howdeep(*shlex.split(re.search("howdeep (jobs .*)", said)[1]))
    assert (out / "report.html").exists()
    assert "has finished" in howdeep("jobs", "follow", job, "--server", server.url).stdout
    howdeep("jobs", "delete", job, "--server", server.url)
    assert job not in [listed["id"] for listed in get(server.url, "/jobs")["jobs"]]


def test_an_archive_cannot_write_outside_the_folder(tmp_path):
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        link = zipfile.ZipInfo("link")
        link.external_attr = 0o120777 << 16
        archive.writestr(link, str(tmp_path))
        for name in ("../up", f"{tmp_path}/absolute", "a/../../around"):
            archive.writestr(name, "x")

    class Hostile:
        def request(self, method, path):
            return httpx.Response(200, content=data.getvalue())

    with pytest.raises(HowdeepError, match=r"results\.json"):
        JobClient(Hostile()).fetch("0" * 12, tmp_path / "out")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert not (tmp_path / "out" / "link").is_symlink()
