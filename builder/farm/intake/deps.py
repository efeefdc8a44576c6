"""Store an application's resolved tree, and queue what in it has no sound published wheel."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from builder.errors import BuilderError
from builder.farm.config import FarmConfig
from builder.farm.db import trees
from builder.farm.db.catalogue import listed_files
from builder.farm.db.database import Row, now
from builder.farm.db.releases import lock_project, note_releases
from builder.farm.db.schema import application_releases as links
from builder.farm.db.schema import applications as table
from builder.farm.intake import applications
from builder.farm.intake.add import News, left_out_warning
from builder.farm.intake.applications import Application
from builder.farm.intake.resolution import Choice, ResolvedTree, resolve
from builder.farm.intake.submit import (
    PUBLISHED,
    Change,
    JobRequest,
    SdistConflict,
    require_same_sdist,
    submit,
)
from builder.farm.intake.watch import note_page
from builder.farm.jobstore import JobStore, Transaction
from builder.settings import Settings
from builder.util.text import printable
from builder.util.url_secrets import without_secrets

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class DependencyQueuer:
    """Resolve applications and queue their trees, for an operator or on a worker."""

    jobstore: JobStore
    config: FarmConfig

    def add(self, application: Application, settings: Settings) -> Iterator[News]:
        with self.jobstore.transaction() as transaction:
            # A worker takes it over if this command is interrupted.
            row = applications.save(transaction, application, delay=self.config.retry_delay)
        yield from map(left_out_warning, application.requirements.left_out)
        yield from self._update(row, settings, by_operator=True)

    def check_watched(self, settings: Settings) -> Iterator[News]:
        with self.jobstore.database.read() as connection:
            rows = connection.execute(table.select().where(table.c.schedule.is_not(None))).all()
        for row in rows:
            yield from self._update(row, settings, by_operator=False)

    def take(self, key: str, settings: Settings) -> None:
        """Resolve an application if it is still due, and log what comes of it."""
        with self.jobstore.database.read() as connection:
            row = trees.find(connection, key)
        if row and row.due:
            for news in self._update(row, settings, by_operator=False):
                if isinstance(news, BuilderError):
                    log.warning("%s for %s: %s", row.label, row.target, news.message)
                elif isinstance(news, Change):
                    log.info("%s, for %s", news, row.label)

    def _update(self, row: Row, settings: Settings, *, by_operator: bool) -> Sequence[News]:
        resolution = resolve(self.jobstore.database, row, settings)
        changes, chosen = list[Change](), dict[int, Choice]()
        with self.jobstore.transaction() as transaction:
            # Before the application, and in one order, as whoever publishes a wheel does.
            for project in sorted(choice.candidate.name for choice in resolution.choices):
                lock_project(transaction.connection, project)
            if not (found := applications.lock(transaction.connection, table.c.id == row.id)):
                return []
            current = found[0]
            if (current.requirements, current.options) != (row.requirements, row.options):
                return []  # whoever replaced it has queued it
            for choice in resolution.choices:
                try:
                    release_id, made = _queue(transaction, row, choice, by_operator)
                except SdistConflict as conflict:
                    resolution.failures.append(conflict)
                    continue
                chosen[release_id] = choice
                changes += (change for change in made if by_operator or change.is_new)
            is_behind = current.turn != row.turn or _missed_a_wheel(
                transaction, row, resolution, chosen
            )
            self._store(transaction, current, resolution, chosen, is_behind=is_behind)
        return [*(resolution.warnings if by_operator else ()), *changes, *resolution.failures]

    def _store(
        self,
        transaction: Transaction,
        row: Row,
        resolution: ResolvedTree,
        chosen: dict[int, Choice],
        *,
        is_behind: bool,
    ) -> None:
        connection = transaction.connection
        faults = row.faults + 1 if resolution.is_transient else 0
        will_retry = 0 < faults < self.config.max_attempts
        if not (chosen or faults or row.checked or row.automatic or row.schedule is not None):
            applications.forget(connection, row.id)  # a mistyped name leaves nothing to follow
            return
        # An outage says nothing against the tree that an earlier check found.
        if not (will_retry and row.checked and not row.outdated):
            connection.execute(links.delete().where(links.c.application_id == row.id))
            for release_id, choice in chosen.items():
                link = {"application_id": row.id, "release_id": release_id}
                connection.execute(links.insert(), {**link, **choice.columns})
            messages = " ".join(failure.message for failure in resolution.failures)
            applications.change(
                connection,
                row,
                problem=printable(without_secrets(messages)),
                indexes=resolution.indexes,
                outdated=is_behind,
                checked=now(),
            )
        applications.change(connection, row, faults=faults, due=None)
        if will_retry or is_behind:
            delay = self.config.back_off(faults) if will_retry else 0
            applications.enqueue(transaction, row, delay=delay)


def _queue(
    transaction: Transaction, row: Row, choice: Choice, by_operator: bool
) -> tuple[int, list[Change]]:
    """Note a chosen release, and give it a job unless the tree is only for a page."""
    connection, candidate = transaction.connection, choice.candidate
    project, release = candidate.name, choice.page.releases[candidate.version]
    if not candidate.is_wheel:
        require_same_sdist(connection, project, release, [choice.sha256])
    changes = note_page(transaction, project, choice.page)
    if not row.automatic:
        skip = PUBLISHED if candidate.is_wheel else None
        request = JobRequest(release, row.target, row.priority, row.options, skip)
        changes += submit(transaction, project, [request], by_operator=by_operator)
    return note_releases(connection, project, [release])[release.version], changes


def _missed_a_wheel(
    transaction: Transaction, row: Row, resolution: ResolvedTree, chosen: dict[int, Choice]
) -> bool:
    """Tell whether a release got its wheel after the resolver looked, and before it was linked."""
    for release_id, choice in chosen.items():
        if not choice.candidate.is_wheel:
            listed = listed_files(transaction.connection, choice.candidate.name, row.target)
            wheels = [file.sha256 for file in listed if file.release_id == release_id]
            if wheels and wheels[-1] not in resolution.wheels_read:
                return True
    return False
