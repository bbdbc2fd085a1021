from pathlib import Path

import pytest

from howdeep_analysis.trials.reader import read_trials
from howdeep_proto.images.folders import ImageFile
from howdeep_proto.options.trials import TrialOptions


@pytest.fixture
def read(tmp_path_factory):
    """Reads one file's content, or a folder given as {name: content}."""

    def read(content, images=None, **options):
        folder = tmp_path_factory.mktemp("trials")
        files = content if isinstance(content, dict) else {"t.csv": content}
        for name, data in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data.encode() if isinstance(data, str) else data)
        listed = images and [ImageFile(name, Path("unread")) for name in images]
        trials = read_trials(folder, TrialOptions(**options), listed)
        audit = trials.audit
        assert audit.rows_read - sum(step.rows for step in audit.dropped) == audit.rows_kept
        assert str(folder) not in audit.model_dump_json()
        return trials

    return read
