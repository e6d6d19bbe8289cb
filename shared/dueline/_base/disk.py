"""Make what was written to a file survive a power cut."""

import errno
import os

_UNSUPPORTED = (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL)


def sync(descriptor: int) -> None:
    """On macOS, `fsync` stops at the drive's cache, and only F_FULLFSYNC empties that cache."""
    os.fsync(descriptor)
    if os.name != "posix":
        return
    import fcntl

    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        try:
            fcntl.fcntl(descriptor, full_sync)
        except OSError as error:
            if error.errno not in _UNSUPPORTED:  # as on a network share
                raise
