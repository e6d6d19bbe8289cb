"""Builds statements from the tables, so that no list of columns is written twice.

A statement that runs seldom is handed to the ledger as it is, with its values in it. One that runs
often names its parameters with `param`, and is turned into text once, by `sql`.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import msgspec
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql
from sqlalchemy.dialects.postgresql.base import PGDialect

from dueline._ledger.prepared import Prepared

Statement = str | sa.ClauseElement

NOW = sa.cast(sa.literal_column("{now}"), sa.BigInteger)

_WITH_VALUES = PGDialect(paramstyle="pyformat")  # type: ignore[no-untyped-call]
# This style leaves the `%` of our own placeholders alone.
_DIALECT = PGDialect(paramstyle="named")  # type: ignore[no-untyped-call]


def with_values(statement: sa.ClauseElement) -> tuple[str, dict[str, Any]]:
    """Its text, and the values that are in it as parameters."""
    compiled = statement.compile(dialect=_WITH_VALUES, compile_kwargs={"render_postcompile": True})
    return str(compiled), dict(compiled.params or {})


def sql(*statements: sa.ClauseElement) -> str:
    """Constants are written into the text, so nothing that a user gave may be among them."""
    options = {"literal_binds": True}
    return ";".join(str(it.compile(dialect=_DIALECT, compile_kwargs=options)) for it in statements)


def param(name: str, type_name: str = "bigint") -> sa.ColumnElement[Any]:
    return sa.literal_column(f"%({name})s::{type_name}")


def among(column: sa.ColumnElement[Any], name: str) -> sa.ColumnElement[bool]:
    """The parameter `name` is an `array`."""
    return column == sa.func.any(param(name, f"{_type_name(column)}[]"))


def unindexed(column: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    """The same value, hidden from the planner, which might else choose a poor index for it."""
    return column + ("" if isinstance(column.type, sa.Text) else 0)


def named(source: sa.FromClause, names: Iterable[str]) -> list[sa.ColumnElement[Any]]:
    return [source.c[name] for name in names]


def records(table: sa.Table, names: Iterable[str], name: str = "rows") -> sa.Subquery:
    """Rows with these columns of `table`, from a parameter that is made by `as_json`."""
    columns = named(table, names)
    types = [sa.column(it.name, sa.Text if _is_bytes(it) else it.type) for it in columns]
    sent = sa.func.json_to_recordset(param(name, "json")).table_valued(*types)
    given = sent.render_derived("sent", with_types=True).c
    return sa.select(*(_decoded(it, given[it.name]).label(it.name) for it in columns)).subquery(
        name
    )


def insert_from(table: sa.Table, values: Mapping[str, Any], *where: Any) -> postgresql.Insert:
    return postgresql.insert(table).from_select(
        list(values), sa.select(*values.values()).where(*where)
    )


def insert_records(table: sa.Table, names: Iterable[str], **more: Any) -> postgresql.Insert:
    """Insert the parameter `rows`. `more` gives the columns that are the same for all."""
    return insert_from(table, dict(records(table, names).c.items()) | more)


def or_update(insert: postgresql.Insert) -> postgresql.Insert:
    """A row that is there already, by its primary key, gets the new values."""
    key = [column.name for column in insert.table.primary_key]
    new = {it.name: it for it in insert.excluded if it.name not in key}
    return insert.on_conflict_do_update(index_elements=key, set_=new)


class BulkInsert:
    """Sends rows by column, which PostgreSQL reads much faster than JSON.

    A column that is the same in every row is sent only once. This is not COPY, because no timeout
    frees the locks of a client that freezes in the middle of a COPY.
    """

    def __init__(self, table: sa.Table, names: Iterable[str]) -> None:
        self._columns = named(table, names)
        arrays = (param(it.name, f"{_sent_as(it)}[]") for it in self._columns)
        lists = zip(self._columns, map(sa.func.unnest, arrays), strict=True)
        sent = sa.select(*(values.label(it.name) for it, values in lists)).subquery("sent").c
        values = {
            it.name: sa.func.coalesce(
                _from_array(it, sent[it.name]), param(f"same_{it.name}", _type_name(it))
            )
            for it in self._columns
        }
        self.sql = Prepared(sql(insert_from(table, values)))

    def parameters(self, columns: Mapping[str, list[Any]]) -> dict[str, Any]:
        parameters: dict[str, Any] = {}
        for position, column in enumerate(self._columns):
            values, same = columns[column.name], None
            # The first column is always sent in full, because it gives the number of rows.
            if position and values.count(values[0]) == len(values):
                values, same = [], values[0]
            elif isinstance(column.type, sa.ARRAY):
                values = [it and as_json(it) for it in values]
            parameters[column.name], parameters[f"same_{column.name}"] = array(values), same
        return parameters


def array(values: Iterable[int | str | bytes | None]) -> str:
    """An array literal, with bytes as base64. psycopg's own adapter is ten times slower."""
    text = as_json(values if isinstance(values, list) else list(values))
    if "\\" not in text:  # then JSON writes them just as an array does
        return "{" + text[1:-1] + "}"
    quoted = (
        "null" if each is None else '"' + each.replace("\\", "\\\\").replace('"', '\\"') + '"'
        for each in msgspec.json.decode(text)
    )
    return "{" + ",".join(quoted) + "}"


def as_json(value: object) -> str:
    """Bytes become base64."""
    return msgspec.json.encode(value).decode()


def _type_name(column: sa.ColumnElement[Any]) -> str:
    return column.type.compile(_DIALECT).partition(" COLLATE")[0]


def _is_bytes(column: sa.ColumnElement[Any]) -> bool:
    return isinstance(column.type, sa.LargeBinary)


def _sent_as(column: sa.ColumnElement[Any]) -> str:
    if isinstance(column.type, sa.ARRAY):
        return "json"
    return "text" if _is_bytes(column) else _type_name(column)


def _decoded(column: sa.ColumnElement[Any], sent: sa.ColumnElement[Any]) -> sa.ColumnElement[Any]:
    return sa.func.decode(sent, "base64") if _is_bytes(column) else sent


def _from_array(column: sa.ColumnElement[Any], sent: sa.ColumnElement[Any]) -> Any:
    if not isinstance(column.type, sa.ARRAY):
        return _decoded(column, sent)
    elements = sa.select(sa.func.json_array_elements_text(sent)).correlate_except(None)
    return sa.case((sent.is_not(None), sa.func.array(elements.scalar_subquery())))
