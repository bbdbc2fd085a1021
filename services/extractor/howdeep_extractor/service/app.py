"""The extractor's HTTP app, and its routes that describe models."""

import io
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from typing import Annotated

from anyio.to_thread import current_default_thread_limiter
from fastapi import FastAPI, Form, Query, Request, Response, UploadFile
from PIL import Image
from pydantic import ConfigDict, Field

from howdeep_extractor.extractor import Extractor
from howdeep_extractor.service.features_route import add_features_route, read_upload
from howdeep_proto import limits
from howdeep_proto.contract.features import EXTRACTOR_SERVICE, ModelInfo, ModelSummary, Provenance
from howdeep_proto.errors import InputError
from howdeep_proto.images.pixels import network_input
from howdeep_proto.message import Message, Seed
from howdeep_proto.options.features import FeatureSpec, InputSize, Preprocessing
from howdeep_proto.server.budget import claim_memory
from howdeep_proto.server.forms import MULTIPART
from howdeep_proto.server.pages import blank_without_default
from howdeep_proto.server.serving import service_app
from howdeep_proto.settings import Settings

_SLOT_PATIENCE_S = 30
_BYTES_PER_INDEX, _BYTES_PER_PREVIEW_PIXEL = 64, 16

Layers = Annotated[str, Query(description="Comma-separated; the default layers if empty.")]
Size = Annotated[InputSize | None, Query(description="Of the input; the model's own if absent.")]


class Catalogue(Message):
    models: list[ModelSummary]


class SampledUnits(Message):
    indices: list[int]
    """Flat positions in the layer's shape, in the order of the features."""


class TrainingImages(Message):
    fingerprints: list[str]


class PreviewForm(Preprocessing):
    model_config = ConfigDict(json_schema_extra=blank_without_default)

    image: UploadFile
    model: str = Field(max_length=200)


def create_app(settings: Settings) -> FastAPI:
    extractor = Extractor(settings, _SLOT_PATIENCE_S)

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        # Requests that wait for a model to load must not take the last thread from the others.
        current_default_thread_limiter().total_tokens = 2 * limits.MAX_OPEN_REQUESTS
        with closing(extractor):
            yield

    app = service_app(EXTRACTOR_SERVICE, settings, extractor.is_ready, lifespan)
    add_features_route(app, extractor)

    @app.get("/models", summary="The catalogue")
    def models(
        all: Annotated[bool, Query(description="Add timm's and torchvision's.")] = False,
    ) -> Catalogue:
        return Catalogue(models=extractor.models(all))

    @app.get("/models/{model}", summary="A model's layers, in the order in which they run")
    def describe(model: str, layers: Layers = "", size: Size = None) -> ModelInfo:
        return extractor.describe(model, [layers], size)

    @app.get("/models/{model}/provenance", summary="What would produce these layers' numbers")
    def provenance(model: str, layers: Layers = "", size: Size = None) -> Provenance:
        return extractor.provenance(model, [layers], size)

    @app.get("/models/{model}/trained-on", summary="The images that it was fine-tuned on")
    def trained_on(model: str) -> TrainingImages:
        return TrainingImages(fingerprints=extractor.trained_on(model))

    @app.get("/models/{model}/layers/{layer}/units", summary="The sampled positions")
    def sampled_units(
        request: Request,
        model: str,
        layer: str,
        units: Annotated[int, Query(ge=1, le=limits.MAX_SAMPLED_UNITS)] = 4096,
        seed: Seed = 0,
        size: Size = None,
    ) -> SampledUnits:
        spec = FeatureSpec.checked(model=model, layers=layer, units=units, seed=seed, size=size)
        if len(spec.layers) != 1:
            raise InputError(f"{layer!r} is not one layer. Ask for each by itself.")
        claim_memory(request, _BYTES_PER_INDEX * units)
        [tap] = extractor.resolve(spec).taps.values()
        return SampledUnits(indices=tap.indices().tolist())

    @app.post(
        "/preview",
        summary="An image exactly as the network sees it",
        response_class=Response,
        responses={200: {"content": {"image/png": {}}}},
    )
    def preview(
        form: Annotated[PreviewForm, Form(media_type=MULTIPART)], request: Request
    ) -> Response:
        spec = extractor.resolve(FeatureSpec(model=form.model, size=form.size))
        format, png = spec.network.outline.input, io.BytesIO()
        claim_memory(request, _BYTES_PER_PREVIEW_PIXEL * format.size**2)
        pixels = network_input(read_upload(form.image), form.image.filename or "", form, format)
        Image.fromarray(pixels).save(png, "PNG")
        return Response(png.getvalue(), media_type="image/png")

    return app
