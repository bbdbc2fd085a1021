"""One log line, the Prometheus counts and a Server-Timing header for each request."""

import logging
import time

from prometheus_client import Counter, Gauge, Histogram
from starlette.datastructures import MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from howdeep_proto.server.gate import PROBE_PATHS

log = logging.getLogger("howdeep.requests")

REQUESTS = Counter("howdeep_requests", "Requests answered", ["route", "status"])
SECONDS = Histogram("howdeep_request_seconds", "Time to answer", ["route"])
OPEN = Gauge("howdeep_open_requests", "Requests being answered")

CLIENT_GONE = 499


class Monitor:
    """ASGI middleware."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, path, status = time.perf_counter(), scope["path"], 500

        async def send_timed(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                elapsed_ms = 1000 * (time.perf_counter() - started)
                MutableHeaders(scope=message).append("Server-Timing", f"total;dur={elapsed_ms:.1f}")
            await send(message)

        try:
            with OPEN.track_inprogress():
                await self._app(scope, receive, send_timed)
        finally:
            seconds = time.perf_counter() - started
            route = getattr(scope.get("route"), "path", "other")
            REQUESTS.labels(route, status).inc()
            SECONDS.labels(route).observe(seconds)
            level = logging.DEBUG if path in PROBE_PATHS else logging.INFO
            log.log(level, "%s %r %d %.0f ms", scope["method"], path, status, 1000 * seconds)
