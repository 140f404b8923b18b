"""The operation that tells what happened to a device."""

from typing import Annotated

from serial_hub.operations.base import Fields, FilePath, Json, Operation, Record, Rule, absolute
from serial_hub.operations.logs import AnyMoment


class Frame(Record):
    address: str | None = None
    function: str | None = None
    file: str | None = None
    line: int | None = None
    inlined: bool = False
    """The compiler inlined this function into that of the next frame."""

    def __str__(self) -> str:
        place = self.file and f"at {self.file}{f':{self.line}' if self.line else ''}"
        parts = self.address, self.function, place, "(inlined)" * self.inlined
        return " ".join(filter(None, parts))


class Crash(Record, kw_only=True):
    """The crashes that share a cause and a place. Where they differ, fields describe the last."""

    source: str | None = None
    """Only where several logs were asked about."""
    kind: str
    cause: str
    place: str | None = None
    count: int
    first: str
    last: str
    uptime_ms: int | None = None
    first_seq: int | None = None
    """Where the first starts, if there are several."""
    seq_from: int
    seq_to: int
    evicted: bool = False
    frames: list[Frame]
    more_frames: int = 0
    note: str | None = None
    text: str | None = None

    @property
    def title(self) -> str:
        place = f" at {self.place}" if self.place else ""
        return f"{self.kind}{f' ({self.cause})' if self.cause else ''}{place}"

    def details(self) -> list[str]:
        """The frames, and what there is to say about them."""
        return [*map(str, self.frames), *filter(None, [self.note])]


class Happened(Record):
    boots: int
    reset_reasons: dict[str, int]
    crashes: list[Crash]
    last_boot: str | None = None
    omitted: int = 0
    warnings: list[str] = []


class _OfLog(Fields, kw_only=False):
    connection_id: Annotated[FilePath | None, Rule(sent_as=str)] = None


class Incidents(_OfLog, Operation[Happened]):
    """List a log's boots and crashes, with source lines given elf. Range as in log_query."""

    time_from: AnyMoment | None = None
    time_to: AnyMoment | None = None
    seq_from: int | None = None
    seq_to: int | None = None
    elf: Annotated[FilePath | None, Rule(sent_as=str)] = None
    include_text: bool | None = None

    @classmethod
    def from_python(cls, given: Json) -> Json:
        return given | ({"elf": absolute(given["elf"])} if given.get("elf") else {})
