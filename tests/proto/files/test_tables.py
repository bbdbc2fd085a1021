import csv

import pandas as pd
from hypothesis import example, given
from hypothesis import strategies as st

from howdeep_analysis.trials.reader import read_trials
from howdeep_proto.files.tables import escape, read_csv, write_csv
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.options.trials import TrialOptions

TEXT = st.text(st.sampled_from("=+-@'\"\t\r\n ,;1.eaé"), max_size=6)


@given(st.lists(st.tuples(TEXT, st.floats(allow_nan=False, allow_infinity=False)), min_size=1))
@example([("001", 0.1), ("NA", -2.0), ("", 1e-300), ("'=1", 3.0), ("a\rb", 4.0)])
def test_tables_come_back_exactly_and_hold_no_formula(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "table.csv"
    write_csv(pd.DataFrame(rows, columns=["=name", "value"]), path)
    assert list(read_csv(path, ["=name"]).itertuples(index=False, name=None)) == rows
    with path.open(newline="", encoding="utf-8") as file:
        for cell, _ in csv.reader(file):
            assert not cell.lstrip().startswith(("=", "+", "@"))
            assert not cell.startswith("-") or float(cell) <= 0


def test_ordinary_cells_are_untouched():
    for cell in ["cat.jpg", "-0.5", "-1e-05", "a=b", "'tis", "001"]:
        assert escape(cell) == cell
    assert escape("-1+cmd") == "'-1+cmd"


def test_trial_reader_undoes_the_escape(tmp_path):
    names = ["=a/1.jpg", "animal/@2.jpg"]
    write_csv(pd.DataFrame({"participant": "-x", "image": names, "correct": 1}), tmp_path / "t")
    images = [ImageFile(name, tmp_path / "unread") for name in names]
    table = read_trials(tmp_path / "t", TrialOptions(), images).table
    assert table["image"].tolist() == names
    assert set(table["participant"]) == {"-x"}
