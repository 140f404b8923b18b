"""The steps that macro packs and DUT profiles compile to, and the limits checked before a run."""

from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec

from serial_hub.errors import Invalid
from serial_hub.hub.reader import Goal
from serial_hub.text.lines import shown

MAX_RUN_MS = 600_000
MAX_STEPS = 50_000
MAX_NESTING = 4
MAX_SENT_BYTES = 4 * 1024 * 1024
_WHITE_SPACE = b" \t\n\f\r"


class Label(msgspec.Struct, frozen=True):
    """A step's name and place in the user's file, for results and errors."""

    kind: str
    place: str
    mark: str | None = None
    baseline: bool = False


class Step(msgspec.Struct, frozen=True):
    label: Label


class Send(Step, frozen=True):
    data: bytes | None
    """None is the last frame again."""
    earlier: Literal["new", "old", "dropped"] = "new"
    """Bytes that arrived before it: new ones may answer a wait, old ones are only reported, and
    dropped ones are left out.
    """
    is_frame: bool = False


class Pause(Step, frozen=True):
    ms: int


class Expect(Step, frozen=True):
    data: bytes
    timeout_ms: int
    goal: Goal
    """With `idle_ms`, all up to the silence must equal `data`."""
    trim: bool

    def equals(self, got: bytes, charset: str) -> bool:
        trimmed, forms = _WHITE_SPACE if self.trim else b"", [got]
        if self.goal.ignore_ansi:
            text = shown(got.decode(charset, "surrogateescape"))
            forms.append(text.encode(charset, "surrogateescape"))
        return any(form.strip(trimmed) == self.data.strip(trimmed) for form in forms)


class Resending(Step, frozen=True):
    timeout_ms: int
    resend_ms: int


class AwaitEcho(Resending, frozen=True):
    """Wait for the last frame to come back."""


class AwaitResult(Resending, frozen=True):
    """Send the last frame again, and wait for one new frame."""


class AwaitFrames(Step, frozen=True):
    count: int
    timeout_ms: int


class AwaitExtra(Step, frozen=True):
    data: bytes
    timeout_ms: int


class Poll(Step, frozen=True):
    probe: bytes
    is_frame: bool
    interval_ms: int
    timeout_ms: int
    match: bytes | None
    match_raw: bool
    count: int | None
    two_phase: bool
    only_new: bool


class Signals(Step, frozen=True):
    dtr: bool | None = None
    rts: bool | None = None
    breaking: bool | None = None
    hold_ms: int | None = None

    @property
    def moves_lines(self) -> bool:
        return self.dtr is not None or self.rts is not None


class Forget(Step, frozen=True):
    """Discard all that has arrived."""


class Repeat(Step, frozen=True):
    times: int
    steps: tuple[Step, ...]
    stop_on_failure: bool
    record_each: bool


def walk(steps: Sequence[Step], times: int = 1) -> Iterator[tuple[Step, int]]:
    """Every step in order, with how often it runs."""
    for step in steps:
        yield step, times
        if isinstance(step, Repeat):
            yield from walk(step.steps, times * step.times)


def step_count(steps: Sequence[Step]) -> int:
    return sum(times for _, times in walk(steps))


def check_limits(subject: str, steps: Sequence[Step], budget_ms: int = MAX_RUN_MS) -> None:
    sent = pauses_ms = 0
    for step, times in walk(steps):
        match step:
            case Send(data=bytes(data)) | Poll(probe=data):
                sent += times * len(data)
            case Pause(ms=ms) | Signals(hold_ms=int(ms)):
                pauses_ms += times * ms
    check_size(subject, step_count(steps), MAX_STEPS, "steps")
    check_size(subject, sent, MAX_SENT_BYTES, "bytes to send")
    check_size(subject, pauses_ms, budget_ms, "ms of pauses")


def check_size(subject: str, amount: int, limit: int, unit: str) -> None:
    if amount > limit:
        raise Invalid(
            f"{subject} has {amount} {unit}, and the limit for this run is {limit}; "
            "nothing was sent, so split it into several runs"
        )
