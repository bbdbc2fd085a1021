import os
import socket
from typing import Annotated

from cyclopts import App, Parameter

from howdeep.commands.flags import Port
from howdeep.sources import open_source

app = App(name="serve")

Host = Annotated[str, Parameter(help="Any address but loopback needs HOWDEEP_API_KEY.")]


@app.command
def extractor(*, host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Serve POST /features."""
    from howdeep_extractor.service.app import create_app
    from howdeep_proto.server.serving import checked_settings, run

    run(create_app(checked_settings(host, port)), host, port)


@app.command
def analysis(*, host: Host = "127.0.0.1", port: Port = 8001) -> None:
    """Run analyses as durable jobs. Features come from HOWDEEP_EXTRACTOR_URL or this process."""
    from howdeep_analysis.service.app import create_app
    from howdeep_proto.server.serving import checked_settings, run

    settings = checked_settings(host, port)
    with open_source() as source:
        run(create_app(settings, source, f"{socket.gethostname()}/{host}:{port}"), host, port)
        # Python would wait hours for the running job, which the next start resumes anyway.
        os._exit(0)
