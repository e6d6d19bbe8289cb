"""What the readers of every format yield."""

from typing import Any, NamedTuple

from dueline.errors import Rejected

Fields = dict[str, Any]

PAYLOAD_TEXT = "payload_text"
"""In JSON Lines, a string that stands in for a payload whose own JSON spans several lines."""


class RawCommand(NamedTuple):
    """A command's fields, or why they could not be read."""

    line: int
    fields: Fields | Rejected
    above_headings: bool = False
