import os

from howdeep_proto.files import memo
from howdeep_proto.files.memo import Memo, key_of


def test_another_release_reads_nothing(tmp_path, monkeypatch):
    Memo(tmp_path).put(key_of("outline", 2), [1])
    assert Memo(tmp_path).get(key_of("outline", 2)) == [1]
    monkeypatch.setattr(memo, "__version__", "another")
    assert Memo(tmp_path).get(key_of("outline", 2)) is None


def test_over_its_cap_it_keeps_what_was_used_last(tmp_path):
    capped, value = Memo(tmp_path, 100_000), "x" * 9_000
    for number in range(40):
        capped.put(str(number), value)
        os.utime(tmp_path / f"{number}.json.gz", (0, number))
        assert capped.get("0") == value
        assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= 100_000
    assert capped.get("39") == value and capped.get("1") is None


def test_a_half_written_entry_is_a_miss(tmp_path):
    Memo(tmp_path).put("key", 123456)
    [path] = tmp_path.iterdir()
    data = path.read_bytes()
    for size in range(len(data)):
        path.write_bytes(data[:size])
        assert Memo(tmp_path).get("key") is None
