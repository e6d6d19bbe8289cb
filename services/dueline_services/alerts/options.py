"""Where alerts go, and when they are raised."""

from dataclasses import dataclass, field
from urllib.parse import urlsplit

from dueline.errors import WrongCall


@dataclass(frozen=True)
class AlertOptions:
    webhook: str | None = field(default=None, repr=False)  # its path is a secret
    interval_s: float = 60
    late_s: float = 10
    unowned_s: float = 5
    most_shards: int | None = None

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.webhook or "https://unset")
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise WrongCall("DUELINE_ALERT_WEBHOOK must be an http:// or https:// URL.")
