"""What every howdeep service has: the gate, error replies, health routes, metrics, start-up."""

import logging
import mimetypes
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exception_handlers import http_exception_handler
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect
from starlette.responses import PlainTextResponse
from starlette.types import Lifespan

from howdeep_proto import __version__, limits
from howdeep_proto.errors import HowdeepError, InputError, UnavailableError, validation_message
from howdeep_proto.message import Message
from howdeep_proto.progress import log
from howdeep_proto.server.addresses import is_loopback
from howdeep_proto.server.bodies import BodyLimit
from howdeep_proto.server.budget import Budgeted
from howdeep_proto.server.forms import InMemoryFormRoute
from howdeep_proto.server.gate import Gate, error_reply
from howdeep_proto.server.monitoring import CLIENT_GONE, Monitor
from howdeep_proto.server.pages import StartPage, add_pages, to_docs
from howdeep_proto.server.sending import ImpatientProtocol
from howdeep_proto.settings import Settings
from howdeep_proto.signals import on_termination

DRAIN_S = 120
UVICORN_OPTIONS: dict[str, Any] = {
    "http": ImpatientProtocol,
    "ws": "none",
    "access_log": False,
    "timeout_graceful_shutdown": DRAIN_S,
}
IMAGE_MARK = Path("/etc/howdeep-image")
"""Made by the Dockerfile. Only there does a port that listens everywhere stay out of reach."""
_NO_TELEMETRY: Any = {"auto_configure": False, "tracing": False, "metrics": False, "logs": False}


class Problem(Message):
    detail: str
    """One line that names the thing and the way out."""


class Status(Message):
    status: str
    version: str = __version__


def service_app(
    title: str,
    settings: Settings,
    is_ready: Callable[[], bool],
    lifespan: Lifespan[FastAPI] | None = None,
    start_page: StartPage = to_docs,
) -> FastAPI:
    """An app to which a service adds its own routes."""
    app = bare_app(
        title=title,
        version=__version__,
        lifespan=lifespan,
        docs_url=None,  # These two pages load scripts from other hosts.
        redoc_url=None,
        max_body_size=limits.MAX_BODY_BYTES,
        middleware=[Middleware(Budgeted)],  # Inside the limit on a body.
        responses={"4XX": {"model": Problem, "description": "The request was refused"}},
    )
    app.router.route_class = InMemoryFormRoute
    app.add_middleware(Gate, settings=settings)
    app.add_middleware(Monitor)
    add_pages(app, start_page)

    @app.get("/health", summary="Whether the process is alive")
    async def health() -> Status:
        return Status(status="alive")

    @app.get("/ready", summary="Whether it takes work", responses={503: {"model": Problem}})
    def ready() -> Status:
        if not is_ready():
            raise UnavailableError("The service is not ready. Its log says why.")
        return Status(status="ready")

    @app.get("/metrics", summary="Prometheus metrics", response_class=PlainTextResponse)
    def metrics() -> Response:
        return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)

    return app


def bare_app(max_body_size: int, **arguments: Any) -> FastAPI:
    """Sends no telemetry, and gives every refusal as `{"detail": "one line"}`."""
    # Windows' registry may call scripts plain text, and browsers then refuse them.
    for suffix, kind in mimetypes.MimeTypes().types_map[True].items():
        mimetypes.add_type(kind, suffix)
    app = FastAPI(telemetry=_NO_TELEMETRY, **arguments)
    app.add_middleware(BodyLimit, most_bytes=max_body_size)

    @app.exception_handler(HowdeepError)
    @app.exception_handler(MemoryError)
    @app.exception_handler(HTTPException)
    @app.exception_handler(ClientDisconnect)
    async def refuse(request: Request, error: BaseException) -> Response:
        # FastAPI calls whatever happens while it reads a body "an error parsing the body".
        cause = error.__cause__ if isinstance(error, HTTPException) else error
        # Its frames hold the body, in a cycle that may not be collected for a long time.
        traceback.clear_frames((cause or error).__traceback__)
        if isinstance(cause, HowdeepError):
            return error_reply(cause.status, str(cause))
        if isinstance(cause, MemoryError):
            return error_reply(UnavailableError.status, "The server's memory ran out. Try again.")
        if isinstance(cause, ClientDisconnect):
            return Response(status_code=CLIENT_GONE)
        assert isinstance(error, HTTPException)
        return await http_exception_handler(request, error)

    @app.exception_handler(RequestValidationError)
    async def invalid(request: Request, error: RequestValidationError) -> Response:
        return error_reply(InputError.status, validation_message(error.errors()))

    return app


def checked_settings(host: str, port: int) -> Settings:
    settings = Settings()
    published_on = settings.published_on
    if published_on and IMAGE_MARK.exists():
        reachable_at = [published_on]
    else:
        reachable_at = [host, published_on or host]
    for address in reachable_at:
        if settings.api_key is None and not is_loopback(address):
            raise InputError(
                f"Refusing to serve on {address} without a key. Set HOWDEEP_API_KEY to a long "
                "random text, or serve on 127.0.0.1."
            )
    require_free_port(host, port)
    return settings


def require_free_port(host: str, port: int) -> None:
    """Call before anything is stored or resumed: the port's owner may be using the same files."""
    try:
        socket.create_server((host, port), family=socket.getaddrinfo(host, port)[0][0]).close()
    except OSError as error:
        raise InputError(
            f"Can't listen on port {port} of {host}: {error.strerror}. Choose another --port."
        ) from error


def run(app: FastAPI, host: str, port: int) -> None:
    """Serves until SIGTERM or Ctrl-C, then lets open requests finish."""
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    # A request passes through many threads, and each waits this long while an export computes.
    sys.setswitchinterval(0.001)
    on_termination(signal.SIG_DFL)  # Raising, as commands do, would wait for the running work.
    uvicorn.run(app, host=host, port=port, **UVICORN_OPTIONS)
