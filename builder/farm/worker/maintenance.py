"""Requeue and fail stuck jobs. Every worker does this for the whole farm."""

import logging
from collections.abc import Sequence
from datetime import timedelta

import sqlalchemy as sa

from builder.errors import BuilderError, Cause
from builder.farm.db import heartbeats
from builder.farm.db.database import now
from builder.farm.db.schema import ACTIVE, Kind, State, applications, builds, jobs, releases
from builder.farm.jobstore import JOBS, JobStore, describe
from builder.farm.queue import Executor, QueueEntry
from builder.farm.worker.attempt import Runner

log = logging.getLogger(__name__)

_BATCH = 500
_RETRY_AFTER_FAULTS = timedelta(days=1)


def requeue_orphans(jobstore: JobStore, executor: Executor) -> None:
    """Put the jobs of dead workers back in the queue. DBOS does not notice a death by itself."""
    # Who is busy is read first, so that a worker which starts meanwhile is not taken for dead.
    busy = jobstore.queue.busy_executors()
    with jobstore.database.read() as connection:
        busy.update(connection.scalars(sa.select(jobs.c.slot).where(jobs.c.state == State.RUNNING)))
        dead = busy - {slot.id for slot in heartbeats.alive(connection)}
    if dead:
        executor.recover(dead)
        with jobstore.transaction() as transaction:
            orphaned = (jobs.c.state == State.RUNNING) & jobs.c.slot.in_(dead)
            # The dead may still hold a lock, and waiting would stop this worker's heartbeat.
            for job in transaction.find(orphaned, skip_locked=True):
                if jobstore.queue.has_ended(QueueEntry(job.id, job.turn)):
                    # The dead one had claimed it late, from the worker that held the entry.
                    transaction.enqueue(job, resumed=True)
                else:
                    # The entry stays the same, and so does its place in the queue.
                    update = jobs.update().where(jobs.c.id == job.id)
                    transaction.connection.execute(update, {"state": State.QUEUED, "slot": None})
                log.warning("%s: its worker is lost; queued again", describe(job))


def fail_abandoned(jobstore: JobStore) -> None:
    """Fail the jobs and trees that DBOS has given up, before they take down any more workers."""
    message = "Every worker that took this job was lost before it finished."
    for entry in jobstore.queue.given_up():
        with jobstore.transaction() as transaction:
            same = (jobs.c.id == entry.job_id) & (jobs.c.turn == entry.number)
            for job in transaction.find(same, jobs.c.state.in_(ACTIVE)):
                transaction.fail(job, Cause.HOST, message)
                log.warning("%s: failed: %s: %s", describe(job), Cause.HOST, message)
        jobstore.queue.forget(entry.workflow_id)
    for workflow_id, key in jobstore.queue.given_up_trees().items():
        with jobstore.database.write() as connection:
            problem = "Every worker that tried to resolve it was lost before it finished."
            update = applications.update().where(applications.c.id == key)
            connection.execute(update, {"due": None, "checked": now(), "problem": problem})
        jobstore.queue.forget(workflow_id)


def review_failures(jobstore: JobStore, runner: Runner, targets: Sequence[str]) -> None:
    """Queue the failed jobs whose inputs have changed, and those that an outage defeated."""
    failed = JOBS.where(
        jobs.c.state == State.FAILED, jobs.c.target.in_(targets), releases.c.removed.is_(None)
    )
    last = 0
    while True:
        with jobstore.database.read() as connection:
            query = failed.where(jobs.c.id > last).order_by(jobs.c.id).limit(_BATCH)
            if not (batch := connection.execute(query).all()):
                return
            tried = sa.select(builds.c.job_id, builds.c.inputs_key).where(
                builds.c.job_id.in_([job.id for job in batch]), builds.c.inputs_key.is_not(None)
            )
            keys = {tuple(row) for row in connection.execute(tried)}
        blamed = {job_id for job_id, _ in keys}
        last = batch[-1].id
        for job in batch:
            if job.faults:
                due = job.since < now() - _RETRY_AFTER_FAULTS
            elif job.kind == Kind.BUILD and job.id in blamed:
                try:
                    due = keys.isdisjoint((job.id, key) for key in runner.inputs_keys(job))
                except (BuilderError, OSError) as error:
                    log.warning("%s: cannot tell its inputs: %s", describe(job), error)
                    continue
            else:
                continue
            if due:
                with jobstore.transaction() as transaction:
                    for same in transaction.find(jobs.c.id == job.id, jobs.c.state == State.FAILED):
                        transaction.enqueue(same, faults=0, recheck=True)
                        log.info("%s: failed before, and may now succeed", describe(job))
