"""Read times as spreadsheets save them. An ambiguous date is refused."""

import re
from typing import Literal

from dueline._base.text import quoted
from dueline.errors import Rejected

DateOrder = Literal["dmy", "mdy"]

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_WRITTEN = re.compile(
    r"(\d{1,4}|[a-z]{3,9})[-/., ]+(\d{1,2}|[a-z]{3,9})[-/., ]+(\d{1,4})(?:T|,?\s+)"
    r"(\d{1,2})(:\d\d(?::\d\d(?:\.\d+)?)?)\s*(?:([ap])m)?\s*(Z|UTC|[+-][\d:]+)?",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"\d+(\.\d+)?")
# Outside the years 2001 to 5138, a number is far likelier to be a day count or 202701050900.
_UNIX_SECONDS = 1e9, 1e11


def standard_time(text: str, field: str, order: DateOrder | None) -> str:
    """The time as RFC 3339. Text that is not a time is returned unchanged, to be checked later."""
    seconds = float(text) if _NUMBER.fullmatch(text) else 0
    if seconds and not _UNIX_SECONDS[0] <= seconds < _UNIX_SECONDS[1]:
        raise _unclear(text, field, "which does not look like Unix seconds. Write")
    if not (match := _WRITTEN.fullmatch(text)):
        return text
    first, second, third, hours, rest, half, offset = match.groups()
    dates = _possible_dates(first.lower(), second.lower(), third, order)
    if len(dates) > 1:
        raise _unclear(
            text, field, "which is ambiguous. Give --date-order dmy or --date-order mdy, or write"
        )
    hour = int(hours)
    if not dates or (half and not 1 <= hour <= 12):
        return text
    if half:
        hour = hour % 12 + 12 * (half.lower() == "p")
    return f"{dates.pop()}T{hour:02}{rest}{(offset or '').upper().replace('UTC', 'Z')}"


def _possible_dates(first: str, second: str, third: str, order: DateOrder | None) -> set[str]:
    orders = {
        "dmy": (third, second, first),
        "mdy": (third, first, second),
        "ymd": (first, second, third),
    }
    if len(first) == 4 and first.isdigit():
        possible = ["ymd"]
    elif first.isalpha():
        possible = ["mdy"]
    elif order:
        possible = ["dmy" if second.isalpha() else order]
    else:
        possible = list(orders)
    return {date for each in possible if (date := _date(*orders[each]))}


def _date(year: str, month: str, day: str) -> str | None:
    number = int(month) if month.isdigit() else _MONTH_NUMBERS.get(month, 0)
    if len(year) in (2, 4) and (year + day).isdigit() and 1 <= number <= 12 and int(day) <= 31:
        return f"{year if len(year) == 4 else '20' + year}-{number:02}-{int(day):02}"
    return None


def _unclear(text: str, field: str, advice: str) -> Rejected:
    return Rejected(
        "invalid_time", f'`{field}` is {quoted(text)}, {advice} it as "2027-01-31 09:00".'
    )
