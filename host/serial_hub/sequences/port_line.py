"""A connection as the engine's line: leased, watched for lost bytes, and left as it was found."""

import asyncio
import contextlib
import dataclasses
import math
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from serial_hub.errors import Conflict, Disconnected, HubError, Unsupported
from serial_hub.framing.at import At
from serial_hub.framing.base import Frame, Framer, Options
from serial_hub.framing.exchange import GRACE_MS, Exchange
from serial_hub.framing.modbus import ModbusRtu
from serial_hub.hub.cancellation import uncancelled
from serial_hub.hub.connection import Connection
from serial_hub.hub.hub import Hub
from serial_hub.hub.reader import Goal
from serial_hub.hub.write_job import WriteJob
from serial_hub.incidents.rules import Rules
from serial_hub.links.base import Levels, LineStep, Outgoing
from serial_hub.logs.records import Event, Received, gap_event
from serial_hub.pieces import Chunk, Piece, now_ms
from serial_hub.sequences.line import DeviceLine
from serial_hub.sequences.steps import MAX_RUN_MS, Signals, Step, walk

# Decoding is slow, and other ports must not wait long for it.
_JUDGE_BYTES = 4096


@contextlib.asynccontextmanager
async def leased(
    hub: Hub,
    connection: Connection,
    purpose: str,
    steps: Sequence[Step],
    settings: Mapping[str, Any] | None = None,
) -> AsyncIterator["PortLine"]:
    """Hold the port's lease, at these line settings. Any refusal comes before a byte is sent."""
    port = connection.port
    async with connection.exclusive_job(purpose) as job:
        if outage := port.outage:
            raise Disconnected(f"{port.address} is reconnecting: {outage}; run it once it is back")
        signals = next((step for step, _ in walk(steps) if isinstance(step, Signals)), None)
        if signals and port.levels is None:
            raise Unsupported(
                f"{port.address} has no control lines, and {signals.label.kind} needs them; "
                "nothing was sent, so use a real adapter or sim://dut"
            )
        await _apply(hub, connection, settings or {})
        line = PortLine(hub, connection, job)
        with line.reader:
            yield line
        connection.consume(line.reader)


async def _apply(hub: Hub, connection: Connection, settings: Mapping[str, Any]) -> None:
    port = connection.port
    wanted = dataclasses.replace(port.settings, **settings)
    if wanted == port.settings:
        return
    if others := hub.other_users(connection):
        raise Conflict(
            f"the profile needs {wanted}, but {port.address} is shared with "
            f"{', '.join(others)} at {port.settings}; nothing was sent, so have them close "
            "it, or call reconfigure if it may change for everyone"
        )
    await port.reconfigure(settings, connection)


class PortLine(DeviceLine):
    def __init__(self, hub: Hub, connection: Connection, job: WriteJob) -> None:
        self.reader = connection.reader()
        self.charset = connection.charset
        self._hub = hub
        self._connection = connection
        self._port = connection.port
        self._job = job
        self._began = connection.live_end
        self._loop = asyncio.get_running_loop()
        self._epoch_ms = now_ms() - self._loop.time() * 1000
        self._found_levels: Levels | None = None
        """Set while the lines may be other than they were."""
        self._held_break: asyncio.Task[None] | None = None
        self._request, self._asked_at = b"", self._began

    @property
    def incident_rules(self) -> Rules:
        return self._hub.incidents.rules

    def now(self) -> float:
        return self._epoch_ms + self._loop.time() * 1000

    @property
    def position(self) -> int:
        return self.reader.offset

    def skip(self, to: int | None = None) -> None:
        self.reader.skip(self._port.end if to is None else to)
        if self.reader.offset == self._began.offset:  # Also skip gaps from before the run.
            self.reader.position = max(self.reader.position, self._began)

    async def send(self, data: bytes) -> int:
        await self._end_break()
        self._request, self._asked_at = data, self._connection.live_end
        return await self._job.write(Outgoing(data)) if data else self._port.end

    async def listen(self, goal: Goal, heard: list[Received]) -> bool:
        def collect(piece: Piece) -> None:
            if isinstance(piece, Chunk):
                heard.extend(self.reader.timed(piece))
            else:
                raise self._loss(gap_event(piece.offset, piece.size, piece.reason, 0))

        reason = await self.reader.wait(goal, collect)
        # A reply that was cut short by the link must not be taken for a whole one.
        self.check(timed_out=reason == "disconnected" and not goal.min_bytes)
        return reason == "match"

    async def seek_reply(self, expected: bytes, timeout_ms: int) -> list[Frame]:
        request, start = self._request, self._connection.reader(self.reader.position)
        kind = next((each for each in (At, ModbusRtu) if each.is_request(request)), None)
        if kind is None:
            return []
        character_ms = 1000 * self._port.settings.seconds_on_line(1)
        framer = kind(Options(character_ms=character_ms), start.offset)
        past = await self._connection.past_writes(self._asked_at, start.offset)
        exchange = Exchange(framer, request, past)
        # An AT reply is left alone unless an earlier one is due: a script may expect any part.
        if not (exchange.unanswered if kind is At else framer.expects_reply(request)):
            return []
        framer.heard_request(request)
        with start:
            frames = await self._await_reply(framer, exchange, timeout_ms)
        for frame in frames:
            is_own_reply = frame.data == request and not framer.mismatch(request, frame)
            spells_out_echo = expected.startswith(request) and frame.data == request
            if frame.counts or (spells_out_echo and not (is_own_reply and expected == request)):
                break
            if frame.unmatched:
                start.skip(frame.end)
        self.reader.position = start.position
        return frames

    async def _await_reply(
        self, framer: Framer, exchange: Exchange, timeout_ms: int
    ) -> list[Frame]:
        frames: list[Frame] = []
        ends_at = self.now() + timeout_ms
        while (
            not any(f.counts for f in frames) and (left_ms := math.ceil(ends_at - self.now())) > 0
        ):
            heard: list[Received] = []
            wait_ms = GRACE_MS if exchange.waiting else left_ms
            if framer.pending:
                wait_ms = framer.silence_ms or wait_ms
            goal = Goal(min(wait_ms, left_ms), max_bytes=_JUDGE_BYTES, min_bytes=1)
            await self.listen(goal, heard)
            for piece in heard:
                frames += exchange.sort(framer.feed(piece.data, piece.ts))
            if not heard:
                unfinished = len(framer.pending)
                frames += exchange.sort(framer.silence())
                if len(framer.pending) == unfinished:
                    break  # The step's own match takes over, since a reply may have no known end.
            await asyncio.sleep(0)
        return frames + exchange.settle()

    async def pause(self, ms: int) -> None:
        await asyncio.sleep(ms / 1000)

    async def signal(self, step: Signals) -> None:
        port, before = self._port, self._port.levels
        assert before
        if step.moves_lines or step.breaking is not None:
            await self._end_break()
        change, undo = LineStep(step.dtr, step.rts), LineStep(before.dtr, before.rts)
        if step.moves_lines and step.hold_ms is not None and not step.breaking:
            # In one go, so that a bridge times the pulse itself.
            await self._move_lines(dataclasses.replace(change, hold_ms=step.hold_ms), undo)
            return
        if step.moves_lines:
            await self._move_lines(change)
        if step.breaking and step.hold_ms is None:
            holding = port.send_break(MAX_RUN_MS, self._connection, "BREAK held")
            self._held_break = asyncio.create_task(holding)
        elif step.breaking:
            await port.send_break(step.hold_ms or 1, self._connection)
            if step.moves_lines:
                await self._move_lines(undo)
        else:
            await self.pause(step.hold_ms or 0)

    async def restore(self) -> None:
        if self._held_break or self._found_levels:
            await uncancelled(self._restore())

    def check(self, *, timed_out: bool) -> None:
        if gap := self._connection.reader(self._began).next_gap():
            raise self._loss(gap)
        if self._job.is_interrupted or (timed_out and self._port.outage):
            raise Disconnected(
                f"{self._port.address} was cut off during the run: "
                f"{self._port.outage or 'it has restarted'}; run it again once it is back"
            )
        if self._held_break and self._held_break.done():
            self._held_break.result()

    def _loss(self, gap: Event) -> HubError:
        return Disconnected(
            f"{self._port.address} has {gap.text}, "
            "so the device cannot be judged; run it again once the link is sound"
        )

    async def _move_lines(self, *steps: LineStep) -> None:
        self._found_levels = self._found_levels or self._port.levels
        await self._port.set_lines(steps, self._connection)

    async def _end_break(self) -> None:
        if held := self._held_break:
            held.cancel()
            await asyncio.wait([held])
            self._held_break = None
            if not held.cancelled():
                held.result()

    async def _restore(self) -> None:
        try:
            await self._end_break()
        finally:
            found, self._found_levels = self._found_levels, None
            if found and not await self._port.restore_levels(found, self._connection):
                raise Disconnected(
                    f"DTR and RTS of {self._port.address} could not be restored; "
                    "they will be once it is back"
                )
