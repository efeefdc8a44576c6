"""Define the catalogue's tables. Every change here needs a revision in `migrations/versions`."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Any

import sqlalchemy as sa
from sqlalchemy import Column, ForeignKey, Index, Integer, Table, Text, UniqueConstraint


class Kind(StrEnum):
    """Say whether a job builds a wheel, or rebuilds one to compare."""

    BUILD = "build"
    VERIFY = "verify"


class State(StrEnum):
    """Say where a job stands."""

    QUEUED = "queued"
    RUNNING = "running"
    BUILT = "built"
    FAILED = "failed"
    SKIPPED = "skipped"
    CANCELLED = "cancelled"
    WITHDRAWN = "withdrawn"


class Skip(StrEnum):
    """Say why a job is skipped."""

    OPERATOR = "operator"
    PUBLISHED = "published"
    """The release publishes a wheel that fits."""
    NO_SDIST = "no-sdist"
    PYTHON = "python"
    YANKED = "yanked"


class Outcome(StrEnum):
    """Say how one attempt ended."""

    BUILT = "built"
    FAILED = "failed"
    REPRODUCED = "reproduced"
    DIFFERS = "differs"


class Rebuild(StrEnum):
    """Say what rebuilding a wheel showed. A later member outranks an earlier one for good."""

    UNCHECKED = "unchecked"
    FAILED = "failed"
    REPRODUCED = "reproduced"
    DIFFERS = "differs"


ACTIVE = (State.QUEUED, State.RUNNING)


class Moment(sa.TypeDecorator[datetime]):
    """Store a time in UTC. SQLite would drop the zone, and PostgreSQL would use the session's."""

    impl = sa.DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value.astimezone(UTC) if value else None

    def process_result_value(self, value: datetime | None, dialect: sa.Dialect) -> datetime | None:
        return value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC) if value else None


# SQLite numbers the rows only of a key that is spelled INTEGER.
Id = sa.BigInteger().with_variant(Integer(), "sqlite")
# Sorted by bytes everywhere, so that an index serves searches by prefix.
Name = Text().with_variant(Text(collation="C"), "postgresql")

metadata = sa.MetaData(
    naming_convention={
        "pk": "pk_%(table_name)s",
        "fk": "fk_%(table_name)s_%(column_0_name)s",
        "uq": "uq_%(table_name)s_%(column_0_N_name)s",
        "ix": "ix_%(table_name)s_%(column_0_N_name)s",
    }
)


def _partial_index(name: str, condition: str, *columns: sa.Column[Any]) -> None:
    Index(name, *columns, sqlite_where=sa.text(condition), postgresql_where=sa.text(condition))


# One row. The store holds the same id.
identity = Table(
    "identity",
    metadata,
    Column("id", Text, primary_key=True),
    Column("has_store", sa.Boolean, nullable=False),
)

targets = Table(
    "targets",
    metadata,
    Column("name", Name, primary_key=True),
    # Grows whenever the target's list of projects may have changed.
    Column("serial", sa.BigInteger, nullable=False, default=0),
)

projects = Table(
    "projects",
    metadata,
    Column("name", Name, primary_key=True),
    Column("summary", Text, nullable=False, default=""),
    Column("skip_reason", Text),
)

releases = Table(
    "releases",
    metadata,
    Column("id", Id, primary_key=True),
    Column("project", Name, ForeignKey("projects.name"), nullable=False),
    Column("version", Text, nullable=False),
    # The same for 1.0 and 1.0.0.
    Column("version_key", Name, nullable=False),
    # The sdist's hash or, where the index gives none, its name.
    Column("sdist", Text),
    Column("uploaded", Moment),
    # The reason, which may be empty; null unless yanked.
    Column("yanked", Text),
    # A digest of the addresses of the pages that last showed it.
    Column("origin", Text),
    Column("removed", Moment),
    UniqueConstraint("project", "version_key"),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Id, primary_key=True),
    Column("release_id", Id, ForeignKey("releases.id"), nullable=False),
    Column("target", Name, ForeignKey("targets.name"), nullable=False),
    Column("kind", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("reason", Text, nullable=False, default=""),
    # An operator chose the state, so the watcher leaves it alone.
    Column("held", sa.Boolean, nullable=False, default=False),
    Column("priority", Integer, nullable=False, default=0),
    Column("options", sa.JSON, nullable=False, default={}),
    # Grows each time the job is queued. Work done for an earlier turn changes nothing.
    Column("turn", Integer, nullable=False, default=0),
    # Faults of a host or an index since it was asked for.
    Column("faults", Integer, nullable=False, default=0),
    # It failed before, and is to be built only with inputs that have not failed yet.
    Column("recheck", sa.Boolean, nullable=False, default=False),
    Column("slot", Text),
    # When it entered the state; for a queued job, when it may start.
    Column("since", Moment, nullable=False),
    # Both are null unless `reason` is a failure. Jobs that failed alike share a group.
    Column("cause", Text),
    Column("failure_group", Text),
    # Null unless it is skipped.
    Column("skip", Text),
    UniqueConstraint("release_id", "target", "kind"),
)
Index(
    "ix_jobs_waiting",
    jobs.c.state,
    jobs.c.kind,
    jobs.c.target,
    jobs.c.priority.desc(),
    jobs.c.since,
)
# Not `kind` first: SQLite keeps no statistics, and would read every build job to find one.
_LISTING = (jobs.c.state, jobs.c.kind, jobs.c.target, jobs.c.since, jobs.c.id)
Index("ix_jobs_listing", *_LISTING)
_partial_index("ix_jobs_cause", "cause IS NOT NULL", jobs.c.cause, *_LISTING)
_partial_index("ix_jobs_group", "failure_group IS NOT NULL", jobs.c.failure_group, *_LISTING)

builds = Table(
    "builds",
    metadata,
    Column("id", Id, primary_key=True),
    Column("job_id", Id, ForeignKey("jobs.id"), nullable=False, index=True),
    # For a verification, the build that it repeated.
    Column("original_id", Id, ForeignKey("builds.id"), index=True),
    Column("outcome", Text, nullable=False),
    Column("cause", Text),
    Column("message", Text, nullable=False, default=""),
    Column("worker", Text, nullable=False),
    Column("finished", Moment, nullable=False, index=True),
    Column("seconds", sa.Float, nullable=False),
    Column("inputs_key", Text),
    Column("log_sha256", Text),
    Column("record_sha256", Text),
    Column("provenance_sha256", Text),
    Column("bill_sha256", Text),
    Column("differences", sa.JSON, nullable=False, default=[]),
    # An id is in a page's address, so that of a pruned build is not given out again.
    sqlite_autoincrement=True,
)
_partial_index("ix_builds_cause", "cause IS NOT NULL", builds.c.cause, builds.c.finished)

# Rows are never deleted: that is how a name keeps its bytes.
files = Table(
    "files",
    metadata,
    Column("target", Name, ForeignKey("targets.name"), primary_key=True),
    Column("filename", Name, primary_key=True),
    Column("release_id", Id, ForeignKey("releases.id"), nullable=False, index=True),
    Column("build_id", Id, ForeignKey("builds.id"), nullable=False, index=True),
    Column("sha256", Text, nullable=False),
    Column("size", sa.BigInteger, nullable=False),
    Column("metadata_sha256", Text, nullable=False),
    Column("requires_python", Text),
    Column("builder_abi", Text, nullable=False),
    Column("apt_dependencies", sa.JSON, nullable=False),
    Column("published", Moment, nullable=False),
    # The reason; null unless withdrawn.
    Column("withdrawn", Text),
    Column("verdict", Text, nullable=False, server_default=Rebuild.UNCHECKED),
    # Both are null for a wheel from before revision 0002, until its metadata is read.
    Column("requires_dist", sa.JSON(none_as_null=True)),
    Column("pip_dependencies", sa.JSON(none_as_null=True)),
    # A second name for the same build's bytes, as an ARMv6 wheel has for ARMv7.
    Column("is_alias", sa.Boolean, nullable=False, server_default=sa.false()),
    Column("sdist_sha256", Text),
    # The kind and the message of each warning.
    Column("warnings", sa.JSON, nullable=False, server_default="[]"),
    # Whether it has warnings. Null for a wheel from before revision 0004, until its record is read.
    Column("warned", sa.Boolean),
    # The farm withdrew it, and not an operator. A build that finds the bytes sound lists it again.
    Column("broken", sa.Boolean, nullable=False, server_default=sa.false()),
)
Index("ix_files_listing", files.c.verdict, files.c.target, files.c.published, files.c.build_id)
Index("ix_files_warned", files.c.warned, files.c.target, files.c.published, files.c.build_id)

shared_wheels = Table(
    "shared_wheels",
    metadata,
    Column("key", Name, primary_key=True),
    Column("sha256", Text, nullable=False),
    Column("record_sha256", Text, nullable=False),
    Column("added", Moment, nullable=False),
)

watches = Table(
    "watches",
    metadata,
    Column("project", Name, primary_key=True),
    Column("targets", sa.JSON, nullable=False),
    Column("latest", Integer),
    Column("since", Moment),
    Column("always", sa.Boolean, nullable=False, default=False),
    Column("priority", Integer, nullable=False, default=0),
    Column("options", sa.JSON, nullable=False, default={}),
    # Empty for the farm's own schedule.
    Column("schedule", Text, nullable=False, default=""),
    # It came from following the whole index, and not from an operator.
    Column("automatic", sa.Boolean, nullable=False, default=False),
    # The project's serial on the index's front page: now, and when it was last checked.
    Column("serial", sa.BigInteger),
    Column("checked_serial", sa.BigInteger),
    Column("checked", Moment),
    # A digest of the releases as they were then.
    Column("seen", Text),
    Column("problem", Text, nullable=False, default=""),
    # Each release that the rule chooses becomes an application.
    Column("deps", sa.Boolean, nullable=False, server_default=sa.false()),
)
_partial_index("ix_watches_failing", "problem <> ''", watches.c.project)

# Requirements whose whole run-time tree a board is to get without a compiler.
applications = Table(
    "applications",
    metadata,
    # A digest of what was named, and for which target.
    Column("id", Name, primary_key=True),
    # The specs and the names of the files, for people.
    Column("label", Text, nullable=False),
    # The projects and the paths of the files, for `unwatch`.
    Column("sources", sa.JSON, nullable=False),
    Column("target", Name, ForeignKey("targets.name"), nullable=False),
    Column("requirements", sa.JSON, nullable=False),
    Column("priority", Integer, nullable=False),
    Column("options", sa.JSON, nullable=False),
    # Null unless it is watched; then empty for the farm's own schedule.
    Column("schedule", Text),
    # Null unless it has an entry in the queue; then, when that may be taken.
    Column("due", Moment, index=True),
    # Unused since revision 0004.
    Column("slot", Text),
    Column("faults", Integer, nullable=False, default=0),
    Column("checked", Moment),
    Column("problem", Text, nullable=False, default=""),
    # Grows whenever it is to be resolved again. 0 for one from before revision 0004.
    Column("turn", Integer, nullable=False, server_default="0", index=True),
    # Its releases are not to be relied on until it is resolved again.
    Column("outdated", sa.Boolean, nullable=False, server_default=sa.false()),
    # Where it was resolved from, without credentials.
    Column("indexes", sa.JSON, nullable=False, server_default="[]"),
    # Nobody named it: it is one release, resolved for that release's page. It queues no jobs.
    Column("automatic", sa.Boolean, nullable=False, server_default=sa.false()),
)
Index("ix_applications_checked", applications.c.automatic, applications.c.checked)

# The releases that were last chosen for an application.
application_releases = Table(
    "application_releases",
    metadata,
    Column("application_id", Name, ForeignKey("applications.id"), primary_key=True),
    Column("release_id", Id, ForeignKey("releases.id"), primary_key=True, index=True),
    # The release's own wheel is taken, and not the farm's, whose facts are in `files`.
    Column("is_published", sa.Boolean, nullable=False, server_default=sa.false()),
    Column("apt_dependencies", sa.JSON, nullable=False, server_default="[]"),
    Column("warnings", sa.JSON, nullable=False, server_default="[]"),
    # Where pip is to look for it. Both are null for pip's default index.
    Column("index_url", Text),
    Column("find_links", Text),
)

# One row for each process that takes jobs. A worker has one or more.
slots = Table(
    "slots",
    metadata,
    Column("id", Text, primary_key=True),
    Column("worker", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("targets", sa.JSON, nullable=False),
    Column("cores", Integer, nullable=False),
    Column("memory", sa.BigInteger, nullable=False),
    # Why it takes no jobs; empty when it does.
    Column("paused", Text, nullable=False, default=""),
    Column("started", Moment, nullable=False),
    # It counts as dead after this time on the database's clock.
    Column("expires", Moment, nullable=False),
)
