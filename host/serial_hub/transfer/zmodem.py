"""One file to lrzsz's rz, or from its sz. ZMODEM streams, so a link's delay costs no speed."""

import binascii
import re
import time
import zlib
from collections.abc import Callable
from enum import IntEnum

from serial_hub.errors import HubError, TimedOut
from serial_hub.transfer.private_line import PrivateLine, log_line_in
from serial_hub.transfer.target import require_within_limit

ZDLE = b"\x18"
# How a subpacket ends: its frame ends or goes on, without or with a request for ZACK.
ZCRCE, ZCRCG, ZCRCQ, ZCRCW = b"h", b"i", b"j", b"k"
_ABORT = ZDLE * 10
_SUBPACKET_BYTES = 1024
_FRAME_S, _MAX_FRAME_BYTES = 0.5, 32 * 1024
_ATTEMPTS = 10
_ANSWER_S = 2.0
# In ZRINIT: full duplex, receives while it writes, and takes CRC-32.
_ABILITIES = 0x23 << 24
# Besides ZDLE and flow control: line ends and a terminal's signals. So if rz dies, no part of the
# file can end the command loop or be taken for a command.
_NEEDS_ESCAPE = re.compile(rb"[\x18\x10\x11\x13\x90\x91\x93\n\r\x03\x04\x1a\x1c]")
_ESCAPE = re.compile(rb"\x18(.)", re.DOTALL)
_RUBOUTS = {b"l": b"\x7f", b"m": b"\xff"}
_BYTE = rb"(?:\x18[^\x18]|[^\x18])"
_HEADER = re.compile(rb"\*+\x18(?:B([0-9a-f]{14})(?:\r[\n\x8a]\x11?)?|C(%s{9}))" % _BYTE)
_SUBPACKET_END = re.compile(rb"\x18([h-k])(%s{4})" % _BYTE)
# sz sends at most 8 KiB in one, which escapes can double.
_MAX_SUBPACKET_BYTES = 17 * 1024


class Kind(IntEnum):
    ZRQINIT = 0
    ZRINIT = 1
    ZACK = 3
    ZFILE = 4
    ZSKIP = 5
    ZFIN = 8
    ZRPOS = 9
    ZDATA = 10
    ZEOF = 11
    ZFERR = 12


def hex_header(kind: Kind, position: int = 0) -> bytes:
    fields = bytes([kind]) + position.to_bytes(4, "little")
    return b"**\x18B%s%04x\r\x8a" % (binascii.hexlify(fields), binascii.crc_hqx(fields, 0))


def header(kind: Kind, position: int = 0) -> bytes:
    fields = bytes([kind]) + position.to_bytes(4, "little")
    return b"*\x18C" + _escaped(fields + _crc(fields))


def subpacket(data: bytes, end: bytes) -> bytes:
    return _escaped(data) + ZDLE + end + _escaped(_crc(data + end))


def _crc(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(4, "little")


def _escaped(data: bytes) -> bytes:
    return _NEEDS_ESCAPE.sub(lambda byte: bytes([0x18, byte[0][0] ^ 0x40]), data)


def _unescaped(data: bytes) -> bytes:
    return _ESCAPE.sub(lambda pair: _RUBOUTS.get(pair[1]) or bytes([pair[1][0] ^ 0x40]), data)


def _fields(found: re.Match[bytes]) -> tuple[int, int] | None:
    """A header's kind and position, if it is intact."""
    fields = binascii.unhexlify(found[1]) if found[1] else _unescaped(found[2])
    is_intact = not binascii.crc_hqx(fields, 0) if found[1] else fields[5:] == _crc(fields[:5])
    return (fields[0], int.from_bytes(fields[1:5], "little")) if is_intact else None


class Zmodem:
    def __init__(
        self, line: PrivateLine, exited: re.Pattern[bytes], progress: Callable[[int], None]
    ) -> None:
        """`exited` is what the device prints once the program is gone."""
        self._line, self._exited, self._progress = line, exited, progress
        self._received = bytearray()
        self._is_receiving = False
        self._suspects: list[str] = []
        """Log lines among damaged data. They may be the file's own text."""
        frame_bytes = int(_FRAME_S / line.settings.seconds_on_line(1))
        self._frame_bytes = min(max(frame_bytes, 128), _MAX_FRAME_BYTES)
        self._answer_s = _ANSWER_S + line.settings.seconds_on_line(2 * _SUBPACKET_BYTES)

    async def send(self, name: str, data: bytes) -> None:
        if not await self._await(Kind.ZRINIT):
            await self._request(header(Kind.ZRQINIT), Kind.ZRINIT)
        offer = subpacket(b"%s\0%d\0" % (name.encode(), len(data)), ZCRCW)
        await self._request(header(Kind.ZFILE) + offer, Kind.ZRPOS)
        await self._stream(data)
        await self._request(header(Kind.ZEOF, len(data)), Kind.ZRINIT)
        await self._line.write(header(Kind.ZFIN))
        await self._await(Kind.ZFIN)  # rz discards what arrives before it has answered.
        await self._line.write(b"OO")

    async def receive(self) -> bytes:
        await self._await(Kind.ZRQINIT)
        await self._request(hex_header(Kind.ZRINIT, _ABILITIES), Kind.ZFILE)
        self._is_receiving = True
        await self._subpacket()  # The file's name and size are known.
        await self._collect()
        self._end_data(is_whole=True)
        await self._request(hex_header(Kind.ZRINIT, _ABILITIES), Kind.ZFIN)
        await self._line.write(hex_header(Kind.ZFIN))
        return bytes(self._received)

    async def abort(self) -> None:
        if not self._exited.search(self._line.unread):
            await self._line.write(_ABORT)

    async def await_exit(self) -> None:
        """Take the rest of the program's output off the line."""
        line = self._line
        deadline = time.monotonic() + self._answer_s + line.settings.seconds_on_line(16 * 1024)
        try:
            while not (found := self._exited.search(bytes(line.unread))):
                if not await line.await_bytes(min(deadline - time.monotonic(), self._answer_s)):
                    break
        finally:
            # What follows the last ZDLE is no longer the file, and may be a crash.
            self._discard(line.unread.rfind(ZDLE) + 1)
            self._end_data(is_whole=False)
        found = self._exited.search(bytes(line.unread))
        self._discard(found.start() if found else len(line.unread))

    async def _stream(self, data: bytes) -> None:
        """Two frames are under way at a time. Each has its position, so rz can ask for any."""
        sent = confirmed = stalls = 0
        while confirmed < len(data):
            if sent < len(data) and sent - confirmed <= self._frame_bytes:
                await self._line.write(self._frame(data, sent))
                sent = min(sent + self._frame_bytes, len(data))
                continue
            kind, position = await self._header(self._answer_s + 2 * _FRAME_S) or (None, 0)
            if kind != Kind.ZACK:
                self._line.retries += 1
                # rz answers each frame that was under way. Only its last answer counts.
                while kind is not None and (later := await self._header(2 * _FRAME_S)):
                    kind, position = later
                sent = position if kind in (Kind.ZRPOS, Kind.ZACK) else confirmed
                position = sent = min(sent, len(data))
            stalls = 0 if position > confirmed else stalls + 1
            if stalls == _ATTEMPTS:
                raise TimedOut(f"rz took no data in {_ATTEMPTS} tries; check the line")
            confirmed = position
            self._progress(confirmed)

    def _frame(self, data: bytes, start: int) -> bytes:
        part = data[start : start + self._frame_bytes]
        pieces = [part[at : at + _SUBPACKET_BYTES] for at in range(0, len(part), _SUBPACKET_BYTES)]
        packets = [*(subpacket(each, ZCRCG) for each in pieces[:-1]), subpacket(pieces[-1], ZCRCW)]
        return header(Kind.ZDATA, start) + b"".join(packets)

    async def _collect(self) -> None:
        received, stalls = self._received, 0
        while stalls < _ATTEMPTS:
            asked_at = len(received)
            await self._line.write(hex_header(Kind.ZRPOS, asked_at))
            while found := await self._header(self._answer_s):
                if found == (Kind.ZEOF, len(received)):
                    return
                if found == (Kind.ZDATA, len(received)) and not await self._collect_frame():
                    break
            self._line.retries += 1
            stalls = 0 if len(received) > asked_at else stalls + 1
        raise TimedOut(f"sz sent no intact data in {_ATTEMPTS} tries; check the line")

    async def _collect_frame(self) -> bool:
        """Whether all of it was intact."""
        while packet := await self._subpacket():
            data, end = packet
            self._received += data
            require_within_limit("the file", len(self._received))
            self._progress(len(self._received))
            if end in (ZCRCQ, ZCRCW):
                await self._line.write(hex_header(Kind.ZACK, len(self._received)))
            if end in (ZCRCE, ZCRCW):
                return True
        return False

    async def _subpacket(self) -> tuple[bytes, bytes] | None:
        """Its data and how it ends. A damaged one stays unread."""
        line = self._line
        while not (found := _SUBPACKET_END.search(line.unread, 0, _MAX_SUBPACKET_BYTES)):
            if len(line.unread) > _MAX_SUBPACKET_BYTES or not await line.await_bytes(
                self._answer_s
            ):
                return None
        data, end = _unescaped(bytes(line.unread[: found.start()])), bytes(found[1])
        if _unescaped(bytes(found[2])) != _crc(data + end):
            return None
        line.take(found.end())
        return data, end

    async def _request(self, packet: bytes, answer: Kind) -> None:
        for attempt in range(_ATTEMPTS):
            self._line.retries += attempt > 0
            await self._line.write(packet)
            if await self._await(answer):
                return
        raise TimedOut(f"lrzsz did not answer in {_ATTEMPTS} tries; check the line")

    async def _await(self, kind: Kind) -> bool:
        deadline = time.monotonic() + self._answer_s
        while found := await self._header(deadline - time.monotonic()):
            if found[0] == kind:
                return True
        return False

    async def _header(self, limit_s: float) -> tuple[int, int] | None:
        line, deadline = self._line, time.monotonic() + limit_s
        while True:
            while found := _HEADER.search(bytes(line.unread)):
                if not (fields := _fields(found)):
                    # Only its start goes, because a kernel line may begin in it.
                    self._discard(found.start() + found[0].index(ZDLE) + 1)
                    continue
                self._discard(found.start())
                line.take(len(found[0]))
                if fields[0] in (Kind.ZSKIP, Kind.ZFERR):
                    raise HubError("rz cannot write the file; check the device's free space")
                return fields
            if self._exited.search(line.unread):
                raise HubError("lrzsz ended early; check the device's free space, and its log")
            size = len(line.unread)
            if not await line.await_bytes(deadline - time.monotonic()):
                return None
            # After an error, sz's data goes on until the device's buffers are empty.
            if self._is_receiving and _SUBPACKET_END.search(line.unread, max(size - 9, 0)):
                deadline = time.monotonic() + limit_s

    def _discard(self, count: int) -> None:
        noise = self._line.take(count)
        if self._is_receiving:
            self._suspects += filter(log_line_in, self._line.lines_in(noise))
        else:
            self._line.pass_on_lines_in(noise)

    def _end_data(self, *, is_whole: bool) -> None:
        """Pass on the log lines that are not the file's own text.

        If only a part of the file is there to compare with, they must also end in CR LF.
        """
        for suspect in self._suspects:
            line = log_line_in(suspect)
            is_in_file = self._line.bytes_of(line) in self._received
            if (is_whole or suspect.endswith("\r")) and not is_in_file:
                self._line.pass_on_line(line)
        self._suspects, self._is_receiving = [], False
