"""Queue, delay, schedule and recover work. This is the only module that imports DBOS.

DBOS gives every executor the same concurrency on a queue, and cannot pause one. So a job queue
runs one job at a time on an executor, and is polled only when that executor asks for work.

The names of queues and workflows, and their arguments, are stored: later releases must keep them.
"""

import logging
import os
from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from typing import Any, NamedTuple

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer, EnqueueOptions, error

from builder.farm.db.database import Database, DatabaseUnavailable
from builder.farm.db.schema import Kind

MAX_PRIORITY = 1000
MAX_RECOVERIES = 5

_APPLICATION = "builder-farm"
# Not builder's version: DBOS would leave the jobs of one version to workers of that version.
_VERSION = "1"
_JOB = "job"
_TREE = "tree"
_WATCH = "watch"
_NEVER = 10.0**9
_BATCH = 500
_OPEN = ["DELAYED", "ENQUEUED", "PENDING"]
_GIVEN_UP = ["ERROR", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


class QueueEntry(NamedTuple):
    """Identify one queueing of a job. `number` is the job's `turn` column."""

    job_id: int
    number: int

    @property
    def workflow_id(self) -> str:
        return f"{_JOB}-{self.job_id}-{self.number}"


class QueueName(NamedTuple):
    """Name the queue for one kind of job on one target or, with no kind, for its trees."""

    kind: Kind | None
    target: str

    @property
    def name(self) -> str:
        return f"{self.kind or _TREE}:{self.target}"


class Queue:
    """Add and remove queue entries and schedules."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._client = DBOSClient(
            system_database_engine=database.engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=_APPLICATION,
            retry_connection_errors=False,
            lazy=True,
        )

    @classmethod
    def open(cls, database: Database) -> "Queue":
        """Create DBOS's tables beside the catalogue, or bring them up to date."""
        logging.getLogger("dbos").setLevel(logging.WARNING)
        try:
            with database.explained():
                DBOS.migrate(database.url.render_as_string(hide_password=False))
        except error.DBOSInitializationError as refusal:
            message = f"Cannot prepare the queue's tables: {refusal.message}"
            raise DatabaseUnavailable(message, hint="Try again.") from None
        return cls(database)

    def put(
        self,
        connection: sa.Connection,
        entry: QueueEntry,
        queue: QueueName,
        *,
        priority: int,
        delay: float = 0,
        resumed: bool = False,
    ) -> None:
        """Add an entry in the caller's transaction. A resumed one goes before its equals."""
        # For DBOS, 1 is the most urgent.
        rank = 2 * (MAX_PRIORITY - priority) + (1 if resumed else 2)
        options = _options(_JOB, entry.workflow_id, queue, rank, delay)
        self._client.enqueue_in_transaction(connection, options, *entry)

    def put_tree(
        self, connection: sa.Connection, key: str, target: str, *, is_named: bool, delay: float
    ) -> None:
        """Have an application resolved. Those that an operator named go first."""
        workflow_id = f"{_TREE}-{key}-{os.urandom(6).hex()}"
        options = _options(_TREE, workflow_id, QueueName(None, target), 1 if is_named else 2, delay)
        self._client.enqueue_in_transaction(connection, options, key)

    def drop(self, entries: Collection[QueueEntry]) -> None:
        ids = [entry.workflow_id for entry in entries]
        with self._database.explained():
            for start in range(0, len(ids), _BATCH):
                self._client.cancel_workflows(ids[start : start + _BATCH])

    def declare(self, queues: Iterable[QueueName] = ()) -> None:
        with self._database.explained():
            self._client.register_queue(_WATCH, global_concurrency=1)
            for queue in queues:
                self._client.register_queue(
                    queue.name, worker_concurrency=1, polling_interval_sec=_NEVER
                )

    def set_schedules(self, own: Collection[str], default: str) -> None:
        """Keep a schedule for each cron line that watches have, and one for the other watches."""
        self.declare()
        wanted = {"": default} | {cron: cron for cron in own}
        names = {key: f"{_WATCH} {key}".strip() for key in wanted}
        with self._database.explained():
            self._client.apply_schedules(
                [
                    {
                        "schedule_name": names[key],
                        "workflow_name": _WATCH,
                        "schedule": cron,
                        "context": key,
                        "queue_name": _WATCH,
                    }
                    for key, cron in wanted.items()
                ]
            )
            for schedule in self._client.list_schedules():
                if schedule["schedule_name"] not in names.values():
                    self._client.delete_schedule(schedule["schedule_name"])

    def busy_executors(self) -> set[str]:
        return {str(workflow.executor_id) for workflow in self._list(["PENDING"])}

    def has_ended(self, entry: QueueEntry) -> bool:
        """Tell whether an entry will neither be taken again nor be listed by `given_up`."""
        return not self._list([*_OPEN, *_GIVEN_UP], workflow_ids=[entry.workflow_id])

    def given_up(self) -> list[QueueEntry]:
        """List the entries that raised, or whose workers died too often."""
        ended = self._list(_GIVEN_UP, name=_JOB, limit=100)
        return [QueueEntry(*map(int, workflow.workflow_id.split("-")[1:])) for workflow in ended]

    def given_up_trees(self) -> dict[str, str]:
        """Map the id of each such workflow for a tree to that of its application."""
        ids = [each.workflow_id for each in self._list(_GIVEN_UP, name=_TREE, limit=100)]
        return {each: each.removeprefix(f"{_TREE}-").rpartition("-")[0] for each in ids}

    def forget(self, workflow_id: str) -> None:
        with self._database.explained():
            self._client.delete_workflow(workflow_id)

    def forget_finished(self, before: datetime) -> None:
        """Delete old workflows, which DBOS would keep for ever. The catalogue has their results."""
        for status, name in ((["SUCCESS", "CANCELLED"], None), (_GIVEN_UP, _WATCH)):
            while old := self._list(status, name=name, end_time=before.isoformat(), limit=_BATCH):
                with self._database.explained():
                    self._client.delete_workflows([workflow.workflow_id for workflow in old])

    def _list(self, status: list[str], **filters: Any) -> list[Any]:
        with self._database.explained():
            return self._client.list_workflows(
                status=status, load_input=False, load_output=False, **filters
            )


class Executor:
    """Take entries from the queues, and run schedules. A process can have only one."""

    def __init__(
        self,
        database: Database,
        identity: str,
        queues: Iterable[QueueName],
        *,
        on_entry: Callable[[QueueEntry], None],
        on_tree: Callable[[str], None],
        on_schedule: Callable[[str, datetime], None],
    ) -> None:
        DBOS(
            config={
                "name": _APPLICATION,
                "application_version": _VERSION,
                "executor_id": identity,
                "system_database_url": database.url.render_as_string(hide_password=False),
                "serializer": DBOSPortableJSONSerializer(),
                "sys_db_pool_size": 4,
                "db_engine_kwargs": {"connect_args": dict(database.timeouts)},
                "run_migrations": False,
                "enable_otlp": False,
                "log_level": "ERROR",
                "scheduler_polling_interval_sec": 5,
            }
        )

        @DBOS.workflow(name=_JOB, max_recovery_attempts=MAX_RECOVERIES)
        def job(job_id: int, number: int) -> None:
            DBOS.run_step({"name": _JOB}, on_entry, QueueEntry(job_id, number))

        @DBOS.workflow(name=_TREE, max_recovery_attempts=MAX_RECOVERIES)
        def tree(key: str) -> None:
            DBOS.run_step({"name": _TREE}, on_tree, key)

        @DBOS.workflow(name=_WATCH, max_recovery_attempts=MAX_RECOVERIES)
        def watch(due: datetime, schedule: str) -> None:
            DBOS.run_step({"name": _WATCH}, on_schedule, schedule, due)

        DBOS.logger.addFilter(_is_news)
        DBOS.listen_queues([_WATCH, *(queue.name for queue in queues)])
        with database.explained():
            DBOS.launch()

    def ask(self, queue: QueueName) -> None:
        """Have the queue's first entry, if there is one, passed to `on_entry` or `on_tree` soon."""
        DBOS.wake_queue(queue.name)

    def recover(self, executors: Collection[str]) -> None:
        """Queue again whatever these dead executors held. Not for use within a step."""
        DBOS.recover_workflows(list(executors))

    def stop(self) -> None:
        DBOS.destroy()


def _options(
    workflow: str, workflow_id: str, queue: QueueName, priority: int, delay: float
) -> EnqueueOptions:
    options = EnqueueOptions(
        workflow_name=workflow,
        workflow_id=workflow_id,
        queue_name=queue.name,
        app_version=_VERSION,
        priority=priority,
    )
    if delay:
        options["delay_seconds"] = delay
    return options


def _is_news(record: logging.LogRecord) -> bool:
    """Filter out the traceback that DBOS logs when an entry is dropped just as it is taken."""
    return not (record.exc_info and record.exc_info[0] is error.DBOSAwaitedWorkflowCancelledError)
