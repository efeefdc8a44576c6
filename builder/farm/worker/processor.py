"""Take a job from claim to result. Any part may be repeated, here or on another worker."""

import logging
import random
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import sqlalchemy as sa

from builder.errors import BuilderError, Cancelled, Cause
from builder.farm.config import FarmConfig
from builder.farm.db import heartbeats
from builder.farm.db.catalogue import note_verdict, published_build
from builder.farm.db.database import DatabaseUnavailable, Row, now
from builder.farm.db.failures import failure_columns
from builder.farm.db.releases import lock_project
from builder.farm.db.schema import ACTIVE, Kind, Outcome, Rebuild, State, builds, jobs
from builder.farm.intake import applications
from builder.farm.intake.submit import request_verification
from builder.farm.jobstore import JobStore, Transaction, describe
from builder.farm.queue import QueueEntry
from builder.farm.worker.attempt import AttemptReport, Runner
from builder.farm.worker.publish import StoredWheel, list_wheel, withdraw_alike

log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclass(frozen=True)
class JobProcessor:
    """Claim jobs for one slot, run them, and save their results."""

    jobstore: JobStore
    runner: Runner
    config: FarmConfig
    worker: str
    slot: str
    is_stopping: Callable[[], bool]

    def take(
        self, entry: QueueEntry, cancel: threading.Event, claimed: threading.Event
    ) -> AttemptReport | None:
        """Do a job. Return nothing if it was not this slot's to finish."""
        job = self._commit(lambda transaction: self._claim(transaction, entry))
        if job is None:
            return None
        claimed.set()
        try:
            if job.kind == Kind.VERIFY:
                report = self._verify(job, cancel)
            else:
                report = self._build(job, cancel)
        except Cancelled:
            report = None
        # The signal that stops a worker may have reached the build too.
        if report is None or (report.cause and self.is_stopping()):
            self.requeue(entry)
            return None
        self._commit(lambda transaction: self._save_result(transaction, job, report))
        return report

    def requeue(self, entry: QueueEntry) -> None:
        def change(transaction: Transaction) -> None:
            if job := self._own(transaction, entry):
                transaction.enqueue(job, resumed=job.kind == Kind.BUILD)
                log.info("%s: handed back", describe(job))

        self._commit(change)

    def still_holds(self, entry: QueueEntry) -> bool:
        query = sa.select(jobs.c.id).where(_is_current(entry), jobs.c.slot == self.slot)
        with self.jobstore.database.read() as connection:
            return connection.execute(query).first() is not None

    def _claim(self, transaction: Transaction, entry: QueueEntry) -> Row | None:
        for job in transaction.find(_is_current(entry)):
            update = jobs.update().where(jobs.c.id == job.id)
            transaction.connection.execute(
                update, {"state": State.RUNNING, "slot": self.slot, "since": now()}
            )
            return job
        return None

    def _own(self, transaction: Transaction, entry: QueueEntry) -> Row | None:
        """Find the job, unless an operator or another worker has taken it."""
        found = transaction.find(_is_current(entry))
        return next((job for job in found if job.slot in (self.slot, None)), None)

    def _build(self, job: Row, cancel: threading.Event) -> AttemptReport | None:
        if job.recheck and (earlier := self._failure_with_same_inputs(job)):
            fail = partial(Transaction.fail, cause=earlier.cause, message=earlier.message)
            self._finish_unbuilt(job, f"{earlier.cause}: {earlier.message}", fail)
            return None
        log.info("%s: building", describe(job))
        return self.runner.build(job, cancel)

    def _verify(self, job: Row, cancel: threading.Event) -> AttemptReport | None:
        original = self._commit(lambda transaction: published_build(transaction.connection, job))
        if original is None:
            reason = "the wheel is not listed"
            drop = partial(Transaction.finish, state=State.CANCELLED, reason=reason, faults=0)
            self._finish_unbuilt(job, reason, drop)
            return None
        if self._commit(
            lambda transaction: is_for_others(transaction.connection, original, self.worker)
        ):
            return None
        log.info("%s: rebuilding", describe(job))
        return self.runner.verify(job, original, cancel)

    def _failure_with_same_inputs(self, job: Row) -> Row | None:
        try:
            keys = self.runner.inputs_keys(job)
        except (BuilderError, OSError):
            return None  # the build will meet the same fault, and report it
        query = builds.select().where(builds.c.job_id == job.id, builds.c.inputs_key.in_(keys))
        return self._commit(lambda transaction: transaction.connection.execute(query).first())

    def _finish_unbuilt(
        self, job: Row, reason: str, finish: Callable[[Transaction, Row], None]
    ) -> None:
        def change(transaction: Transaction) -> None:
            if current := self._own(transaction, QueueEntry(job.id, job.turn)):
                finish(transaction, current)
                log.info("%s: not built again: %s", describe(job), reason)

        self._commit(change)

    def _save_result(self, transaction: Transaction, claimed: Row, report: AttemptReport) -> None:
        lock_project(transaction.connection, claimed.project)
        if (job := self._own(transaction, QueueEntry(claimed.id, claimed.turn))) is None:
            return
        row = {name: value for name, value in vars(report).items() if name in builds.c}
        row |= {"job_id": job.id, "worker": self.worker, "finished": now()}
        added = transaction.connection.execute(builds.insert().returning(builds.c.id), row)
        build_id = added.scalar_one()
        if report.broken:
            withdraw_alike(transaction.connection, job, report.broken, report.message)
        if report.cause:
            self._fail(transaction, job, report.cause, report.message)
            return
        if report.wheel:
            result = self._publish(transaction, job, build_id, report.wheel)
        else:
            assert report.original_id
            transaction.finish(job, State.BUILT, faults=0)
            note_verdict(transaction.connection, job, report.original_id, Rebuild(report.outcome))
            result = "reproduced" if report.outcome == Outcome.REPRODUCED else "not reproduced"
        log.info("%s: %s (%.1f s)", describe(job), result, report.seconds)

    def _publish(
        self, transaction: Transaction, job: Row, build_id: int, wheel: StoredWheel
    ) -> str:
        names, withdrawn = list_wheel(transaction.connection, job, build_id, wheel)
        if withdrawn is None:
            transaction.finish(job, State.BUILT, faults=0)
            applications.note_wheel(transaction, job)
            if self._is_sampled(wheel):
                request_verification(transaction, job)
            return f"published {', '.join(names)}"
        note = "the last build made bytes that were withdrawn"
        if published_build(transaction.connection, job):
            transaction.finish(job, State.BUILT, f"{note}: {withdrawn}", faults=0)
        else:
            transaction.finish(job, State.WITHDRAWN, withdrawn, held=True, faults=0)
        return f"{note}; `builder farm restore` lists them"

    def _fail(self, transaction: Transaction, job: Row, cause: Cause, message: str) -> None:
        faults = job.faults + 1 if cause.transient else 0
        if 0 < faults < self.config.max_attempts:
            # Jitter keeps the jobs that failed together from coming back together.
            delay = self.config.back_off(faults) * random.uniform(0.75, 1.25)
            failure: dict[str, Any] = failure_columns(job, cause, message)
            transaction.enqueue(job, delay=delay, resumed=True, faults=faults, **failure)
            log.warning("%s: %s: %s Trying again in %.0f s.", describe(job), cause, message, delay)
        else:
            transaction.fail(job, cause, message, faults=faults)
            log.warning("%s: failed: %s: %s", describe(job), cause, message)

    def _is_sampled(self, wheel: StoredWheel) -> bool:
        return int(str(wheel.columns["sha256"])[:8], 16) < self.config.verify_share * 16**8

    def _commit(self, change: Callable[[Transaction], T]) -> T:
        """Run a transaction, waiting as long as the database is down: it may save a long build."""

        def attempt() -> T:
            with self.jobstore.transaction() as transaction:
                return change(transaction)

        return outlasting_outages(attempt, self.config.heartbeat)


def outlasting_outages(action: Callable[[], T], pause: float) -> T:
    """Repeat an action for as long as it finds the database down."""
    while True:
        try:
            return action()
        except DatabaseUnavailable as error:
            log.warning("%s Waiting for it.", error.message)
            time.sleep(pause)


def is_for_others(connection: sa.Connection, original: Row, worker: str) -> bool:
    """Tell whether `worker` made this build, and another worker could verify it."""
    return original.worker == worker and any(
        slot.worker != worker and not slot.paused and original.target in slot.targets
        for slot in heartbeats.alive(connection)
    )


def _is_current(entry: QueueEntry) -> sa.ColumnElement[bool]:
    return (jobs.c.id == entry.job_id) & (jobs.c.turn == entry.number) & jobs.c.state.in_(ACTIVE)
