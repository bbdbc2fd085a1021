from benchmarks import load


def test_a_short_storm():
    outcome = load.run(seconds=15)
    assert outcome.faults == [] and outcome.cached_at_end
    assert set(outcome.counts) == {"good", "bad", "oversized", "abandoned"}
    assert outcome.megabytes[-1] < 1.25 * outcome.megabytes[1]
