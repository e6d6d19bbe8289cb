"""A recorder's settings."""

from dataclasses import dataclass, field

from dueline._base.durations import DAY


@dataclass(frozen=True)
class RecorderOptions:
    keep_us: int = 7 * DAY
    keep_failed_us: int = 30 * DAY
    listen_url: str | None = field(default=None, repr=False)
    reconcile_s: float = 300
