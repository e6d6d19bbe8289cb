"""The logger of every role, and of the library outside its clients."""

import logging

log = logging.getLogger("dueline")
