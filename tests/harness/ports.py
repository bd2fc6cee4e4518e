"""Loopback ports that stay free while a test's server is down."""

import socket

# Below the range that systems hand out for outgoing connections.
_PORTS = range(20_000, 32_000)
_BLOCK = 200
_reservations = []


def _ports():
    """A process holds the first port of a block open, which keeps other test processes out of the block."""
    for first in _PORTS[::_BLOCK]:
        try:
            _reservations.append(socket.create_server(("127.0.0.1", first)))
        except OSError:
            continue
        yield from range(first + 1, first + _BLOCK)


def _is_free(port):
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


_free = filter(_is_free, _ports())


def free_port():
    return next(_free)
