"""Alembic's entry point. `dueline._ledger.migrate` hands it an open transaction."""

from alembic import context

context.configure(
    connection=context.config.attributes["connection"],
    version_table="schema_version",
    version_table_schema=context.config.attributes["namespace"],
)
context.run_migrations()
