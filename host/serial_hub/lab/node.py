"""What every node does, whatever its backend: send, suffer faults, and account for losses."""

import asyncio
from abc import ABC, abstractmethod
from collections import deque
from typing import Any

from serial_hub.lab.config import LabConfig, NodeConfig
from serial_hub.lab.faults import Fault, Faults
from serial_hub.lab.trace import Trace
from serial_hub.lab.wire import Controls, Signal, Wire, size_of

BUFFER_BYTES = 256 * 1024
"""The most that waits in any one place for a node that is slow."""
_SEND_AHEAD_SLICES = 20
"""A sender is read this far ahead of the line, so that a busy host leaves no holes in it."""


class Node(ABC):
    path: str | None = None
    """What a program opens."""

    def __init__(self, lab: LabConfig, config: NodeConfig, wire: Wire, trace: Trace) -> None:
        self.config = config
        self.attached = False
        self.listeners: list[Node] = []
        self.faults = Faults(config.name, lab.noise, lab.data_bits)
        self._lab = lab
        self._wire = wire
        self._trace = trace
        self._loop = asyncio.get_running_loop()
        self._narrowed = bytes(byte % (1 << lab.data_bits) for byte in range(256))
        self._own_controls = Controls()
        self._far_controls = Controls(*[lab.topology == "bus"] * 2)
        self._unsent = 0
        self._arrived = bytearray()
        self._delay: asyncio.TimerHandle | None = None
        self._late_byte = b""
        self._delayed: deque[Signal] = deque()
        self._delayed_size = 0

    async def attach(self) -> None:
        if not self.attached:
            await self._plug()
            self.attached = True
            self._record("attached", path=self.path)
            self._signal_peer(self._own_controls)

    def detach(self) -> None:
        if not self.attached:
            return
        self.attached = False
        self._unplug()
        self._record_loss(self._wire.withdraw(self._carried), "unplugged before it was sent")
        self._unsent = 0
        self._end_delay()
        self._record("detached")
        self._signal_peer(Controls(dtr=False, rts=False))

    def send(self, signal: Signal) -> None:
        if isinstance(signal, bytes) and self._wire.is_used_by_another(self._carried):
            self._record("collision")
        self._unsent += size_of(signal)
        self._wire.carry(self._carried, signal)

    def _carried(self, signal: Signal) -> None:
        was_full = self._is_full
        self._unsent -= size_of(signal)
        if isinstance(signal, Controls):
            self._record("lines", dtr=signal.dtr, rts=signal.rts)
            self._signal_peer(signal)
        else:
            if isinstance(signal, bytes):
                signal = signal.translate(self._narrowed)
                self._record("tx", hex=signal.hex())
            else:
                self._record("break")
            for listener in self.listeners:
                listener._hear(signal)
                listener._deliver_arrived()
        if was_full and not self._is_full:
            self._resume_sending()

    @property
    def _is_full(self) -> bool:
        return self._unsent >= _SEND_AHEAD_SLICES * self._wire.slice_bytes

    def _signal_peer(self, controls: Controls) -> None:
        if self._lab.topology == "null_modem":
            (peer,) = self.listeners
            peer._far_controls = controls
            if peer.attached:
                peer._show_controls()

    def _hear(self, signal: Signal) -> None:
        size = len(signal) if isinstance(signal, bytes) else 0
        if not self.attached:
            self._record_loss(size, "unplugged")
        elif self._delay and self._delayed_size >= BUFFER_BYTES:
            self._record_loss(size, "overflow during a delay")
        elif self._delay:
            self._delayed.append(signal)
            self._delayed_size += size_of(signal)
        elif isinstance(signal, bytes):
            self._receive_with_faults(signal)
        else:
            self._show_break()

    def _receive_with_faults(self, data: bytes) -> None:
        while data and not self._delay:
            clean, fault = self.faults.advance(len(data))
            self._arrived += data[:clean]
            if fault:
                self._apply_fault(fault, data[clean])
            data = data[clean + 1 :]
        if data:
            self._hear(data)

    def _apply_fault(self, fault: Fault, byte: int) -> None:
        self._record("fault", fault=fault.as_written, hex=f"{byte:02x}")
        match fault.kind:
            case "xor":
                self._arrived.append(self._narrowed[byte ^ fault.amount])
            case "delay_ms":
                self._delay = self._loop.call_later(fault.amount / 1000, self._end_delay)
                self._late_byte = bytes([byte])
            case "break":
                self._show_break()
            case "parity" | "framing":
                self._show_error(fault.kind)
                self._arrived.append(0)
            case "overrun":
                self._show_error(fault.kind)

    def _end_delay(self) -> None:
        if not self._delay:
            return
        self._delay.cancel()
        waiting, self._delayed = self._delayed, deque()
        self._delay, self._delayed_size = None, 0
        if self.attached:
            self._arrived += self._late_byte  # It gets no second fault.
        else:
            self._hear(self._late_byte)
        for signal in waiting:
            self._hear(signal)
        self._deliver_arrived()

    def _deliver_arrived(self) -> None:
        """Deliver what has arrived in one piece, so that a fault adds no pause to its frame."""
        if data := bytes(self._arrived):
            self._arrived.clear()
            self._record("rx", hex=data.hex())
            self._deliver(data)

    def _record_loss(self, size: int, reason: str) -> None:
        if size:
            self._record("lost", bytes=size, reason=reason)

    def _record(self, event: str, **fields: Any) -> None:
        self._trace.record(event, node=self.config.name, **fields)

    def _show_break(self) -> None:
        """A BREAK reads as a zero byte, as from a POSIX driver in raw mode."""
        self._show_error("break")
        self._arrived.append(0)

    def _show_error(self, kind: str) -> None:  # noqa: B027
        """Report a line error, if the backend has a way to."""

    def _show_controls(self) -> None:  # noqa: B027
        """Report `_far_controls`, if the backend has modem inputs."""

    def _resume_sending(self) -> None:  # noqa: B027
        """Read on, if the backend stopped reading while `_is_full`."""

    @abstractmethod
    async def _plug(self) -> None: ...

    @abstractmethod
    def _unplug(self) -> None: ...

    @abstractmethod
    def _deliver(self, data: bytes) -> None:
        """Never waits. What cannot be kept goes to `_record_loss`."""
