"""Define `retry`, `cancel`, `skip`, `withdraw`, `restore` and `verify`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from builder.cli.farm.shared import JOB, PRIORITY, job_options, show_changes, with_farm
from builder.cli.options import TARGET, SectionedCommand, is_given, with_settings
from builder.errors import BuilderError, Cause, UsageError
from builder.settings import Settings

if TYPE_CHECKING:
    from builder.farm.config import FarmConfig
    from builder.farm.intake.control import JobFilter
    from builder.farm.intake.submit import Change
    from builder.farm.jobstore import JobStore

_some_specs = click.argument("specs", nargs=-1, required=True, metavar="SPEC...")
_any_specs = click.argument("specs", nargs=-1, metavar="[SPEC]...")
cause_option = click.option(
    "--cause", type=click.Choice([cause.value for cause in Cause]), metavar="CAUSE",
    help="Only jobs that failed for this cause, such as timeout.",
)  # fmt: skip
group_option = click.option(
    "--failure-group", "group", metavar="ID",
    help="Only this group of failed jobs; `status` and /jobs give its ID.",
)  # fmt: skip
_reason = click.option("--reason", required=True, metavar="TEXT", help="Why; the pages show it.")


@click.command(cls=SectionedCommand)
@_any_specs
@click.option("--all", "everything", is_flag=True, help="Every failed job.")
@cause_option
@group_option
@click.option("--built", is_flag=True, help="Built and withdrawn releases too.")
@click.option("--priority", type=PRIORITY, metavar="N", help="Change their priority.")
@with_farm()
@with_settings(TARGET | JOB)
def retry(
    farm: "FarmConfig",
    settings: Settings,
    specs: tuple[str, ...],
    everything: bool,
    cause: str | None,
    group: str | None,
    built: bool,
    priority: int | None,
) -> None:
    """Queue failed, cancelled and skipped jobs again.

    \b
    Examples:
      builder farm retry pillow==11.0.0 --apt libwebp-dev
      builder farm retry --cause timeout --timeout 7200
      builder farm retry --all
    """
    from builder.farm.db.schema import State
    from builder.farm.intake import control

    everything |= bool(cause or group) and not specs
    states = [State.FAILED] if everything else [State.FAILED, State.CANCELLED, State.SKIPPED]
    states += [State.BUILT, State.WITHDRAWN] if built else []
    options = job_options(settings)
    _apply(
        farm,
        selections(specs, settings, everything=everything, cause=cause, group=group),
        lambda jobstore, each: control.retry(
            jobstore, each, states, priority=priority, options=options
        ),
        "No job there has failed in that way."
        if cause or group
        else "No job there is failed, cancelled or skipped. For built ones, add --built.",
    )


@click.command()
@_any_specs
@click.option("--all", "everything", is_flag=True, help="Every queued and running job.")
@with_farm()
@with_settings(TARGET)
def cancel(
    farm: "FarmConfig", settings: Settings, specs: tuple[str, ...], everything: bool
) -> None:
    """Take jobs out of the queue, and stop running ones.

    \b
    Example:
      builder farm cancel 'numpy<2' --target bookworm-armv7l
    """
    from builder.farm.intake import control

    chosen = selections(specs, settings, everything=everything)
    _apply(farm, chosen, control.cancel, "No job there is queued or running.")


@click.command()
@_some_specs
@_reason
@with_farm()
@with_settings(TARGET)
def skip(farm: "FarmConfig", settings: Settings, specs: tuple[str, ...], reason: str) -> None:
    """Never build these releases. A bare name covers future ones too.

    \b
    Example:
      builder farm skip pywin32 --reason "Windows only"
    """
    from builder.farm.intake import control
    from builder.targets.definition import load_target

    targets = [load_target(name).name for name in settings.target]
    reason = control.checked_reason(reason)
    _apply(
        farm,
        selections(specs, settings),
        lambda jobstore, each: control.skip(jobstore, each, reason, targets),
        "No job there is without a wheel. To take one off the index, use `withdraw`.",
    )


@click.command()
@_some_specs
@_reason
@with_farm()
@with_settings(TARGET)
def withdraw(farm: "FarmConfig", settings: Settings, specs: tuple[str, ...], reason: str) -> None:
    """Take published wheels off the index.

    \b
    Example:
      builder farm withdraw pillow==11.0.0 --reason "Built without WebP"
    """
    from builder.farm.intake import control

    reason = control.checked_reason(reason)
    _apply(
        farm,
        selections(specs, settings),
        lambda jobstore, each: control.withdraw(jobstore, each, reason),
        "No wheel there is listed.",
    )


@click.command()
@_some_specs
@with_farm()
@with_settings(TARGET)
def restore(farm: "FarmConfig", settings: Settings, specs: tuple[str, ...]) -> None:
    """Put withdrawn wheels back on the index.

    \b
    Example:
      builder farm restore pillow==11.0.0
    """
    from builder.farm.intake import control

    why_none = "No wheel there is withdrawn, or its release has left its index."
    _apply(farm, selections(specs, settings), control.restore, why_none)


@click.command()
@_any_specs
@click.option("--all", "everything", is_flag=True, help="Every published wheel.")
@with_farm()
@with_settings(TARGET)
def verify(
    farm: "FarmConfig", settings: Settings, specs: tuple[str, ...], everything: bool
) -> None:
    """Have published wheels rebuilt and compared.

    \b
    Example:
      builder farm verify markupsafe==3.0.2
    """
    from builder.farm.intake import control

    chosen = selections(specs, settings, everything=everything)
    _apply(farm, chosen, control.reverify, "No release there is built.")


def selections(
    specs: Sequence[str],
    settings: Settings,
    *,
    everything: bool = False,
    cause: str | None = None,
    group: str | None = None,
) -> list["JobFilter"]:
    """Select the jobs that specs name, on every target unless the command line names some."""
    from builder.farm.db.failures import GROUP_ID
    from builder.farm.intake import add as intake
    from builder.farm.intake.control import JobFilter
    from builder.targets.definition import load_target

    if everything == bool(specs):
        raise UsageError("Name some projects or releases, or else give --all.")
    if group is not None and not GROUP_ID.fullmatch(group):
        raise UsageError(
            f"--failure-group: {group!r} is not the ID of a group.",
            hint="Copy it from `builder farm status`, or from the page /jobs?state=failed.",
        )
    named = settings.target if is_given("target") else ()
    common = JobFilter(
        targets=tuple(load_target(name).name for name in named), cause=cause, group=group
    )
    if everything:
        return [common]
    requirements = map(intake.parse_requirement, specs)
    return [replace(common, project=r.name, versions=r.specifier) for r in requirements]


def _apply(
    farm: "FarmConfig",
    chosen: Sequence["JobFilter"],
    action: Callable[["JobStore", "JobFilter"], list["Change"]],
    why_none: str,
) -> None:
    from builder.farm.jobstore import JobStore

    jobstore, unmatched = JobStore.open(farm), []
    for selection in chosen:
        show_changes(changes := action(jobstore, selection))
        name = f"{selection.project}{selection.versions}" or selection.group or selection.cause
        if name and not changes:
            unmatched.append(name)
    if unmatched:
        raise BuilderError(
            f"Nothing changed for {', '.join(unmatched)}. {why_none}",
            hint="See `builder farm jobs`.",
        )


COMMANDS = (retry, cancel, skip, withdraw, restore, verify)
