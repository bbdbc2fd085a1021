"""The key, other sites, proxies, and the API docs in a real browser."""

import json
import mimetypes
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import numpy as np
import pytest
from fastapi.testclient import TestClient

import howdeep
from benchmarks.harness.participant import chromium
from benchmarks.harness.processes import free_port, service
from howdeep.remote.connection import Connection
from howdeep_proto.errors import InputError, UnauthorizedError, UnavailableError
from howdeep_proto.server import serving
from howdeep_proto.settings import Settings
from tests.extractor.pictures import picture, write_pictures

KEY = "sésame:ouvre"


@pytest.fixture(scope="module")
def server(home):
    with service("extractor", HOWDEEP_API_KEY=KEY) as server:
        yield server


@pytest.fixture
def bystander():
    """A server on loopback that notes what it is sent: a proxy, or another site."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.heard.append(self.requestline + str(self.headers))
            self.send_response(200 if self.command == "GET" else 502)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

        do_CONNECT = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.heard, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_the_key_is_enforced(server, monkeypatch):
    def status(path="/metrics", **arguments):
        return httpx.get(server.url + path, **arguments).status_code

    assert (status("/health"), status(), status("/docs")) == (200, 401, 401)
    assert status(auth=("anyone", KEY)) == status(auth=("", KEY)) == 200
    assert status(auth=("sésame", "ouvre")) == status(headers={"Authorization": "Basic x"}) == 401
    assert httpx.get(server.url, auth=("", KEY)).json()["service"] == "howdeep extractor"
    monkeypatch.setenv("HOWDEEP_API_KEY", "wrong")
    with pytest.raises(UnauthorizedError):
        howdeep.extract([picture(0)], "pixels", extractor=server.url)


@pytest.mark.parametrize(
    ("in_image", "host", "published_on", "refused"),
    [
        (False, "0.0.0.0", "", "0.0.0.0"),
        (False, "0.0.0.0", "127.0.0.1", "0.0.0.0"),
        (False, "127.0.0.1", "0.0.0.0", "0.0.0.0"),
        (False, "127.0.0.1", "", None),
        (True, "0.0.0.0", "", "0.0.0.0"),
        (True, "0.0.0.0", "::", "::"),
        (True, "0.0.0.0", "[::1]", None),
    ],
)
def test_off_loopback_needs_a_key(in_image, host, published_on, refused, tmp_path, monkeypatch):
    monkeypatch.setattr(serving, "IMAGE_MARK", tmp_path if in_image else tmp_path / "absent")
    monkeypatch.setattr(serving, "require_free_port", lambda host, port: None)
    monkeypatch.setenv("HOWDEEP_PUBLISHED_ON", published_on)
    if refused:
        with pytest.raises(InputError, match=f"on {refused} without a key"):
            serving.checked_settings(host, 8000)
        monkeypatch.setenv("HOWDEEP_API_KEY", KEY)
    assert serving.checked_settings(host, 8000) == Settings()


@pytest.mark.parametrize("scheme", ["http", "socks5", "unheard-of"])
def test_no_proxy_sees_plain_http(server, bystander, scheme, monkeypatch):
    for variable in ("HTTP_PROXY", "ALL_PROXY"):
        monkeypatch.setenv(variable, bystander.url.replace("http", scheme))
    monkeypatch.setenv("HOWDEEP_API_KEY", KEY)
    assert len(howdeep.extract([picture(0)], "pixels", extractor=server.url).images) == 1
    assert bystander.heard == []


def test_https_goes_through_the_proxy_unless_it_is_to_this_machine(bystander, monkeypatch):
    def ask(url):
        connection = Connection(url, "any", Settings(api_key="secret").api_key, patience_s=0)
        with pytest.raises(UnavailableError):
            connection.request("GET", "/")
        connection.close()

    monkeypatch.setenv("HTTPS_PROXY", bystander.url)
    ask(f"https://localhost:{free_port()}")
    ask("https://gpu-box.invalid")
    [tunnel] = bystander.heard
    assert tunnel.startswith("CONNECT gpu-box.invalid:443") and "secret" not in tunnel
    monkeypatch.setenv("HTTPS_PROXY", f"socks5://127.0.0.1:{free_port()}")
    ask("https://gpu-box.invalid")
    monkeypatch.setenv("HTTPS_PROXY", "unheard-of://127.0.0.1")
    with pytest.raises(InputError, match="HTTPS_PROXY"):
        ask("https://gpu-box.invalid")


def test_types_do_not_come_from_the_registry():
    for suffix in (".js", ".css"):
        mimetypes.add_type("text/plain", suffix)  # As Python does on some Windows machines.
    app = serving.service_app("any", Settings(), lambda: True)
    with TestClient(app, base_url="http://localhost") as client:
        for file, kind in (("swagger-ui-bundle.js", "javascript"), ("swagger-ui.css", "text/css")):
            assert kind in client.head(f"/swagger-ui/{file}").headers["Content-Type"]


def test_a_browser_logs_in_and_tries_an_image_and_other_sites_stay_out(server, bystander, tmp_path):
    image = write_pictures(tmp_path, ["cat.png"]) / "cat.png"
    with chromium() as browser:
        page = browser.new_page(http_credentials={"username": "me", "password": KEY})
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto(server.url)
        route = page.locator(".opblock", has=page.locator('[data-path="/features"]'))
        route.locator(".opblock-summary-control").click()
        route.locator('[data-property-name="model"] input').fill("pixels")
        route.locator("input[type=file]").set_input_files(image)
        route.get_by_role("button", name="Execute").click()
        shown = json.loads(route.locator(".live-responses-table pre").first.inner_text())
        expected = howdeep.extract([image], "pixels")["pixels"][0]
        assert np.array_equal(np.float32(shown["images"][0]["features"]["pixels"]), expected)
        assert all(url.startswith((server.url, "data:", "blob:")) for url in asked)

        page.goto(bystander.url)
        page.evaluate(
            """async (url) => {
              const options = { mode: "no-cors", credentials: "include" };
              await fetch(`${url}/models/pixels`, options).catch(() => {});
              await fetch(`${url}/preview`, { ...options, method: "POST" }).catch(() => {});
            }""",
            server.url,
        )
        with page.expect_navigation() as followed:
            page.evaluate("url => location = url", f"{server.url}/docs")
        assert followed.value.status == 200
    assert "GET '/models/pixels' 403" in server.log() and "POST '/preview' 403" in server.log()
