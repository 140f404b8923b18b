"""pyserial-asyncio's transport, changed for large reads, counted writes, and no polling.

It leaves closing the device to its owner, because that can block.
"""

import asyncio
import contextlib
import sys
import threading
from collections.abc import Callable
from typing import Any

from serial_asyncio import SerialTransport

from serial_hub.links.local import polling
from serial_hub.links.local.interruptible import InterruptibleCall

READ_BYTES = 64 * 1024


class _Protocol(asyncio.Protocol):
    def __init__(self, on_room: Callable[[], None]) -> None:
        self._on_room = on_room

    def resume_writing(self) -> None:
        self._on_room()


class SelectorTransport(SerialTransport):  # type: ignore[misc]
    """For systems whose event loop can wait on a serial port."""

    def __init__(
        self, device: Any, on_data: Callable[[bytes], None], on_lost: Callable[[OSError], None]
    ) -> None:
        self.sent = 0
        """How many bytes have left the UART."""
        self._on_data = on_data
        self._on_lost = on_lost
        self._error: OSError | None = None
        self._poller = polling.poller()
        self._is_poll_due = self._is_in_poll = False
        self._emptied = asyncio.Event()
        super().__init__(asyncio.get_running_loop(), _Protocol(self._emptied.set), device)
        self.set_write_buffer_limits(0)

    def catch_up(self) -> None:
        """Deliver what the driver already holds."""
        try:
            data = b"" if self._closing else self._serial.read(READ_BYTES)
        except OSError:  # The usual reading reports it.
            return
        if data:
            self._on_data(data)

    def rest(self, seconds: float) -> None:
        self.pause_reading()
        self._loop.call_later(seconds, self.resume_reading)

    def read_later(self, ticks: int) -> None:
        """Read next by the clock. Unless that read asks for it again, reading is then as usual."""
        if self._is_poll_due or not ticks:
            return
        self._is_poll_due = True
        if self._is_in_poll:
            self._poller.call_after(ticks, self._poll)
        else:
            self.pause_reading()
            self._poller.call_within(ticks, self._poll)

    def read_promptly(self) -> None:
        if self._is_poll_due:
            self.resume_reading()

    def _poll(self) -> None:
        self._is_poll_due, self._is_in_poll = False, True
        try:
            self.catch_up()
        finally:
            self._is_in_poll = False
            if not self._is_poll_due:
                self.resume_reading()

    async def send(self, data: bytes) -> None:
        """Return once `data` has left the UART. If cancelled, the rest is discarded."""
        self.raise_if_closed()
        accepted = self._serial.write(data)
        unsent = 0
        try:
            if accepted < len(data):
                self._emptied.clear()
                self.write(data[accepted:])
                await self._emptied.wait()
                self.raise_if_closed()
            if not self._serial.is_pty:
                await self._drain()
        except BaseException:
            unsent = self._discard()
            raise
        finally:
            self.sent += max(len(data) - unsent, 0)

    async def _drain(self) -> None:
        draining = InterruptibleCall(self._serial.flush)
        try:
            await asyncio.shield(draining.result)
        finally:
            draining.interrupt()
        self.raise_if_closed()

    def _discard(self) -> int:
        unsent: int = self.get_write_buffer_size()
        self.flush()
        with contextlib.suppress(OSError, TypeError):  # TypeError: the device is closed.
            # On a pty the count is always 0, and a flush would take bytes that were delivered.
            if in_driver := self._serial.out_waiting:
                self._serial.reset_output_buffer()
                # Most USB drivers ignore that, and what they keep will still leave.
                unsent += 0 if self._serial.out_waiting else in_driver
        return unsent

    def raise_if_closed(self) -> None:
        if self.is_closing():
            raise self._error or OSError(0, "the port was closed")

    def _read_ready(self) -> None:
        try:
            data = self._serial.read(READ_BYTES)
        except OSError as error:
            self._abort(error)
            return
        if data:
            self._on_data(data)

    def _write_ready(self) -> None:
        data = b"".join(self._write_buffer)
        super()._write_ready()
        if self._error:
            self._write_buffer[:] = [data]  # The base class forgets what it failed to write.

    def _close(self, exc: OSError | None = None) -> None:
        self._abort(exc)

    def _fatal_error(self, exc: OSError, message: str = "") -> None:
        self._abort(exc)

    def _abort(self, exc: OSError | None) -> None:
        if not self.is_closing():
            self._error = exc
            super()._abort(exc)
            self._emptied.set()

    def _call_connection_lost(self, exc: OSError | None) -> None:
        if exc:
            self._on_lost(exc)


class ThreadTransport(SelectorTransport):
    """For Windows, whose event loop cannot wait on a serial port, so threads do."""

    def __init__(
        self, device: Any, on_data: Callable[[bytes], None], on_lost: Callable[[OSError], None]
    ) -> None:
        super().__init__(device, on_data, on_lost)
        device.timeout = device.write_timeout = None

    def catch_up(self) -> None:
        """The reading thread passes bytes on as they come."""

    def rest(self, seconds: float) -> None:
        """Windows has no port that can outrun the log."""

    async def send(self, data: bytes) -> None:
        self.raise_if_closed()
        writing = self._loop.run_in_executor(None, self._serial.write, data)
        try:
            await asyncio.shield(writing)
        except asyncio.CancelledError:
            self._serial.cancel_write()
            raise
        finally:
            self.sent += await writing
        self.raise_if_closed()

    def _ensure_reader(self) -> None:
        threading.Thread(target=self._read_until_closed, daemon=True).start()

    def _remove_reader(self) -> None:
        self._serial.cancel_read()
        self._serial.cancel_write()

    def _read_until_closed(self) -> None:
        try:
            while not self.is_closing():
                if data := self._serial.read(self._serial.in_waiting or 1):
                    self._loop.call_soon_threadsafe(self._pass_on, data)
        except (OSError, TypeError) as error:  # TypeError: the device was closed under the read.
            if not self.is_closing():
                self._loop.call_soon_threadsafe(self._abort, error)

    def _pass_on(self, data: bytes) -> None:
        if self._error or not self.is_closing():
            self._on_data(data)


Transport = ThreadTransport if sys.platform == "win32" else SelectorTransport
