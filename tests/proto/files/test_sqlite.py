import sqlite3
from contextlib import closing
from pathlib import PureWindowsPath

import pytest

from howdeep_proto.files.sqlite import sqlite_uri


def test_a_database_on_a_windows_network_drive_opens(tmp_path):
    """Simulated: here //tmp/x/... is the local path, and for Windows the share x of a host."""
    share = PureWindowsPath(f"/{tmp_path}/100% é#.db")
    with pytest.raises(sqlite3.OperationalError, match="authority"):
        sqlite3.connect(share.as_uri(), uri=True)
    with closing(sqlite3.connect(sqlite_uri(share, "rwc"), uri=True)) as database:
        database.execute("CREATE TABLE t (x)")
    assert [path.name for path in tmp_path.iterdir()] == [share.name]
    assert sqlite_uri(PureWindowsPath(r"C:\a b.db"), "ro") == "file:///C:/a%20b.db?mode=ro"
