"""The settings for a process's metrics and logs."""

import enum
from dataclasses import dataclass


class LogFormat(enum.StrEnum):
    TEXT = "text"
    JSON = "json"


@dataclass(frozen=True)
class MonitorOptions:
    port: int | None = None
    host: str = "127.0.0.1"
    log_format: LogFormat = LogFormat.TEXT
