"""Keep a spreadsheet from taking a cell for a formula, in a way that can be undone exactly."""

import re

_SIGN = "[=+\\-@\uff1d\uff0b\uff0d\uff20]"  # and their full-width forms, which Excel accepts
# A spreadsheet that expects another separator starts a new cell at each of these.
_BREAK = r"(?<=[;\t\r\n])"
_THEN_A_SIGN = rf"(?=['\" ]*+{_SIGN})"
_INNER = re.compile(_BREAK + _THEN_A_SIGN)
_INNER_GUARD = re.compile(f"{_BREAK}'{_THEN_A_SIGN}")
# The apostrophe also protects what an import would trim: outer spaces, and the empty string.
_NEEDS_GUARD = re.compile(rf"\A'*+(?:{_SIGN}|\s|\Z)|\s\Z|{_INNER.pattern}")


def guard(text: str) -> str:
    return "'" + _INNER.sub("'", text) if _NEEDS_GUARD.search(text) else text


def unguard(cell: str) -> str | None:
    """None if the cell has no guard: the apostrophe of "'tis" belongs to the text."""
    if cell.startswith("'") and _NEEDS_GUARD.search(cell[1:]):
        return _INNER_GUARD.sub("", cell[1:])
    return None
