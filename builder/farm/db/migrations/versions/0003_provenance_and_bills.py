"""Add each build's signed provenance and bill of materials."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("builds", sa.Column("provenance_sha256", sa.Text()))
    op.add_column("builds", sa.Column("bill_sha256", sa.Text()))
