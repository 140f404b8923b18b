"""The samples for the page's plot: the newest in a port's log, and then those that arrive."""

import asyncio
import itertools
from collections.abc import Iterable

from serial_hub.hub.reader import Reader
from serial_hub.hub.user import PortUser
from serial_hub.logs.joining import continues
from serial_hub.logs.records import LAST_MARK, Event, Position, Received, TimelineRecord
from serial_hub.logs.replay import replay
from serial_hub.logs.view import LogView
from serial_hub.text.samples import Sample, Sampler, parse
from serial_hub.tools.core.logs import sources_named
from serial_hub.tools.tool import Arguments, Call, Result, tool
from serial_hub.web.sources import charset_between

MAX_SAMPLES = 10_000
# How far back they are looked for, and how far a plot may fall behind before it starts over.
MAX_LOOK_BACK_ENTRIES = 100_000
MAX_LOOK_BACK_BYTES = 4 * 1024 * 1024
_STEP_BYTES = 256 * 1024
_BREAKS = ("gap", "opened", "closed", "disconnected", "unclean_stop")

Cursor = tuple[int, int, str | None]
"""A position, and the sampler's unfinished line there in hex."""


class SamplesArguments(Arguments):
    source: str
    cursor: Cursor | None = None


@tool(read_only=True)
async def samples(call: Call, arguments: SamplesArguments) -> Result:
    """Each sample is a list of names with their values, or null where bytes may be missing."""
    (source,) = await sources_named(call, arguments.source)
    port, cursor = call.hub.ports.get(source), arguments.cursor
    is_new = cursor is None or bool(port and port.end - cursor[0] > MAX_LOOK_BACK_BYTES)
    if cursor is None or is_new:
        cursor = await asyncio.to_thread(_start, await call.hub.logs.view(source)), 0, None
    position = Position(*cursor[:2])
    if port:
        charset = port.charset
        reader = Reader(port, PortUser(call.client.name, charset), position, uses_log=True)
        records, position = await reader.read(_STEP_BYTES), reader.position
        has_more = bool(records) and (reader.is_from_log or port.end - reader.offset > _STEP_BYTES)
    else:
        view = await call.hub.logs.view(source)
        records, position = await asyncio.to_thread(_logged, view, position)
        has_more = bool(records)
        charset = await asyncio.to_thread(charset_between, view, cursor[0], position.offset)
    sampler = Sampler(charset, None if cursor[2] is None else bytes.fromhex(cursor[2]))
    found = await asyncio.to_thread(_sample, sampler, records) if records else []
    return {
        "samples": [each and list(each.items()) for each in found],
        "cursor": [*position, None if sampler.line is None else sampler.line.hex()],
        "is_new": is_new,
        "has_more": has_more,
        "is_open": port is not None,
    }


def _start(view: LogView) -> int:
    """The offset of a line that has at least MAX_SAMPLES after it, if the log has so many."""
    count = size = offset = 0
    for entry in itertools.islice(view.walk(descending=True), MAX_LOOK_BACK_ENTRIES):
        offset = entry.offset
        if count > MAX_SAMPLES or (size := size + entry.bytes) > MAX_LOOK_BACK_BYTES:
            break
        if entry.dir == "rx":
            lines = entry.line.split("\r")[continues(entry) :]
            count += sum(bool(parse(line)) for line in lines)
    return offset


def _logged(view: LogView, position: Position) -> tuple[list[TimelineRecord], Position]:
    records, start, last = [], position, view.last()
    for record in replay(view, start, Position(last.end if last else 0, LAST_MARK)):
        records.append(record)
        position = position.after(record)
        if position.offset - start.offset > _STEP_BYTES:
            break
    return records, position


def _sample(sampler: Sampler, records: Iterable[TimelineRecord]) -> list[Sample | None]:
    found: list[Sample | None] = []
    for record in records:
        if isinstance(record, Received):
            found += sampler.feed(record.data)
        elif isinstance(record, Event) and record.kind in _BREAKS:
            sampler.interrupt()
            found.append(None)
    return found
