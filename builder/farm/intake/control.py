"""Retry, cancel, skip and verify jobs, and withdraw and restore wheels, as an operator asks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import msgspec
import sqlalchemy as sa
from packaging.specifiers import SpecifierSet

from builder.errors import UsageError
from builder.farm.db import heartbeats
from builder.farm.db.catalogue import JOB_WARNINGS, of_job
from builder.farm.db.database import Row
from builder.farm.db.releases import (
    Release,
    listing_changed,
    lock_project,
)
from builder.farm.db.schema import ACTIVE, Kind, Skip, State, files, jobs, projects, releases
from builder.farm.intake import applications
from builder.farm.intake.submit import Change, JobRequest, Skipping, request_verification, submit
from builder.farm.jobstore import JOBS, JobStore, Transaction
from builder.farm.store.wheels import plain
from builder.index.pins import sole_version

_IS_BUILD = jobs.c.kind == Kind.BUILD


@dataclass(frozen=True)
class JobFilter:
    """Select jobs. An empty field selects all."""

    project: str = ""
    versions: SpecifierSet = field(default_factory=SpecifierSet)
    targets: tuple[str, ...] = ()
    cause: str | None = None
    group: str | None = None

    @property
    def conditions(self) -> Iterator[sa.ColumnElement[bool]]:
        if self.project:
            yield releases.c.project == self.project
        if self.targets:
            yield jobs.c.target.in_(self.targets)
        if self.cause:
            yield jobs.c.cause == self.cause
        if self.group:
            yield (jobs.c.failure_group == self.group) & (jobs.c.state == State.FAILED)

    @property
    def is_whole_project(self) -> bool:
        return bool(self.project) and self == JobFilter(self.project)

    def has_version(self, version: str) -> bool:
        return self.versions.contains(version, prereleases=True)


class ListedJob(msgspec.Struct):
    """Describe a job for `farm jobs`."""

    project: str
    version: str
    target: str
    state: str
    note: str
    warnings: list[dict[str, str]]
    """Those of its listed wheel."""


def retry(
    jobstore: JobStore,
    selection: JobFilter,
    states: Iterable[State],
    *,
    priority: int | None = None,
    options: Mapping[str, object] | None = None,
) -> list[Change]:
    """Queue jobs again, whether or not their inputs have changed."""
    changes = []
    with jobstore.transaction() as transaction:
        if selection.is_whole_project and _set_skip_reason(transaction, selection.project, None):
            changes.append(Change(selection.project, "*", "every target", "allowed"))
        waiting = (jobs.c.state == State.QUEUED) & (jobs.c.faults > 0)
        chosen = (jobs.c.state.in_(list(states)) | waiting) & releases.c.removed.is_(None)
        for job in _selected(transaction, selection, _IS_BUILD, chosen):
            merged = {**job.options, **(options or {})}
            transaction.enqueue(job, priority=priority, options=merged, faults=0, recheck=False)
            changes.append(_changed(job, State.QUEUED))
    return changes


def cancel(jobstore: JobStore, selection: JobFilter) -> list[Change]:
    """Take jobs out of the queue, and stop those that are running."""
    with jobstore.transaction() as transaction:
        found = _selected(transaction, selection, jobs.c.state.in_(ACTIVE))
        for job in found:
            transaction.finish(job, State.CANCELLED, held=True)
    return [
        _changed(job, State.CANCELLED, "" if job.kind == Kind.BUILD else "its verification")
        for job in found
    ]


def skip(
    jobstore: JobStore, selection: JobFilter, reason: str, targets: Sequence[str]
) -> list[Change]:
    """Mark jobs as never to be built. A pin that has no job yet gets one for each of `targets`."""
    project, changes = selection.project, []
    with jobstore.transaction() as transaction:
        if selection.is_whole_project:
            lock_project(transaction.connection, project)
            _set_skip_reason(transaction, project, reason)
            changes.append(Change(project, "*", "every target", State.SKIPPED, reason))
        elif (version := sole_version(selection.versions)) and not _selected(
            transaction, selection
        ):
            why = Skipping(Skip.OPERATOR, reason)
            requests = [JobRequest(Release(version), target, skip=why) for target in targets]
            submit(transaction, project, requests, by_operator=True)
        unbuilt = jobs.c.state.not_in((State.BUILT, State.WITHDRAWN))
        for job in _selected(transaction, selection, _IS_BUILD, unbuilt):
            transaction.finish(job, State.SKIPPED, reason, held=True, skip=Skip.OPERATOR)
            changes.append(_changed(job, State.SKIPPED, reason))
    return changes


def withdraw(jobstore: JobStore, selection: JobFilter, reason: str) -> list[Change]:
    """Take the wheels of these jobs off the index."""
    changes = []
    with jobstore.transaction() as transaction:
        lock_project(transaction.connection, selection.project, create=False)
        for job in _selected(transaction, selection, _IS_BUILD):
            listed = files.update().where(of_job(job), files.c.withdrawn.is_(None))
            if transaction.connection.execute(listed.values(withdrawn=reason)).rowcount:
                transaction.finish(job, State.WITHDRAWN, reason, held=True)
                listing_changed(transaction.connection, job.target)
                changes.append(_changed(job, State.WITHDRAWN, reason))
    return changes


def restore(jobstore: JobStore, selection: JobFilter) -> list[Change]:
    """Put the withdrawn wheels of these jobs back on the index."""
    changes = []
    with jobstore.transaction() as transaction:
        lock_project(transaction.connection, selection.project, create=False)
        for job in _selected(transaction, selection, _IS_BUILD, releases.c.removed.is_(None)):
            withdrawn = files.update().where(of_job(job), files.c.withdrawn.is_not(None))
            update = withdrawn.values(withdrawn=None, broken=False).returning(files.c.filename)
            if names := sorted(transaction.connection.scalars(update)):
                if job.state not in (*ACTIVE, State.FAILED):
                    transaction.finish(job, State.BUILT)
                listing_changed(transaction.connection, job.target)
                applications.note_wheel(transaction, job)
                changes.append(_changed(job, "restored", ", ".join(names)))
    return changes


def reverify(jobstore: JobStore, selection: JobFilter) -> list[Change]:
    """Have published wheels built again and compared, whatever the farm's share."""
    with jobstore.transaction() as transaction:
        found = _selected(transaction, selection, _IS_BUILD, jobs.c.state == State.BUILT)
        for job in found:
            request_verification(transaction, job)
    return [_changed(job, State.QUEUED, "to be verified") for job in found]


def listing(
    connection: sa.Connection, selection: JobFilter, states: Sequence[str], *, only_warned: bool
) -> Iterator[ListedJob]:
    state = heartbeats.true_state(connection)
    query = JOBS.add_columns(state.label("true_state"), JOB_WARNINGS)
    query = query.where(_IS_BUILD, state.in_(states or list(State)), *selection.conditions)
    for job in connection.execute(query.order_by(releases.c.project, jobs.c.id)):
        if selection.has_version(job.version) and (job.warnings or not only_warned):
            note = "it was removed from its index" if job.removed else job.reason
            place = job.project, job.version, job.target
            yield ListedJob(*place, job.true_state, note, job.warnings or [])


def checked_reason(text: str) -> str:
    if not (reason := plain(text)):
        raise UsageError("The reason is empty.", hint="Users will see it: say why in a few words.")
    return reason


def _selected(
    transaction: Transaction, selection: JobFilter, *conditions: sa.ColumnElement[bool]
) -> list[Row]:
    found = transaction.find(*conditions, *selection.conditions)
    return [job for job in found if selection.has_version(job.version)]


def _set_skip_reason(transaction: Transaction, project: str, reason: str | None) -> bool:
    differs = (projects.c.name == project) & projects.c.skip_reason.is_distinct_from(reason)
    update = projects.update().where(differs).values(skip_reason=reason)
    return bool(transaction.connection.execute(update).rowcount)


def _changed(job: Row, state: str, note: str = "") -> Change:
    return Change(job.project, job.version, job.target, state, note)
