"""Run a search on the log's own files, for `serial-hub log`. Blocks.

Unlike pages of `log_query`, the files have entries of any size whole, and watching them neither
keeps a hub alive nor makes it cut the lines that are still arriving.
"""

import contextlib
import itertools
import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec.structs import replace

from serial_hub.logs import omissions
from serial_hub.logs.joining import has_ended
from serial_hub.logs.listing import log_files
from serial_hub.logs.records import Direction, Entry
from serial_hub.logs.search import Hit, Place, Query, search
from serial_hub.logs.view import LogView
from serial_hub.pieces import now_ms

POLL_S = 0.1
# A follower waits this long for more of a line, before it takes it for a prompt.
GROWING_LINE_MS = 2000
# Logs reach the disk one after another, so a follower of several stays this far behind.
MERGE_DELAY_MS = 500
_MOST_AWAITED_PARTS = 200
_POLLS_PER_HUB_CHECK = 10
_MOST_BREAKS_AFTER_A_SEARCH = 5
# Eviction takes the oldest partitions, and a process has only so many descriptors.
MAX_HELD_PARTITIONS = 128

Batch = Iterator[Entry]


class _Snapshot(LogView):
    """A view that stays whole when its oldest partitions are evicted under a slow reader."""

    def __init__(self, folder: Path, files: contextlib.ExitStack, most: int) -> None:
        super().__init__(folder)
        self.hold_oldest(most, files)
        self.end_seq = last.seq if (last := self.last()) else 0

    def leave_out_newest(self, now: int) -> bool:
        newest = self.walk(self.end_seq, descending=True)
        recent = list(itertools.takewhile(lambda e: e.ts > now - MERGE_DELAY_MS, newest))
        # A time that lies far ahead means that the clock was set back.
        if is_recent := bool(recent) and recent[0].ts < now + MERGE_DELAY_MS:
            self.end_seq = recent[-1].seq - 1
        return is_recent

    def leave_out_growing_line(self) -> bool:
        newest = itertools.islice(self.walk(self.end_seq, descending=True), _MOST_AWAITED_PARTS)
        parts = list(itertools.takewhile(lambda e: e.cut and not has_ended(e), newest))
        is_short = 0 < len(parts) < _MOST_AWAITED_PARTS
        if is_growing := is_short and 0 <= now_ms() - parts[0].ts < GROWING_LINE_MS:
            self.end_seq = parts[-1].seq - 1
        return is_growing


class Request(msgspec.Struct, kw_only=True):
    """What `serial-hub log` asks for. Most fields are those of a `Query`."""

    direction: Direction | None
    time_from: int | None
    time_to: int | None
    contains: str | None
    regex: str | None
    context: Annotated[int, msgspec.Meta(ge=0, le=100)]
    as_stored: bool
    last: Annotated[int, msgspec.Meta(ge=0)] | None
    follow: bool
    reports_breaks: bool
    """For a format that cannot show a gap or a closing."""

    def query(self) -> Query:
        pattern = None
        if self.regex:
            from serial_hub.text.patterns import Pattern  # Slow to import.

            pattern = Pattern(self.regex)
        return Query(
            self.direction,
            time_from=self.time_from,
            time_to=self.time_to,
            contains=self.contains,
            regex=pattern,
            context=self.context,
            as_stored=self.as_stored,
        )


class LogReading:
    def __init__(
        self, root: Path, sources: list[str], open_sources: set[str], note: Callable[[str], None]
    ) -> None:
        """Reads `sources` merged by time, or all logs if it is empty. `note` gets the warnings."""
        self.only: list[str] | None = None
        """If set, a reading of all logs covers only these sources."""
        self._open = open_sources
        self._polls = 0
        self._awaits_lines = self._awaits_other_logs = False
        self._root, self._chosen, self._note = root, sources, note
        self._sizes: dict[str, dict[str, int]] = {}
        self._passed: dict[str, Place] = {}
        """For each source, the last place that has been looked at."""

    def reached(self) -> dict[str, int]:
        return {source: seq for source, (seq, _) in self._passed.items()}

    def batches(
        self, request: Request, hub_is_running: Callable[[], bool] = lambda: True
    ) -> Iterator[Batch]:
        """What the logs hold now and then, if it follows, whatever is added."""
        query, last = request.query(), request.last
        follow, reports_breaks = request.follow, request.reports_breaks
        self._awaits_lines = follow and not query.as_stored
        self._awaits_other_logs = follow and len(self._chosen) != 1
        yield self._batch(query, last, reports_breaks, explains_nothing_found=not follow)
        told: list[str] = []
        while follow:
            idle = [f"{source} is closed" for source in self._chosen if source not in self._open]
            idle += [] if self._chosen or self._open else ["no port is open"]
            for subject in [each for each in idle if each not in told]:
                self._note(f"{subject}, so nothing is being logged; waiting for it to be opened")
            told = idle
            time.sleep(POLL_S)
            yield self._batch(query, None, reports_breaks, explains_nothing_found=False)
            if self._open and self._polls % _POLLS_PER_HUB_CHECK == 0 and not hub_is_running():
                self._open.clear()

    def _batch(
        self, query: Query, last: int | None, reports_breaks: bool, *, explains_nothing_found: bool
    ) -> Batch:
        with contextlib.ExitStack() as files:
            views = self._snapshots(files)
            hits = self._hits(views, query, last)
            ahead = list(itertools.islice(hits, last or 1))
            oldest = {hit.entry.conn: hit.entry.seq for hit in reversed(ahead)}
            # Before the entries, so that a reader who stops early is told as well.
            for source, view in views.items() if last != 0 else ():
                passed = omissions.page_range(query, self._passed.get(source), None)
                if len(ahead) == last:  # Nothing older was asked for.
                    passed = replace(passed, seq_from=oldest.get(source, view.end_seq))
                notes = list(omissions.missing_entries(view, passed))
                if reports_breaks:
                    notes += omissions.breaks(view, passed)
                elif explains_nothing_found and not ahead:
                    notes += _blind_spots(view, passed, with_closings=True)
                    notes += omissions.closed_since(view, passed)
                elif query.contains or query.regex:
                    notes += _blind_spots(view, passed, with_closings=False)
                for note in notes:
                    self._note(note)
            for hit in itertools.chain(ahead, hits):
                yield from (*hit.before, hit.entry, *hit.after)
            for source, view in views.items():
                self._passed[source] = max(
                    (view.end_seq, math.inf), self._passed.get(source, (0, 0))
                )
                for note in omissions.damaged_lines(view):
                    self._note(note)
                if view.has_lost_partitions():
                    self._note(f"part of {source} was evicted meanwhile, and may be left out")

    def _snapshots(self, files: contextlib.ExitStack) -> dict[str, _Snapshot]:
        """Of the logs that have changed since the last time."""
        is_first = self._polls == 0
        self._polls += 1
        now, folders = now_ms(), list(self._changed_folders())
        share = MAX_HELD_PARTITIONS // max(len(folders), 1)
        views = {folder.name: _Snapshot(folder, files, share) for folder in folders}
        for source, view in views.items():
            if 0 < view.end_seq < self._passed.get(source, (0, 0))[0]:
                self._note(f"the log of {source} was deleted, and has started over")
                del self._passed[source]
            has_more = self._awaits_other_logs and view.leave_out_newest(now)
            if (self._awaits_lines and view.leave_out_growing_line()) or has_more:
                del self._sizes[source]
            if not (is_first or has_more):
                (self._open.discard if view.closing(view.end_seq) else self._open.add)(source)
        return views

    def _hits(self, views: dict[str, _Snapshot], query: Query, last: int | None) -> Iterator[Hit]:
        query = replace(query, descending=last is not None)
        hits = search(views.values(), query, self._passed)
        # A line that was half written as the snapshot was taken belongs to the next one.
        hits = (hit for hit in hits if hit.entry.seq <= views[hit.entry.conn].end_seq)
        if last is None:
            return hits
        newest = list(itertools.islice(hits, last))
        return (Hit(hit.after[::-1], hit.entry, hit.before[::-1]) for hit in reversed(newest))

    def _changed_folders(self) -> Iterator[Path]:
        for source in self._chosen or self._sources():
            sizes = log_files(self._root / source)
            if sizes != self._sizes.get(source):
                self._sizes[source] = sizes
                yield self._root / source

    def _sources(self) -> list[str]:
        found = sorted(folder.name for folder in self._root.glob("*") if log_files(folder))
        return [each for each in found if self.only is None or each in self.only]


def _blind_spots(view: LogView, query: Query, *, with_closings: bool) -> list[str]:
    """Warnings of the gaps and closings in which a search may have missed a line."""
    breaks = omissions.breaks(view, query, with_closings=with_closings)
    more = f"{view.source}: there are more breaks; --dir event lists them"
    return omissions.first_few(breaks, _MOST_BREAKS_AFTER_A_SEARCH, more)
