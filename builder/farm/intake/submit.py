"""Create the jobs that build releases, and those that verify wheels."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import sqlalchemy as sa
from packaging.version import Version

from builder.errors import BuildFailure, Cause
from builder.farm.db.database import Row
from builder.farm.db.releases import Release, add_targets, lock_project, note_releases, other_sdist
from builder.farm.db.schema import Kind, Skip, State, jobs, releases
from builder.farm.intake import applications
from builder.farm.jobstore import NewJob, Transaction


class Skipping(NamedTuple):
    """Say why a release is not built, for programs and for people."""

    kind: Skip
    reason: str


PUBLISHED = Skipping(Skip.PUBLISHED, "it publishes a wheel that fits")


@dataclass(frozen=True)
class JobRequest:
    """Ask for one release to be built for one target."""

    release: Release
    target: str
    priority: int = 0
    options: Mapping[str, object] = field(default_factory=dict)
    skip: Skipping | None = None
    hashes: Collection[str] = ()
    """The sha256 of each sdist that would do, where that is known."""


class Change(NamedTuple):
    """Describe the state that a command left a job in."""

    project: str
    version: str
    target: str
    state: str
    note: str = ""
    is_new: bool = True
    """False if the job was in that state already."""

    def __str__(self) -> str:
        note = f" ({self.note})" if self.note else ""
        return f"{self.project} {self.version} for {self.target}: {self.state}{note}"


class SdistConflict(BuildFailure):
    """Report that the farm has another sdist under a release's name and version."""

    def __init__(self, project: str, version: Version, sha256: str) -> None:
        self.version, pin = version, f"{project}=={version}"
        super().__init__(
            Cause.HASH_MISMATCH,
            f"The farm has {pin} from another sdist (sha256 {sha256[:12]}) than the one that is "
            "asked for, and a name and version can stand for only one.",
            hint=f"Use a second farm. Or cancel or withdraw {pin}, and run "
            f"`builder farm retry --built {pin}` with the flags that name the other index.",
        )


def require_same_sdist(
    connection: sa.Connection, project: str, release: Release, hashes: Collection[str]
) -> None:
    if other := other_sdist(connection, project, release, hashes):
        raise SdistConflict(project, release.version, other)


def submit(
    transaction: Transaction, project: str, requests: Sequence[JobRequest], *, by_operator: bool
) -> list[Change]:
    """Make sure that each request has a job. The watcher undoes nothing that an operator did.

    Raises SdistConflict before it changes anything.
    """
    reason = lock_project(transaction.connection, project)
    project_skip = Skipping(Skip.OPERATOR, reason) if reason else None
    for request in requests:
        if not request.skip:
            require_same_sdist(transaction.connection, project, request.release, request.hashes)
    add_targets(transaction.connection, (request.target for request in requests))
    unique = {(request.release.version, request.target): request for request in requests}
    shown = {request.release.version: request.release for request in requests}
    ids = note_releases(transaction.connection, project, shown.values())
    found = transaction.find(releases.c.project == project, jobs.c.kind == Kind.BUILD)
    existing = {(job.release_id, job.target): job for job in found}
    changes, new = [], []
    for (version, target), request in unique.items():
        skip, is_new = project_skip or request.skip, True
        if job := existing.get((ids[version], target)):
            changed = _resubmit(transaction, job, request, skip, by_operator)
            is_new = changed is not None
            state, note = changed or (job.state, f"already: {job.reason}".removesuffix(": "))
        else:
            state, note = (State.SKIPPED, skip.reason) if skip else (State.QUEUED, "")
            fresh = NewJob(ids[version], target, request.priority, request.options, state=state)
            kind = skip.kind if skip else None
            new.append(replace(fresh, reason=note, skip=kind, held=project_skip is not None))
        changes.append(Change(project, str(version), target, state, note, is_new))
    transaction.create(new)
    if (by_operator and existing) or any(request.skip == PUBLISHED for request in requests):
        applications.add_page_trees(transaction, releases.c.project == project)
    return changes


def _resubmit(
    transaction: Transaction,
    job: Row,
    request: JobRequest,
    skip: Skipping | None,
    by_operator: bool,
) -> tuple[State, str] | None:
    """Change a job as a request asks. Return its new state and a note, unless it stays."""

    def enqueue(priority: int = request.priority, *, recheck: bool = False) -> None:
        options = request.options or job.options
        transaction.enqueue(job, priority=priority, options=options, faults=0, recheck=recheck)

    passed_over = job.state in (State.SKIPPED, State.CANCELLED) and not job.held
    asks_for_more = request.priority > job.priority or request.options not in ({}, job.options)
    if skip:
        if passed_over and (job.skip, job.reason) != skip:
            transaction.finish(job, State.SKIPPED, skip.reason, skip=skip.kind)
            return State.SKIPPED, skip.reason
    elif passed_over or (by_operator and job.state == State.CANCELLED):
        enqueue()
        return State.QUEUED, ""
    elif by_operator and job.state == State.FAILED:
        enqueue(recheck=True)
        return State.QUEUED, "it failed before, and is built only if its inputs have changed"
    elif by_operator and job.state == State.QUEUED and asks_for_more:
        enqueue(max(request.priority, job.priority), recheck=job.recheck)
        return State.QUEUED, "updated"
    return None


def request_verification(transaction: Transaction, job: Row) -> None:
    same = (jobs.c.release_id == job.release_id) & (jobs.c.target == job.target)
    if earlier := transaction.find(same, jobs.c.kind == Kind.VERIFY):
        transaction.enqueue(earlier[0], priority=job.priority, options=job.options, faults=0)
    else:
        transaction.create(
            [NewJob(job.release_id, job.target, job.priority, job.options, Kind.VERIFY)]
        )
