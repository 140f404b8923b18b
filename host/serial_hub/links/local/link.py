"""The link to a local serial port, which outlives unplugging."""

import asyncio
import dataclasses
import errno
import math
import os
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Self, TypeVar

from serial_hub.errors import (
    Busy,
    Conflict,
    Denied,
    Disconnected,
    HubError,
    NotFound,
    TimedOut,
    Unsupported,
)
from serial_hub.links.base import Levels, Limits, LineSettings, Link, Outgoing, Sink, Verdict
from serial_hub.links.direct import DirectLink
from serial_hub.links.local import discovery, polling
from serial_hub.links.local.device import SerialDevice
from serial_hub.links.local.interruptible import InterruptibleCall
from serial_hub.links.local.transport import SelectorTransport, Transport
from serial_hub.pieces import now_ms

DRIVER_LIMIT_S = 5.0
CLOSE_LIMIT_S = 2.0
RETRY_EVERY_S = 0.1
LINE_ERROR_EVERY_MS = 1000
LINE_ERROR_POLL_S = 0.25
# What an adapter can have in a FIFO that its driver does not see into.
_FIFO_BYTES = 1024
# Unplugging empties a USB driver's queue a moment before it hangs up. That matters to bytes
# which the device has been holding up.
_HELD_AFTER_S, _HANG_UP_DELAY_S = 0.05, 0.1
# A pty can outrun the log and cause a gap, so reading then slows to this rate, far above a UART's.
_EASED_BYTES_PER_S, _FLOOD_READ_BYTES = 16e6, 16 * 1024
# Linux holds 4 KiB for a reader before it holds up the adapter. A poll leaves half of that spare,
# and a port whose read comes near it is read promptly for a while, as is one that is in use.
_POLL_BYTES, _NEARLY_FULL_BYTES = 2048, 3072
_PROMPT_AFTER_FULL_S, _PROMPT_AFTER_USE_S = 1.0, 5.0

_UNPLUGGED = "the device is unplugged"

_KINDS: dict[int | None, type[HubError]] = {
    errno.ENOENT: NotFound,
    errno.EINVAL: Unsupported,
    errno.EPIPE: Unsupported,
    errno.EIO: Disconnected,
    errno.EBUSY: Busy,
    errno.EACCES: Denied,
}

T = TypeVar("T")


class LocalLink(DirectLink):
    def __init__(self, address: str, port: discovery.SerialPort) -> None:
        super().__init__()
        self.address = address
        self.source = port.source
        self.usb_id = port.usb_id
        self._port = port
        self._device_path: str | None = None
        self._name_stamp: tuple[int, int] | None = None
        self._device: SerialDevice | None = None
        self._transport: SelectorTransport | None = None
        self._reconnecting: asyncio.Task[None] | None = None
        self._connecting = asyncio.Lock()
        self._line_errors: dict[str, int] | None = None
        self._line_error_told_at: dict[str, int] = {}
        self._idle_at = 0.0
        """When the bytes written so far can have left, at their baud rate."""
        self._prompt_until = 0.0
        self._poll_ticks = 0
        # One thread keeps driver calls in order, even those whose caller gave up.
        self._thread = ThreadPoolExecutor(1, "serial")

    @classmethod
    async def find(cls, address: str) -> Self:
        return cls(address, await asyncio.to_thread(discovery.identify, address))

    def reaches(self, address: str) -> bool:
        if self._device_path:
            return address == self._device_path
        # Another adapter may have taken over an unplugged one's path.
        return address == self.address and not self._port.vid

    async def open(self, sink: Sink, settings: Mapping[str, Any], idle: Levels) -> None:
        self._sink = sink
        self.settings = dataclasses.replace(self.settings, **settings)
        self.levels = idle
        await self._connect(self.address)
        self._connected()[1].catch_up()

    async def close(self) -> None:
        await self._await_idle_line(at_most_s=CLOSE_LIMIT_S)
        if self._reconnecting:
            self._reconnecting.cancel()
        if self._transport:
            self._transport.catch_up()
            self._report_line_errors()
        closing = self._disconnect()
        self._thread.shutdown(wait=False)
        if closing:
            await asyncio.wait([closing], timeout=CLOSE_LIMIT_S)

    async def configure(self, settings: LineSettings) -> None:
        device = self._connected()[0]
        await self._await_idle_line()
        try:
            self.unapplied = await self._in_driver(
                f"set {settings} on", lambda: device.apply(settings)
            )
        except BaseException:
            self._thread.submit(device.apply, self.settings)  # Undo a late or partial change.
            raise
        self.settings, self._poll_ticks = settings, _poll_ticks(device, settings)

    async def retry(self, found: Link | None) -> None:
        if isinstance(found, LocalLink) and not self._port.is_same_adapter(found._port):
            raise Conflict(
                f"{found.address} has the USB identity of {self.address}, which is unplugged but "
                "still open; plug that in again, or close its connections"
            )
        self._name_stamp = None
        await self._reconnect()

    def watch(self, start: int, limits: Limits) -> asyncio.Future[Verdict]:
        self._read_promptly(_PROMPT_AFTER_USE_S)
        return super().watch(start, limits)

    def _prepare_to_write(self) -> None:
        self._read_promptly(_PROMPT_AFTER_USE_S)
        self._connected()[1].catch_up()

    async def _send(self, data: bytes, outgoing: Outgoing) -> None:
        device, transport = self._connected()
        before = transport.sent
        due = max(self._idle_at, time.monotonic()) + self.settings.seconds_on_line(len(data))
        try:
            try:
                await transport.send(data)
                if not device.is_pty:
                    await self._await_departure(device, due)
                    transport.raise_if_closed()
            finally:
                outgoing.written = (outgoing.written or 0) + transport.sent - before
        except OSError as error:
            if not device.is_pty:
                outgoing.written = None  # Some of it went down with the adapter's buffer.
            raise Disconnected(f"{self.address} failed: {_cause(error)}") from None

    async def _await_departure(self, device: SerialDevice, due: float) -> None:
        """Wait for the adapter to send what it took from the driver, which takes until `due`."""
        now = time.monotonic()
        self._idle_at = min(due, now + self.settings.seconds_on_line(_FIFO_BYTES))
        if device.driver and self._port.vid and now - due > _HELD_AFTER_S:
            await asyncio.sleep(_HANG_UP_DELAY_S)
        # A native USB board may ignore its baud rate, so its writes do not wait. Closing it, or
        # changing its lines or settings, still does.
        if device.driver not in (None, "cdc_acm"):
            await self._await_idle_line()

    async def _await_idle_line(self, at_most_s: float = math.inf) -> None:
        if (left_s := self._idle_at - time.monotonic()) > 0:
            await asyncio.sleep(min(left_s, at_most_s))

    def _present_levels(self) -> Levels:
        device = self._connected()[0]
        if self.levels is None:
            kind = "a pseudo-terminal, which has" if device.is_pty else "a device that has"
            raise Unsupported(
                f"{self.address} is {kind} no control lines; use a real adapter or sim://board"
            )
        return self.levels

    async def _drive(self, levels: Levels) -> None:
        # Stored first: if the board drops off USB, it gets them on return.
        before, self.levels = self.levels, levels
        device = self._connected()[0]
        await self._await_idle_line()
        try:
            await self._in_driver("set the lines of", lambda: device.drive(levels))
        except Unsupported:
            self.levels = before
            raise

    async def _hold_break(self, held: bool) -> None:
        device = self._connected()[0]
        await self._await_idle_line()
        await self._in_driver("send a BREAK on", lambda: device.hold_break(held))

    def _connected(self) -> tuple[SerialDevice, SelectorTransport]:
        if self._device is None or self._transport is None:
            raise self._unplugged()
        return self._device, self._transport

    async def _in_driver(self, action: str, call: Callable[[], T]) -> T:
        job = asyncio.wrap_future(self._thread.submit(call))
        job.add_done_callback(lambda done: done.exception())  # Or asyncio logs it as unread.
        await asyncio.wait([job], timeout=DRIVER_LIMIT_S)
        if not job.done():
            raise TimedOut(f"cannot {action} {self.address}: its driver hangs; replug the adapter")
        try:
            return job.result()
        except OSError as error:
            kind = _KINDS.get(error.errno, HubError)
            raise kind(f"cannot {action} {self.address}: {_cause(error)}") from None

    async def _connect(self, path: str) -> None:
        device = SerialDevice(path)
        settings, levels = self.settings, self.levels or Levels()
        try:
            self.unapplied = await self._in_driver("open", lambda: _start(device, settings, levels))
            while settings != self.settings:  # `configure_on_return` came meanwhile.
                settings = self.settings
                self.unapplied = await self._in_driver("open", partial(device.apply, settings))
        except BaseException:
            self._thread.submit(device.close)
            raise
        self.levels = levels if device.has_lines else None
        self._device, self._device_path = device, discovery.real_path(path)
        self._name_stamp = _name_stamp(path)
        self._line_errors = device.line_errors()
        self._poll_ticks = _poll_ticks(device, settings)
        self._transport = Transport(device, self._on_data, self._on_lost)
        self._poll_line_errors(device)

    def _disconnect(self) -> asyncio.Future[None] | None:
        device, transport = self._device, self._transport
        self._device = self._transport = self._device_path = None
        if device is None or transport is None:
            return None
        transport.abort()
        self._idle_at = 0.0
        closing = InterruptibleCall(device.close, self._thread)
        asyncio.get_running_loop().call_later(CLOSE_LIMIT_S / 2, closing.interrupt)
        return closing.result

    def _on_data(self, data: bytes) -> None:
        if self._line_errors is not None:
            self._report_line_errors()
        self._sink.received(data, now_ms())
        if (transport := self._transport) is None:
            return
        if len(data) >= _NEARLY_FULL_BYTES:
            if len(data) >= _FLOOD_READ_BYTES and self._sink.is_log_behind:
                transport.rest(len(data) / _EASED_BYTES_PER_S)
            self._read_promptly(_PROMPT_AFTER_FULL_S)
        elif time.monotonic() >= self._prompt_until and self._sink.may_read_late:
            transport.read_later(self._poll_ticks)

    def _read_promptly(self, for_s: float) -> None:
        self._prompt_until = max(self._prompt_until, time.monotonic() + for_s)
        if self._transport:
            self._transport.read_promptly()

    def _poll_line_errors(self, device: SerialDevice) -> None:
        """A driver can count an error without waking its reader."""
        if device is self._device and self._line_errors is not None:
            self._report_line_errors()
            asyncio.get_running_loop().call_later(LINE_ERROR_POLL_S, self._poll_line_errors, device)

    def _report_line_errors(self) -> None:
        if (seen := self._line_errors) is None or self._device is None:
            return
        now = now_ms()
        for kind, count in (self._device.line_errors() or {}).items():
            if count == seen[kind]:
                continue
            if kind == "overrun":
                self._sink.missing(None, "overrun", now)
            elif abs(now - self._line_error_told_at.get(kind, 0)) >= LINE_ERROR_EVERY_MS:
                self._line_error_told_at[kind] = now
                self._sink.event("line_error", f"received: {kind}", now)
            seen[kind] = count

    def _on_lost(self, error: OSError) -> None:
        if self._disconnect():
            self._sink.set_outage(_UNPLUGGED, now_ms())
            self._sink.missing(None, "unplugged", now_ms())
            self._sink.end_waits()
            self._reconnecting = asyncio.create_task(self._keep_reconnecting())

    async def _keep_reconnecting(self) -> None:
        # A look-alike that is plugged in already cannot be this adapter coming back.
        present = await asyncio.to_thread(discovery.serial_ports) if self._port.vid else []
        place = self._port.location or self._port.path
        if any(self._port.is_same_adapter(p) and (p.location or p.path) != place for p in present):
            self._port = dataclasses.replace(self._port, has_twin=True)
        while self._device is None:
            await asyncio.sleep(RETRY_EVERY_S)
            try:
                await self._reconnect()
            except Unsupported as refusal:
                self._refused_on_return(refusal)
            except (Busy, Denied) as refusal:  # Often only until udev or ModemManager is done.
                self._refusal = f"the device is back, but the hub {refusal}"
                self._sink.set_outage(self._refusal, now_ms())
            except HubError:
                pass

    async def _reconnect(self) -> None:
        async with self._connecting:
            if self._device is not None:
                return
            if found := await asyncio.to_thread(self._locate):
                await self._connect(found.path)
                self._port = dataclasses.replace(found, has_twin=self._port.has_twin)
                self.usb_id = found.usb_id
                if self._port.vid and not self.reaches(discovery.real_path(self.address)):
                    self.address = found.path
                self._refusal = None
                self._sink.set_outage(None, now_ms())
            elif self._refusal:
                self._refusal = None
                self._sink.set_outage(_UNPLUGGED, now_ms())

    def _locate(self) -> discovery.SerialPort | None:
        """Where the same device is now, if it is back."""
        if self._port.vid:
            ports = discovery.serial_ports()
            return next((port for port in ports if self._port.is_same_adapter(port)), None)
        discovery.require_terminal(self.address)
        if discovery.is_pty(self.address) and self._name_stamp:
            # Pty numbers are reused, so only a newly made symlink shows that ours is back.
            is_link = os.path.islink(self.address)  # noqa: PTH114
            if not is_link or _name_stamp(self.address) == self._name_stamp:
                return None
        return dataclasses.replace(self._port, path=self.address)


def _start(device: SerialDevice, settings: LineSettings, levels: Levels) -> list[str]:
    # A program that takes no lock would steal bytes. A pty's maker may keep it open, harmlessly.
    if not discovery.is_pty(device.port) and (holders := discovery.holders(device.port)):
        raise OSError(errno.EBUSY, _in_use(holders))
    try:
        return device.start(settings, levels)
    except OSError as error:
        if error.errno in (errno.EBUSY, errno.EAGAIN):
            advice = _in_use(discovery.holders(device.port))
            if error.errno == errno.EBUSY and discovery.is_pty(device.port):
                advice += (
                    ". A pty also stays locked when a hub that had it is killed; then restart "
                    "the program that made it"
                )
            raise OSError(errno.EBUSY, advice) from None
        if error.errno == errno.EACCES:
            advice = (
                "permission denied; join the group that owns it (often dialout) and log in again"
            )
            raise OSError(errno.EACCES, advice) from None
        raise


def _poll_ticks(device: SerialDevice, settings: LineSettings) -> int:
    """How long a port may go unread in a crowd. 0 if it is never polled."""
    # A board with USB of its own can outrun its baud rate, and drops what is not read in time.
    keeps_its_rate = device.is_pty or device.driver not in (None, "cdc_acm")
    ticks = min(int(settings.seconds_on_line(_POLL_BYTES) / polling.TICK_S), polling.MAX_TICKS)
    # The sizes of a poll are Linux's. A pty that holds less would be throttled unnoticed.
    return ticks if keeps_its_rate and sys.platform == "linux" else 0


def _in_use(holders: list[str]) -> str:
    return f"it is in use by {', '.join(holders) or 'another program'}; close it there first"


def _name_stamp(path: str) -> tuple[int, int] | None:
    try:
        name = os.lstat(path)
    except OSError:
        return None
    return name.st_ino, name.st_ctime_ns


def _cause(error: OSError) -> str:
    if error.errno == errno.EPIPE:  # How Linux reports a USB request that was refused.
        return "the device refuses that request; do without it, or use a USB-to-UART adapter"
    return error.strerror or str(error)
