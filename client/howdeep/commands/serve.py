"""`howdeep serve`."""

from typing import Annotated

from cyclopts import App, Parameter, validators

from howdeep.sources import require_full_install
from howdeep_proto.settings import Settings

app = App(name="serve", help="Start the extractor or the analysis service.")

Host = Annotated[str, Parameter(help="Any address but loopback needs HOWDEEP_API_KEY.")]
Port = Annotated[int, Parameter(validator=validators.Number(gte=1, lte=65535))]


def _checked_settings(host: str) -> Settings:
    require_full_install()
    from howdeep_proto.serving import require_key_off_loopback

    settings = Settings()
    require_key_off_loopback(host, settings)
    return settings


@app.command
def extractor(*, host: Host = "127.0.0.1", port: Port = 8000) -> None:
    """Serve POST /features."""
    settings = _checked_settings(host)
    from howdeep_extractor.app import create_app
    from howdeep_proto.serving import run

    run(create_app(settings), host, port)
