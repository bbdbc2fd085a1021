"""Progress bars, notes and tables. Users' text is never read as markup."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from howdeep_proto.progress import Progress, log

stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


class _Pace(bars.ProgressColumn):
    """The rate and the time left, from one reading, so that they agree."""

    def render(self, task: bars.Task) -> Text:
        speed, remaining = task.speed, task.remaining
        if not speed or not remaining:
            return Text()
        rate = f"{speed:,.1f}/s" if speed >= 1 else f"{1 / speed:,.1f} s each"
        return Text(f"{rate}, {timedelta(seconds=round(remaining / speed))} left")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print_prose(record.getMessage(), "dim" if record.levelno <= logging.INFO else "", stderr)


@contextmanager
def show_progress() -> Iterator[Progress]:
    """A bar for each stage while it runs, and the "howdeep" log, on standard error."""
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        _Pace(),
        console=stderr,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        speed_estimate_period=600,  # Seconds. A rate needs two steps in this time.
    )
    tasks: dict[str, bars.TaskID] = {}

    def advance(stage: str, done: int, total: int) -> None:
        if not stderr.is_interactive:
            return
        if stage not in tasks:
            display.start()
            tasks[stage] = display.add_task(stage, total=total, completed=done, visible=False)
        elif done < display.tasks[tasks[stage]].completed:
            display.reset(tasks[stage])  # The stage runs again, as in a new epoch.
        display.update(tasks[stage], completed=done, total=total, visible=done < total)

    notes = _Notes()
    log.setLevel(logging.INFO)
    log.addHandler(notes)
    try:
        yield advance
    finally:
        log.removeHandler(notes)
        if tasks:
            display.stop()


def print_prose(text: str, style: str = "", console: Console | None = None) -> None:
    """On a terminal, lines break between words. In a file or a pipe they stay whole."""
    console = console or stdout
    if console.is_terminal:
        console.print(text, style=style, soft_wrap=False, overflow="fold")
    else:
        console.print(text)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    # A cell that is cut short could be misread, so the table takes the width it needs.
    width = stdout.measure(table, options=stdout.options.update_width(10_000)).maximum
    Console(width=width, markup=False, highlight=False).print(table)
