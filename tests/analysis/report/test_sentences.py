from types import SimpleNamespace

import pandas as pd
import pytest

from howdeep_analysis.report.sentences import doubts_about_drops


@pytest.mark.parametrize(
    ("finding", "last_C", "doubted"), [("drop", 1e-4, 1), ("drop", 1e-5, 0), ("no_drop", 1e-4, 0)]
)
def test_a_drop_between_readouts_of_different_C_is_doubted(finding, last_C, doubted):
    table = pd.DataFrame({"control": "", "model": "m", "layer": ["a", "b"], "C": [1e-5, last_C]})
    verdict = SimpleNamespace(model="m", finding=finding, peak="a", last="b")
    doubts = doubts_about_drops(table, SimpleNamespace(verdicts=[verdict]))
    assert ["--c-grid 1e-05 and --c-grid 0.0001" in doubt for doubt in doubts] == [True] * doubted
