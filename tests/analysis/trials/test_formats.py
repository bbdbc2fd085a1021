import io
import json
import sqlite3
from contextlib import closing, suppress

import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from howdeep_analysis.trials import files as trial_files
from howdeep_analysis.trials.reader import read_trials
from howdeep_proto.errors import HowdeepError, InputError, TooLargeError
from howdeep_proto.images.folders import TrialFiles
from howdeep_proto.options.trials import TrialOptions

CLEAN = """participant,image,label,correct,rt_ms
001,café.jpg,animal,1,432.5
001,b.jpg,other,0,1250
002,café.jpg,animal,0,
002,b.jpg,other,1,517
"""
RECORDS = [
    {"participant": "001", "image": "café.jpg", "label": "animal", "correct": True, "rt": 432.5},
    {"participant": "001", "image": "b.jpg", "label": "other", "correct": False, "rt": 1250},
    {"participant": "002", "image": "café.jpg", "label": "animal", "correct": False, "rt": None},
    {"participant": "002", "image": "b.jpg", "label": "other", "correct": True, "rt": 517},
]
SEMICOLONS = CLEAN.replace(",", ";").replace("432.5", "432,5")
HEADER, *LINES = CLEAN.splitlines(keepends=True)


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, cells in sheets.items():
        sheet = book.create_sheet(title)
        for row in cells:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


CELLS = [["My study"], [], list(RECORDS[0]), *(list(record.values()) for record in RECORDS)]
SAME = {
    "semicolons": SEMICOLONS,
    "thousands": SEMICOLONS.replace("1250", "1.250"),
    "spaced thousands": SEMICOLONS.replace("1250", "1\u00a0250"),
    "title": "Participant, image;;;;\n;;;;\n" + SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "utf-16": CLEAN.encode("utf-16"),
    "cp1252": CLEAN.encode("cp1252"),
    "mark and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "decomposed": CLEAN.replace("é", "e\u0301"),
    "words": CLEAN.replace(",1,", ", TRUE ,").replace(",0,", ",no,"),
    "names": "Subject ID,Stimulus,Category,ACC,Reaction time (ms)\n" + "".join(LINES),
    "seconds": CLEAN.replace("_ms", "")
    .replace("432.5", ".4325")
    .replace("1250", "1.25")
    .replace("517", "0.517"),
    "joined": HEADER + "".join(LINES[:2]) + HEADER + "".join(LINES[2:]) + "\nMean,,,0.5,733\n",
    "json": json.dumps(RECORDS),
    "json lines": "\n".join(map(json.dumps, RECORDS)),
    "nested json": json.dumps({"study": "x", "runs": [{"trials": RECORDS}]}),
    "xlsx": workbook(notes=[["nothing"]], data=CELLS),
    "folder": {
        "a.csv": HEADER + "".join(LINES[:2]),
        "a (1).csv": HEADER + "".join(LINES[:2]),
        "more/b.json": json.dumps(RECORDS[2:]),
        "conditions.csv": "image,corrAns\nb.jpg,l\n",
        "README.txt": "Collected in May.",
    },
}


@pytest.mark.parametrize("form", SAME)
def test_every_way_of_saving_gives_the_same_trials(read, form):
    expected = {
        "participant": ["001", "001", "002", "002"],
        "image": ["café.jpg", "b.jpg"] * 2,
        "label": ["animal", "other"] * 2,
        "target": [True, False] * 2,
        "correct": [1, 0, None, 1],
        "timeout": [False, False, True, False],
        "rt_ms": [432.5, 1250, None, 517],
        "condition": "",
    }
    pd.testing.assert_frame_equal(read(SAME[form]).table, pd.DataFrame(expected))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("432.5", "432,5"), "row 2 has 6 cells"),
        (CLEAN.replace("001,b.jpg", '001,"b.jpg'), "row 3 opens a quote"),
        (CLEAN[:-12], "row 5 is cut off"),
        (json.dumps(RECORDS)[:-9], "damaged or cut off"),
        (workbook(data=CELLS)[:-200], "damaged or cut off"),
        (workbook(one=CELLS, two=CELLS), "--sheet"),
        (workbook(data=[*CELLS, ["1", "b.jpg", "other", 0, "#DIV/0!"]]), "row 8.*#DIV/0!"),
        (CLEAN.replace(",1,", ",left,"), "'left'.*--answer-column"),
        (CLEAN.replace("image", "shown"), "--image-column"),
        (CLEAN + "x,image,a,b,c\n", "other col"),
        (CLEAN.replace("001,b", ",b"), "row 3 has no participant"),
        ("image,correct\na,1\nb,1\na,0\nb,1\n", "--participant-column"),
        ("subject,observer,image,correct\n1,2,a,1\n", "--participant-column"),
        ("subject,image,correct,rt\n1,a,1,50\n", "--rt-unit"),
        ("subject,image,correct,rt_ms\n1,a,1,0.5\n", "--rt-unit"),
        ({"a.csv": CLEAN, "b.csv": "subject,shown,correct\n1,a,1\n"}, "'b.csv' has no column"),
        ({"a.csv": CLEAN, "b.csv": "image,score\na,1\n"}, "scores among"),
        ("", "no trials"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "file",
)
def test_damage_and_ambiguity_name_their_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(st.integers(0, len(CLEAN)), st.integers(0, 9), st.text(',;"\n\0[{<=x1 ', max_size=4))
def test_a_mangled_file_is_read_or_refused_but_never_crashes(read, start, length, text):
    with suppress(HowdeepError):
        table = read(CLEAN[:start] + text + CLEAN[start + length :]).table
        assert table["correct"].isna().equals(table["timeout"])


@settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
    max_examples=20,
)
@given(st.text("aÉÖ€åкошка猫", min_size=1), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_names_survive_in_any_script(read, name, encoding):
    file = f"participant,image,correct\n{name},{name}.jpg,1\n".encode(encoding)
    assert read(file).table["participant"][0] == name


def test_limits(read, monkeypatch):
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"] = book.active["XFD1048576"] = "far"
    book.save(file)
    with pytest.raises(TooLargeError, match="cells"):
        read(file.getvalue())
    monkeypatch.setattr(trial_files, "MAX_FILE_BYTES", 100)
    with pytest.raises(TooLargeError, match="limit"):
        read(CLEAN)


def test_files_are_known_by_their_names_not_their_paths(tmp_path):
    (tmp_path / "blob").write_text("image,correct\na,1\n")
    trials = read_trials(TrialFiles({"ann.csv": tmp_path / "blob"}, []), TrialOptions())
    assert trials.table["participant"].tolist() == ["ann"]


def test_jspsych_screens_and_practice_are_no_trials(read):
    def screen(index, plugin, stimulus, **fields):
        return {"trial_index": index, "trial_type": plugin, "stimulus": stimulus} | fields

    image, text = "image-keyboard-response", "html-keyboard-response"
    screens = [
        screen(0, text, "<p>Ready?</p>", key_press=32, rt=2000),
        screen(1, image, "img/a.jpg", key_press=83, rt=900, correct=False, task="practice"),
        screen(2, text, "+", key_press=-1, rt=-1),
        screen(3, image, "img/a.jpg", key_press=83, rt=400, correct=True),
        screen(4, text, '<img src="img/a.jpg">Right!', key_press=None, rt=None),
        screen(5, image, "img/b.jpg", key_press=-1, rt=-1, correct=False),
    ]
    table = read({"p7_run.json": json.dumps(screens)}, participant_from="prefix").table
    assert table[["participant", "image", "timeout"]].to_numpy().tolist() == [
        ["p7", "a.jpg", False],
        ["p7", "b.jpg", True],
    ]


def test_psychopy_takes_the_component_that_was_judged(read):
    table = read(
        "image,intro.keys,key.keys,key.corr,key.rt,sure.keys,sure.rt,loop.key.corr,participant,\n"
        ",space,,,,,,,007,\n"
        "a.jpg,,['s'],1,[0.42],3,2.5,1,007,\n"
        "b.jpg,,None,0,,1,1.5,0,007,\n"
    ).table
    assert table["rt_ms"][0] == 420
    assert table["timeout"].tolist() == [False, True]


def test_psiturk_leaves_out_debug_and_unfinished_sessions(read, tmp_path):
    data = json.dumps({"data": [{"trialdata": {"image": "a.jpg", "acc": True, "rt": 400}}]})
    sessions = [("W1", 5, "live", data), ("W2", 3, "debug", data), ("W3", 6, "live", data)]
    with closing(sqlite3.connect(tmp_path / "db")) as database, database:
        database.execute('CREATE TABLE "my ""study" (workerid, status, mode, datastring)')
        insert = 'INSERT INTO "my ""study" VALUES (?, ?, ?, ?)'
        database.executemany(insert, [*sessions, ("W4", 1, "live", None)])
    file = (tmp_path / "db").read_bytes()
    assert read(file).table["participant"].tolist() == ["W1"]
    assert read(file, unfinished="keep").table["participant"].tolist() == ["W1", "W2", "W3"]


def test_real_psychopy_export(read, shared_data):
    (path,) = (shared_data / "exports/psychopy-2024").glob("*.csv")
    table = read(path.read_bytes(), image_column="text").table
    expected = pd.read_csv(path).dropna(subset="trials.thisN")
    assert set(table["participant"]) == {"044195"}
    assert table["correct"].tolist() == expected["stim_resp.corr"].tolist()
    assert table["rt_ms"].mean() == pytest.approx(1000 * expected["stim_resp.rt"].mean())


@pytest.mark.parametrize(
    ("name", "trials", "timeouts"),
    [
        ("image-keyboard-response.csv", 16, 13),
        ("v8-image-keyboard-response.csv", 16, 13),
        ("v8-timeline-variables.csv", 6, 0),
        ("timeline-variables.json", 6, 0),
    ],
)
def test_real_jspsych_exports(read, shared_data, name, trials, timeouts):
    images = [f"{'animal' if n % 2 else 'other'}/happy_face_{n}.jpg" for n in range(1, 5)]
    file = (shared_data / "exports/jspsych" / name).read_bytes()
    table = read(file, images, responses="y=animal,n=other", task="choice").table
    assert (len(table), table["timeout"].sum()) == (trials, timeouts)


def test_real_psiturk_database(read, shared_data):
    file = (shared_data / "exports/psiturk/participants.db").read_bytes()
    with pytest.raises(InputError, match="--responses"):
        read(file)
    images = [f"{'chair' if n < 5 else 'table'}/gif_{n}.gif" for n in range(11)]
    options = {"responses": "chair=chair,desk=table", "keep": "response=chair,desk"}
    table = read(file, images, target="chair", **options).table
    assert set(table["participant"]) <= {"W001", "W002", "W003", "W004"}
    assert table.iloc[0][["image", "correct", "rt_ms"]].tolist() == ["chair/gif_2.gif", 1, 2868]
