"""Look back over a port's traffic: in memory as far as that reaches, and before that in the log."""

import asyncio
import bisect
import re

from serial_hub.errors import Busy, Invalid
from serial_hub.framing.base import Frame
from serial_hub.hub.connection import Connection
from serial_hub.hub.reader import Goal
from serial_hub.logs.header import read_header
from serial_hub.logs.lines import UNFINISHED_LINE_MS
from serial_hub.logs.omissions import missing_entries
from serial_hub.logs.records import LAST_MARK, Entry, Event, Position, TimelineRecord
from serial_hub.logs.replay import replay
from serial_hub.logs.search import Query
from serial_hub.logs.store import LogStore
from serial_hub.logs.view import LogView
from serial_hub.pieces import Gap, now_ms
from serial_hub.tools.excerpt import Excerpt
from serial_hub.tools.frames.arguments import FramesArguments
from serial_hub.tools.frames.live import STEP_BYTES
from serial_hub.tools.frames.page import Page, unfinished_fields
from serial_hub.tools.frames.splitter import Splitter
from serial_hub.tools.tool import Result

LOOK_BACK_BYTES = 256 * 1024


async def look_back(logs: LogStore, connection: Connection, arguments: FramesArguments) -> Result:
    await _await_backlog(connection, arguments.timeout_ms)
    start, skip = await _starting_place(logs, connection, arguments)
    end = connection.port.end
    if start > end:
        raise Invalid(f"that is past the end of the stream; pass a from_offset of at most {end}")
    decoder = _Decoder(connection, arguments, start, skip, connection.port.link.records_alone)
    result = await decoder.read_port(connection, end)
    if arguments.time_from is not None and arguments.cursor is None:
        view = await logs.view(connection.port.source)
        lacking = missing_entries(view, Query(time_from=arguments.time_from))
        if warning := await asyncio.to_thread(next, lacking, ""):
            result["warnings"] = [warning]
    return result


def look_back_in_log(view: LogView, arguments: FramesArguments) -> Result:
    """For a closed port: the newest frames, or those after `cursor`. Blocks."""
    first, last = view.first(), view.last()
    end = last.end if last else 0
    start, skip = max(end - LOOK_BACK_BYTES, first.offset if first else 0), 0
    if arguments.cursor is not None:
        start, skip = _read_cursor(arguments.cursor)
    is_bridge = bool(read_header(view.folder).bookmark)
    return _Decoder(None, arguments, start, skip, is_bridge).read_log(view, end)


class _Decoder:
    """A place to resume is an offset between frames, and how many frames to pass from there."""

    def __init__(
        self,
        connection: Connection | None,
        arguments: FramesArguments,
        start: int,
        skip: int,
        records_alone: bool,
    ) -> None:
        self._records_alone = records_alone
        self._splitter = Splitter(arguments.framer(connection), start)
        self._excerpt = Excerpt(start)
        newest = not arguments.has_start
        self._page = Page(arguments, arguments.charset(connection), arguments.count, newest=newest)
        self._splitter.rx.mid_frame = newest and start > 0 and not arguments.length
        self._skip = skip
        self._resume_at, self._passed = start, 0
        self._reached = start

    async def read_port(self, connection: Connection, end: int) -> Result:
        with connection.reader(Position(self._excerpt.start), uses_log=True) as reader:
            while records := await reader.read(STEP_BYTES, Position(end, LAST_MARK)):
                for record in records:
                    self._add(record, UNFINISHED_LINE_MS if reader.is_from_log else 0)
                    if self._page.stopped_reason:
                        return self._result()
                await asyncio.sleep(0)
        await self._settle(connection)
        return self._result()

    def read_log(self, view: LogView, end: int) -> Result:
        for record in replay(view, Position(self._excerpt.start), Position(end, LAST_MARK)):
            self._add(record, UNFINISHED_LINE_MS)
            if self._page.stopped_reason:
                return self._result()
        self._offer(self._splitter.end_writes() + self._splitter.rx.silence())
        return self._result()

    def _add(self, record: TimelineRecord, ts_error_ms: int) -> None:
        splitter = self._splitter
        if not isinstance(record, Event):
            self._offer(splitter.add(record, ts_error_ms))
        elif record.kind == "gap":
            self._excerpt.add(gap := Gap(record.offset, record.missing, record.reason or ""))
            self._offer(splitter.rx.interrupt(max(gap.end, splitter.end)))
        elif record.kind == "closed" and not self._records_alone:
            self._offer(splitter.rx.interrupt(splitter.end))
            splitter.rx.mid_frame = False  # As at any opening.

    async def _settle(self, connection: Connection) -> None:
        """Only the link can tell whether the last bytes have been followed by silence."""
        framer, end, write = self._splitter.rx, self._splitter.end, self._splitter.last_write
        if write and now_ms() - write.ts >= (framer.silence_ms or 0):
            self._offer(self._splitter.end_writes())
        if framer.pending and framer.silence_ms:
            timeout_ms = framer.silence_ms + UNFINISHED_LINE_MS
            goal = Goal(timeout_ms, framer.silence_ms, max_bytes=1, silence_from=end - 1)
            if await connection.reader(Position(end)).wait(goal, lambda _: None) == "idle":
                self._offer(framer.silence())

    def _result(self) -> Result:
        reason = self._page.stopped_reason
        end = self._reached if reason else self._splitter.end
        fields = {"start_offset": self._excerpt.start, "end_offset": end}
        return self._page.result(
            ({} if reason else unfinished_fields(self._splitter.rx))
            | self._excerpt.gap_fields(end)
            | fields
            | {"stopped_reason": reason or "end"}
            | {"next_cursor": f"{self._resume_at}:{self._passed + self._skip}"}
        )

    def _offer(self, frames: list[Frame]) -> None:
        for frame in frames:
            if self._skip:
                self._skip -= 1
            elif not self._page.add(frame):
                return
            self._passed += 1
            self._reached = max(self._reached, frame.end)
            if (offset := self._splitter.resume_point(frame)) is not None:
                self._resume_at, self._passed = offset, int(offset < frame.end)


async def _await_backlog(connection: Connection, timeout_ms: int) -> None:
    """What a bridge captured before the port was opened is still to come, and is no gap."""
    try:
        await asyncio.wait_for(connection.await_backlog(), timeout_ms / 1000 or 0.001)
    except TimeoutError:
        raise Busy(
            f"the backlog of {connection.port.source} is still on its way from the bridge; "
            "try again in a moment"
        ) from None


async def _starting_place(
    logs: LogStore, connection: Connection, arguments: FramesArguments
) -> tuple[int, int]:
    if arguments.cursor is not None:
        return _read_cursor(arguments.cursor)
    if arguments.from_offset is not None:
        return arguments.from_offset, 0
    view = await logs.view(connection.port.source)
    first = await asyncio.to_thread(view.first)
    start = max(connection.port.end - LOOK_BACK_BYTES, first.offset if first else 0)
    if arguments.time_from is not None:
        entry = await asyncio.to_thread(_last_before, view, arguments.time_from)
        start = entry.offset if entry else 0
    if arguments.length and start:  # Fixed frames are in step with the connection's cursor.
        start += (connection.cursor.offset - start) % arguments.length
    return min(start, connection.port.end), 0


def _read_cursor(cursor: str) -> tuple[int, int]:
    if place := re.fullmatch(r"(\d{1,18}):(\d{1,18})", cursor):
        return int(place[1]), int(place[2])
    raise Invalid("'cursor' is not a next_cursor of frames; pass one unchanged")


def _last_before(view: LogView, ts: int) -> Entry | None:
    """Blocks. The first entry, if none lies before `ts`."""
    first, last = view.first(), view.last()
    if not (first and last):
        return None

    def entry(seq: int) -> Entry:
        return next(view.walk(seq), last)

    index = bisect.bisect_left(range(first.seq, last.seq + 1), ts, key=lambda n: entry(n).ts)
    return entry(first.seq + max(index - 1, 0))
