"""Count jobs, wheels and workers, for `farm status`, the pages and the metrics."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime

import msgspec
import sqlalchemy as sa

from builder.farm import heartbeats
from builder.farm.catalogue import IS_LISTED
from builder.farm.database import Row
from builder.farm.jobstore import JOBS, describe
from builder.farm.schema import ACTIVE, Kind, Outcome, State, builds, files, jobs, releases, watches

CONDITIONS = ("busy", "idle", "paused", "lost")


class Worker(msgspec.Struct):
    name: str
    alive: bool
    version: str
    targets: list[str]
    slots: int
    cores: int
    memory: int
    started: datetime
    paused: str
    jobs: list[str]

    @property
    def condition(self) -> str:
        if not self.alive:
            return "lost"
        return "busy" if self.jobs else "paused" if self.paused else "idle"


class Totals(msgspec.Struct):
    jobs: dict[str, int]
    """Build jobs in each state."""
    targets: dict[str, dict[str, int]]
    """The same for each target."""
    verifications: dict[str, int]
    causes: dict[str, int]
    """Failed attempts."""
    files: int
    size: int
    watches: int
    failing_watches: int


def totals(connection: sa.Connection) -> Totals:
    """Count everything. This reads every job and build, so a server keeps the answer a while."""
    overall = dict.fromkeys(map(str, State), 0)
    by_target: dict[str, dict[str, int]] = {}
    verifications = Counter(dict.fromkeys(("pending", "reproduced", "differs"), 0))
    groups = (jobs.c.state, jobs.c.kind, jobs.c.target)
    for state, kind, target, count in _counted(connection, *groups):
        if kind == Kind.BUILD:
            overall[state] += count
            by_target.setdefault(target, dict.fromkeys(overall, 0))[state] = count
        elif state in ACTIVE:
            verifications["pending"] += count
    causes = Counter[str]()
    for outcome, cause, count in _counted(connection, builds.c.outcome, builds.c.cause):
        if cause:
            causes[cause] += count
        elif outcome != Outcome.BUILT:
            verifications[outcome] += count
    listed = sa.select(sa.func.count(), sa.func.sum(files.c.size)).select_from(files.join(releases))
    listed = listed.where(IS_LISTED)
    file_count, size = connection.execute(listed).one()
    watched = sa.select(sa.func.count(), sa.func.count(sa.func.nullif(watches.c.problem, "")))
    watch_count, failing = connection.execute(watched).one()
    return Totals(
        jobs=overall,
        targets=dict(sorted(by_target.items())),
        verifications=dict(verifications),
        causes=dict(causes.most_common()),
        files=file_count,
        size=int(size or 0),
        watches=watch_count,
        failing_watches=failing,
    )


def workers(connection: sa.Connection) -> list[Worker]:
    """List the workers that are alive, and those that were lost in the last day."""
    running = {job.slot: job for job in jobs_in(connection, State.RUNNING, limit=None)}
    by_name: dict[str, list[Row]] = {}
    for slot in heartbeats.recent(connection):
        by_name.setdefault(slot.worker, []).append(slot)
    found = []
    for name, known in by_name.items():
        slots = [slot for slot in known if slot.alive] or known[-1:]
        held = [running[slot.id] for slot in slots if slot.id in running]
        found.append(
            Worker(
                name=name,
                alive=bool(slots[0].alive),
                version=slots[0].version,
                targets=slots[0].targets,
                slots=len(slots),
                cores=sum(slot.cores for slot in slots),
                memory=sum(slot.memory for slot in slots),
                started=slots[0].started,
                paused=slots[0].paused if all(slot.paused for slot in slots) else "",
                jobs=list(map(describe, held)),
            )
        )
    return sorted(found, key=lambda worker: not worker.alive)


def jobs_in(connection: sa.Connection, state: State, *, limit: int | None) -> Sequence[Row]:
    """List the jobs in a state, in the order in which workers would take them."""
    query = JOBS.where(jobs.c.state == state).order_by(jobs.c.priority.desc(), jobs.c.since)
    return connection.execute(query.limit(limit)).all()


def history(connection: sa.Connection, since: datetime, step: int) -> Sequence[Row]:
    """Count builds by `period`, `outcome` and `cause`. A period is a Unix time over `step`."""
    seconds = sa.cast(sa.extract("epoch", builds.c.finished), sa.BigInteger)
    recent = sa.select((seconds // step).label("period"), builds.c.outcome, builds.c.cause)
    rows = recent.where(builds.c.finished >= since, builds.c.original_id.is_(None)).subquery()
    query = sa.select(rows, sa.func.count().label("builds")).group_by(*rows.c)
    return connection.execute(query).all()


def _counted(connection: sa.Connection, *columns: sa.Column[str]) -> Sequence[Row]:
    return connection.execute(sa.select(*columns, sa.func.count()).group_by(*columns)).all()
