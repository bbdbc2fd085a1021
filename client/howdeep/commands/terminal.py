"""Progress bars, notes and tables. Users' text is never read as markup."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Table
from rich.text import Text

from howdeep_proto.progress import Progress, log

stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


class _Rate(bars.ProgressColumn):
    def render(self, task: bars.Task) -> Text:
        speed = task.finished_speed or task.speed
        return Text(f"{speed:,.1f}/s" if speed else "")


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        stderr.print(record.getMessage())


@contextmanager
def show_progress() -> Iterator[Progress]:
    """A bar per stage with rate and time left, and the "howdeep" log, on standard error."""
    display = bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        _Rate(),
        bars.TimeRemainingColumn(elapsed_when_finished=True),
        console=stderr,
        redirect_stdout=False,
        refresh_per_second=4,
    )
    tasks: dict[str, bars.TaskID] = {}

    def advance(stage: str, done: int, total: int) -> None:
        if stage not in tasks:
            display.start()
            tasks[stage] = display.add_task(stage, total=total)
        elif done < display.tasks[tasks[stage]].completed:
            display.reset(tasks[stage])  # The stage runs again, as in a new epoch.
        display.update(tasks[stage], completed=done, total=total)

    notes = _Notes()
    log.setLevel(logging.INFO)
    log.addHandler(notes)
    try:
        yield advance
    finally:
        log.removeHandler(notes)
        if tasks:
            display.stop()


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(str(cell)) for cell in row))
    # A cell that is cut short could be misread, so the table takes the width it needs.
    width = stdout.measure(table, options=stdout.options.update_width(10_000)).maximum
    Console(width=width, markup=False, highlight=False).print(table)
