"""HTTP/2 for watches: many of them share one connection, and pings show when that connection has died.

Other requests use aiohttp and HTTP/1.1, which cost less CPU.
"""

import asyncio
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import structlog
from h2.errors import ErrorCodes
from h2.settings import SettingCodes

from muster_common.kube.connecting import CONNECT_SECONDS, PING_SECONDS, StreamRefused, open_tls_connection
from muster_common.kube.credentials import Credentials

_STREAM_WINDOW = 2**20
_CONNECTION_WINDOW = 2**30
_FRAME_HEADER_BYTES = 9
_GOAWAY = 0x7

log = structlog.get_logger()


class Http2Response:
    """The response to one GET, whose body arrives in chunks."""

    def __init__(self, connection: "Http2Connection", stream_id: int) -> None:
        self._connection = connection
        self._id = stream_id
        self._received: asyncio.Queue[h2.events.Event | Exception] = asyncio.Queue()

    async def headers(self) -> dict[str, str]:
        """Waits for the headers, which include `:status`."""
        event = await self._next()
        if not isinstance(event, h2.events.ResponseReceived):
            raise ConnectionResetError
        return {name.decode("latin-1"): value.decode("latin-1") for name, value in event.headers}

    async def chunks(self) -> AsyncGenerator[bytes]:
        while isinstance(event := await self._next(), h2.events.DataReceived):
            self._connection.acknowledge(self._id, event.flow_controlled_length)
            # No variable keeps the data: it may be a Secret, and the next chunk may be hours away.
            data, event.data = [event.data], b""
            yield data.pop()

    def close(self) -> None:
        self._connection.close_stream(self._id)
        while not self._received.empty():
            if isinstance(event := self._received.get_nowait(), h2.events.DataReceived):
                self._connection.acknowledge(self._id, event.flow_controlled_length)
        self.receive(ConnectionResetError())

    def receive(self, event: h2.events.Event | Exception) -> None:
        self._received.put_nowait(event)

    async def _next(self) -> h2.events.Event:
        if isinstance(event := await self._received.get(), Exception):
            raise event
        return event


class Http2Connection:
    """One connection. Its responses raise ConnectionResetError if it breaks, and TimeoutError if it falls silent."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.is_closed = False
        self._reader = reader
        self._writer = writer
        self._responses: dict[int, Http2Response] = {}
        self._is_draining = False
        self._greeted = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        self._heard_at = self._loop.time()
        self._awaits_ping = False
        self._h2 = h2.connection.H2Connection(h2.config.H2Configuration(client_side=True))
        self._h2.initiate_connection()
        self._h2.update_settings({SettingCodes.ENABLE_PUSH: 0, SettingCodes.INITIAL_WINDOW_SIZE: _STREAM_WINDOW})
        self._h2.increment_flow_control_window(_CONNECTION_WINDOW)
        self._send()
        self._timer = self._loop.call_later(PING_SECONDS, self._check_liveness)
        self._reading = asyncio.create_task(self._read_frames())

    @property
    def has_room(self) -> bool:
        is_full = len(self._responses) >= self._h2.remote_settings.max_concurrent_streams
        return not (is_full or self._is_draining or self.is_closed)

    async def wait_for_settings(self) -> None:
        """Waits until the server has said how many streams it allows."""
        async with asyncio.timeout(CONNECT_SECONDS):
            await self._greeted.wait()
        if not self.has_room:
            raise ConnectionResetError

    def get(self, authority: str, target: str, headers: Sequence[tuple[str, str]]) -> Http2Response:
        stream_id = self._h2.get_next_available_stream_id()
        pseudo_headers = [(":method", "GET"), (":scheme", "https"), (":authority", authority), (":path", target)]
        self._h2.send_headers(stream_id, [*pseudo_headers, *headers], end_stream=True)
        self._send()
        response = self._responses[stream_id] = Http2Response(self, stream_id)
        return response

    def acknowledge(self, stream_id: int, size: int) -> None:
        """Lets the server send more, now that this much has been read."""
        if not self.is_closed:
            self._h2.acknowledge_received_data(size, stream_id)
            self._send()

    def close_stream(self, stream_id: int) -> None:
        if self._responses.pop(stream_id, None) and not self.is_closed:
            with suppress(h2.exceptions.StreamClosedError):
                self._h2.reset_stream(stream_id, ErrorCodes.CANCEL)
            self._send()

    def close(self, error: type[Exception] = ConnectionResetError) -> None:
        self.is_closed = True
        self._timer.cancel()
        self._reading.cancel()
        self._writer.transport.abort()
        self._greeted.set()
        while self._responses:
            self._responses.popitem()[1].receive(error())

    def _send(self) -> None:
        if (data := self._h2.data_to_send()) and not self._writer.is_closing():
            self._writer.write(data)

    def _check_liveness(self) -> None:
        silence = self._loop.time() - self._heard_at
        if silence < PING_SECONDS:
            self._timer = self._loop.call_later(PING_SECONDS - silence, self._check_liveness)
        elif self._awaits_ping or not self._responses:
            self.close(TimeoutError)
        else:
            self._awaits_ping = True
            self._h2.ping(b"\0" * 8)
            self._send()
            self._timer = self._loop.call_later(PING_SECONDS, self._check_liveness)

    async def _read_frames(self) -> None:
        try:
            while True:
                header = await self._reader.readexactly(_FRAME_HEADER_BYTES)
                self._take_frame(header, await self._reader.readexactly(int.from_bytes(header[:3])))
        except (OSError, EOFError):
            pass
        except Exception as error:
            log.warning("HTTP/2 connection failed", error=repr(error))
        finally:
            self.close()

    def _take_frame(self, header: bytes, payload: bytes) -> None:
        self._heard_at, self._awaits_ping = self._loop.time(), False
        if header[3] == _GOAWAY:
            # h2 would refuse every later frame, though the server goes on with the streams that it has accepted.
            self._is_draining = True
            last_accepted = int.from_bytes(payload[:4])
            error = StreamRefused if last_accepted else ConnectionResetError
            for stream_id in [stream_id for stream_id in self._responses if stream_id > last_accepted]:
                self._responses.pop(stream_id).receive(error())
            return
        for event in self._h2.receive_data(header + payload):
            response = self._responses.get(getattr(event, "stream_id", 0))
            match event:
                case h2.events.RemoteSettingsChanged():
                    self._greeted.set()
                case h2.events.ResponseReceived() | h2.events.DataReceived() | h2.events.StreamEnded() if response:
                    response.receive(event)
                case h2.events.StreamReset() if response:
                    response.receive(ConnectionResetError())
        self._send()


class Http2Pool:
    """The HTTP/2 connections to one server with one client certificate."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._is_offered = credentials.server.startswith("https:")
        self._connections: list[Http2Connection] = []
        self._opening: asyncio.Task[None] | None = None

    async def connection(self) -> Http2Connection | None:
        """A connection with room for another stream, or None if the server does not speak HTTP/2."""
        while self._is_offered:
            self._connections = [connection for connection in self._connections if not connection.is_closed]
            if found := next((connection for connection in self._connections if connection.has_room), None):
                return found
            # Callers share one attempt, and so its failure: in turn, each would wait for its own time-out.
            if self._opening is None or self._opening.done():
                self._opening = asyncio.create_task(self._open())
            opening = self._opening
            opening.add_done_callback(lambda task: task.cancelled() or task.exception())  # All callers may leave.
            await asyncio.wait([opening])
            if opening.cancelled():
                raise ConnectionResetError
            opening.result()
        return None

    def close(self) -> None:
        if self._opening:
            self._opening.cancel()
        for connection in self._connections:
            connection.close()

    async def _open(self) -> None:
        reader, writer = await open_tls_connection(self._credentials)
        if writer.get_extra_info("ssl_object").selected_alpn_protocol() != "h2":
            self._is_offered = False
            writer.transport.abort()
            return
        connection = Http2Connection(reader, writer)
        try:
            await connection.wait_for_settings()
        except BaseException:
            connection.close()
            raise
        self._connections.append(connection)
