"""`howdeep serve`."""

import os
import socket
from typing import Annotated

from cyclopts import App, Parameter

from howdeep.commands.flags import Port
from howdeep.sources import open_source, require_full_install
from howdeep_proto.settings import Settings

app = App(name="serve", help="Start the extractor or the analysis service.")

Host = Annotated[str, Parameter(help="Any address but loopback needs HOWDEEP_API_KEY.")]


def _checked_settings(host: str, port: int) -> Settings:
    require_full_install()
    from howdeep_proto.server.serving import require_free_port, require_key_off_loopback

    settings = Settings()
    require_key_off_loopback(host, settings)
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

    with open_source(settings=settings) as source:
        run(create_app(settings, source, f"{socket.gethostname()}/{host}:{port}"), host, port)
        # Python would wait hours for the running job, which the next start resumes anyway.
        os._exit(0)
