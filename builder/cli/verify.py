import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

import click

from builder.cache.store import Cache
from builder.cli import options
from builder.cli.outcome import worst
from builder.cli.progress import Display, quiet_option, verbose_option
from builder.cli.report import say, show_problem
from builder.errors import UsageError
from builder.provenance.envelope import Verifier
from builder.records.archive import Location, open_location
from builder.reproduce.verify import Checks, Verification, verify_record
from builder.reproduce.verify_folder import FileResult, Status, verify_folder
from builder.settings import Group, Settings, names_in

_FLAGS = (
    options.FETCHING
    | names_in(Group.LIMITS) - {"max_rounds"}
    | {"find_links", "allow_network", "engine", "emulate_all", "jobs"}
    # A record has only a digest of a value that may be secret, so it is given again.
    | {"index_url", "extra_index_url", "package_index", "crate_index"}
    | {"env", "config_settings", "recipe_dir"}
)
_MOST_SHOWN = 50


@click.command(cls=options.SectionedCommand)
@click.argument("path", metavar="RECORD|FOLDER", type=options.PATH)
@click.option(
    "--key", type=options.PATH, metavar="FILE", help="First check that this PEM public key signed."
)
@click.option("--no-rebuild", is_flag=True, help="Check only hashes, and signatures with --key.")
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@verbose_option
@quiet_option
@options.with_settings(_FLAGS)
def command(
    path: Path,
    key: Path | None,
    no_rebuild: bool,
    as_json: bool,
    verbose: int,
    quiet: int,
    settings: Settings,
) -> int:
    """Rebuild from a RECORD, a wheel FOLDER or an export of either, and compare the bytes.

    Exits with 0 if all match, 1 if bytes or signatures do not, and 3 if an input cannot be had.

    \b
    Examples:
      builder verify wheelhouse/markupsafe-3.0.2-bookworm-armv7l.record.json
      builder verify wheelhouse --key public.pem --no-rebuild
    """
    checks = Checks(settings, Verifier(key) if key else None, rebuild=not no_rebuild)
    with Cache(settings.cache_dir) as cache, open_location(path, cache, settings) as location:
        if location.path.is_dir():
            with Display(verbose=verbose, quiet=quiet) as display:
                verdicts = list(verify_folder(location, checks, display.watch))
            if not verdicts:
                raise UsageError(f"{path} has no wheels, only records of failed builds.")
            return _report_folder(verdicts, location, as_json=as_json)
        with Display(verbose=verbose, quiet=quiet) as display, display.watch(path.name) as emit:
            result = verify_record(location, checks, emit)
    if as_json:
        click.echo(json.dumps(_facts(result)))
    else:
        _show(result)
    return 0 if result.passed else 1


def _facts(result: Verification) -> dict[str, object]:
    assert result.record.wheel
    return {
        "passed": result.passed,
        "reproduced": result.reproduced if result.sha256 else None,
        "signed": result.signed,
        "expected": result.record.wheel.sha256,
        "sha256": result.sha256,
        "altered": list(map(str, result.altered)),
        "explanation": result.explanation,
        "differences": [asdict(difference) for difference in result.differences],
    }


def _show(result: Verification) -> None:
    wheel = result.record.wheel
    assert wheel
    if result.passed:
        label = "reproduced:" if result.reproduced else "intact:"
        text = f"{wheel.filename} sha256={wheel.sha256}" + ", signed by the key" * result.signed
        say(text, label=label, colour="green", err=False)
    elif result.sha256 and not result.reproduced:
        say(wheel.filename, label="different:", colour="red", err=False)
        say("\n".join(f"  {line}" for line in _differences(result)), err=False)
    for file in result.altered:
        rebuilt = ", which was reproduced" * result.reproduced
        message = f"{file} has other bytes than the wheel that the record describes{rebuilt}."
        say(message, label="altered:", colour="red", err=False)


def _differences(result: Verification) -> Iterator[str]:
    assert result.record.wheel
    yield f"recorded sha256={result.record.wheel.sha256}"
    yield f"rebuilt  sha256={result.sha256}"
    for difference in result.differences[:_MOST_SHOWN]:
        yield f"{difference.member}: {difference.summary}"
        yield from (f"  {line}" for line in difference.detail)
    if more := len(result.differences[_MOST_SHOWN:]):
        yield f"and {more} more; --json lists all"
    yield from filter(None, [result.explanation])
    yield from result.report


def _report_folder(verdicts: Sequence[FileResult], location: Location, *, as_json: bool) -> int:
    status = worst([verdict.exit_status for verdict in verdicts])
    names = [str(verdict.path.relative_to(location.path)) for verdict in verdicts]
    if as_json:
        files = [_row(name, verdict) for name, verdict in zip(names, verdicts, strict=True)]
        click.echo(json.dumps({"passed": not status, "files": files}))
        return status
    for verdict in verdicts:
        if error := verdict.error:
            show_problem(f"{verdict.status}:", error.message, error.lines, error.hint)
        elif verdict.verification and verdict.exit_status:
            _show(verdict.verification)
    for name, verdict in zip(names, verdicts, strict=True):
        colour = "red" if verdict.exit_status else "green"
        say(
            name + "  (signed)" * verdict.signed,
            label=f"{verdict.status:10}",
            colour=colour,
            err=False,
        )
    counts = Counter(verdict.status for verdict in verdicts)
    tally = ", ".join(f"{counts[each]} {each}" for each in Status if counts[each])
    say(tally, label=f"{location.shown}:", colour="red" if status else "green", err=False)
    return status


def _row(name: str, verdict: FileResult) -> dict[str, object]:
    facts = _facts(verdict.verification) if verdict.verification else {}
    error = verdict.error.message if verdict.error else None
    own = {"passed": not verdict.exit_status, "signed": verdict.signed, "error": error}
    return {"file": name, "status": verdict.status} | facts | own
