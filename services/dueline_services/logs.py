"""How every process logs."""

import logging
import os


def configure() -> None:
    """To standard error, unless the user's app has set up logging in its own way."""
    logging.basicConfig(format="%(asctime)s %(levelname)-7s %(message)s", level=logging.INFO)
    level = os.environ.get("DUELINE_LOG_LEVEL", "info").upper()
    logging.getLogger("dueline").setLevel(logging.getLevelNamesMapping().get(level, logging.INFO))
    logging.getLogger("alembic").setLevel(logging.WARNING)
    logging.getLogger("psycopg").setLevel(logging.ERROR)
