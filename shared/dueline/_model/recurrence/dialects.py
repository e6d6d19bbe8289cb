"""Advice for the cron expressions of Quartz and EventBridge, which Dueline refuses.

Both write `?` in the day field that does not count, number Sunday 1, and have a year last. Quartz
has seconds first, and its year is optional. So the place of the `?` tells the two apart.
"""

import re
from datetime import UTC

from cronsim.cronsim import SYMBOLIC_DAYS

from dueline._model.recurrence.cron import Cron

_DAYS = {str(number): day for number, day in enumerate(SYMBOLIC_DAYS, 1)}
_DAY = "|".join([*_DAYS, *_DAYS.values()])
_WEEKDAYS = re.compile(rf"({_DAY})(?:(L|#[1-5])|(?:-({_DAY}))?(/[1-7])?)")
_NUMBERED = re.compile(r"(?<![#/])\d")
_DIFFERENCES = (
    "Dueline's cron has no `?` and no year, has seconds first if it has six fields, and numbers "
    "Sunday 0 or 7, where Quartz and EventBridge number it 1."
)


def dialect_advice(expression: str) -> str | None:
    """None if the expression does not look like one of theirs."""
    fields = expression.upper().removeprefix("CRON(").removesuffix(")").split()
    if "?" not in expression and len(fields) != 7:
        return None
    if len(fields) == 5 and not _NUMBERED.search(fields[4]):  # schedulers differ on the numbers
        return _advice(_translated("0", *fields, "*"), "It")
    if len(fields) == 6 and "?" in (fields[2], fields[4]):
        return _advice(_translated("0", *fields), "In EventBridge it")
    if len(fields) == 7:
        return _advice(_translated(*fields), "In Quartz it")
    if len(fields) == 6:
        advice = _advice(_translated(*fields, "*"), "In Quartz it")
        if _NUMBERED.search(fields[5]):
            advice += " Spring numbers weekdays as Dueline does, so keep a Spring job's numbers."
        return advice
    return _DIFFERENCES


def _advice(fields: list[str], subject: str) -> str:
    expression = " ".join(fields)
    try:
        Cron(expression, UTC, "shift", "first")
    except ValueError:
        return f"{_DIFFERENCES} This expression cannot be translated for you."
    return f"{_DIFFERENCES} {subject} means the same as `{expression}`: write that."


def _translated(*fields: str) -> list[str]:
    """Seven fields of Quartz as Dueline's five or six, or no fields if the meaning would change."""
    second, minute, hour, day, month, weekdays, year = fields
    if year != "*" or not ("?" in (day, weekdays) or weekdays == "*"):
        return []
    terms = ["*"] if weekdays == "?" else [_weekdays(term) for term in weekdays.split(",")]
    if not all(terms):
        return []
    seconds = [] if second == "0" else [second]
    return [*seconds, minute, hour, "*" if day == "?" else day, month, ",".join(terms)]


def _weekdays(term: str) -> str:
    """One item of the day-of-week field, by name where cronsim takes a name. Empty if unknown."""
    if re.fullmatch(r"\*(/[1-7])?", term):
        return term
    if term == "L":
        return "SAT"
    if not (match := _WEEKDAYS.fullmatch(term)):
        return ""
    first, which, last, step = (_DAYS.get(part, part) for part in match.groups(""))
    if which == "L":
        return f"{SYMBOLIC_DAYS.index(first)}L"
    if last or step:  # an open step would go on to 7, which is Sunday here
        return f"{first}-{last or 'SAT'}{step}"
    return first + which
