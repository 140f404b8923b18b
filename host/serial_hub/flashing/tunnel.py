"""Lend a port to esptool through a loopback socket.

A plain socket carries no settings, which spares esptool's slow RFC 2217 client. So the tunnel reads
along in the bootloader's protocol: it changes the baud rate when the chip does, and resets again
when the chip does not answer.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from serial_hub import accounts
from serial_hub.errors import HubError
from serial_hub.flashing.bootloader import END, Command, Request
from serial_hub.flashing.sender import Sender
from serial_hub.hub.connection import Connection

_SYNC_REPLY = END + bytes([1, Command.SYNC])
# How long a chip gets to answer SYNC, besides the network's time. esptool tries for at least 5 s.
_SYNC_PATIENCE_S = 1.0
_MAX_PACKET_BYTES = 1024 * 1024


class Tunnel:
    def __init__(
        self,
        connection: Connection,
        baud_rate: int,
        enter_bootloader: Callable[[], Awaitable[None]],
    ) -> None:
        self.url = ""
        self.is_synced = False
        """The chip has answered from its bootloader."""
        self._connection = connection
        self.sender = Sender(connection, baud_rate, self._pass_on)
        self._enter_bootloader = enter_bootloader
        self._client: asyncio.Future[asyncio.StreamReader] = asyncio.Future()
        self._to_esptool: asyncio.StreamWriter | None = None
        self._recent = b""

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        """For one client. Meanwhile the port's traffic reaches nobody else."""

        def admit(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            if accounts.why_refused(*map(writer.get_extra_info, ("sockname", "peername"))):
                writer.transport.abort()
                return
            server.close()
            if self._client.done():
                writer.close()
            else:
                self._to_esptool = writer
                self._client.set_result(reader)

        server = await asyncio.start_server(admit, "127.0.0.1", 0, limit=_MAX_PACKET_BYTES)
        self.url = f"socket://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        try:
            with self._connection.diverted(self.sender.receive):
                yield
        finally:
            server.close()
            if self._to_esptool:
                self._to_esptool.close()

    async def carry(self) -> None:
        """Return when esptool has hung up, and the chip has done all that it asked for."""
        await self._enter_bootloader()  # While esptool is still starting.
        from_esptool = await self._client
        reset_at = None
        try:
            while request := await _read_request(from_esptool):
                if request.command == Command.SYNC and not self.is_synced:
                    if reset_at and time.monotonic() >= reset_at:
                        await self._enter_bootloader()
                        reset_at = None
                    patience_s = _SYNC_PATIENCE_S + 2 * self._connection.port.round_trip_s
                    reset_at = reset_at or time.monotonic() + patience_s
                await self.sender.submit(request)
            await self.sender.flush()
        finally:
            await self.sender.abandon()

    async def test_link(self) -> None:
        """Time an empty packet. A stall that held up only an answer shows in no earlier write."""
        with contextlib.suppress(HubError):
            await self.sender.write(END + END)

    def _pass_on(self, data: bytes) -> None:
        if self._to_esptool and not self._to_esptool.is_closing():
            if not self.is_synced:
                self._recent = self._recent[-len(_SYNC_REPLY) :] + data
                if _SYNC_REPLY in self._recent:
                    self.is_synced = True
                    # Until now, a reset could take the chip off the USB.
                    self.sender.keep_to_this_device()
            self._to_esptool.write(data)


async def _read_request(from_esptool: asyncio.StreamReader) -> Request | None:
    """None when esptool has hung up."""
    try:
        return Request(await from_esptool.readuntil(END) + await from_esptool.readuntil(END))
    except (asyncio.IncompleteReadError, ConnectionError):
        return None
