"""What happens when a process is told to end, or loses its terminal."""

import signal
from collections.abc import Callable


def on_termination(handler: Callable[[int, object], object] | signal.Handlers) -> None:
    """A signal that is ignored, as under `nohup`, stays ignored. Windows has no SIGHUP."""
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)
