"""One client of an export: its bytes and requests in order to the port, the port's bytes to it.

Such a client cannot be told of an error, so whatever of its own goes undelivered is noted in the
log. Nothing that it sends during another's exclusive lease is ever delivered.
"""

import asyncio
import functools
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from serial_hub.errors import HubError, Unsupported
from serial_hub.exports.keys import KeySpotter
from serial_hub.exports.notes import Notes
from serial_hub.exports.shared_port import Export
from serial_hub.hub.shortcuts import Wakeup
from serial_hub.hub.turn_taking import WriterTurn
from serial_hub.hub.unfinished_line import Kind, is_binary
from serial_hub.hub.write_job import WriteJob
from serial_hub.links.base import Outgoing
from serial_hub.pieces import Chunk

CHUNK_BYTES = 64 * 1024
# Past these the client is no longer read, and so is held up as by a full UART.
MAX_QUEUED_BYTES, MAX_QUEUED_ITEMS = 256 * 1024, 256
# A client cannot be told to try again, so its bytes wait longer than a call's.
TURN_WAIT_S = 20.0
# Answers to other writers are held back from a new client for this long. If its first bytes show
# that it is a program, it never gets them.
INTRODUCTION_S = 0.5
# Longer for binary answers on a socket, where a Modbus poller never flushes its input.
BUS_INTRODUCTION_S = 5.0
# A client that sends another frame after this pause has stopped waiting for its last answer.
GIVEN_UP_S = 0.2
MAX_DIVERTED_BYTES = 16 * 1024 * 1024
BAUD_RATES = range(50, 20_000_001)

Action = Callable[[], Awaitable[object]]


class _Unsent(msgspec.Struct):
    data: bytearray
    job: WriteJob
    """Made when the first of these bytes came, so that a replug since then stops them."""
    is_given_up: bool = False


class ExportClient(ABC):
    discards_unread = True
    """Whether its programs flush their input before they ask, as they do on a serial device."""

    def __init__(self, export: Export, name: str, offset: int | None = None) -> None:
        self._shared = shared = export.shared
        self.connection = shared.connect(name, export)
        self.port = self.connection.port
        self.notes = Notes(self.port, name)
        self._name = name
        self._export = export
        self._loop = asyncio.get_running_loop()
        self._keys = KeySpotter(self.connection.charset)
        self._introductions = {
            seconds: self._loop.call_later(seconds, self._end_introduction, seconds)
            for seconds in (INTRODUCTION_S, BUS_INTRODUCTION_S)
        }
        """The timers of the waits above that are still running."""
        self._has_watched_bus = False
        self._last_sent_at = 0.0
        self._awaiting_turn: _Unsent | None = None
        self._queue: deque[_Unsent | Action] = deque()
        self._action_job: WriteJob | None = None
        """Begun when the client asked for the action that is running."""
        self._queued_bytes = 0
        self._is_reading = True
        self._has_finished = False
        self._work: Wakeup | None = None
        self._reader = self.connection.reader(offset)
        self._diverted = bytearray()
        self._preparation = shared.attach(self)
        self._early_jobs: list[WriteJob] = []
        """The jobs that were made before the preparation, such as a reset, had finished."""
        self._task = asyncio.create_task(self._serve())
        self._leaving: asyncio.Task[None] | None = None
        self._task.add_done_callback(self._leave)
        self._gone = asyncio.Event()
        export.clients.add(self)
        self.port.followers.append(self._on_received)
        self.port.note("attached", "attached", name)

    @property
    @abstractmethod
    def can_take_more(self) -> bool:
        """Whether to `deliver`. Call `pass_on` when this turns true."""

    @abstractmethod
    def deliver(self, data: bytes) -> None: ...

    @abstractmethod
    def set_reading(self, reading: bool) -> None: ...

    @abstractmethod
    def fell_behind(self) -> None:
        """What the client has not read is no longer in memory."""

    @abstractmethod
    def hang_up(self) -> None: ...

    @abstractmethod
    def cut_off(self, cause: str) -> None:
        """Make the client fail, and discard what it has sent that is still unread."""

    def send(self, data: bytes, *, at_once: bool = False) -> None:
        """Say `at_once` if nothing follows from the same read: the write may then begin here."""
        kind, now = self._keys.kind_of(data), self._loop.time()
        if self._awaiting_turn and now > self._last_sent_at + GIVEN_UP_S:
            self._awaiting_turn.is_given_up = True
        self._last_sent_at = now
        if self._has_watched_bus and kind != "keys" and is_binary(data, self.connection.charset):
            self.cut_off(
                f"its first frame ({len(data)} bytes) came after it was given answers to others' "
                "frames, which it could take for its own; connect again"
            )
            return
        self._has_watched_bus = False
        if self._introductions:
            self._end_introduction(*self._introductions)
        if refusal := self.port.exclusion(self.connection):
            self.notes.add("dropped", "byte", str(refusal), len(data))
            return
        self._queued_bytes += len(data)
        # What arrives during a write leaves in the next one, at one round trip to a bridge in all.
        if self._queue and isinstance(last := self._queue[-1], _Unsent):
            last.data += data
            last.job.kind = last.job.kind if kind == "keys" else kind
        else:
            self._queue.append(_Unsent(bytearray(data), self._new_job(kind)))
        self._queue_changed(at_once=at_once)

    def then(self, action: Action) -> None:
        """Run `action` once all that came before it has left the UART."""
        job = self._new_job("write")

        async def run() -> None:
            self._action_job = job
            try:
                await action()
            finally:
                self._action_job = None

        self._queue.append(run)
        self._queue_changed()

    def finish(self, *, still_listens: bool = False) -> None:
        """The client sends no more. What it has sent is still delivered."""
        self.connection.has_left = not still_listens
        self._has_finished = True
        self._queue_changed()

    async def disconnect(self) -> None:
        self._task.cancel()
        await self._gone.wait()

    def pass_on(self) -> None:
        """Give the client what the port has received."""
        if self._reader.has_lost_bytes or len(self._diverted) > MAX_DIVERTED_BYTES:
            self.fell_behind()
        others = self.port.turns.of_others(self.connection, self._reader.offset)
        if others and not self._may_overhear(others):
            return
        withheld = others if self._keys.sender == "program" else []
        while self._reader.offset < self.port.end and self.can_take_more:
            if not (piece := self._reader.take_piece(CHUNK_BYTES)):
                break
            if isinstance(piece, Chunk) and (data := self._without(withheld, piece)):
                self.deliver(data)
        self.port.turns.catch_up()
        self.connection.cursor = self._reader.position
        while self._diverted and self.can_take_more:
            data = bytes(self._diverted[:CHUNK_BYTES])
            del self._diverted[:CHUNK_BYTES]
            self.deliver(data)

    def take_diverted(self, data: bytes) -> None:
        """Bytes that are for this client instead of the port's timeline."""
        self._diverted += data
        self.pass_on()

    def skip_unread(self) -> int:
        """Go to the live end. Returns how many bytes that skips."""
        before = self._reader.offset - len(self._diverted)
        self._reader.skip()
        self._diverted.clear()
        return self._reader.offset - before

    async def change_setting(self, name: str, value: Any) -> bool:
        try:
            if (name == "baud_rate" and value not in BAUD_RATES) or value == 1.5:
                raise Unsupported("the hub does not support that value")
            change = functools.partial(self._shared.borrowed.change, self.connection, name, value)
            is_in_force = value == vars(self.port.settings)[name]
            await (change() if is_in_force else self.in_turn(change))
        except HubError as error:
            self.notes.add("refused", f"{name} change", str(error))
            return False
        return True

    async def in_turn(self, action: Action) -> None:
        async with (self._action_job or self.connection.job(is_export=True)).turn("write"):
            await action()

    def _new_job(self, kind: Kind) -> WriteJob:
        job = self.connection.job(kind, self._export.pacing, is_export=True)
        if self._preparation:
            self._early_jobs.append(job)
        return job

    def _may_overhear(self, others: list[WriterTurn]) -> bool:
        """False while a new client may yet show that it is a program."""
        if INTRODUCTION_S in self._introductions:
            return False
        is_silent = not (self._last_sent_at or self.discards_unread)
        if is_silent and any(turn.sent.is_binary for turn in others):
            if self._introductions:
                return False
            self._has_watched_bus = True
        return True

    def _without(self, turns: list[WriterTurn], received: Chunk) -> bytes:
        data, offset, kept = received.data, received.offset, b""
        for turn in turns:
            start = max(turn.start - offset, 0)
            end = len(data) if turn.end is None else min(turn.end - offset, len(data))
            if start < end:
                self.notes.add("withheld", "byte", "they answer another request", end - start)
                data, offset, kept = data[end:], offset + end, kept + data[:start]
        return kept + data

    def _end_introduction(self, *which: float) -> None:
        for seconds in which:
            self._introductions.pop(seconds).cancel()
        self.pass_on()

    def _on_received(self) -> None:
        if not self._task.done():
            self.pass_on()

    def _queue_changed(self, *, at_once: bool = False) -> None:
        has_room = self._queued_bytes < MAX_QUEUED_BYTES and len(self._queue) < MAX_QUEUED_ITEMS
        if has_room != self._is_reading:
            self._is_reading = has_room
            self.set_reading(has_room)
        if self._work:
            self._work.wake(at_once=at_once)

    async def _serve(self) -> None:
        if self._preparation:
            await self._preparation()
            self._preparation = None
            while self._early_jobs:  # A reset may have taken the port off the USB.
                self._early_jobs.pop().begin_again()
        while self._queue or not self._has_finished:
            if not self._queue:
                self._work = Wakeup(loop=self._loop)
                await self._work
            elif isinstance(first := self._queue[0], _Unsent):
                await self._write_some(first)
            else:
                self._queue.popleft()
                await first()
            if not self._is_reading:
                self._queue_changed()

    async def _write_some(self, unsent: _Unsent) -> None:
        job = unsent.job
        outgoing = await job.next_part(unsent.data)
        del unsent.data[: len(outgoing.data)]
        self._queued_bytes -= len(outgoing.data)
        if not unsent.data:
            self._queue.popleft()
        try:
            if job.kind == "keys":
                await job.write(outgoing)
            else:
                await self._write_in_turn(outgoing, unsent)
        except HubError as error:
            if count := self._drop_unsent(outgoing, self.port.outage or str(error)):
                self._shared.write_failed(self, count, error)
            if not self._is_reading:  # More of the same upload is waiting to be read.
                self.cut_off("some of its bytes were dropped, and the rest would follow a hole")
        except asyncio.CancelledError:
            self._drop_unsent(outgoing, "the export ended")
            raise

    async def _write_in_turn(self, outgoing: Outgoing, part_of: _Unsent) -> None:
        job, turns = part_of.job, self.port.turns
        # Never disown two answers in a row, or a stream of unanswered frames would fall behind.
        is_frame = job.kind == "request" and job.input(outgoing.data).is_binary
        self._awaiting_turn = part_of if is_frame and not turns.is_disowned else None
        try:
            async with job.turn("write", TURN_WAIT_S, data=outgoing.data):
                self._awaiting_turn = None
                await job.write(outgoing)
                if part_of.is_given_up:
                    turns.disown(self.connection)
        finally:
            self._awaiting_turn = None

    def _drop_unsent(self, failed: Outgoing | None, cause: str) -> int:
        """What is queued goes too: it would arrive late, and after a hole. Returns how much."""
        count = self._queued_bytes
        if failed and failed.written is not None:
            count += len(failed.data) - failed.written
        self._queue = deque(item for item in self._queue if not isinstance(item, _Unsent))
        self._queued_bytes = 0
        if count:
            self.notes.add("dropped", "byte", cause, count)
        return count

    def _leave(self, _: object) -> None:
        self.port.followers.remove(self._on_received)
        for timer in self._introductions.values():
            timer.cancel()
        self.hang_up()
        self._drop_unsent(None, "the export ended")
        self.notes.flush()
        self.port.note("detached", "detached", self._name)
        self._shared.detach(self)
        self._leaving = asyncio.create_task(self._close())

    async def _close(self) -> None:
        await self._shared.disconnect(self.connection)
        self._export.clients.discard(self)
        self._gone.set()
