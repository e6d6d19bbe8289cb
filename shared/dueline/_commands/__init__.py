"""Commands: their JSON on the wire, and the one set of rules that checks it."""

from dueline._commands.model import *  # noqa: F403 - the checked commands
from dueline._commands.parse import id_of, parse_command
from dueline._commands.split import split_message
