import json
from collections import Counter

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms

from benchmarks.harness.photographs import build, photographs, picture, save
from benchmarks.harness.processes import howdeep
from howdeep_experiment.stimuli.draw import draw_sets
from howdeep_experiment.stimuli.exclusions import read_exclusions
from howdeep_experiment.stimuli.stimulus_folder import read_index
from howdeep_proto.errors import ConflictError, InputError
from howdeep_proto.options.experiment import StimulusOptions


@pytest.fixture
def photos(tmp_path):
    return photographs(tmp_path / "photos")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def test_every_photograph_is_accounted_for(photos, out, tmp_path):
    save(photos, "animal/small.jpg", picture("small", (200, 63)))
    product, sky = Image.new("RGB", (96, 64), "white"), picture("sky")
    product.paste(picture("product", (40, 50)), (30, 14))
    sky.paste("white", (0, 0, 96, 30))
    save(photos, "scene/product.jpg", product)
    save(photos, "scene/sky.jpg", sky)
    cutout = Image.new("RGBA", (96, 64))
    cutout.paste(picture("cutout", (40, 40)), (30, 12))
    save(photos, "scene/cutout.png", cutout)
    save(photos, "animal/larger.png", picture("animal/animal0.jpg", (192, 128)).convert("L"))
    save(photos, "scene/misfiled.jpg", picture("animal/animal1.jpg"))
    save(photos, "animal/person-again.png", picture("animal/animal2.jpg", (192, 128)))
    save(photos, "loose.jpg")
    save(photos, "animal/=1+1.jpg")
    (photos / "scene/broken.jpg").write_bytes(b"not an image")
    exclude = tmp_path / "exclude.txt"
    exclude.write_text("animal2.jpg\n")

    options = ["--size", 64, "--set-size", 8, "--practice", 2, "--exclude", exclude]
    assert "white background" in howdeep("stimuli", photos, "--out", out, *options).stdout
    manifest = pd.read_csv(out / "manifest.csv").set_index("source")
    assert manifest["reason"].dropna().to_dict() == {
        "animal/animal0.jpg": "duplicate",
        "animal/animal1.jpg": "duplicate",
        "animal/animal2.jpg": "exclusion list",
        "animal/person-again.png": "duplicate",
        "animal/small.jpg": "too small",
        "loose.jpg": "no class",
        "scene/broken.jpg": "unreadable",
        "scene/cutout.png": "white background",
        "scene/misfiled.jpg": "duplicate",
        "scene/product.jpg": "white background",
    }
    assert set(manifest.index) == set(contents(photos))
    kept = manifest[manifest["reason"].isna()]
    sheets = "sheets/" + manifest["sheet"].dropna()
    expected = {*(kept["use"] + "/" + kept["image"]), *sheets, "manifest.csv", "stimuli.json"}
    assert set(contents(out)) == expected
    assert len(sheets) == len(manifest) - 1


def test_stimuli_and_training_images_get_the_same_treatment(photos, out):
    wide = Image.new("RGB", (300, 100), "black")
    wide.paste(picture("wide", (100, 100)), (100, 0))
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    wide.save(photos / "scene/wide.png", icc_profile=profile)
    build(photos, out)
    for path in out.glob("*/*/*.png"):
        with Image.open(path) as image:
            assert (image.mode, image.size, image.info) == ("L", (64, 64), {})
            assert np.mean(image) == pytest.approx(128, abs=0.5)
    centre = picture("wide", (100, 100)).resize((64, 64)).convert("L")
    with Image.open(next(out.glob("*/scene/wide.png"))) as image:
        assert np.ptp(np.asarray(image, int) - centre) == 0
    build(photos, out, colour=True, luminance=0)
    with Image.open(next(out.glob("*/scene/wide.png"))) as image:
        assert np.array_equal(image, picture("wide", (100, 100)).resize((64, 64)))


def test_the_seed_decides_the_draw(photos, tmp_path):
    first = build(photos, tmp_path / "a")
    build(photos, tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert not build(photos, tmp_path / "a", seed=1)["use"].equals(first["use"])
    assert len(list(tmp_path.glob("a/images/*/*"))) == 8


def test_excluding_a_stimulus_brings_in_one_new_image_at_the_end(photos, out, tmp_path):
    before = build(photos, out, sets=2).query("use == 'images'")["source"]
    (tmp_path / "exclude.txt").write_text(before.iloc[0])
    after = build(photos, out, tmp_path / "exclude.txt", sets=2).query("use == 'images'")
    assert after[~after["source"].isin(before)]["tile"].tolist() == [8]


def test_a_sub_category_that_is_dropped_whole_is_named(tmp_path, out, caplog):
    photos = photographs(tmp_path / "photos", 6, ("animal/cat", "scene"))
    for number in range(6):
        save(photos, f"animal/ant/{number}.png", picture(str(number), (32, 32)))
    build(photos, out)
    assert "nothing from 'animal/ant'" in caplog.text


def test_names_that_would_clash_stay_apart(photos, out):
    for name in ("a.jpg", "a.png", "a_.tif", "a.1.jpg", "a.2.jpg"):
        save(photos, f"animal/{name}")
    assert build(photos, out)["image"].is_unique
    assert len(list(out.glob("*/*/*.png"))) == 29


@given(
    st.lists(st.integers(1, 3), min_size=2, max_size=4),
    st.integers(1, 3),
    st.integers(1, 10),
    st.integers(0, 9),
)
def test_sets_are_even_at_every_level(kinds, sets, half, seed):
    groups = [f"animal/g{n}" if n % 2 else f"c{n}/g" for n in range(len(kinds))]
    leaves = [f"{group}/k{k}" for group, n in zip(groups, kinds, strict=True) for k in range(n)]
    names = [f"{leaf}/{n}.jpg" for leaf in leaves for n in range(31)]
    options = StimulusOptions(sets=sets, set_size=2 * half, practice=2, seed=seed)
    drawn = draw_sets(names, ["animal"], options)
    assert drawn == draw_sets(names[::-1], ["animal"], options)
    assert Counter(drawn.values()) == dict.fromkeys(range(1, sets + 1), 2 * half) | {0: 2}
    for number in range(1, sets + 1):
        members = [name for name in drawn if drawn[name] == number]
        assert sum(name.startswith("animal/") for name in members) == half
        families = [groups[::2], groups[1::2]]
        families += [[leaf for leaf in leaves if leaf.startswith(group)] for group in groups]
        for family in families:
            counts = [sum(name.startswith(folder) for name in members) for folder in family]
            assert max(counts) - min(counts) <= 1


def test_a_failure_names_its_cause_and_keeps_the_earlier_output(photos, out):
    build(photos, out)
    before = contents(out)
    with pytest.raises(InputError, match=r"'animal/' \(12\) are too few"):
        build(photos, out, set_size=24)
    with pytest.raises(InputError, match="too small 24"):
        build(photos, out, size=65)
    with pytest.raises(InputError, match="'dog'"):
        build(photos, out, target="dog")
    with pytest.raises(InputError, match="one inside the other"):
        build(out / "train", out)
    assert contents(out) == before
    (out / "experiment.sqlite").touch()
    with pytest.raises(ConflictError, match="holds a study"):
        build(photos, out, seed=1)


def test_a_newer_index_is_refused(tmp_path):
    (tmp_path / "stimuli.json").write_text(json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="newer howdeep"):
        read_index(tmp_path)


NAMES = {
    f"{stem}.jpg": f"{stem}.png"
    for stem in ("animal/bird/007", "scene/café, #1", "animal/1", "scene/1", "scene/person")
}
WANTED = {"animal/bird/007.jpg", "scene/café, #1.jpg"}


@pytest.mark.parametrize(
    "text",
    [
        "animal/bird/007.jpg\nscene/café, #1.jpg",
        "\ufeff007.JPG \r\n\r\n cafe\u0301, #1.jpg\r\n",
        '"C:\\photos\\animal\\bird\\007.jpg"\n./scene/café, #1.jpg\n',
        "out/images/animal/bird/007.png\n'café, #1.png'",
        "# people\n007  # blurred\ncafé, #1.jpg # a waiter\n#scene/1.jpg",
        'To leave out;;\n;;\nFile name;Why;\n007.jpg;person;\n"café, #1.jpg";x, y;\n;;\n',
        'reason,image\nperson,007.jpg\n1,"café, #1.jpg"\n',
        'nr,file\n1,007\n2,"café, #1"\n',
        "007.jpg\tcafé, #1.jpg",
        "007;café,\xa0#1",
        'image,why\n007.jpg,"a hand,\nlike 1.jpg"\n"café, #1.jpg",',
        "images\n007.jpg;café, #1.jpg",
        "007.jpg\ncafé, #1.jpg\n007.jpg",
    ],
)
def test_exclusion_lists_as_people_save_them(tmp_path, text):
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert read_exclusions(tmp_path / "list.csv", NAMES) == WANTED


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_an_exclusion_list_from_windows(tmp_path, encoding):
    (tmp_path / "list.txt").write_bytes("007.jpg\r\ncafé, #1.jpg".encode(encoding))
    assert read_exclusions(tmp_path / "list.txt", NAMES) == WANTED


def test_a_stimulus_is_excluded_by_the_path_that_it_was_written_to(tmp_path):
    (tmp_path / "list.txt").write_text("/study/images/animal/cat_1.png")
    names = {"animal/cat/1.jpg": "animal/cat_1.png"}
    assert read_exclusions(tmp_path / "list.txt", names) == {"animal/cat/1.jpg"}


def test_an_exclusion_list_in_a_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["image", "why"], ["007", "person"], [], ["café, #1.jpg"]):
        workbook.active.append(row)
    workbook.save(tmp_path / "list.xlsx")
    assert read_exclusions(tmp_path / "list.xlsx", NAMES) == WANTED


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"008.jpg\n007.jpg", "line 1: 008.jpg"),
        (b"008.jpg,person", "line 1: 008.jpg"),
        (b"007.jpg, 008.jpg", "line 1: 008.jpg"),
        (b'007.jpg,"a hand\nscene/1.jpg', "Check the quotes"),
        (b"fish/007.jpg", "not there"),
        (b"/p/animal/1.jpg /p/scene/1.jpg", "not there"),
        (b"1.jpg", "could be any of 'animal/1.jpg', 'scene/1.jpg'"),
        (b"007.jpg\0\x81\xff", "Save it as UTF-8"),
    ],
)
def test_an_entry_that_is_not_one_photograph_is_an_error(tmp_path, data, message):
    (tmp_path / "list.txt").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_exclusions(tmp_path / "list.txt", NAMES)


def test_the_delorme_photographs(delorme, out):
    manifest = build(delorme / "images", out, size=256, set_size=300, practice=10)
    counts = manifest.groupby(["use", "label"]).size()
    assert counts["images"].tolist() == [150, 150]
    assert counts["train"].min() > 80
