"""Ports for services that take seconds to bind them, in which time the system could hand its own to another worker."""

import os
import socket
from contextlib import suppress
from itertools import cycle

_FIRST = 20_000 + 1000 * (int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw")) % 12)
_PORTS = cycle(_FIRST + (os.getpid() * 37 + offset) % 1000 for offset in range(1000))


def free_port():
    while True:
        port = next(_PORTS)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
