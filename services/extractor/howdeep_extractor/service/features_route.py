import asyncio
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Annotated, Any

from fastapi import FastAPI, Form, Request, Response, UploadFile
from fastapi.concurrency import run_in_threadpool
from pydantic import ConfigDict, Field, model_validator

from howdeep_extractor import metrics
from howdeep_extractor.extractor import Extractor
from howdeep_extractor.scheduling.extraction import Extraction, ResolvedSpec
from howdeep_proto import limits
from howdeep_proto.contract import wire
from howdeep_proto.contract.uploads import CAPACITY_HEADER, Upload
from howdeep_proto.errors import InputError, TooLargeError
from howdeep_proto.feature_files.layout import Header
from howdeep_proto.feature_files.writing import Rows, npz_reply
from howdeep_proto.images.folders import check_file_size
from howdeep_proto.options.features import FeatureSpec
from howdeep_proto.server.budget import claim_memory
from howdeep_proto.server.forms import MULTIPART
from howdeep_proto.server.monitoring import CLIENT_GONE
from howdeep_proto.server.pages import blank_without_default
from howdeep_proto.server.sending import PartsResponse, until_client_leaves


class FeaturesForm(FeatureSpec):
    model_config = ConfigDict(json_schema_extra=blank_without_default)

    images: list[UploadFile] = Field(default_factory=list)
    """The files; repeat the field."""
    digests: str = Field(default="", pattern=r"^([0-9a-f]{64}(,[0-9a-f]{64})*)?$")
    """In place of files: their SHA-256s, comma-separated. Misses come back as `not_cached`."""
    skip_bad: bool = False
    """Report a bad image in its own entry and serve the others."""

    @model_validator(mode="before")
    @classmethod
    def _explain_usual_slips(cls, fields: Any) -> Any:
        example = "as in `curl -F images=@cat.jpg -F model=vgg16`"
        if "model" not in fields:
            raise ValueError(f"Name the model in a multipart form, {example}.")
        if any(isinstance(it, str) for it in fields.get("images", ())):
            raise ValueError(f"Send the files and not their names, {example}.")
        return fields


def read_upload(file: UploadFile) -> bytes:
    check_file_size(file.filename or "", file.size or 0)
    return file.file.read()


def add_features_route(app: FastAPI, extractor: Extractor) -> None:
    binary = {"schema": {"type": "string", "format": "binary"}}

    @app.post(
        "/features",
        summary="Layer activations, in the format that Accept asks for",
        response_model=wire.FeaturesReply,
        responses={200: {"content": {wire.NPZ: binary, wire.PROTOBUF: binary}}},
    )
    async def features(
        form: Annotated[FeaturesForm, Form(media_type=MULTIPART)], request: Request
    ) -> Response:
        digests = form.digests.split(",") if form.digests else []
        _check_images(len(form.images), len(digests))
        format = _reply_format(request.headers.get("accept", ""))
        timings: dict[str, float] = {}
        with ExitStack() as until_computed:

            def start() -> tuple[ResolvedSpec, Extraction]:
                spec = extractor.resolve(form)
                _claim_reply(request, spec.bytes_per_image * (len(form.images) + len(digests)))
                files = form.images
                uploads = [Upload.of(f.filename or "", partial(read_upload, f)) for f in files]
                uploads += [Upload(digest, digest) for digest in digests]
                started = extractor.start(uploads, spec, form.skip_bad)
                return spec, until_computed.enter_context(started)

            with _timed("lookup", timings):
                spec, extraction = await run_in_threadpool(start)
            with _timed("compute", timings):
                if not await _ready_before_client_leaves(extraction, request):
                    return Response(status_code=CLIENT_GONE)
        with _timed("encode", timings):
            reply = await run_in_threadpool(_encode, extraction, form, spec, format)
        durations = (f"{stage};dur={1e3 * seconds:.1f}" for stage, seconds in timings.items())
        reply.headers[CAPACITY_HEADER] = f"{extractor.name} {extraction.capacity}"
        reply.headers["Server-Timing"] = ", ".join(durations)
        return reply


def _claim_reply(request: Request, size: int) -> None:
    if size > limits.MAX_REPLY_BYTES:
        raise TooLargeError(
            f"The reply would have {size // limits.MEGABYTE} MB of features, over the limit of "
            f"{limits.MAX_REPLY_BYTES // limits.MEGABYTE} MB. Ask for fewer images, layers or "
            "units at a time."
        )
    claim_memory(request, size)


def _check_images(files: int, digests: int) -> None:
    if bool(files) == bool(digests):
        raise InputError("Send either files, as in `curl -F images=@cat.jpg`, or `digests`.")
    if digests > limits.MAX_IMAGES_PER_REQUEST:
        raise TooLargeError(
            f"There are {digests} digests, over the limit of {limits.MAX_IMAGES_PER_REQUEST}. "
            "Send them in parts."
        )


def _reply_format(accept: str) -> str:
    """The format that the client prefers; JSON if it names none of ours."""
    weights = {}
    for entry in accept.lower().replace(" ", "").split(","):
        kind, weight = entry.partition(";")[0], re.search(r";q=([01]\.?[0-9]*)", entry)
        if kind in (wire.JSON, wire.NPZ, wire.PROTOBUF):
            weights[kind] = float(weight[1]) if weight else 1.0
    accepted = [kind for kind, weight in weights.items() if weight > 0]
    return max(accepted, key=lambda kind: weights[kind], default=wire.JSON)


@contextmanager
def _timed(stage: str, timings: dict[str, float]) -> Iterator[None]:
    started = time.perf_counter()
    yield
    timings[stage] = time.perf_counter() - started
    metrics.STAGE_SECONDS.labels(stage).observe(timings[stage])


async def _ready_before_client_leaves(extraction: Extraction, request: Request) -> bool:
    if not extraction.ready.done():
        gone = asyncio.create_task(until_client_leaves(request.receive))
        ready = asyncio.wrap_future(extraction.ready)
        await asyncio.wait([gone, ready], return_when=asyncio.FIRST_COMPLETED)
        gone.cancel()
    return extraction.ready.done()


def _encode(
    extraction: Extraction, form: FeaturesForm, spec: ResolvedSpec, format: str
) -> Response:
    batch = extraction.result()
    if format == wire.PROTOBUF:
        return PartsResponse(wire.to_protobuf(batch), format)
    if format == wire.JSON:
        return PartsResponse(wire.to_json(batch), format)
    header = Header.of(form, spec.model_info(), batch.provenance)
    rows = Rows(batch.names, batch.features, batch.failures)
    return PartsResponse(npz_reply(header, rows), format)
