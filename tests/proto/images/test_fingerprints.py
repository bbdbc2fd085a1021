import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

from howdeep_proto.errors import InputError
from howdeep_proto.images import fingerprints
from howdeep_proto.images.fingerprints import copy_groups, find_copies, fingerprint
from howdeep_proto.images.folders import scan_folder
from howdeep_proto.images.pixels import prepare
from howdeep_proto.options.features import InputFormat, Preprocessing
from tests.extractor.pictures import decode


def as_jpeg(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return decode(file.getvalue(), "copy")


def as_stimulus(image, luminance):
    return prepare(image, Preprocessing(grey=True, luminance=luminance), InputFormat(size=256))


COPIES = [
    lambda image: as_jpeg(image.resize((image.width // 2, image.height // 2)), 60),
    lambda image: as_jpeg(image, 20),
    lambda image: as_stimulus(image, 128),
    lambda image: as_stimulus(image, 90),
    lambda image: image.point(lambda level: 40 + 0.7 * level),
]


def noise(seed):
    levels = np.random.default_rng(seed).integers(0, 256, (12, 12, 3), dtype=np.uint8)
    return Image.fromarray(levels).resize((72, 48))


def shape(random):
    image = Image.new("RGB", (128, 128), "white")
    centre, radii = 64 + random.integers(-20, 21, 2), random.integers(12, 36, 2)
    draw = random.choice([ImageDraw.Draw(image).ellipse, ImageDraw.Draw(image).rectangle])
    draw([*(centre - radii), *(centre + radii)], fill=tuple(random.integers(0, 200, 3).tolist()))
    return image


def assert_only_copies_match(images):
    originals = [fingerprint(image) for image in images]
    everyone = list(range(len(images)))
    assert copy_groups(originals).tolist() == everyone
    for copy in COPIES:
        assert (
            find_copies([fingerprint(copy(image)) for image in images], originals).tolist()
            == everyone
        )


def test_photographs(delorme):
    files = scan_folder(delorme / "train").images[::3]
    assert_only_copies_match([decode(file.read(), file.name) for file in files])


def test_plain_shapes():
    random = np.random.default_rng(0)
    assert_only_copies_match([shape(random) for _ in range(200)])


def test_the_one_near_copy_among_the_delorme_stimuli(delorme):
    """Two scans of one photograph of an eagle."""
    files = scan_folder(delorme / "images").images
    groups = copy_groups([fingerprint(decode(file.read(), file.name)) for file in files])
    pairs = [(files[i].name, files[row].name) for row, i in enumerate(groups) if i != row]
    assert pairs == [("animal/135018.jpg", "animal/173003.jpg")]


@given(st.lists(st.integers(0, 8), max_size=25), st.lists(st.integers(0, 8), max_size=12))
def test_matches_are_found_across_tiles(seeds, others):
    texts, among = ([fingerprint(noise(seed)) for seed in part] for part in (seeds, others))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fingerprints, "_TILE", 4)
        assert copy_groups(texts).tolist() == [seeds.index(seed) for seed in seeds]
        for seed, found in zip(seeds, find_copies(texts, among), strict=True):
            assert others[found] == seed if seed in others else found == -1


def test_a_chain_of_near_copies_is_one_group():
    chain = [fingerprint(Image.blend(noise(0), noise(1), step / 8)) for step in range(9)]
    assert find_copies(chain[:1], chain[-1:]).tolist() == [-1]
    assert not copy_groups([chain[i] for i in (8, 0, 3, 6, 1, 4, 7, 2, 5)]).any()


def test_blank_images_match_nothing():
    blanks = [fingerprint(Image.new("RGB", (1, 9), colour)) for colour in ("red", "blue", "white")]
    assert copy_groups(blanks).tolist() == [0, 1, 2]


def test_a_stored_fingerprint_still_matches_and_a_newer_one_is_refused():
    stored = (Path(__file__).parent / "fingerprint-format-1.txt").read_text().strip()
    assert find_copies([fingerprint(Image.radial_gradient("L"))], [stored]).tolist() == [0]
    with pytest.raises(InputError, match="newer howdeep"):
        find_copies([stored], ["2" + stored[1:]])
