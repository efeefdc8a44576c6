"""Provide the flags and output that the farm's commands have in common."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from builder.cli import options
from builder.cli.farm import extra
from builder.cli.report import say
from builder.settings import DECLARED, Group, Setter, Settings, names_in, names_set_by
from builder.util.text import without_credentials

if TYPE_CHECKING:
    from builder.farm.intake.submit import Change

BUILD = DECLARED.keys() - names_in(Group.OUTPUT, Group.WHEELHOUSE)
"""The settings that a worker takes."""

JOB = names_set_by(Setter.JOB)
"""The settings that a job carries to its worker."""

SUBMIT = options.TARGET | JOB | options.FETCHING | {"constraint", "python_mirror"}
"""The settings of commands that choose releases and queue jobs."""

PARTS = {"extra", "group"}
"""The settings that choose what is read from a file."""

PRIORITY = click.IntRange(-1000, 1000)


def with_farm(*flags: str) -> options.Decorator:
    """Give a command `--farm-config`, and hand it the farm's settings, with `flags`, as `farm`."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @click.option(
            "--farm-config", type=Path, metavar="FILE", help="Read the farm's settings from here."
        )
        @functools.wraps(function)
        def command(farm_config: Path | None, **arguments: object) -> object:
            extra.require()
            from builder.farm.config import FarmConfig

            given = {name: arguments.pop(name) for name in flags}
            return function(farm=FarmConfig.load(given, farm_config), **arguments)

        return command

    return decorate


def job_options(settings: Settings) -> dict[str, object]:
    """Collect the flags of this command line that workers are to apply."""
    from builder.farm.intake.options import PLACES, capture

    names = [name for name in DECLARED if name in JOB and options.is_given(name)]
    spelled = str([getattr(settings, name) for name in names if name in PLACES])
    if spelled != without_credentials(spelled):
        say(
            "The farm does not store passwords. Give workers this one in their settings or netrc.",
            label="warning:",
            colour="yellow",
        )
    return capture(settings, names)


def show_changes(changes: Iterable["Change"]) -> None:
    for project, version, target, state, note, _ in changes:
        remark = f" ({note})" if note else ""
        say(f"{project} {version} for {target}{remark}", label=f"{state:9}", err=False)
