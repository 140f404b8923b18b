"""The stretch of a port's log that belongs to one test: its gaps, its last lines and its files."""

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec

from serial_hub.client import Hub
from serial_hub.errors import Busy
from serial_hub.files import storage
from serial_hub.logs.records import MARKS
from serial_hub.operations.incidents import Crash
from serial_hub.operations.logs import Found, LogEntry
from serial_hub.pytest_plugin.bench_port import comes_true
from serial_hub.text.printable import inert

TAIL_ENTRIES = 40
_MAX_TAIL_LINE_CHARS = 400
_LOOK_BACK_ENTRIES = 1000
_BACKLOG_LIMIT_S = 120.0


class LogSlice:
    """Starts now, and grows until `finish`."""

    def __init__(self, hub: Hub, source: str) -> None:
        self._hub = hub
        self._source = source
        if not comes_true(lambda: not hub.log_query(source, limit=1).incomplete, _BACKLOG_LIMIT_S):
            raise Busy(f"the backlog of {source} is still arriving; run the tests again")
        self._range: dict[str, Any] = {"seq_from": self.next_seq()}

    def next_seq(self) -> int:
        newest = self._hub.log_query(self._source, order="desc", limit=1).entries
        return newest[0].seq + 1 if newest else 0

    def finish(self) -> None:
        self._range["seq_to"] = self.next_seq() - 1

    def gaps(self, seq_from: int = 0) -> list[LogEntry]:
        events = (each for found in self._all(dir="event") for each in found.entries)
        return [each for each in events if each.event == "gap" and each.seq >= seq_from]

    def crashes(self, seq_from: int, seq_to: int | None, elf: str | None) -> list[Crash]:
        """The crashes that start in that part of the slice."""
        return self._hub.incidents(
            self._source,
            seq_from=max(seq_from, self._range["seq_from"]),
            seq_to=self._range.get("seq_to") if seq_to is None else seq_to,
            elf=elf,
        ).crashes

    def is_cut_short(self) -> bool:
        """Whether its start has been evicted or cleared, and any gap there with it."""
        start: int = self._range["seq_from"]
        return 0 < start < (self._query(limit=1).earliest_seq or start + 1)

    def tail(self) -> str:
        found = self._query(order="desc", limit=TAIL_ENTRIES)
        rows = [*(f"# {each}" for each in found.warnings), *map(_row, reversed(found.entries))]
        limit = _MAX_TAIL_LINE_CHARS
        return "\n".join(row if len(row) <= limit else f"…{row[-limit:]}" for row in rows)

    def last_received(self, start: int, end: int) -> bytes:
        """The end of what lies between two offsets of the stream."""
        entries = self._query(dir="rx", order="desc", limit=_LOOK_BACK_ENTRIES).entries
        return b"".join(
            each.data[max(start - each.offset, 0) : max(end - each.offset, 0)]
            for each in reversed(entries)
        )

    def save(self, log: Path, entries: Path, timeline: Path, title: str) -> None:
        storage.make_private_dir(log.parent)
        with (
            open(log, "w", encoding="utf-8", opener=storage.private) as rows,
            open(entries, "w", encoding="utf-8", opener=storage.private) as lines,
        ):
            for found in self._all():
                rows.writelines(f"# {each}\n" for each in found.warnings)
                rows.writelines(f"{_row(each)}\n" for each in found.entries)
                lines.writelines(f"{json.dumps(msgspec.to_builtins(e))}\n" for e in found.entries)
        timeline.unlink(missing_ok=True)
        self._hub.call(
            "report", connection_id=self._source, path=timeline, title=title[-1024:], **self._range
        )

    def _all(self, **search: Any) -> Iterator[Found]:
        """A long test can log more than one query may return."""
        yield (found := self._query(**search))
        while found.next_cursor:
            yield (found := self._query(**search, cursor=found.next_cursor))

    def _query(self, **search: Any) -> Found:
        return self._hub.log_query(self._source, **(self._range | search))


def _row(entry: LogEntry) -> str:
    moment = datetime.fromtimestamp(entry.ts / 1000).time().isoformat("milliseconds")
    return f"{moment} {MARKS[entry.dir]} {inert(entry.line)}"
