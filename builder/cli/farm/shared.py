"""Provide the flags and output that the farm's commands have in common."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from builder.cli import options
from builder.cli.farm import extra
from builder.cli.report import say
from builder.settings import Settings
from builder.util.text import without_credentials

if TYPE_CHECKING:
    from builder.farm.intake.submit import Change

BUILD = {
    name: flag
    for name, flag in (options.EVERYTHING | options.PROOF).items()
    if name not in options.OUTPUT
}
"""The settings that a worker takes."""

_JOB_SETTINGS = (
    options.INDEXES
    | options.RECIPES
    | {"trusted_host": options.NETWORK["trusted_host"], "timeout": options.LIMITS["timeout"]}
    | {"emulate_all": options.SANDBOX["emulate_all"]}
)
SUBMIT = options.TARGET | _JOB_SETTINGS | options.NETWORK | options.CACHE
"""The settings that commands which queue jobs take."""

PARTS = {name: options.WHEELHOUSE[name] for name in ("extra", "group")}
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


def is_given(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


def job_options(settings: Settings) -> dict[str, object]:
    """Collect the flags of this command line that workers are to apply."""
    from builder.farm.intake.options import capture

    # Constraints choose the release, which is done before there is a job.
    names = [name for name in _JOB_SETTINGS if is_given(name) and name != "constraint"]
    spelled = str([getattr(settings, name) for name in names])
    if spelled != without_credentials(spelled):
        say(
            "The farm does not store passwords. Give workers this one in their settings or netrc.",
            label="warning:",
            colour="yellow",
        )
    return capture(settings, names)


def show_changes(changes: Iterable["Change"]) -> None:
    for project, version, target, state, note in changes:
        remark = f" ({note})" if note else ""
        say(f"{project} {version} for {target}{remark}", label=f"{state:9}", err=False)
