"""A stretch of a log as a table of what went each way, with latencies, line changes and gaps.

Any number of entries may be added. The figures count them all; the table keeps the first, the
last, and every write and event with its surroundings. It says what it leaves out.
"""

import itertools
import math
import re
import statistics
from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass

from serial_hub.logs.records import Entry
from serial_hub.operations.incidents import Happened
from serial_hub.reports import incidents, markup
from serial_hub.reports.activity import Activity
from serial_hub.text.lines import is_binary, is_mostly_binary

# These two limit the table's start and its end together.
MAX_ROWS = 5000
MAX_TABLE_BYTES = 4 * 1024 * 1024
MAX_SHOWN_BYTES = 4096
# Of both limits, what goes to the start. The end is more often where things went wrong.
_HEAD_SHARE = 0.2
# The rows on either side of a write or an event.
SURROUNDING_ROWS = 5
# Limits the rows between the start and the end, except gaps. More takes a browser many seconds.
MAX_MIDDLE_BYTES = 32 * 1024 * 1024
_ROW_MARKUP_BYTES = 128

_LINE_CHANGES = {"reset", "lines", "break", "reconfigured", "flash"}
_PROBLEMS = re.compile(r"gap|disconnected|line_error|unclean_stop|dropped|refused|.*_failed")
_FILTERS = {"rx": "Received", "tx": "Sent", "event": "Events", "hex": "Hex"}


@dataclass(slots=True)
class _Row:
    number: int
    entry: Entry
    latency_ms: int | None
    step_ms: int | None
    after_seq: int
    """Of the last received line before it."""
    is_wanted: bool = False
    """It is a write or an event, or near one."""


class Timeline:
    def __init__(self, source: str) -> None:
        self.source = source
        self.count = 0
        self.warnings: list[str] = []
        self.happened = Happened(0, {}, [])
        self._activity = Activity()
        self._bytes: Counter[str] = Counter()
        self._gaps = self._gaps_of_unknown_size = self._missing = self._line_changes = 0
        self._latencies: Counter[int] = Counter()
        self._unanswered_ts: int | None = None
        self._marks = self._wanted_to = self._received_seq = 0
        self._head: list[_Row] = []
        self._middle: list[_Row] = []
        self._middle_bytes = 0
        self._tail: deque[_Row] = deque()
        self._recent: deque[_Row] = deque(maxlen=SURROUNDING_ROWS + 1)

    def add(self, entry: Entry) -> None:
        self.count += 1
        self._bytes[entry.dir] += entry.bytes
        self._activity.add(entry)
        latency_ms = None
        if entry.dir == "event":
            self._add_event(entry)
        elif entry.dir == "tx":
            self._unanswered_ts = entry.ts
        elif self._unanswered_ts is not None:
            latency_ms, self._unanswered_ts = max(entry.ts - self._unanswered_ts, 0), None
            self._latencies[latency_ms] += 1
        if entry.bytes > MAX_SHOWN_BYTES:
            entry.line, entry.hex = entry.line[:MAX_SHOWN_BYTES], entry.hex[: 2 * MAX_SHOWN_BYTES]
        self._keep(entry, latency_ms)

    def render(self) -> tuple[str, int]:
        """The HTML, and how many entries its table leaves out."""
        source = markup.text(self.source)
        rows = [*self._head, *self._middle, *self._tail]
        cells = self._cells(rows)
        shown = [row for row in rows if row.number in cells]
        if lacking := self._marks - sum(row.entry.dir != "rx" for row in shown):
            self.warnings.append(
                f"{lacking:,} writes and events in the middle do not fit, though every gap is "
                "shown. A report of a shorter range has them."
            )
        warnings = "".join(f'<p class="warning">{markup.text(w)}</p>' for w in self.warnings)
        if not self.count:
            kept = incidents.render(self.happened, lambda seq: None)
            return f"<p>The log of {source} has nothing in this range.</p>{warnings}{kept}", 0
        first, last = rows[0].entry, rows[-1].entry
        table, omitted = _table(shown, cells), self.count - len(shown)

        def row_of(seq: int) -> int | None:
            """A line that came in parts has the seq of its last."""
            lines = (row for row in shown if row.entry.dir == "rx")
            return next((r.entry.seq for r in lines if r.after_seq < seq <= r.entry.seq), None)

        boxes = "".join(
            f'<label><input type="checkbox" id="{name}"{" checked" * (name != "hex")}> {label}'
            "</label>"
            for name, label in _FILTERS.items()
        )
        return (
            f"<p>{source}, from {markup.local_time(first.ts):%F %T %z}, entries {first.seq} to "
            f"{last.seq}</p>{warnings}{self._figures()}{self._activity.html()}"
            f"{incidents.render(self.happened, row_of)}"
            f'<div class="card"><div class="filters">{boxes}</div><table>'
            "<tr><th>Entry<th>Time<th>Step<th>Data<th>Latency"
            f"\n{table}</table></div>"
        ), omitted

    def _keep(self, entry: Entry, latency_ms: int | None) -> None:
        before = self._recent[-1].entry if self._recent else None
        step_ms = entry.ts - before.ts if before and before.seq == entry.seq - 1 else None
        after_seq = self._received_seq = self._received_seq if before else entry.seq - 1
        row = _Row(self.count, entry, latency_ms, step_ms, after_seq, self.count <= self._wanted_to)
        self._recent.append(row)
        if entry.dir == "rx":
            self._received_seq = entry.seq
        else:
            self._marks += 1
            self._wanted_to = self.count + SURROUNDING_ROWS
            for near in self._recent:
                near.is_wanted = True
        (self._head if len(self._head) < MAX_ROWS * _HEAD_SHARE else self._tail).append(row)
        if len(self._head) + len(self._tail) > MAX_ROWS:
            old = self._tail.popleft()
            has_room = self._middle_bytes < MAX_MIDDLE_BYTES
            if (old.is_wanted and has_room) or old.entry.event == "gap":
                self._middle.append(old)
                self._middle_bytes += _ROW_MARKUP_BYTES + len(old.entry.line) + len(old.entry.hex)

    def _add_event(self, entry: Entry) -> None:
        self._activity.mark(entry, _classes(entry))
        self._line_changes += entry.event in _LINE_CHANGES
        if entry.event == "gap":
            self._gaps += 1
            self._gaps_of_unknown_size += entry.missing is None
            self._missing += entry.missing or 0
        if entry.event in ("gap", "closed", "reset", "write_failed"):
            self._unanswered_ts = None  # What comes next is no reply.

    def _figures(self) -> str:
        span_ms = self._activity.last_ts - self._activity.first_ts
        shown = [
            markup.figure("Duration", markup.duration(span_ms)),
            markup.figure("Received", f"{self._bytes['rx']:,} B"),
            markup.figure("Sent", f"{self._bytes['tx']:,} B"),
        ]
        if self._latencies:
            median = statistics.median(self._latencies.elements())
            shown.append(markup.figure("Median latency", markup.duration(median)))
            shown.append(markup.figure("Worst latency", markup.duration(max(self._latencies))))
        shown.append(markup.figure("Line changes", self._line_changes))
        shown.append(markup.figure("Gaps", self._gaps, alarming=bool(self._gaps)))
        if self._gaps:
            amounts = [f"{self._missing:,} B"] * bool(self._missing)
            amounts += ["unknown"] * bool(self._gaps_of_unknown_size)
            shown.append(markup.figure("Missing", " + ".join(amounts), alarming=True))
        return markup.figures(shown)

    def _cells(self, rows: list[_Row]) -> dict[int, str]:
        """The HTML of the rows that fit, by their numbers."""
        cells: dict[int, str] = {}

        def fill(candidates: Iterable[_Row], room: float) -> int:
            used = 0
            for row in candidates:
                if row.number not in cells:
                    cell = _row(row)
                    if used + len(cell.encode()) > room:
                        break
                    cells[row.number], used = cell, used + len(cell.encode())
            return used

        used = fill(self._head, MAX_TABLE_BYTES * _HEAD_SHARE)
        fill(reversed(self._tail or self._head), MAX_TABLE_BYTES - used)
        fill((row for row in rows if row.is_wanted), MAX_MIDDLE_BYTES)
        fill((row for row in rows if row.entry.event == "gap"), math.inf)
        return cells


def _table(shown: list[_Row], cells: dict[int, str]) -> str:
    parts = [cells[shown[0].number]]
    for before, row in itertools.pairwise(shown):
        if omitted := row.number - before.number - 1:
            parts.append(
                f'<tr class="omitted"><td colspan="5">{omitted:,} entries after entry '
                f"{before.entry.seq} are left out. A report of a shorter range shows them.\n"
            )
        parts.append(cells[row.number])
    return "".join(parts)


def _classes(entry: Entry) -> str:
    if entry.dir != "event":
        return entry.dir
    if _PROBLEMS.fullmatch(entry.event or ""):
        return "event problem"
    if entry.event in _LINE_CHANGES:
        return "event lines"
    return "event note" if entry.event == "note" else "event"


def _row(row: _Row) -> str:
    entry = row.entry
    moment = f"{'~' * entry.ts_estimated}{markup.local_time(entry.ts):%T.%f}"[:-3]
    step = "" if row.step_ms is None else f"+{markup.duration(row.step_ms)}"
    latency = "" if row.latency_ms is None else markup.duration(row.latency_ms)
    return (
        f'<tr id="seq{entry.seq}" class="row {_classes(entry)}"><td>{entry.seq}<td>{moment}'
        f'<td>{step.replace("+-", "-")}<td>{_data(entry)}<td class="latency">{latency}\n'
    )


def _data(entry: Entry) -> str:
    arrow = " →" if entry.dir == "tx" else ""
    by = f'<span class="by">{markup.text(entry.by)}{arrow}</span>' if entry.by else ""
    if entry.dir == "event":
        return by + markup.text(entry.line[:MAX_SHOWN_BYTES])
    pairs = markup.text(" ".join(re.findall("..", entry.hex)))
    rest = entry.bytes - MAX_SHOWN_BYTES
    more = f' <span class="control">and {rest:,} bytes more</span>' if rest > 0 else ""
    if is_mostly_binary(entry.line):
        dotted = "".join(c if c.isprintable() and c != "\ufffd" else "·" for c in entry.line)
        return f'{by}{pairs}{more}  <span class="faint">{markup.text(dotted)}</span>'
    classes = "faint" if is_binary(entry.line) else "faint hex"
    return f'{by}{markup.coloured(entry.line)}{more}<div class="{classes}">{pairs}</div>'
