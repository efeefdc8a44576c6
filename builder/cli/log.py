"""`builder log`."""

from collections.abc import Iterator
from pathlib import Path

import click
import msgspec

from builder.cli import options
from builder.cli.report import say
from builder.errors import Cause
from builder.piplog.reader import LogSummary, read_log
from builder.records.model import Failure
from builder.util.text import format_size


@click.command("log")
@click.argument("log", type=options.PATH)
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON instead.")
def command(log: Path, as_json: bool) -> None:
    """Summarise a pip log: the result, build requirements, times, and why it failed.

    LOG is a file from pip's --log, from builder, or what pip printed. It may be gzipped, or
    pasted among other text. Of several runs, the last is read; of several packages, the one
    that failed, or else the first that was built.

    \b
    Example:
      builder log wheelhouse/markupsafe-3.0.2-bookworm-armv7l.log
    """
    summary = _diagnosed(read_log(log))
    if as_json:
        click.echo(summary.to_json())
        return
    for label, text in _rows(summary):
        say(f"{label:<20}{text}", err=False)


def _diagnosed(summary: LogSummary) -> LogSummary:
    unexplained = summary.failure and summary.failure.cause is Cause.BUILD_ERROR
    if not unexplained or summary.diagnosed or not summary.output:
        return summary
    from builder.recipes.diagnosis import diagnose

    found = diagnose(summary.output)
    if summary.cut_short and found.cause is Cause.BUILD_ERROR:
        return summary
    failure = Failure(
        cause=found.cause, message=found.message, hint=found.hint, lines=tuple(found.lines)
    )
    return msgspec.structs.replace(summary, failure=failure)


def _rows(summary: LogSummary) -> Iterator[tuple[str, str]]:
    yield "Package", f"{summary.package} {summary.version or ''}".rstrip()
    yield "Result", "unknown: the log is cut short" if summary.cut_short else summary.status
    if wheel := summary.wheel:
        yield "Wheel", f"{wheel.filename} ({format_size(wheel.size)})"
        yield "", f"sha256 {wheel.sha256}"
    elif summary.status == "built":
        yield "Wheel", "none: pip did not need to build one"
    if summary.python:
        yield "Python", summary.python
    if summary.machine:
        yield "Machine", summary.machine
    if summary.started:
        yield "Started", summary.started.isoformat(" ", "seconds")
    yield from _listed(
        "Build requirements", [f"{r.name} {r.version}" for r in summary.build_requirements]
    )
    yield from _listed(
        "Time", [f"{phase:<21}{seconds:8.1f} s" for phase, seconds in summary.phases.items()]
    )
    if failure := summary.failure:
        yield "Cause", f"{failure.cause}: {failure.message}"
        yield from _listed("", [f"| {line}" for line in failure.lines])
        if failure.hint:
            yield "Next", failure.hint


def _listed(label: str, items: list[str]) -> Iterator[tuple[str, str]]:
    return ((label if at == 0 else "", item) for at, item in enumerate(items))
