"""Turn a port's records into numbered entries, one for each received line. No I/O."""

import codecs
import io
from collections import deque
from typing import Literal

import stringzilla
from msgspec.structs import replace

from serial_hub.logs.records import Charset, Entry, Event, Received, Record, Sent, WholeLines

UNFINISHED_LINE_MS = 200
MAX_LINE_BYTES = 4096
# A few lines are split faster one by one.
_FEW_LINES_BYTES = 256
_LINE_FEED = ord("\n")

CUTS: dict[tuple[bool, bool], Literal["before", "after", "both"] | None] = {
    (False, False): None,
    (True, False): "before",
    (False, True): "after",
    (True, True): "both",
}


class LineSplitter:
    """Appends to `entries`. The `hex` of the received ones, joined, is exactly what was fed."""

    def __init__(self, source: str, next_seq: int, charset: str) -> None:
        self.entries: list[Entry] = []
        self.unfinished: Received | None = None
        self._source = source
        self.next_seq = next_seq
        self._start(charset)

    def add(self, record: Received | Sent | Event | Charset) -> None:
        if isinstance(record, Received):
            self._receive(record)
            return
        self.cut()
        if isinstance(record, Charset):
            self._start(record.name)
            return
        if isinstance(record, Sent):
            text = record.data.decode(self._charset, "replace")
            entry = self._append(record.ts, "tx", record.offset, text.rstrip("\r\n"), record.data)
            entry.redacted = record.redacted
        else:
            entry = self._append(record.ts, "event", record.offset, record.text, b"")
            entry.event, entry.missing, entry.reason = record.kind, record.missing, record.reason
            entry.ts_estimated = record.ts_estimated
            if record.kind == "gap":
                self._continuing = False
                self._decoder.reset()
        entry.by = record.by

    def take_run(self, queue: deque[Record | Charset], max_bytes: int) -> list[Received]:
        """Take reads from the front of `queue`, up to one that is redacted, has an estimated time,
        or comes so late that the line before it must be cut.
        """
        run: list[Received] = []
        line_ts = self.unfinished.ts if self.unfinished else None
        while queue and max_bytes > 0 and isinstance(read := queue[0], Received):
            age_ms = 0 if line_ts is None else read.ts - line_ts
            if read.redacted or read.ts_estimated or not 0 <= age_ms < UNFINISHED_LINE_MS:
                break
            if line_ts is None or _LINE_FEED in read.data:
                line_ts = read.ts
            run.append(read)
            queue.popleft()
            max_bytes -= len(read.data)
        return run

    def add_run(self, records: list[Received]) -> None:
        """As `add` for each of a run. Many small reads split much faster together."""
        if len(records) > 1 and (lines := self.take_whole_lines(records)):
            self.entries += lines.entries()
        else:
            for record in records:
                self._receive(record)

    def take_whole_lines(self, records: list[Received]) -> WholeLines | None:
        """As `add_run`, but faster: it returns the lines, and builds no entry for them.

        None, with nothing changed, if no line ends in them, or if one is cut, is redacted or has
        an estimated time.
        """
        reads = [self.unfinished, *records] if self.unfinished else records
        if self._continuing or reads[0].redacted or reads[0].ts_estimated:
            return None
        data = b"".join([read.data for read in reads])
        end = data.rfind(b"\n") + 1
        if not end or len(data) - end >= MAX_LINE_BYTES:
            return None
        offset, rest, data = reads[0].offset, data[end:], data[:end]
        sizes = list(map(len, io.BytesIO(data)))
        if end > MAX_LINE_BYTES and max(sizes) > MAX_LINE_BYTES:
            return None
        times = _times_of_lines(reads)
        self.unfinished = None
        if rest:
            ts, count = times.pop()
            times += [(ts, count - 1)] if count > 1 else []
            self.unfinished = Received(offset + end, rest, ts)
        seq, self.next_seq = self.next_seq, self.next_seq + len(sizes)
        return WholeLines(seq, offset, self._source, self._charset, data, sizes, times)

    def cut(self) -> None:
        """Write the unfinished line now."""
        if self.unfinished:
            line, self.unfinished = self.unfinished, None
            self._append_line(line, line.offset, line.data)

    def _start(self, charset: str) -> None:
        self._charset = charset
        # A character that a cut divides goes whole into the later entry's `line`.
        self._decoder = codecs.getincrementaldecoder(charset)("replace")
        self._continuing = False

    def _receive(self, record: Received) -> None:
        if self.unfinished and record.ts - self.unfinished.ts >= UNFINISHED_LINE_MS:
            self.cut()
        is_marked = record.redacted or record.ts_estimated
        is_long = len(record.data) > _FEW_LINES_BYTES
        if is_long and not is_marked and (lines := self.take_whole_lines([record])):
            self.entries += lines.entries()
            return
        data, start = record.data, 0
        if line := self.unfinished:
            room = MAX_LINE_BYTES - len(line.data)
            start = data.find(b"\n", 0, room) + 1 or min(room, len(data))
            line.data += data[:start]
            line.redacted |= record.redacted
            if line.data.endswith(b"\n") or len(line.data) == MAX_LINE_BYTES:
                self.cut()
        while start < len(data):
            end = data.find(b"\n", start, start + MAX_LINE_BYTES) + 1 or start + MAX_LINE_BYTES
            if end > len(data):
                self.unfinished = replace(record, offset=record.offset + start, data=data[start:])
                return
            self._append_line(record, record.offset + start, data[start:end])
            start = end

    def _append_line(self, origin: Received, offset: int, data: bytes) -> None:
        unfinished = not data.endswith(b"\n")
        if unfinished or self._continuing:
            text = self._decoder.decode(data, final=not unfinished)
        else:
            text = data.decode(self._charset, "replace")
        entry = self._append(origin.ts, "rx", offset, text.rstrip("\r\n"), data)
        entry.cut = CUTS[self._continuing, unfinished]
        entry.redacted, entry.ts_estimated = origin.redacted, origin.ts_estimated
        self._continuing = unfinished

    def _append(
        self, ts: int, direction: Literal["rx", "tx", "event"], offset: int, line: str, data: bytes
    ) -> Entry:
        entry = Entry(
            self.next_seq, ts, self._source, direction, offset, line, data.hex(), len(data)
        )
        self.next_seq += 1
        self.entries.append(entry)
        return entry


def _times_of_lines(reads: list[Received]) -> list[tuple[int, int]]:
    """A line has the time of the read that brought its first byte."""
    times, starts_line = [], True
    for read in reads:
        if read.data:
            ends_line = read.data[-1] == _LINE_FEED
            if count := starts_line + stringzilla.count(read.data, b"\n") - ends_line:
                times.append((read.ts, count))
            starts_line = ends_line
    return times
