"""Read numbers as spreadsheets save them. The decimal mark is never guessed."""

import re
from typing import Literal

from dueline._base.text import quoted
from dueline.errors import Rejected
from dueline_services.files.json_files import as_json

DecimalMark = Literal["point", "comma"]


def _written(mark: str, grouping: str) -> re.Pattern[str]:
    gap = f"[{grouping} '\N{RIGHT SINGLE QUOTATION MARK}\xa0\N{NARROW NO-BREAK SPACE}]"
    # Indian numbers have groups of two before the last.
    whole = rf"0|[1-9]\d*|[1-9]\d{{0,2}}(?:{gap}\d{{3}})+|[1-9]\d?(?:,\d\d)+,\d{{3}}"
    return re.compile(
        rf"(?:(?P<bracket>\()|(?P<sign>[-+\N{{MINUS SIGN}}]))?(?P<whole>{whole}|(?=,))"
        rf"(?:[{mark}](?P<fraction>\d+))?(?P<exponent>[eE][-+]?\d+)?(?(bracket)\))",
        re.ASCII,
    )


_WRITTEN: dict[DecimalMark, re.Pattern[str]] = {
    "point": _written(".", ","),
    "comma": _written(",", "."),
}
_ONE_GROUP = re.compile(r"\d+[^\d\s]\d+")


def standard_number(text: str, field: str, mark: DecimalMark | None, separator: str) -> str:
    """The number as JSON writes it. Text that is not a number is returned unchanged."""
    readings = {
        each: match
        for each, pattern in _WRITTEN.items()
        if (match := pattern.fullmatch(text)) and ("," in text or re.search(r"\D", match["whole"]))
    }
    if not readings or (mark != "comma" and as_json(text)):
        return text
    if mark and mark in readings:
        if _may_be_list(readings[mark]):
            raise _unclear(text, field, f"For the number, write {_as_json(readings[mark])}")
        return _as_json(readings[mark])
    choices = [
        f"--decimal-mark {each} for {_as_json(match)}"
        for each, match in readings.items()
        if not _may_be_list(match)
    ]
    if not choices or (separator == "," and all(map(_may_be_pair, readings.values()))):
        return text
    raise _unclear(text, field, f"Give {', or '.join(choices)}")


def _may_be_list(number: re.Match[str]) -> bool:
    """As 101,102,103 may be. Addresses and phone numbers have the same form."""
    return not (number["fraction"] or _ONE_GROUP.fullmatch(number["whole"]))


def _may_be_pair(number: re.Match[str]) -> bool:
    """As 3,4 may be. Where commas separate the cells, only cents suggest a decimal comma."""
    return number["whole"].isdigit() and len(number["fraction"] or "") != 2


def _as_json(number: re.Match[str]) -> str:
    bracket, sign, whole, fraction, exponent = number.groups("")
    minus = "-" if bracket or sign not in ("", "+") else ""
    digits = re.sub(r"\D", "", whole) or "0"
    return f"{minus}{digits}{fraction and '.'}{fraction}{exponent}"


def _unclear(text: str, field: str, advice: str) -> Rejected:
    return Rejected(
        "invalid_field",
        f"`{field}` is {quoted(text)}, which may be a number. {advice}. "
        f'To keep it as text, write the cell as """{text[:80]}""".',
    )
