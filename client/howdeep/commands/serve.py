"""`howdeep serve`."""

import os
import socket
from typing import Annotated

from cyclopts import App, Parameter

from howdeep.commands.flags import Port
from howdeep.sources import open_source
from howdeep_proto.errors import InputError
from howdeep_proto.settings import Settings

app = App(name="serve", help="Start the extractor or the analysis service.")

Host = Annotated[str, Parameter(help="Any address but loopback needs HOWDEEP_API_KEY.")]


def _checked_settings(host: str, port: int) -> Settings:
    from howdeep_proto.server.gate import is_loopback
    from howdeep_proto.server.serving import require_free_port

    settings = Settings()
    reachable_at = settings.published_on or host
    if settings.api_key is None and not is_loopback(reachable_at.strip("[]")):
        raise InputError(
            f"Refusing to serve on {reachable_at} without a key. Set HOWDEEP_API_KEY to a long "
            "random text, or serve on 127.0.0.1."
        )
    require_free_port(host, port)
    return settings


@app.command
def extractor(*, host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Serve POST /features."""
    settings = _checked_settings(host, port)
    from howdeep_extractor.service.app import create_app
    from howdeep_proto.server.serving import run

    run(create_app(settings), host, port)


@app.command
def analysis(*, host: Host = "127.0.0.1", port: Port = 8001) -> None:
    """Run analyses as durable jobs. Features come from HOWDEEP_EXTRACTOR_URL or this process."""
    settings = _checked_settings(host, port)
    from howdeep_analysis.service.app import create_app
    from howdeep_proto.server.serving import run

    with open_source() as source:
        run(create_app(settings, source, f"{socket.gethostname()}/{host}:{port}"), host, port)
        # Python would wait hours for the running job, which the next start resumes anyway.
        os._exit(0)
