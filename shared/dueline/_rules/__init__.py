"""The state machine: what a command, an outcome, a tick or a signal does to rows."""
