"""A progress bar, on a terminal only."""

import contextlib
import sys
from collections.abc import Iterator

from rich.console import Console
from rich.progress import Progress


@contextlib.contextmanager
def progress_bars() -> Iterator[Progress]:
    """They are drawn on standard error, and are gone afterwards."""
    if not sys.stderr.isatty():
        yield Progress(disable=True)
        return
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bars:
        yield bars
