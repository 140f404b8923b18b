"""The recent part of a port's timeline: bytes, writes, events and gaps, in one order.

Writes, events and gaps are marks, which stand before the byte at their offset. Memory keeps the
newest bytes and the newest marks. What it has dropped lies before `horizon`, and is in the log.
"""

import asyncio
import bisect
import itertools
import math
import time
from array import array
from collections import deque
from collections.abc import Iterator
from operator import attrgetter
from typing import Protocol

import msgspec

from serial_hub.hub.byte_queue import ByteQueue
from serial_hub.logs.records import LAST_MARK, Event, Position, Received, Sent
from serial_hub.pieces import Chunk, Gap, Piece, now_ms

DEFAULT_CAPACITY = 4 * 1024 * 1024
# The ports that have not asked for a capacity share this.
SHARED_CAPACITY = 64 * DEFAULT_CAPACITY
# A wait in progress holds bytes past the capacity, but only so many.
MAX_PINNED_BYTES = 32 * 1024 * 1024
MAX_TIMES, _TIMES_PER_THINNING = 32_768, 1024
MAX_MARKS = 4096
MAX_MARK_BYTES = 4 * 1024 * 1024
# A reader that follows a port is not waiting while it handles what it has read.
_AWAITED_FOR_S = 5.0
OVERFLOW = "rx_buffer_overflow"

_AFTER = attrgetter("after")


class Mark(msgspec.Struct, frozen=True):
    record: Sent | Event
    after: Position
    stored: int
    """How many bytes had been stored before it. Gaps take up offsets, but no room."""
    writer: object
    size: int


class Pin(Protocol):
    @property
    def offset(self) -> int: ...


class Timeline:
    """Appending never waits for a reader, and reading removes nothing."""

    def __init__(self, start: int, capacity: int) -> None:
        self.capacity = capacity
        self.start = self.end = start
        """The offsets of the bytes in memory."""
        self.pins: set[Pin] = set()
        """The bytes from each of these on are kept past the capacity."""
        self.marks: deque[Mark] = deque()
        self._data = ByteQueue()
        # An index of the marks that are gaps. It lasts as long as the bytes around them.
        self._gaps: deque[Mark] = deque()
        self._mark_bytes = 0
        self._opened = self._forgotten = self._last_mark = Position(start, now_ms() * 1000 - 1)
        self._offsets, self._times = array("q"), array("q")
        self._waiters: list[asyncio.Future[None]] = []
        self._awaited_at = -math.inf

    @property
    def horizon(self) -> Position:
        return max(self._forgotten, Position(self.start))

    @property
    def live_end(self) -> Position:
        return max(self._last_mark, Position(self.end))

    @property
    def is_awaited(self) -> bool:
        return time.monotonic() - self._awaited_at < _AWAITED_FOR_S

    @property
    def stored_bytes(self) -> int:
        """How many bytes have ever been appended."""
        return self._data.end

    @property
    def last_ts(self) -> int | None:
        return self._times[-1] if self._times else None

    def at(self, offset: int) -> Position:
        """The position before the marks at `offset`, but after those of an earlier opening."""
        return self._opened if offset == self._opened.offset else Position(offset)

    def append(self, data: bytes, ts: int) -> None:
        if not self._times or self._times[-1] != ts:
            if len(self._times) % _TIMES_PER_THINNING == 0:
                self._thin_times()
            self._offsets.append(self.end)
            self._times.append(ts)
        self._data.append(data)
        self.end += len(data)
        if self._data.end - self._data.start > self.capacity:
            self.trim()
        if self._waiters:
            self.wake()

    def mark(self, record: Sent | Event, writer: object = None) -> None:
        size = len(record.data if isinstance(record, Sent) else record.text)
        mark = Mark(record, self._last_mark.after(record), self._data.end, writer, size)
        self._last_mark, self.end = mark.after, mark.after.offset
        self.marks.append(mark)
        self._mark_bytes += size
        while len(self.marks) > MAX_MARKS or self._mark_bytes > MAX_MARK_BYTES:
            oldest = self.marks.popleft()
            self._forgotten, self._mark_bytes = oldest.after, self._mark_bytes - oldest.size
        if isinstance(record, Event) and record.kind == "gap":
            self._gaps.append(mark)
            if len(self._gaps) > MAX_MARKS:  # A line can overrun without end.
                self._drop_before(self._gaps.popleft().stored)
        self.wake()

    def next_mark(self, position: Position) -> Mark | None:
        return _first_after(self.marks, position)

    def next_gap(self, position: Position) -> Mark | None:
        return _first_after(self._gaps, position)

    def next_piece(
        self, position: Position, end: int, max_bytes: int
    ) -> tuple[Piece | None, Position]:
        """The bytes or the gap that follow `position`, up to `end`, and the position after."""
        offset = position.offset
        if offset < min(self.start, end):
            lost = Gap(offset, min(self.start, end) - offset, OVERFLOW)
            return lost, Position(lost.end)
        mark = self.next_gap(position)
        if mark and isinstance(event := mark.record, Event) and event.offset <= offset:
            gap = Gap(event.offset, event.missing or None, event.reason or "").within(offset, end)
            return gap, min(mark.after, Position(end, mark.after.mark)) if gap else position
        limit, stored = (mark.record.offset, mark.stored) if mark else (self.end, self._data.end)
        count = min(limit - offset, end - offset, max_bytes)
        if count <= 0:
            return None, position
        first = stored - (limit - offset)
        return Chunk(offset, self._data.between(first, first + count)), Position(offset + count)

    def bytes_between(self, start: int, end: int) -> bytes:
        """The bytes that are in memory, with no secret hidden and the gaps left out."""
        if not self._gaps:  # Every write asks, so the usual case is one slice.
            skipped = self.end - self._data.end
            return self._data.between(start - skipped, end - skipped)
        position, data = Position(start, LAST_MARK), b""
        while position.offset < min(end, self.end):
            piece, position = self.next_piece(position, end, end - start)
            data += piece.data if isinstance(piece, Chunk) else b""
        return data

    def timed(self, chunk: Chunk) -> Iterator[Received]:
        """Split a chunk wherever its time of capture changes."""
        if self._offsets[-1] <= chunk.offset:  # A reader at the live end.
            yield Received(chunk.offset, chunk.data, self._times[-1])
            return
        first = max(bisect.bisect_right(self._offsets, chunk.offset) - 1, 0)
        last = bisect.bisect_left(self._offsets, chunk.end)
        edges = [chunk.offset, *self._offsets[first + 1 : last], chunk.end]
        for index, (start, end) in enumerate(itertools.pairwise(edges), first):
            data = chunk.data[start - chunk.offset : end - chunk.offset]
            yield Received(start, data, self._times[index])

    def pauses(self, after: int, min_ms: int) -> Iterator[int]:
        """How far past `after` a byte ended a silence of `min_ms` or more, latest first."""
        first = max(bisect.bisect_right(self._offsets, after), 1)
        for index in reversed(range(first, len(self._times))):
            if self._times[index] - self._times[index - 1] >= min_ms:
                yield self._offsets[index] - after

    def changed(self) -> asyncio.Future[None]:
        if self._waiters and self._waiters[-1].done():  # A silent port's waits time out unwoken.
            self._waiters = [waiter for waiter in self._waiters if not waiter.done()]
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._awaited_at = time.monotonic()
        return waiter

    def wake(self, _: object = None) -> None:
        waiters, self._waiters = self._waiters, []
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    def trim(self) -> None:
        keep = self.capacity
        if self.pins:
            wanted = self.end - min(pin.offset for pin in self.pins)
            keep = max(keep, min(wanted, MAX_PINNED_BYTES))
        if self._data.end - keep > self._data.start:
            self._drop_before(self._data.end - keep)

    def _thin_times(self) -> None:
        # Not right up to `start`, because a wait may yet ask about bytes that it has just read.
        stale = max(bisect.bisect_right(self._offsets, self.start - DEFAULT_CAPACITY) - 1, 0)
        del self._offsets[:stale], self._times[:stale]
        if len(self._times) == MAX_TIMES:
            # The older half gets coarser, so that every byte keeps a time.
            del self._offsets[1 : MAX_TIMES // 2 : 2], self._times[1 : MAX_TIMES // 2 : 2]

    def _drop_before(self, stored: int) -> None:
        self._data.drop_before(stored)
        while self._gaps and self._gaps[0].stored < stored:
            self._gaps.popleft()
        if self._gaps:
            self.start = self._gaps[0].record.offset - (self._gaps[0].stored - stored)
        else:
            self.start = self.end - (self._data.end - stored)


def _first_after(marks: deque[Mark], position: Position) -> Mark | None:
    if not marks or marks[-1].after <= position:
        return None
    return marks[bisect.bisect_right(marks, position, key=_AFTER)]
