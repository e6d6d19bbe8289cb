"""The command line: the only place that wires roles together."""

from dueline_services.cli.main import main
