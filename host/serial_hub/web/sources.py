"""What the page needs to know of ports that nobody has open."""

import asyncio
import contextlib
import itertools
from collections import deque

from serial_hub.errors import HubError
from serial_hub.links.base import LineSettings
from serial_hub.logs.header import read_header
from serial_hub.logs.search import Query, search
from serial_hub.logs.view import LogView
from serial_hub.operations.payload import CHARSETS
from serial_hub.tools.core.logs import in_thread, sources_named
from serial_hub.tools.tool import Arguments, Call, Result, tool

_CHARSET_SAMPLE_LINES = 100


class OfSource(Arguments):
    source: str


@tool(read_only=True)
async def log_sources(call: Call, arguments: Arguments) -> Result:
    """Every source that has a log. Its `first_seq` rises when the log is cleared."""
    logs = call.hub.logs

    def describe(source: str) -> Result:
        fields: Result = {"source": source, "address": "", "first_seq": 1, "changed_at": 0}
        with contextlib.suppress(OSError, HubError):  # One bad folder must not hide the others.
            fields["address"] = logs.address(source)
            fields["first_seq"] = read_header(logs.root / source).first_seq
            fields["changed_at"] = (logs.root / source).stat().st_mtime
        return fields

    sources = await sources_named(call, None)
    return {"sources": await asyncio.to_thread(list, map(describe, sources))}


@tool(read_only=True)
async def last_settings(call: Call, arguments: OfSource) -> Result:
    """The line settings that a source had last, or none if its log no longer says."""
    query = Query("event", descending=True, as_stored=True)
    views = [await call.hub.logs.view(each) for each in await sources_named(call, arguments.source)]

    def find() -> Result:
        events = (hit.entry for hit in search(views, query, {}))
        last = next((each for each in events if each.event in ("opened", "reconfigured")), None)
        settings = last and LineSettings.at_end_of(last.line)
        return vars(settings) if settings else {}

    return await in_thread(query, find)


def charset_between(view: LogView, start: int, end: int) -> str:
    """Of those offsets. A log does not name it, but has each line as text and as bytes. Blocks."""
    entries = itertools.takewhile(lambda entry: entry.offset < end, view.walk_from_offset(start))
    not_ascii = (e for e in entries if e.dir == "rx" and e.end > start and not e.line.isascii())
    telling = deque(not_ascii, _CHARSET_SAMPLE_LINES)

    def fitting_lines(charset: str) -> int:
        return sum(entry.line.encode(charset, "replace").hex() in entry.hex for entry in telling)

    return max(CHARSETS, key=fitting_lines)  # In a tie the first, which is UTF-8.
