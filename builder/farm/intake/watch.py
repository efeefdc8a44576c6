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
from builder.farm.db import applications
from builder.farm.db.applications import Application, Requirements
from builder.farm.db.database import Row, now
from builder.farm.db.releases import lock_project, note_releases, note_removal
from builder.farm.db.schema import ACTIVE, State, jobs, releases, watches
from builder.farm.intake import options
from builder.farm.intake.submit import Change, JobRequest, submit
from builder.farm.intake.upstream import (
    PUBLISHES_A_WHEEL,
    REQUESTS_AT_ONCE,
    ProjectReleases,
    Upstream,
)
from builder.farm.intake.watchlist import follow_index
from builder.farm.jobstore import JobStore, Transaction
from builder.index.checks import allows_prereleases
from builder.platforms import Platform
from builder.settings import Settings
from builder.targets.definition import load_target
from builder.util.text import printable, without_credentials

log = logging.getLogger(__name__)

_BATCH = 200


def check_due(
    jobstore: JobStore, config: FarmConfig, settings: Settings, schedule: str, due: datetime
) -> None:
    """Check the watches of a schedule, except those checked since it fell due."""
    applications.note_tick(jobstore.database, schedule)
    chosen = watches.c.checked.is_(None) | (watches.c.checked < due)
    chosen &= watches.c.schedule == schedule
    chosen &= ~watches.c.automatic if schedule else _worth_checking(jobstore, config, settings)
    for change in _check(jobstore, settings, chosen):
        log.info("%s %s for %s: %s%s", *change[:4], f" ({change.note})" if change.note else "")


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
            with jobstore.transaction() as transaction:
                if isinstance(result, BuilderError):
                    changes = []
                    log.warning("Cannot check %s: %s", watch.project, result.message)
                    _note(
                        transaction,
                        watch,
                        problem=printable(without_credentials(result.message))[:500],
                    )
                else:
                    page, requests = result
                    changes = _act(transaction, watch, page, requests)
                    problem = "" if page.releases else "The index has no release of it."
                    seen = {"seen": page.fingerprint, "checked_serial": watch.serial}
                    _note(transaction, watch, problem=problem, **seen)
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
            if not (reason := page.python_obstacle(version, platform)):
                counted += 1
                release = wanted[version]
                if not (watch.always and release.sdist) and page.has_fitting_wheel(
                    version, platform
                ):
                    reason = PUBLISHES_A_WHEEL
                elif not release.sdist:
                    reason = "it has no sdist"
            yield JobRequest(wanted[version], target, watch.priority, watch.options, reason)


def _act(
    transaction: Transaction, watch: Row, page: ProjectReleases, requests: Sequence[JobRequest]
) -> list[Change]:
    if page.fingerprint == watch.seen:
        return []
    changes = note_page(transaction, watch.project, page)
    if requests:
        submitted = submit(transaction, watch.project, requests, by_operator=False)
        changes += [change for change in submitted if not change.note.startswith("already")]
    for request in requests if watch.deps else ():
        if request.skip_reason in (None, PUBLISHES_A_WHEEL):
            pin = f"{watch.project}=={request.release.version}"
            application = Application(
                pin,
                [watch.project],
                request.target,
                Requirements(roots=[pin]),
                watch.priority,
                watch.options,
            )
            applications.save(transaction.connection, application, due=now())
    return changes


def note_page(transaction: Transaction, project: str, page: ProjectReleases) -> list[Change]:
    """Pass on what a page says of the releases that the catalogue knows: yanks and removals."""
    connection = transaction.connection
    known = connection.execute(releases.select().where(releases.c.project == project)).all()
    if not known:
        return []
    lock_project(connection, project)
    shown = {row.id: page.find(row.version) for row in known}
    note_releases(connection, project, filter(None, shown.values()))
    changes = []
    for row in known:
        release = shown[row.id]
        # Only the index that once showed a release can say that it is gone.
        if release is None and row.origin == page.origin and not row.removed:
            note_removal(connection, row.id)
            _stop(transaction, row.id, ACTIVE, State.CANCELLED, "it was removed from its index")
            changes.append(Change(project, row.version, "every target", "removed"))
        elif release and release.yanked is not None and row.yanked is None:
            _stop(transaction, row.id, [State.QUEUED], State.SKIPPED, "it is yanked")
            changes.append(Change(project, row.version, "every target", "yanked", release.yanked))
    return changes


def _stop(
    transaction: Transaction, release_id: int, states: Sequence[State], state: State, why: str
) -> None:
    for job in transaction.find(jobs.c.release_id == release_id, jobs.c.state.in_(states)):
        transaction.finish(job, state, why)
