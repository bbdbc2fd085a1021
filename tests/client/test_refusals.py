import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from howdeep.cli import main
from howdeep.commands.experiment import export
from howdeep_proto.errors import InputError

STUDY = Path(__file__).parents[1] / "experiment" / "session" / "version_1"


@pytest.mark.parametrize(
    "command", ["report out", "finetune train --name a", "models remove a", "stimuli a --out b"]
)
def test_the_light_client_says_what_it_lacks(command, monkeypatch, capsys):
    services = ("howdeep_analysis", "howdeep_experiment", "howdeep_extractor")
    for name in [*services, *(name for name in sys.modules if name.startswith(services))]:
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.setattr(sys, "argv", ["howdeep", *command.split()])
    with pytest.raises(SystemExit):
        main()
    assert "This is the light client" in capsys.readouterr().err


def test_a_study_is_not_replaced_by_its_export(tmp_path):
    study = shutil.copytree(STUDY, tmp_path / "study") / "data.csv"
    with closing(sqlite3.connect(study)) as database:
        database.executescript((STUDY / "study.sql").read_text())
    before = study.read_bytes()
    with pytest.raises(InputError, match="holds other data"):
        export(study, out=study)
    assert study.read_bytes() == before
