"""What a process tells of itself: its metrics, and whether it is alive and ready.

Like logging, this belongs to the process. It is all written and read on the roles' event loop.
"""
