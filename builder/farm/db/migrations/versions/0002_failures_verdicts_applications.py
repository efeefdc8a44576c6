"""Add each job's cause of failure, each wheel's verdict and requirements, and applications."""

import sqlalchemy as sa
from alembic import op

from builder.farm.db.failures import group_of

revision = "0002"
down_revision = "0001"

ID = sa.BigInteger().with_variant(sa.Integer(), "sqlite")
NAME = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
MOMENT = sa.DateTime(timezone=True)
LISTING = ["state", "kind", "target", "since", "id"]


def upgrade() -> None:
    op.add_column("jobs", sa.Column("cause", sa.Text()))
    op.add_column("jobs", sa.Column("failure_group", sa.Text()))
    op.add_column(
        "files", sa.Column("verdict", sa.Text(), nullable=False, server_default="unchecked")
    )
    op.add_column("files", sa.Column("requires_dist", sa.JSON()))
    op.add_column("files", sa.Column("pip_dependencies", sa.JSON()))
    op.add_column(
        "watches", sa.Column("deps", sa.Boolean(), nullable=False, server_default=sa.false())
    )
    _fill_causes()
    _fill_verdicts()
    op.create_index("ix_jobs_listing", "jobs", LISTING)
    op.create_index("ix_files_listing", "files", ["verdict", "target", "published", "build_id"])
    for name, table, columns, condition in (
        ("ix_jobs_cause", "jobs", ["cause", *LISTING], "cause IS NOT NULL"),
        ("ix_jobs_group", "jobs", ["failure_group", *LISTING], "failure_group IS NOT NULL"),
        ("ix_builds_cause", "builds", ["cause", "finished"], "cause IS NOT NULL"),
        ("ix_watches_failing", "watches", ["project"], "problem <> ''"),
    ):
        where = sa.text(condition)
        op.create_index(name, table, columns, sqlite_where=where, postgresql_where=where)
    _create_tables()


def _fill_causes() -> None:
    """Read the cause from the reason, which for a failure is `CAUSE: MESSAGE`."""
    connection = op.get_bind()
    failed = sa.text(
        "SELECT jobs.id, reason, project, version FROM jobs"
        " JOIN releases ON releases.id = jobs.release_id"
        " WHERE state IN ('failed', 'queued', 'running') AND reason <> ''"
        " AND jobs.id > :last ORDER BY jobs.id LIMIT 5000"
    )
    update = sa.text("UPDATE jobs SET cause = :cause, failure_group = :group WHERE id = :id")
    last = 0
    while batch := connection.execute(failed, {"last": last}).all():
        rows = [
            {
                "id": job.id,
                "cause": job.reason.partition(":")[0],
                "group": group_of(job, job.reason),
            }
            for job in batch
        ]
        connection.execute(update, rows)
        last = batch[-1].id


def _fill_verdicts() -> None:
    rebuilt = "SELECT original_id FROM builds WHERE original_id IS NOT NULL AND outcome ="
    given_up = "job_id IN (SELECT id FROM jobs WHERE kind = 'verify' AND state = 'failed')"
    for verdict, originals in (
        ("failed", f"{rebuilt} 'failed' AND {given_up}"),
        ("reproduced", f"{rebuilt} 'reproduced'"),
        ("differs", f"{rebuilt} 'differs'"),
    ):
        op.execute(f"UPDATE files SET verdict = '{verdict}' WHERE build_id IN ({originals})")


def _create_tables() -> None:
    op.create_table(
        "upstream_wheels",
        sa.Column("release_id", ID, sa.ForeignKey("releases.id"), primary_key=True),
        sa.Column("target", NAME, sa.ForeignKey("targets.name"), primary_key=True),
        sa.Column("requires_dist", sa.JSON(), nullable=False),
        sa.Column("apt_dependencies", sa.JSON(), nullable=False),
        sa.Column("unfit", sa.Text()),
    )
    op.create_table(
        "applications",
        sa.Column("id", NAME, primary_key=True),
        sa.Column("label", sa.Text(), nullable=False),
        sa.Column("sources", sa.JSON(), nullable=False),
        sa.Column("target", NAME, sa.ForeignKey("targets.name"), nullable=False),
        sa.Column("requirements", sa.JSON(), nullable=False),
        sa.Column("priority", sa.Integer(), nullable=False),
        sa.Column("options", sa.JSON(), nullable=False),
        sa.Column("schedule", sa.Text()),
        sa.Column("due", MOMENT, index=True),
        sa.Column("slot", sa.Text()),
        sa.Column("faults", sa.Integer(), nullable=False),
        sa.Column("checked", MOMENT),
        sa.Column("problem", sa.Text(), nullable=False),
    )
    op.create_table(
        "application_releases",
        sa.Column("application_id", NAME, sa.ForeignKey("applications.id"), primary_key=True),
        sa.Column("release_id", ID, sa.ForeignKey("releases.id"), primary_key=True, index=True),
    )
