"""The keyboard and the screen of a console, within one write job."""

import asyncio
import re
import time
from collections.abc import Callable

from serial_hub.console.screen import Screen
from serial_hub.errors import Disconnected
from serial_hub.hub.connection import Connection
from serial_hub.hub.reader import Goal, Reader
from serial_hub.hub.write_job import WriteJob
from serial_hub.logs.records import Event, Received, Sent, TimelineRecord
from serial_hub.pieces import Chunk, Piece, now_ms

MAX_KEPT_BYTES = 16 * 1024 * 1024
# Longer than the 16 ms for which an FTDI adapter holds bytes.
PAUSE_MS = 25
_LOOK_EVERY_MS = 100
# Room for a prompt and a burst of log lines after it.
_RECENT_BYTES = 8 * 1024
_ON_LOOP_BYTES = 64 * 1024
# Room for a prompt and the line before it.
_LAST_LINES_BYTES = 1024
# After these, what the device printed before may no longer be on its screen.
_STALE_AFTER = ("gap", "opened", "reset", "lines", "break", "reconfigured")


class Terminal:
    def __init__(self, connection: Connection, job: WriteJob, reader: Reader) -> None:
        self.connection, self.job, self.reader = connection, job, reader
        self.recent = Screen.of("")
        """The end of what has come since `clear`."""
        self.quiet_ms = 0
        """How long the device has printed nothing, log lines aside."""
        self.start = reader.offset
        self.dropped = 0
        """How many bytes are left out of the middle of `whole`."""
        self._received = bytearray()
        self._prompt = b""
        """The last prompt at which the device paused, with all its escapes."""
        self._before_prompt: re.Pattern[str] | None = None

    async def load_recent(self) -> bool:
        """Fill `recent` with what the device printed last. False if that may be out of date."""
        end, is_current = self.reader.position, False
        await self.connection.await_backlog()
        with self.connection.reader(max(end.offset - _RECENT_BYTES, 0), uses_log=True) as past:
            while records := await past.read(_ON_LOOP_BYTES, end):
                # Less than a pause, so that callers still listen for bytes on their way.
                self.quiet_ms = min(self._silence_since(records[-1]), PAUSE_MS - 1)
                for record in records:
                    if isinstance(record, Received):
                        self._received += record.data
                        is_current = True
                    elif isinstance(record, Sent) or (
                        isinstance(record, Event) and record.kind in _STALE_AFTER
                    ):
                        is_current = False
        self.recent = self._screen(self._received)
        self._learn_prompt()
        own_bytes = end.offset - self.connection.port.device_start
        if own_bytes < len(self._received):  # Keep only the prompt from before a replug.
            del self._received[: len(self._received) - own_bytes]
            self.recent = self._screen(self._received)
        return is_current

    def clear(self) -> None:
        self._received.clear()
        self.recent, self.quiet_ms = Screen.of(""), 0
        self.start, self.dropped = self.reader.offset, 0
        self._before_prompt = None

    def expect_prompt_after(self, pattern: str) -> None:
        """Until `clear`, the known prompt right after this text counts as a pause.

        It must be text that no command's output has, or that output could be cut short.
        """
        self._before_prompt = re.compile(rf"(?:{pattern})\r*\Z")

    async def send(self, keys: str) -> None:
        await self.job.send_all(keys.encode(self.connection.charset), lambda count: None)
        self.quiet_ms = 0

    async def listen(self, most_ms: int = _LOOK_EVERY_MS, *, eagerly: bool = False) -> None:
        """Take what comes, up to a pause or for `most_ms`. `eagerly` waits for no pause."""
        goal = Goal(most_ms, PAUSE_MS, min_bytes=int(eagerly), until=self._is_as_expected)
        before = self.reader.offset
        reason = await self.reader.wait(goal, self._collect)
        self.job.check()
        if reason in ("closed", "disconnected"):
            raise Disconnected(
                f"the port was {reason} before the prompt came back; the log shows what was sent"
            )
        earlier = self.recent.text
        if count := self.reader.offset - before:
            self.recent = self._screen(self._received[-count - _RECENT_BYTES :])
        if not count or (earlier and earlier.endswith(self.recent.text[-256:] or "\0")):
            self.quiet_ms += most_ms if reason == "budget" else PAUSE_MS
        else:
            self.quiet_ms = PAUSE_MS if reason in ("idle", "match") else 0
        if self.quiet_ms >= PAUSE_MS:
            self._learn_prompt()

    async def until(
        self, is_there: Callable[[], object], limit_s: float, *, eagerly: bool = False
    ) -> bool:
        deadline = time.monotonic() + limit_s
        while not is_there():
            if time.monotonic() >= deadline:
                return False
            await self.listen(eagerly=eagerly)
        return True

    async def whole(self) -> Screen:
        """All that has come since `clear`."""
        if len(self._received) > _ON_LOOP_BYTES:
            return await asyncio.to_thread(self._screen, self._received)
        return self._screen(self._received)

    def _silence_since(self, last: TimelineRecord) -> int:
        """A lower bound, in ms. It is 0 after a write or a reset, whose end time is unknown."""
        if not (isinstance(last, Received) or (isinstance(last, Event) and last.kind == "opened")):
            return 0
        # A bridge's times are known only to within a round trip.
        return max(now_ms() - last.ts - round(self.connection.port.round_trip_s * 1000), 0)

    def _learn_prompt(self) -> None:
        # Without a space at its end, it may be a prompt that closing the port cut short.
        if self.recent.is_at_prompt and self.recent.last_line.endswith(" "):
            self._prompt = re.split(rb"[\r\n]", bytes(self._received[-_LAST_LINES_BYTES:]))[-1]

    def _is_as_expected(self) -> bool:
        if not (self._before_prompt and self._prompt and self._received.endswith(self._prompt)):
            return False
        before = self._screen(self._received[-_LAST_LINES_BYTES : -len(self._prompt)])
        return bool(self._before_prompt.search(before.text))

    def _screen(self, data: bytearray) -> Screen:
        return Screen.of(data.decode(self.connection.charset, "replace"))

    def _collect(self, piece: Piece) -> None:
        if isinstance(piece, Chunk):
            self._received += piece.data
            if len(self._received) > MAX_KEPT_BYTES:
                del self._received[MAX_KEPT_BYTES // 2 : MAX_KEPT_BYTES * 3 // 4]
                self.dropped += MAX_KEPT_BYTES // 4
