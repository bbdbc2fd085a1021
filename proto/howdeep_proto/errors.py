"""Errors meant for users: one line that names the thing and the way out."""

import re
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from typing import Any

_PLACES = ("body", "query")
_PLAINER = {"extra_forbidden": "no such option; check its spelling"}
_NO_MEMORY = re.compile(
    r"out of memory|not enough memory|allocate memory|bad.alloc|ALLOC(ATION)?_FAILED"
    r"|Invalid buffer size"  # MPS
)


class HowdeepError(Exception):
    """`status` is what a service answers with; the CLI prints the message and exits with 1."""

    status = 500


class InputError(HowdeepError):
    status = 422


class UnauthorizedError(HowdeepError):
    status = 401


class ForbiddenError(HowdeepError):
    status = 403


class NotFoundError(HowdeepError):
    status = 404


class TooSlowError(HowdeepError):
    status = 408


class ConflictError(HowdeepError):
    status = 409


class TooLargeError(HowdeepError):
    status = 413


class BusyError(HowdeepError):
    status = 429


class MissingDependencyError(HowdeepError):
    """Weights, a device or a package can't be had here. Trying again will not help."""

    status = 424


class UnavailableError(HowdeepError):
    """A service can't be reached or is shutting down. Trying again may help."""

    status = 503


class OutOfMemoryError(UnavailableError, MemoryError):
    """No fault of the input, so `skip_bad` must not pass over it."""


def is_out_of_memory(error: BaseException) -> bool:
    """torch, its CUDA libraries and ONNX Runtime mostly tell this only by the text."""
    return isinstance(error, MemoryError) or bool(_NO_MEMORY.search(str(error)))


def listing(names: Iterable[object], most: int = 5) -> str:
    """`'a', 'b' and 3 more`. Quoting keeps users' text on one line."""
    quoted = [repr(str(name)) for name in names]
    rest = f" and {len(quoted) - most} more" if len(quoted) > most else ""
    return ", ".join(quoted[:most]) + rest


def suggestion(name: str, known: Iterable[str]) -> str:
    """` Did you mean 'x'?`, or nothing when no known name is close."""
    close = get_close_matches(name.lower(), list(known), n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def validation_message(
    problems: Iterable[Mapping[str, Any]], spell: Callable[[str], str] = str
) -> str:
    """Pydantic's `errors()` as one line. `spell` turns a field's name into what the user typed."""
    lines = []
    for problem in problems:
        names = [part for part in problem["loc"] if isinstance(part, str) and part not in _PLACES]
        reason = _PLAINER.get(problem["type"], problem["msg"].removeprefix("Value error, "))
        lines.append(f"{spell('.'.join(names))}: {reason}" if names else reason)
    return "; ".join(lines[:5])
