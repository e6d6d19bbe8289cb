"""The errors that Dueline raises."""


class DuelineError(Exception):
    """The base of every error that Dueline raises."""


class SetupError(DuelineError):
    """Something is set up wrongly, and waiting will not mend it. The message says what to do."""
