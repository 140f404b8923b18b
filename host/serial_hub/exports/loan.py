"""Lend a port to one program, such as a flasher, through exports of its own.

Their clients all write as the connection that holds the lease. While one is attached, the port's
traffic goes to it alone. What the device prints before and after, such as its boot log, is
everyone's.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from serial_hub.errors import Busy, HubError
from serial_hub.exports.shared_port import Attached, Export, SharedPort
from serial_hub.hub.connection import Connection
from serial_hub.hub.hub import Hub

# Spans several polls of the pty, because a program may have come and gone between two.
_QUIET_S = 0.06
# A process that the program left behind may keep the port open for ever.
_LINGER_S = 3.0


class Loan(SharedPort):
    def __init__(
        self, hub: Hub, borrower: Connection, reset: Callable[[], Awaitable[None]] | None
    ) -> None:
        """`reset` runs when the program first opens the port, and its bytes wait for that."""
        super().__init__(hub, borrower.name)
        self.keep(borrower)
        self.problems: list[str] = []
        self.refusal: str | None = None
        """Why the program was cut off, if its bytes were refused."""
        self.dropped = 0
        self.was_used = False
        self.received = 0
        self._borrower = borrower
        self._reset = reset
        self._is_resetting = False
        self._clients: set[Attached] = set()
        self._diversion = contextlib.ExitStack()

    def connect(self, name: str, export: Export) -> Connection:
        self._borrower.has_left = False
        return self._borrower

    def attach(self, client: Attached) -> Callable[[], Awaitable[None]] | None:
        if not self._clients:
            self._diversion.enter_context(self._borrower.diverted(self._pass_on))
        self._clients.add(client)
        is_first, self.was_used = not self.was_used, True
        return self._reset_device if is_first else None

    def write_failed(self, client: Attached, count: int, error: HubError) -> None:
        """A flasher rides out an unplugging, but would wait for ever after a refusal."""
        self.dropped += count
        if isinstance(error, Busy):
            self.refusal = str(error)
            client.cut_off("its bytes were refused")

    def detach(self, client: Attached) -> None:
        self._clients.discard(client)
        if not self._clients:
            self._diversion.close()
        super().detach(client)

    async def disconnect(self, connection: Connection) -> None:
        """The borrower's connection outlasts its clients and the loan."""

    async def drain(self) -> None:
        """After the program's end: wait until what it wrote has left the UART."""
        clock = asyncio.get_running_loop().time
        busy_at = sent_at = clock()
        sent = self._borrower.bytes_out
        while clock() < busy_at + _QUIET_S and clock() < sent_at + _LINGER_S:
            await asyncio.sleep(_QUIET_S / 6)
            if self._clients:
                busy_at = clock()
            if self._is_resetting or sent != self._borrower.bytes_out:
                sent, sent_at = self._borrower.bytes_out, clock()
        if self._clients:
            self.problems.append(
                "the port was still in use after the program's end; the log names any bytes "
                "that were dropped"
            )

    async def _reset_device(self) -> None:
        self._is_resetting = True
        try:
            if self._reset:
                await self._reset()
        except HubError as error:
            self.problems.append(f"the reset failed: {error}")
        finally:
            self._is_resetting = False

    def _pass_on(self, data: bytes) -> None:
        self.received += len(data)
        for client in self._clients:
            client.take_diverted(data)

    def _note(self, kind: str, export: Export) -> None:
        """The loan as a whole is noted instead."""
