"""Run steps on a line, and keep a record of each. Control lines are restored whatever happens."""

import asyncio
from collections.abc import Callable, Sequence

from serial_hub.errors import HubError
from serial_hub.sequences.dialogue import Dialogue
from serial_hub.sequences.inbox import FrameFormat, Inbox
from serial_hub.sequences.line import DeviceLine
from serial_hub.sequences.outcome import Outcome, Record
from serial_hub.sequences.steps import MAX_RUN_MS, Label, Repeat, Step


async def run(
    plan: Sequence[Step],
    line: DeviceLine,
    frame_format: FrameFormat | None = None,
    *,
    budget_ms: float = MAX_RUN_MS,
    stop_on_failure: bool = True,
    on_step: Callable[[Label], None] = lambda label: None,
) -> Outcome:
    """With a `frame_format`, the run starts at the live end and sorts what arrives into frames."""
    if frame_format:
        line.skip()
    outcome = Outcome(round(line.now()), line.position, Inbox(frame_format), line.charset)
    runner = _Runner(line, outcome, on_step)
    try:
        async with asyncio.timeout(budget_ms / 1000):
            if not await runner.run(plan, stop_on_failure, quiet=False) and stop_on_failure:
                outcome.stopped = "aborted"
            if frame_format:
                await runner.dialogue.catch_up()
    except TimeoutError:
        outcome.stopped = "budget"
    except HubError as error:
        outcome.stopped, outcome.error = "aborted", str(error)
    finally:
        outcome.elapsed_ms, outcome.end_offset = runner.elapsed_ms(), line.position
        try:
            await line.restore()
        except HubError as error:
            outcome.error = f"{outcome.error}. {error}" if outcome.error else str(error)
    return outcome


class _Runner:
    def __init__(
        self, line: DeviceLine, outcome: Outcome, on_step: Callable[[Label], None]
    ) -> None:
        self.dialogue = Dialogue(line, outcome)
        self._line = line
        self._outcome = outcome
        self._on_step = on_step

    def elapsed_ms(self) -> int:
        return round(self._line.now()) - self._outcome.started_at

    async def run(self, plan: Sequence[Step], stop_on_failure: bool, *, quiet: bool) -> bool:
        """Whether every step succeeded. `quiet` keeps a record only of those that did not."""
        records, succeeded = self._outcome.records, True
        for step in plan:
            record = Record(step.label, self.elapsed_ms())
            records.append(record)
            await self._perform(step, record, quiet)
            if record.status != "ok":
                succeeded = False
                if stop_on_failure:
                    break
            elif quiet:
                records.pop()
        return succeeded

    async def _perform(self, step: Step, record: Record, quiet: bool) -> None:
        if step.label.baseline:
            self._outcome.baseline_ms = record.at_ms
        self._on_step(step.label)
        try:
            await asyncio.sleep(0)  # Let other ports run, even if the device answers at once.
            if isinstance(step, Repeat):
                await self._repeat(step, record, quiet or not step.record_each)
            else:
                await self.dialogue.perform(step, record)
            self._line.check(timed_out=record.status != "ok")
        except HubError as error:
            record.fail("error", str(error))
            raise
        except asyncio.CancelledError:
            # The record is read only if the budget ran out; a cancelled call has no result.
            record.fail("timeout", "the run used up its time")
            raise
        finally:
            record.elapsed_ms = self.elapsed_ms() - record.at_ms

    async def _repeat(self, step: Repeat, record: Record, quiet: bool) -> None:
        record.attempts = record.completed = 0
        while record.attempts < step.times:
            record.attempts += 1
            if await self.run(step.steps, step.stop_on_failure, quiet=quiet):
                record.completed += 1
            elif step.stop_on_failure:
                break
        if record.completed < step.times:
            record.fail("failed", f"only {record.completed} of {step.times} rounds succeeded")
