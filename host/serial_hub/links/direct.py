"""The base of links whose UART is close enough for the hub to keep the time itself."""

import asyncio
import contextlib
from abc import abstractmethod
from collections.abc import Sequence

from serial_hub.errors import Disconnected, HubError, Unsupported
from serial_hub.links.base import Levels, LineSettings, LineStep, Link, Outgoing
from serial_hub.links.pacing import Pacing
from serial_hub.pieces import now_ms


class DirectLink(Link):
    async def configure(self, settings: LineSettings) -> None:
        self.settings = settings

    async def write(self, outgoing: Outgoing) -> None:
        self._prepare_to_write()
        outgoing.on_start(self._sink.end, now_ms())
        if outgoing.char_delay_ms or outgoing.line_delay_ms:
            await self._send_paced(outgoing)
        elif outgoing.data:
            await self._send(outgoing.data, outgoing)

    async def _send_paced(self, outgoing: Outgoing) -> None:
        interruption = self._sink.next_interruption
        pacing = Pacing(outgoing.char_delay_ms, outgoing.line_delay_ms)
        data, start, pause_ms = outgoing.data, 0, 0
        while start < len(data):
            if pause_ms:
                await asyncio.wait([interruption], timeout=pause_ms / 1000)
            if interruption.done():  # Even if the device is back, it has missed the beginning.
                raise Disconnected(f"{self.address} was disconnected during the write")
            end, pause_ms = pacing.cut(data, start, 1 if pacing.char_delay_ms else len(data))
            await self._send(data[start:end], outgoing)
            start = end

    async def set_lines(self, steps: Sequence[LineStep], deadline: float) -> None:
        levels = self._present_levels()
        final = levels.after(*steps)
        try:
            for step in steps:
                levels = levels.after(step)
                await self._drive(levels)
                if step.hold_ms:
                    await asyncio.sleep(step.hold_ms / 1000)
        except (asyncio.CancelledError, HubError):
            with contextlib.suppress(HubError):  # An unplugged device gets them when it is back.
                await self._drive(final)
            raise

    async def send_break(self, duration_ms: int, deadline: float) -> None:
        self._present_levels()
        try:
            await self._hold_break(True)
            await asyncio.sleep(duration_ms / 1000)
        finally:
            await self._hold_break(False)

    def _prepare_to_write(self) -> None:
        """Deliver what has already arrived, so that it falls before the barrier."""

    @abstractmethod
    async def _send(self, data: bytes, outgoing: Outgoing) -> None:
        """Put `data` on the line, and add what left the UART to `outgoing.written`."""

    def _present_levels(self) -> Levels:
        """Raise if the control lines cannot be driven. If they can, override the next two."""
        if self.levels is None:
            raise Unsupported(f"{self.address} has no control lines")
        return self.levels

    async def _drive(self, levels: Levels) -> None:
        raise NotImplementedError

    async def _hold_break(self, held: bool) -> None:
        raise NotImplementedError
