"""Add why a job is skipped, what each wheel's record says, and where a tree's wheels are from."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("skip", sa.Text()))
    op.add_column("files", _flag("is_alias"))
    op.add_column("files", sa.Column("sdist_sha256", sa.Text()))
    op.add_column("files", _list("warnings"))
    op.add_column("files", sa.Column("warned", sa.Boolean()))
    op.add_column("files", _flag("broken"))
    op.add_column(
        "applications", sa.Column("turn", sa.Integer(), nullable=False, server_default="0")
    )
    op.add_column("applications", _flag("outdated"))
    op.add_column("applications", _list("indexes"))
    op.add_column("applications", _flag("automatic"))
    op.add_column("application_releases", _flag("is_published"))
    op.add_column("application_releases", _list("apt_dependencies"))
    op.add_column("application_releases", _list("warnings"))
    op.add_column("application_releases", sa.Column("index_url", sa.Text()))
    op.add_column("application_releases", sa.Column("find_links", sa.Text()))
    op.execute(
        "UPDATE jobs SET skip = CASE WHEN held THEN 'operator'"
        " WHEN reason = 'it publishes a wheel that fits' THEN 'published'"
        " WHEN reason = 'it has no sdist' THEN 'no-sdist'"
        " WHEN reason = 'it is yanked' THEN 'yanked'"
        " WHEN reason LIKE 'it requires Python%' THEN 'python'"
        " ELSE 'operator' END WHERE state = 'skipped'"
    )
    op.execute(
        "UPDATE files SET is_alias = true WHERE filename LIKE '%armv7l.whl' AND EXISTS (SELECT 1"
        " FROM files AS other WHERE other.release_id = files.release_id"
        " AND other.sha256 = files.sha256 AND other.filename LIKE '%armv6l.whl')"
    )
    sound = (
        "FROM upstream_wheels AS wheel JOIN applications ON applications.target = wheel.target"
        " WHERE applications.id = application_releases.application_id"
        " AND wheel.release_id = application_releases.release_id AND wheel.unfit IS NULL"
    )
    op.execute(
        "UPDATE application_releases SET is_published = true,"
        f" apt_dependencies = (SELECT wheel.apt_dependencies {sound})"
        f" WHERE EXISTS (SELECT 1 {sound})"
    )
    op.drop_table("upstream_wheels")
    op.create_index("ix_files_warned", "files", ["warned", "target", "published", "build_id"])
    op.create_index("ix_applications_turn", "applications", ["turn"])
    op.create_index("ix_applications_checked", "applications", ["automatic", "checked"])


def _flag(name: str) -> sa.Column[bool]:
    return sa.Column(name, sa.Boolean(), nullable=False, server_default=sa.false())


def _list(name: str) -> sa.Column[object]:
    return sa.Column(name, sa.JSON(), nullable=False, server_default="[]")
