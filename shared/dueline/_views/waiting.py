"""What is needed to explain why a run has not started."""

from dueline._views.schedules import Stored


class WaitFacts(Stored, gc=False):
    """A live row."""

    ahead: list[str] | None = None  # the id and run id of the run that is first for its key
