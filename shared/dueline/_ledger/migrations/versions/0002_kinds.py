"""Each row says what kind it is, and whose run it is.

The first release cannot work with this schema. It cannot claim a run, or load a row to change
it, without naming a column that is renamed here. So a role that was left running loses nothing.
"""

from pathlib import Path

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.execute(Path(__file__).with_suffix(".sql").read_text(encoding="utf-8"))
