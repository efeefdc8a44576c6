import json
from dataclasses import asdict
from pathlib import Path

import click

from builder.cli import options
from builder.cli.progress import Display, quiet_option, verbose_option
from builder.cli.report import say
from builder.pipeline.build import verify
from builder.settings import Settings

_FLAGS = options.only("find_links", "allow_network") | options.SANDBOX | options.NETWORK
_MOST_SHOWN = 50


@click.command()
@click.argument("record", type=options.PATH)
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
@verbose_option
@quiet_option
@options.with_settings(_FLAGS | options.CACHE | options.LIMITS)
def command(record: Path, as_json: bool, verbose: int, quiet: int, settings: Settings) -> int:
    """Rebuild from a RECORD, or an archive from `builder export`, and compare the bytes.

    Exits with 0 if they match, 1 if they differ, and 3 if an input cannot be had.

    \b
    Example:
      builder verify wheelhouse/markupsafe-3.0.2-bookworm-armv7l.record.json
    """
    with Display(verbose=verbose, quiet=quiet) as display, display.watch(record.name) as emit:
        result = verify(record, settings, on_event=emit)
    wheel = result.record.wheel
    assert wheel
    if as_json:
        facts: dict[str, object] = {
            "reproduced": result.reproduced,
            "expected": wheel.sha256,
            "sha256": result.sha256,
        }
        facts["altered"] = list(map(str, result.altered))
        click.echo(json.dumps(facts | {"differences": [asdict(d) for d in result.differences]}))
    elif result.reproduced:
        say(
            f"{wheel.filename} sha256={wheel.sha256}",
            label="reproduced:",
            colour="green",
            err=False,
        )
    else:
        say(wheel.filename, label="different:", colour="red", err=False)
        lines = [f"recorded sha256={wheel.sha256}", f"rebuilt  sha256={result.sha256}"]
        for difference in result.differences[:_MOST_SHOWN]:
            lines.append(f"{difference.member}: {difference.summary}")
            lines += (f"  {line}" for line in difference.detail)
        if more := len(result.differences[_MOST_SHOWN:]):
            lines.append(f"and {more} more; --json lists all")
        say("\n".join(f"  {line}" for line in (*lines, *result.report)), err=False)
    for file in result.altered:
        message = f"{file} has other bytes than the wheel that the record describes."
        say(message, label="altered:", colour="red", err=as_json)
    return 0 if result.reproduced and not result.altered else 1
