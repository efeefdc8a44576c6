"""Define `retry`, `cancel`, `skip`, `withdraw` and `verify`."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

from builder.cli.farm.shared import PRIORITY, SUBMIT, is_given, job_options, show_changes, with_farm
from builder.cli.options import TARGET, with_settings
from builder.errors import BuilderError, UsageError
from builder.settings import Settings

if TYPE_CHECKING:
    from builder.farm.config import FarmConfig
    from builder.farm.control import Selection
    from builder.farm.jobstore import JobStore
    from builder.farm.submit import Change

_some_specs = click.argument("specs", nargs=-1, required=True, metavar="SPEC...")
_any_specs = click.argument("specs", nargs=-1, metavar="[SPEC]...")
_reason = click.option("--reason", required=True, metavar="TEXT", help="Why; the pages show it.")


@click.command()
@_any_specs
@click.option("--all", "everything", is_flag=True, help="Every failed job.")
@click.option("--built", is_flag=True, help="Built and withdrawn releases too.")
@click.option("--priority", type=PRIORITY, metavar="N", help="Change their priority.")
@with_farm()
@with_settings(SUBMIT)
def retry(
    farm: "FarmConfig",
    settings: Settings,
    specs: tuple[str, ...],
    everything: bool,
    built: bool,
    priority: int | None,
) -> None:
    """Queue failed, cancelled and skipped jobs again.

    \b
    Examples:
      builder farm retry pillow==11.0.0 --apt libwebp-dev
      builder farm retry --all
    """
    from builder.farm import control
    from builder.farm.schema import State

    states = [State.FAILED] if everything else [State.FAILED, State.CANCELLED, State.SKIPPED]
    states += [State.BUILT, State.WITHDRAWN] if built else []
    options = job_options(settings)
    _apply(
        farm,
        selections(specs, settings, everything=everything),
        lambda jobstore, each: control.retry(
            jobstore, each, states, priority=priority, options=options
        ),
        "No job there is failed, cancelled or skipped. For built ones, add --built.",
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
    from builder.farm import control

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
    from builder.farm import control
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
    from builder.farm import control

    reason = control.checked_reason(reason)
    _apply(
        farm,
        selections(specs, settings),
        lambda jobstore, each: control.withdraw(jobstore, each, reason),
        "No wheel there is listed.",
    )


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
    from builder.farm import control

    chosen = selections(specs, settings, everything=everything)
    _apply(farm, chosen, control.reverify, "No release there is built.")


def selections(
    specs: Sequence[str], settings: Settings, *, everything: bool = False
) -> list["Selection"]:
    """Select the jobs that specs name, on every target unless the command line names some."""
    from builder.farm import intake
    from builder.farm.control import Selection
    from builder.targets.definition import load_target

    if everything == bool(specs):
        raise UsageError("Name some projects or releases, or else give --all.")
    targets = [load_target(name).name for name in settings.target] if is_given("target") else []
    if everything:
        return [Selection(targets=targets)]
    return [Selection(r.name, r.specifier, targets) for r in map(intake.parse_requirement, specs)]


def _apply(
    farm: "FarmConfig",
    chosen: Sequence["Selection"],
    action: Callable[["JobStore", "Selection"], list["Change"]],
    why_none: str,
) -> None:
    from builder.farm.jobstore import JobStore

    jobstore, unmatched = JobStore.open(farm), []
    for selection in chosen:
        show_changes(changes := action(jobstore, selection))
        if selection.project and not changes:
            unmatched.append(f"{selection.project}{selection.versions}")
    if unmatched:
        raise BuilderError(
            f"Nothing changed for {', '.join(unmatched)}. {why_none}",
            hint="See `builder farm jobs`.",
        )


COMMANDS = (retry, cancel, skip, withdraw, verify)
