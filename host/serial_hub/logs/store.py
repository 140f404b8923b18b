"""All of a hub's logs, open or not."""

import asyncio
import contextlib
import re
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from serial_hub.errors import StorageError
from serial_hub.files.names import is_device
from serial_hub.locks import NamedLocks
from serial_hub.logs.appender import RETRY_EVERY_S
from serial_hub.logs.archive import budget
from serial_hub.logs.archive.archiver import Archiver
from serial_hub.logs.folder import Follower, LogFolder
from serial_hub.logs.header import HEADER_NAME, read_header, read_reached, total_bytes
from serial_hub.logs.listing import is_archive, log_files, plain_bytes
from serial_hub.logs.retention import Retention
from serial_hub.logs.view import LogView
from serial_hub.logs.writer import LogFlusher, LogWriter
from serial_hub.pieces import now_ms
from serial_hub.settings import Settings

SETTLE_LIMIT_S = 5.0


class LogStore:
    def __init__(self, settings: Settings) -> None:
        self.root = settings.logs_dir
        self.retention = Retention.from_settings(settings, total_bytes(self.root, settings))
        self.on_drained: Callable[[], None] = lambda: None
        self.follow: Callable[[Path, int], Follower] | None = None
        """Given the folder and the next seq of each log that is opened, in a thread."""
        self._writers: dict[str, LogWriter] = {}
        self._addresses: dict[str, str] = {}
        self._draining: dict[str, asyncio.Task[None]] = {}
        """For each closed port whose last entries the disk has refused, the task that retries."""
        self._flusher = LogFlusher()
        self._archiver = Archiver(self.root, self.retention, lambda: self._flusher.is_behind)
        self._locks = NamedLocks()
        self._closings = Counter[str]()

    @property
    def is_draining(self) -> bool:
        return bool(self._draining)

    def sources(self) -> list[str]:
        names = {path.name for path in self.root.glob("*")} | set(self._writers)
        return sorted(filter(self.has, names))

    def has(self, source: str) -> bool:
        if source in self._writers:
            return True
        folder = self.root / source
        is_a_name = re.fullmatch(r"\w[\w.-]{0,127}", source) is not None
        if not is_a_name or is_device(source):
            return False
        return bool(
            (folder / HEADER_NAME).exists() or log_files(folder) or any(read_reached(folder))
        )

    def address(self, source: str) -> str:
        """Where the source was last opened."""
        return self._addresses.get(source) or read_header(self.root / source).address

    def error(self, source: str) -> str | None:
        return writer.error if (writer := self._writers.get(source)) else None

    def is_filing(self, source: str) -> bool:
        """Whether a backlog is still on its way, with the newer entries waiting behind it."""
        writer = self._writers.get(source)  # Threads ask too, while the port may be closing.
        return writer is not None and writer.is_holding

    def refusal(self, source: str) -> str | None:
        """What to tell a user while the disk refuses a log's entries."""
        if error := self.error(source):
            return (
                f"the newest entries of {source} are only in the hub's memory ({error}); "
                "make room or mend the folder before the hub stops"
            )
        return None

    async def warnings(self) -> list[str]:
        """About logs that are in trouble, where no open connection's status would show it."""
        writers = dict(self._writers)
        await asyncio.to_thread(lambda: [each.appender.files() for each in writers.values()])
        displaced = [
            f"the files in {writer.folder.path} were moved, deleted or replaced while the port "
            "was open, so earlier entries may be missing there; next time, close the port first"
            for writer in writers.values()
            if writer.folder.displaced_ts
        ]
        unpacked = [
            f"{error}; make room or mend the folder"
            for error in list(self._archiver.errors.values())
        ]
        return [*filter(None, map(self.refusal, self._draining)), *displaced, *unpacked]

    async def open(self, source: str, address: str, charset: str, *, refetches: bool) -> LogWriter:
        """`refetches` if the link can fetch again what the log lacks, as from a bridge."""
        async with self._locks[source]:
            if draining := self._draining.pop(source, None):
                draining.cancel()
                writer = self._writers[source]
                writer.resume(charset)
            else:
                folder = await asyncio.to_thread(self._open_folder, source, address)
                folder.on_written = self._archiver.note_written
                writer = LogWriter(folder, charset, self.retention.memory_entries, self._flusher)
                if not refetches:
                    writer.declare_lost()
            writer.folder.header.address = self._addresses[source] = address
            self._writers[source] = writer
            self._archiver.start()
            return writer

    async def close(self, source: str) -> None:
        """What the disk refuses stays in memory, and is written as soon as there is room."""
        async with self._locks[source]:
            if not await self._close_if_written(source):
                self._draining[source] = asyncio.create_task(self._drain(source))
        self._archiver.start()

    async def shut_down(self) -> None:
        """Try once more. What is still refused becomes a gap when its port is next opened."""
        await asyncio.to_thread(self._archiver.stop)
        for source in list(self._draining):
            async with self._locks[source]:
                if draining := self._draining.pop(source, None):
                    draining.cancel()
                    if not await self._close_if_written(source):
                        await self._writers.pop(source).close()

    def _open_folder(self, source: str, address: str | None = None) -> LogFolder:
        try:
            folder = LogFolder(self.root / source, self.retention, address)
        except OSError as error:
            raise StorageError(
                f"cannot keep a log in {self.root}: {error.strerror}; mend that folder or "
                "set SERIAL_HUB_MCP_LOGS_DIR"
            ) from None
        folder.follower = self.follow(folder.path, folder.header.next_seq) if self.follow else None
        return folder

    async def _close_if_written(self, source: str) -> bool:
        writer = self._writers[source]
        await writer.finish()
        if writer.error:
            return False
        await writer.close()
        del self._writers[source]
        self._closings[source] += 1
        return True

    async def _drain(self, source: str) -> None:
        while source in self._draining:
            await asyncio.sleep(RETRY_EVERY_S)
            async with self._locks[source]:
                if await self._close_if_written(source):
                    del self._draining[source]
        self.on_drained()

    async def view(self, source: str, before: int | None = None) -> LogView:
        """What has been logged so far. It waits for an unfinished line to be written, unless that
        starts at or after the offset `before`.
        """
        return await asyncio.to_thread(await self.settled(source, lambda log: log.settle(before)))

    async def view_at_once(self, source: str) -> LogView:
        """As `view`, but it waits for neither an unfinished line nor a bridge's backlog."""
        return await asyncio.to_thread(await self.settled(source, LogWriter.flush))

    def revision(self, sources: list[str]) -> str:
        """A token that changes whenever one of these logs may have got an entry."""
        writers = map(self._writers.get, sources)
        closings = [self._closings[source] for source in sources]
        return str([closings, [writer and writer.revision for writer in writers]])

    async def settled(
        self, source: str, settle: Callable[[LogWriter], Awaitable[None]] = LogWriter.settle
    ) -> Callable[[], LogView]:
        """As `view`, but the blocking step is left to the caller's thread."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SETTLE_LIMIT_S), self._locks[source]:
                if writer := self._writers.get(source):
                    await settle(writer)
        writer = self._writers.get(source)
        if writer is None:
            return lambda: LogView(self.root / source)
        unwritten = writer.unwritten
        return lambda: LogView(self.root / source, unwritten, writer.appender.files())

    async def clear(self, source: str) -> int:
        async with self._locks[source]:
            if writer := self._writers.get(source):
                return await writer.clear()
            return await asyncio.to_thread(self._clear_closed, source)

    def _clear_closed(self, source: str) -> int:
        folder = self._open_folder(source)
        with contextlib.closing(folder):
            return folder.clear()

    def stats(self, view: LogView) -> dict[str, Any]:
        """Blocks."""
        header = read_header(view.folder)
        first, last = view.first(), view.last()
        disk_bytes, plain = sum(view.files.values()), plain_bytes(view.files)
        retention = self.retention.for_log(header.retain_bytes, plain)
        partitions = [name for name in view.files if not is_archive(name)]
        stats: dict[str, Any] = {
            "source": view.source,
            "dir": view.folder,
            "entries": 0,
            "earliest_seq": None,
            "evicted_lines": 0,
            "stream_bytes": 0,
            "partitions": len(partitions),
            "disk_bytes": disk_bytes,
            "archive_bytes": disk_bytes - plain,
            "retain_bytes": retention.retain_bytes,
        }
        if first and last:
            stats |= {
                "entries": last.seq - first.seq + 1,
                "earliest_seq": first.seq,
                "evicted_lines": max(first.seq - header.first_seq, 0),
                "latest_seq": last.seq,
                "stream_bytes": last.end - first.offset,
                "time_range": {"min": first.ts, "max": last.ts},
                "retained_ms": max(now_ms() - first.ts, 0),
            }
            if retention.retain_bytes and disk_bytes and last.ts > first.ts:
                share_bytes = self._archiver.share_bytes(view.source)
                capacity = budget.capacity(view.files, last.seq, retention, share_bytes)
                ms_per_entry = (last.ts - first.ts) / max(stats["entries"], 1)
                stats["estimated_retention_ms"] = round(ms_per_entry * capacity)
        if error := self.error(view.source):
            stats["error"] = error
        return stats
