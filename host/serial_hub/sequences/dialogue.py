"""Perform each kind of step: what it sends, and what it accepts as the answer."""

import asyncio
import math
from collections.abc import Callable
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from serial_hub.hub.reader import Goal
from serial_hub.incidents.incident import named
from serial_hub.incidents.scanning import StreamScanner
from serial_hub.logs.records import Received, end_of
from serial_hub.pieces import Chunk
from serial_hub.sequences import steps
from serial_hub.sequences.line import DeviceLine
from serial_hub.sequences.outcome import Outcome, Record

# Frames are found a byte at a time, and other ports must not wait long for that.
_SORT_BYTES = 8192
_RECORDED_BYTES = 1024

T = TypeVar("T")


class Dialogue:
    def __init__(self, line: DeviceLine, outcome: Outcome) -> None:
        self._line = line
        self._outcome = outcome
        self._inbox = outcome.inbox
        self._last_frame = b""
        self._new_from = 0
        """Frames before this offset have been used, so no later wait takes them."""
        self._request_at: int | None = None
        """Where the reply to the last send starts, until a step looks for that reply."""
        self._spent_ms = 0
        """How much of the step's time-out went on finding that reply."""

    async def perform(self, step: steps.Step, record: Record) -> None:
        """Fills in `record`, also if the step is cut short."""
        passed_over = ""
        if isinstance(step, steps.Expect | steps.AwaitExtra):
            began = self._line.now()
            passed_over = await self._seek_reply(step)
            self._spent_ms = round(self._line.now() - began)
        if not isinstance(step, steps.Pause):
            self._request_at = None
        await self._perform(step, record)
        record.message = "; ".join(filter(None, [record.message, passed_over]))

    async def _seek_reply(self, step: steps.Expect | steps.AwaitExtra) -> str:
        """Skip frames that cannot be the reply. Returns a note on them for the step's record."""
        if self._request_at is None:
            return ""
        if (older := self._request_at - self._line.position) > 0:
            await self._receive(0, older)
        frames = await self._line.seek_reply(step.data, step.timeout_ms)
        remarks = [
            f"passed over {frame.data[:32].hex()}, as {frame.unmatched}"
            for frame in frames
            if frame.unmatched and frame.end <= self._line.position
        ]
        doubts = [f"of the reply: {f.details['doubt']}" for f in frames if "doubt" in f.details]
        return "; ".join(remarks[:3] + doubts)

    async def _perform(self, step: steps.Step, record: Record) -> None:
        match step:
            case steps.Send():
                barrier = await self._send(record, step.data, step.is_frame)
                is_lone_request = step.earlier != "new" and not step.is_frame
                self._request_at = barrier if is_lone_request else None
                if step.earlier == "dropped":
                    self._line.skip(barrier)
                if step.earlier != "new":
                    self._new_from = barrier
            case steps.Pause():
                await self._line.pause(step.ms)
            case steps.Signals():
                await self._line.signal(step)
            case steps.Forget():
                self._line.skip()
                self._inbox.clear()
            case steps.Expect():
                await self._expect(step, record)
            case _:
                start = self._line.position
                try:
                    await self._await_dut(step, record)
                finally:
                    record.received = self._inbox.raw_from(start)[-_RECORDED_BYTES:]

    async def catch_up(self) -> None:
        """Put all that has arrived into the inbox."""
        while await self._receive(0) == _SORT_BYTES:
            pass

    async def _expect(self, step: steps.Expect, record: Record) -> None:
        record.expected, began, heard = step.data, self._line.now(), list[Received]()
        goal = replace(step.goal, timeout_ms=max(step.timeout_ms - self._spent_ms, 0) or None)
        try:
            matched = await self._line.listen(goal, heard)
        finally:
            got = record.received = b"".join(piece.data for piece in heard)
        if (
            step.equals(got, self._line.charset)
            if goal.idle_ms
            else matched or (got and goal.min_bytes)
        ):
            return
        verb = "equal" if goal.idle_ms else "match" if goal.regex else "contain"
        if not got:
            record.fail("failed", f"nothing arrived within {step.timeout_ms} ms")
        elif len(got) == goal.max_bytes:
            record.fail("failed", f"the first {len(got)} bytes (max_bytes) do not {verb} the data")
        else:
            waited_ms = round(self._line.now() - began)
            seen = self._meanwhile(got)
            record.fail("failed", f"what arrived in {waited_ms} ms does not {verb} the data{seen}")

    async def _await_dut(self, step: steps.Step, record: Record) -> None:
        began, start = self._line.now(), self._line.position
        match step:
            case steps.AwaitEcho():
                record.expected, wanted = self._last_frame, "the echo"
                claim = partial(self._inbox.claim_echo, self._last_frame, self._new_from)
                echo = await self._resend_until(claim, step, began, record)
                is_met, self._new_from = bool(echo), end_of(echo) if echo else self._new_from
            case steps.AwaitResult():
                wanted = "a result frame"
                self._new_from = await self._send(record, None, is_frame=True)
                is_met = await self._resend_until(lambda: self._claim(1), step, began, record)
            case steps.AwaitFrames():
                is_met = await self._wait(lambda: self._claim(step.count), step.timeout_ms)
                wanted = "a frame" if step.count == 1 else f"all {step.count} frames"
            case steps.AwaitExtra():
                record.expected, wanted = step.data, "the bytes"
                is_met = await self._wait(
                    lambda: self._inbox.claim_extra(step.data), step.timeout_ms - self._spent_ms
                )
            case _:
                assert isinstance(step, steps.Poll)
                is_met, wanted = await self._poll(step, record), "a match"
        if not is_met:
            seen = self._meanwhile(self._inbox.raw_from(start))
            record.fail("timeout", f"{wanted} did not arrive within {step.timeout_ms} ms{seen}")

    async def _resend_until(
        self, find: Callable[[], T], step: steps.Resending, began: float, record: Record
    ) -> T:
        """Wait as `_wait` does, and send the last frame again every `resend_ms`."""
        ends_at = began + step.timeout_ms
        while True:
            found = await self._wait(find, min(step.resend_ms, ends_at - self._line.now()))
            if found or self._line.now() >= ends_at:
                return found
            await self._send(record, None, is_frame=True)

    async def _poll(self, step: steps.Poll, record: Record) -> bool:
        record.expected, record.attempts = step.match, 0
        ends_at, start = self._line.now() + step.timeout_ms, 0
        while True:
            next_at = min(self._line.now() + step.interval_ms, ends_at)
            barrier = await self._send(record, step.probe, step.is_frame)
            record.attempts += 1
            if step.only_new and record.attempts == 1:
                start = barrier
            if (ts := await self._await_match(step, record, start, barrier, next_at)) is not None:
                self._new_from = self._line.position
                if (baseline_ms := self._outcome.baseline_ms) is not None:
                    self._outcome.recovery_ms = max(ts - self._outcome.started_at - baseline_ms, 0)
                return True
            if self._line.now() >= ends_at:
                return False

    async def _await_match(
        self, step: steps.Poll, record: Record, start: int, barrier: int, until: float
    ) -> int | None:
        """When a poll's match arrived, if it does before the next probe."""

        def matched_at() -> int | None:
            frames = self._inbox.frames_from(start)
            if step.count and len(frames) >= step.count:
                return frames[step.count - 1].ts
            if step.match and step.match_raw:
                return self._inbox.last_ts if step.match in self._inbox.raw_from(start) else None
            return next((f.ts for f in frames if step.match and step.match in f.data), None)

        if step.two_phase and self._last_frame:
            # A chip may drop what arrives while it echoes, so the echo gets a moment.
            half_ms = (until - self._line.now()) / 2
            await self._wait(lambda: self._inbox.frames_from(barrier), half_ms)
            if matched_at() is None:
                await self._send(record, None, is_frame=True)
        return await self._wait(matched_at, until - self._line.now())

    def _claim(self, count: int) -> bool:
        frames = self._inbox.frames_from(self._new_from)
        if 0 < count <= len(frames):
            self._new_from = end_of(frames[count - 1])
        return count <= len(frames)

    async def _send(self, record: Record, data: bytes | None, is_frame: bool) -> int:
        data = self._last_frame if data is None else data
        barrier = await self._line.send(data)
        record.sent.append(data)
        self._outcome.sent.append(data)
        if is_frame:
            self._last_frame = data
            self._outcome.frames_sent.append(data)
        return barrier

    async def _wait(self, find: Callable[[], T], timeout_ms: float) -> T:
        """The first true value of `find`, or its value when the time is up."""
        ends_at = self._line.now() + timeout_ms
        while not (found := find()):
            if (left_ms := math.ceil(ends_at - self._line.now())) <= 0:
                await self.catch_up()
                return find()
            await self._receive(left_ms)
        return found

    async def _receive(self, timeout_ms: int, max_bytes: int = _SORT_BYTES) -> int:
        heard: list[Received] = []
        goal = Goal(timeout_ms or None, max_bytes=max_bytes, min_bytes=1)
        await asyncio.sleep(0)
        try:
            await self._line.listen(goal, heard)
        finally:
            for piece in heard:
                self._inbox.add(piece)
        if heard and self._outcome.first_rx_ms is None:
            self._outcome.first_rx_ms = max(heard[0].ts - self._outcome.started_at, 0)
        return sum(len(piece.data) for piece in heard)

    def _meanwhile(self, received: bytes) -> str:
        """The crash or the boot that may explain why a step timed out."""
        scanner = StreamScanner(self._line.incident_rules, self._line.charset)
        scanner.add(Chunk(0, received[-_SORT_BYTES:]))
        return "".join(f"; meanwhile: {name}" for name in named(scanner.incidents)[:1])
