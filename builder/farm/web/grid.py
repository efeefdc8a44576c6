"""Query a project's table of releases by target, reading little of those on other pages."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa
from packaging.version import Version

from builder.farm import catalogue
from builder.farm.database import Row
from builder.farm.schema import Kind, State, builds, files, jobs, releases

# Written into the statement: binding fifty numbers takes longer than the query does.
_IDS = sa.bindparam("ids", expanding=True, literal_execute=True, type_=sa.Integer)
_LAST_ATTEMPT = sa.select(sa.func.max(builds.c.id)).where(builds.c.job_id == jobs.c.id)
_JOBS = (
    sa.select(jobs.c.release_id, jobs.c.target, jobs.c.kind, jobs.c.state, jobs.c.reason)
    .add_columns(_LAST_ATTEMPT.scalar_subquery())
    .where(jobs.c.release_id.in_(_IDS))
)
_VERDICT = catalogue.verdict_query(files.c.build_id).with_only_columns(builds.c.outcome)
_WHEELS = (
    sa.select(files.c.release_id, files.c.target, files.c.build_id, files.c.size)
    .add_columns(_VERDICT.scalar_subquery())
    .where(files.c.release_id.in_(_IDS), files.c.withdrawn.is_(None))
    .order_by(files.c.published)
)
_INSTALLABLE = (
    sa.select(files.c.release_id, files.c.target)
    .join(releases)
    .where(releases.c.project == sa.bindparam("project"), releases.c.yanked.is_(None))
    .where(catalogue.IS_LISTED)
)


class Cell(NamedTuple):
    """Describe one release on one target."""

    state: str
    build_id: int | None
    reason: str = ""
    size: int | None = None


def cells(connection: sa.Connection, shown: Sequence[Row]) -> dict[tuple[int, str], Cell]:
    """Map each release id and target to the newest listed wheel, or else the job's state."""
    found = {}
    every = {"ids": [release.id for release in shown]}
    for release, target, kind, state, reason, build in connection.execute(_JOBS, every).all():
        if kind == Kind.BUILD:
            found[release, target] = Cell(
                "removed" if state == State.BUILT else state, build, reason
            )
    present = {"ids": [release.id for release in shown if not release.removed]}
    for release, target, build, size, verdict in connection.execute(_WHEELS, present).all():
        found[release, target] = Cell(verdict or State.BUILT, build, size=size)
    return found


def best_files(connection: sa.Connection, project: str, newest_first: Sequence[Row]) -> list[Row]:
    """Choose the file that pip would for each target."""
    offered: dict[str, set[int]] = {}
    for release_id, target in connection.execute(_INSTALLABLE, {"project": project}).all():
        offered.setdefault(target, set()).add(release_id)
    best = {target: _choose(newest_first, ids) for target, ids in sorted(offered.items())}
    found = catalogue.files_of_releases(connection, set(filter(None, best.values())))
    newest = {(file.target, file.release_id): file for file in found}
    return [newest[choice] for choice in best.items() if choice in newest]


def _choose(newest_first: Sequence[Row], ids: set[int]) -> int | None:
    prerelease = None
    for release in newest_first:
        if release.id in ids:
            if not Version(release.version).is_prerelease:
                return int(release.id)
            prerelease = prerelease or release.id
    return prerelease
