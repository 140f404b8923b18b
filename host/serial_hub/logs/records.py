"""What a port hands to its log, and the entries that the log makes of it."""

import io
from itertools import accumulate, chain, count, repeat, starmap
from typing import Any, Literal, NamedTuple

import msgspec

Direction = Literal["rx", "tx", "event"]
MARKS = {"rx": "<", "tx": ">", "event": "#"}
"""The sign that a listing prints for each direction."""

RESERVATION_EVENTS = ("reserved", "extended", "released", "released_by_force", "expired")
"""The only events that are also logged while a port is closed."""


class Entry(msgspec.Struct, omit_defaults=True, gc=False):
    """One line of a partition. `offset` is a place in the received stream, whatever `dir` is."""

    seq: int
    ts: int
    conn: str
    dir: Direction
    offset: int
    line: str
    hex: str
    bytes: int
    by: str | None = None
    event: str | None = None
    missing: int | None = None
    reason: str | None = None
    cut: Literal["before", "after", "both"] | None = None
    redacted: bool = False
    ts_estimated: bool = False

    @property
    def end(self) -> int:
        return self.offset + (self.bytes if self.dir == "rx" else self.missing or 0)


class WholeLines(msgspec.Struct, gc=False):
    """A run of received entries that are neither cut, redacted nor of estimated time.

    It saves building an object for each.
    """

    seq: int
    offset: int
    source: str
    charset: str
    data: bytes
    sizes: list[int]
    times: list[tuple[int, int]]
    """Each time, with the number of consecutive lines that have it."""

    @property
    def next_seq(self) -> int:
        return self.seq + len(self.sizes)

    @property
    def end(self) -> int:
        return self.offset + len(self.data)

    def entries(self) -> list[Entry]:
        lines = io.BytesIO(self.data).readlines()
        texts = map(bytes.decode, lines, repeat(self.charset), repeat("replace"))
        entries = map(
            Entry,
            count(self.seq),
            chain.from_iterable(starmap(repeat, self.times)),
            repeat(self.source),
            repeat("rx"),
            accumulate(self.sizes, initial=self.offset),
            map(str.rstrip, texts, repeat("\r\n")),
            map(bytes.hex, lines),
            self.sizes,
        )
        return list(entries)


class Received(msgspec.Struct, gc=False):
    offset: int
    data: bytes
    ts: int
    redacted: bool = False
    ts_estimated: bool = False


class Sent(msgspec.Struct):
    offset: int
    data: bytes
    ts: int
    by: str
    redacted: bool = False


class Event(msgspec.Struct):
    offset: int
    kind: str
    text: str
    ts: int
    by: str | None = None
    missing: int | None = None
    reason: str | None = None
    ts_estimated: bool = False


class Bookmark(msgspec.Struct):
    """What a link needs in order to resume, stored in step with the entries around it."""

    fields: dict[str, Any]


TimelineRecord = Received | Sent | Event
Record = Received | Sent | Event | Bookmark


class Charset(msgspec.Struct):
    """The records after it are from an opening with this character set."""

    name: str


def end_of(record: Received | Sent | Event) -> int:
    """The stream's offset after it."""
    if isinstance(record, Sent):
        return record.offset
    return record.offset + (
        len(record.data) if isinstance(record, Received) else record.missing or 0
    )


def gap_event(offset: int, size: int | None, reason: str, ts: int) -> Event:
    amount = "an unknown number of" if size is None else size
    return Event(offset, "gap", f"{amount} bytes missing: {reason}", ts, None, size, reason)


LAST_MARK = 2**53 - 1


class Position(NamedTuple):
    """A place in a port's timeline. It is the same in memory and in the log, and in any hub."""

    offset: int
    mark: int = 0
    """Identifies the last write or event passed at that offset: its time in µs, or one more than
    the mark before it if that is greater.
    """

    @property
    def is_at_a_mark(self) -> bool:
        return 0 < self.mark < LAST_MARK

    def after(self, record: TimelineRecord) -> "Position":
        if (end := end_of(record)) > record.offset:
            return Position(end)
        return Position(end, max(record.ts * 1000, self.mark + 1 if self.offset == end else 1))
