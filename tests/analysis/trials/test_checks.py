"""Each stop names a flag, and following it gives the right trials."""

import json
import re
import shlex

import numpy as np
import pytest

from howdeep_analysis.behavior.summary import summarise_behavior
from howdeep_analysis.trials.reader import read_trials
from howdeep_proto.errors import InputError
from howdeep_proto.images.folders import scan_folder, trial_files
from howdeep_proto.options.trials import TrialOptions

IMAGES = [f"{'animal' if name in 'ace' else 'other'}/{name}.jpg" for name in "abcdef"]
HEADER = "subject,image,response,correct,rt"
ANSWERED = ["1,a.jpg,f,1,400", "1,b.jpg,j,1,500", "1,c.jpg,j,0,600", "1,d.jpg,j,1,450"]
OUTCOMES = [1, 1, 0, 1]


def lines(*rows, header=HEADER):
    return "\n".join([header, *rows]) + "\n"


def outcomes(trials):
    return [None if np.isnan(value) else value for value in trials.table["correct"]]


def follow(read, content, flags, images=None, **options):
    """Reads with the flags, which the stop must have advised in these very words."""
    with pytest.raises(InputError, match=re.escape(flags)):
        read(content, images, **options)
    for flag in re.split(r"\s(?=--)", flags):
        name, value = re.fullmatch(r"--([\w-]+)[ =]?(.*)", flag).groups()
        options[name.replace("-", "_")] = shlex.split(value)[0] if value else True
    return read(content, images, **options)


def marked(column, *marks):
    rows = ["1,e.jpg,j,0,900", "1,f.jpg,f,0,800", *ANSWERED]
    marks = [*marks[:-1], *marks[-1:] * 4]
    return lines(*map("{},{}".format, rows, marks), header=f"{HEADER},{column}")


LATE = [
    {"trial_type": "image", "time_elapsed": 1, "stimulus": shown, "response": key} | outcome
    for shown, key, outcome in [
        ("a.jpg", "f", {"correct": True, "rt": 400}),
        ("b.jpg", None, {"correct": False, "rt": None}),
        ("<p>?</p>", "j", {"correct": True, "rt": 20}),
    ]
]
COMPONENTS = lines(
    "a.jpg,1,1.5,f", "b.jpg,0,2.5,f", "c.jpg,0,1.1,", header="image,key.corr,sure.rt,key.keys"
)
NO_KEYS = [row.replace(",f,", ",").replace(",j,", ",") for row in ANSWERED]
DEADLINES = lines(
    *NO_KEYS,
    "1,e.jpg,0,1500",
    "1,f.jpg,0,1501",
    "2,a.jpg,0,1500",
    header="subject,image,correct,rt",
)
TWICE = {f"{n}.csv": lines(f"{n},a.jpg,f,1,40{n}") for n in range(5)} | {
    "later.csv": lines("0,a.jpg,j,0,300", "0,b.jpg,j,1,350")
}
STOPS = {
    "code at the deadline": (
        lines(*ANSWERED, "1,e.jpg,99,0,1500"),
        {"--no-response=99": [*OUTCOMES, None], "--no-response none": [*OUTCOMES, 0]},
    ),
    "code without RT": (lines(*ANSWERED, "1,e.jpg,x,0,"), {"--no-response=x": [*OUTCOMES, None]}),
    "deadline as RT": (DEADLINES, {"--deadline-ms 1500": [*OUTCOMES, None, None, None]}),
    "judged without image": (lines(*ANSWERED, "1,,f,1,700"), {"--unmatched drop": OUTCOMES}),
    "judged words": (lines("1,Press f,f,1,700", *ANSWERED), {"--unmatched drop": OUTCOMES}),
    "two screens": (
        lines("1,a.jpg,,,", *ANSWERED),
        {"--consecutive-rows one-trial": OUTCOMES, "--consecutive-rows trials": [None, *OUTCOMES]},
    ),
    "event rows": (
        lines("1,a.jpg,CLIP ON,0,90", *ANSWERED, "1,e.jpg,CLIP ON,0,90", "1,e.jpg,,0,"),
        {"--consecutive-rows one-trial --no-response='CLIP ON'": [*OUTCOMES, None]},
    ),
    "late": (
        json.dumps(LATE),
        {"--late-responses count": [1, 1], "--late-responses ignore": [1, None]},
    ),
    "practice in a cell": (
        marked("stage", "first Practice", "second practice", "main"),
        {"--drop 'stage=*practice*'": OUTCOMES, "--practice known": [0, 0, *OUTCOMES]},
    ),
    "train beside test": (
        marked("set", "train", "train", "test"),
        {"--drop 'set=*train*'": OUTCOMES},
    ),
    "training flag": (marked("in_training", 1, 1, 0), {"--drop in_training=1": OUTCOMES}),
    "warm-up loop": (marked("warmup.n", 0, 1, ""), {"--drop warmup.n=0,1": OUTCOMES}),
    "practice file": (
        {
            "1.csv": lines(*(f"{row},main" for row in ANSWERED), header=f"{HEADER},stage"),
            "0.csv": lines("1,e.jpg,j,0,900,training", header=f"{HEADER},stage"),
        },
        {"--drop 'stage=*training*'": OUTCOMES},
    ),
    "other component": (
        COMPONENTS,
        {"--rt-column none": [1, 0, None]},
    ),
    "unknown column with gaps": (
        lines(*ANSWERED, "1,e.jpg,,0,", header="subject,image,Taste,correct,Zeit"),
        {"--rt-column none": [*OUTCOMES, 0]},
    ),
    "twice": (TWICE, {"--repeats first": [1] * 6, "--repeats keep": [1] * 5 + [0, 1]}),
    **{
        f"id {word}": (
            lines(*ANSWERED, f"{word},e.jpg,f,1,480"),
            {f"--drop 'participant={word}'": OUTCOMES, "--participant-from column": [*OUTCOMES, 1]},
        )
        for word in ("NA", "NaN", "n/a")
    },
}


@pytest.mark.parametrize("name", STOPS)
def test_following_the_advice_gives_the_right_trials(read, name):
    content, right = STOPS[name]
    for flags, expected in right.items():
        assert outcomes(follow(read, content, flags)) == expected


def test_a_late_response_has_no_rt(read):
    rts = read(json.dumps(LATE), late_responses="count").table["rt_ms"]
    assert rts.fillna(0).tolist() == [400, 0]


def test_a_key_that_ends_the_viewing_is_no_answer_but_the_space_bar_can_be(read):
    def trial(image, key, rt):
        viewing = {"stimulus": image, "response": "n", "rt": 900}
        return viewing, {"stimulus": "<p>?</p>", "response": key, "rt": rt, "correct": rt == 400}

    trials = [trial("a.jpg", " ", 400), trial("b.jpg", None, None), trial("c.jpg", " ", 300)]
    assert outcomes(read(json.dumps(trials))) == [1, None, 0]


def test_a_judged_attention_check_does_not_replace_the_answer_before_it(read):
    content = lines("1,a.jpg,f,,400", "1,b.jpg,f,,500", "1,,j,1,900", "1,c.jpg,f,,450")
    trials = follow(read, content, "--unmatched drop", IMAGES, responses="f=animal,j=other")
    assert outcomes(trials) == [1, 0, 1]


def test_the_key_that_ends_a_break_is_no_answer_of_somebody_who_never_answers(read):
    files = {"1.csv": lines(*ANSWERED), "2.csv": lines("2,a.jpg,,0,", "2,,f,,3000", "2,b.jpg,,0,")}
    assert outcomes(read(files)) == [*OUTCOMES, None, None]


def test_a_photograph_of_a_mask_is_a_trial(read):
    assert outcomes(read(lines(*ANSWERED, "1,mask.jpg,,0,"))) == [*OUTCOMES, None]


def test_words_that_mark_no_practice(read):
    assert len(read(marked("kind", "train", "train", "boat")).table) == 6
    assert len(read(marked("study", "training", "training", "training")).table) == 6


def test_people_in_lines_of_json(read):
    people = [[{"image": f"{n}{m}.jpg", "correct": m} for m in (0, 1)] for n in range(3)]
    content = "\n".join(map(json.dumps, people))
    with pytest.raises(InputError, match=r"--participant-column \(json_line"):
        read(content)
    assert read(content, participant_column="json_line").table["participant"].nunique() == 3


@pytest.mark.parametrize("mark", [0, 1])
def test_a_column_that_scored_nothing(read, mark):
    rows = (f"{n},{image},{'fj'[n % 2]},{mark},{400 + n}" for n in range(10) for image in IMAGES)
    content = lines(*rows)
    with pytest.raises(InputError, match="--correct-column none --responses"):
        read(content, IMAGES)
    trials = read(content, IMAGES, correct_column="none", responses="f=animal,j=other")
    assert outcomes(trials) == ([1, 0] * 3 + [0, 1] * 3) * 5


def test_a_response_goes_to_the_image_just_before_it_even_if_that_is_dropped(read):
    content = lines(
        "a.jpg,", "b.jpg,", ",j", "c.jpg,", ",j", "d.jpg,", ",j", header="image,response"
    )
    options = {"responses": "f=animal,j=other", "drop": "image=b.jpg", "target": "animal"}
    assert outcomes(read(content, IMAGES, **options)) == [None, 0, 1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("main a.jpg 1 500\nmain b.jpg 2 535\n", "no header row"),
        ("*** Header Start ***\r\nSubject: 1\r\n".encode("utf-16"), "raw log.*E-DataAid"),
        (b"MATLAB 5.0 MAT-file\0\x01", "MATLAB file.*writetable"),
    ],
    ids=["headerless", "e-prime", "matlab"],
)
def test_a_file_that_can_not_be_read_is_called_by_its_name(read, content, message):
    with pytest.raises(InputError, match=message) as stop:
        read(content)
    assert "--" not in str(stop.value)


def test_no_advice_that_is_already_followed(read):
    with pytest.raises(InputError, match="not in the image folder") as stop:
        read(lines("1,x.jpg,f,1,400"), IMAGES, unmatched="drop")
    assert "--unmatched" not in str(stop.value)


def test_names_that_never_repeat_are_not_passed_off_as_images(read):
    def says_so(*names):
        rows = [f"p{n % 2},{name}.jpg,{int(n > 0)}" for n, name in enumerate(names)]
        trials = read("\n".join(["participant,image,correct", *rows]))
        return any("fewer images than names" in line for line in trials.audit.lines())

    assert says_so("t1_a", "t2_a", "t3_b", "t4_b") and not says_so("a", "a", "b", "b")


def test_a_prefix_is_ignored_only_if_it_changes_with_the_trial(read):
    def prefixed(prefix):
        return lines(*(row.replace(",", f",{prefix(n)}_", 1) for n, row in enumerate(ANSWERED)))

    assert read(prefixed("t{}_p1".format), IMAGES).table["image"].tolist() == IMAGES[:4]
    with pytest.raises(InputError, match="not in the image folder"):
        read(prefixed(lambda n: "blur2"), IMAGES)
    with pytest.raises(InputError, match="fits several"):
        read(prefixed("t{}_big".format), [*IMAGES, "animal/big_a.jpg"])


def test_trials_without_a_condition_are_a_condition(read):
    trials = read(marked("condition", "", "NA", "fast"))
    assert {n: c.trials for n, c in summarise_behavior(trials).by_condition.items()} == {
        "(none)": 2,
        "fast": 4,
    }


def test_several_paths_are_named_from_the_folder_that_holds_them(tmp_path):
    for name, mark in {"ann": 1, "bob": 0}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "t.csv").write_text(f"image,correct\na.jpg,{mark}\n")
    (tmp_path / "run.log").write_bytes(b"\0\x81")
    files = trial_files(tmp_path / "bob", *tmp_path.glob("*/t.csv"), tmp_path / "run.log")
    assert (list(files.files), files.passed_over) == (["ann/t.csv", "bob/t.csv"], ["run.log"])
    assert outcomes(read_trials(files, TrialOptions())) == [1, 0]


def test_a_merged_file_beside_its_parts_counts_once(read):
    people = {n: [f"{n},{name},f,{m % 2},{n}0{m}" for m, name in enumerate(IMAGES)] for n in (4, 5)}
    files = {f"{n}.csv": lines(*rows) for n, rows in people.items()}
    assert len(read(files | {"all.csv": lines(*people[4], *people[5])}).table) == 12


MANY = ["cat/a.jpg", "dog/b.jpg", "car/c.jpg", "boat/d.jpg"]
NAMED = ["cat", "dog", "car", "boat", "dog", "dog", "boat", "cat"]


def many_way(response):
    rows = (
        f"{n // 4},{MANY[n % 4]},{response(name)},{int(MANY[n % 4].startswith(name))},{400 + n}"
        for n, name in enumerate(NAMED)
    )
    return lines(*rows)


def test_a_many_way_mark_is_never_read_as_two_way(read):
    collapsed = [1, 1, 1, 1, 1, 1, 1, 0]
    assert outcomes(read(many_way(str), MANY, target="cat,dog")) == collapsed
    keys = {"cat": "q", "dog": "w", "car": "e", "boat": "r"}
    for options in ({}, {"response_column": "none"}):
        with pytest.raises(InputError, match=r"--responses.*--two-way"):
            read(many_way(keys.get), MANY, target="cat,dog", **options)
    responses = [f"{key}={name}" for name, key in keys.items()]
    trials = read(many_way(keys.get), MANY, target="cat,dog", responses=responses)
    assert outcomes(trials) == collapsed


def test_two_keys_or_a_flag_show_a_task_to_be_two_way(read):
    rows = [f"1,{name},{key},1,400" for name, key in zip(MANY, "ffjj", strict=True)]
    assert outcomes(read(lines(*rows), MANY, target="cat,dog")) == [1] * 4
    options = {"target": "cat,dog", "response_column": "none"}
    assert outcomes(follow(read, lines(*rows), "--two-way", MANY, **options)) == [1] * 4


def test_rt_limits_leave_go_no_go_rates_as_they_are(read):
    random = np.random.default_rng(0)
    is_target = np.arange(4000) % 2 == 0
    goes = random.random(4000) < np.where(is_target, 0.9, 0.1)
    rts = np.where(goes, random.lognormal(6, 0.3, 4000).round(), np.nan)
    rows = zip(range(4000), is_target, goes, rts, strict=True)
    content = lines(
        *(
            f"{n // 100},{n % 100},{'animal' if t else 'x'},{int(t == g)},{rt}"
            for n, t, g, rt in rows
        ),
        header="subject,image,label,correct,rt",
    )
    summary = summarise_behavior(read(content, min_rt=300, max_rt=550))
    assert summary.hit_rate == pytest.approx(goes[is_target].mean())
    assert summary.false_alarm_rate == pytest.approx(goes[~is_target].mean())
    assert summary.rt_mean_ms == pytest.approx(rts[is_target & (rts >= 300) & (rts <= 550)].mean())


def test_the_silhouettes_as_published(shared_data):
    folder, options = shared_data / "silhouettes", TrialOptions(target="bear,bird,cat,dog,elephant")
    trials = read_trials(folder / "trials", options, scan_folder(folder / "images").images)
    summary = summarise_behavior(trials)
    assert (summary.participants, summary.images, summary.timeouts) == (10, 160, 22)
    assert (round(summary.accuracy, 3), round(summary.false_alarm_rate, 3)) == (0.974, 0.022)


def test_the_advice_leads_from_delormes_events_to_the_corrected_table(delorme):
    images = scan_folder(delorme / "images").images
    # One person's files, with the stops that they raise; the whole set raises --repeats too.
    files, options = trial_files(delorme / "bids/sub-003"), {}
    advice = {"consecutive_rows": "trials", "unmatched": "drop", "deadline_ms": 1000}
    for name, value in (advice | {"task": "go-no-go"}).items():
        with pytest.raises(InputError, match=f"--{name.replace('_', '-')} {value}"):
            read_trials(files, TrialOptions(**options), images)
        options[name] = value
    whole = read_trials(delorme / "bids", TrialOptions(**options, repeats="first"), images)
    corrected = read_trials(delorme / "trials.csv", TrialOptions(), images)
    assert whole.table.equals(corrected.table)


def test_a_file_that_marks_its_timeouts_is_believed_about_its_slow_errors(read):
    rows = ["participant,image,response,correct,rt,timeout"]
    rows += [f"1,{number}.jpg,f,1,{400 + number},0" for number in range(4)]
    rows += [f"1,slow{number}.jpg,j,0,800,0" for number in range(3)]
    with pytest.raises(InputError, match="--no-response=j"):
        read("\n".join(rows))
    rows += ["1,late.jpg,,,,1"]
    table = read("\n".join(rows)).table
    assert table["timeout"].tolist() == [False] * 7 + [True]
    assert table["correct"].tolist()[:7] == [1] * 4 + [0] * 3
    with pytest.raises(InputError, match="--no-response=x"):
        read("\n".join([*rows, "1,untimed.jpg,x,0,,0"]))
