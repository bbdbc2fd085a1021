import os
import signal
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import pytest

from howdeep_proto.errors import ConflictError
from howdeep_proto.files.outputs import new_file, new_files, new_folder
from howdeep_proto.files.scratch import remove_abandoned, scratch_folder

NAMES = ["marker", "a.csv", "b.csv", "figures/a.svg", "figures/b.svg"]


def write(out, text, before_ending=lambda: None):
    with new_folder(out, "marker", lambda draft: ["old.csv"], "figures") as draft:
        (draft / "figures").mkdir()
        for name in NAMES:
            (draft / name).write_text(text)
        before_ending()


def texts(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


@pytest.fixture
def out(tmp_path):
    write(tmp_path / "out", "earlier")
    (tmp_path / "out" / "old.csv").write_text("earlier")
    return tmp_path / "out"


def python(code, *arguments):
    return subprocess.run([sys.executable, "-c", code, *arguments], cwd=Path(__file__).parent)


def test_runs_on_one_folder_leave_the_files_of_one(tmp_path):
    for _ in range(3):  # The first time the folder is new.
        together = Barrier(4)
        with ThreadPoolExecutor(4) as pool:
            runs = [pool.submit(write, tmp_path / "out", it, together.wait) for it in "abcd"]
        assert not any(run.exception() for run in runs)
        found = texts(tmp_path)
        assert len(found) == len(NAMES) and len(set(found.values())) == 1


@pytest.mark.parametrize("opened", [*NAMES, "old.csv"])
def test_a_file_that_is_open_on_windows_changes_nothing(out, opened, monkeypatch):
    """Simulated: there, renaming a file that Excel has open raises PermissionError."""
    before, rename = texts(out), os.rename

    def refusing(source, destination):
        if out / opened in (Path(source), Path(destination)):
            raise PermissionError
        rename(source, destination)

    monkeypatch.setattr(os, "rename", refusing)
    monkeypatch.setattr(os, "replace", refusing)
    with pytest.raises(ConflictError, match=f"{opened}.*Excel"):
        write(out, "later")
    with pytest.raises(ConflictError, match=f"{opened}.*Excel"), new_file(out / opened) as draft:
        draft.write_text("later")
    assert texts(out) == before


def test_one_open_file_keeps_the_others_of_its_set_too(out, monkeypatch):
    before, open_file = texts(out), Path.open

    def refusing(path, mode="r", *rest, **options):
        if (path, mode) == (out / "a.csv", "r+b"):
            raise PermissionError
        return open_file(path, mode, *rest, **options)

    monkeypatch.setattr(Path, "open", refusing)
    with pytest.raises(ConflictError), new_files([out / "a.csv", out / "b.csv"]) as drafts:
        for draft in drafts:
            draft.write_text("later")
    assert texts(out) == before


@pytest.mark.parametrize("renames", [3, 10])
def test_a_kill_while_entries_move_is_undone(out, renames):
    before = texts(out)
    code = f"""if True:
        import itertools, os, pathlib, sys, test_outputs
        count = itertools.count()
        def hook(event, _):
            if event == "os.rename" and next(count) == {renames}:
                os._exit(9)
        sys.addaudithook(hook)
        test_outputs.write(pathlib.Path(sys.argv[1]), "later")"""
    assert python(code, out).returncode == 9
    assert not (out / "marker").exists()
    with pytest.raises(KeyboardInterrupt), new_folder(out, "marker"):
        raise KeyboardInterrupt
    assert texts(out) == before


def test_the_scratch_of_a_killed_process_goes_and_that_of_a_live_one_stays(tmp_path):
    code = """if True:
        import os, pathlib, sys
        from howdeep_proto.files.outputs import new_file
        with new_file(pathlib.Path(sys.argv[1], "f")) as draft:
            draft.write_text("abandoned")
            os.kill(os.getpid(), 9)"""
    with scratch_folder(tmp_path) as live:
        assert python(code, tmp_path).returncode == -signal.SIGKILL
        assert "abandoned" in texts(tmp_path).values()
        with new_file(tmp_path / "other") as draft:
            draft.touch()
        assert live.exists()
    assert [path.name for path in tmp_path.iterdir()] == ["other"]


def test_the_scratch_of_another_host_goes_only_when_it_is_old(tmp_path):
    (folder := tmp_path / ".howdeep-elsewhere").mkdir()
    remove_abandoned(tmp_path)
    assert folder.exists()
    os.utime(folder, (0, 0))
    remove_abandoned(tmp_path)
    assert not any(tmp_path.iterdir())


def test_drafts_lie_in_no_owner_only_folder(tmp_path):
    """On Windows they would stay owner-only after the move."""
    (tmp_path / "usual").mkdir()
    with new_file(tmp_path / "f") as draft:
        draft.touch()
        assert draft.parent.stat().st_mode == (tmp_path / "usual").stat().st_mode
    with scratch_folder(tmp_path, private=True) as private:
        assert stat.S_IMODE(private.stat().st_mode) == 0o700
