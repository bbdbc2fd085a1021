"""Stops a child process at a known point of its work, however fast or slow the machine is."""

import sys

from benchmarks.harness.processes import HOWDEEP, service, until

_HOLDING = """
import itertools, os, pathlib, pkgutil, time
owner, calls = pkgutil.resolve_name({owner!r}), itertools.count(1)
def held(*arguments, method=owner.{method}, **named):
    call, folder = next(calls), pathlib.Path({folder!r})
    while call > (allowed := int((folder / "allowed").read_text())):
        (folder / f"{{os.getpid()}} held after {{allowed}}").touch()
        time.sleep(0.05)
    return method(*arguments, **named)
owner.{method} = held
"""
_ANY_NUMBER = 10**9


class Hold:
    """Lets each process that ran `script` call a function only so often."""

    def __init__(self, function, folder, calls=_ANY_NUMBER):
        owner, _, method = function.rpartition(".")
        self._folder = folder / f"calls of {method}"
        self._folder.mkdir()
        self.script = _HOLDING.format(owner=owner, method=method, folder=str(self._folder))
        self.allow(calls)

    def allow(self, calls=_ANY_NUMBER):
        self._calls, draft = calls, self._folder / "draft"
        draft.write_text(str(calls))
        draft.replace(self._folder / "allowed")

    def wait_for(self, process):
        until((self._folder / f"{process.pid} held after {self._calls}").exists)


def howdeep_after(script):
    """The command, which runs `script` first."""
    return [sys.executable, "-c", f"{script}\nfrom howdeep.cli import main; main()"]


def prepared(name, script, **env):
    """A service that runs `script` first."""
    server = service(name, **env)
    server.command[: len(HOWDEEP)] = howdeep_after(script)
    return server
