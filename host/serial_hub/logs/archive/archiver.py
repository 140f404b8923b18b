"""Pack old partitions and keep all logs within their room, in a thread of its own.

It works on the files alone, open or closed, and never on one that is being written.
"""

import contextlib
import dataclasses
import logging
import shutil
import threading
import time
from collections.abc import Callable
from pathlib import Path

from serial_hub.errors import HubError
from serial_hub.files import storage
from serial_hub.logs import locks
from serial_hub.logs.archive import budget, packing
from serial_hub.logs.archive.budget import Step, Usage
from serial_hub.logs.header import read_header
from serial_hub.logs.listing import all_log_files, plain_bytes, without_copies
from serial_hub.logs.retention import Retention
from serial_hub.settings import MIB

# Logs grow by about this part of their room between two surveys, so that much is kept free.
_SLACK = 32
# Partitions that wait to be packed may exceed the room by this much. A burst then evicts nothing.
_BACKLOG_BYTES = 256 * MIB
# Between two blocks, so that the event loop and the flusher mostly have the interpreter.
# It is shorter when the logs are out of room.
_BREATHER_S, _HURRIED_BREATHER_S = 0.006, 0.0005
_FLOOD_WAIT_S = 0.1
# Surveys take at most a hundredth of a core, however many sources there are.
_REST_PER_SURVEY, _LONGEST_REST_S = 100, 2.0

logger = logging.getLogger(__name__)


class _StoppedError(Exception):
    pass


class Archiver:
    """Any thread may call the methods. Only `stop` and `catch_up` block."""

    def __init__(self, root: Path, retention: Retention, is_flooded: Callable[[], bool]) -> None:
        """While `is_flooded`, packing waits unless the logs are out of room."""
        self.errors: dict[str, str] = {}
        """For each source whose last packing or eviction failed, why."""
        self._root = root
        self._retention = retention
        self._is_flooded = is_flooded
        self._usages: dict[str, Usage] = {}
        self._room_bytes = self._ceiling_bytes = retention.total_bytes
        self._roll_bytes = retention.roll_bytes(0)
        self._written_bytes = self._plain_bytes = 0
        self._survey_at = 0.0
        self._unfinished_bytes: int | None = None
        """What the logs took at the last survey, if its work ended with them still too large."""
        self._wanted = threading.Event()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="archiver", daemon=True)

    def start(self) -> None:
        """Survey the logs soon. The first call starts the thread."""
        self._wanted.set()
        if not self._thread.ident:
            self._thread.start()

    def note_written(self, size: int, is_packed: bool = False) -> None:
        """All bytes use up the room, but only plain ones can make a partition due."""
        self._written_bytes += size
        self._plain_bytes += 0 if is_packed else size
        half_slack = self._room_bytes // _SLACK // 2 or self._roll_bytes
        if self._plain_bytes >= self._roll_bytes or self._written_bytes >= half_slack:
            self._written_bytes = self._plain_bytes = 0
            self._wanted.set()

    def stop(self) -> None:
        """A partition that is half packed stays plain."""
        self._stopping.set()
        self._wanted.set()
        if self._thread.ident:
            self._thread.join()

    def share_bytes(self, source: str) -> int:
        """How large a source's log can grow, if the others stay as they were last seen."""
        others = [
            each.counted_bytes for each in list(self._usages.values()) if each.source != source
        ]
        return max(self._room_bytes - sum(others), self._room_bytes // (len(others) + 1))

    def catch_up(self) -> None:
        """Survey the logs and do what is due, until that is done or a new survey is wanted."""
        started = time.thread_time()
        self._survey()
        rest_s = min((time.thread_time() - started) * _REST_PER_SURVEY, _LONGEST_REST_S)
        self._survey_at = time.monotonic() + rest_s
        surveyed = self._counted_bytes()
        is_outrun = self._unfinished_bytes is not None and surveyed > self._unfinished_bytes
        self._unfinished_bytes = None
        target = self._room_bytes - self._room_bytes // _SLACK
        while True:
            is_over = self._counted_bytes() > target
            usages = self._usages.values()
            # Logs that keep growing faster than they are packed can only be held by eviction.
            urgent = is_outrun and budget.next_step(usages, self._ceiling_bytes, packs=False)
            step = urgent or budget.next_step(usages, target, packs=self._retention.archives)
            if not step:
                return
            if self._is_flooded() and not is_over:
                self._pause(_FLOOD_WAIT_S)
            else:
                self._take(step, _HURRIED_BREATHER_S if is_over else _BREATHER_S)
                self._pause(2 * locks.POLL_S)  # Lets in whoever waits for the lock.
            if not urgent and self._wanted.is_set() and time.monotonic() >= self._survey_at:
                self._unfinished_bytes = surveyed if self._counted_bytes() > target else None
                return

    def _run(self) -> None:
        with contextlib.suppress(_StoppedError):
            while self._wanted.wait():
                self._pause(self._survey_at - time.monotonic())
                self._wanted.clear()
                try:
                    self.catch_up()
                except OSError as error:
                    logger.warning("cannot survey the logs in %s: %s", self._root, error)

    def _pause(self, seconds: float) -> None:
        if self._stopping.wait(seconds):
            raise _StoppedError

    def _counted_bytes(self) -> int:
        return sum(usage.counted_bytes for usage in self._usages.values())

    def _survey(self) -> None:
        usages = {}
        for folder in self._root.iterdir():
            if usage := self._usage(folder):
                usages[usage.source] = usage
            self._pause(_HURRIED_BREATHER_S)
        self._usages = usages
        disk = shutil.disk_usage(self._root)
        total_bytes = self._retention.total_bytes
        self._room_bytes = budget.room(total_bytes, self._counted_bytes(), disk.free, disk.total)
        self._ceiling_bytes = self._room_bytes + min(_BACKLOG_BYTES, disk.free // 2)

    def _usage(self, folder: Path) -> Usage | None:
        """None for a folder that has no log, or one that this hub cannot read."""
        with contextlib.suppress(OSError, HubError):
            listed = all_log_files(folder)
            if files := without_copies(listed):
                stored = read_header(folder).retain_bytes
                if len(files) < len(listed):
                    with contextlib.suppress(OSError), locks.wait_for_archive(folder):
                        packing.remove_copies(folder)
                retention = self._retention.as_stored(stored, plain_bytes(files))
                return Usage(folder.name, files, retention)
        return None

    def _take(self, step: Step, breather_s: float) -> None:
        """A step that fails is not tried again before the next survey."""
        usage, folder = step.usage, self._root / step.usage.source
        try:
            with locks.wait_for_archive(folder):
                self._change_files(step, folder, breather_s)
            if usage.can_pack:
                self.errors.pop(usage.source, None)
        except _StoppedError:
            raise
        except Exception as error:  # One log's trouble must not end the work for all.
            if not isinstance(error, OSError | HubError):
                logger.exception("cannot %s %s", step.action, folder)
            if not isinstance(error, FileNotFoundError):
                cause = getattr(error, "strerror", None) or error
                self.errors[usage.source] = f"cannot {step.action} entries in {folder}: {cause}"
            usage.can_pack = False
            usage.can_evict &= step.action == "pack"
        if fresh := self._usage(folder):
            self._usages[usage.source] = dataclasses.replace(
                usage, files=fresh.files, retention=fresh.retention
            )
        else:
            del self._usages[usage.source]

    def _change_files(self, step: Step, folder: Path, breather_s: float) -> None:
        usage, name = step.usage, step.names[0]
        stored = read_header(folder).retain_bytes
        if usage.is_newest(name) and locks.is_being_written(folder):
            usage.is_open = True
        elif stored is not None and max(stored, 0) != usage.retention.retain_bytes:
            return  # Since the survey, a hub has opened it with another retention.
        elif step.action == "evict":
            storage.remove(folder / name)
        else:
            file_bytes = budget.archive_file_bytes(self._room_bytes, len(self._usages))
            packing.pack(folder, step.names, file_bytes, lambda: self._pause(breather_s))
