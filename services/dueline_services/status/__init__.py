"""Who is running, what waits where, and what is wrong. `dueline status` prints it."""
