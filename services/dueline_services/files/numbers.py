"""Read numbers as spreadsheets save them. The decimal mark is never guessed."""

import re
from typing import Literal

from dueline._base.text import quoted
from dueline.errors import Rejected

DecimalMark = Literal["point", "comma"]


def _written(mark: str, grouping: str) -> re.Pattern[str]:
    gap = f"[{grouping} '\N{RIGHT SINGLE QUOTATION MARK}\xa0\N{NARROW NO-BREAK SPACE}]"
    # Indian numbers have groups of two before the last.
    whole = rf"0|[1-9]\d*|[1-9]\d{{0,2}}(?:{gap}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    return re.compile(
        rf"([-\N{{MINUS SIGN}}]?)({whole})(?:[{mark}](\d+))?([eE][-+]?\d+)?", re.ASCII
    )


_WRITTEN: dict[DecimalMark, re.Pattern[str]] = {
    "point": _written(".", ","),
    "comma": _written(",", "."),
}
_ADDRESS_OR_PHONE = re.compile(r"\d+(\.\d+){3}|\d{3}( \d{3}){2,}")


def standard_number(text: str, field: str, mark: DecimalMark | None, separator: str) -> str:
    """The number as JSON writes it. Text that is not a number is returned unchanged."""
    readings = {
        each: _as_json(match)
        for each, pattern in _WRITTEN.items()
        if (match := pattern.fullmatch(text))
    }
    if not readings or _ADDRESS_OR_PHONE.fullmatch(text):
        return text
    if mark and mark in readings:
        return readings[mark]
    # Files with semicolons come from places where 1.200 is over a thousand.
    if readings.get("point") == text and (separator != ";" or readings.get("comma", text) == text):
        return text
    choices = ", or ".join(f"--decimal-mark {each} for {it}" for each, it in readings.items())
    raise Rejected(
        "invalid_field",
        f"`{field}` is {quoted(text)}, which may be a number. Give {choices}. "
        f'If it is text, write the cell as """{text[:80]}""".',
    )


def _as_json(match: re.Match[str]) -> str:
    sign, whole, fraction, exponent = match.groups("")
    digits = re.sub(r"\D", "", whole)
    return f"{sign and '-'}{digits}{fraction and '.'}{fraction}{exponent}"
