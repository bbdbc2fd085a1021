"""What a browser gets: a start page, and interactive API docs that need no other host."""

from collections.abc import Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import JSONResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles

StartPage = Callable[[], Response]

_DOCS_POLICY = (
    "default-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; frame-ancestors 'none'"
)
_SWAGGER_UI = {
    "tryItOutEnabled": True,
    "syntaxHighlight": False,  # Colouring the numbers of one reply would freeze the page.
}


def wants_html(request: Request) -> bool:
    """Browsers name HTML in Accept; programs send `*/*` or another type."""
    return "text/html" in request.headers.get("accept", "")


def to_docs() -> Response:
    return RedirectResponse("docs")


def blank_without_default(form: dict[str, Any]) -> None:
    """For a form's schema. Swagger UI would make values up, and send `luminance=1` unasked."""
    for field in form["properties"].values():
        if field.get("default") is None and "items" not in field and "format" not in field:
            field["examples"] = [""]


def add_pages(app: FastAPI, start_page: StartPage) -> None:
    """Links are relative, so they also hold under a proxy's prefix."""
    app.mount("/swagger-ui", StaticFiles(packages=[("fastapi_offline", "static")]))

    @app.get("/", include_in_schema=False)
    def index(request: Request) -> Response:
        about = {"service": app.title, "version": app.version, "routes": "/openapi.json"}
        reply = start_page() if wants_html(request) else JSONResponse(about)
        reply.headers["Vary"] = "Accept"
        return reply

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        page = get_swagger_ui_html(
            openapi_url="openapi.json",
            title=app.title,
            swagger_js_url="swagger-ui/swagger-ui-bundle.js",
            swagger_css_url="swagger-ui/swagger-ui.css",
            swagger_favicon_url="swagger-ui/favicon.png",
            swagger_ui_parameters=_SWAGGER_UI,
        )
        page.headers["Content-Security-Policy"] = _DOCS_POLICY
        return page
