"""Write one source's folder: append, roll over, evict, and recover after a crash.

Everything here blocks, and one thread at a time may call it.
"""

import bisect
import contextlib
import errno
import io
import mmap
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import IO, Protocol

import msgspec

from serial_hub.errors import Busy
from serial_hub.files import storage
from serial_hub.logs.archive import block, budget, growing, packing
from serial_hub.logs.archive.growing import GrowingArchive
from serial_hub.logs.header import (
    HEADER_NAME,
    Reached,
    read_header,
    read_reached,
    remove_reached,
    write_header,
    write_reached,
)
from serial_hub.logs.listing import (
    all_log_files,
    first_seq_of,
    is_archive,
    last_seq_of,
    log_files,
    partition_name,
)
from serial_hub.logs.locks import WRITER_LOCK, wait_for_archive
from serial_hub.logs.records import RESERVATION_EVENTS, Entry, WholeLines
from serial_hub.logs.retention import Retention
from serial_hub.logs.view import LogView
from serial_hub.pieces import now_ms

# This file exists from opening until a close that wrote everything. It is empty, so that it can be
# made on a full disk.
_UNFINISHED_NAME = ".unfinished"
_FILE_TIME_STEP_NS = 20_000_000
_BLOCK_STREAM_BYTES = 100_000

_encoder = msgspec.json.Encoder()


class Follower(Protocol):
    """Keeps something of its own about a log, in step with it."""

    def written(self, entries: Sequence[Entry] | WholeLines, next_seq: int) -> None: ...

    def cleared(self, next_seq: int) -> None: ...

    def closed(self) -> None: ...


class LogFolder:
    def __init__(self, path: Path, retention: Retention, address: str | None = None) -> None:
        self.path = storage.make_private_dir(path)
        self.displaced_ts: int | None = None
        """When its files were last found moved, deleted or replaced."""
        self.on_written: Callable[[int, bool], None] = lambda size, is_packed: None
        self.follower: Follower | None = None
        self.is_busy = False
        """Set while the hub's load is heavy and this log has a large part in it."""
        self._file: io.FileIO | None = None
        self._growing: GrowingArchive | None = None
        """It and `_file`, a partition, are never open together."""
        self._listed_at_ns = 0
        self._listing_lock, self._closing_lock = threading.Lock(), threading.Lock()
        with wait_for_archive(path):
            lock = storage.try_lock(path / WRITER_LOCK)
        if lock is None:
            raise Busy(
                f"the log {path} is being written by another hub; stop that hub, or give this "
                f"one its own {storage.ENV_PREFIX}LOGS_DIR"
            )
        self._lock = lock
        try:
            self.header = header = read_header(path)
            self.ended_cleanly = self._recover() and not (path / _UNFINISHED_NAME).exists()
            self.reached = read_reached(path)
            header.next_seq = max(header.next_seq, self.reached.next_seq)
            self._retention = retention.for_log(header.retain_bytes, sum(self._sizes.values()))
            disk_bytes = shutil.disk_usage(path).total
            on_this_disk = min(retention.total_bytes or disk_bytes, disk_bytes)
            self._roll_bytes = self._retention.roll_bytes(on_this_disk)
            self._growing_bytes = budget.growing_file_bytes(on_this_disk)
            is_changed = header.retain_bytes != self._retention.retain_bytes
            header.retain_bytes = self._retention.retain_bytes
            header.address = address or header.address
            with contextlib.suppress(OSError):  # A full disk must not keep a port from opening.
                (path / growing.DRAFT_NAME).unlink(missing_ok=True)
                (path / _UNFINISHED_NAME).touch(0o600)
                if is_changed:
                    write_header(path, header)
        except BaseException:
            lock.close()
            raise

    @property
    def packs_at_once(self) -> bool:
        """Whether new entries go straight into the archive."""
        return self.is_busy and self._retention.may_skip_partitions and sys.platform != "win32"

    def append(self, entries: list[Entry]) -> None:
        """Write `entries` and empty the list. On an OSError it keeps those not written."""
        if entries and self.packs_at_once:
            self._append_packed(entries)
        elif entries:
            self._append_plain(entries)

    def pack(self, lines: WholeLines) -> None:
        """As `append` while it `packs_at_once`. On an OSError none of them is written."""
        size = self._append_block(block.pack_lines(lines), lines.seq, lines.next_seq - 1)
        self._note_written(lines, lines.next_seq, lines.end, size)

    def files(self) -> dict[str, int]:
        """As `log_files`. Safe to call from any thread."""
        with self._listing_lock:
            files = self._archives | self._sizes.copy()
        return dict(sorted(files.items(), key=lambda file: first_seq_of(file[0])))

    def refresh(self) -> None:
        """Catch up with what others have done to the files, before they are read."""
        self._keep_in_place()
        if (changed_at_ns := self.path.stat().st_mtime_ns) != self._listed_at_ns:
            self._list_files()
            # File times are coarse, so a change that comes just now might not move this one.
            is_settled = time.time_ns() - changed_at_ns > _FILE_TIME_STEP_NS
            self._listed_at_ns = changed_at_ns if is_settled else 0

    def sync(self) -> None:
        """Safe to call from any thread. A file that was closed has been synced or cleared."""
        with self._closing_lock:
            if self._growing:
                self._growing.sync()
            elif self._file:
                storage.sync(self._file.fileno())

    def save_header(self) -> None:
        self._keep_in_place()
        self.sync()  # The header must never be ahead of the entries.
        write_header(self.path, self.header)

    def clear(self) -> int:
        """Delete every entry and say how many there were. `seq` and `offset` carry on."""
        self._keep_in_place()
        with wait_for_archive(self.path):
            first = LogView(self.path).first()
            self.header.first_seq = self.header.next_seq
            self.displaced_ts = None
            self._close_file()
            try:
                self.save_header()
            except OSError:  # The disk is full, and deleting will make room.
                written = Reached(self.header.next_seq, self.header.next_offset)
                write_reached(self.path, max(self.reached, written))
            try:
                if self.follower:
                    self.follower.cleared(self.header.next_seq)
                for name in (packing.DRAFT_NAME, *all_log_files(self.path)):
                    storage.remove(self.path / name)
            finally:
                self._list_files()
            self.save_header()
            return self.header.next_seq - first.seq if first else 0

    def close(self, *, is_whole: bool = True) -> None:
        try:
            self._keep_in_place()
            if is_whole:
                (self.path / _UNFINISHED_NAME).unlink(missing_ok=True)
            self.save_header()
            if is_whole and self.header.next_offset >= self.reached.next_offset:
                remove_reached(self.path)
        finally:
            if self.follower:
                self.follower.closed()
            self._close_file()
            self._lock.close()

    def _append_packed(self, entries: list[Entry]) -> None:
        while entries:
            sizes = list(accumulate(entry.bytes for entry in entries))
            written = entries[: bisect.bisect(sizes, _BLOCK_STREAM_BYTES) or 1]
            first, last = written[0], written[-1]
            size = self._append_block(block.pack(written, first.seq, last.seq), first.seq, last.seq)
            del entries[: len(written)]
            self._note_written(written, last.seq + 1, last.end, size)

    def _append_block(self, packed: bytes, first_seq: int, last_seq: int) -> int:
        self._keep_in_place()
        if not self._growing or self._growing.is_full:
            self.sync()
            self._close_file()
            self._growing = GrowingArchive(self.path, first_seq, self._growing_bytes)
        old_name = self._growing.name
        self._growing.append(packed, last_seq)
        with self._listing_lock:
            self._archives.pop(old_name, None)
            self._archives[self._growing.name] = self._growing.size
        return len(packed)

    def _note_written(
        self, entries: Sequence[Entry] | WholeLines, next_seq: int, next_offset: int, size: int
    ) -> None:
        self.header.next_seq, self.header.next_offset = next_seq, next_offset
        if self.follower:
            self.follower.written(entries, next_seq)
        self.on_written(size, self._growing is not None)

    def _append_plain(self, entries: list[Entry]) -> None:
        encoded = _encoder.encode_lines(entries)
        start = 0
        while entries:
            file = self._open_partition(entries[0].seq)
            newest = next(reversed(self._sizes))
            room = self._roll_bytes - self._sizes[newest]
            end = encoded.find(b"\n", start + max(room - 1, 0)) + 1 or len(encoded)
            try:
                storage.write_all(file, memoryview(encoded)[start:end])
            except OSError:
                file.truncate(self._sizes[newest])
                raise
            self._sizes[newest] += end - start
            count = len(entries) if end == len(encoded) else encoded.count(b"\n", start, end)
            written = entries[:count]
            del entries[:count]
            self._note_written(written, written[-1].seq + 1, written[-1].end, end - start)
            start = end
            if not self._retention.archives:
                self._evict()

    def _recover(self) -> bool:
        """Find where the log ends, and say whether its port was closed in good order."""
        self._take_partitions()
        view = LogView(self.path, files=self.files())
        last = view.last()
        archived_to = max(map(last_seq_of, filter(is_archive, view.files)), default=0)
        self.header.next_seq = max(self.header.next_seq, archived_to + 1)
        if last is None:
            return True
        # Damaged lines at the end had numbers too, which must not be given out again.
        next_seq = last.seq + 1 + sum(view.damaged.values())
        self.header.next_seq = max(self.header.next_seq, next_seq)
        self.header.next_offset = max(self.header.next_offset, last.end)
        return last.event in ("closed", *RESERVATION_EVENTS)

    def _list_files(self) -> None:
        """The archiver takes files away, but never the one that is being written."""
        files = log_files(self.path)
        with self._listing_lock:
            self._archives = {name: size for name, size in files.items() if is_archive(name)}
            self._sizes = {name: size for name, size in files.items() if not is_archive(name)}

    def _take_partitions(self) -> None:
        self._list_files()
        newest = next(reversed(self._sizes), None)
        if newest and not self._is_archived_past(newest):
            self._sizes[newest] = _drop_torn_line(self.path / newest)

    def _keep_in_place(self) -> None:
        """If someone has moved, deleted or replaced the files, carry on where readers look."""
        if self._file:
            newest = next(reversed(self._sizes))
            is_in_place = _size_if_same(f"{self.path}/{newest}", self._file) == self._sizes[newest]
        elif archive := self._growing:
            is_in_place = _size_if_same(f"{self.path}/{archive.name}", archive.file) == archive.size
        else:
            is_in_place = _size_if_same(self.path / WRITER_LOCK, self._lock) is not None
        if is_in_place:
            return
        self.displaced_ts = now_ms()
        self.sync()
        self._close_file()
        self._lock.close()
        self._sizes = {}
        self._lock_again()
        try:
            if self._holds_another_log():
                self._lock.close()
                self.path.rename(self.path.with_name(f"{self.path.name[:100]}.{now_ms()}"))
                self._lock_again()
            self._take_partitions()
            (self.path / _UNFINISHED_NAME).touch(0o600)
            write_header(self.path, self.header)
            if self._sizes:  # A copy may lack entries. Readers notice that only between files.
                self._start_partition(partition_name(self.header.next_seq))
        except BaseException:
            self._lock.close()  # So that the next attempt starts over.
            raise

    def _lock_again(self) -> None:
        lock = storage.try_lock(storage.make_private_dir(self.path) / WRITER_LOCK)
        if lock is None:
            raise OSError(errno.EBUSY, "another hub is writing it")
        self._lock = lock

    def _holds_another_log(self) -> bool:
        """Whether writing on would mix up the order of what is there, or evict it too early."""
        last = LogView(self.path).last()
        if last is None:
            return False
        has_header = (self.path / HEADER_NAME).exists()
        return (
            last.seq >= self.header.next_seq
            or last.end > self.header.next_offset
            or (has_header and read_header(self.path).retain_bytes != self.header.retain_bytes)
        )

    def _open_partition(self, seq: int) -> io.FileIO:
        self._keep_in_place()
        if self._growing:
            self.sync()
            self._close_file()
            self._list_files()
        name = next(reversed(self._sizes), None)
        if name is None or self._sizes[name] >= self._roll_bytes or self._is_archived_past(name):
            self.sync()
            self._close_file()
            if self._sizes and not (self.path / next(iter(self._sizes))).exists():
                self._list_files()  # It has been packed.
            name = partition_name(seq)
        return self._file or self._start_partition(name)

    def _is_archived_past(self, partition: str) -> bool:
        """Whether an archive file is newer: after packing at once, or if someone restored it."""
        newest = None if self._file else next(reversed(self._archives), None)
        return newest is not None and first_seq_of(newest) > first_seq_of(partition)

    def _start_partition(self, name: str) -> io.FileIO:
        self._file = io.FileIO(self.path / name, "ab", opener=storage.private)
        self._sizes[name] = os.fstat(self._file.fileno()).st_size
        if not self._sizes[name]:  # A new file. Sync its name before it gets an entry.
            storage.sync_dir(self.path)
        return self._file

    def _close_file(self) -> None:
        with self._closing_lock:
            file, self._growing, self._file = self._growing or self._file, None, None
        if file:
            file.close()

    def _evict(self) -> None:
        while len(self._sizes) > 1:
            oldest = next(iter(self._sizes))
            if not self._retention.evicts(sum(self._sizes.values()), self._sizes[oldest]):
                return
            try:
                (self.path / oldest).unlink(missing_ok=True)
            except PermissionError:
                return  # Windows keeps a file that an editor has open; the next append retries.
            del self._sizes[oldest]


def _size_if_same(path: Path | str, file: IO[bytes]) -> int | None:
    """None unless `path` still leads to the open file."""
    try:
        found = os.stat(path)  # noqa: PTH116
    except (FileNotFoundError, NotADirectoryError):
        return None
    is_same = not file.closed and os.path.samestat(found, os.fstat(file.fileno()))
    return found.st_size if is_same else None


def _drop_torn_line(path: Path) -> int:
    """Cut off the entry that a crash left half written, and return the file's size."""
    with path.open("r+b") as file:
        if file.seek(0, os.SEEK_END) == 0:
            return 0
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            size = content.rfind(b"\n") + 1
        return file.truncate(size)
