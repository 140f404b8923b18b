"""The blocking half of a log writer: split, write and sync what is queued for one source."""

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

from serial_hub.errors import HubError
from serial_hub.logs.folder import LogFolder
from serial_hub.logs.header import Reached, write_reached
from serial_hub.logs.lines import UNFINISHED_LINE_MS, LineSplitter
from serial_hub.logs.records import Bookmark, Charset, Received, Record, Sent

SYNC_EVERY_S = 1.0
RETRY_EVERY_S = 1.0
# A bridge without PSRAM writes to its flash once about 50 KiB wait to be confirmed.
_BUSY_SYNC_EVERY_S, _BUSY_BYTES = 0.2, 16 * 1024
_RECORD_OVERHEAD_BYTES = 128
_ENTRIES_PER_WRITE = 2048
_RUN_BYTES = 32 * 1024
TURN_S = 0.02
_HUNG_AFTER_S = 1.0

logger = logging.getLogger(__name__)
# A sync only waits for the disk, so it need not hold up the writing of any log.
_syncing = ThreadPoolExecutor(4, "sync")


def weight(record: Record | Charset) -> int:
    """About how much memory it takes while it is queued."""
    return _RECORD_OVERHEAD_BYTES + (
        len(record.data) if isinstance(record, (Received, Sent)) else 0
    )


class LogAppender:
    """The event loop appends to `queue` and reads the counters. Any thread may call the methods."""

    def __init__(
        self, folder: LogFolder, charset: str, memory_entries: int, end: Callable[[], int]
    ) -> None:
        """`end` gives the stream's offset after all that the port has handed in."""
        self.lines = LineSplitter(folder.path.name, folder.header.next_seq, charset)
        self.queue: deque[Record | Charset] = deque()
        self.taken_records = 0
        self.taken_bytes = 0
        self.error: str | None = None
        self.on_synced: Callable[[int], None] | None = None
        self._end = end
        self._folder = folder
        self._memory_entries = memory_entries
        self._lock = threading.Lock()
        self._is_closed = False
        self._failed_at = 0.0
        self._sync_job: Future[None] | None = None
        self._synced_seq, self._synced_offset = folder.header.next_seq, folder.header.next_offset
        self._synced_at = 0.0
        self._unfinished: Received | None = None
        self._unfinished_since = 0.0

    @property
    def has_unwritten(self) -> bool:
        return bool(self.queue or self.lines.entries or self._lock.locked())

    @property
    def has_work(self) -> bool:
        # Check the stages in the order in which a record passes them. Otherwise the other thread
        # could move it into a stage that was already checked.
        return not self._is_closed and bool(
            self.has_unwritten
            or self.lines.unfinished
            or self._folder.header.next_seq != self._synced_seq
        )

    def routine_turn(self, turn_s: float) -> bool:
        """Say whether it wrote: not if another thread is at it, or the disk has just failed."""
        is_resting = self.error and time.monotonic() - self._failed_at < RETRY_EVERY_S
        if is_resting or self._lock.locked():
            return False
        self.turn(False, turn_s)
        return not self.error

    def turn(self, finish: bool, turn_s: float = TURN_S) -> None:
        """Work for a moment. `finish` also writes the unfinished line, and waits for a sync."""
        with self._lock:
            if self._is_closed:
                self.error = "the log is closed"
                return
            try:
                self._write_queue(turn_s)
                if not self.queue and (finish or self._unfinished_is_due()):
                    self.lines.cut()
                    self._folder.append(self.lines.entries)
                if finish or self._sync_is_due():
                    self._sync(wait=finish)
                self.error = None
            except OSError as error:
                self.error = f"cannot write to {self._folder.path}: {error.strerror}"
                self._failed_at = time.monotonic()
                self._split_queue(self._memory_entries)
                write_reached(self._folder.path, Reached(self.lines.next_seq, self._end()))
            except Exception as error:  # A bug in one log must not end the round for all.
                logger.exception("cannot write to %s", self._folder.path)
                self.error = f"cannot write to {self._folder.path}: {error!r}"
                self._failed_at = time.monotonic()

    def files(self) -> dict[str, int]:
        """By file name, as they are on disk now."""
        if self._lock.acquire(timeout=_HUNG_AFTER_S):
            try:
                with contextlib.suppress(OSError, HubError):  # The next write reports it.
                    if not self._is_closed:
                        self._folder.refresh()
            finally:
                self._lock.release()
        return self._folder.files()

    def clear(self) -> int:
        with self._lock:
            return self._folder.clear()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            self._folder.close(is_whole=not (self.queue or self.lines.entries))

    def _write_queue(self, turn_s: float) -> None:
        self._folder.append(self.lines.entries)
        turn_ends = time.perf_counter() + turn_s
        while self.queue and time.perf_counter() < turn_ends:
            if isinstance(bookmark := self.queue[0], Bookmark):
                self.lines.cut()
                self._folder.append(self.lines.entries)
                self._folder.header.bookmark = bookmark.fields
                self._folder.save_header()
                self._take()
            if self._folder.packs_at_once and (run := self._take_run()):
                self._pack(run)
            else:
                self._split_queue(_ENTRIES_PER_WRITE)
            self._folder.append(self.lines.entries)

    def _pack(self, run: list[Received]) -> None:
        if not (lines := self.lines.take_whole_lines(run)):
            self.lines.add_run(run)
            return
        try:
            self._folder.pack(lines)
        finally:
            if self._folder.header.next_seq < lines.next_seq:  # The disk has refused them.
                self.lines.entries += lines.entries()

    def _split_queue(self, max_entries: int) -> None:
        while self.queue and len(self.lines.entries) < max_entries:
            if isinstance(record := self.queue[0], Bookmark):
                return
            if run := self._take_run():
                self.lines.add_run(run)
            else:
                self.lines.add(record)
                self._take()

    def _take_run(self) -> list[Received]:
        run = self.lines.take_run(self.queue, _RUN_BYTES)
        for read in run:
            self.taken_bytes += _RECORD_OVERHEAD_BYTES + len(read.data)
        self.taken_records += len(run)
        return run

    def _take(self) -> None:
        self.taken_bytes += weight(self.queue.popleft())
        self.taken_records += 1

    def _unfinished_is_due(self) -> bool:
        if self.lines.unfinished is not self._unfinished:
            self._unfinished = self.lines.unfinished
            self._unfinished_since = time.monotonic()
        return time.monotonic() - self._unfinished_since >= UNFINISHED_LINE_MS / 1000

    def _sync_is_due(self) -> bool:
        is_busy = self._folder.header.next_offset - self._synced_offset >= _BUSY_BYTES
        interval_s = _BUSY_SYNC_EVERY_S if is_busy and self.on_synced else SYNC_EVERY_S
        is_time = time.monotonic() - self._synced_at >= interval_s
        return is_time and (self._sync_job is None or self._sync_job.done())

    def _sync(self, *, wait: bool) -> None:
        earlier, self._sync_job = self._sync_job, None
        if earlier:
            earlier.result()  # Raises if that sync failed.
        header = self._folder.header
        if header.next_seq != self._synced_seq:
            self._synced_at = time.monotonic()
            job = header.next_seq, header.next_offset
            if wait:
                self._sync_up_to(*job)
            else:
                self._sync_job = _syncing.submit(self._sync_up_to, *job)

    def _sync_up_to(self, seq: int, offset: int) -> None:
        self._folder.sync()
        self._synced_seq, self._synced_offset = seq, offset
        if self.on_synced:
            self.on_synced(offset)
