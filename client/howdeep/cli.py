"""The `howdeep` command: its table of sub-commands, and how errors reach the user."""

import io
import sys
from functools import partial
from typing import NoReturn

from cyclopts import App, CycloptsError, MissingArgumentError, Parameter, UnusedCliTokensError

from howdeep import __version__
from howdeep_proto.errors import HowdeepError, listing, validation_message
from howdeep_proto.signals import on_termination

# Name -> (object under howdeep.commands, summary). Only the command that runs is imported.
COMMANDS = {
    "demo": ("demo:demo", "Run a whole analysis on drawn stimuli and simulated observers."),
    "analyze": ("analyze:analyze", "Find the layer that agrees best with people."),
    "behavior": ("behavior:behavior", "Summarise a trial table: accuracy, d' and RT."),
    "report": ("analyze:report", "Redraw the figures and the report of an analysis folder."),
    "extract": ("extract:extract", "Write layer activations to an .npz, .h5 or .mat file."),
    "preview": ("preview:preview", "Write images exactly as a network sees them."),
    "models": ("models:app", "List the models, or add your own weights."),
    "layers": ("models:layers", "List a model's layers."),
    "finetune": ("finetune:finetune", "Train a network on two classes and give it a name."),
    "stimuli": ("stimuli:stimuli", "Build balanced stimulus sets from photographs."),
    "experiment": ("experiment:app", "Run the experiment in browsers and export its trials."),
    "simulate": ("simulate:simulate", "Simulate observers who rely on one layer."),
    "power": ("simulate:power", "How many participants tell a layer from the last one?"),
    "jobs": ("jobs:app", "List, follow, fetch, cancel or delete analyses on a server."),
    "serve": ("serve:app", "Start the extractor or the analysis service."),
}


def _shown_default(value: object) -> str | None:
    """As it would be typed. None shows no default."""
    if isinstance(value, bool):
        return "on" if value else "off"
    parts = value if isinstance(value, tuple) else [value]
    return ",".join(str(part) for part in parts if part is not None) or None


app = App(
    name="howdeep",
    help="Which layer of a neural network sees images the way people do?",
    version=__version__,
    default_parameter=Parameter(
        negative_iterable=(), negative_none=(), show_default=_shown_default
    ),
)
for position, (name, (target, summary)) in enumerate(COMMANDS.items()):
    app.command(f"howdeep.commands.{target}", name=name, help=summary, sort_key=position)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # On Windows, redirected output has an encoding that lacks most letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    on_termination(lambda number, _: sys.exit(128 + number))  # Unwinding removes scratch files.
    try:
        try:
            app(sys.argv[1:], exit_on_error=False, print_error=False)
        except ModuleNotFoundError:  # Commands import the service packages only as they run.
            from howdeep.sources import require_full_install

            require_full_install()
            raise
    except KeyboardInterrupt:
        sys.exit(130)
    except Exception as error:
        _explain(error)


def _explain(error: Exception) -> NoReturn:
    """Exits with one line for what a user can mend. A bug keeps its traceback."""
    from pydantic import ValidationError

    invalid = error.__cause__ if isinstance(error, CycloptsError) else error
    if isinstance(invalid, ValidationError):
        message = validation_message(invalid.errors(), partial(_as_typed, invalid.title))
    elif isinstance(error, UnusedCliTokensError):
        message = (
            f"Did not expect {listing(error.unused_tokens or [])}. Flags follow the command and "
            "lists take commas, as in --layers a,b; --help shows the usage."
        )
    elif isinstance(error, MissingArgumentError) and error.argument:
        message = f"{error.argument.name} is needed, with a value; --help shows the usage."
    elif isinstance(error, HowdeepError | CycloptsError | OSError):
        message = str(error)
    else:
        raise error
    print("howdeep:", " ".join(message.splitlines()), file=sys.stderr)
    sys.exit(2 if isinstance(error, CycloptsError) else 1)


def _as_typed(model: str, field: str) -> str:
    return f"HOWDEEP_{field.upper()}" if model == "Settings" else f"--{field.replace('_', '-')}"
