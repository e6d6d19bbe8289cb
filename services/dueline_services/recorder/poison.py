"""An input that trips a bug must be set aside, or it would stop its queue for ever."""

import contextlib
from collections.abc import Iterator

from dueline._base.log import log
from dueline._ledger import Refused
from dueline.errors import DuelineError


@contextlib.contextmanager
def bugs_as_refusals() -> Iterator[None]:
    """Wrap this round a batch. The caller then finds the input at fault, and rejects it."""
    try:
        yield
    except DuelineError:
        raise
    except Exception as error:
        log.exception("a batch could not be applied")
        raise Refused(repr(error)) from error
