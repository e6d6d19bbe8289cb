"""Rows say what kind they are, and whose runs they are."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    for table in ("schedules", "history"):
        op.alter_column(table, "terms", new_column_name="options")
