"""Framings in which a count of bytes ends a frame.

One lost byte shifts every later frame, so these resynchronise by the start marker and
the checksum, where there are any.
"""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Literal

from serial_hub.framing.base import OUTSIDE, SILENCE_MS, Frame, Framer, marker_at, unsendable

# Noise read as long frames must not cost a checksum of 64 KiB at every byte.
_SEARCH_BYTES = 128 * 1024


class _Counted(Framer):
    @property
    def silence_ms(self) -> int | None:
        return self.options.silence_ms or (SILENCE_MS if self.options.checksum else None)

    @property
    def _checksum_size(self) -> int:
        return self.options.checksum.size if self.options.checksum else 0

    @abstractmethod
    def _size_at(self, at: int) -> int | None:
        """The size of a frame there: past `pending` if that is not known yet, None if absurd."""

    @abstractmethod
    def _content(self, wire: bytes) -> bytes: ...

    def _cut(self, *, quiet: bool) -> Iterator[Frame]:
        limit = self.options.max_frame_bytes
        while self.pending:
            at = self._next_start(0)
            if at:
                if not (quiet or at >= limit or self._is_whole(at)):
                    return
                yield self._take_stray(min(at, limit), OUTSIDE)
            elif frame := self._first_frame(quiet):
                yield frame
            else:
                return

    def _first_frame(self, quiet: bool) -> Frame | None:
        size = self._size_at(0)
        assert size
        if size > len(self.pending):
            # A damaged length can promise bytes that never come.
            can_tell = quiet and self.options.start and self.options.checksum
            at = self._valid_start(len(self.pending)) if can_tell else None
            return self._take_stray(at, "cut short by the next frame") if at else None
        wire = bytes(self.pending[:size])
        holds = self._check(wire)
        if holds is False:
            # Wait for the next frame: if it is valid, a byte was changed here, and none lost.
            if not quiet and self._size_at(size) and not self._is_whole(size):
                return None
            if not self._is_valid(size) and (at := self._valid_start(size)):
                return self._take_stray(at, "cut short by the next frame")
        take = self._take if self.options.start else self._take_unmarked
        return take(size, self._content(wire), holds)

    def _next_start(self, at: int) -> int:
        while True:
            at = marker_at(self.pending, self.options.start, at)
            if at >= len(self.pending) or self._size_at(at):
                return at
            at += 1

    def _is_whole(self, at: int) -> bool:
        size = self._size_at(at)
        return size is not None and at + size <= len(self.pending)

    def _is_valid(self, at: int) -> bool:
        if not (self._is_whole(at) and self.pending.startswith(self.options.start, at)):
            return False
        return bool(self._check(bytes(self.pending[at : at + (self._size_at(at) or 0)])))

    def _valid_start(self, before: int) -> int | None:
        at, budget = 0, _SEARCH_BYTES
        while budget > 0 and (at := self._next_start(at + 1)) < before:
            if self._is_valid(at):
                return at
            budget -= (self._size_at(at) or 0) if self._is_whole(at) else 1
        return None


class Fixed(_Counted):
    needs = ("length",)
    takes = ("start", "checksum", "checksum_skip")

    def encode(self, payload: bytes) -> bytes:
        room = self.options.length - len(self.options.start) - self._checksum_size
        if len(payload) != room:
            raise unsendable(f"it has {len(payload)} bytes, and these frames carry {room}")
        return self._with_checksum(self.options.start + payload)

    def _size_at(self, at: int) -> int:
        return self.options.length

    def _content(self, wire: bytes) -> bytes:
        return wire[len(self.options.start) :]


class LengthPrefixed(_Counted):
    """The start marker, `length_offset` bytes, the length, the data and the checksum."""

    takes = (*Fixed.takes, "length_size", "length_offset", "length_adjust", "little_endian")

    @property
    def _order(self) -> Literal["little", "big"]:
        return "little" if self.options.little_endian else "big"

    @property
    def _field(self) -> tuple[int, int]:
        first = len(self.options.start) + self.options.length_offset
        return first, first + self.options.length_size

    def encode(self, payload: bytes) -> bytes:
        options = self.options
        header, data = payload[: options.length_offset], payload[options.length_offset :]
        if len(header) < options.length_offset:
            raise unsendable(f"it lacks the {options.length_offset} bytes before the length")
        length = len(data) - options.length_adjust
        if not 0 <= length < 256**options.length_size:
            raise unsendable(f"{length} does not fit a length_size of {options.length_size}")
        field = length.to_bytes(options.length_size, self._order)
        return self._with_checksum(options.start + header + field + data)

    def _size_at(self, at: int) -> int | None:
        first, last = self._field
        if at + last > len(self.pending):
            return last
        length = int.from_bytes(self.pending[at + first : at + last], self._order)
        length += self.options.length_adjust
        is_possible = 0 <= length <= self.options.max_frame_bytes
        return last + length + self._checksum_size if is_possible else None

    def _content(self, wire: bytes) -> bytes:
        first, last = self._field
        return wire[len(self.options.start) : first] + wire[last:]
