"""The client's side of HTTP: the key, retries, and errors turned back into ours."""

import logging
import time
from typing import Any

import httpx

from howdeep_proto.errors import InputError, NotFoundError, UnavailableError, error_for

log = logging.getLogger("howdeep")

_PASSING_STATUSES = (429, 502, 503, 504)


class Connection:
    """Every request made through it must be safe to send twice. Threads may share it."""

    def __init__(self, url: str, api_key: str | None = None, patience_s: float = 120) -> None:
        """`patience_s` is how long to wait for a server that answered before and is now gone."""
        self.url = url if "://" in url else f"http://{url}"
        self._patience_s = patience_s
        self._has_answered = False
        try:
            self._client = httpx.Client(
                base_url=self.url,
                headers={b"Authorization": f"Bearer {api_key}".encode()} if api_key else {},
                # A first request may wait for weights to download.
                timeout=httpx.Timeout(1800, connect=10),
            )
        except httpx.InvalidURL as error:
            raise InputError(f"{url!r} is not a URL such as http://gpu-box:8000.") from error

    def request(self, method: str, path: str, **arguments: Any) -> httpx.Response:
        """A successful reply. Takes the arguments of `httpx.Client.request`."""
        lost_at, pause_s = None, 0.1
        while True:
            try:
                reply = self._client.request(method, path, **arguments)
            except httpx.TransportError as error:
                trouble = str(error) or type(error).__name__
            else:
                self._has_answered = True
                if reply.is_success:
                    return reply
                trouble = _message(reply)
                if reply.status_code not in _PASSING_STATUSES:
                    raise error_for(reply.status_code, trouble)
                if reply.status_code == 429:
                    # A busy server is alive, so waiting for it spends no patience.
                    advice = reply.headers.get("Retry-After", "")
                    time.sleep(int(advice) if advice.isdecimal() else 1)
                    lost_at = None
                    continue
            is_news, lost_at = lost_at is None, lost_at or time.monotonic()
            waited_s = time.monotonic() - lost_at
            # An address that never answered is more likely mistyped than restarting.
            if waited_s >= (self._patience_s if self._has_answered else min(self._patience_s, 3)):
                raise UnavailableError(
                    f"Can't reach {self.url} ({trouble}). Check the address and that it runs."
                )
            if is_news and self._has_answered:
                log.warning("Lost %s (%s); trying again.", self.url, trouble)
            time.sleep(pause_s)
            pause_s = min(2 * pause_s, 2)

    def json(self, method: str, path: str, **arguments: Any) -> Any:
        """For routes that every service of this kind has, so that a wrong address is recognised."""
        try:
            return self.request(method, path, **arguments).json()
        except (NotFoundError, ValueError) as error:
            # "Not Found" are the framework's words for an unknown route.
            if isinstance(error, NotFoundError) and not str(error).endswith("Not Found"):
                raise
            raise InputError(
                f"{self.url} is not the right service. Check the port: --extractor usually has "
                "8000, and --server 8001."
            ) from None

    def close(self) -> None:
        self._client.close()


def _message(reply: httpx.Response) -> str:
    try:
        return str(reply.json()["detail"])
    except (ValueError, LookupError, TypeError):
        return f"{reply.url} answered {reply.status_code} {reply.reason_phrase}"
