"""The users of the load test. Each method is one thing that users do, and asserts its outcome."""

import hashlib
import io
import random
import socket
import time
from contextlib import suppress
from dataclasses import dataclass

import httpx
import numpy as np
from PIL import Image

from howdeep_proto import limits
from howdeep_proto.contract import wire

FORMATS = (wire.PROTOBUF, wire.NPZ, wire.JSON)
USUAL_MODEL = "untrained:alexnet"
WIDE_LAYERS = [f"pixels@{seed}" for seed in range(30)]
WIDE_UNITS = 150_000
FORM = "Content-Type: multipart/form-data; boundary=b"
CUT_WITHIN_S = limits.MAX_SECONDS_PER_MEGABYTE + 15


class Refused(Exception):
    """429: a fault only for the polite user."""


@dataclass
class Scene:
    """What the users share. `truth` was computed in another process, with nobody else there."""

    extractor_port: int
    analysis_port: int
    photos: list[bytes]
    truth: dict[str, dict[str, np.ndarray]]
    """Model -> layer -> a row for each photo."""
    wide_truth: dict[str, np.ndarray]
    """For the first two photos."""
    huge_png: bytes
    huge_preview: np.ndarray
    study: dict[str, bytes]
    """`trials.csv`, and images by their names."""
    agreement: dict | None = None
    """What a job finds in the study."""


def features_of(reply, format):
    """The images' names, and layer -> rows."""
    if format == wire.PROTOBUF:
        batch = wire.from_protobuf(reply.content)
        return batch.names, batch.features
    if format == wire.NPZ:
        arrays = dict(np.load(io.BytesIO(reply.content)))
        return arrays.pop("images").tolist(), arrays
    images = reply.json()["images"]
    rows = {layer: [it["features"][layer] for it in images] for layer in images[0]["features"]}
    return [it["name"] for it in images], {layer: np.float32(it) for layer, it in rows.items()}


def assert_rows(found, expected):
    assert found.shape == expected.shape, "rows of a wrong shape"
    errors = np.linalg.norm(found - expected, axis=1)
    assert (errors <= 1e-5 * np.linalg.norm(expected, axis=1)).all(), "a wrong row"


def expect(reply, *statuses, saying=""):
    if reply.status_code == 429:
        raise Refused
    assert reply.status_code in statuses, f"{reply.status_code} {reply.text[:200]}"
    assert reply.is_success or saying in reply.json()["detail"], reply.text[:200]
    return reply


class User:
    def __init__(self, seed: int, scene: Scene, until: float) -> None:
        self.random, self.scene, self.until = random.Random(seed), scene, until
        self.http = httpx.Client(transport=httpx.HTTPTransport(verify=False), timeout=300)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.http.close()

    @property
    def _extractor(self):
        return f"http://127.0.0.1:{self.scene.extractor_port}"

    @property
    def _analysis(self):
        return f"http://127.0.0.1:{self.scene.analysis_port}"

    def pause(self, seconds):
        time.sleep(max(0, min(seconds, self.until - time.time())))

    def _files(self, picks, share_new=0.5):
        """Added bytes make a file new to the cache, and decoders ignore them."""
        tails = [self.random.randbytes(8 * (self.random.random() < share_new)) for _ in picks]
        return [(str(i), self.scene.photos[i] + tail) for i, tail in zip(picks, tails, strict=True)]

    def _request(self, files, format=wire.PROTOBUF, **fields):
        return self.http.build_request(
            "POST",
            f"{self._extractor}/features",
            data={"model": USUAL_MODEL} | fields,
            files=[("images", file) for file in files],
            headers={"Accept": format},
        )

    def _check_features(self, picks, truth, format, share_new=0.5, **fields):
        files = self._files(picks, share_new)
        request = self._request(files, format, layers=",".join(truth), **fields)
        names, found = features_of(expect(self.http.send(request), 200), format)
        assert names == [str(i) for i in picks] and list(found) == list(truth), "wrong names"
        for layer, rows in truth.items():
            assert_rows(found[layer], rows[picks])

    def _connect(self, port, line, *headers, body=b""):
        connection = socket.create_connection(("127.0.0.1", port), timeout=300)
        head = "\r\n".join([f"{line} HTTP/1.1", "Host: localhost", *headers, "", ""])
        connection.sendall(head.encode() + body)
        return connection

    def _send_raw(self, request, share_of_body=1.0):
        body = request.read()
        headers = [f"{name}: {request.headers[name]}" for name in ("Content-Type", "Accept")]
        headers.append(f"Content-Length: {len(body)}")
        sent = body[: int(share_of_body * len(body))]
        return self._connect(self.scene.extractor_port, "POST /features", *headers, body=sent)

    def _any_upload_route(self):
        scene = self.scene
        return self.random.choice(
            [(scene.extractor_port, "POST /features"), (scene.analysis_port, "POST /uploads")]
        )

    def _outstays_patience(self):
        """Waits. False if the round ends before the server must have given up."""
        is_long_enough = self.until - time.time() > CUT_WITHIN_S
        self.pause(CUT_WITHIN_S)
        return is_long_enough

    def asks(self, model=USUAL_MODEL):
        truth = self.scene.truth[model]
        picks = self.random.choices(range(len(self.scene.photos)), k=self.random.choice([1, 3, 12]))
        layers = self.random.sample(list(truth), self.random.randint(1, min(3, len(truth))))
        wanted = {layer: truth[layer] for layer in layers}
        self._check_features(picks, wanted, self.random.choice(FORMATS), model=model)

    def times_new_images(self, count):
        picks, started = self.random.choices(range(len(self.scene.photos)), k=count), time.time()
        self._check_features(picks, self.scene.truth[USUAL_MODEL], wire.PROTOBUF, share_new=1)
        return time.time() - started

    def finds_caching_at_work(self):
        def is_stored():
            request = self._request(self._files([0], share_new=1), model="pixels")
            self.http.send(request)
            time.sleep(0.5)  # The writer's own copy would answer sooner.
            return wire.from_protobuf(self.http.send(request).content).cached == [True]

        return any(is_stored() for _ in range(20))

    def asks_another_model(self):
        self.asks(self.random.choice(list(self.scene.truth)))

    def asks_for_wide_samples(self):
        truth = self.scene.wide_truth
        self._check_features([0, 1], truth, wire.PROTOBUF, model="pixels", units=WIDE_UNITS)
        self.pause(1)

    def asks_for_a_new_seed(self):
        """Each has an exported graph of its own."""
        model = f"untrained:test_resnet:{self.random.randrange(1, 10**6)}"
        expect(self.http.get(f"{self._extractor}/models/{model}/provenance"), 200)
        self.pause(10)

    def sends_a_bad_image(self):
        files = self._files([0, 1])
        files.insert(self.random.randrange(3), ("bad.jpg", self.scene.photos[0][:900]))
        expect(self.http.send(self._request(files, layers="conv1")), 422, saying="'bad.jpg'")

    def sends_a_bad_colour(self):
        request = self._request(self._files([0]), background="hsl(0,110%,50%)", fit="pad")
        expect(self.http.send(request), 422, saying="background")

    def sends_too_much(self):
        length = f"Content-Length: {limits.MAX_BODY_BYTES + 1}"
        with self._connect(*self._any_upload_route(), FORM, length) as connection:
            head = connection.recv(1000)
        assert b" 413 " in head and b"application/json" in head, head

    def leaves(self):
        """Only the server's log can tell how it went."""
        request = self._request(self._files(range(12)), layers="conv3")
        with self._send_raw(request, self.random.choice([0.5, 1])):
            time.sleep(0.02)

    def sends_a_huge_image(self):
        scene, file = self.scene, ("huge.png", self.scene.huge_png + self.random.randbytes(8))
        if self.random.random() < 0.5:
            form = {"data": {"model": "pixels"}, "files": {"image": file}}
            reply = expect(self.http.post(f"{self._extractor}/preview", **form), 200)
            assert np.array_equal(Image.open(io.BytesIO(reply.content)), scene.huge_preview)
        else:
            reply = expect(self.http.send(self._request([file], model="pixels", units="all")), 200)
            expected = scene.huge_preview.transpose(2, 0, 1).reshape(1, -1) / 255
            assert_rows(features_of(reply, wire.PROTOBUF)[1]["pixels"], expected)
        self.pause(5)

    def stops_reading(self):
        """Asks for 516 MB of whole layers. Three such replies fit in the server's budget."""
        files = [("0", self.scene.photos[0])] * 900
        request = self._request(files, self.random.choice(FORMATS), model="pixels", units="all")
        with self._send_raw(request) as connection, connection.makefile("rb") as reply:
            status = reply.readline()
            if b" 429 " in status:
                self.pause(5)
                raise Refused
            assert b" 200 " in status, status
            if self._outstays_patience():
                with suppress(ConnectionResetError):
                    assert len(reply.read(64 * limits.MEGABYTE)) < 64 * limits.MEGABYTE, "not cut"

    def stops_uploading(self):
        chunked, start = "Transfer-Encoding: chunked", b"3\r\n--b\r\n"
        with self._connect(*self._any_upload_route(), FORM, chunked, body=start) as connection:
            if self._outstays_patience():
                connection.settimeout(1)
                assert b" 408 " in connection.recv(1000), "not given up"

    def _upload(self, files):
        parts = [("files", (hashlib.sha256(data).hexdigest(), data)) for data in files]
        return self.http.post(f"{self._analysis}/uploads", files=parts)

    def uploads_for_no_job(self):
        reply = self._upload([self.random.randbytes(2 * limits.MEGABYTE)])
        expect(reply, 204, 413, saying="belong to no job")
        self.pause(0.2)

    def _submit(self, **options):
        images = {name: hashlib.sha256(data).hexdigest() for name, data in self.scene.study.items()}
        quick = {"model": "pixels", "units": 300, "folds": 3, "c_folds": 2, "draws": 200}
        body = {"trials": {"trials.csv": images.pop("trials.csv")}, "images": images}
        body |= {"options": quick | options, "draw": False}
        return self.http.post(f"{self._analysis}/jobs", json=body)

    def submits_a_long_name(self):
        expect(self._submit(model="m" * 201), 404, 422)

    def stores_the_study(self):
        """As a job that stays, so that the cap on uploads leaves its files alone."""
        expect(self._upload(self.scene.study.values()), 204)
        return self._analyse()[1]

    def _analyse(self):
        """The address of a finished job, and what it found."""
        job = expect(self._submit(), 200).json()["id"]
        url = f"{self._analysis}/jobs/{job}"
        while (now := expect(self.http.get(url), 200).json())["state"] in ("queued", "running"):
            time.sleep(0.2)
        assert now["state"] == "finished", now
        return url, expect(self.http.get(f"{url}/results"), 200).json()["agreement"]

    def runs_a_job(self):
        """Others run the same one meanwhile, and delete theirs."""
        url, agreement = self._analyse()
        expect(self.http.delete(url), 204)
        assert agreement == self.scene.agreement, "wrong results"
        self.pause(10)
