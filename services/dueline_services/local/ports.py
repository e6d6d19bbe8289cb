"""Finds free ports on loopback."""

import random
import socket

from dueline.errors import SetupError

LOOPBACK = "127.0.0.1"

# Below the range given to outgoing connections, so none takes a port while its server is down.
_PORTS = range(10_000, 32_000)
_handed_out: set[int] = set()


def is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
    return True


def free_port() -> int:
    # SystemRandom, because processes that share a seed must not share ports.
    for port in random.SystemRandom().sample(_PORTS, 200):
        if port not in _handed_out and is_free(port):
            _handed_out.add(port)
            return port
    raise SetupError(f"Cannot listen on {LOOPBACK}. Check that the loopback interface is up.")


def first_byte_of_answer(port: int, request: bytes) -> bytes:
    """Empty if nothing answers."""
    try:
        with socket.create_connection((LOOPBACK, port), timeout=2) as connection:
            connection.sendall(request)
            return connection.recv(4096)[:1]
    except OSError:
        return b""
