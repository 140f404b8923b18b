"""One flash, from taking the port to handing it back as it was."""

import asyncio
import contextlib
import itertools
from collections.abc import Sequence

from serial_hub.errors import Disconnected, HubError
from serial_hub.esptool import Esptool, EsptoolError, Progress, Written, timeouts_for
from serial_hub.flashing.images import Image
from serial_hub.flashing.sender import LONGEST_LAG_S
from serial_hub.flashing.tunnel import Tunnel
from serial_hub.hub.connection import Connection
from serial_hub.links.base import LineSettings, LineStep

USB_SERIAL_JTAG = "303a:1001"
_ROM_SETTINGS = LineSettings(115200)
_REENUMERATION_LIMIT_S = 5.0


def _through_adapter(boot_hold_ms: int) -> list[LineStep]:
    return [LineStep(False, True, 100), LineStep(True, False, boot_hold_ms), LineStep(False, False)]


# The chip's own USB port latches BOOT, and forgets it if both lines are released on the way.
_THROUGH_NATIVE_USB = [
    LineStep(False, False, 100),
    LineStep(True, False, 100),
    LineStep(True, True),
    LineStep(False, True, 100),
    LineStep(False, False),
]
# Some boards have a slow reset line, and behind a bridge there is no telling which USB it is.
_WAYS_IN = [_through_adapter(50), _through_adapter(550), _THROUGH_NATIVE_USB]


class FlashJob:
    """The caller holds the lease."""

    def __init__(self, connection: Connection, chip: str, baud_rate: int, *, reset: bool) -> None:
        self._connection = connection
        self._port = port = connection.port
        self._chip = chip
        self._baud_rate = baud_rate
        self.resets = reset and port.levels is not None
        self.boot_offset = port.end
        """Where the boot log starts in the stream."""
        self._is_native_usb = port.link.usb_id == USB_SERIAL_JTAG
        self._ways_in = itertools.cycle([_THROUGH_NATIVE_USB] if self._is_native_usb else _WAYS_IN)

    async def run(self, images: Sequence[Image], on_progress: Progress) -> Written:
        outcome = "cancelled"
        try:
            written = await self._write(images, on_progress)
            size = sum(len(image.content) for image in images)
            outcome = f"wrote {size} bytes to the {written.chip.name}"
            return written
        except HubError as error:
            outcome = f"failed: {error}"
            raise
        finally:
            await self._finish(f"flash: {outcome}")

    async def _write(self, images: Sequence[Image], on_progress: Progress) -> Written:
        port, before = self._port, self._port.settings
        tunnel = Tunnel(self._connection, self._baud_rate, self._enter_bootloader)
        async with tunnel.listening():
            try:
                await port.reconfigure(vars(_ROM_SETTINGS), self._connection)
                timeouts = timeouts_for(
                    port.round_trip_s, LONGEST_LAG_S if port.awaits_answers else 0
                )
                esptool = Esptool(
                    tunnel.url,
                    self._chip,
                    self._baud_rate,
                    resets=False,
                    subject=port.address,
                    watchdog=self.resets and self._is_native_usb,
                    min_timeouts=timeouts,
                )
                async with asyncio.TaskGroup() as both:
                    carrying = both.create_task(tunnel.carry())
                    written = await esptool.write(images, on_progress, hung_up=carrying)
            except ExceptionGroup as failures:
                failure = failures.exceptions[0]
                if isinstance(failure, EsptoolError):
                    if timeouts and tunnel.is_synced and not port.outage:
                        await tunnel.test_link()
                    failure = self._explain(failure, tunnel, timeouts)
                raise failure from None
            finally:
                await port.restore(before, self._connection)
        return written

    def _explain(self, error: EsptoolError, tunnel: Tunnel, timeouts: dict[str, float]) -> HubError:
        """Correct esptool's advice, which blames BOOT or the cable for a slow or lost link too."""
        address = self._port.address
        if outage := self._port.outage:
            return Disconnected(f"cannot flash {address}: {outage}; flash again when it is back")
        was_connecting = "Failed to connect" in error.cause
        # esptool retries its sync, so blame a delay for that only if the chip did answer.
        limit_s = timeouts.get("sync_timeout" if was_connecting and tunnel.is_synced else "timeout")
        if limit_s and (delay_s := tunnel.sender.longest_delay_s) > limit_s:
            advice = (
                f"the network or flow control held a packet up for {delay_s:.1f} s, "
                f"and esptool waits {limit_s} s; check the link and flash again"
            )
        elif was_connecting and tunnel.is_synced:
            advice = (
                "the chip is in its bootloader, but its answers came late or damaged; check the "
                "link and the wiring, or raise sync_timeout in esptool's config file"
            )
        else:
            return error
        return EsptoolError(address, error.cause, advice)

    async def _enter_bootloader(self) -> None:
        if self.resets:
            await self._drive(next(self._ways_in))

    async def _finish(self, note: str) -> None:
        """Leave one event in the log, ahead of the boot log."""
        self.boot_offset = self._port.end
        if not self.resets:
            self._port.note("flash", note, self._connection.name)
            return
        idle = self._port.idle
        steps = [LineStep(False, True, 200 if self._is_native_usb else 100), LineStep(False, False)]
        with contextlib.suppress(HubError):  # The port has noted it.
            await self._drive([*steps, LineStep(idle.dtr, idle.rts)], note)

    async def _drive(self, steps: Sequence[LineStep], note: str | None = None) -> None:
        try:
            await self._port.set_lines(steps, self._connection, "flash", note)
        except HubError:
            if not self._is_native_usb:
                raise
        if self._is_native_usb:  # A reset can take the chip off the bus for a moment.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_REENUMERATION_LIMIT_S):
                    await self._port.await_return()
