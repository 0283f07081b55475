"""The memory that asyncio uses to read TLS connections, for which it has no option.

asyncio gives each connection 256 KiB, and allocates as much again for each read. With a pool of connections that come
and go, that fragments the heap, and a process grows for hours.
"""

import threading
from asyncio import sslproto
from typing import Any


class _ThreadBuffer(threading.local):
    """The buffer into which one thread's connections receive. Each copies out what came before the next one reads."""

    def __init__(self) -> None:
        # An event loop fills it once for each connection in a turn. If it were small, a busy process would fall
        # behind on watches, long lists and large admission reviews.
        self.view = memoryview(bytearray(256 * 1024))


_buffer = _ThreadBuffer()


class _SharedBufferProtocol(sslproto.SSLProtocol):
    """asyncio's TLS protocol, with no receive buffer of its own."""

    max_size = 16 * 1024  # What each decryption allocates. No TLS record holds more.

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._ssl_buffer = self._ssl_buffer_view = _buffer.view


def share_tls_buffers() -> None:
    """Has this process's later TLS connections share a receive buffer."""
    sslproto.SSLProtocol = _SharedBufferProtocol  # type: ignore[misc]
