"""What a page says about the action that led to it. A cookie carries it, so no link forges it."""

import base64
import contextlib
import zlib
from urllib.parse import unquote

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from dueline._base.text import storable
from dueline_services.console.formatting import without_passwords

_MOST_CHARACTERS = 400
_COOKIE_BYTES = 3_800


class Notice(msgspec.Struct, omit_defaults=True):
    text: str
    tone: str = "good"
    op: str = ""  # what was done, if anything was
    draft: dict[str, dict[str, str]] = {}  # by the form's name: its fields, if it failed


def attach(notice: Notice, response: Response, address: str) -> bool:
    """Whether the notice fits in a cookie. Without a draft, it always does."""
    text = storable(without_passwords(notice.text), _MOST_CHARACTERS)
    packed = base64.urlsafe_b64encode(
        msgspec.json.encode(msgspec.structs.replace(notice, text=text))
    )
    response.set_cookie(_cookie(address), packed.decode(), max_age=60, httponly=True)
    return len(packed) <= _COOKIE_BYTES


def read(request: Request, address: str) -> Notice | None:
    """A refresh in another tab must not use up the notice."""
    if "x-refresh" not in request.headers:
        with contextlib.suppress(KeyError, ValueError, RecursionError):
            packed = request.cookies[_cookie(address)]
            return msgspec.json.decode(base64.urlsafe_b64decode(packed), type=Notice)
    return None


def forget(response: Response, address: str) -> None:
    response.delete_cookie(_cookie(address))


def _cookie(address: str) -> str:
    """Named after its page, so that no other page shows the notice."""
    return f"dueline_notice_{zlib.crc32(unquote(address).encode()):x}"
