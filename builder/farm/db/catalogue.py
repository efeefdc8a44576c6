"""Query what the farm has published and built, and keep what rebuilding has shown of it."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa
from packaging.version import Version

from builder.farm.db.database import Row, Select
from builder.farm.db.schema import (
    Kind,
    Rebuild,
    State,
    builds,
    files,
    jobs,
    projects,
    releases,
    targets,
)

IS_LISTED = files.c.withdrawn.is_(None) & releases.c.removed.is_(None)
IS_COUNTED = IS_LISTED & ~files.c.is_alias
"""Matches each listed wheel once, whatever names it has."""
# Not plain IS NULL, for which SQLite would choose the index of a column that is nearly all null.
# PostgreSQL takes an expression with `=` to be nearly never true, and one with `!=` nearly always.
IS_BUILD_ATTEMPT = sa.case((builds.c.original_id.is_(None), 1), else_=0) != 0
# Few callers want these.
_LONG_COLUMNS = ("requires_dist", "pip_dependencies", "warnings")
_FILE_COLUMNS = [column for column in files.c if column.name not in _LONG_COLUMNS]
LAST_ATTEMPT = (
    sa.select(sa.func.max(builds.c.id)).where(builds.c.job_id == jobs.c.id).scalar_subquery()
)
JOB_WARNINGS = (
    sa.select(files.c.warnings)
    .where(files.c.release_id == jobs.c.release_id, files.c.target.concat("") == jobs.c.target)
    .where(files.c.withdrawn.is_(None))
    .order_by(files.c.published.desc())
    .limit(1)
    .scalar_subquery()
    .label("warnings")
)
"""Those of the wheel that installers get for a job."""
_FILES = sa.select(*_FILE_COLUMNS, *releases.c["project", "version", "yanked", "removed"]).join(
    releases
)
_BUILDS = (
    sa.select(builds, *jobs.c["release_id", "target", "kind", "options"])
    .add_columns(*releases.c["project", "version", "yanked", "removed"])
    .join_from(builds, jobs)
    .join(releases)
)


def of_job(job: Row) -> sa.ColumnElement[bool]:
    """Match the files of a job's release and target."""
    return sa.and_(files.c.release_id == job.release_id, on_target(job.target))


def on_target(target: str) -> sa.ColumnElement[bool]:
    # Given the bare column, SQLite would read all the target's files and not the release's.
    return files.c.target.concat("") == target


def target_serials(connection: sa.Connection) -> dict[str, int]:
    return {row.name: row.serial for row in connection.execute(targets.select().order_by("name"))}


def rough_size(connection: sa.Connection) -> int:
    """Estimate the number of jobs and attempts at once, from their highest ids."""
    highest = (sa.select(sa.func.max(table.c.id)).scalar_subquery() for table in (jobs, builds))
    return sum(filter(None, connection.execute(sa.select(*highest)).one()))


def listed_projects(connection: sa.Connection, target: str) -> Sequence[str]:
    query = sa.select(releases.c.project).join(files).where(files.c.target == target, IS_LISTED)
    return connection.scalars(query.distinct().order_by(releases.c.project)).all()


def listed_files(
    connection: sa.Connection, project: str, target: str | None = None, *more: sa.Column[Any]
) -> list[Row]:
    """List a project's files that are on the index, oldest version first, with `more` columns."""
    query = _FILES.add_columns(*more).where(releases.c.project == project, IS_LISTED)
    if target:
        query = query.where(on_target(target))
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


def skip_reasons(connection: sa.Connection, project: str, target: str | None) -> dict[int, str]:
    """Map the id of each skipped release to the reason."""
    query = sa.select(jobs.c.release_id, jobs.c.target, jobs.c.state, jobs.c.reason).join(releases)
    return {
        job.release_id: job.reason
        for job in connection.execute(query.where(releases.c.project == project)).all()
        if job.state == State.SKIPPED and target in (None, job.target)
    }


def find_build(connection: sa.Connection, build_id: int) -> Row | None:
    return connection.execute(_BUILDS.where(builds.c.id == build_id)).first()


def attempts_query(job_id: int) -> Select:
    return builds.select().where(builds.c.job_id == job_id).order_by(builds.c.id.desc())


def find_job(connection: sa.Connection, job_id: int) -> Row:
    return connection.execute(jobs.select().where(jobs.c.id == job_id)).one()


def jobs_of(connection: sa.Connection, release_id: int) -> list[Row]:
    """List the jobs that build a release."""
    query = jobs.select().where(jobs.c.release_id == release_id).order_by(jobs.c.target)
    return [job for job in connection.execute(query) if job.kind == Kind.BUILD]


def files_of_job(connection: sa.Connection, job: Row) -> Sequence[Row]:
    """List every file of a job's release and target, oldest first."""
    return connection.execute(_FILES.where(of_job(job)).order_by(files.c.published)).all()


def recent_builds(connection: sa.Connection, limit: int) -> Sequence[Row]:
    is_withdrawn = sa.exists().where(
        files.c.build_id == builds.c.id, files.c.withdrawn.is_not(None)
    )
    query = _BUILDS.add_columns(is_withdrawn.label("is_withdrawn"))
    query = query.where(IS_BUILD_ATTEMPT).order_by(builds.c.id.desc())
    return connection.execute(query.limit(limit)).all()


def published_build(connection: sa.Connection, job: Row) -> Row | None:
    """Find the build that made the newest listed wheel of a job's release and target."""
    query = sa.select(builds, files.c.target).join(files)
    query = query.where(of_job(job), files.c.withdrawn.is_(None))
    return connection.execute(query.order_by(builds.c.id.desc()).limit(1)).first()


def note_verdict(connection: sa.Connection, job: Row, original_id: int, verdict: Rebuild) -> None:
    """Give a verdict to the bytes that a build made, unless they have one that outranks it."""
    sha256 = connection.scalar(sa.select(files.c.sha256).where(files.c.build_id == original_id))
    weaker = list(Rebuild)[: list(Rebuild).index(verdict)]
    same_bytes = files.update().where(of_job(job), files.c.sha256 == sha256)
    connection.execute(
        same_bytes.where(files.c.verdict.concat("").in_(weaker)), {"verdict": verdict}
    )


def rebuilds_query(wheels: Sequence[Row]) -> Select:
    """Select the attempts to reproduce these files, newest first."""
    originals = {file.build_id for file in wheels}
    return builds.select().where(builds.c.original_id.in_(originals)).order_by(builds.c.id.desc())


def verification_of(connection: sa.Connection, job: Row) -> Row | None:
    """Find the job that verifies the wheel of a job's release and target."""
    same = (jobs.c.release_id == job.release_id) & (jobs.c.target == job.target)
    return connection.execute(jobs.select().where(same, jobs.c.kind == Kind.VERIFY)).first()
