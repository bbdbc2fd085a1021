"""The client's side of HTTP: the key, retries, and errors turned back into ours."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any, TypeVar

import httpcore
import httpx
import tenacity
from pydantic import SecretStr

from howdeep_proto.byte_parts import joining_small
from howdeep_proto.errors import HowdeepError, InputError, NotFoundError, UnavailableError
from howdeep_proto.limits import MEGABYTE
from howdeep_proto.progress import log
from howdeep_proto.server.addresses import is_loopback

_BUSY_STATUS, _OUTAGE_STATUSES = 429, (408, 502, 503, 504)
_FIRST_CONTACT_PATIENCE_S = 3
"""An address that never answered is more likely mistyped than restarting."""
_REMINDER_S = 60

# With the default of 64 KB, reading features takes twice the CPU time.
httpcore.HTTP11Connection.READ_NUM_BYTES = MEGABYTE

Parsed = TypeVar("Parsed")
Reader = Callable[[httpx.Response], Parsed]


class _Busy(Exception):
    def __init__(self, reply: httpx.Response) -> None:
        advice = reply.headers.get("Retry-After", "")
        self.reason, self.pause_s = _message(reply), int(advice) if advice.isdecimal() else 1


class _FewerWrites(httpx.SyncByteStream):
    """httpx writes each file of a form in four parts, and the server wakes up for each."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def __iter__(self) -> Iterator[bytes]:
        return map(bytes, joining_small(self._stream))


class Connection:
    """Every request made through it must be safe to send twice. Threads may share it."""

    def __init__(
        self, url: str, service: str, api_key: SecretStr | None = None, patience_s: float = 120
    ) -> None:
        """`patience_s` is how long to wait for a `service` that answered before and is now gone."""
        self.url = url if "://" in url else f"http://{url}"
        self._service, self._patience_s = service, patience_s
        self._has_answered = False
        self._quiet_until = 0.0
        self._client = _open_client(self.url, api_key)

    def request(self, method: str, path: str, **arguments: Any) -> httpx.Response:
        """A successful reply. Takes the arguments of `httpx.Client.request`."""
        return self._patiently(method, path, arguments, _whole)

    def streamed(self, read: Reader[Parsed], method: str, path: str, **arguments: Any) -> Parsed:
        """What `read` makes of a successful reply as it arrives, so it is never held whole."""
        return self._patiently(method, path, arguments, read)

    def json(self, method: str, path: str, **arguments: Any) -> Any:
        """Also recognises an address at which something else than the service runs."""
        try:
            with suppress(ValueError):
                return self.request(method, path, **arguments).json()
        except NotFoundError:
            if self._is_right_service():
                raise
        raise InputError(
            f"{self.url} is not the right service. Check the port: --extractor usually has 8000, "
            "and --server 8001."
        )

    def close(self) -> None:
        self._client.close()

    def _is_right_service(self) -> bool:
        with suppress(NotFoundError, ValueError, LookupError, TypeError):
            return bool(self.request("GET", "/").json()["service"] == self._service)
        return False

    def _patiently(
        self, method: str, path: str, arguments: dict[str, Any], read: Reader[Parsed]
    ) -> Parsed:
        while_gone = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(UnavailableError),
            wait=tenacity.wait_exponential(0.1, max=2),
            after=self._check_patience,
        )
        # A busy server is alive, so waiting for it spends no patience.
        while True:
            try:
                return while_gone(lambda: self._send(method, path, arguments, read))
            except _Busy as busy:
                if time.monotonic() >= self._quiet_until:
                    self._quiet_until = time.monotonic() + _REMINDER_S
                    log.warning("Waiting for %s, which is busy: %s", self.url, busy.reason)
                time.sleep(busy.pause_s)

    def _send(
        self, method: str, path: str, arguments: dict[str, Any], read: Reader[Parsed]
    ) -> Parsed:
        try:
            request = self._client.build_request(method, path, **arguments)
        except httpx.InvalidURL as error:
            raise InputError(f"The name of a model or layer can't be sent ({error}).") from error
        request.stream = _FewerWrites(request.stream)
        try:
            with closing(self._client.send(request, stream=True)) as reply:
                self._has_answered = True
                if reply.is_success:
                    return read(reply)
                reply.read()
        except httpx.TransportError as error:
            raise UnavailableError(str(error) or type(error).__name__) from error
        if reply.status_code == _BUSY_STATUS:
            raise _Busy(reply)
        if reply.status_code in _OUTAGE_STATUSES:
            raise UnavailableError(_message(reply))
        raise error_for(reply.status_code, _message(reply))

    def _check_patience(self, state: tenacity.RetryCallState) -> None:
        error = state.outcome and state.outcome.exception()
        if state.attempt_number == 1:
            state.start_time = time.monotonic()  # Not from the request, which may have run long.
        waited_s = time.monotonic() - state.start_time
        is_mistyped = not self._has_answered and waited_s >= _FIRST_CONTACT_PATIENCE_S
        if is_mistyped or waited_s >= self._patience_s:
            raise UnavailableError(
                f"Can't reach {self.url} ({error}). Check the address and that it runs."
            )
        if state.attempt_number == 1 and self._has_answered:
            log.warning("Lost %s (%s); trying again.", self.url, error)


def _open_client(url: str, api_key: SecretStr | None) -> httpx.Client:
    """Only HTTPS to another machine may go through a proxy, which then can't read the key."""
    try:
        address = httpx.URL(url)
    except httpx.InvalidURL as error:
        raise InputError(f"{url!r} is not a URL such as http://gpu-box:8000.") from error
    is_direct = address.scheme != "https" or is_loopback(address.host)
    key = {b"Authorization": f"Bearer {api_key.get_secret_value()}".encode()} if api_key else {}
    try:
        return httpx.Client(
            base_url=address,
            headers=key,
            timeout=httpx.Timeout(1800, connect=10),  # A request may wait for weights to download.
            transport=httpx.HTTPTransport() if is_direct else None,
        )
    except (ValueError, httpx.InvalidURL) as error:
        raise InputError(
            f"The proxy settings can't be used ({error}). Mend HTTPS_PROXY, HTTP_PROXY, ALL_PROXY "
            "or NO_PROXY."
        ) from error


def error_for(status: int, message: str) -> HowdeepError:
    """The error that a service raised, rebuilt on the client's side."""
    kinds = {kind.status: kind for kind in HowdeepError.__subclasses__()}
    return kinds.get(status, HowdeepError)(message)


def _whole(reply: httpx.Response) -> httpx.Response:
    reply.read()
    return reply


def _message(reply: httpx.Response) -> str:
    try:
        return str(reply.json()["detail"])
    except (ValueError, LookupError, TypeError):
        return f"{reply.url} answered {reply.status_code} {reply.reason_phrase}"
