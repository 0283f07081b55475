"""The sizes of asyncio's TLS read buffers, for which it has no option.

asyncio gives each connection 256 KiB, and allocates as much again for each read. With a pool of connections that come
and go, that fragments the heap, and a process grows for hours.
"""

import asyncio
from asyncio.sslproto import SSLProtocol

_REQUEST_BYTES = 16 * 1024  # The most that one TLS record holds.
_WATCH_BYTES = 256 * 1024


def shrink_default_buffer() -> None:
    """Gives this process's later connections a small buffer."""
    SSLProtocol.max_size = _REQUEST_BYTES


def enlarge_for_watches(transport: asyncio.BaseTransport) -> None:
    """Gives a connection a large buffer, if it uses TLS.

    Each turn of the event loop reads one buffer from each connection. A watch has to keep up with the events that all
    the other connections' writes cause.
    """
    if transport.get_extra_info("ssl_object"):
        transport._ssl_protocol.max_size = _WATCH_BYTES  # type: ignore[attr-defined]
