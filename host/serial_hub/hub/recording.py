"""Put what a link captures into a port's timeline: in memory, and in its log."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from typing import Any

from serial_hub.hub.secrets.redactor import Redactor, Window
from serial_hub.hub.stopwatch import Stopwatch
from serial_hub.hub.timeline import Timeline
from serial_hub.links.base import Limits, Verdict
from serial_hub.logs.records import Bookmark, Event, Received, Record, Sent, gap_event
from serial_hub.logs.view import LogView
from serial_hub.logs.writer import LogWriter
from serial_hub.pieces import now_ms

# A write waits this long for a short backlog, which may end in the prompt that it answers.
_BACKLOG_WAIT_S, _SHORT_BACKLOG_BYTES = 0.6, 16 * 1024


class _LogRecorder:
    """A stretch of the stream on its way to the log."""

    def __init__(self, start: int, add: Callable[[Record], None]) -> None:
        self.end = start
        self._add = add

    def received(self, data: bytes, ts: int, *, estimated: bool = False) -> None:
        self._add(Received(self.end, data, ts, False, estimated))
        self.end += len(data)

    def missing(self, size: int | None, reason: str, ts: int) -> None:
        self._add(gap_event(self.end, size, reason, ts))
        self.end += size or 0

    def event(self, kind: str, text: str, ts: int, by: str | None = None) -> None:
        self._add(Event(self.end, kind, text, ts, by))

    def bookmark(self, fields: dict[str, Any]) -> None:
        self._add(Bookmark(fields))


class _Backlog(_LogRecorder):
    def __init__(self, log: LogWriter, start: int, size: int, windows: Sequence[Window]) -> None:
        self._redactor = Redactor(log.add_earlier, windows=windows)
        self.latest = bytearray()
        self.finished = asyncio.Event()
        super().__init__(start, self._redactor.add)
        self._log = log
        self._reserved_end = start + size
        log.hold()

    @property
    def is_complete(self) -> bool:
        return self.end >= self._reserved_end

    @property
    def is_nearly_complete(self) -> bool:
        return 0 < self._reserved_end - self.end <= _SHORT_BACKLOG_BYTES

    def received(self, data: bytes, ts: int, *, estimated: bool = False) -> None:
        self.latest += data
        del self.latest[:-_SHORT_BACKLOG_BYTES]
        super().received(data, ts, estimated=estimated)

    def missing(self, size: int | None, reason: str, ts: int) -> None:
        self._redactor.flush()
        super().missing(size, reason, ts)

    def finish(self) -> None:
        self._redactor.flush()
        self._log.release(None if self.is_complete else self.end)
        self.finished.set()


class Recording(_LogRecorder):
    """Takes what a link captures, as its `Sink`, and feeds the timeline and the log."""

    def __init__(
        self,
        log: LogWriter,
        log_view: Callable[[int], Awaitable[LogView]],
        capacity: int,
        windows: Sequence[Window],
        earlier: bytes,
    ) -> None:
        """`windows` are where a bridge may hold a secret's echo from the last time. `earlier` is
        the end of what was received then.
        """
        self._windows = windows
        self._opened_at = log.start_offset
        self._earlier = earlier
        self._backlog: _Backlog | None = None
        self.timeline = Timeline(log.start_offset, capacity)
        self.redactor = Redactor(log.add, self._on_release, windows)
        self.log_view = log_view
        """Gives a view of the log that is complete up to an offset."""
        super().__init__(log.start_offset, self.record)
        self.outage: str | None = None
        self.before_receiving: Callable[[], None] = lambda: None
        self.after_receiving: Callable[[], None] = lambda: None
        """Is called when there may be more bytes to read, or a gap."""
        self.followers: list[Callable[[], None]] = []
        self.next_interruption: asyncio.Future[None] = asyncio.Future()
        self.log = log
        self._stopwatch = Stopwatch(lambda: self.end)
        self._early_writes: deque[tuple[Sent, object]] = deque()
        self._diversion: Callable[[bytes], None] | None = None
        self._diverted_by = ""

    @property
    def last_bookmark(self) -> Mapping[str, Any]:
        return self.log.bookmark

    @property
    def is_log_behind(self) -> bool:
        return self.log.is_behind

    @property
    def may_read_late(self) -> bool:
        return self.log.is_in_a_crowd and not (
            self._diversion or self.followers or self.timeline.is_awaited
        )

    @property
    def is_diverted(self) -> bool:
        return self._diversion is not None

    @contextlib.contextmanager
    def diverted(self, receive: Callable[[bytes], None], by: str) -> Iterator[None]:
        """Hand what arrives to `receive` alone. What `by` does meanwhile goes unlogged too."""
        self._diversion, self._diverted_by = receive, by
        try:
            yield
        finally:
            self._diversion = None

    def pass_on(self, data: bytes) -> None:
        """Record bytes that were diverted, after all."""
        diversion, self._diversion = self._diversion, None
        self.received(data, now_ms())
        self._diversion = diversion

    def received(self, data: bytes, ts: int, *, estimated: bool = False) -> None:
        if not data:
            return
        self.before_receiving()
        if self._diversion:
            self._diversion(data)
            return
        if self._early_writes:
            self._log_writes(self.end + len(data) - 1)
        self.redactor.add(Received(self.end, data, ts, False, estimated))
        self.end += len(data)
        self.timeline.append(data, ts)
        self._stopwatch.bytes_arrived()
        if self._early_writes:
            self._log_writes(self.end)
        if self.followers:
            self.after_receiving()

    def missing(self, size: int | None, reason: str, ts: int) -> None:
        self.redactor.flush()
        super().missing(size, reason, ts)
        self._log_writes(self.end)
        self.after_receiving()

    def event(self, kind: str, text: str, ts: int, by: str | None = None) -> None:
        if not (self._diversion and by == self._diverted_by) or kind == "note":
            super().event(kind, text, ts, by)

    def sent(self, write: Sent, writer: object) -> None:
        """Log a write after the bytes before it, which may still be on their way from a bridge."""
        if not self._diversion:
            self._early_writes.append((write, writer))
            self._log_writes(self.end)

    def record(self, record: Record, writer: object = None) -> None:
        self.redactor.add(record)
        if isinstance(record, (Sent, Event)):
            self.timeline.mark(record, writer)

    def set_outage(self, cause: str | None, ts: int) -> None:
        if cause and not self.outage:
            self.event("disconnected", f"disconnected: {cause}", ts)
        elif self.outage and not cause:
            self.event("reconnected", "reconnected", ts)
        self.outage = cause
        self.timeline.wake()

    def end_waits(self) -> None:
        self.next_interruption.set_result(None)
        self.next_interruption = asyncio.Future()
        self.timeline.wake()

    def watch(self, start: int, limits: Limits) -> asyncio.Future[Verdict]:
        return self._stopwatch.watch(start, limits)

    def reserve(self, size: int) -> _Backlog:
        self._backlog = backlog = _Backlog(self.log, self.end, size, self._windows)
        self.end += size
        self._opened_at = self.end
        self.timeline = Timeline(self.end, self.timeline.capacity)
        return backlog

    async def output_since(self, offset: int, max_bytes: int) -> bytes:
        """The latest output, secrets included. It may reach back to before the port was opened."""
        backlog, start = self._backlog, max(offset, self.end - max_bytes)
        if backlog and backlog.is_nearly_complete:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(backlog.finished.wait(), _BACKLOG_WAIT_S)
        timeline, output = self.timeline, b""
        if start < timeline.start == self._opened_at and (not backlog or backlog.is_complete):
            output = self._earlier + (backlog.latest if backlog else b"")
            output = output[start - timeline.start :]
        return output + timeline.bytes_between(start, timeline.end)

    @property
    def is_filing(self) -> bool:
        """Whether a bridge's backlog is still on its way into the log."""
        return self._backlog is not None and not self._backlog.finished.is_set()

    async def await_backlog(self) -> None:
        if self._backlog:
            await self._backlog.finished.wait()

    @property
    def is_caught_up(self) -> bool:
        """Whether all that the far end has captured is here, as far as is known."""
        return not self.outage and (self._backlog is None or self._backlog.is_complete)

    async def await_echoes(self) -> None:
        """Before closing: an echo that comes later would reach the next `open` unhidden."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self.redactor.awaits_echo_for_s()):
                while self.redactor.awaits_echo_for_s():
                    await self.timeline.changed()

    async def sync(self) -> None:
        self._flush()
        await self.log.sync()

    def close(self) -> None:
        self._flush()
        if self._backlog and not self._backlog.is_complete:
            self.end = self._backlog.end
        self.event("closed", "closed", now_ms())

    def _on_release(self) -> None:
        self.timeline.wake()
        self.after_receiving()

    def _flush(self) -> None:
        """Hand the log all that is held back."""
        if self._early_writes:
            self._log_writes(self._early_writes[-1][0].offset)
        self.redactor.flush()

    def _log_writes(self, reached: int) -> None:
        while self._early_writes and self._early_writes[0][0].offset <= reached:
            write, writer = self._early_writes.popleft()
            write.offset = self.end
            self.record(write, writer)
