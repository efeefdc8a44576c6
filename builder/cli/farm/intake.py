"""Define `add`, `watch` and `unwatch`."""

from datetime import UTC, datetime, time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from builder.cli.farm.shared import PRIORITY, SUBMIT, job_options, show_changes, with_farm
from builder.cli.options import with_settings
from builder.cli.report import say, show_error
from builder.errors import BuilderError, UsageError
from builder.settings import Settings, parse_moment

if TYPE_CHECKING:
    from builder.farm.config import FarmConfig
    from builder.farm.jobstore import JobStore

_files = click.option(
    "-r", "--requirement", "files", type=Path, multiple=True, metavar="FILE",
    help="Also those in this requirements file.",
)  # fmt: skip
_priority = click.option(
    "--priority", type=PRIORITY, default=0, metavar="N", help="Higher goes first (default: 0)."
)


@click.command()
@click.argument("specs", nargs=-1, metavar="SPEC...")
@_files
@_priority
@click.option("--if-needed", is_flag=True, help="Skip releases that publish a fitting wheel.")
@with_farm()
@with_settings(SUBMIT)
def add(
    farm: "FarmConfig",
    settings: Settings,
    specs: tuple[str, ...],
    files: tuple[Path, ...],
    priority: int,
    if_needed: bool,
) -> int:
    """Queue releases.

    Flags that shape a build are kept with its job, and outrank the worker's settings.

    \b
    Examples:
      builder farm add markupsafe==3.0.2 --target trixie-aarch64 --priority 10
      builder farm add -r requirements.txt --if-needed
    """
    from builder.farm import intake
    from builder.farm.jobstore import JobStore

    if not (specs or files):
        raise UsageError("Nothing to add.", hint="Name a release, or a file with -r.")
    terms = intake.JobOptions(priority, job_options(settings), if_needed)
    status = 0
    for result in intake.add(JobStore.open(farm), settings, specs, files, terms):
        if isinstance(result, BuilderError):
            status = max(status, show_error(result))
        else:
            show_changes([result])
    return status


@click.command()
@click.argument("projects", nargs=-1, metavar="[PROJECT]...")
@_files
@click.option(
    "--latest",
    type=click.IntRange(1, 10**6),
    metavar="N",
    help="The latest N releases (default: 1).",
)
@click.option("--since", metavar="DATE", help="Releases uploaded on that day or later.")
@click.option("--all", "everything", is_flag=True, help="Every release.")
@click.option("--always", is_flag=True, help="Build releases that publish a fitting wheel too.")
@click.option(
    "--schedule", default="", metavar="CRON", help="Check these at other times than the farm's."
)
@click.option("--now", is_flag=True, help="Check every watched project now.")
@_priority
@with_farm()
@with_settings(SUBMIT)
def watch(
    farm: "FarmConfig",
    settings: Settings,
    projects: tuple[str, ...],
    files: tuple[Path, ...],
    latest: int | None,
    since: str | None,
    everything: bool,
    always: bool,
    schedule: str,
    now: bool,
    priority: int,
) -> int:
    """Follow projects; with none, list those that are followed.

    They are checked at once, and from then on by the workers, on the farm's schedule.

    \b
    Examples:
      builder farm watch pyyaml cffi --latest 3
      builder farm watch -r projects.txt --since 2025-01-01 --schedule '0 * * * *'
    """
    from builder.farm import intake, watchlist
    from builder.farm.config import check_schedule
    from builder.farm.jobstore import JobStore
    from builder.farm.watch import check
    from builder.targets.definition import load_target

    if everything and (latest or since):
        raise UsageError("--all cannot be combined with --latest or --since.")
    if schedule:
        check_schedule(schedule, "--schedule")
    names = intake.read_names(projects, files)
    rule = watchlist.Rule(
        targets=list(dict.fromkeys(load_target(name).name for name in settings.target)),
        latest=latest or (None if everything or since else 1),
        since=_start_of(since) if since else None,
        always=always,
        priority=priority,
        options=job_options(settings),
        schedule=" ".join(schedule.split()),
    )
    jobstore = JobStore.open(farm)
    if not (names or now):
        _show_watches(jobstore, farm)
        return 0
    watchlist.follow(jobstore, settings, names, rule, farm.schedule)
    show_changes(check(jobstore, farm, settings, projects=None if now else names))
    if names:
        count = names[0] if len(names) == 1 else f"{len(names)} projects"
        say(f"Workers will check {count} on the schedule {rule.schedule or farm.schedule}.")
    return 0


@click.command()
@click.argument("projects", nargs=-1, required=True, metavar="PROJECT...")
@with_farm()
def unwatch(farm: "FarmConfig", projects: tuple[str, ...]) -> None:
    """Stop following projects. Their jobs and wheels stay.

    \b
    Example:
      builder farm unwatch pyyaml
    """
    from builder.farm import intake, watchlist
    from builder.farm.jobstore import JobStore

    names, jobstore = intake.read_names(projects, ()), JobStore.open(farm)
    if unknown := [name for name in names if not watchlist.unfollow(jobstore, name)]:
        raise BuilderError(f"Not watched: {', '.join(unknown)}.", hint="See `builder farm watch`.")


def _start_of(date: str) -> datetime:
    moment = parse_moment(date, "--since")
    # A bare date is read as the last instant of its day.
    return datetime.combine(moment, time.min, UTC) if moment.time() == time.max else moment


def _show_watches(jobstore: "JobStore", farm: "FarmConfig") -> None:
    from builder.farm.watchlist import named

    with jobstore.database.read() as connection:
        watches = named(connection)
    for each in watches:
        which = f"the latest {each.latest}" if each.latest else "all releases"
        since = f" since {each.since:%F}" if each.since else ""
        checked = f"checked {each.checked:%F %T} UTC" if each.checked else "not checked yet"
        rule = f"{which}{since} for {', '.join(each.targets)}, at {each.schedule or farm.schedule}"
        say(f"{rule}; {checked}. {each.problem}".strip(), label=f"{each.project}:", err=False)
    if farm.follow_index:
        say("The whole index is followed.", err=False)
    elif not watches:
        say("No project is watched. Name one: builder farm watch markupsafe")


COMMANDS = (add, watch, unwatch)
