import itertools
import re
import threading
from contextlib import closing

import httpx
import pytest
from starlette.testclient import TestClient

from benchmarks.harness.photos import write_photos
from howdeep.remote.connection import Connection
from howdeep.remote.extractor import RemoteExtractor
from howdeep_extractor.extractor import Extractor
from howdeep_extractor.service.app import create_app
from howdeep_proto.contract.features import EXTRACTOR_SERVICE
from howdeep_proto.contract.uploads import CAPACITY_HEADER
from howdeep_proto.images.folders import scan_folder
from howdeep_proto.options.features import FeatureSpec
from howdeep_proto.settings import Settings


def remote_behind(proxy):
    connection = Connection("http://localhost", EXTRACTOR_SERVICE)
    connection.close()
    connection._client = httpx.Client(base_url=connection.url, transport=httpx.MockTransport(proxy))
    return RemoteExtractor(connection)


@pytest.mark.parametrize(("extractors", "open_requests"), [(1, 4), (8, 32)])
def test_a_job_keeps_enough_requests_open_for_all_that_answer(extractors, open_requests, tmp_path):
    """One real extractor answers under several names, as if a balancer stood before them."""
    names = itertools.cycle(range(extractors))
    together, first = threading.Barrier(open_requests, timeout=30), 4

    def balance(request):
        body = request.read()
        if (file := re.search(rb'filename="(\d+)', body)) and int(file[1]) >= 32 * first:
            assert request.headers["Connection"] == "close"
            together.wait()
        reply = service.request(
            request.method, str(request.url), content=body, headers=request.headers
        )
        if CAPACITY_HEADER in reply.headers:
            reply.headers[CAPACITY_HEADER] = f"{next(names)} 32"
        return httpx.Response(reply.status_code, headers=reply.headers, content=reply.content)

    images = scan_folder(write_photos(tmp_path, 32 * (first + open_requests), 32)).images
    app = create_app(Settings(cache_gb=0, device="cpu"))
    with TestClient(app) as service, closing(remote_behind(balance)) as source:
        batches = source.features(images, FeatureSpec(model="pixels", size=32, units=4))
        assert [name for it in batches for name in it.names] == [it.name for it in images]


def test_a_newer_extractor_may_add_fields_to_its_replies():
    def with_more(fields):
        return fields | {"added_later": 1}

    def newer(request):
        reply = service.get(str(request.url)).raise_for_status()
        return httpx.Response(200, json=reply.json(object_hook=with_more))

    settings = Settings(cache_gb=0, device="cpu")
    with (
        TestClient(create_app(settings)) as service,
        closing(remote_behind(newer)) as remote,
        closing(Extractor(settings)) as local,
    ):
        assert remote.models() == local.models()
        assert remote.describe("pixels") == local.describe("pixels")
        assert remote.provenance("pixels") == local.provenance("pixels")
