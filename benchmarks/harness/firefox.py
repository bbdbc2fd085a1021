"""One tab of headless Firefox, with the few methods of Playwright's page that the tests use.

Playwright drives only its own build: it sends commands that Debian's does not know. So this speaks
WebDriver BiDi, which Firefox has built in.
"""

import json
from contextlib import contextmanager
from tempfile import TemporaryDirectory

from websockets.sync.client import connect

from benchmarks.harness.processes import Server, free_port, program


@contextmanager
def firefox():
    port = free_port()
    with TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        flags = ["--headless", "--profile", profile, "--remote-debugging-port", port]
        with (
            Server([program("firefox-esr"), *flags], port, {"HOME": profile}),
            connect(f"ws://127.0.0.1:{port}/session", proxy=None, open_timeout=60) as socket,
        ):
            yield FirefoxPage(socket)


class FirefoxPage:
    def __init__(self, socket):
        self._socket = socket
        self._send("session.new", capabilities={})
        self._tab = self._send("browsingContext.create", type="tab")["context"]

    def _send(self, method, **params):
        self._socket.send(json.dumps({"id": 0, "method": method, "params": params}))
        reply = json.loads(self._socket.recv(timeout=120))
        assert reply["type"] == "success", reply
        return reply["result"]

    def add_init_script(self, script):
        self._send("script.addPreloadScript", functionDeclaration=f"() => {{{script}}}")

    def goto(self, url):
        self._send("browsingContext.navigate", context=self._tab, url=url, wait="complete")

    def set_viewport_size(self, size):
        self._send("browsingContext.setViewport", context=self._tab, viewport=size)

    def evaluate(self, expression):
        done = self._send(
            "script.evaluate",
            expression=f"Promise.resolve({expression}).then((it) => JSON.stringify(it ?? null))",
            target={"context": self._tab},
            awaitPromise=True,
        )
        assert done["type"] == "success", done["exceptionDetails"]["text"]
        return json.loads(done["result"]["value"])

    def press(self, key):
        strokes = [{"type": kind, "value": key} for kind in ("keyDown", "keyUp")]
        keyboard = {"type": "key", "id": "keyboard", "actions": strokes}
        self._send("input.performActions", context=self._tab, actions=[keyboard])
