"""Files of commands: reading them, sending them, and writing the live schedules as one."""
