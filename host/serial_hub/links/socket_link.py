"""socket://host:port: a serial server that passes bytes over TCP and nothing else.

Such a server keeps nothing while the connection is down, so an outage is a gap of unknown size.
Nor does it confirm a write: `written` counts what was handed to the network. The network would take
megabytes at once and lose them at a close, so writes keep to the pace of the line.
"""

import asyncio
import contextlib
import dataclasses
import re
import socket
from collections.abc import Callable, Mapping
from typing import Any, Self
from urllib.parse import urlsplit

from serial_hub.bridge import backoff
from serial_hub.bridge.endpoint import host_and_port
from serial_hub.errors import Disconnected, HubError, Invalid, Unsupported, system_words
from serial_hub.links.base import Levels, LineSettings, Outgoing, Sink
from serial_hub.links.direct import DirectLink
from serial_hub.links.peers import detect_dead_peer
from serial_hub.pieces import now_ms

CONNECT_LIMIT_S = 5.0
FIRST_RETRY_S, LAST_RETRY_S = 0.05, 2.0
# Writes go out in pieces, so that at most this much is still sent after one is cancelled.
_PIECE_BYTES = 4096
# A write may return this far ahead of the line, which spares short ones a timer.
_LEAD_S = 0.005
# The server's UART may be slower than the port's settings say, so closing waits as if it were this.
_SLOW_LINE = LineSettings(9600)
CLOSE_LIMIT_S = 10.0


class ServerConnection(asyncio.Protocol):
    """One TCP connection."""

    transport: asyncio.Transport

    def __init__(self, on_data: Callable[[bytes], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self.lost: asyncio.Future[str] = self._loop.create_future()
        """Gives the cause."""
        self._emptied = asyncio.Event()
        self._emptied.set()
        self._resumed = asyncio.Event()
        self._resumed.set()
        self._on_data = on_data
        self._cause = "it does not answer"
        self._line_idle_at = self._slow_line_idle_at = 0.0

    def set_suspended(self, suspended: bool) -> None:
        """The server has asked for no more data, or for more."""
        if suspended:
            self._resumed.clear()
        else:
            self._resumed.set()

    async def until_resumed(self) -> None:
        while not self._resumed.is_set():  # One chunk can resume and suspend again.
            await self._resumed.wait()

    async def keep_pace(self, byte_count: int, line: LineSettings) -> None:
        """Wait until bytes that were just written can have left the server's UART."""
        now = self._loop.time()
        slow_s, line_s = (each.seconds_on_line(byte_count) for each in (_SLOW_LINE, line))
        self._slow_line_idle_at = max(self._slow_line_idle_at, now) + slow_s
        self._line_idle_at = max(self._line_idle_at, now - _LEAD_S) + line_s
        if self._line_idle_at - now > _LEAD_S:
            await asyncio.wait([self.lost], timeout=self._line_idle_at - now)
        await self._emptied.wait()

    async def finish(self) -> bool:
        """Let the server send what it holds, which a reset would discard. False if in doubt."""
        left_s = max(self._slow_line_idle_at, self._line_idle_at) - self._loop.time()
        try:
            if left_s > 0:
                with contextlib.suppress(OSError):  # It has failed already.
                    self.transport.write_eof()
                await asyncio.wait([self.lost], timeout=min(left_s, CLOSE_LIMIT_S))
            return self.lost.done() or left_s <= CLOSE_LIMIT_S
        finally:
            self.transport.abort()

    def connection_made(self, transport: Any) -> None:
        self.transport = transport
        transport.set_write_buffer_limits(0)
        detect_dead_peer(transport)

    def data_received(self, data: bytes) -> None:
        self._on_data(data)

    def pause_writing(self) -> None:
        self._emptied.clear()

    def resume_writing(self) -> None:
        self._emptied.set()

    def eof_received(self) -> None:
        self._cause = "the server closed the connection"

    def connection_lost(self, exc: Exception | None) -> None:
        self.lost.set_result(_cause(exc) if exc else self._cause)
        self._resumed.set()
        self._emptied.set()


class SocketLink(DirectLink):
    scheme = "socket"
    _wire: ServerConnection

    def __init__(self, host: str, port: int) -> None:
        super().__init__()
        self.address = f"{self.scheme}://{host_and_port(host, port)}"
        self.source = f"{self.scheme}-{re.sub(r'[^a-z0-9.]', '-', host)[:80]}-{port}"
        self._server = host, port
        self._keeper: asyncio.Task[None] | None = None
        self._is_up = False
        self._round_trip_s = 0.0

    @property
    def round_trip_s(self) -> float:
        return self._round_trip_s

    @classmethod
    def parse(cls, address: str) -> tuple[str, int]:
        with contextlib.suppress(ValueError):
            url = urlsplit(address)
            if url.hostname and url.port and not (url.path.strip("/") or url.query or url.username):
                url.hostname.encode("idna")
                return url.hostname, url.port
        raise Invalid(
            f"{address!r} is not a server's endpoint; "
            f"write {cls.scheme}://host:port, with no options"
        )

    @classmethod
    async def find(cls, address: str) -> Self:
        return cls(*cls.parse(address))

    async def open(self, sink: Sink, settings: Mapping[str, Any], idle: Levels) -> None:
        self._sink = sink
        self.settings = dataclasses.replace(self.settings, **settings)
        try:
            await self._connect()
        except Unsupported as error:
            raise Unsupported(f"cannot open {self.address}: {error}") from None
        except HubError as error:
            raise Disconnected(f"cannot open {self.address}: {error}; check the server") from None
        self._keeper = asyncio.create_task(self._keep_connected())

    async def close(self) -> None:
        if self._keeper:
            self._keeper.cancel()
            if not await self._wire.finish():
                doubt = "the server did not hang up, and may not have sent the last bytes written"
                self._sink.event("write_failed", doubt, now_ms())

    async def _greet(self) -> None:
        """Bring a new connection to the port's settings."""
        self.unapplied = list(vars(self.settings))

    def _new_connection(self) -> ServerConnection:
        return ServerConnection(lambda data: self._sink.received(data, now_ms()))

    def _encode(self, data: bytes) -> bytes:
        return data

    def _prepare_to_write(self) -> None:
        if not self._is_up or self._wire.transport.is_closing():
            raise Disconnected(
                self._refusal or f"the link to {self.address} is down; it reconnects by itself"
            )

    async def _send(self, data: bytes, outgoing: Outgoing) -> None:
        self._prepare_to_write()
        wire = self._wire
        for start in range(0, len(data), _PIECE_BYTES):
            piece = data[start : start + _PIECE_BYTES]
            await wire.until_resumed()
            if not wire.transport.is_closing():
                wire.transport.write(self._encode(piece))
                outgoing.written = (outgoing.written or 0) + len(piece)
                await wire.keep_pace(len(piece), self.settings)
            if wire.transport.is_closing():
                outgoing.written = None
                raise Disconnected(f"the link to {self.address} went down during the write")

    def _present_levels(self) -> Levels:
        raise Unsupported(
            f"{self.address} carries only data, and no control lines or BREAK; "
            "use rfc2217:// if the server has it"
        )

    async def _connect(self) -> None:
        loop = asyncio.get_running_loop()
        began = loop.time()
        try:
            async with asyncio.timeout(CONNECT_LIMIT_S):
                _, self._wire = await loop.create_connection(self._new_connection, *self._server)
        except OSError as error:
            raise Disconnected(_cause(error)) from None
        self._round_trip_s = loop.time() - began
        try:
            await self._greet()
        except BaseException:
            self._wire.transport.abort()
            raise
        self._is_up, self._refusal = True, None

    async def _keep_connected(self) -> None:
        loop, pauses = asyncio.get_running_loop(), backoff.pauses(FIRST_RETRY_S, LAST_RETRY_S)
        while True:
            connected_at = loop.time()
            cause = await asyncio.shield(self._wire.lost)
            self._is_up = False
            self._sink.set_outage(f"the link is down: {cause}", now_ms())
            self._sink.missing(None, "link_down", now_ms())
            self._sink.end_waits()
            if loop.time() - connected_at > LAST_RETRY_S:  # A busy server accepts, then hangs up.
                pauses = backoff.pauses(FIRST_RETRY_S, LAST_RETRY_S)
            while not self._is_up:
                await asyncio.sleep(next(pauses))
                try:
                    await self._connect()
                except Unsupported as refusal:
                    self._refused_on_return(refusal)
                except HubError:
                    pass
            self._sink.set_outage(None, now_ms())


def _cause(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno and not isinstance(error, socket.gaierror):
        return system_words(error)
    return getattr(error, "strerror", None) or str(error) or "it does not answer"
