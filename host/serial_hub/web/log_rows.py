"""The rows of the page's Text and Hex views, a page at a time, from one log or several merged.

A cursor is a place between rows in each log. The page only hands cursors back, so it needs no idea
of where a line starts or which comes next.
"""

import asyncio
import heapq
import itertools
import time
from collections.abc import Iterable, Iterator
from typing import Literal

from pydantic import Field

from serial_hub.errors import NotFound
from serial_hub.logs.browsing import FIRST, LAST, LogRows, Row, Start
from serial_hub.logs.joining import MAX_TYPING_PAUSE_MS, text_of
from serial_hub.logs.lines import MAX_LINE_BYTES
from serial_hub.logs.records import Direction, Entry
from serial_hub.logs.search import Query, merge_order, search
from serial_hub.logs.view import LogView
from serial_hub.pieces import now_ms
from serial_hub.text.filters import FILTER_PRESETS, LEVELS, Filter, Highlight
from serial_hub.text.lines import runs, shown
from serial_hub.tools.tool import Arguments, Call, Result, tool

MAX_MERGED = 8
PAGE_LINES = 200
_SCREEN_LINE_BYTES = 128
# A filter that few lines pass gives short pages, so that the user sees them as they are found.
_PAGE_S = 0.5
_LOOK_EVERY_S = 0.05

Cursor = dict[str, Start]


class Spot(Arguments):
    """An entry, a row or a search hit."""

    conn: str
    dir: Direction
    seq: int
    offset: int
    bytes: int = 0

    def is_in(self, row: Row) -> bool:
        first, last = row.parts[0], row.parts[-1]
        if (first.conn, first.dir) != (self.conn, self.dir):
            return False
        if self.dir == "rx":
            return first.offset < self.offset + max(self.bytes, 1) and self.offset < last.end
        return first.seq <= self.seq <= last.seq


class Showing(Arguments):
    sources: list[str] = Field(min_length=1, max_length=MAX_MERGED)
    hex_width: Literal[0, 8, 16] = 0
    filter: str = ""
    highlight: str = ""
    found: Spot | None = Field(None, description="Is marked, and passes any filter")


class RowsArguments(Showing):
    towards: Literal["older", "newer", "live"]
    cursor: Cursor = Field({}, description="Default: the start of the logs")
    revision: str | None = Field(None, description="Wait until the logs differ from this")


class PlaceArguments(Showing):
    spot: Spot


@tool(read_only=True)
async def log_rows(call: Call, arguments: RowsArguments) -> Result:
    """The rows from `start` to `end`, and the `unfinished` ones, which the next page gives again.

    `live` gives the newest rows after the cursor. `more` says that the page was full first.
    """
    while (revision := call.hub.logs.revision(arguments.sources)) == arguments.revision:
        await asyncio.sleep(_LOOK_EVERY_S)
    pager = _Pager(await _views(call, arguments), arguments)
    turn = {"older": pager.older, "newer": pager.newer, "live": pager.live}[arguments.towards]
    cursor = {source: arguments.cursor.get(source, FIRST) for source in arguments.sources}
    return await asyncio.to_thread(turn, cursor) | {"revision": revision}


@tool(read_only=True)
async def log_place(call: Call, arguments: PlaceArguments) -> Result:
    """The `id` of the row that has a spot, and the `cursor` just before it."""
    pager = _Pager(await _views(call, arguments), arguments)
    return await asyncio.to_thread(pager.place, arguments.spot)


@tool(read_only=True)
async def log_presets(call: Call, arguments: Arguments) -> Result:
    return {"filter": list(FILTER_PRESETS), "highlight": [LEVELS]}


async def _views(call: Call, showing: Showing) -> list[LogView]:
    logs = call.hub.logs
    known = await asyncio.to_thread(list, filter(logs.has, dict.fromkeys(showing.sources)))
    return list(await asyncio.gather(*map(logs.view_at_once, known)))


class _Pager:
    def __init__(self, views: list[LogView], showing: Showing) -> None:
        width, is_merged = showing.hex_width, len(views) > 1
        self._logs = {view.source: LogRows(view, width, is_merged=is_merged) for view in views}
        self._showing = showing
        self._filter, self._highlight = Filter(showing.filter), Highlight(showing.highlight)

    def older(self, end: Cursor) -> Result:
        each = (log.before(end[source]) for source, log in self._logs.items())
        rows, more = self._take(heapq.merge(*each, key=_order, reverse=True))
        start = end | {_source(row): row.start for row in rows}
        return self._page(rows[::-1], start, end, more)

    def newer(self, start: Cursor) -> Result:
        each = (log.since(start[source]) for source, log in self._logs.items())
        finished = self._finished()
        rows, more = self._take(heapq.merge(*each, key=_order), finished)
        passed = start | {_source(row): (row.start[0], row.start[1] + 1) for row in rows}
        end = _earliest(passed, finished) if more else self._held_back(rows, finished)
        return self._page(rows, start, _latest(start, end), more)

    def live(self, floor: Cursor) -> Result:
        def newest(source: str) -> Iterator[Row]:
            rows = self._logs[source].before(LAST)
            return itertools.takewhile(lambda row: row.start >= floor[source], rows)

        rows, more = self._take(heapq.merge(*map(newest, self._logs), key=_order, reverse=True))
        end = _latest(floor, self._held_back(rows, self._finished()))
        start = _earliest(end, {_source(row): row.start for row in rows}) if more else floor
        return self._page(rows[::-1], start, end, more)

    def place(self, spot: Spot) -> Result:
        log = self._logs.get(spot.conn)
        if not log or not (entry := next(log.view.walk(spot.seq), None)) or entry.seq != spot.seq:
            raise NotFound("that line is no longer in the log; it was evicted or cleared")
        # A line has the seq of its last part, so its first row may start some entries earlier.
        earlier = log.before((spot.seq + 1, 0))
        near = itertools.takewhile(lambda r: r.start[1] > spot.offset - 2 * MAX_LINE_BYTES, earlier)
        row = min(filter(spot.is_in, near), key=lambda row: row.start, default=Row([entry]))
        cursor = {source: _start_at(log, row.entry.ts) for source, log in self._logs.items()}
        cursor = _earliest(cursor | {spot.conn: row.start}, self._finished())
        return {"id": _id(row), "cursor": cursor}

    def _finished(self) -> Cursor:
        return {source: log.finished_up_to() for source, log in self._logs.items()}

    def _held_back(self, rows: list[Row], finished: Cursor) -> Cursor:
        """In a merged view, another port's unfinished line may yet go before the newest rows."""
        end, recent = dict(finished), now_ms() - MAX_TYPING_PAUSE_MS
        for row in rows if len(self._logs) > 1 else ():
            if row.parts[0].ts > recent:
                end[_source(row)] = min(end[_source(row)], row.start)
        return end

    def _take(self, rows: Iterable[Row], counted: Cursor | None = None) -> tuple[list[Row], bool]:
        """A page of them, with those that the filter hides, and whether there are more.

        Rows from `counted` on are unfinished, and do not count towards a full page. Otherwise they
        could fill it, and the cursor would never move on.
        """
        taken, room, deadline = list[Row](), PAGE_LINES, time.monotonic() + _PAGE_S
        for row in rows:
            if room <= 0 or (taken and time.monotonic() > deadline):
                return taken, True
            taken.append(row)
            if self._is_shown(row) and not (counted and row.start >= counted[_source(row)]):
                room -= _screen_lines(row)
        return taken, False

    def _is_shown(self, row: Row) -> bool:
        if not self._filter.text or self._showing.hex_width or row.parts[0].dir != "rx":
            return True
        return self._is_found(row) or self._filter.passes(shown(row.entry.line))

    def _is_found(self, row: Row) -> bool:
        return bool(self._showing.found and self._showing.found.is_in(row))

    def _page(self, taken: list[Row], start: Cursor, end: Cursor, more: bool) -> Result:
        rows = list(filter(self._is_shown, taken))
        finished = [row for row in rows if row.start < end[_source(row)]]
        return {
            "rows": list(map(self._describe, finished)),
            "unfinished": [self._describe(row) for row in rows if row.start >= end[_source(row)]],
            "lines": sum(map(_screen_lines, finished)),
            "start": start,
            "end": end,
            "more": more,
        }

    def _describe(self, row: Row) -> Result:
        entry = row.entry
        fields = describe(entry) | {"id": _id(row), "seq": row.start[0]}
        if self._is_found(row):
            fields["found"] = True
        if entry.dir == "event":
            return fields | {"runs": [(entry.line, "")]}
        if self._showing.hex_width:
            return fields | {"hex": entry.hex[: 2 * MAX_LINE_BYTES]}
        if entry.dir == "tx":
            return fields | {"runs": [("".join(map(text_of, row.parts))[:MAX_LINE_BYTES], "")]}
        return fields | {"runs": self._highlight.apply(runs(entry.line))}


def describe(entry: Entry) -> Result:
    """What every row and search hit has. It serves as a Spot."""
    names = ("conn", "dir", "seq", "offset", "bytes", "ts", "by")
    return {name: getattr(entry, name) for name in names} | {"kind": entry.event or ""}


def _start_at(log: LogRows, ts: int) -> Start:
    hit = next(search([log.view], Query(time_from=ts, as_stored=True), {}), None)
    return (hit.entry.seq, 0) if hit else LAST


def _source(row: Row) -> str:
    return row.parts[0].conn


def _id(row: Row) -> str:
    return "{} {} {}".format(_source(row), *row.start)


def _order(row: Row) -> tuple[int, bool]:
    return merge_order(row.entry)


def _screen_lines(row: Row) -> int:
    size = sum(part.bytes for part in row.parts)
    return 1 + min(size, MAX_LINE_BYTES) // _SCREEN_LINE_BYTES


def _earliest(cursor: Cursor, other: Cursor) -> Cursor:
    return {source: min(start, other.get(source, start)) for source, start in cursor.items()}


def _latest(cursor: Cursor, other: Cursor) -> Cursor:
    return {source: max(start, other.get(source, start)) for source, start in cursor.items()}
