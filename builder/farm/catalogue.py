"""Query what the farm has published and built."""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa
from packaging.version import Version

from builder.farm.database import Row
from builder.farm.schema import Outcome, State, builds, files, jobs, projects, releases, targets

IS_LISTED = files.c.withdrawn.is_(None) & releases.c.removed.is_(None)
_FILES = sa.select(
    files, releases.c.project, releases.c.version, releases.c.yanked, releases.c.removed
).join(releases)
_BUILDS = (
    sa.select(builds, jobs.c.target, jobs.c.kind, releases.c.project, releases.c.version)
    .join_from(builds, jobs)
    .join(releases)
)


def target_serials(connection: sa.Connection) -> dict[str, int]:
    return {row.name: row.serial for row in connection.execute(targets.select().order_by("name"))}


def listed_projects(connection: sa.Connection, target: str) -> Sequence[str]:
    query = sa.select(releases.c.project).join(files).where(files.c.target == target, IS_LISTED)
    return connection.scalars(query.distinct().order_by(releases.c.project)).all()


def listed_files(connection: sa.Connection, project: str, target: str | None = None) -> list[Row]:
    """List a project's files that are on the index, oldest version first."""
    query = _FILES.where(releases.c.project == project, IS_LISTED)
    if target:
        # Given the bare column, SQLite would read all the target's files and not the project's.
        query = query.where(files.c.target.concat("") == target)
    chosen = connection.execute(query).all()
    versions = {text: Version(text) for text in {file.version for file in chosen}}
    return sorted(chosen, key=lambda file: (versions[file.version], file.target, file.published))


def find_file(connection: sa.Connection, target: str, filename: str) -> Row | None:
    """Find a file by name, whether or not it is listed."""
    query = _FILES.where(files.c.target == target, files.c.filename == filename)
    return connection.execute(query).first()


def find_project(connection: sa.Connection, name: str) -> Row | None:
    return connection.execute(projects.select().where(projects.c.name == name)).first()


def releases_of(connection: sa.Connection, project: str) -> list[Row]:
    """List a project's releases, newest first. The project page unpacks these columns."""
    columns = releases.c["id", "version", "uploaded", "yanked", "removed"]
    found = connection.execute(sa.select(*columns).where(releases.c.project == project)).all()
    return sorted(found, key=lambda release: Version(release.version), reverse=True)


def files_of_releases(connection: sa.Connection, ids: Collection[int]) -> Sequence[Row]:
    """List the files of these releases that are on the index, oldest first."""
    query = _FILES.where(files.c.release_id.in_(ids), IS_LISTED).order_by(files.c.published)
    return connection.execute(query).all()


def skip_reasons(connection: sa.Connection, project: str, target: str | None) -> dict[int, str]:
    """Map the id of each skipped release to the reason."""
    query = sa.select(jobs.c.release_id, jobs.c.target, jobs.c.state, jobs.c.reason).join(releases)
    return {
        job.release_id: job.reason
        for job in connection.execute(query.where(releases.c.project == project)).all()
        if job.state == State.SKIPPED and target in (None, job.target)
    }


def verdict_query(build_id: int | sa.ColumnElement[int]) -> sa.Select[*tuple[Any, ...]]:
    """Select the last verification of a build. One that differed always stands."""
    query = builds.select().where(builds.c.original_id == build_id, builds.c.cause.is_(None))
    return query.order_by((builds.c.outcome == Outcome.DIFFERS).desc(), builds.c.id.desc()).limit(1)


def search(connection: sa.Connection, text: str, limit: int) -> list[Row]:
    """Find projects whose normalised names start with `text`, and then those that contain it."""
    ordered = projects.select().order_by(projects.c.name)
    starts = (projects.c.name >= text) & (projects.c.name < f"{text}\x7f")
    found = list(connection.execute(ordered.where(starts).limit(limit)))
    if len(found) < limit:
        inside = ordered.where(projects.c.name.contains(text, autoescape=True), ~starts)
        found += connection.execute(inside.limit(limit - len(found)))
    return found


def find_build(connection: sa.Connection, build_id: int) -> Row | None:
    return connection.execute(_BUILDS.where(builds.c.id == build_id)).first()


def attempts_of(connection: sa.Connection, job_id: int) -> Sequence[Row]:
    query = builds.select().where(builds.c.job_id == job_id).order_by(builds.c.id.desc())
    return connection.execute(query.limit(50)).all()


def files_of(connection: sa.Connection, build_id: int) -> Sequence[Row]:
    query = _FILES.where(files.c.build_id == build_id).order_by(files.c.filename)
    return connection.execute(query).all()


def recent_builds(connection: sa.Connection, limit: int) -> Sequence[Row]:
    query = _BUILDS.where(builds.c.original_id.is_(None)).order_by(builds.c.id.desc())
    return connection.execute(query.limit(limit)).all()
