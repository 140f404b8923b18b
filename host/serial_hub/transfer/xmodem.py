"""The sending side of XMODEM (checksum, CRC and 1K) and YMODEM."""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from serial_hub.errors import Disconnected, HubError, TimedOut
from serial_hub.framing.checksums import CHECKSUMS
from serial_hub.hub.connection import Connection
from serial_hub.hub.reader import Goal
from serial_hub.hub.write_job import WriteJob
from serial_hub.links.base import Outgoing
from serial_hub.pieces import Chunk, Piece, now_ms
from serial_hub.transfer.target import File

PROTOCOLS = ("xmodem", "xmodem_1k", "ymodem")
SOH, STX, EOT, ACK, NAK, CAN, WANT_CRC = b"\x01", b"\x02", b"\x04", b"\x06", b"\x15", b"\x18", b"C"
PADDING = b"\x1a"
SHORT_BLOCK, LONG_BLOCK = 128, 1024
ATTEMPTS = 10
ANSWER_MS = 10_000

# The backspaces clear the command line, if the receiver has already gone.
_ABORT = CAN * 8 + b"\b" * 8
# A receiver's banner can have a C in it, but not alone and followed by silence.
_INVITATION = re.compile(rb"(?:\x15|(?<![0-9A-BD-Za-z])C)\Z")
_HEARD_BYTES = 32
_INVITATION_SILENCE_MS = 40
_INVITATION_LASTS_MS = 10_000
# How long an answer may trail one that crossed a block on the line.
_CROSSING_MS = 2000
_END_UNCONFIRMED = (
    "the receiver acknowledged every block but not the end of the file; check that it has finished"
)


class Channel(Protocol):
    async def listen(self, goal: Goal) -> bytes: ...

    async def write(self, packet: bytes) -> None:
        """What was received before it is no answer to it, and is passed over."""


class StreamChannel:
    """To a receiver that someone else has started. Its answers are in the port's stream."""

    def __init__(self, connection: Connection, job: WriteJob) -> None:
        self._job = job
        self._reader = connection.reader()
        if now_ms() - (connection.port.last_byte_ts or 0) > _INVITATION_LASTS_MS:
            self._reader.skip()

    async def listen(self, goal: Goal) -> bytes:
        heard = b""

        def hear(piece: Piece) -> None:
            nonlocal heard
            heard = (heard + piece.data)[-_HEARD_BYTES:] if isinstance(piece, Chunk) else b""

        self._job.check()  # A wait notices only an unplugging that happens during it.
        reason = await self._reader.wait(goal, hear)
        if reason in ("closed", "disconnected"):
            raise Disconnected(f"the port was {reason}; restart the receiver and send it again")
        return heard

    async def write(self, packet: bytes) -> None:
        self._reader.skip(await self._job.write(Outgoing(packet)))


class Sender:
    def __init__(self, channel: Channel, progress: Callable[[int], None]) -> None:
        self._channel = channel
        self._progress = progress
        self._heard = b""
        self._checksum = CHECKSUMS["sum"]
        self._writing: asyncio.Task[None] | None = None
        self._confirmed = self._blocks = self._retries = 0

    async def send(self, file: File, protocol: str, start_ms: int) -> dict[str, Any]:
        """If it fails or is cancelled after the first block, the receiver is sent an abort."""
        try:
            return await self._send(file, protocol, start_ms)
        except asyncio.CancelledError:
            await self._abort()
            raise
        except HubError as error:
            await self._abort()
            done = f"{self._confirmed} of {len(file.data)} bytes"
            raise error.reworded(
                f"{protocol} of {file.name} stopped after {done}: {error}"
            ) from None

    async def _send(self, file: File, protocol: str, start_ms: int) -> dict[str, Any]:
        uses_crc = await self._await_invitation(start_ms) == WANT_CRC
        if uses_crc:
            self._checksum = CHECKSUMS["crc16-xmodem"]
        if protocol == "ymodem":
            header = b"%s\0%d %o\0" % (
                os.fsencode(file.name),
                len(file.data),
                max(file.modified, 0),
            )
            await self._deliver(self._block(0, header, b"\0"), "the file's name")
            # A bootloader may erase its flash before it asks for the data.
            if not await self._answer(WANT_CRC + NAK, max(start_ms, ANSWER_MS)):
                raise TimedOut("the receiver took the name but asked for no data; restart it")
        # An 8-bit sum is too weak for long blocks, and receivers that ask for it lack them.
        may_be_long = uses_crc and protocol != "xmodem"
        while left := len(file.data) - self._confirmed:
            size = LONG_BLOCK if may_be_long and left > LONG_BLOCK - SHORT_BLOCK else SHORT_BLOCK
            data = file.data[self._confirmed : self._confirmed + size]
            self._blocks += 1
            await self._deliver(self._block(self._blocks, data, PADDING), f"block {self._blocks}")
            self._confirmed += len(data)
            self._progress(self._confirmed)
        warnings = {} if await self._end_file() else {"warnings": [_END_UNCONFIRMED]}
        if protocol == "ymodem":
            await self._end_batch()
        checksum = "crc16" if uses_crc else "sum"
        return {"blocks": self._blocks, "retries": self._retries, "checksum": checksum} | warnings

    async def _await_invitation(self, timeout_ms: int) -> bytes:
        for left_ms in _countdown(timeout_ms):
            await self._listen(Goal(left_ms, _INVITATION_SILENCE_MS))
            if _INVITATION.search(self._heard):
                return self._heard[-1:]
        last = f" (the last bytes were {self._heard!r})" if self._heard else ""
        raise TimedOut(
            f"no receiver asked for it within {timeout_ms / 1000:g} s{last}; nothing was sent, so "
            "start the receiver on the device and check the baud rate"
        )

    def _block(self, number: int, data: bytes, padding: bytes) -> bytes:
        start, size = (SOH, SHORT_BLOCK) if len(data) <= SHORT_BLOCK else (STX, LONG_BLOCK)
        numbers = bytes([number & 0xFF, ~number & 0xFF])
        return start + numbers + self._checksum.append(data.ljust(size, padding))

    async def _deliver(self, packet: bytes, what: str) -> None:
        answer, may_be_doubled = None, False
        for attempt in range(ATTEMPTS):
            self._retries += attempt > 0
            await self._write(packet)
            answer = await self._answer(ACK + NAK + WANT_CRC, ANSWER_MS)
            if answer == WANT_CRC:  # It stands for NAK, or was sent before the block came.
                answer = await self._answer(ACK + NAK, _CROSSING_MS)
            if answer == ACK:
                if may_be_doubled:  # A second ACK must not pass for the next block's.
                    await asyncio.sleep(_CROSSING_MS / 1000)
                return
            may_be_doubled |= answer is None
        cause = "refused" if answer else "did not acknowledge"
        raise HubError(
            f"the receiver {cause} {what} in {ATTEMPTS} tries; check that it expects this "
            "protocol, and that the line carries 8 data bits without XON/XOFF"
        )

    async def _end_file(self) -> bool:
        """Many receivers refuse the first EOT, to be sure that it is not noise. It is never
        repeated unasked: lrzsz can lose its last ACK as it exits, and EOT would end the shell.
        """
        for _ in range(ATTEMPTS):
            await self._write(EOT)
            if (answer := await self._answer(ACK + NAK, ANSWER_MS)) != NAK:
                return answer == ACK
        raise HubError("the receiver refused the end of the file; check what size it expects")

    async def _end_batch(self) -> None:
        """The file is confirmed by now, and some receivers exit without answering."""
        with contextlib.suppress(HubError):
            asked = await self._answer(WANT_CRC + NAK, ANSWER_MS)
            for _ in range(ATTEMPTS):
                if asked in (None, ACK):
                    return
                await self._write(self._block(0, b"", b"\0"))
                asked = await self._answer(ACK + NAK, _CROSSING_MS)

    async def _answer(self, wanted: bytes, timeout_ms: int) -> bytes | None:
        """The next of these bytes. Others are noise."""
        for left_ms in _countdown(timeout_ms):
            if not await self._listen(Goal(left_ms, max_bytes=1)):
                continue
            if self._heard.endswith(CAN * 2):
                self._writing = None  # So that `_abort` sends nothing.
                raise HubError("the receiver cancelled; read what it printed")
            if self._heard[-1:] in wanted:
                return self._heard[-1:]
        return None

    async def _listen(self, goal: Goal) -> bool:
        heard = await self._channel.listen(goal)
        self._heard = (self._heard + heard)[-_HEARD_BYTES:]
        return bool(heard)

    async def _write(self, packet: bytes) -> None:
        """Never cut short, since a receiver in the middle of a block takes CAN for data."""
        self._writing = asyncio.create_task(self._channel.write(packet))
        await asyncio.shield(self._writing)
        self._heard = b""

    async def _abort(self) -> None:
        if self._writing:
            with contextlib.suppress(HubError):
                await self._writing
                await self._channel.write(_ABORT)


def _countdown(timeout_ms: int) -> Iterator[int]:
    """The ms that are left at each round of a loop, until there are none."""
    ends_at = time.monotonic() + timeout_ms / 1000
    while (left_ms := round((ends_at - time.monotonic()) * 1000)) > 0:
        yield left_ms
