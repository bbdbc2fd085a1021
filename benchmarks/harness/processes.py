"""Real servers and the real command, as child processes on free ports."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from itertools import cycle, islice

import pytest

HOWDEEP = [sys.executable, "-m", "howdeep"]

# Each process has its own ports, below those that the system hands out. One of those could go to
# somebody else while its server starts or restarts.
_PORTS_EACH = 200
_FIRST_PORT = 12_000 + os.getpid() % 100 * _PORTS_EACH
_PORTS = cycle(range(_FIRST_PORT, _FIRST_PORT + _PORTS_EACH))


def missing(what):
    """Skips the test, except in CI, where everything must run."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name):
    return shutil.which(name) or missing(name)


def free_port():
    for port in islice(_PORTS, _PORTS_EACH):
        with socket.socket() as listener, suppress(OSError):
            listener.bind(("127.0.0.1", port))
            return port
    raise RuntimeError("All of this process's ports are taken.")


def until(condition, seconds=120):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value


def howdeep(*arguments, env=None, check=True, cwd=None):
    """Runs the command. `env` is added to the environment."""
    done = subprocess.run(
        [*HOWDEEP, *map(str, arguments)],
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
    )
    assert not check or done.returncode == 0, done.stderr
    return done


class Server:
    """A process that listens on `port`. It can be killed and started again."""

    def __init__(self, command, port, env=None):
        self.command, self.port, self.env = [str(part) for part in command], port, env or {}
        self.url = f"http://127.0.0.1:{port}"
        self._log = tempfile.NamedTemporaryFile("a+", suffix=".log")  # noqa: SIM115

    def start(self):
        self.process = subprocess.Popen(
            self.command, env=os.environ | self.env, stdout=self._log, stderr=subprocess.STDOUT
        )
        deadline = time.monotonic() + 180
        while self.process.poll() is None and time.monotonic() < deadline:
            if self.is_listening():
                return self
            time.sleep(0.05)
        self.kill()
        raise RuntimeError(f"{self.command} did not start:\n{self.log()}")

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        return self.process.wait()

    def log(self):
        with open(self._log.name) as file:  # noqa: PTH123
            return file.read()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self._log.close()
            raise

    def __exit__(self, *error):
        self.kill()
        self._log.close()


def redis_server(*options):
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""]
    server = Server([*command, *options], port)
    server.url = f"redis://127.0.0.1:{port}"
    return server


def nginx(servers, folder):
    """One address for all `servers`."""
    port = free_port()
    folder.mkdir()
    upstreams = "".join(f"server 127.0.0.1:{server.port} max_fails=0;" for server in servers)
    scratch = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off;"
        f"{''.join(f'{name}_temp_path {name};' for name in scratch)} upstream all {{ {upstreams} }}"
        f"server {{ listen 127.0.0.1:{port}; client_max_body_size 512m;"
        "location / { proxy_pass http://all; proxy_set_header Host $http_host; } } }"
    )
    return Server([program("nginx"), "-e", "stderr", "-p", folder, "-c", "nginx.conf"], port)


def service(name, **env):
    """`howdeep serve NAME`, with `env` added to the environment."""
    port = free_port()
    env = {key: str(value) for key, value in env.items()}
    return Server([*HOWDEEP, "serve", name, "--port", port], port, env)
