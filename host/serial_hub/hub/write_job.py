"""Writes that belong together, such as a file, a paste or a test.

A job takes its turns, keeps its pace and can be cancelled. It ends when the device is unplugged
or restarts, however soon that is back, so that no device gets the rest without the start.
"""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Callable

from serial_hub.errors import Busy
from serial_hub.hub.lease import PATIENCE_S, TYPIST_WAIT_S
from serial_hub.hub.port import Port
from serial_hub.hub.shortcuts import guarded
from serial_hub.hub.unfinished_line import Input, Kind, is_binary
from serial_hub.hub.user import PortUser
from serial_hub.links.base import Limits, Outgoing, Verdict
from serial_hub.links.pacing import Pacing

# A part lasts about this long on the line, so that progress is smooth and others get a turn.
_PART_S = {"keys": 0.2, "write": 0.5, "request": 2.0, "upload": 2.0}

Sending = tuple[int, asyncio.Future[Verdict] | None]
"""A write's barrier, and the verdict on the wait for its reply."""


class WriteJob:
    def __init__(
        self, port: Port, user: PortUser, kind: Kind, pacing: Pacing, *, is_export: bool
    ) -> None:
        """An export's client cannot be told to try again, so its job waits longer for a turn.
        But it never queues behind an exclusive job, after which its bytes would be stale.
        """
        self.kind = kind
        self.written = 0
        self.is_secret = False
        """Whether some of what it sent is hidden from the log."""
        self._port, self._user, self._pacing, self._is_export = port, user, pacing, is_export
        self._interruption = port.recording.next_interruption
        self._has_lease = False
        self._last_input: Input | None = None

    @property
    def is_interrupted(self) -> bool:
        return self._interruption.done()

    def begin_again(self) -> None:
        """For a job that has sent nothing yet, after a restart that was made for it."""
        self._interruption = self._port.recording.next_interruption

    def check(self) -> None:
        if self._interruption.done():
            raise self._port.interrupted()

    def pass_on(self, data: bytes) -> None:
        """Give the log and the readers a part of diverted traffic, such as a kernel line."""
        self._port.recording.pass_on(data)

    def input(self, data: bytes) -> Input:
        """A write, as the rule for taking turns sees it."""
        last, kind = self._last_input, self.kind
        if not (last and last.data is data and last.kind == kind):  # Each write asks several times.
            last = Input(data, kind, kind != "keys" and is_binary(data, self._user.charset))
            self._last_input = last
        return last

    @contextlib.asynccontextmanager
    async def turn(
        self,
        purpose: str,
        patience_s: float = PATIENCE_S,
        *,
        exclusive: bool = False,
        data: bytes | None = None,
    ) -> AsyncIterator[None]:
        """Hold the lease for the block. With `data`, wait also until that may be sent."""
        await self.take_turn(purpose, patience_s, exclusive=exclusive, data=data)
        try:
            self.check()
            yield
        finally:
            self.end_turn()

    async def take_turn(
        self, purpose: str, patience_s: float, *, exclusive: bool = False, data: bytes | None
    ) -> None:
        """As `turn`, where a `with` block does not fit. Call `end_turn` afterwards."""
        lease, user = self._port.lease, self._user
        if self._is_export and data is None and user.pause_ms:
            await self._pause()  # A change of settings must not overtake a slow device either.
        try:
            await lease.acquire(
                user,
                purpose,
                patience_s,
                exclusive=exclusive,
                behind_jobs=not self._is_export,
                sending=None if data is None else self.input(data),
            )
        except Busy as refusal:
            raise (self._is_export and self._port.exclusion(user)) or refusal from None
        self._has_lease = True

    def end_turn(self) -> None:
        self._has_lease = False
        self._port.lease.release()

    async def send_all(
        self, data: bytes, progress: Callable[[int], None], *, secret: bool = False
    ) -> None:
        """Send `data` in paced parts. `progress` gets the count after each."""
        start = 0
        while start < len(data):
            outgoing = await self.next_part(data, start)
            await self.write(outgoing, secret=secret)
            start += len(outgoing.data)
            progress(start)

    async def next_part(self, data: bytes | bytearray, start: int = 0) -> Outgoing:
        """Wait out the pause after the last part, and cut the next."""
        if self._user.pause_ms:
            await self._pause()
        byte_s = self._port.settings.seconds_on_line(1) + self._pacing.char_delay_ms / 1000
        end, self._user.pause_ms = self._pacing.cut(
            data, start, max(int(_PART_S[self.kind] / byte_s), 1)
        )
        return Outgoing(bytes(data[start:end]), self._pacing.char_delay_ms)

    async def write(
        self, outgoing: Outgoing, limit_s: float | None = None, *, secret: bool = False
    ) -> int:
        """Send in one piece, in a turn of its own if the job has none. Returns the barrier."""
        limit_s = limit_s or PATIENCE_S + self._port.seconds_to_send(outgoing)
        self.check()
        if self._has_lease:
            return (await self.send(outgoing, limit_s, secret=secret))[0]
        if self.kind == "keys" and self._port.lease.is_clear_for(self._user):
            sending = self.send(outgoing, limit_s, secret=secret)
        else:
            sending = self._send_in_turn(outgoing, limit_s, secret)
        return (await guarded(self._user.until_closed, sending))[0]

    async def send(
        self, outgoing: Outgoing, limit_s: float, *, secret: bool, limits: Limits | None = None
    ) -> Sending:
        """As `Port.send`, within a turn."""
        port, user = self._port, self._user
        if self.kind == "keys":
            port.answers.in_use = user
        writing = port.turns.begin_write(user, self.input(outgoing.data))
        try:
            writing.turn.barrier, verdict = await port.send(
                outgoing, user, limit_s=limit_s, secret=secret, limits=limits
            )
            return writing.turn.barrier, verdict
        finally:
            port.turns.end_write(writing, outgoing.written)
            user.bytes_out += outgoing.written or 0
            user.wrote_at = time.monotonic()
            self.written += outgoing.written or 0
            self.is_secret |= outgoing.is_secret

    async def _send_in_turn(self, outgoing: Outgoing, limit_s: float, secret: bool) -> Sending:
        asked_at, is_keys = time.monotonic(), self.kind == "keys"
        if is_keys:  # They pass the lease without taking it.
            typist_wait_s = PATIENCE_S if self._is_export else TYPIST_WAIT_S
            await self._port.lease.admit(self._user, self.input(outgoing.data), typist_wait_s)
        else:
            await self.take_turn("write", limit_s, data=outgoing.data)
        try:
            self.check()
            # Leave the write a tenth of its time-out, even if waiting for the turn used it all.
            left_s = max(limit_s - (time.monotonic() - asked_at), limit_s / 10)
            return await self.send(outgoing, left_s, secret=secret)
        finally:
            if not is_keys:
                self.end_turn()

    async def _pause(self) -> None:
        left_s = self._user.wrote_at + self._user.pause_ms / 1000 - time.monotonic()
        async with self._user.until_closed():
            await asyncio.wait([self._interruption], timeout=max(left_s, 0))
