"""Run a worker: a process for each slot, which does one job at a time and sends heartbeats."""

import logging
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial

import sqlalchemy as sa

from builder.errors import BuilderError, Cause
from builder.farm.config import FarmConfig
from builder.farm.db import heartbeats, trees
from builder.farm.db.catalogue import published_build
from builder.farm.db.database import Database, DatabaseUnavailable, now
from builder.farm.db.schema import ACTIVE, Kind, State, jobs
from builder.farm.db.schema import applications as tree_table
from builder.farm.intake import applications, watch, watchlist
from builder.farm.intake.deps import DependencyQueuer
from builder.farm.jobstore import JobStore
from builder.farm.processes import Stop, Task
from builder.farm.queue import Executor, Queue, QueueEntry, QueueName
from builder.farm.store.files import StoreUnavailable, open_store
from builder.farm.worker import maintenance, old_wheels
from builder.farm.worker.attempt import AttemptReport, Pipeline, Runner
from builder.farm.worker.capacity import WorkerPlan, plan_worker, shortage
from builder.farm.worker.processor import JobProcessor, is_for_others, outlasting_outages
from builder.farm.worker.shared import FarmWheels
from builder.provenance.files import signer_for
from builder.settings import Settings
from builder.version import __version__

log = logging.getLogger(__name__)

_IDLE = 0.3
_REVIEW_EVERY = 3600
_LONGEST_PAUSE = 300
# DBOS has room again a moment after an entry ends, and says nothing when it finds no work.
_POLL_DELAYS = (0.01, 0.02, 0.04, 0.08, 0.16, 0.32)
# After an outage of the database, every worker looks dead until it has had time to report.
_BEATS_BEFORE_JUDGING = 3

_FIRST_IN_QUEUE = (
    sa.select(jobs.c.release_id, jobs.c.target, jobs.c.priority, jobs.c.since)
    .where(jobs.c.state == State.QUEUED, jobs.c.since <= sa.bindparam("now"))
    .where(jobs.c.kind == sa.bindparam("kind"), jobs.c.target == sa.bindparam("target"))
    .order_by(jobs.c.priority.desc(), jobs.c.since)
    .limit(1)
)


@dataclass
class _Work:
    entry: QueueEntry
    claimed: threading.Event = field(default_factory=threading.Event)
    cancel: threading.Event = field(default_factory=threading.Event)


class Slot:
    """Take jobs one at a time, and do a worker's regular chores."""

    def __init__(
        self, config: FarmConfig, plan: WorkerPlan, pipeline: Pipeline, stop: Stop
    ) -> None:
        self._config, self._plan, self._stop = config, plan, stop
        self._id = f"{plan.name}/{os.urandom(6).hex()}"
        self._database = database = Database(config)
        self._jobstore = JobStore(database, Queue(database))
        store = open_store(config, database)
        self._runner = Runner(plan.settings, store, FarmWheels(database, store), pipeline)
        self._processor = JobProcessor(
            self._jobstore, self._runner, config, plan.name, self._id, lambda: stop.requested
        )
        self._deps = DependencyQueuer(self._jobstore, config)
        self._resolving = threading.Lock()
        self._queues = [QueueName(kind, target) for target in plan.targets for kind in Kind]
        self._changed = threading.Condition()
        self._work: _Work | None = None
        self._taken = 0
        self._paused = ""
        self._host_faults = 0
        self._back_off = ("", 0.0)
        self._steady_beats = 0
        self._reviewed = threading.Event()
        self._closing = threading.Event()

    def run(self, *, drain: bool, reviews: bool) -> None:
        """Work until told to stop or, with `drain`, until its targets have nothing left to do."""
        queues = [*self._queues, *(QueueName(None, target) for target in self._plan.targets)]
        self._jobstore.queue.declare(queues)
        self._update_pause()
        self._report()
        self._executor = Executor(
            self._database,
            self._id,
            queues,
            on_entry=self._on_entry,
            on_tree=self._on_tree,
            on_schedule=self._watch,
        )
        watchlist.apply_schedules(self._jobstore, self._config.schedule)
        heart = self._repeat(self._beat, self._config.heartbeat)
        self._repeat(self._ask_for_a_tree, _IDLE)
        if reviews:
            self._repeat(self._review, _REVIEW_EVERY)
        else:
            self._reviewed.set()
        while self._wait_until_free():
            try:
                if not self._find_work():
                    if drain and self._is_drained():
                        break
                    time.sleep(_IDLE)
            except DatabaseUnavailable:
                time.sleep(self._config.heartbeat)  # the heartbeat reports it
        self._closing.set()
        self._wait_until_free()
        heart.join()
        self._executor.stop()
        with suppress(DatabaseUnavailable):
            heartbeats.deregister(self._database, self._id)

    def _wait_until_free(self) -> bool:
        """Wait for the current job to end, and return whether to take another."""
        with self._changed:
            while self._work:
                if self._stop.urgent:
                    self._work.cancel.set()
                self._changed.wait(_IDLE)
        return not self._stop.requested

    def _update_pause(self) -> None:
        reason, until = self._back_off
        if reason and time.monotonic() >= until:
            # Cut off from the store, it would take a job only to lose the build again.
            reason = self._store_problem()
            self._back_off = (reason, time.monotonic() + self._config.heartbeat)
        paused = reason or shortage(self._config, self._plan.settings)
        if paused and paused != self._paused:
            log.warning("This worker takes no jobs for now: %s", paused)
        self._paused = paused

    def _store_problem(self) -> str:
        try:
            self._runner.store.owner()
        except StoreUnavailable:
            return "the store does not answer"
        return ""

    def _find_work(self) -> bool:
        self._update_pause()
        if self._paused:
            return False
        taken = self._taken
        for queue in self._ready_queues():
            for seconds in _POLL_DELAYS:
                with self._changed:
                    self._executor.ask(queue)
                    if self._changed.wait_for(lambda: self._taken != taken, seconds):
                        return True
        return False

    def _ready_queues(self) -> list[QueueName]:
        """List the queues that have a job for this worker, the most urgent first."""
        ready = []
        with self._database.read() as connection:
            for queue in self._queues:
                job = connection.execute(_FIRST_IN_QUEUE, {"now": now(), **queue._asdict()}).first()
                if job and queue.kind == Kind.VERIFY:
                    original = published_build(connection, job)
                    if original and is_for_others(connection, original, self._plan.name):
                        continue
                if job:
                    ready.append((-job.priority, job.since, queue))
        return [queue for *_, queue in sorted(ready)]

    def _is_drained(self) -> bool:
        if not self._reviewed.is_set():
            return False
        targets = self._plan.targets
        # One statement, as a job that ends can leave an application due, and that one more jobs.
        left = sa.exists().where(jobs.c.state.in_(ACTIVE), jobs.c.target.in_(targets))
        # Nobody asked for a page's tree, so an outage that holds it up is not waited out.
        is_awaited = ~tree_table.c.automatic | (tree_table.c.faults == 0)
        left_to_resolve = sa.exists().where(trees.is_due(targets), is_awaited)
        with self._database.read() as connection:
            return not connection.scalar(sa.select(left | left_to_resolve))

    def _on_entry(self, entry: QueueEntry) -> None:
        work = _Work(entry)
        with self._changed:
            # The answer to an earlier request can come late.
            if wanted := not (self._work or self._stop.requested or self._closing.is_set()):
                self._work = work
                self._taken += 1
                self._changed.notify_all()
        if not wanted:
            self._processor.requeue(entry)
            return
        try:
            if report := self._processor.take(entry, work.cancel, work.claimed):
                self._pause_if_faulty(report)
        finally:
            with self._changed:
                self._work = None
                self._changed.notify_all()

    def _ask_for_a_tree(self) -> None:
        """Resolve trees beside the builds, so that a long build does not hold up a page."""
        if self._paused or self._resolving.locked() or self._stop.requested:
            return
        due = sa.select(tree_table.c.target).where(trees.is_due(self._plan.targets))
        with suppress(DatabaseUnavailable), self._database.read() as connection:
            for target in connection.scalars(due.where(tree_table.c.due <= now()).distinct()):
                self._executor.ask(QueueName(None, target))

    def _on_tree(self, key: str) -> None:
        with self._resolving:
            take = partial(self._deps.take, key, self._plan.settings)
            outlasting_outages(take, self._config.heartbeat)

    def _pause_if_faulty(self, report: AttemptReport) -> None:
        """Pause after a fault of this host, which would otherwise use up every job's attempts."""
        self._host_faults = self._host_faults + 1 if report.cause == Cause.HOST else 0
        if self._host_faults:
            seconds = min(self._config.back_off(self._host_faults), _LONGEST_PAUSE)
            self._back_off = (
                f"it pauses after a fault: {report.message}",
                time.monotonic() + seconds,
            )

    def _watch(self, schedule: str, due: datetime) -> None:
        try:
            watch.check_due(self._jobstore, self._config, self._plan.settings, schedule, due)
        except BuilderError as error:
            log.warning("Cannot check the watched projects: %s", error.message)
        except OSError as error:
            log.warning("Cannot check the watched projects: %s", error)

    def _report(self) -> None:
        facts = {
            "id": self._id,
            "worker": self._plan.name,
            "version": __version__,
            "targets": self._plan.targets,
            "cores": self._plan.settings.job_count,
            "memory": int(self._plan.settings.memory or 0),
            "paused": "it is stopping" if self._stop.requested else self._paused,
        }
        heartbeats.report(self._database, facts, valid_for=self._config.worker_timeout)
        if self._config.heartbeat_file:
            try:
                self._config.heartbeat_file.touch()
            except OSError as error:
                log.warning("Cannot touch the `heartbeat-file`: %s", error)

    def _beat(self) -> None:
        steady, self._steady_beats = self._steady_beats, 0
        self._report()
        self._steady_beats = steady + 1
        work = self._work
        if work and work.claimed.is_set() and not self._processor.still_holds(work.entry):
            work.cancel.set()
        if steady >= _BEATS_BEFORE_JUDGING:
            maintenance.requeue_orphans(self._jobstore, self._executor)
            maintenance.fail_abandoned(self._jobstore)

    def _review(self) -> None:
        try:
            maintenance.review_failures(self._jobstore, self._runner, self._plan.targets)
            old_wheels.judge(self._database, self._runner.store)
            with self._database.read() as connection:
                stale_pages = applications.find_stale_pages(connection)
            with self._jobstore.transaction() as transaction:
                applications.refresh(transaction, stale_pages)
        finally:
            self._reviewed.set()
        self._jobstore.queue.forget_finished(now() - timedelta(seconds=_REVIEW_EVERY))

    def _repeat(self, chore: Callable[[], None], interval: float) -> threading.Thread:
        def loop() -> None:
            while not self._closing.is_set():
                try:
                    chore()
                except BuilderError as error:
                    log.warning("%s", error.message)
                except Exception:
                    log.exception("A fault in builder itself.")
                self._closing.wait(interval)

        thread = threading.Thread(target=loop, daemon=True)
        thread.start()
        return thread


def worker_tasks(config: FarmConfig, settings: Settings, *, drain: bool) -> list[Task]:
    signer_for(settings)  # A key that cannot sign would fail every job.
    plan = plan_worker(config, settings)
    JobStore.open(config).database.close()  # migrates once, before the slots start
    log.info("Worker %s takes %d at a time of: %s", plan.name, plan.slots, " ".join(plan.targets))

    def run_slot(number: int, stop: Stop) -> None:
        Slot(config, plan, Pipeline(), stop).run(drain=drain, reviews=number == 0)

    return [partial(run_slot, number) for number in range(plan.slots)]
