"""The server's side, through its HTTP interface."""

import hashlib
import shutil
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from random import Random

import pytest
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from benchmarks.harness.photographs import build, photographs
from benchmarks.harness.processes import howdeep
from howdeep.commands import experiment as commands
from howdeep_analysis.trials.reader import read_trials
from howdeep_experiment.session.app import experiment_app
from howdeep_experiment.session.database import FORMAT_VERSION
from howdeep_experiment.session.export import export_study
from howdeep_experiment.session.schedule import plan_trials
from howdeep_experiment.session.study import Study, release_participant
from howdeep_experiment.session.wording import Texts, Wording, read_texts
from howdeep_experiment.stimuli.stimulus_folder import Stimulus
from howdeep_proto.errors import ConflictError, InputError
from howdeep_proto.files.tables import write_csv
from howdeep_proto.images.folders import trial_files
from howdeep_proto.options.experiment import ExportOptions, PageOptions, TaskOptions
from howdeep_proto.options.trials import TrialOptions

VERSION_1 = Path(__file__).with_name("version_1")


@pytest.fixture(autouse=True)
def seeded_plans(monkeypatch):
    random = Random(0)
    monkeypatch.setattr("howdeep_experiment.session.study.SystemRandom", lambda: random)


@pytest.fixture
def data(tmp_path):
    return tmp_path / "study.sqlite"


@pytest.fixture
def open_study(stimuli, data):
    def open_study(folder=stimuli, consent="I consent.", page=None, **task):
        task = TaskOptions(**{"blocks": 2} | task)
        texts = Texts(consent=consent, instructions="Look.")
        return experiment_app(Study(data, folder, task, PageOptions(**page or {}), texts))

    return open_study


def visitor(app, secret):
    return TestClient(app, headers={"Howdeep-Token": hashlib.sha256(secret.encode()).hexdigest()})


def agree(client, name, edition=None):
    edition = edition or client.get("/api/welcome").json()["edition"]
    return client.post("/api/join", json={"participant": name, "edition": edition})


def join(app, name):
    client = visitor(app, name)
    agree(client, name).raise_for_status()
    return client


def answer(number, **changes):
    timing = {"rt_ms": 400, "exposure_ms": 50, "frame_ms": 16.67}
    return {"number": number, "outcome": "answered", "key": "s"} | timing | changes


def send(client, *results):
    return client.post("/api/results", json=results)


def sql(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


def test_the_defaults_are_the_papers():
    stimuli = [
        Stimulus(name=str(n), label="x", is_target=True, set_number=1, sha256="")
        for n in range(300)
    ]
    task = TaskOptions()
    plan = plan_trials(stimuli, 1, task, Random(0))
    assert Counter(trial.block for trial in plan) == dict.fromkeys(range(1, 7), 50)
    fixations = [trial.fixation_ms for trial in plan]
    assert 1100 <= min(fixations) < 1120 and 1580 < max(fixations) <= 1600
    assert ({trial.deadline_ms for trial in plan}, task.exposure_ms) == ({500}, 50)
    assert [trial.image for trial in plan] != [stimulus.name for stimulus in stimuli]


@given(st.integers(6, 60), st.integers(1, 2), st.booleans(), st.integers())
def test_a_plan_shows_each_image_of_one_set_once(size, rounds, shuffle, seed):
    stimuli = [
        Stimulus(name=f"{number}/{n}", label="x", is_target=True, set_number=number, sha256="")
        for number in range(3)
        for n in range(size)
    ]
    task = TaskOptions(blocks=3 * rounds, deadline_ms="500,500,900", shuffle_deadlines=shuffle)
    plan = plan_trials(stimuli, 2, task, Random(seed))
    assert all(trial.block == 0 and trial.image.startswith("0/") for trial in plan[:size])
    assert sorted(trial.image for trial in plan[size:]) == sorted(f"2/{n}" for n in range(size))
    sizes = Counter((trial.block, trial.deadline_ms) for trial in plan[size:])
    assert max(sizes.values()) - min(sizes.values()) <= 1
    deadlines, listed = [deadline for _, deadline in sizes], [500, 500, 900] * rounds
    assert sorted(deadlines) == sorted(listed) and (shuffle or deadlines == listed)


@pytest.mark.parametrize(
    "options",
    [
        {"keys": "s,S"},
        {"keys": "left,right"},
        {"fixation_ms": "1600,1100"},
        {"deadline_ms": "500,1000,1500,2000"},
        {"deadline_ms": "0.5"},
        {"exposure_ms": 600},
    ],
)
def test_impossible_settings_are_refused(options):
    with pytest.raises(ValidationError):
        TaskOptions(**options)


def test_people_who_arrive_at_once_are_spread_over_sets_keys_and_orders(open_study, data):
    app = open_study()
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: join(app, f"p{number}"), range(30)))
    people = export_study(data, ExportOptions()).participants
    assert people["set"].tolist().count(1) == 15
    assert set(people["target_key"]) == {"s", "l"}
    assert len(sql(data, "SELECT DISTINCT code FROM participants")) == 30
    assert len(sql(data, "SELECT DISTINCT image FROM trials WHERE number = 3")) > 4


def test_dropouts_are_replaced_in_their_set(open_study, data):
    app = open_study()
    send(join(app, "a"), *map(answer, range(1, 11)))
    join(app, "b")
    sql(data, "UPDATE participants SET active_at = datetime('now', '-1 hour')")
    join(app, "c")
    assert export_study(data, ExportOptions()).participants["set"].tolist() == [1, 2, 2]


def test_the_first_result_stands_and_touches_nobody_else(open_study, data):
    app = open_study()
    first, second = join(app, "a"), join(app, "b")
    send(first, answer(3), answer(3, rt_ms=1)).raise_for_status()
    send(join(app, "a"), answer(3, rt_ms=2)).raise_for_status()
    trials = export_study(data, ExportOptions()).trials
    assert trials[["participant", "rt_ms"]].to_numpy().tolist() == [["a", 400]]
    assert agree(second, "a").status_code == 409
    stranger = visitor(app, "guess")
    assert agree(stranger, "a").status_code == 409
    assert stranger.get("/api/standing").status_code == 403
    assert send(stranger, answer(4)).status_code == 403


def test_the_page_learns_no_class_and_no_code_before_its_time(open_study, stimuli):
    person = join(open_study(), "a")
    send(person, *map(answer, range(1, 10)))
    standing = person.get("/api/standing")
    assert "animal" not in standing.text and "scene" not in standing.text
    assert standing.json()["completion"] is None
    [trial] = standing.json()["trials"]
    assert trial["right_key"] is None
    image = person.get(f"/api/images/{trial['image']}").content
    assert image in [path.read_bytes() for path in stimuli.glob("images/*/*")]
    assert b"animal" not in image and b"scene" not in image
    for path in ("/study.sqlite", "/stimuli.json", "/%2e%2e/app.py", "/docs", "/api/images/1"):
        assert person.get(path).status_code == 404
    assert "default-src 'none'" in person.get("/").headers["Content-Security-Policy"]


@pytest.mark.parametrize(
    "changes",
    [
        {"number": 11},
        {"number": 2**70},
        {"key": "x"},
        {"key": None},
        {"rt_ms": 501},
        {"rt_ms": -1},
        {"exposure_ms": "nan"},
        {"frame_ms": None},
        {"outcome": "timeout"},
    ],
)
def test_a_bad_result_is_refused_and_stores_nothing(open_study, data, changes):
    assert send(join(open_study(), "a"), answer(3), answer(4) | changes).status_code in (404, 422)
    assert not sql(data, "SELECT * FROM trials WHERE outcome IS NOT NULL")


def test_the_task_is_fixed_by_the_first_participant_and_the_words_are_not(open_study, data):
    open_study(exposure_ms=100)
    join(open_study(), "a")
    with pytest.raises(ConflictError, match=r"--exposure-ms 50 --deadline-ms 500"):
        open_study(exposure_ms=100, deadline_ms="500,900")
    join(open_study(consent="Amended."), "b")
    agreed = "SELECT consent FROM participants p JOIN texts t ON t.id = p.texts ORDER BY p.id"
    assert sql(data, agreed) == [("I consent.",), ("Amended.",)]


def test_nobody_joins_on_other_terms_than_they_were_shown(open_study, data):
    first = visitor(open_study(), "a").get("/api/welcome").json()
    assert visitor(open_study(), "a").get("/api/welcome").json() == first
    for change in ({"consent": "Amended."}, {"keys": "f,j"}):
        assert agree(visitor(open_study(**change), "a"), "a", first["edition"]).status_code == 412
    assert not sql(data, "SELECT * FROM participants")

    join(open_study(), "a")
    amended = open_study(consent="Amended.")
    agree(visitor(amended, "a"), "a", first["edition"]).raise_for_status()  # A repeated request.
    release_participant(data, "a")
    agree(visitor(amended, "another browser"), "a").raise_for_status()
    agreed = "SELECT consent FROM {} p JOIN texts t ON t.id = p.texts"
    assert sql(data, agreed.format("participants")) == [("I consent.",)]
    assert sql(data, agreed.format("later_consents")) == [("Amended.",)]


def test_bad_ids_are_refused_before_the_consent_and_good_ones_come_back(open_study, data, tmp_path):
    app = open_study()
    stranger = visitor(app, "stranger")
    for bad in ("ID", "a b", "+", "a" * 101, "${e://Field/ID}"):
        assert stranger.post("/api/place", json={"participant": bad}).status_code == 422
        assert agree(stranger, bad).status_code == 422
    good = {"+4917", "a+b@lab.org", "IDA"}
    for name in good:
        send(join(app, name), *map(answer, range(3, 11)))
    commands.export(data, out=tmp_path / "trials.csv")
    read = read_trials(trial_files(tmp_path / "trials.csv"), TrialOptions())
    assert set(read.table["participant"]) == good


@pytest.mark.parametrize("common", [None, "C0DE"])
def test_the_status_and_the_people_tell_what_happened(open_study, data, capsys, common):
    app = open_study(page={"completion_code": common}, shuffle_keys=False)
    commands.status(data)
    assert "0 joined" in capsys.readouterr().out
    timeouts = [answer(n, outcome="timeout", key=None, rt_ms=None) for n in range(4, 11)]
    sent = {
        "gone": [answer(3)],
        "good": map(answer, range(1, 11)),
        "idle": [*map(answer, range(1, 4)), *timeouts],
        "slow": [answer(n, exposure_ms=100, frame_ms=100) for n in range(1, 11)],
        "young": [],
    }
    shown = []
    for name, results in sent.items():
        send(person := join(app, name), *results).raise_for_status()
        shown.append((person.get("/api/standing").json()["completion"] or {"code": ""})["code"])
    sql(data, "UPDATE participants SET active_at = datetime('now', '-1 hour') WHERE id < 'y'")
    people = export_study(data, ExportOptions()).participants
    assert people["code"].fillna("").tolist() == shown
    assert len(set(shown) - {""}) == (1 if common else 3)
    assert people["accuracy"].fillna(-1).tolist() == [-1, 0.5, -1, 0.5, -1]

    commands.status(data)
    _, _, *rows, _, joined, usable, exposure = capsys.readouterr().out.splitlines()
    assert [" ".join(row.split()[:1] + row.split()[2:]) for row in rows] == [
        "gone dropped out 1 of 8 1 1",
        "good finished 8 of 8 8 8 50%",
        "idle finished 8 of 8 1 1",
        "slow finished 8 of 8 8 0 50%",
        "young active 0 of 8 0 0",
    ]
    assert joined == "Participants: 5 joined, 3 finished, 1 active, 1 dropped out."
    assert usable.endswith(": 10, from 3 of them.")
    assert exposure == f"Exposure within 10 ms of 50 ms, by the browser's clock: {17 / 25:.1%}"


def test_the_export_takes_the_tolerance_of_the_study_unless_it_is_given_one(open_study, data):
    send(join(open_study(page={"exposure_tolerance_ms": 20}), "a"), answer(3, exposure_ms=33.3))
    assert export_study(data, ExportOptions()).on_time == 1
    assert export_study(data, ExportOptions(exposure_tolerance_ms=0)).on_time == 0


def test_the_printed_wording_reads_back_and_a_slip_in_it_is_named(consent, tmp_path, capsys):
    def read(text):
        (tmp_path / "wording.toml").write_text(text, "utf-8-sig")
        return read_texts(consent, None, tmp_path / "wording.toml").wording

    commands.wording()
    assert read(capsys.readouterr().out) == Wording()
    assert read('wrong = "Falsch"') == Wording(wrong="Falsch")
    slips = {
        'block = "Teil {teil}"': "block: it has no blank {teil}",
        'wrnog = "Falsch"': "wrnog",
        'agree = " "': "agree: it is empty",
        'language = "de_DE"': "language",
        "wrong = Falsch": "line 1",
    }
    for text, advice in slips.items():
        with pytest.raises(InputError, match=advice):
            read(text)


def test_changed_stimuli_are_noticed(open_study, data, tmp_path, caplog):
    photos, folder = photographs(tmp_path / "photos"), tmp_path / "stimuli"
    build(photos, folder)
    join(open_study(folder), "a")
    export_study(data, ExportOptions())
    assert not caplog.text
    build(photos, folder, luminance=100)
    with pytest.raises(ConflictError, match="other stimuli"):
        open_study(folder)
    export_study(data, ExportOptions())
    assert "now holds other stimuli" in caplog.text
    shutil.copy(*sorted(folder.glob("images/animal/*"))[:2])
    with pytest.raises(InputError, match="has changed since"):
        open_study(folder)


def test_the_export_accounts_for_every_trial(open_study, data, tmp_path):
    app = open_study(deadline_ms="500,900", shuffle_deadlines=False, shuffle_keys=False)
    send(join(app, "quitter"), answer(3))
    send(
        join(app, "a"),
        *map(answer, range(1, 4)),
        answer(4, outcome="timeout", key=None, rt_ms=None),
        {"number": 5, "outcome": "interrupted"},
        answer(6, exposure_ms=66.7),
        answer(7, exposure_ms=55.6, rt_ms=800),
        *(answer(number, key="l") for number in (8, 9, 10)),
    ).raise_for_status()
    export = export_study(data, ExportOptions(finished_only=True))
    assert export.trials["trial"].tolist() == [3, 4, 7, 8, 9, 10]
    assert export.trials["condition"].tolist() == ["500 ms"] * 2 + ["900 ms"] * 4
    answered = export.trials[export.trials["timeout"] == 0]
    right = (answered["key"] == "s") == (answered["label"] == "animal")
    assert answered["correct"].tolist() == right.tolist()
    reasons = ["practice", "practice", "interrupted", "exposure", "unfinished participant"]
    assert export.left_out["reason"].tolist() == reasons
    assert export.on_time == 7 / 8
    for name in ("trials", "left_out", "participants"):
        write_csv(getattr(export, name), tmp_path / f"{name}.csv")
    read = read_trials(trial_files(*tmp_path.glob("*.csv")), TrialOptions())
    assert (read.audit.files, len(read.table)) == (["trials.csv"], 6)
    assert len(export_study(data, ExportOptions()).trials) == 7


def test_export_cannot_replace_the_study(open_study, data):
    open_study()
    before = data.read_bytes()
    assert howdeep("experiment", "export", data, "--out", data, check=False).returncode == 1
    assert data.read_bytes() == before


def test_foreign_and_newer_files_are_refused_untouched(open_study, data):
    data.write_text("participant,image,correct\n" * 10)
    with pytest.raises(InputError, match="is no study"):
        open_study()
    data.unlink()
    sql(data, "CREATE TABLE own (x)")
    with pytest.raises(InputError, match="not written by"):
        open_study()
    assert sql(data, "SELECT name FROM sqlite_master") == [("own",)]
    data.unlink()
    open_study()
    sql(data, f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    with pytest.raises(InputError, match="newer howdeep"):
        export_study(data, ExportOptions())


def test_a_version_1_study_exports_and_goes_on(open_study, data):
    with closing(sqlite3.connect(data)) as db:
        db.executescript((VERSION_1 / "study.sql").read_text())
    before = data.read_bytes()
    trials = export_study(data, ExportOptions()).trials
    with pytest.raises(ConflictError):
        open_study(VERSION_1, exposure_ms=100)
    assert data.read_bytes() == before  # The earlier release can still serve it.
    assert trials[["participant", "trial", "timeout"]].to_numpy().tolist() == [
        ["scripted", 1, 0],
        ["scripted", 2, 1],
    ]
    app = open_study(VERSION_1)
    person = visitor(app, "scripted")
    assert sql(data, "PRAGMA user_version") == [(2,)]
    assert person.get("/api/welcome").json()["study"] == "785393e1c3ff661e"
    assert [trial["number"] for trial in person.get("/api/standing").json()["trials"]] == [3, 4]
    # The first is from a page that was open during the upgrade.
    send(person, answer(3), answer(4, window_width=800, window_height=600)).raise_for_status()
    assert person.get("/api/standing").json()["completion"]["code"] == "HRHZK399CU"
    join(app, "newcomer")
    later = export_study(data, ExportOptions()).trials
    assert later[:2].equals(trials)
    assert later["window_height"].fillna(0).tolist() == [0, 0, 0, 600]


def test_a_version_1_study_keeps_its_codes_and_replaces_its_export(data, tmp_path):
    with closing(sqlite3.connect(data)) as db:
        db.executescript((VERSION_1 / "study.sql").read_text())
    sql(data, "UPDATE participants SET finished_at = active_at")
    headers = {
        "out": "participant,image,label,response,correct,rt_ms,timeout,set,block,trial,key,"
        "deadline_ms,fixation_ms,exposure_ms,frame_ms",
        "participants": "participant,set,target_key,code,consented_at,finished_at,trials,timeouts,"
        "interrupted,accuracy,refresh_hz",
    }
    paths = {name: tmp_path / f"{name}.csv" for name in headers}
    for name, path in paths.items():
        path.write_text(f"{headers[name]}\n")
    commands.export(data, **paths)
    assert "HRHZK399CU" in paths["participants"].read_text()
