"""How a finished build is shown."""

import json
import sys

import msgspec

from builder.cli.report import say, show_problem
from builder.pipeline.outputs import Result
from builder.recipes.files import as_toml
from builder.records.model import Record, with_repairs
from builder.records.recipe import Recipe
from builder.util.userfiles import config_dir


def show_result(result: Result, *, as_json: bool, quiet: bool, with_apt: bool = True) -> int:
    """Print it, and return the exit status that goes with it."""
    record = result.record
    if as_json:
        print(json.dumps(msgspec.to_builtins(record)), flush=True)
    if failure := record.failure:
        message = f"{record.package}: {failure.message}"
        show_problem(f"error ({failure.cause}):", message, failure.lines, failure.hint)
        say(str(result.log), label="log:")
    elif not quiet:
        _show_repairs(record)
        if record.apt_dependencies and with_apt:
            say(f"sudo apt install {' '.join(record.apt_dependencies)}", label="on the board:")
        say(str(result.wheel), label="built:", colour="green", err=as_json)
        sys.stdout.flush()
    if record.exit_status and not record.failure:
        kinds = sorted({each.kind for each in record.warnings if each.is_fatal})
        message = f"{record.package}: The wheel is kept, but it is {' and '.join(kinds)}."
        flags = " ".join(f"--accept {kind}" for kind in kinds)
        show_problem("error:", message, (), f"Mend the cause, or pass {flags}.")
    return record.exit_status


def worst(statuses: list[int]) -> int:
    """3 only if a retry may mend everything that failed."""
    return min(filter(None, statuses), default=0)


def _show_repairs(record: Record) -> None:
    recipe = with_repairs(Recipe(), record.repairs)
    if recipe != Recipe():
        file = config_dir() / "recipes" / f"{record.package}.toml"
        say(f"The repairs are remembered. To keep or share them, save this as {file}:")
        lines = as_toml(record.package, record.version, recipe).splitlines()
        say("\n".join(f"    {line}" for line in lines))
