from benchmarks import load


def test_a_short_storm():
    assert load.run(load.SHORT).faults == []
