"""A range of a log for the page to download, in parts, so that it can show progress and cancel."""

import base64
import itertools
from collections.abc import Iterator
from typing import Literal

from msgspec.structs import replace

from serial_hub.errors import NotFound
from serial_hub.hub.hub import ToolState
from serial_hub.logs import omissions
from serial_hub.logs.joining import as_row, joined, whole
from serial_hub.logs.records import Entry
from serial_hub.logs.search import Query, search
from serial_hub.logs.view import LogView
from serial_hub.operations.logs import Moment
from serial_hub.reports import markup
from serial_hub.reports.timeline import Timeline
from serial_hub.tools.core.logs import in_thread, sources_named
from serial_hub.tools.frames.report import STILL_FILING, begin_timeline
from serial_hub.tools.tool import Arguments, Call, Result, tool

_PART_ENTRIES = 2000
_PART_BYTES = 1024 * 1024
_MOST_WARNINGS = 3


class Saving(ToolState):
    """The download that a page has under way. It has one at most."""

    current: tuple[Query, Iterator[Result]] | None = None


class SaveArguments(Arguments):
    source: str
    form: Literal["text", "raw", "report"]
    time_from: Moment | None = None
    time_to: Moment | None = None


@tool(read_only=True)
async def start_saving(call: Call, arguments: SaveArguments) -> Result:
    """`save_on` then gives the parts. Progress runs from `first_seq` to `last_seq`."""
    (source,) = await sources_named(call, arguments.source)
    logs, form = call.hub.logs, arguments.form
    view, times = await logs.view(source), (arguments.time_from, arguments.time_to)
    direction: Literal["rx"] | None = "rx" if form == "raw" else None
    query = Query(direction, None, None, *times, as_stored=form == "raw")

    def edge(descending: bool) -> int | None:
        hits = search([view], replace(query, descending=descending), {})
        return next((hit.entry.seq for hit in hits), None)

    first, last = await in_thread(query, lambda: (edge(False), edge(True)))
    if first is None and form != "report":  # A report may still tell of crashes that were evicted.
        raise NotFound(f"The log of {source} has nothing in that range")
    if form == "report":
        parts = _report(*await begin_timeline(call, source, query))
    else:
        notes = [logs.refusal(source), STILL_FILING * logs.is_filing(source)]
        parts = _log(view, query, list(filter(None, notes)))
    call.hub.kept(Saving, call.client).current = query, parts
    return {"first_seq": first or 0, "last_seq": last or 0}


@tool(read_only=True)
async def save_on(call: Call, arguments: Arguments) -> Result:
    """The next part: the `seq` that is reached, and `lines` with their times or `base64`. The last
    has only `warnings`.
    """
    saving = call.hub.kept(Saving, call.client)
    current, saving.current = saving.current, None  # A cancelled call ends the download.
    if current is None:
        raise NotFound("The download was cut short; save again")
    query, parts = current
    part = await in_thread(query, lambda: next(parts))
    if "warnings" not in part:
        saving.current = current
    return part


def _log(view: LogView, query: Query, notes: list[str]) -> Iterator[Result]:
    entries = (hit.entry for hit in search([view], query, {}))
    # Typing makes an entry of every key and of its echo.
    for batch in _batches(entries if query.as_stored else map(whole, joined(entries, "keys"))):
        if query.as_stored:
            part = _bytes(bytes.fromhex("".join(entry.hex for entry in batch)))
        else:
            part = {"lines": [(entry.ts, as_row(entry)) for entry in batch]}
        yield part | {"seq": batch[-1].seq}
    lacks = itertools.chain(
        notes,
        omissions.missing_entries(view, query),
        omissions.damaged_lines(view),
        omissions.breaks(view, query) if query.as_stored else [],  # Text shows them as events.
    )
    yield {"warnings": omissions.first_few(lacks, _MOST_WARNINGS, "More is missing")}


def _report(timeline: Timeline, filling: Iterator[Entry]) -> Iterator[Result]:
    for batch in _batches(filling):
        yield {"seq": batch[-1].seq}
    html = markup.document(f"Timeline of {timeline.source}", timeline.render()[0])
    content = html.encode(errors="replace")
    for start in range(0, len(content), _PART_BYTES):
        yield _bytes(content[start : start + _PART_BYTES])
    yield {"warnings": timeline.warnings}


def _batches(entries: Iterator[Entry]) -> Iterator[list[Entry]]:
    batch, size = [], 0
    for entry in entries:
        batch.append(entry)
        size += entry.bytes
        if len(batch) == _PART_ENTRIES or size >= _PART_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _bytes(data: bytes) -> Result:
    return {"base64": base64.b64encode(data).decode()}
