"""Who is running, what waits where, and what is wrong. The console and the commands show it."""
