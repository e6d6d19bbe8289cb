"""Commands in JSON. No value is decoded and encoded again, so a payload keeps its bytes."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import TextIO

import msgspec

from dueline._base import limits
from dueline._commands import wire
from dueline._commands.explain import explain
from dueline.errors import Rejected
from dueline_services.files.raw_command import PAYLOAD_TEXT, Fields, RawCommand

_BLOCK = 256 * limits.KIB
_SPACE = re.compile(r"\s*")
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw])
# Finds where a value ends. Integers stay text, since Python refuses to convert a very long one.
_scanner = json.JSONDecoder(parse_int=str, strict=False)


def read_lines(lines: Iterable[str]) -> Iterator[RawCommand]:
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield _command(number, line)


def read_document(file: TextIO) -> Iterator[RawCommand]:
    """Read one array, or objects that span lines. A syntax error ends the reading."""
    text = _Window(file)
    try:
        if not text.take("["):
            while text.peek():
                yield text.command()
            return
        more = not text.take("]")
        while more:
            yield text.command()
            more = text.take(",")
            if not (more or text.take("]")):
                raise _syntax_error("a `,` or the closing `]` is missing")
        if text.peek():
            raise _syntax_error("something follows the array")
    except Rejected as error:
        yield RawCommand(text.line, error)


def write_line(command: Fields) -> bytes:
    payload = command.get("payload", b"")
    if re.search(rb"[\r\n]", payload):
        command = {name: value for name, value in command.items() if name != "payload"}
        command[PAYLOAD_TEXT] = bytes(payload).decode()
    return msgspec.json.encode(command) + b"\n"


def as_json(text: str) -> msgspec.Raw | None:
    """None unless the text is one JSON value."""
    try:
        return msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None


def _command(line: int, text: str) -> RawCommand:
    data = text.encode(errors="surrogateescape")
    try:
        fields: Fields = _fields.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        return RawCommand(line, explain(error, data, wire.Head))
    if PAYLOAD_TEXT in fields:
        given = _scanner.decode(bytes(fields.pop(PAYLOAD_TEXT)).decode(errors="surrogateescape"))
        payload = as_json(given) if isinstance(given, str) else None
        if payload is None or "payload" in fields:
            advice = f"`{PAYLOAD_TEXT}` must be a string that holds JSON, in place of `payload`."
            return RawCommand(line, Rejected("invalid_field", advice))
        fields["payload"] = payload
    return RawCommand(line, fields)


def _syntax_error(cause: str) -> Rejected:
    return Rejected("invalid_json", f"The file is not valid JSON: {cause}. Mend it.")


class _Window:
    """The part of a file that is being read."""

    def __init__(self, file: TextIO) -> None:
        self.line = 1
        self._file = file
        self._text = ""
        self._at = 0

    def peek(self) -> str:
        """The next character that is not a space; empty at the end."""
        while True:
            space = _SPACE.match(self._text, self._at)
            assert space
            self._move_to(space.end())
            if self._at < len(self._text) or not self._grow():
                return self._text[self._at : self._at + 1]

    def take(self, character: str) -> bool:
        found = self.peek() == character
        self._at += found
        return found

    def command(self) -> RawCommand:
        self.peek()
        end = self._end_of_value()
        command = _command(self.line, self._text[self._at : end])
        self._move_to(end)
        return command

    def _end_of_value(self) -> int:
        while True:
            try:
                return _scanner.raw_decode(self._text, self._at)[1]
            except RecursionError:
                raise _syntax_error("it is nested too deep") from None
            except json.JSONDecodeError as error:
                # The window may merely have cut the value short.
                if len(self._text) - self._at > limits.MESSAGE_BYTES or not self._grow():
                    self._move_to(error.pos)
                    raise _syntax_error(error.msg.lower().removesuffix(" starting at")) from None

    def _move_to(self, position: int) -> None:
        self.line += self._text.count("\n", self._at, position)
        self._at = position

    def _grow(self) -> bool:
        if more := self._file.read(max(_BLOCK, len(self._text) - self._at)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)
