import pytest
from PIL import Image

from benchmarks.harness.photos import write_photos
from howdeep_analysis.scoring import descriptions
from howdeep_analysis.scoring.appearance import appearance
from howdeep_proto.errors import InputError
from howdeep_proto.files.memo import Memo
from howdeep_proto.images.fingerprints import fingerprint
from howdeep_proto.images.folders import scan_folder
from howdeep_proto.progress import silent


def test_worker_processes_change_no_description_and_no_error(tmp_path, monkeypatch):
    def describe(memo):
        images, kinds = scan_folder(folder).images, [fingerprint, appearance]
        return descriptions.describe(images, kinds, Memo(tmp_path / memo), silent)

    folder = write_photos(tmp_path / "images", 20, 48)
    Image.radial_gradient("L").resize((2000, 1100)).save(folder / "large.png")
    in_threads = describe("threads")
    monkeypatch.setattr(descriptions, "MANY_IMAGES", 0)
    assert describe("processes") == in_threads
    (folder / "bad.jpg").write_bytes(b"no image")
    with pytest.raises(InputError, match=r"'bad\.jpg' can't be decoded"):
        describe("bad")
