"""Walk a port's timeline from any position: through the log, into memory and on to the live end.

`wait` gives bytes and gaps until a goal is met. `take`, `read` and `follow` give records: timed
bytes, writes and events. A reader that is not read falls behind alone.
"""

import asyncio
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from typing import Self

import msgspec

from serial_hub.errors import Busy
from serial_hub.hub.matcher import Matcher
from serial_hub.hub.port import Port
from serial_hub.hub.user import PortUser
from serial_hub.links.base import Limits, Verdict
from serial_hub.logs.records import (
    LAST_MARK,
    Event,
    Position,
    Received,
    TimelineRecord,
    gap_event,
)
from serial_hub.logs.replay import replay
from serial_hub.logs.view import LogView
from serial_hub.pieces import Chunk, Gap, Piece, now_ms
from serial_hub.text.lines import shown
from serial_hub.text.patterns import Groups, Pattern

STEP_BYTES = 64 * 1024
_LINE_LOOKBACK_BYTES = 64
_LOG_STEP_BYTES = 1024 * 1024
# What a record costs besides its bytes, so that a step of tiny ones is bounded too.
_RECORD_BYTES = 64
# A bridge can report the end of a wait before all of the wait's bytes have arrived.
_CATCH_UP_LIMIT_S = 5.0
_NO_END = Position(2**63)

Collector = Callable[[Piece], Awaitable[None] | None]


class Goal(msgspec.Struct, frozen=True):
    """When a wait ends. With no `timeout_ms`, it takes only what is there."""

    timeout_ms: int | None = None
    idle_ms: int | None = None
    match: bytes | None = None
    regex: Pattern | None = None
    max_bytes: int | None = None
    min_bytes: int | None = None
    """Makes it a plain read, which ends with what is there once that is enough."""
    ignore_ansi: bool = False
    at_crash: bool = False
    """The wait ends at a crash, which the caller detects in `until`."""
    silence_from: int | None = None
    """Silence counts from the first byte after this offset, or else after the reader's."""
    until: Callable[[], bool] | None = None
    """Is asked after each piece, and ends the wait as a match does."""

    @property
    def has_pattern(self) -> bool:
        return bool(self.match or self.regex or self.at_crash)

    @property
    def limits(self) -> Limits:
        """The part that a link can judge next to the UART."""
        match = None if self.ignore_ansi else self.match
        return Limits(self.timeout_ms or 0, self.idle_ms or None, match, self.max_bytes)


class Reader:
    """A place in a port's timeline. Inside `with`, its unread bytes are kept in memory."""

    def __init__(
        self, port: Port, user: PortUser, start: Position | int, *, uses_log: bool
    ) -> None:
        """Without `uses_log`, bytes that memory has dropped are reported as a gap."""
        if isinstance(start, int):
            start = port.recording.timeline.at(start)
        self.start = self.position = min(start, port.recording.timeline.live_end)
        self.verdict: asyncio.Future[Verdict] | None = None
        """Set if the link has already begun to time the next wait."""
        self.is_from_log = False
        """Whether the last records came from the log, which has only one time for each line."""
        self.gaps: list[Gap] = []
        """The gaps that its waits have passed."""
        self.groups: Groups | None = None
        """What the regular expression that ended its last wait captured."""
        self._link = port.link
        self._recording = port.recording
        self._timeline = port.recording.timeline
        self._user = user
        self._uses_log = uses_log
        self._logged: deque[TimelineRecord] = deque()

    def __enter__(self) -> Self:
        self._timeline.pins.add(self)
        return self

    def __exit__(self, *exception: object) -> None:
        self._timeline.pins.discard(self)
        self._timeline.trim()

    @property
    def offset(self) -> int:
        return self.position.offset

    @property
    def has_lost_bytes(self) -> bool:
        """Whether memory has dropped bytes that it has yet to read."""
        return self.offset < self._timeline.start

    def skip(self, offset: int | None = None) -> None:
        """Move on to that offset, or to the live end."""
        to = self._timeline.live_end if offset is None else Position(offset)
        self.position = max(self.position, to)
        self._logged.clear()

    def next_gap(self) -> Event | None:
        mark = self._timeline.next_gap(self.position)
        return mark.record if mark and isinstance(mark.record, Event) else None

    def is_mid_line(self) -> bool:
        """A write or an event counts as a line's start, since a reply follows its prompt."""
        start = max(self.offset - _LINE_LOOKBACK_BYTES, self._timeline.start)
        line = re.split(rb"[\r\n]", self._timeline.bytes_between(start, self.offset))[-1]
        mark = self._timeline.next_mark(Position(self.offset - len(line), LAST_MARK))
        is_reply = mark and mark.record.offset <= self.offset
        return not is_reply and bool(shown(line.decode("latin1")))

    def timed(self, chunk: Chunk) -> Iterator[Received]:
        return self._timeline.timed(chunk)

    def take(
        self, max_bytes: int, end: Position = _NO_END, *, own_writes: bool = True
    ) -> list[TimelineRecord]:
        """The next records in memory, up to about `max_bytes`. Never waits."""
        self.is_from_log, taken = False, list[TimelineRecord]()
        readable_end = min(self._readable_end(), end.offset)
        while max_bytes > 0:
            mark = self._timeline.next_mark(self.position)
            if mark and mark.record.offset <= self.offset:
                if mark.after > end:
                    break
                self.position = mark.after
                if own_writes or mark.writer is not self._user:
                    taken.append(mark.record)
                    max_bytes -= mark.size + _RECORD_BYTES
                continue
            stop = min(mark.record.offset, readable_end) if mark else readable_end
            if self.offset >= stop or not (piece := self._next_in_memory(stop, max_bytes)):
                break
            if isinstance(piece, Chunk):
                taken += self._timeline.timed(piece)
                max_bytes -= len(piece.data)
            else:
                taken.append(gap_event(piece.offset, piece.size, piece.reason, now_ms()))
        return taken

    def take_piece(self, max_bytes: int) -> Piece | None:
        """The next bytes or gap in memory, for a caller that needs no times, writes or events."""
        return self._next_in_memory(self._readable_end(), max_bytes)

    async def read(
        self, max_bytes: int, end: Position = _NO_END, *, own_writes: bool = True
    ) -> list[TimelineRecord]:
        """As `take`, but what memory has dropped comes from the log. Empty at the end."""
        if self.has_lost_bytes and not self._uses_log:
            return self.take(max_bytes, min(Position(self._timeline.start), end))
        while not self._logged and self.position < min(self._timeline.horizon, end):
            await self._fetch(end, max_bytes, is_following=end == _NO_END)
        if not self._logged:
            return self.take(max_bytes, end, own_writes=own_writes)
        self.is_from_log, taken = True, list(self._logged)
        self._logged.clear()
        for record in taken:
            self._pass(record)
        return taken

    async def follow(self, max_bytes: int, *, own_writes: bool = True) -> list[TimelineRecord]:
        """As `read`, but wait until something happens. Empty once the connection is closed."""
        if self.position < self._timeline.horizon:
            await self._recording.await_backlog()
        while not (taken := await self.read(max_bytes, own_writes=own_writes)):
            if self._user.closed:
                break
            await self._timeline.changed()
        return taken

    def changed(self) -> asyncio.Future[None]:
        """Done when there may be more to take."""
        return self._timeline.changed()

    def watch_after(self, work: asyncio.Future[None], goal: Goal) -> asyncio.Task[Verdict]:
        """The next wait reads at once, but its time-out and silence count from the end of `work`.
        It fails if that does.
        """
        start = self.offset

        async def watch() -> Verdict:
            await asyncio.shield(work)
            return await self._link.watch(start, Limits(goal.timeout_ms or 0, goal.idle_ms or None))

        self.verdict = watching = asyncio.create_task(watch())
        return watching

    async def wait(self, goal: Goal, collect: Collector) -> str:
        """Give `collect` what arrives until the goal is met, and return the reason for stopping."""
        scan = _Scan(self, goal, collect, self._user.charset)
        interruption = self._recording.next_interruption
        timeline, verdict, self.verdict = self._timeline, self.verdict, None
        if verdict is None and goal.timeout_ms is not None:
            start = self.offset if goal.silence_from is None else goal.silence_from
            verdict = self._link.watch(start, Limits(goal.timeout_ms, goal.idle_ms or None))
        if verdict is None:
            reason = await scan.up_to(self._readable_end())
            return reason or self._cut_short(interruption) or self._timed_out()
        verdict.add_done_callback(timeline.wake)
        give_up_at = None
        try:
            while True:
                changed = timeline.changed()
                judged = verdict.result() if verdict.done() else None
                end = min(judged.end, self._readable_end()) if judged else self._readable_end()
                if reason := await scan.up_to(end) or self._cut_short(interruption):
                    return reason
                if judged and timeline.end < judged.end:
                    give_up_at = give_up_at or time.monotonic() + _CATCH_UP_LIMIT_S
                    await asyncio.wait([changed], timeout=give_up_at - time.monotonic())
                    if not changed.done():
                        return "disconnected"
                elif judged and self.offset >= min(judged.end, self._readable_end()):
                    return self._timed_out() if judged.reason == "budget" else judged.reason
                await changed
        finally:
            verdict.remove_done_callback(timeline.wake)
            verdict.cancel()

    async def next_piece(self, end: int, max_bytes: int) -> Piece | None:
        """The next bytes or gap before that offset."""
        while self._uses_log and self.has_lost_bytes:
            if not self._logged:
                await self._fetch(_NO_END, _LOG_STEP_BYTES)
                continue
            record = self._logged.popleft()
            if isinstance(record, Received) and len(record.data) > max_bytes:
                rest = Received(record.offset + max_bytes, record.data[max_bytes:], record.ts)
                self._logged.appendleft(rest)
                record.data = record.data[:max_bytes]
            self._pass(record)
            if isinstance(record, Received):
                return Chunk(record.offset, record.data)
            if isinstance(record, Event) and record.kind == "gap" and record.missing != 0:
                return Gap(record.offset, record.missing, record.reason or "")
        self._logged.clear()
        return self._next_in_memory(end, max_bytes)

    def _next_in_memory(self, end: int, max_bytes: int) -> Piece | None:
        piece, self.position = self._timeline.next_piece(self.position, end, max_bytes)
        if isinstance(piece, Chunk):
            return self._recording.redactor.as_seen_by(self._user, piece, self._timeline.start)
        return piece

    async def _fetch(self, end: Position, max_bytes: int, *, is_following: bool = False) -> None:
        """Queue the next records from the log. Where it has no more, go on to the horizon."""
        horizon, was_filing = self._timeline.horizon, self._recording.is_filing
        end = min(Position(horizon.offset, LAST_MARK), end)
        view = await self._recording.log_view(end.offset)
        records = await asyncio.to_thread(_logged_records, view, self.position, end, max_bytes)
        if not records and self._recording.is_filing:  # Not missing, only not there yet.
            raise Busy(
                f"the backlog of {view.source} is still on its way from the bridge; "
                "try again in a moment"
            )
        if not records and was_filing:
            return
        if not records and self.offset < end.offset:
            reason = "not_logged" if await asyncio.to_thread(view.first) else "log_evicted"
            records = [gap_event(self.offset, end.offset - self.offset, reason, now_ms())]
        # Writes and events take up no offsets, so their loss leaves no hole in the log's bytes.
        is_told = records and isinstance(records[0], Event) and records[0].reason == "log_evicted"
        if is_following and not is_told and await asyncio.to_thread(_is_cut, view, self.position):
            if not records:  # Passing the gap adds one, which leads to the horizon.
                self.position = Position(self.offset, horizon.mark - 1)
            records.insert(0, gap_event(self.offset, None, "log_evicted", 0))
        self._logged += records
        if not records:
            self.position = min(horizon, end)

    def _pass(self, record: TimelineRecord) -> None:
        # If the clock was set back between two openings, the log's marks can run ahead of ours.
        self.position = min(self.position.after(record), self._timeline.live_end)

    def _readable_end(self) -> int:
        return self._recording.redactor.readable_end(self._user, self._timeline.end)

    def _cut_short(self, interruption: asyncio.Future[None]) -> str | None:
        if self._user.closed:
            return "closed"
        # The last bytes before an unplugging may have come during a slow scan.
        is_unplugged = interruption.done() and self.offset >= self._readable_end()
        return "disconnected" if is_unplugged else None

    def _timed_out(self) -> str:
        return "disconnected" if self._recording.outage else "budget"


def _logged_records(
    view: LogView, start: Position, end: Position, max_bytes: int
) -> list[TimelineRecord]:
    records = []
    for record in replay(view, start, end):
        records.append(record)
        max_bytes -= _RECORD_BYTES + (0 if isinstance(record, Event) else len(record.data))
        if max_bytes <= 0:
            break
    return records


def _is_cut(view: LogView, position: Position) -> bool:
    """Whether the log was cleared or evicted up to some place after `position`."""
    if (first := view.first()) is None:
        return True
    first_at = Position(first.offset, LAST_MARK if first.dir == "rx" else first.ts * 1000)
    return first.seq > 1 and position < first_at


class _Scan:
    """How far one wait has come towards its match or its size."""

    def __init__(self, reader: Reader, goal: Goal, collect: Collector, charset: str) -> None:
        self._reader, self._goal, self._collect = reader, goal, collect
        sought = goal.match or goal.regex
        self._matcher = Matcher(sought, charset, ignore_ansi=goal.ignore_ansi) if sought else None
        if self._matcher and goal.regex and reader.is_mid_line():
            self._matcher.restart(mid_line=True)
        self._taken = 0

    async def up_to(self, end: int) -> str | None:
        goal, reader = self._goal, self._reader
        while True:
            room = STEP_BYTES if goal.max_bytes is None else goal.max_bytes - self._taken
            if room <= 0:
                return "max_bytes"
            piece = await reader.next_piece(end, min(room, STEP_BYTES))
            if piece is None:
                return "data" if goal.min_bytes and self._taken >= goal.min_bytes else None
            count = None
            if isinstance(piece, Chunk):
                count = await self._matcher.end_of_match(piece.data) if self._matcher else None
                if self._matcher and count is not None:
                    reader.groups = self._matcher.groups
                    piece = Chunk(piece.offset, piece.data[:count])
                    reader.position = Position(piece.end, 0 if count else LAST_MARK)
                self._taken += len(piece.data)
            else:
                reader.gaps.append(piece)
                if self._matcher:
                    self._matcher.restart()
            if (collecting := self._collect(piece)) is not None:
                await collecting
            if count is not None or (goal.until and goal.until()):
                return "match"
            if isinstance(piece, Chunk) and len(piece.data) == STEP_BYTES:
                await asyncio.sleep(0)  # Megabytes may be waiting; let other ports have a turn.
