"""Find lines in logs, by what they show. Everything here blocks."""

import heapq
import itertools
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING

import msgspec

from serial_hub.logs.blocks import EVERYTHING, Wanted
from serial_hub.logs.joining import MAX_PARTS, Line, continues, is_unfinished, joined, whole
from serial_hub.logs.lines import MAX_LINE_BYTES
from serial_hub.logs.records import Direction, Entry
from serial_hub.logs.view import LogView
from serial_hub.text.lines import seeks_text, shown

if TYPE_CHECKING:  # Slow to import, and most searches have none.
    from serial_hub.text.patterns import Pattern

Place = tuple[int, float]
"""Orders the lines of a source: a `seq`, and the offset at which a line ends in that entry."""
_Searched = tuple[Line, tuple[str, str] | None]
"""A line, or a part of an overlong one with the text before and after it."""


class Query(msgspec.Struct, frozen=True):
    direction: Direction | None = None
    seq_from: int | None = None
    seq_to: int | None = None
    time_from: int | None = None
    time_to: int | None = None
    contains: str | None = None
    regex: "Pattern | None" = None
    descending: bool = False
    context: int = 0
    as_stored: bool = False
    """Give the stored entries, not lines. A search always gives lines."""
    abandoned: threading.Event = msgspec.field(default_factory=threading.Event)

    @property
    def is_search(self) -> bool:
        return bool(self.contains or self.regex)

    @property
    def seeks_controls(self) -> bool:
        """If so it looks at the text as it came, with its escape sequences."""
        return not seeks_text(self.contains or "") or bool(self.regex and self.regex.seeks_controls)


class Hit(msgspec.Struct, frozen=True):
    """A matching line, with the neighbours that no earlier hit has shown, in query order."""

    before: list[Entry]
    entry: Entry
    after: list[Entry]


def place_of(entry: Entry) -> Place:
    return entry.seq, entry.end


def merge_order(entry: Entry) -> tuple[int, bool]:
    """Within a millisecond a write comes first, because it may be what another port received."""
    return entry.ts, entry.dir != "tx"


def search(views: Iterable[LogView], query: Query, passed: Mapping[str, Place]) -> Iterator[Hit]:
    """Merge the sources by time. `passed` says how far earlier pages got in each."""
    sources = [_hits(view, query, passed.get(view.source)) for view in views]
    return heapq.merge(*sources, key=lambda hit: merge_order(hit.entry), reverse=query.descending)


def _hits(view: LogView, query: Query, passed: Place | None) -> Iterator[Hit]:
    def neighbours(entry: Entry, descending: bool, stop: Place | None) -> list[Entry]:
        lines = _lines(view, query, entry.seq, descending)
        nearby = (line for line, _ in lines if _is_past(line[-1], place_of(entry), descending))
        unseen = itertools.takewhile(lambda line: _is_past(line[-1], stop, not descending), nearby)
        return list(map(whole, itertools.islice(unseen, query.context)))

    matches = map(whole, _matches(view, query, passed))
    if not query.context:
        yield from (Hit([], entry, []) for entry in matches)
        return
    for entry, following in itertools.pairwise(itertools.chain(matches, [None])):
        assert entry
        before = neighbours(entry, not query.descending, passed)[::-1]
        after = neighbours(entry, query.descending, place_of(following) if following else None)
        passed = place_of(after[-1] if after else entry)
        yield Hit(before, entry, after)


def _is_past(entry: Entry, place: Place | None, descending: bool) -> bool:
    return not place or (place_of(entry) < place if descending else place_of(entry) > place)


def _matches(view: LogView, query: Query, passed: Place | None) -> Iterator[Line]:
    descending, is_search = query.descending, query.is_search
    seqs = query.seq_from or 0, math.inf if query.seq_to is None else query.seq_to
    times = query.time_from or 0, math.inf if query.time_to is None else query.time_to
    first = query.seq_to if descending else query.seq_from
    if passed:
        first = (min if descending else max)(passed[0], passed[0] if first is None else first)
    last = query.seq_from if descending else query.seq_to
    show = str if query.seeks_controls else shown

    def is_wanted(part: Entry) -> bool:
        return (
            seqs[0] <= part.seq <= seqs[1]
            and times[0] <= part.ts <= times[1]
            and query.direction in (None, part.dir)
            and _is_past(part, passed, descending)
        )

    texts = [query.contains] if query.contains else []
    sought = Wanted(texts, (), query.direction, query.time_from, query.time_to)
    for line, rest in _lines(view, query, first, descending, last, sought):
        if not _is_past(line[-1], passed, descending):
            continue
        if not is_search:
            if wanted := list(filter(is_wanted, line)):
                yield wanted
            continue
        text = line[0].line if len(line) == 1 else "".join([part.line for part in line])
        if _is_found(query, show(text) if line[0].dir == "rx" else text, rest, show) and any(
            map(is_wanted, line)
        ):
            yield line


def _is_found(
    query: Query, text: str, rest: tuple[str, str] | None, show: Callable[[str], str]
) -> bool:
    """In a line that is too long to join, a match belongs to the part in which it starts."""
    start, end = 0, len(text) + 1
    if rest:
        start = len(before := show(rest[0]))
        text, end = before + text + show(rest[1]), start + len(text)
    if query.contains and not 0 <= text.find(query.contains, start) < end:
        return False
    return not query.regex or (query.regex.find(text, start) or (end,))[0] < end


def _lines(
    view: LogView,
    query: Query,
    first: int | None,
    descending: bool,
    last: int | None = None,
    wanted: Wanted = EVERYTHING,
) -> Iterator[_Searched]:
    """From the block with `first` on."""
    for entries in view.blocks(first, descending=descending, wanted=wanted, last_seq=last):
        if query.abandoned.is_set():
            return
        lines: list[_Searched] = [([entry], None) for entry in entries]
        wants_lines = query.is_search or not query.as_stored
        if wants_lines and any(entry.cut or "\r" in entry.line for entry in entries):
            wide = _widened(view, entries, query.seq_to)
            every = _bounded(joined(wide, "anything" if query.is_search else "pauses"))
            lines = [each for each in every if entries[0].seq <= each[0][-1].seq <= entries[-1].seq]
            lines.sort(key=lambda each: place_of(each[0][-1]))
        yield from reversed(lines) if descending else lines


def _bounded(lines: Iterable[Line]) -> Iterator[_Searched]:
    for line in lines:
        if len(line) == 1 or line[-1].end - line[0].offset <= MAX_LINE_BYTES:
            yield line, None
            continue
        text, end = "".join(part.line for part in line), 0
        for part in line:
            start, end = end, end + len(part.line)
            yield [part], (text[:start], text[end:])


def _widened(view: LogView, entries: list[Entry], last: int | None) -> list[Entry]:
    """A block with the rest of the lines at its ends, or with enough to know them as overlong."""

    def beyond(edge: Entry, towards: int, goes_on: Callable[[Entry], bool]) -> Iterator[Entry]:
        size = 0
        part = next((each for each in entries[::-towards] if each.dir == "rx"), None)
        if part and goes_on(part):
            walk = view.walk(edge.seq + towards, descending=towards < 0)
            for entry in itertools.islice(walk, MAX_PARTS):
                yield entry
                size += entry.bytes * (entry.dir == "rx")
                if entry.dir == "rx" and (size > MAX_LINE_BYTES or not goes_on(entry)):
                    return

    before = list(beyond(entries[0], -1, continues))[::-1]
    wide = [*before, *entries, *beyond(entries[-1], 1, is_unfinished)]
    return wide if last is None else [entry for entry in wide if entry.seq <= last]
