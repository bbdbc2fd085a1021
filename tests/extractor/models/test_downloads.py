"""Published weights, from a server of the test's own."""

import gc
import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from huggingface_hub import constants

from howdeep_extractor.models.downloads import fetch
from howdeep_proto.errors import MissingDependencyError

WEIGHTS, COMMIT = b"weights", "c" * 40
DIGEST = hashlib.sha256(WEIGHTS).hexdigest()


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        is_absent = "absent" in self.path or self.path.endswith("model.safetensors")
        self.send_response(403 if "gated" in self.path else 404 if is_absent else 200)
        headers = {"X-Repo-Commit": COMMIT, "ETag": DIGEST, "Content-Length": len(WEIGHTS)}
        for name, value in (headers | {"X-Error-Code": "EntryNotFound" * is_absent}).items():
            self.send_header(name, str(value))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(WEIGHTS)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.url = f"http://127.0.0.1:{server.server_port}"
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setenv("TORCH_HOME", str(tmp_path))
        monkeypatch.setenv("HOWDEEP_HOME", str(tmp_path / "home"))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()
    fetch.cache_clear()
    gc.collect()  # A connection that was left open must fail this test, not a later one.


@pytest.mark.parametrize("name", ["IN1K-vit.h.14-300e.pth.tar", f"net-{DIGEST[:8]}.pth"])
def test_a_count_of_epochs_is_not_taken_for_a_hash(name, hub):
    assert fetch(f"{hub.url}/{name}").read_bytes() == WEIGHTS


def test_a_repository_with_only_the_older_file_is_downloaded_once(hub, monkeypatch):
    path = fetch("lab/old/model.safetensors")
    assert (path.name, path.read_bytes()) == ("pytorch_model.bin", WEIGHTS)
    fetch.cache_clear()
    monkeypatch.delattr("huggingface_hub.file_download._hf_hub_download_to_cache_dir")
    assert fetch("lab/old/model.safetensors") == path


def test_downloads_stop_at_their_cap_and_nothing_is_deleted(hub, monkeypatch, tmp_path):
    (tmp_path / "another program's weights").write_bytes(100 * WEIGHTS)
    monkeypatch.setenv("HOWDEEP_DOWNLOADS_GB", str(2.5 * len(WEIGHTS) / 1e9))
    paths = [fetch("lab/old/model.safetensors")]
    with ThreadPoolExecutor(6) as pool:
        tries = [pool.submit(fetch, f"{hub.url}/{number}.pth") for number in range(6)]
    paths += [it.result() for it in tries if not it.exception()]
    assert [path.read_bytes() for path in paths] == [WEIGHTS] * 3
    assert sum("HOWDEEP_DOWNLOADS_GB" in str(it.exception()) for it in tries) == 4
    fetch.cache_clear()
    assert fetch("lab/old/model.safetensors") == paths[0]
    paths[1].unlink()
    assert fetch(f"{hub.url}/later.pth").read_bytes() == WEIGHTS


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("lab/absent/model.safetensors", "has no such file"),
        ("lab/gated/model.safetensors", "refuses access"),
        ("{url}/absent.pth", "has no such file"),
        ("{url}/net-0123abcd.pth", "does not have the hash"),
    ],
)
def test_a_failure_is_not_blamed_on_the_network(location, cause, hub):
    with pytest.raises(MissingDependencyError, match=cause) as refusal:
        fetch(location.format(url=hub.url))
    assert "network" not in str(refusal.value)
