"""Queue whatever in an application's run-time tree has no sound published wheel."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import msgspec
from packaging.requirements import Requirement

from builder.errors import BuilderError, BuildFailure, Cause, UsageError
from builder.farm.config import FarmConfig
from builder.farm.db import applications
from builder.farm.db.applications import Application, Requirements
from builder.farm.db.catalogue import listed_files
from builder.farm.db.database import DatabaseUnavailable, Row, insert, now
from builder.farm.db.releases import lock_project, note_releases
from builder.farm.db.schema import application_releases as links
from builder.farm.db.schema import applications as table
from builder.farm.db.schema import upstream_wheels
from builder.farm.intake import options
from builder.farm.intake.add import (
    News,
    left_out,
    left_out_warning,
    parse_requirement,
    requirements_of,
    with_locked_indexes,
)
from builder.farm.intake.submit import Change, JobRequest, submit
from builder.farm.intake.tree import Member, Tree, resolve_tree
from builder.farm.intake.upstream import PUBLISHES_A_WHEEL
from builder.farm.intake.watch import note_page
from builder.farm.jobstore import JobStore, Transaction
from builder.farm.store.files import Store
from builder.farm.store.requires import as_text
from builder.resolve.requirements_file import read_constraints
from builder.settings import Settings
from builder.tree.request import read_requests
from builder.util.text import printable, without_credentials

log = logging.getLogger(__name__)

_NOT_FOR_JOBS = ("target", "wheel_dir", "prefer_binary", "require_hashes")


def read_applications(
    specs: Sequence[str],
    paths: Sequence[Path],
    settings: Settings,
    priority: int,
    flags: Mapping[str, object],
    schedule: str | None = None,
) -> list[tuple[Application, Settings]]:
    """Read specs and files as one application, for each target, with the settings to resolve it."""
    named = [parse_requirement(spec) for spec in specs]
    # With its folder, since every project calls its lock file the same.
    shown = (f"-r {Path(*path.resolve().parts[-2:])}" for path in paths)
    parts = [*(f"--extra {n}" for n in settings.extra), *(f"--group {n}" for n in settings.group)]
    label = printable(" ".join([*map(str, named), *shown, *parts]))
    sources = [*(each.name for each in named), *(str(path.resolve()) for path in paths)]
    found, settings = [], settings.replace(deps=True)
    for request in read_requests(specs, paths, settings):
        if not (roots := list(requirements_of(request.entries))):
            continue
        own = with_locked_indexes(request.settings, request.entries, request.target.platform)
        constraints: list[Requirement] = [*request.constraints, *read_constraints(own.constraint)]
        wanted = Requirements(
            roots=list(map(as_text, roots)),
            constraints=list(map(as_text, constraints)),
            hashes={name: list(hashes) for name, hashes in request.hashes.items()},
            locked=sorted(request.locked),
            left_out=left_out(request.entries),
            prefer_binary=own.prefer_binary,
            require_hashes=own.require_hashes,
        )
        from_files = options.changes(settings, own)
        kept = {**flags, **{k: v for k, v in from_files.items() if k not in _NOT_FOR_JOBS}}
        target = request.target.name
        found.append((Application(label, sources, target, wanted, priority, kept, schedule), own))
    if not found:
        raise UsageError("Nothing to add: no requirement applies to the target.")
    return found


@dataclass(frozen=True)
class DependencyQueuer:
    """Resolves applications and queues their trees, for an operator or on a worker."""

    jobstore: JobStore
    store: Store
    config: FarmConfig

    def add(self, application: Application, settings: Settings) -> Iterator[News]:
        with self.jobstore.database.write() as connection:
            row = applications.save(connection, application)
        yield from map(left_out_warning, application.requirements.left_out)
        yield from self._update(row, settings, by_operator=True)

    def check_watched(self, settings: Settings) -> Iterator[News]:
        with self.jobstore.database.read() as connection:
            rows = connection.execute(table.select().where(table.c.schedule.is_not(None))).all()
        for row in rows:
            yield from self._update(row, settings, by_operator=False)

    def take_one(self, settings: Settings, targets: Sequence[str], slot: str) -> None:
        """Resolve an application that is due, if there is one, and log what comes of it."""
        if row := applications.claim(self.jobstore.database, targets, slot):
            for result in self._update(row, settings, by_operator=False):
                if isinstance(result, BuilderError):
                    log.warning("%s for %s: %s", row.label, row.target, result.message)
                elif isinstance(result, Change):
                    log.info("%s %s for %s: %s, for %s", *result[:4], row.label)

    def _update(self, row: Row, settings: Settings, *, by_operator: bool) -> Iterator[News]:
        tree, failures = self._resolve(row, settings)
        yield from dict.fromkeys(tree.warnings) if by_operator else ()
        release_ids = []
        for member in tree.members:
            with self.jobstore.transaction() as transaction:
                release_id, changes = _queue(transaction, row, member, by_operator)
            release_ids.append(release_id)
            yield from (c for c in changes if by_operator or not c.note.startswith("already"))
        self._finish(row, release_ids, failures)
        yield from failures

    def _resolve(self, row: Row, settings: Settings) -> tuple[Tree, Sequence[BuilderError]]:
        try:
            wanted = msgspec.convert(row.requirements, Requirements)
            own = options.for_job(settings, row.options, row.target)
            tree = resolve_tree(self.jobstore.database, self.store, own, wanted)
        except DatabaseUnavailable:
            raise
        except BuilderError as error:
            return Tree(), [error]
        except OSError as error:
            return Tree(), [BuildFailure.from_os_error(error)]
        except Exception as error:
            # Otherwise it would take down every worker in turn.
            log.exception("A fault in builder itself.")
            message = f"A fault in builder itself: {type(error).__name__}."
            return Tree(), [BuildFailure(Cause.HOST, message)]
        return tree, tree.failures

    def _finish(
        self, row: Row, release_ids: Sequence[int], failures: Sequence[BuilderError]
    ) -> None:
        is_transient = any(failure.exit_status == Cause.HOST.exit_status for failure in failures)
        faults, retry = row.faults + 1 if is_transient else 0, None
        if 0 < faults < self.config.max_attempts:
            retry = now() + timedelta(seconds=self.config.back_off(faults))
        problem = printable(without_credentials(" ".join(f.message for f in failures)))
        with self.jobstore.database.write() as connection:
            if (current := applications.lock(connection, row.id)) is None:
                return
            if not (release_ids or is_transient or current.checked or row.schedule is not None):
                # A mistyped name leaves nothing to follow.
                connection.execute(table.delete().where(table.c.id == row.id))
            elif release_ids:
                own = links.delete().where(links.c.application_id == row.id)
                connection.execute(own.where(links.c.release_id.not_in(release_ids)))
            # A wheel that was built meanwhile has moved the time, and is still to be followed.
            news = {"due": retry if current.due == row.due else current.due, "slot": None}
            news |= {"faults": faults, "checked": now(), "problem": problem}
            connection.execute(table.update().where(table.c.id == row.id), news)


def _queue(
    transaction: Transaction, row: Row, member: Member, by_operator: bool
) -> tuple[int, list[Change]]:
    """Make sure that a member has a job, and that its wheel will be followed."""
    connection, candidate, wheel = transaction.connection, member.candidate, member.upstream_wheel
    project, release = candidate.name, member.page.releases[candidate.version]
    lock_project(connection, project)
    changes = note_page(transaction, project, member.page)
    skip_reason = PUBLISHES_A_WHEEL if candidate.is_wheel else None
    request = JobRequest(release, row.target, row.priority, row.options, skip_reason)
    changes += submit(transaction, project, [request], by_operator=by_operator)
    release_id = note_releases(connection, project, [release])[release.version]
    if wheel:
        statement = insert(connection, upstream_wheels).values(
            release_id=release_id, target=row.target, **wheel
        )
        connection.execute(
            statement.on_conflict_do_update(index_elements=["release_id", "target"], set_=wheel)
        )
    if applications.lock(connection, row.id):
        link = {"application_id": row.id, "release_id": release_id}
        connection.execute(insert(connection, links).on_conflict_do_nothing(), link)
        built = (file.release_id for file in listed_files(connection, project, row.target))
        # Its build may have ended since the resolver looked, and before there was this link.
        if member.is_predicted and release_id in built:
            connection.execute(table.update().where(table.c.id == row.id), {"due": now()})
    return release_id, changes
