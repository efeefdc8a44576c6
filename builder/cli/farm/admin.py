"""Define `status`, `jobs`, `export`, `prune`, `check` and `copy`."""

from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from builder.cli.farm.control import cause_option, group_option, selections
from builder.cli.farm.shared import show_changes, with_farm
from builder.cli.options import TARGET, is_given, with_settings
from builder.cli.report import say
from builder.errors import BuilderError, UsageError
from builder.settings import Settings
from builder.util.text import format_size

if TYPE_CHECKING:
    from builder.farm.config import FarmConfig
    from builder.farm.db.database import Database

_STATES = ("queued", "running", "built", "failed", "skipped", "cancelled", "withdrawn")
_GROUPS_SHOWN = 5
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


@click.command()
@_json
@with_farm()
def status(farm: "FarmConfig", as_json: bool) -> None:
    """Show the jobs, wheels and workers.

    \b
    Example:
      builder farm status --json
    """
    from builder.farm.db.failures import groups
    from builder.farm.db.status import totals, workers
    from builder.farm.db.trees import named_query, readiness

    with _catalogue(farm).read() as connection:
        counts, running = totals(connection), workers(connection)
        applications = readiness(connection, connection.execute(named_query()).all())
        failures = [] if as_json else groups(connection)
    if as_json:
        lists = {"workers": running, "applications": applications}
        click.echo(msgspec.json.encode(msgspec.structs.asdict(counts) | lists).decode())
        return
    width = max(map(len, ["target", *counts.targets]))
    lines = [f"{'target':{width}}" + "".join(f"{state:>10}" for state in _STATES)]
    for target, states in (counts.targets or {"none": counts.jobs}).items():
        lines.append(f"{target:{width}}" + "".join(f"{states[state]:10,}" for state in _STATES))
    checks = counts.verifications
    lines += [
        "",
        f"Wheels:   {counts.files:,} listed ({format_size(counts.size)}), "
        f"{counts.warned:,} with warnings",
        f"Rebuilds: {checks['reproduced']:,} reproduced, {checks['differs']:,} not reproduced, "
        f"{counts.failed_rebuilds:,} failed, {checks['pending']:,} to come",
        f"Watches:  {counts.watches:,}, of which {counts.failing_watches:,} could not be checked",
        f"Workers:  {sum(worker.alive for worker in running) or 'none'} running",
    ]
    for worker in running:
        doing = "; ".join(worker.jobs) or worker.paused
        lines.append(f"  {worker.name}: {worker.condition}{f' ({doing})' if doing else ''}")
    if applications:
        ready = sum(each.ready for each in applications)
        lines.append(f"Applications: {len(applications):,}, of which {ready:,} ready to install")
    for each in (each for each in applications if not each.ready):
        needs = ", ".join(f"{n.project} {n.version} ({n.cause or n.state})" for n in each.needs)
        news = f"{each.problem} {needs and f'No wheel yet: {needs}.'}".strip()
        lines.append(f"  {each.label} for {each.target}: {news or 'to be resolved'}")
    if failures:
        lines.append(f"Failures: {counts.jobs['failed']:,}, of which the largest groups are:")
    for group in failures[:_GROUPS_SHOWN]:
        example = "for example, " if group.is_example else ""
        lines.append(f"{group.size():7,}  {group.cause}: {example}{group.message}")
        lines.append(f"         {group.retry_command()}")
    say("\n".join(lines), err=False)


@click.command()
@click.argument("specs", nargs=-1, metavar="[SPEC]...")
@click.option("--state", "states", type=click.Choice(_STATES), multiple=True, help="Only these.")
@cause_option
@group_option
@click.option("--warned", is_flag=True, help="Only those whose wheel has a warning.")
@_json
@with_farm()
@with_settings(TARGET)
def jobs(
    farm: "FarmConfig",
    settings: Settings,
    specs: tuple[str, ...],
    states: tuple[str, ...],
    cause: str | None,
    group: str | None,
    warned: bool,
    as_json: bool,
) -> None:
    """List jobs, with the reason for each one's state.

    \b
    Examples:
      builder farm jobs --state failed
      builder farm jobs 'pillow>=11' --json
    """
    from builder.farm.intake.control import listing
    from builder.farm.intake.submit import Change

    chosen = selections(specs, settings, everything=not specs, cause=cause, group=group)
    with _catalogue(farm).read() as connection:
        for each in chosen:
            for job in listing(connection, each, states, only_warned=warned):
                if as_json:
                    click.echo(msgspec.json.encode(job).decode())
                    continue
                show_changes([Change(job.project, job.version, job.target, job.state, job.note)])
                for warning in job.warnings:
                    say(f"{'':9} warning ({warning['kind']}): {warning['message']}", err=False)


@click.command()
@click.argument("folder", type=Path)
@with_farm()
@with_settings(TARGET)
def export(farm: "FarmConfig", settings: Settings, folder: Path) -> None:
    """Write the index as static files, or update them.

    \b
    Example:
      builder farm export /var/www/wheels --target bookworm-armv7l
    """
    from builder.farm.db.catalogue import target_serials
    from builder.farm.db.database import Database
    from builder.farm.store.files import open_store
    from builder.farm.web.export import export as export_target
    from builder.farm.worker.old_wheels import judge
    from builder.targets.definition import load_target

    database = Database.open(farm, create=False)
    store = open_store(farm, database, claim=False)
    with database.read() as connection:
        targets = known = list(target_serials(connection))
    if is_given("target"):
        targets = [load_target(name).name for name in settings.target]
    for target in sorted(set(targets) - set(known)):
        raise UsageError(
            f"The farm at {database.address} has nothing for {target}.",
            hint=f"Its targets are {', '.join(known)}.",
        )
    judge(database, store)
    for target in targets:
        count = export_target(database, store, target, folder)
        say(f"Wheels in {folder / target / 'simple'}: {count:,}", err=False)


@click.command()
@click.option(
    "--days", type=click.IntRange(0, 36500), default=90, metavar="N",
    help="Keep what is newer (default: 90).",
)  # fmt: skip
@with_farm()
def prune(farm: "FarmConfig", days: int) -> None:
    """Delete old failed attempts and unused files. Wheels stay.

    \b
    Example:
      builder farm prune --days 30
    """
    from builder.farm.db.database import Database
    from builder.farm.store import retention
    from builder.farm.store.files import open_store

    database = Database.open(farm, create=False)
    attempts, files, size = retention.prune(database, open_store(farm, database), timedelta(days))
    say(
        f"Attempts forgotten: {attempts:,}. Files deleted: {files:,} ({format_size(size)}).",
        err=False,
    )


@click.command()
@click.option("--thorough", is_flag=True, help="Read every file, and check its hash.")
@with_farm()
def check(farm: "FarmConfig", thorough: bool) -> None:
    """Check that the store has every file that the catalogue names.

    \b
    Example:
      builder farm check --thorough
    """
    from builder.farm.db.database import Database
    from builder.farm.store import retention
    from builder.farm.store.files import open_store

    database = Database.open(farm, create=False)
    store = open_store(farm, database, claim=False)
    if problems := list(retention.audit(database, store, thorough=thorough)):
        raise BuilderError(
            "The store does not match the catalogue.",
            lines=problems,
            hint="Restore these files from a backup.",
        )
    say("The store has every file.", err=False)


@click.command()
@click.argument("source", type=Path, required=False)
@click.option("--skip-damaged", is_flag=True, help="Do without files that the old store has lost.")
@with_farm()
def copy(farm: "FarmConfig", source: Path | None, skip_damaged: bool) -> None:
    """Copy a stopped farm to the database and store that the settings name.

    SOURCE is the old farm's folder, by default that of the `dir` setting, or its farm.toml.

    \b
    Example:
      BUILDER_FARM_DATABASE=postgresql://builder@db.example/farm builder farm copy
    """
    from builder.farm.store.copying import copy_farm, find_source

    copied = copy_farm(find_source(source or farm.dir, farm), farm, skip_damaged=skip_damaged)
    for problem in copied.missing:
        say(problem, label="warning:", colour="yellow")
    say(f"Copied and checked {copied.rows:,} rows and {copied.files:,} files.", err=False)


def _catalogue(farm: "FarmConfig") -> "Database":
    """Open the catalogue for a report, which after an upgrade is to know of broken wheels."""
    from builder.farm.db.database import Database
    from builder.farm.store.files import open_store
    from builder.farm.worker import old_wheels

    database = Database.open(farm)
    if old_wheels.are_left(database):
        with suppress(BuilderError):  # a report needs no store otherwise
            store = open_store(farm, database, claim=False)
            old_wheels.judge(database, store, most=old_wheels.WHILE_ONE_WAITS)
    return database


COMMANDS = (status, jobs, export, prune, check, copy)
