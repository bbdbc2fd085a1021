"""The web app that participants reach. It has no route that reads another person's data."""

from pathlib import Path
from typing import Annotated

from fastapi import FastAPI, Header, Request, Response
from fastapi.staticfiles import StaticFiles
from filelock import FileLock, Timeout
from starlette.middleware.base import RequestResponseEndpoint

from howdeep_experiment.session.exchange import Arrival, Joining, Place, Result, Standing, Welcome
from howdeep_experiment.session.study import Study
from howdeep_experiment.session.wording import Texts
from howdeep_experiment.stimuli.stimulus_folder import DATABASE, read_index
from howdeep_proto.errors import ConflictError, NotFoundError, UnavailableError
from howdeep_proto.limits import MEGABYTE
from howdeep_proto.options.experiment import PageOptions, TaskOptions
from howdeep_proto.progress import log
from howdeep_proto.server.addresses import is_loopback
from howdeep_proto.server.serving import bare_app, require_free_port, run

MAX_BODY_BYTES = 2 * MEGABYTE
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "Referrer-Policy": "no-referrer",  # The address holds the participant's id.
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

Token = Annotated[str, Header(alias="Howdeep-Token", pattern=r"^[0-9a-f]{64}$")]
"""A secret that the participant's browser makes up and keeps."""


def experiment_app(study: Study) -> FastAPI:
    app = bare_app(openapi_url=None, max_body_size=MAX_BODY_BYTES)

    @app.middleware("http")
    async def add_headers(request: Request, call_next: RequestResponseEndpoint) -> Response:
        response = await call_next(request)
        response.headers.update(_HEADERS)
        if response.status_code == UnavailableError.status:
            log.error("Can't write the study's file. Is the disk full? Browsers keep trying.")
        return response

    @app.get("/api/welcome")
    async def welcome() -> Welcome:
        return study.welcome

    @app.post("/api/place")
    def place(arrival: Arrival, token: Token) -> Place:
        return study.place(arrival.participant, token)

    @app.post("/api/join", status_code=204)
    def join(joining: Joining, token: Token) -> None:
        study.join(joining, token)

    @app.get("/api/standing")
    def standing(token: Token) -> Standing:
        return study.standing(token)

    @app.post("/api/results", status_code=204)
    def record(results: list[Result], token: Token) -> None:
        study.record(token, results)

    @app.get("/api/images/{digest}")
    async def image(digest: str) -> Response:
        if digest not in study.images:
            raise NotFoundError("There is no such image.")
        return Response(study.images[digest], media_type="image/png")

    app.mount("/", StaticFiles(directory=Path(__file__).with_name("page"), html=True))
    return app


def serve_experiment(
    stimuli: Path,
    data: Path | None,
    task: TaskOptions,
    page: PageOptions,
    texts: Texts,
    host: str,
    port: int,
) -> None:
    read_index(stimuli)  # Before the lock makes a file in a mistyped folder.
    data = (data or stimuli / DATABASE).resolve()
    try:
        # A second server must not rewrite the settings under the first.
        lock = FileLock(data.with_name(f".{data.name}.lock"), timeout=0)
        held = lock.acquire()
    except Timeout as error:
        raise ConflictError(
            f"Another `howdeep experiment` is serving {str(data)!r}. Stop it, or name another "
            "--data file."
        ) from error
    with held:
        require_free_port(host, port)
        app = experiment_app(Study(data, stimuli, task, page, texts))
        link = f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
        print(f"Trials go to {data}")
        print(f"The link is {link} and a recruiting site adds each person's id to it.")
        print(f"To take part yourself, open {link}?{page.id_parameter[-1]}=me", flush=True)
        if not is_loopback(host):
            log.warning("This is plain HTTP. Put it behind HTTPS before you invite participants.")
        run(app, host, port)
