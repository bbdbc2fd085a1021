"""Which image, which class, and whether the response was right."""

import json

import pytest

from howdeep_proto.errors import InputError

IMAGES = ["Animal/1.jpg", "Animal/cat é.1.jpg", "Animal/2.png", "other/1.jpg", "other/car.jpg"]
PAIR = ["animal/a.jpg", "other/b.jpg"]


def shown(*cells, **fields):
    rows = [{"image": cell, "correct": 1} | fields for cell in cells]
    return json.dumps([*rows, {"image": "car", "correct": 1}])


def study(columns, *outcomes):
    """Each participant sees a and b; an outcome is the rest of a row."""
    rows = (f"p{n // 2},{'ab'[n % 2]},{outcome}\n" for n, outcome in enumerate(outcomes))
    return f"participant,image,{columns}\n{''.join(rows)}"


@pytest.mark.parametrize(
    "cell",
    [
        "CAT É.1.JPG",
        "cat é.1",
        "C:\\study\\animal\\cat e\u0301.1.jpg",
        "https://lab.example/s/cat%20%C3%A9.1.jpg?v=2",
        "<div><img class='x' src='s/cat &eacute;.1.jpg'><img src=keys.png></div>",
        "<div style=\"background: url('cat é.1.jpg')\"></div>",
    ],
)
def test_images_are_matched_however_they_are_written(read, cell):
    trials = read(shown(cell), IMAGES)
    assert trials.table["image"][0] == "Animal/cat é.1.jpg"
    assert trials.task.targets == ("Animal",)


def test_one_name_in_two_classes_takes_a_path_or_a_label(read):
    assert read(shown("x/animal/1.jpg"), IMAGES).table["image"][0] == "Animal/1.jpg"
    assert read(shown("1", label="animal"), IMAGES).table["image"][0] == "Animal/1.jpg"


def test_a_name_that_looks_like_html_is_still_a_name(read):
    names = ["animal/<img src=x>.png", "other/car.jpg"]
    assert read(shown(names[0]), names).table["image"].tolist() == names


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (shown("1.jpg"), "fits several"),
        (shown("2", "3.png"), r"'3\.png'.*--unmatched drop"),
        (shown("other/2.png"), "not in the image folder"),
        (shown("sharp/2.png", "blurred/2.png"), "look like different images"),
        (shown("2.png", "other/1.jpg", label="animal"), "disagree"),
    ],
    ids=range(5),
)
def test_doubtful_images_are_errors(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content, IMAGES)


def test_unmatched_images_can_be_dropped(read):
    assert len(read(shown("2", "3.png"), IMAGES, unmatched="drop").table) == 2


def test_scores_and_classes_from_a_column(read):
    scores = "image;label;score\nb;car;0,25\na;Dog;90%\nc;cat;\n"
    flat = ["a.jpg", "b.jpg", "c.jpg"]
    assert read(scores, flat).task.named == ("Dog", "car")
    trials = read(scores, flat, target="dog")
    assert trials.table.empty
    assert trials.images.iloc[:, :4].to_numpy().tolist() == [
        ["a.jpg", "Dog", True, 0.9],
        ["b.jpg", "car", False, 0.25],
    ]
    with pytest.raises(InputError, match="more than one score"):
        read("image,score\na,1\na,0\n")


@pytest.mark.parametrize(("policy", "score"), [("drop", 1), ("wrong", 0.5), ("half", 0.75)])
@pytest.mark.parametrize(
    "content",
    [
        study("correct,rt", "1,400", "1,400", "0,", "0,400"),
        study("correct", 1, 1, "", 0),
        study("correct,rt,timeout", "1,400,0", "1,400,0", "1,700,1", "0,400,0"),
        study("response,correct,rt", "s,1,400", "l,1,400", "too slow,0,", "s,0,400"),
        study("response,rt", "animal,400", "distractor,400", "null,500", "Animal,400"),
        study("key,corrAns", "s,s", "l,l", "None,s", "s,l"),
    ],
    ids=range(6),
)
def test_timeouts(read, content, policy, score):
    trials = read(content, PAIR, timeouts=policy)
    assert trials.table["timeout"].tolist() == [False, False, True, False]
    assert trials.images["human_score"].tolist() == [score, 0.5]


@pytest.mark.parametrize(
    ("content", "images", "options"),
    [
        (study("correct,rt", "1,400", "1,", "0,", "0,400"), None, {}),
        (study("correct,response", "1,space", "1,None", "0,None", "0,space"), PAIR, {}),
        (study("rt", 400, "", -1, 400), PAIR, {"task": "go-no-go"}),
        (study("correct,rt", "1,400", "0,", "0,", "0,400"), PAIR, {"task": "go-no-go"}),
        (study("key", "", "x", "x", ""), PAIR, {"task": "go-no-go", "responses": "x=other"}),
    ],
    ids=range(5),
)
def test_in_go_no_go_no_response_is_an_answer(read, content, images, options):
    table = read(content, images, **options).table
    assert table["correct"].tolist() == [1, 1, 0, 0]
    assert not table["timeout"].any()


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (study("correct,rt", "1,400", "1,400", "1,", "0,400"), {}, "--task"),
        (study("key", *["space", ""] * 10), {}, "--task"),
        (study("key", *["space", ""] * 10, *["space"] * 40), {}, "--task"),
        (study("key", "s", "l"), {}, "'l', 's'.*--responses"),
        (study("key", "s", "l"), {"responses": "s=animal,l=car"}, "no class 'car'"),
        (study("key,correct", "s,0", "l,0"), {"responses": "s=animal,l=other"}, "contradicts"),
        (study("correct", 1, 1), {"keep": "phase=test"}, "no column 'phase'"),
        (study("correct", 1, 1), {"keep": "image=__import__('os')"}, "No trials are left"),
    ],
    ids=range(8),
)
def test_doubtful_outcomes_are_errors(read, content, options, message):
    with pytest.raises(InputError, match=message):
        read(content, PAIR, **options)


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        ({}, [100, 400, 500, 600, 700, 3000]),
        ({"min_rt": 400, "max_rt": 700}, [400, 500, 600, 700]),
        ({"min_accuracy": 0.5}, [100, 400, 700, 3000]),
        ({"keep": "Block=B*,practised", "drop": "participant=p2"}, [100, 400, 500]),
    ],
)
def test_filters_and_exclusions(read, options, kept):
    rows = ["1,100,b1", "1,400,practised", "0,500,b2", "0,600,c", "1,700,b1", "0,3000,c"]
    assert read(study("correct,rt,block", *rows), **options).table["rt_ms"].tolist() == kept


@pytest.mark.parametrize("outcome", ["correct", "score"])
def test_groups_are_read_only_when_named(read, outcome):
    content = f"image,{outcome},group,class\nb,1,007,x\na,0,,animal\n"
    assert "group" not in read(content).images
    assert read(content, group_column="Group").images["group"].tolist() == ["", "007"]
    images = read(content, group_column="class").images
    assert images["group"].tolist() == images["label"].tolist() == ["animal", "x"]


def test_an_image_has_one_group(read):
    with pytest.raises(InputError, match=r"'a': more than one group, the first 'x', ''"):
        read(study("correct,shape", "1,x", "1,y", "1,", "1,y"), group_column="shape")


def test_masks_and_repeats(read):
    content = "subject,image,correct\n" + "1,a.jpg,1\n1,mask.jpg,\n1,a.jpg,0\n1,mask.jpg,\n" * 2
    assert read(content).table["correct"].tolist() == [1, 0, 1, 0]
    assert read(content, repeats="first").table["correct"].tolist() == [1]
