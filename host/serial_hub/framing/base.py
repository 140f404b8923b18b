"""What every framing shares: the unfinished bytes, their times, and recovery from damage.

Line noise never raises. It yields a frame with an `error`, and decoding goes on after it. Only
about `max_frame_bytes` stay buffered between calls.
"""

import bisect
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from serial_hub.errors import HubError, Invalid
from serial_hub.framing.checksums import Checksum

MAX_FRAME_BYTES = 64 * 1024
# A USB adapter or a busy computer can delay bytes. This is long enough not to mistake that.
SILENCE_MS = 100
BAD_CHECKSUM = "wrong checksum"
OUTSIDE = "bytes outside any frame"

Direction = Literal["rx", "tx"]


@dataclass(frozen=True)
class Options:
    delimiter: bytes = b""
    start: bytes = b""
    end: bytes = b""
    length: int = 0
    length_size: int = 1
    length_offset: int = 0
    length_adjust: int = 0
    little_endian: bool = False
    checksum: Checksum | None = None
    checksum_skip: int = 0
    newline: bytes = b""
    final_codes: tuple[bytes, ...] = ()
    silence_ms: int | None = None
    max_frame_bytes: int = MAX_FRAME_BYTES
    character_ms: float = 0.0


@dataclass(slots=True)
class Frame:
    offset: int
    end: int
    ts: int
    data: bytes
    """Without delimiters, markers, length field and stuffing, but with the checksum."""
    checksum_ok: bool | None = None
    direction: Direction = "rx"
    error: str | None = None
    stray: bool = False
    """Noise, or only part of a frame."""
    torn: bool = False
    """Cut at the size limit, so what follows is its tail."""
    unsolicited: bool = False
    unmatched: str | None = None
    """Why it is not the reply to the request that it follows."""
    after_echo: bool = False
    """The request's echo came first, and was left out."""
    explains_next: bool = False
    """Decoding the next frame needs this one, as a Modbus reply needs its request."""
    notices: Sequence["Frame"] = ()
    """The unsolicited frames that came in the middle of this one."""
    details: dict[str, Any] = field(default_factory=dict)

    @property
    def counts(self) -> bool:
        """False for noise and unrelated traffic, which neither end a wait nor count as a reply."""
        return not (self.stray or self.unsolicited or self.unmatched)


@dataclass(frozen=True, slots=True)
class Arrival:
    offset: int
    ts: int
    quiet_ms: float
    """How long the line seems to have been silent before."""


class Framer(ABC):
    """Decodes one direction of a line, and encodes for it."""

    needs: tuple[str, ...] = ()
    """The options that it cannot do without."""
    takes: tuple[str, ...] = ()
    """The optional ones that it uses, besides those that all framings use."""
    one_reply = False
    """Whether the protocol answers a request with exactly one frame."""
    strips_echo = False
    """Whether a request's echo is left out, and not a frame of its own."""

    def __init__(self, options: Options, offset: int = 0) -> None:
        self.options = options
        self.offset = offset
        """Where `pending` starts."""
        self.pending = bytearray()
        self.mid_frame = False
        """The next bytes may be the tail of a frame whose start is gone."""
        self.echoed = False
        """The echo of the request that now awaits its reply has come, and was left out."""
        self.direction: Direction = "rx"
        """With tx it is fed what was sent, in which no frame answers the one before."""
        self._arrivals: list[Arrival] = []

    @property
    def silence_ms(self) -> int | None:
        """After this much silence, call `silence`, which may end a frame."""
        return self.options.silence_ms

    def feed(self, data: bytes, ts: int, ts_error_ms: int = 0) -> list[Frame]:
        """Return what `data` completes. Earlier bytes may be `ts_error_ms` later than their ts."""
        frames, quiet_ms = [], 0.0
        if self.pending:
            quiet_ms = ts - self._arrivals[-1].ts - len(data) * self.options.character_ms
            if self.silence_ms and quiet_ms - ts_error_ms >= self.silence_ms:
                frames = self.silence()
        del self._arrivals[: self._arrival_index() if self.pending else None]
        self._arrivals.append(Arrival(self.offset + len(self.pending), ts, quiet_ms))
        self.pending += data
        return [*frames, *self._cut(quiet=False)]

    def silence(self) -> list[Frame]:
        """The line has been quiet for `silence_ms`."""
        frames = list(self._cut(quiet=True))
        if self.options.silence_ms:
            frames += self._abandon("cut short by silence")
        return frames

    def interrupt(self, resume_at: int) -> list[Frame]:
        """Bytes are missing here. What came before is never joined to what follows."""
        frames = [*self._cut(quiet=True), *self._abandon("cut short by missing bytes")]
        self.offset, self.mid_frame = resume_at, True
        return frames

    def heard_request(self, data: bytes) -> list[Frame]:
        """`data` was sent the other way."""
        return []

    @classmethod
    def is_request(cls, data: bytes) -> bool:
        """Whether these bytes, as sent, are plainly a request of this protocol."""
        return False

    def expects_reply(self, request: bytes) -> bool:
        return True

    def expect_late_replies(self, requests: Sequence[bytes]) -> None:  # noqa: B027
        """These were sent before the first byte that is fed, and have had no reply."""

    def mismatch(self, request: bytes, frame: Frame) -> str | None:
        """What in its content shows that `frame` cannot answer `request`."""
        return None

    @abstractmethod
    def encode(self, payload: bytes) -> bytes:
        """Add the framing and the checksum."""

    @abstractmethod
    def _cut(self, *, quiet: bool) -> Iterator[Frame]:
        """Take every finished frame off `pending`."""

    def _take(self, size: int, data: bytes | None = None, checksum_ok: bool | None = None) -> Frame:
        data = bytes(self.pending[:size]) if data is None else data
        ts = self._arrivals[self._arrival_index()].ts
        frame = Frame(self.offset, self.offset + size, ts, data, checksum_ok, self.direction)
        if checksum_ok is False:
            frame.error = BAD_CHECKSUM
        self._skip(size)
        return frame

    def _take_unmarked(self, size: int, data: bytes, checksum_ok: bool | None) -> Frame:
        """Take a frame with no start marker. After a gap, only a good checksum shows it whole."""
        may_be_tail = self.mid_frame and not checksum_ok
        frame = self._take(size, data, checksum_ok)
        if may_be_tail:
            frame.error, frame.stray = "its start may be missing", True
        return frame

    def _take_stray(self, size: int, error: str) -> Frame:
        frame = self._take(size)
        frame.error, frame.stray = error, True
        return frame

    def _take_overlong(self) -> Frame:
        limit = self.options.max_frame_bytes
        frame = self._take_stray(limit, f"no end within {limit} bytes")
        frame.torn = self.mid_frame = True
        return frame

    def _skip(self, size: int) -> None:
        del self.pending[:size]
        self.offset += size
        self.mid_frame = False

    def _abandon(self, error: str) -> list[Frame]:
        return [self._take_stray(len(self.pending), error)] if self.pending else []

    def _arrival_index(self) -> int:
        return bisect.bisect_right(self._arrivals, self.offset, key=lambda each: each.offset) - 1

    def _check(self, frame: bytes) -> bool | None:
        checksum = self.options.checksum
        return checksum.holds(frame[self.options.checksum_skip :]) if checksum else None

    def _with_checksum(self, data: bytes) -> bytes:
        checksum = self.options.checksum
        return data + checksum.digest(data[self.options.checksum_skip :]) if checksum else data


def unsendable(cause: str) -> HubError:
    return Invalid(f"'send' cannot be framed: {cause}; nothing was sent")


def marker_at(data: bytearray, marker: bytes, start: int = 0) -> int:
    """Where `marker` is, or else where it could yet turn out to be."""
    index = data.find(marker, start)
    if index >= 0:
        return index
    tails = range(max(len(data) - len(marker) + 1, start), len(data))
    return next((at for at in tails if marker.startswith(data[at:])), len(data))
