"""How long work tells its caller how far it is, and what the user should know."""

import logging
from collections.abc import Callable

log = logging.getLogger("howdeep")

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the steps done and the steps in all."""
Notify = Callable[[str], None]
"""Called with a sentence that the user should see while the work goes on."""


def silent(stage: str, done: int, total: int) -> None:
    """The default: nobody is watching."""
