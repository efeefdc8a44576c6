"""Define `add`, `watch` and `unwatch`."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from builder.cli.farm.shared import (
    JOB,
    PARTS,
    PRIORITY,
    SUBMIT,
    job_options,
    show_changes,
    with_farm,
)
from builder.cli.options import TARGET, SectionedCommand, refuse_flags, with_settings
from builder.cli.report import say, show_error
from builder.errors import BuilderError, UsageError
from builder.events import Warned
from builder.settings import Settings, parse_moment

if TYPE_CHECKING:
    from builder.farm.config import FarmConfig
    from builder.farm.db.database import Row
    from builder.farm.intake.add import News
    from builder.farm.jobstore import JobStore

_files = click.option(
    "-r", "--requirement", "files", type=Path, multiple=True, metavar="FILE",
    help="Also those in this requirements file or lock file.",
)  # fmt: skip
_deps = click.option(
    "--deps", "with_deps", is_flag=True,
    help="Build whatever in their run-time tree has no sound published wheel.",
)  # fmt: skip
_priority = click.option(
    "--priority", type=PRIORITY, default=0, metavar="N", help="Higher goes first (default: 0)."
)


@click.command(cls=SectionedCommand)
@click.argument("specs", nargs=-1, metavar="SPEC...")
@_files
@_deps
@_priority
@click.option("--if-needed", is_flag=True, help="Skip releases that publish a fitting wheel.")
@with_farm()
@with_settings(SUBMIT | PARTS)
def add(
    farm: "FarmConfig",
    settings: Settings,
    specs: tuple[str, ...],
    files: tuple[Path, ...],
    with_deps: bool,
    priority: int,
    if_needed: bool,
) -> int:
    """Queue releases.

    Flags that shape a build are kept with its job, and outrank the worker's settings.

    \b
    Examples:
      builder farm add markupsafe==3.0.2 --target trixie-aarch64 --priority 10
      builder farm add -r requirements.txt --if-needed
      builder farm add --deps -r uv.lock
    """
    from builder.farm.intake import add as intake
    from builder.farm.jobstore import JobStore

    if not (specs or files):
        raise UsageError("Nothing to add.", hint="Name a release, or a file with -r.")
    if with_deps:
        refuse_flags(["if_needed"], "with --deps, which builds only what is needed")
        return _add_application(farm, settings, specs, files, priority, job_options(settings), None)
    terms = intake.JobOptions(priority, job_options(settings), if_needed)
    return _show(intake.add(JobStore.open(farm), settings, specs, files, terms))


@click.command(cls=SectionedCommand)
@click.argument("projects", nargs=-1, metavar="[PROJECT]...")
@_files
@_deps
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
@with_settings(SUBMIT | PARTS)
def watch(
    farm: "FarmConfig",
    settings: Settings,
    projects: tuple[str, ...],
    files: tuple[Path, ...],
    with_deps: bool,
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
      builder farm watch --deps 'octoprint>=1.10'
    """
    from builder.farm.config import check_schedule
    from builder.farm.intake import add as intake
    from builder.farm.intake import watchlist
    from builder.farm.intake.deps import DependencyQueuer
    from builder.farm.intake.watch import check
    from builder.farm.jobstore import JobStore
    from builder.targets.definition import load_target

    if everything and (latest or since):
        raise UsageError("--all cannot be combined with --latest or --since.")
    if schedule:
        check_schedule(schedule, "--schedule")
    if with_deps and not (projects or files):
        raise UsageError("--deps needs something to watch.", hint="Name a spec, or a file with -r.")
    if not (projects or files):
        rule_flags = ["latest", "since", "everything", "always", "schedule", "priority", "target"]
        # With --now, the other settings say how this process checks.
        refuse_flags([*rule_flags, *PARTS, *(() if now else JOB)], "with nothing to watch")
    # An application is followed as pip resolves it. A rule asks for more releases than that one.
    has_rule = not with_deps or latest or since or everything or always
    names = intake.read_names(projects, files, settings) if has_rule else []
    rule = watchlist.Rule(
        targets=list(dict.fromkeys(load_target(name).name for name in settings.target)),
        latest=latest or (None if everything or since else 1),
        since=_start_of(since) if since else None,
        always=always,
        priority=priority,
        options=job_options(settings),
        schedule=" ".join(schedule.split()),
        deps=with_deps,
    )
    jobstore = JobStore.open(farm)
    if not (names or now or with_deps):
        _show_watches(jobstore, farm)
        return 0
    status = 0
    if with_deps:
        terms = priority, rule.options, rule.schedule
        status = _add_application(farm, settings, projects, files, *terms)
    watchlist.follow(jobstore, settings, names, rule, farm.schedule)
    show_changes(check(jobstore, farm, settings, projects=None if now else names))
    if now:
        # As for a watched project, a check that fails is shown, and is tried again.
        _show(DependencyQueuer(jobstore, farm).check_watched(settings))
    if names or with_deps:
        count = names[0] if len(names) == 1 else f"{len(names)} projects"
        what = "the application" if with_deps else count
        say(f"Workers will check {what} on the schedule {rule.schedule or farm.schedule}.")
    return status


@click.command()
@click.argument("projects", nargs=-1, metavar="[PROJECT]...")
@click.option(
    "-r", "--requirement", "files", type=Path, multiple=True, metavar="FILE",
    help="What was watched or added with this file.",
)  # fmt: skip
@with_farm()
@with_settings(TARGET | PARTS)
def unwatch(
    farm: "FarmConfig", settings: Settings, projects: tuple[str, ...], files: tuple[Path, ...]
) -> None:
    """Stop following projects and applications. Their jobs and wheels stay.

    \b
    Examples:
      builder farm unwatch pyyaml
      builder farm unwatch -r uv.lock
    """
    from builder.farm.intake import add as intake
    from builder.farm.intake import applications, watchlist
    from builder.farm.jobstore import JobStore

    if not (projects or files):
        raise UsageError("Nothing to stop following.", hint="Name a project, or a file with -r.")
    if not files:
        refuse_flags(["target", *PARTS], "without -r: a watch ends for all its targets")
    names = intake.read_names(projects, (), settings)
    jobstore, unknown = JobStore.open(farm), []
    for name in names:
        was_watched = watchlist.unfollow(jobstore, name)
        if not (applications.remove(jobstore.database, name) or was_watched):
            unknown.append(name)
    for path in files:
        was_application = applications.remove(jobstore.database, str(path.resolve()))
        try:
            listed = intake.read_names((), [path], settings)
        except UsageError:
            if not was_application:
                raise
            listed = []
        # What merely is in an application's file may be watched for another reason.
        ended = [watchlist.unfollow(jobstore, n, only_with_deps=was_application) for n in listed]
        if not (was_application or any(ended)):
            unknown.append(str(path))
    if unknown:
        raise BuilderError(f"Not watched: {', '.join(unknown)}.", hint="See `builder farm watch`.")


def _add_application(
    farm: "FarmConfig",
    settings: Settings,
    specs: Sequence[str],
    files: Sequence[Path],
    priority: int,
    options: Mapping[str, object],
    schedule: str | None,
) -> int:
    from builder.farm.intake.deps import DependencyQueuer
    from builder.farm.intake.resolution import read_applications
    from builder.farm.jobstore import JobStore

    read = read_applications(specs, files, settings, priority, options, schedule)
    queuer = DependencyQueuer(JobStore.open(farm), farm)
    status = _show(result for each in read for result in queuer.add(*each))
    say("`builder farm status` says when it is ready, and the page /queue how to install it.")
    return status


def _show(results: Iterable["News"]) -> int:
    """Print each result as it comes, and return the exit status."""
    status = 0
    for result in results:
        if isinstance(result, BuilderError):
            status = max(status, show_error(result))
        elif isinstance(result, Warned):
            say(result.message, label="warning:", colour="yellow")
        else:
            show_changes([result])
    return status


def _start_of(date: str) -> datetime:
    moment = parse_moment(date, "--since")
    # A bare date is read as the last instant of its day.
    return datetime.combine(moment, time.min, UTC) if moment.time() == time.max else moment


def _show_watches(jobstore: "JobStore", farm: "FarmConfig") -> None:
    from builder.farm.db.trees import watched_query
    from builder.farm.intake.watchlist import describe_rule, named_query

    with jobstore.database.read() as connection:
        watches = connection.execute(named_query()).all()
        applications = connection.execute(watched_query()).all()

    def show(name: str, rule: str, row: "Row") -> None:
        checked = f"checked {row.checked:%F %T} UTC" if row.checked else "not checked yet"
        text = f"{rule}, at {row.schedule or farm.schedule}; {checked}. {row.problem}"
        say(text.strip(), label=f"{name}:", err=False)

    for each in watches:
        show(each.project, describe_rule(each), each)
    for each in applications:
        show(each.label, f"the run-time tree for {each.target}", each)
    if farm.follow_index:
        say("The whole index is followed.", err=False)
    elif not (watches or applications):
        say("No project is watched. Name one: builder farm watch markupsafe")


COMMANDS = (add, watch, unwatch)
