"""Put a crash's decoded frames below its dump."""

import asyncio

from serial_hub.cli.terminal.display import Display
from serial_hub.incidents.backtraces import QUIET_S, LiveCrashes, frame_lines
from serial_hub.incidents.incident import Incident
from serial_hub.incidents.rules import Rules
from serial_hub.symbols.decoder import Decoder


class Backtraces:
    def __init__(self, decoder: Decoder, rules: Rules, display: Display) -> None:
        self._decoder = decoder
        self._crashes = LiveCrashes(rules)
        self._display = display
        self._decoding = asyncio.Lock()

    async def received(self, data: bytes, offset: int, ts: int, *, is_old: bool) -> None:
        """Draws the bytes too. Those after a crash wait for its frames."""
        for line in data.splitlines(keepends=True):
            self._display.received(line, offset, ts, is_old=is_old)
            offset += len(line)
            text = line.decode(self._display.charset, "replace")
            await self._show(self._crashes.feed(text, ts))

    async def interrupt(self) -> None:
        await self._show(self._crashes.interrupt())

    async def watch(self) -> None:
        """For the dumps that have no last line. Runs until it is cancelled."""
        while True:
            await asyncio.sleep(QUIET_S / 4)
            await self._show(self._crashes.overdue())

    async def _show(self, crashes: list[Incident]) -> None:
        for crash in crashes:
            self._display.flush()
            async with self._decoding:
                self._display.lines(await asyncio.to_thread(frame_lines, self._decoder, crash))
