import hashlib
import io
import re
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import numpy as np
import pytest
from PIL import Image

import howdeep
from benchmarks.harness.holding import Hold, prepared
from benchmarks.harness.processes import service, until
from howdeep.remote.connection import Connection
from howdeep_extractor.service.features_route import _reply_format
from howdeep_proto.contract import features_pb2, wire
from howdeep_proto.contract.features import EXTRACTOR_SERVICE
from howdeep_proto.errors import InputError, UnavailableError
from tests.extractor.pictures import encoded, picture, write_pictures

MODEL = "untrained:alexnet"


@pytest.fixture(scope="module")
def server(home, tmp_path_factory):
    with service("extractor", HOWDEEP_HOME=tmp_path_factory.mktemp("server")) as server:
        yield server


def files(*seeds):
    return [("images", (f"{seed}.png", encoded(picture(seed)))) for seed in seeds]


def post(server, parts, accept="*/*", timeout=120, **fields):
    data = {"model": MODEL, "layers": "conv2,conv1"} | fields
    url, headers = f"{server.url}/features", {"Accept": accept}
    return httpx.post(url, files=parts, data=data, headers=headers, timeout=timeout)


def metric(server, name):
    found = re.search(rf"^{re.escape(name)} (\S+)", httpx.get(f"{server.url}/metrics").text, re.M)
    return float(found[1]) if found else 0


def test_the_three_formats_hold_the_local_numbers_in_request_order(server, tmp_path):
    local = howdeep.extract(
        write_pictures(tmp_path, ["0.png", "1.png", "2.png"]), MODEL, "conv1,conv2"
    )
    post(server, files(1))  # Half the request is cached, and one image is in it twice.
    order = [2, 1, 0, 2]
    as_json, as_npz, as_protobuf = (
        post(server, files(*order), accept) for accept in ("*/*", wire.NPZ, wire.PROTOBUF)
    )
    images, npz = as_json.json()["images"], np.load(io.BytesIO(as_npz.content))
    message = features_pb2.FeaturesReply.FromString(as_protobuf.content)
    names = [f"{seed}.png" for seed in order]
    assert (
        [i["name"] for i in images]
        == list(npz["images"])
        == [i.name for i in message.images]
        == names
    )
    assert [image["cached"] for image in images] == [False, True, False, False]
    assert images[0]["sha256"] == hashlib.sha256(encoded(picture(2))).hexdigest()
    assert (
        npz.files == ["images", "conv2", "conv1"] == ["images", *(it.name for it in message.layers)]
    )
    for layer in message.layers:
        expected = local[layer.name][order]
        assert np.array_equal(np.float32([i["features"][layer.name] for i in images]), expected)
        assert np.array_equal(npz[layer.name], expected)
        assert layer.values == expected.tobytes()
    assert wire.FeaturesReply(**as_json.json()).provenance == local.provenance
    assert re.search("compute;dur=.*total;dur=", as_json.headers["Server-Timing"])
    assert until(lambda: "POST '/features' 200" in server.log())


@pytest.mark.parametrize(
    ("accept", "expected"),
    [
        ("text/html, */*", wire.JSON),
        ("Application/X-NPZ", wire.NPZ),
        ("application/json;q=0.25, application/x-npz; q=0.5", wire.NPZ),
        ("application/x-npz;q=0.9, application/x-protobuf;q=1.0", wire.PROTOBUF),
        ("application/x-npz;q=0.0", wire.JSON),
        ("application/json;q=0.5, application/x-npz;v=1", wire.NPZ),
    ],
)
def test_accept(accept, expected):
    assert _reply_format(accept) == expected


def test_arrays_a_size_and_a_slash_in_the_name_travel(server):
    images = np.stack([picture(seed) for seed in range(2)])
    asked = {
        "model": "untrained:timm/test_vit",
        "layers": "blocks.0.mlp",
        "units": "cls",
        "size": 64,
    }
    local, remote = (howdeep.extract(images, **asked, extractor=url) for url in (None, server.url))
    assert remote.header == local.header and remote.shapes == {"blocks.0.mlp": (17, 64)}
    assert np.allclose(remote["blocks.0.mlp"], local["blocks.0.mlp"], atol=1e-6)


def test_the_catalogue_tells_which_units_came_back(server):
    assert "vgg16" in [
        model["name"] for model in httpx.get(f"{server.url}/models").json()["models"]
    ]
    layers = httpx.get(f"{server.url}/models/vgg16").json()["layers"]
    assert [layers[11][key] for key in ("name", "shape", "depth")] == [
        "conv5_2",
        [512, 14, 14],
        0.8,
    ]
    indices = httpx.get(f"{server.url}/models/{MODEL}/layers/conv1/units?units=9&seed=4").json()[
        "indices"
    ]
    sample, whole = (
        post(server, files(0), units=units, seed=4).json()["images"][0]["features"]["conv1"]
        for units in (9, "all")
    )
    assert sample == [whole[index] for index in indices] and len(sample) == 9


def test_preview_shows_what_the_pixel_control_reads(server):
    fields = {"model": "pixels", "fit": "pad", "grey": "true"}
    png = httpx.post(f"{server.url}/preview", files={"image": encoded(picture(0))}, data=fields)
    reply = post(server, files(0), wire.NPZ, layers="pixels", units="all", **fields)
    seen = np.load(io.BytesIO(reply.content))["pixels"].reshape(3, 224, 224).transpose(1, 2, 0)
    assert np.array_equal(Image.open(io.BytesIO(png.content)), np.rint(255 * seen))


@pytest.mark.parametrize(
    ("parts", "fields", "status", "message"),
    [
        (files(0), {"layers": "conv22"}, 422, "no layer 'conv22'.*Did you mean 'conv2'"),
        (files(0), {"model": "vgg61"}, 404, "no model 'vgg61'"),
        (files(0), {"units": "0"}, 422, "^units: give 1 to"),
        (files(0), {"layer": "conv1"}, 422, "layer: no such option"),
        (files(0), {"background": "blurple"}, 422, "blurple"),
        (files(0), {"background": "hsl(0,110%,50%)", "fit": "pad"}, 422, "^background: .*over 100"),
        ([("images", (None, "cat.jpg"))], {}, 422, "not their names.*images=@"),
        ([("seed", (None, "1"))], {}, 422, "images=@"),
        ([*files(0), ("images", ("notes.txt", b"hello"))], {}, 422, "'notes.txt'"),
        ([("images", ("vast.ppm", b"P6 20000 20000 255 "))], {}, 413, "'vast.ppm'.*megapixels"),
        (files(0) * 1000, {"units": "all"}, 413, "reply would have"),
        ([("images", ("a", b""))] * 2001, {}, 413, "2000"),
    ],
)
def test_a_refusal_names_the_cause(server, parts, fields, status, message):
    reply = post(server, parts, **fields)
    assert reply.status_code == status and re.search(message, reply.json()["detail"])


def test_a_form_without_a_model_is_asked_for_one(server):
    reply = httpx.post(f"{server.url}/features", files=files(0))
    assert reply.status_code == 422 and reply.json()["detail"].startswith("Name the model")


def test_options_in_the_url_are_not_ignored(server):
    reply = httpx.post(f"{server.url}/features?seed=3", files=files(0), data={"model": MODEL})
    assert reply.status_code == 422


def test_skip_bad_keeps_each_image_in_its_place(server):
    parts = [("images", ("x.jpg", b"junk")), *files(0), ("images", ("y.jpg", b"junk")), *files(1)]
    images = post(server, parts, skip_bad="true").json()["images"]
    assert [image["name"] for image in images] == ["x.jpg", "0.png", "y.jpg", "1.png"]
    assert "'x.jpg'" in images[0]["error"] and "'y.jpg'" in images[2]["error"]
    assert [images[1]["features"], images[3]["features"]] == [
        image["features"] for image in post(server, files(0, 1)).json()["images"]
    ]


def test_the_client_uploads_only_what_is_missing(server, tmp_path, monkeypatch):
    write_pictures(tmp_path, [f"img{i}.png" for i in range(70)], first_seed=100)
    (tmp_path / "copy.png").write_bytes((tmp_path / "img1.png").read_bytes())
    (tmp_path / "broken.png").write_bytes(b"junk")
    uploaded, request = [], Connection.streamed

    def spy(self, *what, **arguments):
        uploaded.extend(part[0] for field, part in arguments.get("files", []) if field == "images")
        return request(self, *what, **arguments)

    monkeypatch.setattr(Connection, "streamed", spy)
    howdeep.extract(sorted(tmp_path.glob("img?.png")), MODEL, "conv1", extractor=server.url)
    uploaded.clear()
    remote = howdeep.extract(tmp_path, MODEL, "conv1", extractor=server.url, skip_bad=True)
    assert sorted(uploaded) == ["broken.png", *(f"img{i}.png" for i in range(10, 70))]
    local = howdeep.extract(tmp_path, MODEL, "conv1", skip_bad=True)
    assert (remote.images, remote.skipped) == (local.images, local.skipped) and len(
        local.images
    ) == 71
    assert np.array_equal(remote["conv1"], local["conv1"])
    with pytest.raises(InputError, match=r"'broken\.png'"):
        howdeep.extract(tmp_path, MODEL, "conv1", extractor=server.url)


def test_a_request_with_no_readable_file_is_skipped_whole(server, tmp_path):
    write_pictures(tmp_path, ["a.png"])
    paths = [*(tmp_path / f"gone{i}.png" for i in range(40)), tmp_path / "a.png"]
    remote = howdeep.extract(paths, MODEL, "conv1", extractor=server.url, skip_bad=True)
    local = howdeep.extract(paths, MODEL, "conv1", skip_bad=True)
    assert len(remote.skipped) == 40 and remote.skipped == local.skipped
    assert np.array_equal(remote["conv1"], local["conv1"])


def test_work_whose_client_has_gone_is_dropped(server):
    post(server, files(0), model="untrained:vgg16", layers="conv4_1")
    before = metric(server, "howdeep_images_computed_total")
    fields = {"model": "untrained:vgg16", "layers": "conv4_1"}
    request = httpx.Request("POST", server.url, files=files(*range(1000, 1400)), data=fields)
    body, kind = request.read(), request.headers["Content-Type"]
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        head = f"POST /features HTTP/1.1\r\nHost: localhost\r\nContent-Type: {kind}"
        connection.sendall(f"{head}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body)
        assert until(lambda: metric(server, "howdeep_queued_images") > 0)
    assert until(lambda: metric(server, "howdeep_queued_images") == 0)
    assert metric(server, "howdeep_images_computed_total") - before < 200


def test_sigterm_drains_and_the_client_rides_out_a_restart(tmp_path):
    computing = Hold("howdeep_extractor.scheduling.runner._compute", tmp_path, calls=0)
    with (
        prepared("extractor", computing.script, HOWDEEP_HOME=tmp_path) as server,
        closing(Connection(server.url, EXTRACTOR_SERVICE)) as connection,
        ThreadPoolExecutor() as pool,
    ):
        connection.request("GET", "/ready")
        reply = pool.submit(post, server, files(*range(100)), layers="fc7")
        assert until(lambda: metric(server, "howdeep_queued_images") > 0)
        server.process.send_signal(signal.SIGTERM)
        assert until(lambda: not server.is_listening())
        computing.allow()
        server.process.wait()
        assert len(reply.result().json()["images"]) == 100
        retried = pool.submit(connection.request, "GET", "/health")
        server.start()
        assert retried.result().status_code == 200
    impatient = Connection(server.url, EXTRACTOR_SERVICE, patience_s=0)
    with closing(impatient), pytest.raises(UnavailableError, match="Check the address"):
        impatient.request("GET", "/health")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:1"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "pages.example"}, 403),
        ({"Host": "localhost.pages.example"}, 403),
        ({"Origin": "https://pages.example"}, 403),
        ({"Origin": "http://localhost:3000"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_foreign_hosts_and_origins_are_refused(server, headers, status):
    assert httpx.get(f"{server.url}/models", headers=headers).status_code == status
