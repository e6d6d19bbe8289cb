"""A rejected command as people see it."""

from typing import Any, NotRequired, TypedDict

from dueline._views.schedules import Body


class Rejection(Body):
    number: int
    rejected_at: str
    id: str | None
    message_id: str | None
    position: int | None
    code: str
    message: str
    size: int
    cut: bool  # only the start of the body is given
    envelope: NotRequired[dict[str, Any]]


class RejectionPage(TypedDict):
    rejections: list[Rejection]  # the newest first
    next: int | None  # the `before` of the next page
