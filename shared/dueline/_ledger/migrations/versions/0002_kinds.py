"""Each row says what kind it is, and whose run it is.

The first release cannot work with this schema. Every statement with which it would change a row
names a column that is renamed here, so a role that was left running stops, and loses nothing.
"""

from pathlib import Path

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.execute(Path(__file__).with_suffix(".sql").read_text(encoding="utf-8"))
