"""Take a port's records on the event loop, and put them on disk from another thread.

Adding never waits for the disk. If the disk is slow or full, records queue up to a limit; what
does not fit is declared as a gap, in its place.
"""

import asyncio
import contextlib
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import msgspec

from serial_hub.errors import StorageError
from serial_hub.logs.appender import TURN_S, LogAppender, weight
from serial_hub.logs.folder import LogFolder
from serial_hub.logs.load import CROWD_LOGS, LoadGauge
from serial_hub.logs.records import (
    Bookmark,
    Charset,
    Entry,
    Event,
    Received,
    Record,
    Sent,
    end_of,
    gap_event,
)
from serial_hub.pieces import now_ms

WRITE_EVERY_S = 0.1
# With very many logs, write less often: a turn costs about the same for twice the bytes. It must
# stay below 0.2 s, which is the most that a killed hub may lose.
_CROWDED_WRITE_EVERY_S = 0.16
# The turns of many logs are spread over the round, so that a call seldom meets more than one.
_LONGEST_SLOT_S = 0.002
# The thread works for this long at a time, and then the event loop reads every port.
_SLICE_S = 0.001
# Two busy threads pass the interpreter back and forth at every system call, which costs more than
# their work. So with many logs the event loop stands still for a slice, but not for a slow disk.
_MANY_LOGS, _STAND_STILL_S = 8, 0.003
# A call takes several rounds of the event loop, and must not wait for a slice in each.
_STEPS_PER_CALL = 4
_BACKLOG_BYTES = 64 * 1024
MAX_QUEUED_BYTES = 32 * 1024 * 1024


class LogFlusher:
    """Give every log that has work a turn. One thread does it, since each one more would compete
    with the event loop for the interpreter.
    """

    def __init__(self) -> None:
        self.is_behind = False
        """Records arrive faster than they are written."""
        self._writers: dict[LogWriter, None] = {}
        """In the order of their turns. If that changed, a log could wait for two rounds."""
        self._waiting = deque[LogAppender]()
        """Those that have yet to get their turn in this round."""
        self._busy: set[LogWriter] = set()
        self._thread = ThreadPoolExecutor(1, "logs")
        self._task: asyncio.Task[None] | None = None

    def include(self, writer: "LogWriter") -> None:
        if writer not in self._writers:
            self._writers[writer] = None
            self._waiting.append(writer.appender)
        if self._task is None:
            self._task = asyncio.create_task(self._run())

    async def _run(self) -> None:
        try:
            due = time.monotonic() + WRITE_EVERY_S
            load = LoadGauge[LogWriter]()
            while self._writers:
                await asyncio.sleep(0 if self.is_behind else due - time.monotonic())
                is_crowded = len(self._writers) > CROWD_LOGS
                round_s = _CROWDED_WRITE_EVERY_S if is_crowded else WRITE_EVERY_S
                due = time.monotonic() + round_s
                self.is_behind = await self._round(load, round_s)
                staying = [each for each in list(self._writers) if each.wants_another_turn()]
                self._writers = dict.fromkeys(staying)
        finally:
            self._task, self.is_behind = None, False
            self._set_busy(set())

    def _measure(self, load: LoadGauge["LogWriter"]) -> None:
        busy = load.measure({writer: writer.end for writer in self._writers}, time.monotonic())
        if self.is_behind:  # What a heavy load has left queued would take far longer as JSONL.
            busy |= {writer for writer in self._busy if writer.queued_bytes > _BACKLOG_BYTES}
        self._set_busy(busy)

    def _set_busy(self, writers: set["LogWriter"]) -> None:
        for writer in self._busy | writers:
            writer.folder.is_busy = writer in writers
            writer.is_in_a_crowd = writer in writers and len(writers) > CROWD_LOGS
        self._busy = writers

    async def _round(self, load: LoadGauge["LogWriter"], round_s: float) -> bool:
        """Say whether any log could not finish in its turn."""
        appenders = [writer.appender for writer in self._writers]
        slot_s = 0 if self.is_behind else min(round_s / len(appenders), _LONGEST_SLOT_S)
        is_behind, started = False, time.monotonic()
        waiting = self._waiting = deque(appenders)
        is_one_of_many = len(appenders) >= _MANY_LOGS
        while waiting:
            await asyncio.sleep(
                started + (len(appenders) - len(waiting)) * slot_s - time.monotonic()
            )
            # Not only between rounds: until a heavy load is noticed, one can take many seconds.
            if time.monotonic() >= load.due_at:
                self._measure(load)
            job = self._thread.submit(_slice, waiting, _SLICE_S if is_one_of_many else TURN_S)
            if is_one_of_many:
                with contextlib.suppress(TimeoutError):
                    job.result(_STAND_STILL_S)
            is_behind |= job.result() if job.done() else await asyncio.wrap_future(job)
            for _ in range(_STEPS_PER_CALL):
                await asyncio.sleep(0)
        return is_behind


def _slice(waiting: deque[LogAppender], turn_s: float) -> bool:
    is_behind, ends = False, time.perf_counter() + _SLICE_S
    while waiting and time.perf_counter() < ends:
        appender = waiting.popleft()
        wanted = appender.taken_records + len(appender.queue)
        is_behind |= appender.routine_turn(turn_s) and appender.taken_records < wanted
    return is_behind


class LogWriter:
    def __init__(
        self, folder: LogFolder, charset: str, memory_entries: int, flusher: LogFlusher
    ) -> None:
        self.start_offset = folder.header.next_offset
        self.bookmark = folder.header.bookmark
        self.ended_cleanly = folder.ended_cleanly
        self.appender = LogAppender(folder, charset, memory_entries, lambda: self.end)
        self.folder = folder
        self.is_in_a_crowd = False
        """It is one of more than `CROWD_LOGS` busy logs."""
        self._last: Received | Sent | Event | None = None
        self._last_bookmark = self.bookmark
        self._flusher = flusher
        self._added_records = 0
        self._added_bytes = 0
        self._dropped: Event | None = None
        self._held: list[Record] | None = None
        self._released = asyncio.Event()
        self._released.set()

    @property
    def error(self) -> str | None:
        return self.appender.error

    @property
    def unwritten(self) -> list[Entry]:
        """The entries that the disk has refused so far."""
        return list(self.appender.lines.entries) if self.error else []

    @property
    def end(self) -> int:
        """The stream's offset after all that has been added, written or not."""
        last = self._dropped or self._last
        return end_of(last) if last else self.start_offset

    @property
    def queued_bytes(self) -> int:
        return self._added_bytes - self.appender.taken_bytes

    @property
    def is_behind(self) -> bool:
        return self.queued_bytes > MAX_QUEUED_BYTES // 8

    @property
    def is_holding(self) -> bool:
        return self._held is not None

    def declare_lost(self) -> None:
        """Start with a gap for what an earlier hub received and the disk never took."""
        if (lost := self.folder.reached.next_offset - self.start_offset) > 0:
            self.add(gap_event(self.start_offset, lost, "disk_error", now_ms()))
            self.start_offset += lost

    def resume(self, charset: str) -> None:
        """Serve another opening of the port, behind what the disk has yet to take."""
        self.start_offset, self.bookmark, self.ended_cleanly = self.end, self._last_bookmark, True
        self._added_bytes += weight(Charset(charset))
        self._hand_over(Charset(charset))

    def report_syncs(self, on_synced: Callable[[int], None]) -> None:
        """Tell it, promptly, each offset below which everything survives a power cut."""
        loop = asyncio.get_running_loop()

        def report(offset: int) -> None:
            loop.call_soon_threadsafe(on_synced, offset)

        self.appender.on_synced = report

    def wants_another_turn(self) -> bool:
        if self._dropped and self._has_room():
            self._declare_dropped()
        return self.appender.has_work

    def add(self, record: Record) -> None:
        if self._has_room() or isinstance(record, Bookmark):
            if self._dropped:
                self._declare_dropped()
            self._enqueue(record)
        else:
            self._drop(record)

    def hold(self) -> None:
        """Keep what is added back until `release`, so that `add_earlier` can go before it."""
        self._held = []
        self._released.clear()

    def add_earlier(self, record: Record) -> None:
        self._added_bytes += weight(record)
        self._hand_over(record)

    def release(self, ends_at: int | None = None) -> None:
        """Log the records that `hold` kept back.

        With `ends_at`, log only users' writes and events, because the stream will be fetched
        again from that offset.
        """
        held, self._held = self._held or [], None
        self._released.set()
        for record in held:
            if ends_at is None:
                self._hand_over(record)
            elif isinstance(record, Sent | Event) and record.by:
                self._hand_over(msgspec.structs.replace(record, offset=ends_at))
        if ends_at is not None:
            self._dropped = None

    @property
    def revision(self) -> tuple[int, int]:
        """Changes when a record is added, and when an entry is written."""
        return self._added_records, self.folder.header.next_seq

    async def flush(self) -> None:
        """Write the whole lines that were added."""
        if self.appender.has_unwritten or self._dropped:
            await self._drain(finish=False)

    async def settle(self, before: int | None = None) -> None:
        """Return once all before that offset, or all, can be read, or the disk refuses it."""
        await self._released.wait()
        await self.flush()
        unfinished = self.appender.lines.unfinished
        if unfinished and before is not None and unfinished.offset >= before:
            return
        # Cutting the line now would let a query change the log.
        while unfinished and unfinished is self.appender.lines.unfinished and not self.error:
            await asyncio.sleep(WRITE_EVERY_S / 2)
            await self._drain(finish=False)

    async def sync(self) -> None:
        """Return once all that was added survives a power cut, or the disk refuses it."""
        await self._drain(finish=True)

    async def clear(self) -> int:
        await self.sync()
        cleared = 0
        # Clearing makes room for what a full disk refused, and that must be cleared too.
        while self.error:
            cleared += (count := await asyncio.to_thread(self.appender.clear))
            await self.sync()
            if self.error and not count:
                raise StorageError(f"{self.error}; make room, then clear the log again")
        return cleared + await asyncio.to_thread(self.appender.clear)

    async def finish(self) -> None:
        """The port has closed. `error` then says whether the disk has refused anything."""
        self.release()
        await self.sync()
        self.appender.on_synced = None

    async def close(self) -> None:
        with contextlib.suppress(OSError):  # The next open recovers from the partitions.
            await asyncio.to_thread(self.appender.close)

    def _has_room(self) -> bool:
        # Once dropping, wait for real room: a gap for every few lines would only add to the load.
        limit = MAX_QUEUED_BYTES // 2 if self._dropped else MAX_QUEUED_BYTES
        return self._added_bytes - self.appender.taken_bytes < limit

    def _drop(self, record: Received | Sent | Event) -> None:
        start = self._dropped.offset if self._dropped else record.offset
        reason = "disk_error" if self.error else "log_overrun"
        self._dropped = gap_event(start, end_of(record) - start, reason, now_ms())

    def _declare_dropped(self) -> None:
        if gap := self._dropped:
            self._dropped = None
            self._enqueue(gap)

    def _enqueue(self, record: Record) -> None:
        self._added_bytes += weight(record)
        if self._held is None:
            self._hand_over(record)
        else:
            self._held.append(record)

    def _hand_over(self, record: Record | Charset) -> None:
        if isinstance(record, (Received, Sent, Event)):
            self._last = record
        elif isinstance(record, Bookmark):
            self._last_bookmark = record.fields
        self.appender.queue.append(record)
        self._added_records += 1
        self._flusher.include(self)

    async def _drain(self, *, finish: bool) -> None:
        if finish or self._has_room():
            self._declare_dropped()
        wanted = self._added_records
        await asyncio.to_thread(self.appender.turn, finish)
        while self.appender.taken_records < wanted and not self.error:
            await asyncio.to_thread(self.appender.turn, finish)
