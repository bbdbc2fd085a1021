"""Against a small real server that answers from a script."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from howdeep.remote.connection import Connection
from howdeep_proto.errors import InputError, NotFoundError, UnavailableError


@pytest.fixture
def scripted():
    """A connection whose requests get these (status, body, seconds of delay) in turn."""
    script = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, delay_s = script.pop(0) if len(script) > 1 else script[0]
            time.sleep(delay_s)
            self.send_response(status)
            self.send_header("Retry-After", "0")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        connection = Connection(f"127.0.0.1:{server.server_port}", "ours", patience_s=0.5)
        yield lambda *replies: script.extend(replies) or connection
        connection.close()
        server.shutdown()


@pytest.mark.parametrize(
    "troubles",
    [
        pytest.param([(503, {}, 0), (429, {}, 0.6), (502, {}, 0)], id="busy between outages"),
        pytest.param([(503, {}, 0.6)], id="lost after a long request"),
    ],
)
def test_only_an_outage_spends_patience(scripted, troubles):
    assert scripted(*troubles, (200, "done", 0)).json("GET", "/work") == "done"


def test_a_wait_is_explained_once(scripted, caplog):
    scripted(*[(429, {"detail": "No room."}, 0)] * 3, (200, "done", 0)).json("GET", "/work")
    [said] = caplog.messages
    assert said.startswith("Waiting for http://127.0.0.1") and said.endswith("busy: No room.")


def test_patience_runs_out(scripted):
    with pytest.raises(UnavailableError, match=r"Can't reach .*\(closing\)"):
        scripted((503, {"detail": "closing"}, 0)).json("GET", "/work")


@pytest.mark.parametrize(
    ("index", "error"),
    [
        ((200, {"service": "ours"}, 0), NotFoundError),
        ((200, {"service": "another"}, 0), InputError),
        ((200, [], 0), InputError),
        ((404, {}, 0), InputError),
    ],
)
def test_who_answers_decides_what_not_found_means(scripted, index, error):
    with pytest.raises(error):
        scripted((404, {"detail": "There is no model Not Found"}, 0), index).json("GET", "/work")


def test_a_name_that_is_too_long_for_a_url_is_bad_input(scripted):
    with pytest.raises(InputError, match="can't be sent"):
        scripted((200, {}, 0)).json("GET", "/models/" + "x" * 70_000)
