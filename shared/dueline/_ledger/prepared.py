"""Statements that run so often that planning them would cost more than running them."""

import itertools
import re
from collections.abc import Mapping

_PARAMETER = re.compile(r"%\((\w+)\)s")
_TYPES = {int: "bigint", bool: "boolean"}


class Prepared(str):
    """Marks SQL to be prepared, split at each `;`. Its plans must suit any size of table."""


class PreparedStatements:
    """One connection's statements. They are prepared in SQL, so several share a round trip."""

    def __init__(self) -> None:
        self._calls: dict[str, str] = {}
        self._numbers = itertools.count()
        self.to_send: list[str] = []

    def call_for(self, sql: Prepared, parameters: Mapping[str, object]) -> str:
        """The SQL that executes it. Send everything in `to_send` first."""
        if sql not in self._calls:
            statements = filter(None, map(str.strip, sql.split(";")))
            self._calls[sql] = ";".join(self._prepare(each, parameters) for each in statements)
        return self._calls[sql]

    def _prepare(self, statement: str, parameters: Mapping[str, object]) -> str:
        if statement.startswith(("set ", "begin")):
            return statement
        name = f"dueline_{next(self._numbers)}"
        order = list(dict.fromkeys(_PARAMETER.findall(statement)))
        types = ", ".join(_TYPES.get(type(parameters[each]), "unknown") for each in order)
        body = _PARAMETER.sub(lambda found: f"${order.index(found[1]) + 1}", statement)
        self.to_send.append(f"prepare {name}{types and f'({types})'} as {body}")
        arguments = ", ".join(f"%({each})s" for each in order)
        return f"execute {name}{arguments and f'({arguments})'}"
