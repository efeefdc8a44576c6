"""Count jobs, wheels and workers, for `farm status`, the pages and the metrics."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from builder.farm.db import heartbeats
from builder.farm.db.catalogue import IS_BUILD_ATTEMPT, IS_COUNTED
from builder.farm.db.database import Row, Select
from builder.farm.db.schema import (
    ACTIVE,
    Kind,
    Rebuild,
    State,
    builds,
    files,
    jobs,
    releases,
    watches,
)
from builder.farm.jobstore import JOBS, describe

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
    """Hold the farm's figures. Each is defined here, and `joblist` lists what it counts."""

    jobs: dict[str, int]
    """Build jobs in each state. A verification is never one of them."""
    targets: dict[str, dict[str, int]]
    """The same for each target."""
    failures: dict[str, int]
    """Failed build jobs, by cause."""
    causes: dict[str, int]
    """Failed attempts to build that are on record, by cause."""
    files: int
    """Wheels on the index."""
    size: int
    warned: int
    """Those wheels that have a warning."""
    verifications: dict[str, int]
    """Those wheels whose verdict is `reproduced` or `differs`; and `pending` verification jobs."""
    failed_rebuilds: int
    """Those wheels that were not compared, as the rebuild failed."""
    watches: int
    failing_watches: int


def totals(connection: sa.Connection) -> Totals:
    """Count everything. This reads every job, build and file."""
    overall = dict.fromkeys(map(str, State), 0)
    by_target: dict[str, dict[str, int]] = {}
    failures, pending = Counter[str](), 0
    keys = jobs.c["kind", "state", "target", "cause"]
    counted = _counted(*keys).where(jobs.c.state != State.RUNNING)
    state_now = heartbeats.true_state(connection)
    running = sa.select(jobs.c.kind, state_now, jobs.c.target, jobs.c.cause, sa.literal(1))
    for kind, state, target, cause, count in (
        *connection.execute(counted),
        *connection.execute(running.where(jobs.c.state == State.RUNNING)),
    ):
        if kind == Kind.BUILD:
            overall[state] += count
            by_target.setdefault(target, dict.fromkeys(overall, 0))[state] += count
            if state == State.FAILED:
                failures[cause] += count
        elif state in ACTIVE:
            pending += count
    failed = _counted(builds.c.cause).where(builds.c.cause.is_not(None), IS_BUILD_ATTEMPT)
    causes = Counter[str](dict(connection.execute(failed).all()))
    listed = _counted(files.c.verdict).add_columns(sa.func.sum(files.c.size).label("size"))
    listed = listed.add_columns(sa.func.count().filter(files.c.warned).label("warned"))
    wheels = connection.execute(listed.join_from(files, releases).where(IS_COUNTED)).all()
    verdicts = Counter({verdict: count for verdict, count, *_ in wheels})
    watched = sa.select(sa.func.count(), sa.func.count(sa.func.nullif(watches.c.problem, "")))
    watch_count, failing = connection.execute(watched).one()
    return Totals(
        jobs=overall,
        targets=dict(sorted(by_target.items())),
        failures=dict(failures.most_common()),
        causes=dict(causes.most_common()),
        files=verdicts.total(),
        size=sum(int(row.size) for row in wheels),
        warned=sum(row.warned for row in wheels),
        verifications={
            "pending": pending,
            "reproduced": verdicts[Rebuild.REPRODUCED],
            "differs": verdicts[Rebuild.DIFFERS],
        },
        failed_rebuilds=verdicts[Rebuild.FAILED],
        watches=watch_count,
        failing_watches=failing,
    )


def workers(connection: sa.Connection) -> list[Worker]:
    """List the workers that are alive, and those that were lost in the last day."""
    running = {job.slot: job for job in running_jobs(connection)}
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


def running_jobs(connection: sa.Connection) -> Sequence[Row]:
    query = JOBS.where(jobs.c.state == State.RUNNING).order_by(jobs.c.since)
    return connection.execute(query.where(heartbeats.true_state(connection) == State.RUNNING)).all()


def history(connection: sa.Connection, since: datetime, step: int) -> Sequence[Row]:
    """Count builds by `period`, `outcome` and `cause`. A period is a Unix time over `step`."""
    seconds = sa.cast(sa.extract("epoch", builds.c.finished), sa.BigInteger)
    recent = sa.select((seconds // step).label("period"), builds.c.outcome, builds.c.cause)
    rows = recent.where(builds.c.finished >= since, IS_BUILD_ATTEMPT).subquery()
    query = sa.select(rows, sa.func.count().label("builds")).group_by(*rows.c)
    return connection.execute(query).all()


def _counted(*columns: sa.ColumnElement[Any]) -> Select:
    return sa.select(*columns, sa.func.count()).group_by(*columns)
