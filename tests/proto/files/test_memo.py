from howdeep_proto.files import memo
from howdeep_proto.files.memo import Memo, key_of


def test_another_release_reads_nothing(tmp_path, monkeypatch):
    Memo(tmp_path).put(key_of("outline", 2), [1])
    assert Memo(tmp_path).get(key_of("outline", 2)) == [1]
    monkeypatch.setattr(memo, "__version__", "another")
    assert Memo(tmp_path).get(key_of("outline", 2)) is None
