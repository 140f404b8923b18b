"""A strip chart of when bytes went each way, and of where the events are."""

import math
from collections import Counter

from serial_hub.logs.records import Entry
from serial_hub.reports import markup

MAX_BARS = 1000
MAX_MARKS = 200
_WIDTH, _HEIGHT, _AXIS = 1000, 72, 44
_THINNEST = 2.5


class Activity:
    def __init__(self) -> None:
        self.first_ts = math.inf
        self.last_ts = -math.inf
        self._bar_ms = 1
        self._bars: Counter[tuple[str, int]] = Counter()
        self._marks: list[tuple[Entry, str]] = []

    def add(self, entry: Entry) -> None:
        self.first_ts, self.last_ts = min(self.first_ts, entry.ts), max(self.last_ts, entry.ts)
        if entry.bytes:
            self._bars[entry.dir, entry.ts // self._bar_ms] += entry.bytes
        while len(self._bars) > MAX_BARS:
            self._bar_ms *= 2
            finer, self._bars = self._bars, Counter()
            for (direction, slot), size in finer.items():
                self._bars[direction, slot // 2] += size

    def mark(self, entry: Entry, classes: str) -> None:
        if len(self._marks) < MAX_MARKS:
            self._marks.append((entry, classes))

    def html(self) -> str:
        scale = (_WIDTH - _THINNEST) / max(self.last_ts - self.first_ts, 1)
        width = max(self._bar_ms * scale, _THINNEST) if self._bar_ms > 1 else _THINNEST

        def x(ts: int) -> str:
            return f"{max(ts - self.first_ts, 0) * scale:.1f}"

        shapes = [f'<line x2="{_WIDTH}" y1="{_AXIS}" y2="{_AXIS}"/>']
        largest = max(self._bars.values(), default=1)
        for (direction, slot), size in self._bars.items():
            # The square root keeps a short command visible beside a flood.
            height = 3 + math.sqrt(size / largest) * (_HEIGHT - _AXIS - 3)
            y = _AXIS - height if direction == "rx" else _AXIS
            shapes.append(
                f'<rect class="{direction}" x="{x(slot * self._bar_ms)}" y="{y:.1f}" '
                f'width="{width:.1f}" height="{height:.1f}"/>'
            )
        shapes += [
            f'<a href="#seq{entry.seq}"><title>{markup.text(entry.line[:100])}</title>'
            f'<rect class="{classes}" x="{x(entry.ts)}" width="4" height="11"/></a>'
            for entry, classes in self._marks
        ]
        start, end = (markup.local_time(int(ts)) for ts in (self.first_ts, self.last_ts))
        return (
            f'<div class="card activity"><svg viewBox="0 0 {_WIDTH} {_HEIGHT}" '
            f'preserveAspectRatio="none" aria-label="Activity over time">{"".join(shapes)}</svg>'
            f"<p><span>{start:%T}</span><span>events on top, received above the line, sent below"
            f"</span><span>{end:%T}</span></p></div>"
        )
