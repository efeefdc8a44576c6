"""The first catalogue."""

import uuid

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
MOMENT = sa.DateTime(timezone=True)


def upgrade() -> None:
    identity = op.create_table(
        "identity",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("has_store", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_identity"),
    )
    op.bulk_insert(identity, [{"id": uuid.uuid4().hex, "has_store": False}])
    op.create_table(
        "projects",
        sa.Column("name", NAME, nullable=False),
        sa.Column("summary", sa.Text(), nullable=False),
        sa.Column("skip_reason", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("name", name="pk_projects"),
    )
    op.create_table(
        "shared_wheels",
        sa.Column("key", NAME, nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("record_sha256", sa.Text(), nullable=False),
        sa.Column("added", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_shared_wheels"),
    )
    op.create_table(
        "slots",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("worker", sa.Text(), nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("targets", sa.JSON(), nullable=False),
        sa.Column("cores", sa.Integer(), nullable=False),
        sa.Column("memory", sa.BigInteger(), nullable=False),
        sa.Column("paused", sa.Text(), nullable=False),
        sa.Column("started", MOMENT, nullable=False),
        sa.Column("expires", MOMENT, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_slots"),
    )
    op.create_table(
        "targets",
        sa.Column("name", NAME, nullable=False),
        sa.Column("serial", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("name", name="pk_targets"),
    )
    op.create_table(
        "watches",
        sa.Column("project", NAME, nullable=False),
        sa.Column("targets", sa.JSON(), nullable=False),
        sa.Column("latest", sa.Integer(), nullable=True),
        sa.Column("since", MOMENT, nullable=True),
        sa.Column("always", sa.Boolean(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("options", sa.JSON(), nullable=False),
        sa.Column("schedule", sa.Text(), nullable=False),
        sa.Column("automatic", sa.Boolean(), nullable=False),
        sa.Column("serial", sa.BigInteger(), nullable=True),
        sa.Column("checked_serial", sa.BigInteger(), nullable=True),
        sa.Column("checked", MOMENT, nullable=True),
        sa.Column("seen", sa.Text(), nullable=True),
        sa.Column("problem", sa.Text(), nullable=False),
        sa.PrimaryKeyConstraint("project", name="pk_watches"),
    )
    op.create_table(
        "releases",
        sa.Column("id", ID, nullable=False),
        sa.Column("project", NAME, nullable=False),
        sa.Column("version", sa.Text(), nullable=False),
        sa.Column("version_key", NAME, nullable=False),
        sa.Column("sdist", sa.Text(), nullable=True),
        sa.Column("uploaded", MOMENT, nullable=True),
        sa.Column("yanked", sa.Text(), nullable=True),
        sa.Column("origin", sa.Text(), nullable=True),
        sa.Column("removed", MOMENT, nullable=True),
        sa.ForeignKeyConstraint(["project"], ["projects.name"], name="fk_releases_project"),
        sa.PrimaryKeyConstraint("id", name="pk_releases"),
        sa.UniqueConstraint("project", "version_key", name="uq_releases_project_version_key"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", ID, nullable=False),
        sa.Column("release_id", ID, nullable=False),
        sa.Column("target", NAME, nullable=False),
        sa.Column("kind", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("held", sa.Boolean(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("options", sa.JSON(), nullable=False),
        sa.Column("turn", sa.Integer(), nullable=False),
        sa.Column("faults", sa.Integer(), nullable=False),
        sa.Column("recheck", sa.Boolean(), nullable=False),
        sa.Column("slot", sa.Text(), nullable=True),
        sa.Column("since", MOMENT, nullable=False),
        sa.ForeignKeyConstraint(["release_id"], ["releases.id"], name="fk_jobs_release_id"),
        sa.ForeignKeyConstraint(["target"], ["targets.name"], name="fk_jobs_target"),
        sa.PrimaryKeyConstraint("id", name="pk_jobs"),
        sa.UniqueConstraint("release_id", "target", "kind", name="uq_jobs_release_id_target_kind"),
    )
    op.create_index(
        "ix_jobs_waiting",
        "jobs",
        ["state", "kind", "target", sa.literal_column("priority DESC"), "since"],
    )
    op.create_table(
        "builds",
        sa.Column("id", ID, nullable=False),
        sa.Column("job_id", ID, nullable=False),
        sa.Column("original_id", ID, nullable=True),
        sa.Column("outcome", sa.Text(), nullable=False),
        sa.Column("cause", sa.Text(), nullable=True),
        sa.Column("message", sa.Text(), nullable=False),
        sa.Column("worker", sa.Text(), nullable=False),
        sa.Column("finished", MOMENT, nullable=False),
        sa.Column("seconds", sa.Float(), nullable=False),
        sa.Column("inputs_key", sa.Text(), nullable=True),
        sa.Column("log_sha256", sa.Text(), nullable=True),
        sa.Column("record_sha256", sa.Text(), nullable=True),
        sa.Column("differences", sa.JSON(), nullable=False),
        sa.ForeignKeyConstraint(["job_id"], ["jobs.id"], name="fk_builds_job_id"),
        sa.ForeignKeyConstraint(["original_id"], ["builds.id"], name="fk_builds_original_id"),
        sa.PrimaryKeyConstraint("id", name="pk_builds"),
        sqlite_autoincrement=True,
    )
    op.create_index("ix_builds_finished", "builds", ["finished"])
    op.create_index("ix_builds_job_id", "builds", ["job_id"])
    op.create_index("ix_builds_original_id", "builds", ["original_id"])
    op.create_table(
        "files",
        sa.Column("target", NAME, nullable=False),
        sa.Column("filename", NAME, nullable=False),
        sa.Column("release_id", ID, nullable=False),
        sa.Column("build_id", ID, nullable=False),
        sa.Column("sha256", sa.Text(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("metadata_sha256", sa.Text(), nullable=False),
        sa.Column("requires_python", sa.Text(), nullable=True),
        sa.Column("builder_abi", sa.Text(), nullable=False),
        sa.Column("apt_dependencies", sa.JSON(), nullable=False),
        sa.Column("published", MOMENT, nullable=False),
        sa.Column("withdrawn", sa.Text(), nullable=True),
        sa.ForeignKeyConstraint(["build_id"], ["builds.id"], name="fk_files_build_id"),
        sa.ForeignKeyConstraint(["release_id"], ["releases.id"], name="fk_files_release_id"),
        sa.ForeignKeyConstraint(["target"], ["targets.name"], name="fk_files_target"),
        sa.PrimaryKeyConstraint("target", "filename", name="pk_files"),
    )
    op.create_index("ix_files_build_id", "files", ["build_id"])
    op.create_index("ix_files_release_id", "files", ["release_id"])
