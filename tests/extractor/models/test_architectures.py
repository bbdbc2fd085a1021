import hashlib
import subprocess
import sys

import pytest

import howdeep
from howdeep_extractor.models import catalogue
from howdeep_extractor.models.weights import _sha256_of_version, file_sha256
from tests.extractor.pictures import write_pictures

EXTRACT = """
import sys, howdeep
for model, layer in [("untrained:vgg16", "conv1_1"), ("untrained:test_resnet", "act1")]:
    howdeep.extract(sys.argv[1], model, layer)
print("torch" in sys.modules)
"""


def test_the_papers_networks_and_exported_ones_run_on_a_cpu_without_torch(tmp_path, monkeypatch):
    monkeypatch.setenv("HOWDEEP_DEVICE", "cpu")
    howdeep.extract(write_pictures(tmp_path / "first", ["a.png"]), "untrained:test_resnet")
    images = write_pictures(tmp_path / "new", ["a.png"], first_seed=4321)
    assert subprocess.check_output([sys.executable, "-c", EXTRACT, images]).strip() == b"False"


@pytest.mark.parametrize(
    ("model", "identity"),
    [
        ("pixels", "b263ffa9289d0028"),
        ("untrained:alexnet:3", "70248c9db198aea5"),
        ("vgg16", "c4fb0e546fa22f88"),
    ],
)
def test_a_network_keeps_the_identity_that_saved_results_name(model, identity, home):
    assert catalogue.find_network(model, home).identity.startswith(identity)


def test_a_weight_file_is_hashed_again_when_it_changes_or_its_memo_is_damaged(tmp_path):
    file, home = tmp_path / "weights", tmp_path / "home"
    for data in (b"one", b"another"):
        file.write_bytes(data)
        assert file_sha256(file, home) == hashlib.sha256(data).hexdigest()
    memos = list(home.glob("hashes/*"))
    for memo in memos:
        memo.write_bytes(memo.read_bytes().replace(b"a", b"b"))
    _sha256_of_version.cache_clear()  # As in a new process.
    assert len(memos) == 2 and file_sha256(file, home) == hashlib.sha256(data).hexdigest()
