"""Keep what rebuilding has shown of each wheel. A verdict is on the bytes, under every name."""

from collections.abc import Sequence

import sqlalchemy as sa

from builder.farm.catalogue import of_job
from builder.farm.database import Row, Select
from builder.farm.schema import Kind, Verdict, builds, files, jobs


def published_build(connection: sa.Connection, job: Row) -> Row | None:
    """Find the build that made the newest listed wheel of a job's release and target."""
    query = sa.select(builds, files.c.target).join(files)
    query = query.where(of_job(job), files.c.withdrawn.is_(None))
    return connection.execute(query.order_by(builds.c.id.desc()).limit(1)).first()


def note_verdict(connection: sa.Connection, job: Row, original_id: int, verdict: Verdict) -> None:
    """Give a verdict to the bytes that a build made, unless they have one that outranks it."""
    sha256 = connection.scalar(sa.select(files.c.sha256).where(files.c.build_id == original_id))
    weaker = list(Verdict)[: list(Verdict).index(verdict)]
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
