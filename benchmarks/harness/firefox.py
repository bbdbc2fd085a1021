"""One tab of headless Firefox, with the few methods of Playwright's page that the tests use.

Playwright drives only its own build: it sends commands that Debian's does not know. So this speaks
WebDriver BiDi, which Firefox has built in.
"""

import json
from base64 import b64decode
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from websockets.sync.client import connect

from benchmarks.harness.processes import Server, free_port, program


@contextmanager
def firefox(preferences=None):
    port = free_port()
    with TemporaryDirectory(ignore_cleanup_errors=True) as profile:
        pairs = (json.dumps(pair)[1:-1] for pair in (preferences or {}).items())
        Path(profile, "user.js").write_text("".join(f"user_pref({pair});\n" for pair in pairs))
        flags = ["--headless", "--profile", profile, "--remote-debugging-port", port]
        with (
            Server([program("firefox-esr"), *flags], port, {"HOME": profile}),
            connect(
                f"ws://127.0.0.1:{port}/session", proxy=None, open_timeout=60, max_size=None
            ) as socket,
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

    def screenshot(self):
        return b64decode(self._send("browsingContext.captureScreenshot", context=self._tab)["data"])

    def pdf(self, format):
        paper = {"A4": {"width": 21, "height": 29.7}}[format]
        printed = self._send(
            "browsingContext.print", context=self._tab, page=paper, shrinkToFit=False
        )
        return b64decode(printed["data"])

    def press(self, key):
        strokes = [{"type": kind, "value": key} for kind in ("keyDown", "keyUp")]
        keyboard = {"type": "key", "id": "keyboard", "actions": strokes}
        self._send("input.performActions", context=self._tab, actions=[keyboard])
