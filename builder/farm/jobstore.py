"""Change the state of jobs. A job and its queue entry change in one transaction."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta

import sqlalchemy as sa

from builder.farm.config import FarmConfig
from builder.farm.db.catalogue import note_verdict, published_build
from builder.farm.db.database import Database, Row, now
from builder.farm.db.failures import failure_columns
from builder.farm.db.schema import Kind, Rebuild, Skip, State, jobs, releases
from builder.farm.queue import Queue, QueueEntry, QueueName

JOBS = sa.select(jobs, *releases.c["project", "version", "sdist", "removed"]).join(releases)


@dataclass(frozen=True)
class NewJob:
    """Describe a job that is about to be created."""

    release_id: int
    target: str
    priority: int
    options: Mapping[str, object]
    kind: Kind = Kind.BUILD
    state: State = State.QUEUED
    reason: str = ""
    skip: Skip | None = None
    held: bool = False


@dataclass
class Transaction:
    """Change jobs and their queue entries together, or not at all."""

    connection: sa.Connection
    queue: Queue
    stale: list[QueueEntry] = field(default_factory=list)

    def find(self, *conditions: sa.ColumnElement[bool], skip_locked: bool = False) -> list[Row]:
        """Find jobs, with their releases' names, and lock them until the transaction ends."""
        query = JOBS.where(*conditions).order_by(jobs.c.id)
        query = query.with_for_update(of=jobs, skip_locked=skip_locked)
        return list(self.connection.execute(query))

    def create(self, new: Sequence[NewJob]) -> None:
        """Add jobs to a locked project, and queue those that are not skipped."""
        if not new:
            return
        # A microsecond apart, so that they keep their order.
        start = now() - timedelta(microseconds=len(new))
        rows = [
            vars(job) | {"turn": 1, "since": start + timedelta(microseconds=position)}
            for position, job in enumerate(new)
        ]
        columns = (jobs.c.id, jobs.c.kind, jobs.c.target, jobs.c.state, jobs.c.priority)
        for job in sorted(self.connection.execute(jobs.insert().returning(*columns), rows)):
            if job.state == State.QUEUED:
                queue = QueueName(Kind(job.kind), job.target)
                self.queue.put(self.connection, QueueEntry(job.id, 1), queue, priority=job.priority)

    def enqueue(
        self,
        job: Row,
        *,
        priority: int | None = None,
        delay: float = 0,
        resumed: bool = False,
        **changes: object,
    ) -> None:
        """Queue a job again, under a new entry that makes any earlier one stale."""
        entry = QueueEntry(job.id, job.turn + 1)
        priority = job.priority if priority is None else priority
        self._leave(
            job,
            {"reason": "", "held": False, "since": now() + timedelta(seconds=delay)}
            | {"state": State.QUEUED, "turn": entry.number, "priority": priority}
            | changes,
        )
        queue = QueueName(Kind(job.kind), job.target)
        self.queue.put(
            self.connection, entry, queue, priority=priority, delay=delay, resumed=resumed
        )

    def finish(self, job: Row, state: State, reason: str = "", **changes: object) -> None:
        """Put a job in a final state. A worker that has it will notice, and stop."""
        self._leave(
            job, {"state": state, "reason": reason, "held": False, "since": now()} | changes
        )

    def fail(self, job: Row, cause: str, message: str, *, faults: int = 0) -> None:
        """Fail a job for good. For a verification, that is a verdict on the wheel too."""
        final = {"state": State.FAILED, "held": False, "since": now(), "faults": faults}
        self._leave(job, final | failure_columns(job, cause, message))
        if job.kind == Kind.VERIFY and (original := published_build(self.connection, job)):
            note_verdict(self.connection, job, original.id, Rebuild.FAILED)

    def _leave(self, job: Row, changes: Mapping[str, object]) -> None:
        if job.state == State.QUEUED:
            self.stale.append(QueueEntry(job.id, job.turn))
        update = jobs.update().where(jobs.c.id == job.id)
        self.connection.execute(
            update, {"slot": None, "cause": None, "failure_group": None, "skip": None, **changes}
        )


@dataclass(frozen=True)
class JobStore:
    """Open transactions on the catalogue and the queue."""

    database: Database
    queue: Queue

    @classmethod
    def open(cls, config: FarmConfig) -> "JobStore":
        database = Database.open(config)
        return cls(database, Queue.open(database))

    @contextmanager
    def transaction(self) -> Iterator[Transaction]:
        with self.database.write() as connection:
            transaction = Transaction(connection, self.queue)
            yield transaction
        # Only tidiness: a stale entry that is left in the queue does nothing when it is taken.
        self.queue.drop(transaction.stale)


def describe(job: Row) -> str:
    return f"{job.project} {job.version} for {job.target}"
