"""`howdeep extract` goes on from its own output, and ends as if it had never stopped."""

import shutil
import zipfile

import numpy as np
import pytest

import howdeep
from howdeep import Features, HowdeepError
from howdeep.commands import extract as command
from howdeep.resuming import partial_output
from howdeep_extractor.extractor import Extractor
from tests.extractor.pictures import picture, write_pictures

NAMES = [f"{number:02}.png" for number in range(20)]
OPTIONS = {"model": "pixels", "layers": "pixels@1,pixels@2", "units": 50, "size": 32}


@pytest.fixture
def images(tmp_path):
    return write_pictures(tmp_path / "images", NAMES, size=(32, 32))


@pytest.fixture
def run(images, monkeypatch):
    """In batches of 4. Returns how many images were asked for."""
    features = Extractor.features

    def extract(out, stop_at=None, skip_bad=False, engine=None, **changes):
        asked = []

        def in_fours(self, files, *rest):
            for start in range(0, len(files), 4):
                if start == stop_at:
                    raise KeyboardInterrupt
                asked.extend(files[start : start + 4])
                yield from features(self, files[start : start + 4], *rest)

        with monkeypatch.context() as patch:
            patch.setattr(Extractor, "features", in_fours)
            if engine:
                patch.setattr("howdeep_extractor.engines.engine.PixelEngine.name", engine)
            flags = command._Flags(**OPTIONS | changes)
            command.extract(images, out=out, flags=flags, skip_bad=skip_bad)
        return len(asked)

    return extract


def interrupt(run, out, **options):
    with pytest.raises(KeyboardInterrupt):
        run(out, stop_at=16, **options)
    assert not out.exists()


def check_whole(out, images, **options):
    found, expected = Features.load(out), howdeep.extract(images, **OPTIONS | options)
    assert found.images == expected.images and list(found) == list(expected)
    assert all(np.array_equal(found[layer], expected[layer]) for layer in expected)
    assert set(out.parent.iterdir()) == {out, images}
    if out.suffix == ".npz":
        with zipfile.ZipFile(out) as archive:
            assert archive.testzip() is None


@pytest.mark.parametrize("ending", ["npz", "h5", "mat"])
def test_only_the_last_batch_is_done_again(run, images, tmp_path, ending):
    out = tmp_path / f"f.{ending}"
    interrupt(run, out)
    assert run(out) == 8
    check_whole(out, images)


def damage_rows(images):
    [rows] = images.parent.glob("*.partial/*.npz")
    with rows.open("r+b") as file:
        file.seek(200 + 9 * 4 * 50)  # In row 9 of the first layer.
        file.write(b"lost")


def cut_journal(images):
    [journal] = images.parent.glob("*.partial/*journal")
    journal.write_bytes(journal.read_bytes()[:-9])


@pytest.mark.parametrize(
    ("change", "to_do"),
    [
        (lambda images: picture(99).save(images / "09.png"), 16),
        (lambda images: (images / "09.png").rename(images / "09a.png"), 16),
        (lambda images: (images / "18.png").unlink(), 7),
        (lambda images: shutil.copy(images / "00.png", images / "20.png"), 21),
        (damage_rows, 16),
        (cut_journal, 12),
    ],
)
def test_no_row_outlives_a_change(run, images, tmp_path, change, to_do):
    interrupt(run, tmp_path / "f.npz")
    change(images)
    assert run(tmp_path / "f.npz") == to_do
    check_whole(tmp_path / "f.npz", images)


@pytest.mark.parametrize(
    "other", [{"grey": True}, {"layers": "pixels@2,pixels@1"}, {"engine": "another"}]
)
def test_other_options_or_numerics_start_over(run, images, tmp_path, other):
    interrupt(run, tmp_path / "f.npz", **other)
    assert run(tmp_path / "f.npz") == 20
    check_whole(tmp_path / "f.npz", images)


def test_bad_images_are_skipped_only_while_that_is_asked_for(run, images, tmp_path):
    out = tmp_path / "f.npz"
    for name in NAMES[:5]:
        (images / name).write_bytes(b"junk")
    interrupt(run, out, skip_bad=True)
    with pytest.raises(HowdeepError, match=r"0\d\.png"):
        run(out)
    assert run(out, skip_bad=True) == 8
    check_whole(out, images, skip_bad=True)
    with np.load(out) as npz:
        assert list(npz["failed_images"]) == NAMES[:5]


def test_a_second_run_on_one_file_is_refused(run, tmp_path):
    with pytest.raises(HowdeepError, match="Another run"), partial_output(tmp_path / "f.npz", []):
        run(tmp_path / "f.npz")


def test_too_little_room_shows_at_the_first_batch(run, images, tmp_path, monkeypatch):
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=7_999)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: nearly_full)
    with pytest.raises(HowdeepError, match="Write them elsewhere"):
        run(tmp_path / "f.h5")
    assert list(tmp_path.iterdir()) == [images]
