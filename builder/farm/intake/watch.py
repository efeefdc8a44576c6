"""Check watched projects for new releases, yanks and removals."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import datetime
from functools import cache, partial
from itertools import groupby

import sqlalchemy as sa
from packaging.specifiers import SpecifierSet

from builder.errors import BuilderError
from builder.farm.config import FarmConfig
from builder.farm.db.database import Row, now
from builder.farm.db.releases import is_strangers, lock_project, note_releases, note_removal
from builder.farm.db.schema import ACTIVE, Skip, State, jobs, releases, watches
from builder.farm.intake import applications, options
from builder.farm.intake.applications import Application, Requirements
from builder.farm.intake.submit import (
    PUBLISHED,
    Change,
    JobRequest,
    SdistConflict,
    Skipping,
    submit,
)
from builder.farm.intake.upstream import REQUESTS_AT_ONCE, ProjectReleases, Upstream
from builder.farm.intake.watchlist import follow_index
from builder.farm.jobstore import JobStore, Transaction
from builder.index.checks import allows_prereleases
from builder.platforms import Platform
from builder.settings import Settings
from builder.targets.definition import load_target
from builder.util.text import printable
from builder.util.url_secrets import without_secrets

log = logging.getLogger(__name__)

_BATCH = 200


def check_due(
    jobstore: JobStore, config: FarmConfig, settings: Settings, schedule: str, due: datetime
) -> None:
    """Check the watches of a schedule, except those checked since it fell due."""
    with jobstore.transaction() as transaction:
        applications.note_tick(transaction, schedule)
    chosen = watches.c.checked.is_(None) | (watches.c.checked < due)
    chosen &= watches.c.schedule == schedule
    chosen &= ~watches.c.automatic if schedule else _worth_checking(jobstore, config, settings)
    for change in _check(jobstore, settings, chosen):
        log.info("%s", change)


def check(
    jobstore: JobStore, config: FarmConfig, settings: Settings, projects: Collection[str] | None
) -> Iterator[Change]:
    """Check these watched projects now, or else all of them."""
    if projects is None:
        yield from _check(jobstore, settings, _worth_checking(jobstore, config, settings))
        return
    names = list(projects)
    for start in range(0, len(names), _BATCH):
        yield from _check(jobstore, settings, watches.c.project.in_(names[start : start + _BATCH]))


def _worth_checking(
    jobstore: JobStore, config: FarmConfig, settings: Settings
) -> sa.ColumnElement[bool]:
    if not config.follow_index:
        return ~watches.c.automatic
    try:
        follow_index(jobstore, config, settings)
    except BuilderError as error:
        log.warning("Cannot list the index's projects: %s", error.message)
        return ~watches.c.automatic
    # Where the index gives serials, they say which projects have changed.
    moved = watches.c.serial.is_distinct_from(watches.c.checked_serial)
    return ~watches.c.automatic | watches.c.serial.is_(None) | moved


def _check(
    jobstore: JobStore, settings: Settings, chosen: sa.ColumnElement[bool]
) -> Iterator[Change]:
    last = ""
    while True:
        query = watches.select().where(chosen, watches.c.project > last)
        with jobstore.database.read() as connection:
            batch = connection.execute(query.order_by(watches.c.project).limit(_BATCH)).all()
        if not batch:
            return
        last = batch[-1].project
        for given, alike in groupby(batch, lambda watch: watch.options):
            yield from _check_alike(jobstore, settings, given, list(alike))


def _check_alike(
    jobstore: JobStore, settings: Settings, given: Mapping[str, object], batch: Sequence[Row]
) -> Iterator[Change]:
    """Check watches that have the same options."""
    platform_of = cache(lambda target: load_target(options.spelling(target, settings)).platform)

    def look_up(
        upstream: Upstream, watch: Row
    ) -> tuple[ProjectReleases, list[JobRequest]] | BuilderError:
        try:
            platforms = {target: platform_of(target) for target in watch.targets}
            page = upstream.page(watch.project, platforms[watch.targets[0]])
        except BuilderError as error:
            return error
        is_news = page.fingerprint != watch.seen
        return page, list(_requests(watch, page, platforms, settings)) if is_news else []

    with ExitStack() as stack:
        found: Iterable[tuple[ProjectReleases, list[JobRequest]] | BuilderError]
        try:
            # The next tick is the retry.
            settings = options.apply(settings, given).replace(retries=min(settings.retries, 1))
            upstream = stack.enter_context(Upstream.open(settings))
            pool = stack.enter_context(ThreadPoolExecutor(REQUESTS_AT_ONCE))
            found = pool.map(partial(look_up, upstream), batch)
        except BuilderError as error:
            found = [error] * len(batch)
        for watch, result in zip(batch, found, strict=True):
            changes = []
            with jobstore.transaction() as transaction:
                if isinstance(result, BuilderError):
                    log.warning("Cannot check %s: %s", watch.project, result.message)
                    problem = printable(without_secrets(result.message))[:500]
                    _note(transaction, watch, problem=problem)
                else:
                    changes = _act(transaction, watch, *result)
            yield from changes


def _note(transaction: Transaction, watch: Row, **news: object) -> None:
    # A rule that an operator has replaced meanwhile is still to be checked.
    same = (watches.c.project == watch.project) & watches.c.seen.is_not_distinct_from(watch.seen)
    transaction.connection.execute(watches.update().where(same), news | {"checked": now()})


def _requests(
    watch: Row, page: ProjectReleases, platforms: Mapping[str, Platform], settings: Settings
) -> Iterator[JobRequest]:
    wanted = {
        version: release
        for version, release in page.releases.items()
        if release.yanked is None
        # A release with no date may be new, and missing it is worse than building it.
        and not (watch.since and release.uploaded and release.uploaded < watch.since)
        and not (settings.as_of and release.uploaded and release.uploaded > settings.as_of)
    }
    prereleases = allows_prereleases(watch.project, settings)
    versions = list(SpecifierSet().filter(wanted, prereleases=prereleases))
    for target in watch.targets:
        platform, counted = platforms[target], 0
        for version in versions:
            if counted == watch.latest:
                break
            # A target with an older Python gets the latest releases that it can use.
            release, skip = wanted[version], None
            if obstacle := page.python_obstacle(version, platform):
                skip = Skipping(Skip.PYTHON, obstacle)
            else:
                counted += 1
                is_forced = watch.always and release.sdist
                if not is_forced and page.has_fitting_wheel(version, platform):
                    skip = PUBLISHED
                elif not release.sdist:
                    skip = Skipping(Skip.NO_SDIST, "it has no sdist")
            hashes = page.sdist_hashes(version)
            yield JobRequest(release, target, watch.priority, watch.options, skip, hashes)


def _act(
    transaction: Transaction, watch: Row, page: ProjectReleases, requests: Sequence[JobRequest]
) -> list[Change]:
    problem = "" if page.releases else "The index has no release of it."
    changes = []
    if page.fingerprint != watch.seen:
        changes = note_page(transaction, watch.project, page)
    while requests:
        try:
            submitted = submit(transaction, watch.project, requests, by_operator=False)
            changes += [change for change in submitted if change.is_new]
            break
        except SdistConflict as conflict:
            problem = conflict.message
            requests = [each for each in requests if each.release.version != conflict.version]
    for request in requests if watch.deps else ():
        if request.skip in (None, PUBLISHED):
            pin = f"{watch.project}=={request.release.version}"
            wanted = Requirements(roots=[pin])
            applications.save(
                transaction,
                Application(
                    pin, [watch.project], request.target, wanted, watch.priority, watch.options
                ),
            )
    # A conflict is looked at again by the next check.
    seen = None if page.releases and problem else page.fingerprint
    _note(transaction, watch, problem=problem, seen=seen, checked_serial=watch.serial)
    return changes


def note_page(transaction: Transaction, project: str, page: ProjectReleases) -> list[Change]:
    """Pass on what a page says of the releases that the catalogue knows: yanks and removals."""
    connection = transaction.connection
    known = connection.execute(releases.select().where(releases.c.project == project)).all()
    if not known:
        return []
    lock_project(connection, project)
    shown = {row.id: page.find(row.version) for row in known}
    for row in known:
        if (release := shown[row.id]) and is_strangers(connection, row, release):
            shown[row.id] = None
    note_releases(connection, project, filter(None, shown.values()))
    changes = []
    for row in known:
        release = shown[row.id]
        # Only the index that once showed a release can say that it is gone.
        if release is None and row.origin == page.origin and not row.removed:
            note_removal(connection, row.id)
            for job in transaction.find(jobs.c.release_id == row.id, jobs.c.state.in_(ACTIVE)):
                transaction.finish(job, State.CANCELLED, "it was removed from its index")
            changes.append(Change(project, row.version, "every target", "removed"))
        elif release and release.yanked is not None and row.yanked is None:
            for job in transaction.find(jobs.c.release_id == row.id, jobs.c.state == State.QUEUED):
                transaction.finish(job, State.SKIPPED, "it is yanked", skip=Skip.YANKED)
            changes.append(Change(project, row.version, "every target", "yanked", release.yanked))
        else:
            continue
        applications.note_change(transaction, row.id)
    return changes
