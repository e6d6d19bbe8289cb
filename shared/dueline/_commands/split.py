"""Cut an AMQP message into its commands, so that a bad one can be refused alone."""

import codecs
import re

import msgspec

from dueline._base import limits
from dueline._base.text import too_large
from dueline.errors import Rejected

_array = msgspec.json.Decoder(list[msgspec.Raw])
# A string without its closing quote runs to the end, which keeps the scan linear.
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.?)*+"?|[\[{]++|[\]}]|,', re.DOTALL)
_SPACE = b" \t\r\n"


def split_message(body: bytes) -> tuple[list[bytes], bool]:
    """The bytes of each command, and whether they came as an array."""
    if len(body) > limits.MESSAGE_BYTES:
        raise too_large("The message", len(body), limits.MESSAGE_BYTES, "Send several.")
    body = body.removeprefix(codecs.BOM_UTF8).strip(_SPACE)
    if not body.startswith(b"["):
        return [body], False
    # Counted first where it could matter: millions of tiny elements would fill the memory.
    if body.count(b",") < 50 * limits.MESSAGE_COMMANDS:
        try:
            return _counted([bytes(element) for element in _array.decode(body)]), True
        except (msgspec.DecodeError, RecursionError):
            pass
    return _split_by_brackets(body), True


def _split_by_brackets(body: bytes) -> list[bytes]:
    """Find the elements of an array of which some are not valid JSON."""
    elements: list[bytes] = []
    depth, start = 0, 1
    for token in _TOKEN.finditer(body):
        first = body[token.start()]
        if first in b"[{":
            depth += token.end() - token.start()
        elif first in b"]}":
            depth -= 1
        if depth == 0 or (depth == 1 and first == ord(",")):
            elements.append(body[start : token.start()].strip(_SPACE))
            start = token.end()
            _counted(elements)
        if depth == 0:
            break
    if depth or start != len(body) or not body.endswith(b"]"):
        raise Rejected(
            "invalid_json",
            "The message is not valid JSON: the brackets or quotes of its array do not match, "
            "so none of its commands was read. Mend it and send it again.",
        )
    return elements


def _counted(elements: list[bytes]) -> list[bytes]:
    if len(elements) > limits.MESSAGE_COMMANDS:
        raise Rejected(
            "too_large",
            f"The message holds more than {limits.MESSAGE_COMMANDS:,} commands. Send several.",
        )
    return elements
