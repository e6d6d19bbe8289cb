"""A process's metrics, and its liveness and readiness probes.

Like logging, they are global to the process. They are written and read on the roles' event loop.
"""
