"""The recorder turns commands and outcomes into ledger rows, then announces what changed."""

from dueline_services.recorder.role import Recorder

__all__ = ["Recorder"]
