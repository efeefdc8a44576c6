import re
import shlex
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import click

from builder.cli import options
from builder.cli.outcome import show_result, worst
from builder.cli.progress import Display, quiet_option, verbose_option
from builder.cli.report import say, show_error
from builder.cli.summary import show_dry_run, show_test, show_wheelhouse
from builder.errors import BuildFailure, UsageError
from builder.events import Emit
from builder.pipeline.outputs import Result
from builder.records.wheelhouse import Wheelhouse
from builder.settings import DECLARED, Settings
from builder.tree.request import Request, read_requests
from builder.wheelhouse.api import fill

_SPLIT_SPEC = re.compile(
    r"([A-Za-z][\w.,\[\]-]*)(?: ?([=~!<>]=|[<>]) ?| )(\d+(?:\.\d+)*(?:(?:a|b|rc|\.post)\d+)?)"
)


@click.command(cls=options.SectionedCommand)
@click.argument("specs", metavar="[SPEC]...", nargs=-1, shell_complete=options.PATH.shell_complete)
@click.option(
    "-r",
    "--requirement",
    "files",
    type=options.PATH,
    metavar="FILE",
    multiple=True,
    help="Also take what this requirements file, pyproject.toml or lock file lists.",
)
@click.option("--json", "as_json", is_flag=True, help="Print each record as its build ends.")
@click.option("--dry-run", is_flag=True, help="Show what would be taken, reused or built.")
@verbose_option
@quiet_option
@options.with_settings(DECLARED, of_projects=True)
def command(
    specs: tuple[str, ...],
    files: tuple[Path, ...],
    as_json: bool,
    dry_run: bool,
    verbose: int,
    quiet: int,
    settings: Settings,
) -> int:
    """Build wheels. A SPEC is a requirement, an sdist's path or a project folder.

    \b
    Examples:
      builder run markupsafe==3.0.2 --target bookworm-aarch64 -w wheels
      builder run -r requirements.txt --deps
      builder run -r uv.lock --deps --test-command 'python -m app --help'
    """
    if not (specs or files):
        raise UsageError(
            "Nothing to build.",
            hint="Name a package, as in `builder run idna==3.10`, or a file with -r.",
        )
    _refuse_split_specs(specs)
    requests = read_requests(specs, files, settings, own_locks=True)
    statuses = []
    for request in requests:
        prefix = f"[{request.target.name}] " if len(requests) > 1 else ""
        with Display(verbose=verbose, quiet=quiet) as display:
            console = _Console(request, display, prefix, as_json)
            statuses.append(console.run(dry=dry_run))
    return worst(statuses)


def _refuse_split_specs(specs: Sequence[str]) -> None:
    """A bare number is a valid name, so `idna 3` would build a stranger's project too."""
    for at in range(len(specs)):
        for words in (specs[at : at + 3], specs[at : at + 2]):
            if len(words) > 1 and (split := _SPLIT_SPEC.fullmatch(" ".join(words))):
                mended = shlex.quote(split[1] + (split[2] or "==") + split[3])
                message = f"{split[0]!r} is not a valid requirement."
                raise UsageError(message, hint=f"Did you mean {mended}?")


@dataclass(frozen=True)
class _Console:
    """Shows one target's work."""

    request: Request
    display: Display
    prefix: str
    as_json: bool

    @property
    def is_single(self) -> bool:
        settings = self.request.settings
        has_summary = settings.deps or settings.with_debs or settings.system_package
        return len(self.request.entries) <= 1 and not has_summary

    def run(self, *, dry: bool) -> int:
        if not (self.request.entries or self.request.skipped or self.request.lock):
            self.note("No requirements are listed.")
        for note in self.request.notes():
            self.note(note)
        try:
            return self._dry_run() if dry else self._fill()
        except BuildFailure as failure:
            return show_error(failure)

    def _dry_run(self) -> int:
        from builder.wheelhouse.dry_run import dry_run

        with self.watch("dry run") as emit:
            steps, changes = dry_run(self.request, emit)
        self.display.close()
        show_dry_run(self.request.target.name, steps, changes, as_json=self.as_json)
        return worst([step.failure.exit_status for step in steps if step.failure])

    def _fill(self) -> int:
        house = fill(self.request, self)
        self.display.close()
        if not (self.is_single or self.display.quiet):
            show_wheelhouse(house, self.request.target.platform, err=self.as_json)
        if house.test:
            show_test(house.test, quiet=self.display.quiet, err=self.as_json)
        elif self.request.settings.test_command:
            self.note("The test command was not run, since not every wheel is there.")
        return self._status(house)

    def watch(self, label: str) -> AbstractContextManager[Emit]:
        return self.display.watch(self.prefix + label, among_others=not self.is_single)

    def finished(self, result: Result) -> None:
        quiet, test = self.display.quiet or not result.wheel, result.record.test
        with_apt = self.is_single and not (test and test.status)
        show_result(result, as_json=self.as_json, quiet=quiet, with_apt=with_apt)

    def note(self, text: str) -> None:
        if not self.display.quiet:
            say(self.prefix + text, label="note:", colour="cyan")

    def _status(self, house: Wheelhouse) -> int:
        records = (*house.failures, *(member.record for member in house.members))
        statuses = [record.exit_status for record in records if record]
        if house.test and house.test.failure:
            statuses.append(house.test.failure.exit_status)
        return worst(statuses)
