"""Create the jobs that build releases, and those that verify wheels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from builder.farm.db.database import Row
from builder.farm.db.releases import (
    Release,
    add_targets,
    lock_project,
    note_releases,
)
from builder.farm.db.schema import Kind, State, jobs, releases
from builder.farm.jobstore import NewJob, Transaction


@dataclass(frozen=True)
class JobRequest:
    """Ask for one release to be built for one target."""

    release: Release
    target: str
    priority: int = 0
    options: Mapping[str, object] = field(default_factory=dict)
    skip_reason: str | None = None


class Change(NamedTuple):
    """Describe the state that a command left a job in."""

    project: str
    version: str
    target: str
    state: str
    note: str = ""


def submit(
    transaction: Transaction, project: str, requests: Sequence[JobRequest], *, by_operator: bool
) -> list[Change]:
    """Make sure that each request has a job. The watcher undoes nothing that an operator did."""
    project_skip = lock_project(transaction.connection, project)
    add_targets(transaction.connection, (request.target for request in requests))
    unique = {(request.release.version, request.target): request for request in requests}
    shown = {request.release.version: request.release for request in requests}
    ids = note_releases(transaction.connection, project, shown.values())
    found = transaction.find(releases.c.project == project, jobs.c.kind == Kind.BUILD)
    existing = {(job.release_id, job.target): job for job in found}
    changes, new = [], []
    for (version, target), request in unique.items():
        skip_reason = project_skip or request.skip_reason
        if job := existing.get((ids[version], target)):
            state, note = _resubmit(transaction, job, request, skip_reason, by_operator)
        else:
            state, note = (State.SKIPPED, skip_reason) if skip_reason else (State.QUEUED, "")
            fresh = NewJob(ids[version], target, request.priority, request.options)
            new.append(replace(fresh, state=state, reason=note, held=project_skip is not None))
        changes.append(Change(project, str(version), target, state, note))
    transaction.create(new)
    return changes


def _resubmit(
    transaction: Transaction,
    job: Row,
    request: JobRequest,
    skip_reason: str | None,
    by_operator: bool,
) -> tuple[State, str]:
    def enqueue(priority: int = request.priority, *, recheck: bool = False) -> None:
        options = request.options or job.options
        transaction.enqueue(job, priority=priority, options=options, faults=0, recheck=recheck)

    passed_over = job.state in (State.SKIPPED, State.CANCELLED) and not job.held
    asks_for_more = request.priority > job.priority or request.options not in ({}, job.options)
    if skip_reason:
        if passed_over and (job.state, job.reason) != (State.SKIPPED, skip_reason):
            transaction.finish(job, State.SKIPPED, skip_reason)
            return State.SKIPPED, skip_reason
    elif passed_over or (by_operator and job.state == State.CANCELLED):
        enqueue()
        return State.QUEUED, ""
    elif by_operator and job.state == State.FAILED:
        enqueue(recheck=True)
        return State.QUEUED, "it failed before, and is built only if its inputs have changed"
    elif by_operator and job.state == State.QUEUED and asks_for_more:
        enqueue(max(request.priority, job.priority), recheck=job.recheck)
        return State.QUEUED, "updated"
    return State(job.state), f"already: {job.reason}" if job.reason else "already"


def request_verification(transaction: Transaction, job: Row) -> None:
    same = (jobs.c.release_id == job.release_id) & (jobs.c.target == job.target)
    if earlier := transaction.find(same, jobs.c.kind == Kind.VERIFY):
        transaction.enqueue(earlier[0], priority=job.priority, options=job.options, faults=0)
    else:
        transaction.create(
            [NewJob(job.release_id, job.target, job.priority, job.options, Kind.VERIFY)]
        )
