"""The record of a run and of each of its steps."""

from dataclasses import dataclass, field
from typing import Literal

from serial_hub.sequences.inbox import Inbox
from serial_hub.sequences.steps import Label

Status = Literal["ok", "failed", "timeout", "error"]


@dataclass(slots=True)
class Record:
    """One step. Times count from the start of the run."""

    label: Label
    at_ms: int
    elapsed_ms: int = 0
    status: Status = "ok"
    message: str = ""
    sent: list[bytes] = field(default_factory=list)
    expected: bytes | None = None
    received: bytes = b""
    attempts: int | None = None
    completed: int | None = None

    def fail(self, status: Status, message: str) -> None:
        self.status, self.message = status, message


@dataclass
class Outcome:
    started_at: int
    start_offset: int
    inbox: Inbox
    charset: str
    end_offset: int = 0
    elapsed_ms: int = 0
    records: list[Record] = field(default_factory=list)
    sent: list[bytes] = field(default_factory=list)
    frames_sent: list[bytes] = field(default_factory=list)
    first_rx_ms: int | None = None
    baseline_ms: int | None = None
    recovery_ms: int | None = None
    stopped: Literal["budget", "aborted"] | None = None
    error: str | None = None
    """Why the line failed. The run then says nothing about the device."""

    @property
    def failures(self) -> list[Record]:
        return [record for record in self.records if record.status != "ok"]

    @property
    def succeeded(self) -> bool:
        return not (self.error or self.stopped or self.failures)
