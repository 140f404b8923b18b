"""A port's last few writes and what followed each, by which a new reply is judged."""

import asyncio
import itertools

from serial_hub.framing.past_write import PastWrite
from serial_hub.hub.port import Port
from serial_hub.logs.records import Position, Received, Sent
from serial_hub.logs.replay import record_of
from serial_hub.logs.view import LogView
from serial_hub.pieces import now_ms

# These bound the work that is added to each request.
_MAX_WRITES = 4
_MAX_BYTES = 4096
_MAX_RECORDS = 64


async def past_writes(port: Port, before: Position, barrier: int) -> list[PastWrite]:
    """Newest first. Each command of the CLI may open the port anew, so the log counts too."""
    timeline = port.recording.timeline
    writes: list[PastWrite] = []
    end = barrier
    for mark in itertools.islice(reversed(timeline.marks), _MAX_RECORDS):
        if mark.after > before or not isinstance(sent := mark.record, Sent):
            continue
        if len(writes) == _MAX_WRITES or sent.offset < timeline.start:
            return writes
        received = timeline.bytes_between(sent.offset, min(end, sent.offset + _MAX_BYTES))
        writes.append(PastWrite(sent.data[:_MAX_BYTES], received, now_ms() - sent.ts))
        end = sent.offset
    if writes or not timeline.marks:
        return writes
    opened_ts = timeline.marks[0].record.ts
    view = await port.recording.log_view(timeline.marks[0].record.offset)
    return await asyncio.to_thread(_logged_writes, view, opened_ts)


def _logged_writes(view: LogView, before_ts: int) -> list[PastWrite]:
    last, received = view.last(), b""
    writes: list[PastWrite] = []
    for entry in reversed(list(view.walk(max(last.seq - _MAX_RECORDS, 1))) if last else []):
        if entry.dir == "event" or entry.ts >= before_ts:
            continue
        if not isinstance(record := record_of(entry), Received | Sent):
            break  # It is damaged.
        if entry.dir == "rx":
            received = (record.data + received)[:_MAX_BYTES]
        else:
            writes.append(PastWrite(record.data[:_MAX_BYTES], received, now_ms() - entry.ts))
            received = b""
    return writes[:_MAX_WRITES]
