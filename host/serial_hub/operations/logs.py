"""The operations that search, measure and clear logs."""

import builtins
import contextlib
import re
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from serial_hub.logs.records import Direction, Entry
from serial_hub.operations.base import (
    MAX_RESULT_BYTES,
    AnyCase,
    Fields,
    FilePath,
    Json,
    Operation,
    Paged,
    Record,
    Rule,
)
from serial_hub.operations.exchange import Regex
from serial_hub.pieces import now_ms
from serial_hub.text.payload import MAX_PAYLOAD_BYTES

MAX_FOUND_BYTES = 64 * 1024 * 1024
"""The limit on one query's JSON, which the hub holds in memory."""

_AGE_UNITS_MS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000, "w": 604_800_000}
_AGE_PART = r"(\d+(?:\.\d+)?) ?(ms|s|m|h|d|w)(?:in)? ?"
# As milliseconds this is 1973, and as seconds the year 5138.
_SMALLEST_EPOCH_MS = 10**11


def span_ms(text: str) -> int | None:
    """The length of such as 90s or 1h30m; None for other text."""
    if len(text) >= 64 or not re.fullmatch(f"({_AGE_PART})+", text.lower()):
        return None
    from serial_hub.files.numbers import require_unambiguous  # It imports pydantic.

    require_unambiguous(text)
    if re.search("M(?![A-Za-z])", text):
        raise ValueError("has M, which may mean months or minutes; write 30d or 1m")
    parts = re.findall(_AGE_PART, text.lower())
    return round(sum(float(count) * _AGE_UNITS_MS[unit] for count, unit in parts))


def epoch_ms(value: object) -> int:
    if isinstance(value, timedelta):
        return now_ms() - round(value.total_seconds() * 1000)
    if isinstance(value, datetime):
        return round(value.timestamp() * 1000)
    text = str(value).strip()
    if re.fullmatch(r"\d{1,18}(\.\d*)?", text):
        if 10**9 <= float(text) < _SMALLEST_EPOCH_MS:
            raise ValueError("looks like epoch seconds; multiply it by 1000")
        if 0 < float(text) < 10**9:
            raise ValueError("looks like an age with no unit; write it like 90s, 10m or 2h")
        return int(float(text))
    if (age_ms := span_ms(text)) is not None:
        return now_ms() - age_ms
    with contextlib.suppress(ValueError, OverflowError, OSError):
        return round(datetime.fromisoformat(text.upper()).timestamp() * 1000)
    raise ValueError("should be epoch ms, ISO 8601, or an age such as 90s, 10m or 2h")


def moment_to_send(ms: int | None) -> int | str | None:
    """In a form that `epoch_ms` cannot take for a mistyped number."""
    if ms is None or ms >= _SMALLEST_EPOCH_MS:
        return ms
    return datetime.fromtimestamp(max(ms, 0) / 1000, UTC).isoformat()


Moment = Annotated[int, Rule(parse=epoch_ms)]
AnyMoment = Annotated[int | str | datetime | timedelta, Rule(parse=epoch_ms)]


class OfLog(Fields, kw_only=False):
    connection_id: Annotated[
        FilePath | None, Rule("An id or a source, open or not. Default: all", sent_as=str)
    ] = None


class LogEntry(Entry):
    context: bool = False
    """It is shown only because it is near a hit."""
    raw: str | None = None
    """`line` with its escape sequences, if it has any."""
    clipped: bool = False
    """`line` and `hex` were cut short to fit max_bytes."""

    @property
    def data(self) -> builtins.bytes:
        return builtins.bytes.fromhex(self.hex)


class LineGroup(Record):
    template: str
    count: int
    first: str
    last: str
    example: str
    seq: int
    """Of the example."""
    dir: Direction = "rx"
    conn: str | None = None
    """Where several logs were searched."""


class Found(Record):
    count: int
    entries: list[LogEntry] = []
    lines: list[str] = []
    groups: list[LineGroup] = []
    omitted: int = 0
    """How many groups are left for later pages."""
    truncated: bool = False
    next_cursor: str | None = None
    earliest_seq: int | None = None
    retention: Json = {}
    incomplete: str | None = None
    warnings: list[str] = []


class LogQuery(OfLog, Operation[Found]):
    """Search the durable log of all that was received (one entry a line), sent or noted, also from
    closed ports and earlier runs. order=desc gives the newest first. Start with group for an
    overview, and pass brief to read lines.
    """

    dir: Annotated[Direction, AnyCase] | None = None
    seq_from: int | None = None
    seq_to: int | None = None
    time_from: Annotated[AnyMoment | None, Rule("Epoch ms, ISO 8601, or an age such as 10m")] = None
    time_to: AnyMoment | None = None
    contains: Annotated[str | None, Rule("Literal text, in exact case", max_length=4096)] = None
    regex: Annotated[
        Regex | None, Rule("Such as (?i)panic|assert, which ignores case", sent_as=str)
    ] = None
    limit: Annotated[int, Rule(ge=1)] = 100
    order: Annotated[Literal["asc", "desc"], AnyCase] = "asc"
    cursor: Annotated[str | None, Rule("next_cursor, with the same other arguments")] = None
    context: Annotated[int, Rule("Entries to show around each hit", ge=0, le=100)] = 0
    group: Annotated[bool, Rule("Fold lines that differ only in numbers and ids")] = False
    count: Annotated[bool, Rule("Only count")] = False
    brief: Annotated[bool, Rule("Lines of text instead of entries: a third of the size")] = False
    include_hex: bool | None = None
    max_bytes: Annotated[int, Rule(ge=2048, le=MAX_PAYLOAD_BYTES)] = MAX_RESULT_BYTES

    unbounded: ClassVar[Json] = {"max_bytes": MAX_FOUND_BYTES}

    def require_consistent(self) -> None:
        if self.context and (self.group or self.count):
            raise ValueError("context goes with neither group nor count; leave one out")

    @classmethod
    def from_python(cls, given: Json) -> Json:
        limit = sys.maxsize if given.get("limit") is None else given["limit"]
        return given | {"limit": limit} | ({} if given.get("brief") else {"include_hex": True})


class SourceStats(Record):
    source: str
    dir: Path
    open: bool
    entries: int
    earliest_seq: int | None
    evicted_lines: int
    partitions: int
    disk_bytes: int
    archive_bytes: int
    retain_bytes: int
    stream_bytes: int
    latest_seq: int | None = None
    time_range: dict[str, int] | None = None
    retained_ms: int | None = None
    estimated_retention_ms: int | None = None
    bridge: Json | None = None
    error: str | None = None


class Stats(Record):
    log_dir: Path
    total: int
    disk_bytes: int
    retain_bytes: int
    sources: list[SourceStats]


class LogStats(Paged, OfLog, Operation[Stats]):
    """Size, time range, eviction and expected retention of logs, and of a bridge's own copy."""


class Cleared(Record):
    sources: list[str]
    cleared: int
    bridge_bytes: int = 0
    omitted: int = 0
    warnings: list[str] = []


class LogClear(OfLog, Operation[Cleared]):
    """Delete a log for good, and a bridge's own copy of it. seq and offset carry on."""

    confirm: Annotated[bool, Rule("Required to clear every log")] = False
