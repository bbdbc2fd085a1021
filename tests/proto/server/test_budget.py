"""A toy service on the real server, with limits in the range of megabytes."""

import socket
import tempfile
import threading
import time
from contextlib import ExitStack
from select import select

import httpx
import pytest
import uvicorn
from fastapi import Request, Response, UploadFile
from fastapi.testclient import TestClient

from benchmarks.harness.processes import free_port
from howdeep_proto import limits
from howdeep_proto.limits import MEGABYTE
from howdeep_proto.server.budget import HELD, claim_memory
from howdeep_proto.server.sending import PartsResponse
from howdeep_proto.server.serving import UVICORN_OPTIONS, bare_app, service_app
from howdeep_proto.settings import Settings

FORM = "Content-Type: multipart/form-data; boundary=b"


def toy_app():
    app = service_app("toy", Settings(), lambda: True)

    @app.get("/whole/{megabytes}")
    def whole(megabytes: int):
        return Response(bytes(megabytes * MEGABYTE))

    @app.get("/parts/{megabytes}")
    def parts(megabytes: int, request: Request):
        claim_memory(request, megabytes * MEGABYTE)
        return PartsResponse([b"head", memoryview(bytes(megabytes * MEGABYTE))], "text/plain")

    @app.post("/files")
    def files(files: list[UploadFile]):
        return [len(file.file.read()) for file in files]

    @app.post("/json")
    def json(values: list[dict]):
        return len(values)

    @app.get("/exhausted")
    def exhausted():
        raise MemoryError

    return app


@pytest.fixture(scope="module")
def port():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "MAX_BODY_BYTES", 40 * MEGABYTE)
        patch.setattr(limits, "MAX_OPEN_BYTES", 64 * MEGABYTE)
        patch.setattr(limits, "KEPT_FOR_SMALL_REQUESTS_BYTES", 16 * MEGABYTE)
        config = uvicorn.Config(toy_app(), port=free_port(), log_config=None, **UVICORN_OPTIONS)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run)
        thread.start()
        assert eventually(lambda: server.started)
        yield server.config.port
        server.should_exit = True
        thread.join()


@pytest.fixture
def client(port, caplog):
    with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=30) as client:
        yield client
    assert eventually(lambda: held_megabytes() == 0)
    assert not [record for record in caplog.get_records("call") if record.levelname == "ERROR"]


@pytest.fixture
def begin(port, client):
    """Sends the start of a request, and leaves its connection open."""
    with ExitStack() as connections:

        def begin(line, *headers, body=b""):
            connection = connections.enter_context(socket.create_connection(("127.0.0.1", port)))
            connection.settimeout(30)
            head = "\r\n".join([f"{line} HTTP/1.1", "Host: localhost", *headers, "", ""])
            connection.sendall(head.encode() + body)
            return connection

        yield begin


def eventually(condition):
    return any(condition() or time.sleep(0.01) for _ in range(3000))


def held_megabytes():
    return int(HELD.collect()[0].samples[0].value // MEGABYTE)


def upload(client, size):
    return client.post("/files", files={"files": bytes(size)})


@pytest.mark.parametrize("kind", ["whole", "parts"])
def test_a_reply_counts_until_it_is_read_and_leaves_room_for_small_requests(kind, client, begin):
    stalled = begin(f"GET /{kind}/46")
    assert eventually(lambda: held_megabytes() == 47)
    for refused in (client.get(f"/{kind}/9"), upload(client, 9 * MEGABYTE)):
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        assert "hold the memory" in refused.json()["detail"]
    assert upload(client, 6 * MEGABYTE).json() == [6 * MEGABYTE]
    assert client.get(f"/{kind}/6").content.endswith(bytes(6 * MEGABYTE))
    stalled.close()
    assert eventually(lambda: held_megabytes() == 0)
    assert client.get(f"/{kind}/46").content.endswith(bytes(46 * MEGABYTE))


@pytest.mark.parametrize("kind", ["whole", "parts"])
def test_a_client_that_stops_reading_is_cut_off(kind, begin, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SECONDS_PER_MEGABYTE", 0.1)
    with begin(f"GET /{kind}/40").makefile("rb") as reply:
        assert b" 200 " in reply.readline()
        assert eventually(lambda: held_megabytes() == 0)
        assert len(reply.read()) < 40 * MEGABYTE


def test_patience_is_for_each_megabyte_not_for_the_whole(client, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SECONDS_PER_MEGABYTE", 1)

    def slowly(parts):
        for part in parts:
            time.sleep(0.04)
            yield part

    with client.stream("GET", "/whole/40") as reply:
        assert sum(map(len, slowly(reply.iter_bytes(MEGABYTE)))) == 40 * MEGABYTE
    body = slowly([b"[", *[b" " * (MEGABYTE // 4)] * 30, b"]"])
    assert client.post(
        "/json", content=body, headers={"Content-Type": "application/json"}
    ).is_success


def test_an_upload_that_trickles_is_given_up(begin, monkeypatch):
    monkeypatch.setattr(limits, "MAX_SECONDS_PER_MEGABYTE", 0.2)
    connection = begin("POST /json", "Content-Length: 100000")
    assert eventually(lambda: select([connection], [], [], 0)[0] or connection.sendall(b" "))
    assert b" 408 " in connection.recv(1000)
    assert eventually(lambda: held_megabytes() == 0)


def test_a_chunked_upload_counts_as_what_has_come(client, begin):
    for _ in range(5):
        begin("POST /files", FORM, "Transfer-Encoding: chunked", body=b"3\r\n--b\r\n")
    assert eventually(lambda: held_megabytes() == 5)
    assert upload(client, 30 * MEGABYTE).json() == [30 * MEGABYTE]
    begin("GET /parts/30")
    assert eventually(lambda: held_megabytes() == 36)
    form = client.build_request("POST", "/files", files={"files": bytes(20 * MEGABYTE)})
    kind = {"Content-Type": form.headers["Content-Type"]}
    assert client.post("/files", content=iter(form.stream), headers=kind).status_code == 429


def test_the_number_of_requests_is_bounded_but_probes_pass(client, begin, monkeypatch):
    monkeypatch.setattr(limits, "MAX_OPEN_REQUESTS", 3)
    for _ in range(3):
        begin("POST /files", FORM, "Content-Length: 9")
    assert eventually(lambda: held_megabytes() == 3)
    assert b" 429 " in begin("POST /files", FORM, "Content-Length: 9").recv(1000)
    assert [client.get(path).status_code for path in ("/", "/ready", "/metrics")] == [429, 200, 200]


def test_json_counts_as_the_objects_that_it_becomes(client):
    assert client.post("/json", json=[{}] * 100_000).json() == 100_000
    refused = client.post("/json", json=[{}] * 1_000_000)
    assert refused.status_code == 413 and "server's memory" in refused.json()["detail"]


def test_an_oversized_body_is_refused_unread(begin):
    stated = f"Content-Length: {limits.MAX_BODY_BYTES + 1}"
    assert b" 413 " in begin("POST /files", FORM, stated).recv(1000)


@pytest.mark.parametrize("is_chunked", [False, True])
def test_every_app_refuses_an_oversized_body_in_json(is_chunked):
    app, body = bare_app(max_body_size=MEGABYTE), bytes(MEGABYTE + 1)

    @app.post("/")
    def take(values: list[int]): ...

    reply = TestClient(app).post("/", content=iter([body]) if is_chunked else body)
    assert reply.status_code == 413 and "limit of 1 MB" in reply.json()["detail"]


def test_an_upload_needs_no_temporary_disk(client, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "unusable"))
    assert upload(client, 3 * MEGABYTE).json() == [3 * MEGABYTE]


def test_memory_that_runs_out_is_named(client, monkeypatch):
    replies = [client.get("/exhausted")]
    monkeypatch.setattr(Request, "json", lambda request: bytes(2**60))
    replies.append(client.post("/json", json=[]))
    for reply in replies:
        assert reply.status_code == 503 and "memory ran out" in reply.json()["detail"]
