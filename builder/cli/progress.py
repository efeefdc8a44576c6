"""What builds are doing, on standard error: live rows on a terminal, else a line a step."""

import re
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from textwrap import indent
from typing import TYPE_CHECKING, Self

import click

from builder import events
from builder.cli.report import say
from builder.events import Emit, Event, Phase
from builder.piplog.writer import LogWriter
from builder.util.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress, TaskID

_DOING = {
    Phase.FIND: "searching the indexes",
    Phase.FETCH: "fetching the source",
    Phase.PREPARE_TARGET: "preparing the target",
    Phase.BUILD_DEPENDENCIES: "installing build requirements",
    Phase.GET_REQUIRES: "asking the backend for its requirements",
    Phase.BACKEND_DEPENDENCIES: "installing the backend's requirements",
    Phase.METADATA: "preparing metadata",
    Phase.BUILD: "building the wheel",
    Phase.FINISH: "checking the wheel",
}

# As ninja and CMake's makefiles count their steps.
_COUNT = re.compile(r"\s*\[ *(\d{1,6})(?:/([1-9]\d{0,5})|%)\]")
# setuptools only prints each command.
_COMPILATION = re.compile(r"\s*\S{0,60}(?:cc|\+\+) .* -c ")
# Without a terminal, a step is said again after a pause: a short one at first, and then a long one.
_SHORT_PAUSE, _LONG_PAUSE, _YOUNG = 4.0, 30.0, 60.0

verbose_option = click.option("-v", "--verbose", count=True, help="Show the log as it is written.")
quiet_option = click.option("-q", "--quiet", count=True, help="Show only warnings and errors.")


class Display:
    def __init__(self, *, verbose: int = 0, quiet: int = 0) -> None:
        self.verbose = verbose > quiet
        self.quiet = quiet > verbose
        self._wants_rows = sys.stderr.isatty() and verbose == quiet
        self._rows: Progress | None = None
        self._starting = threading.Lock()
        self._open: list[_Row] = []
        self._closed = threading.Event()
        self._reminder = threading.Thread(target=self._remind, daemon=True)
        self.said_at = time.monotonic()

    def __enter__(self) -> Self:
        if not (self._wants_rows or self.quiet):
            self._reminder.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed.set()
        if self._reminder.is_alive():
            self._reminder.join()
        if self._rows:
            self._rows.stop()

    @contextmanager
    def watch(self, label: str, *, among_others: bool = False) -> Iterator[Emit]:
        """A subscriber for one build. Several may be open at once."""
        if self.verbose:
            prefix = f"{printable(label)} | " if among_others else ""
            yield LogWriter(lambda text: click.echo(indent(text, prefix), nl=False, err=True))
            return
        row = _Row(self, printable(label))
        self._open.append(row)
        try:
            yield row
        finally:
            self._open.remove(row)
            if self._rows and row.task is not None:
                self._rows.remove_task(row.task)

    def rows(self) -> "Progress | None":
        with self._starting:
            return self._started_rows()

    def _remind(self) -> None:
        while not self._closed.wait(_SHORT_PAUSE / 10):
            for row in self._open[::-1]:
                row.remind()

    def _started_rows(self) -> "Progress | None":
        if self._wants_rows and not self._rows:
            # Imported only now: it takes longer than a repeated request does.
            from rich import progress
            from rich.console import Console
            from rich.table import Column

            clipped = Column(no_wrap=True, overflow="ellipsis", ratio=1)
            self._rows = progress.Progress(
                progress.SpinnerColumn(),
                progress.TextColumn("{task.description}", markup=False, table_column=clipped),
                progress.BarColumn(bar_width=20),
                progress.TaskProgressColumn(),
                progress.TimeElapsedColumn(),
                console=Console(stderr=True),
                refresh_per_second=4,
                transient=True,
                expand=True,
                redirect_stdout=sys.stdout.isatty(),
            )
            self._rows.start()
        return self._rows


class _Row:
    def __init__(self, display: Display, label: str) -> None:
        self.task: TaskID | None = None
        self._display = display
        self._label = label
        self._doing = ""
        self._said: set[str] = set()
        self._needed: dict[int, str] = {}  # The package that is being built at each depth.
        self._count: tuple[int, int] | None = None
        self._compiled = 0
        self._step, self._how_far = "", ""
        self._started_at = self._said_at = time.monotonic()

    def __call__(self, event: Event) -> None:
        depth = 0
        while isinstance(event, events.Nested):
            event, depth = event.event, depth + 1
        if depth and isinstance(event, events.PhaseStarted):
            self._needed[depth] = f"{event.package}: "
        whose = self._needed.get(depth, "")
        match event:
            case events.PhaseStarted(phase):
                self._doing = whose + _DOING[phase]
                self._count, self._compiled = None, 0
                self._show(self._doing)
            case events.Progress(step, done, total):
                self._show(step[:1].lower() + step[1:], done, total)
            case events.Output(lines) if lines:
                self._show_output(lines)
            case events.Noted(message) if not self._display.quiet:
                say(f"{self._label}: {whose}{message}", label="note:")
            case events.Warned(kind, message) if message not in self._said:
                self._said.add(message)
                say(f"{self._label}: {whose}{message}", label=f"warning ({kind}):", colour="yellow")
            case events.Repairing(problem, remedy) if not self._display.quiet:
                say(
                    f"{self._label}: {whose}{problem} Trying with {remedy}.",
                    label="repair:",
                    colour="cyan",
                )

    def _show_output(self, lines: Sequence[str]) -> None:
        for match in filter(None, map(_COUNT.match, lines)):
            self._count = int(match[1]), int(match[2] or 100)
        self._compiled += sum(bool(_COMPILATION.match(line)) for line in lines)
        files = f" [file {self._compiled}]" if self._compiled and not self._count else ""
        if self.task is not None:  # On a terminal, the bar shows the count.
            self._show(f"{self._doing}{files}: {lines[-1].strip():.200}", *self._count or ())
        else:
            self._how_far = " [{}/{}]".format(*self._count) if self._count else files

    def remind(self) -> None:
        """Say again what is being done, if there has been a pause."""
        now = time.monotonic()
        age = now - self._started_at
        is_silent = age < _YOUNG and now - self._display.said_at > _SHORT_PAUSE
        if self._step and (is_silent or now - self._said_at > _LONG_PAUSE):
            self._say(f"{self._step}{self._how_far} ({age:.0f} s)")

    def _say(self, text: str) -> None:
        self._said_at = self._display.said_at = time.monotonic()
        say(text)

    def _show(self, doing: str, done: int = 0, total: int | None = None) -> None:
        text = printable(f"{self._label}: {doing}").expandtabs(1)
        if rows := self._display.rows():
            if self.task is None:
                self.task = rows.add_task(text, total=None)
            task = next(task for task in rows.tasks if task.id == self.task)
            # Set directly, since update() cannot take a total away again.
            task.description, task.completed, task.total = text, done, total
        elif not self._display.quiet:
            if text != self._step:
                self._step, self._started_at = text, time.monotonic()
            self._how_far = f" [{100 * done // total}%]" if total else ""
            if text not in self._said:
                self._said.add(text)
                self._say(text)
