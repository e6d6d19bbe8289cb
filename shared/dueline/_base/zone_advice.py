"""What to write in place of an unknown zone. A wrong suggestion is worse than none."""

import difflib
import re
from collections.abc import Collection, Iterable

from tzlocal.windows_tz import win_tz

_USE_IANA = "Use the IANA name of a place, which has the form Area/City."
_OFFSET = re.compile(r"(?:UTC|GMT)? *([+-]) *(\d\d?)(?::?(\d\d))?", re.IGNORECASE | re.ASCII)
_ABBREVIATION = re.compile(r"[A-Z]{1,4}T", re.IGNORECASE)
_SEASON = re.compile(r"\b(?:standard|daylight|summer|time)\b", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
_LEAST_LIKENESS = 0.8


def zone_advice(name: str, zones: Collection[str]) -> str:
    name = name.strip()[:100]
    if offset := _OFFSET.fullmatch(name):
        return _for_offset(offset, zones)
    # A name with a digit is an offset, and a name that looks almost the same is another offset.
    places = sorted(zone for zone in zones if not _DIGIT.search(zone))
    if meant := _respelt(name, places) or _from_windows(name) or _by_city(name, places):
        return f"Did you mean {' or '.join(f'`{zone}`' for zone in meant)}?"
    if _ABBREVIATION.fullmatch(name):
        return f"An abbreviation can stand for zones that are far apart. {_USE_IANA}"
    return _USE_IANA


def _for_offset(offset: re.Match[str], zones: Collection[str]) -> str:
    sign, hours, minutes = offset.groups("0")
    advice = f"An offset does not follow daylight saving. {_USE_IANA}"
    fixed = f"Etc/GMT{'-' if sign == '+' else '+'}{int(hours)}"
    if int(minutes) or fixed not in zones:
        return advice
    return f"{advice} For that offset all year, write `{fixed}`, whose sign is reversed."


def _respelt(name: str, places: list[str]) -> list[str]:
    return [place for place in places if _plain(place) == _plain(name)]


def _from_windows(name: str) -> list[str]:
    """Also finds "Pacific Time" and "Pacific Daylight Time", which people write for that zone."""
    wanted = _plain(_SEASON.sub("", name))
    named = {_plain(_SEASON.sub("", key)): zone for key, zone in win_tz.items() if "Time" in key}
    return [named[wanted]] if wanted in named else []


def _by_city(name: str, places: list[str]) -> list[str]:
    """A city may be misspelt only if its area is given, which keeps the match in that area."""
    area, city = _area_and_city(name)
    parts = {place: _area_and_city(place) for place in places if "/" in place}
    if area and not _DIGIT.search(city):
        area = _nearest(area, {its_area for its_area, _ in parts.values()})
        parts = {place: its for place, its in parts.items() if its[0] == area}
        city = _nearest(city, {its_city for _, its_city in parts.values()})
    return [place for place, (_, its_city) in parts.items() if its_city == city]


def _area_and_city(name: str) -> tuple[str, str]:
    first, *rest = map(_plain, name.split("/"))
    return (first, rest[-1]) if rest else ("", first)


def _nearest(word: str, known: Iterable[str]) -> str:
    """The known word that a slip of the finger would turn into `word`, or else `word`."""
    as_long = [each for each in known if abs(len(each) - len(word)) <= 1]
    return next(iter(difflib.get_close_matches(word, as_long, 1, _LEAST_LIKENESS)), word)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name).lower()
