"""Sort what a DUT sends into frames and stray bytes. No I/O."""

import bisect
from typing import Protocol

from serial_hub.errors import HubError
from serial_hub.logs.records import Received, end_of

MAX_KEPT_BYTES = 1024 * 1024


class FrameFormat(Protocol):
    @property
    def length(self) -> int: ...

    def holds(self, frame: bytes) -> bool:
        """Whether its checksum is right."""


class Inbox:
    """A frame is any run of the right length whose checksum holds. Every other byte is stray."""

    def __init__(self, frame_format: FrameFormat | None) -> None:
        self._format = frame_format
        self.clear()

    def clear(self) -> None:
        self.frames: list[Received] = []
        self.last_ts = 0
        self._raw = bytearray()
        self._end = 0
        self._stray = bytearray()
        self._undecided = b""

    @property
    def extras(self) -> bytes:
        """The bytes outside frames, with those that may yet begin one."""
        return bytes(self._stray) + self._undecided

    def add(self, piece: Received) -> None:
        if len(self._raw) + len(piece.data) > MAX_KEPT_BYTES:
            raise HubError(
                f"the device sent more than {MAX_KEPT_BYTES} bytes, which is all that a run "
                "keeps; check the baud rate, or use clear-state on the way"
            )
        self._raw += piece.data
        self._end, self.last_ts = end_of(piece), piece.ts
        data, at = self._undecided + piece.data, 0
        while self._format and at + self._format.length <= len(data):
            candidate = data[at : at + self._format.length]
            if self._format.holds(candidate):
                self.frames.append(Received(self._end - len(data) + at, candidate, piece.ts))
                at += len(candidate)
            else:
                self._stray.append(data[at])
                at += 1
        self._undecided = data[at:]

    def frames_from(self, offset: int) -> list[Received]:
        return self.frames[bisect.bisect_left(self.frames, offset, key=lambda f: f.offset) :]

    def raw_from(self, offset: int) -> bytes:
        return bytes(self._raw[max(offset - (self._end - len(self._raw)), 0) :])

    def claim_extra(self, data: bytes) -> bool:
        """Whether `data` is among the stray bytes. If so, no part of it can begin a frame."""
        found = self.extras.find(data)
        if found >= 0 and (count := found + len(data) - len(self._stray)) > 0:
            self._stray += self._undecided[:count]
            self._undecided = self._undecided[count:]
        return found >= 0

    def claim_echo(self, sent: bytes, offset: int) -> Received | None:
        """The first such frame from `offset` on. Frames before it are stale, and turn stray."""
        fresh = self.frames_from(offset)
        count = next((i for i, frame in enumerate(fresh) if frame.data == sent), len(fresh))
        self._stray += b"".join(frame.data for frame in fresh[:count])
        self.frames[len(self.frames) - len(fresh) :] = fresh[count:]
        return fresh[count] if count < len(fresh) else None
