"""Record which projects are watched, by what rule and on what schedule."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime

import sqlalchemy as sa

from builder.farm.config import FarmConfig
from builder.farm.db.database import Row, Select, insert
from builder.farm.db.releases import add_targets
from builder.farm.db.schema import applications, watches
from builder.farm.intake.upstream import Upstream
from builder.farm.jobstore import JobStore
from builder.settings import Settings
from builder.targets.definition import load_target

_UNLISTED = -1


@dataclass(frozen=True)
class Rule:
    """Say which releases of a project to build. With neither `latest` nor `since`, all."""

    targets: Sequence[str]
    latest: int | None = None
    since: datetime | None = None
    always: bool = False
    priority: int = 0
    options: Mapping[str, object] = field(default_factory=dict)
    schedule: str = ""
    deps: bool = False


def follow(
    jobstore: JobStore,
    settings: Settings,
    projects: Iterable[str],
    rule: Rule,
    default_schedule: str,
) -> None:
    """Watch these projects by this rule, in place of any earlier one."""
    with Upstream.open(settings):
        pass  # a malformed index URL is refused now, and not at every check
    values = asdict(rule) | {"automatic": False, "seen": None, "checked": None}
    with jobstore.database.write() as connection:
        add_targets(connection, rule.targets)
        for project in projects:
            statement = insert(connection, watches).values(project=project, **values)
            connection.execute(
                statement.on_conflict_do_update(index_elements=["project"], set_=values)
            )
    apply_schedules(jobstore, default_schedule)


def unfollow(jobstore: JobStore, project: str, *, only_with_deps: bool = False) -> bool:
    delete = watches.delete().where(watches.c.project == project)
    with jobstore.database.write() as connection:
        deleted = connection.execute(delete.where(watches.c.deps) if only_with_deps else delete)
        return bool(deleted.rowcount)


def apply_schedules(jobstore: JobStore, default: str) -> None:
    with jobstore.database.read() as connection:
        lines = sa.union(sa.select(watches.c.schedule), sa.select(applications.c.schedule))
        own = set(filter(None, connection.scalars(lines)))
    jobstore.queue.set_schedules(own, default)


def named_query() -> Select:
    """Select the watches that an operator set."""
    return watches.select().where(~watches.c.automatic).order_by(watches.c.project)


def describe_rule(watch: Row) -> str:
    which = f"the latest {watch.latest}" if watch.latest else "all releases"
    which += f" since {watch.since:%F}" if watch.since else ""
    which += " with dependencies" if watch.deps else ""
    return f"{which} for {', '.join(watch.targets)}"


def failing_query() -> Select:
    # Written out, as SQLite uses a partial index only for the very same condition.
    return watches.select().where(sa.text("problem <> ''")).order_by(watches.c.project)


def follow_index(jobstore: JobStore, config: FarmConfig, settings: Settings) -> None:
    """Watch every project on the index's front page, and note the serial of each."""
    with Upstream.open(settings) as upstream:
        serials = upstream.projects()
    targets = [load_target(name).name for name in settings.target]
    # What an operator asks for goes first.
    rule = asdict(Rule(targets, latest=config.follow_latest or None, priority=-1))
    with jobstore.database.write() as connection:
        known = dict(connection.execute(sa.select(watches.c.project, watches.c.serial)).all())
        other_rule = watches.c.latest.is_distinct_from(rule["latest"]) | (
            sa.cast(watches.c.targets, sa.Text) != json.dumps(targets)
        )
        outdated = watches.update().where(watches.c.automatic, other_rule)
        connection.execute(outdated, rule | {"seen": None, "checked_serial": None})
        if new := [name for name in serials if name not in known]:
            rows = [rule | {"project": n, "serial": serials[n], "automatic": True} for n in new]
            connection.execute(insert(connection, watches).on_conflict_do_nothing(), rows)
        # A project that has left the front page is checked once more, and found removed.
        latest = {name: serials.get(name, _UNLISTED) for name in known}
        if moved := [{"name": n, "serial": s} for n, s in latest.items() if s != known[n]]:
            connection.execute(
                watches.update().where(watches.c.project == sa.bindparam("name")), moved
            )
