"""List, a page at a time, the jobs, wheels and attempts that the farm's figures count.

An index serves one state on one target in order. So each of those is read apart, and they are
merged here: no filter then makes the database read or sort a whole table.
"""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import product
from typing import Any, NamedTuple

import sqlalchemy as sa

from builder.farm.db import heartbeats
from builder.farm.db.catalogue import IS_BUILD_ATTEMPT, IS_COUNTED, JOB_WARNINGS, LAST_ATTEMPT
from builder.farm.db.database import Row, Select
from builder.farm.db.schema import Kind, Outcome, Rebuild, State, builds, files, jobs, releases
from builder.farm.jobstore import JOBS

WARNED = "warned"


class Position(NamedTuple):
    """Place a row in a list that runs from the newest to the oldest."""

    moment: datetime
    id: int


@dataclass(frozen=True)
class Window:
    """Say which part of a list to read."""

    targets: Sequence[str]
    limit: int
    after: Position | None = None


def list_jobs(
    connection: sa.Connection,
    window: Window,
    kind: Kind,
    states: Sequence[str],
    cause: str | None,
    group: str | None,
) -> list[Row]:
    """List jobs, with the id of the last attempt of each as `build_id`."""
    query = _positions(jobs.c.since, jobs.c.id, window).where(jobs.c.kind == kind)
    query = query.where(jobs.c.cause == cause) if cause else query
    query = query.where(jobs.c.failure_group == group) if group else query
    state, wanted = heartbeats.true_state(connection), states or list(State)
    # A lost worker's job is stored as running.
    stored = {*wanted, State.RUNNING} if State.QUEUED in wanted else wanted
    parts = {jobs.c.state: list(stored), jobs.c.target: window.targets}
    found = _each_part(connection, query.where(state.in_(wanted)), parts)
    ids = [row.id for row in _newest(found, window)]
    details = JOBS.add_columns(jobs.c.since.label("moment"), LAST_ATTEMPT.label("build_id"))
    details = details.add_columns(state.label("true_state"), JOB_WARNINGS)
    return _newest(connection.execute(details.where(jobs.c.id.in_(ids))), window)


def list_wheels(connection: sa.Connection, window: Window, verdict: str | None) -> list[Row]:
    """List the wheels on the index, or those that have a verdict or are `WARNED`."""
    query = _positions(files.c.published, files.c.build_id, window).join_from(files, releases)
    query = query.add_columns(*files.c["target", "filename", "size", "verdict", "warnings"])
    query = query.add_columns(*releases.c["project", "version"]).where(IS_COUNTED)
    if verdict == WARNED:
        query = query.where(files.c.warned == sa.true())
        return _newest(_each_part(connection, query, {files.c.target: window.targets}), window)
    verdicts = [verdict] if verdict else list(Rebuild)
    parts = {files.c.verdict: verdicts, files.c.target: window.targets}
    return _newest(_each_part(connection, query, parts), window)


def list_attempts(
    connection: sa.Connection,
    window: Window,
    since: datetime,
    outcome: str | None,
    cause: str | None,
) -> list[Row]:
    """List the attempts to build that ended at `since` or later."""
    query = (
        _positions(builds.c.finished, builds.c.id, window).join_from(builds, jobs).join(releases)
    )
    query = query.add_columns(*builds.c["outcome", "cause", "message"], jobs.c.target)
    query = query.add_columns(*releases.c["project", "version", "removed"])
    query = query.where(builds.c.finished >= since, IS_BUILD_ATTEMPT)
    query = query.where(jobs.c.target.concat("").in_(window.targets))
    query = query.where(builds.c.outcome == Outcome(outcome)) if outcome else query
    return list(connection.execute(query.where(builds.c.cause == cause) if cause else query))


def list_queue(
    connection: sa.Connection, targets: Sequence[str], offset: int, limit: int
) -> list[Row]:
    """List queued jobs in the order in which workers would take them."""

    def in_order(rows: Iterable[Row]) -> list[Row]:
        return sorted(rows, key=lambda job: (-job.priority, job.since, job.id))

    query = sa.select(*jobs.c["id", "priority", "since"]).where(jobs.c.state == State.QUEUED)
    query = query.order_by(jobs.c.priority.desc(), jobs.c.since).limit(offset + limit)
    found = _each_part(connection, query, {jobs.c.kind: list(Kind), jobs.c.target: targets})
    ids = [job.id for job in in_order(found)[offset : offset + limit]]
    return in_order(connection.execute(JOBS.where(jobs.c.id.in_(ids))))


def _positions(moment: sa.Column[Any], key: sa.Column[Any], window: Window) -> Select:
    query = sa.select(moment.label("moment"), key.label("id"))
    if after := window.after:
        query = query.where(moment <= after.moment, (moment < after.moment) | (key < after.id))
    return query.order_by(moment.desc(), key.desc()).limit(window.limit)


def _each_part(
    connection: sa.Connection, query: Select, parts: Mapping[sa.Column[Any], Sequence[str]]
) -> list[Row]:
    """Run a query once for every combination of these columns' values."""
    query = query.where(*(column == sa.bindparam(column.name) for column in parts))
    names = [column.name for column in parts]
    return [
        row
        for values in product(*parts.values())
        for row in connection.execute(query, dict(zip(names, values, strict=True))).all()
    ]


def _newest(rows: Iterable[Row], window: Window) -> list[Row]:
    return heapq.nlargest(window.limit, rows, key=lambda row: (row.moment, row.id))
