"""The tools that search, measure and clear logs."""

import asyncio
import itertools
from collections.abc import Callable, Iterator
from typing import TypeVar, cast

from msgspec.structs import replace

from serial_hub.errors import HubError, Invalid, NotFound, nearest
from serial_hub.hub.connection import source_of
from serial_hub.logs import omissions
from serial_hub.logs.search import Place, Query, search
from serial_hub.logs.store import LogStore
from serial_hub.logs.view import LogView
from serial_hub.operations.base import FilePath
from serial_hub.operations.incidents import Incidents
from serial_hub.operations.logs import Cleared, LogClear, LogQuery, LogStats, SourceStats, Stats
from serial_hub.text.patterns import Pattern
from serial_hub.tools import naming
from serial_hub.tools.core.log_digest import digest_page
from serial_hub.tools.core.log_page import PageLimits, brief_page, page, read_cursor
from serial_hub.tools.excerpt import json_size
from serial_hub.tools.listing import paged
from serial_hub.tools.tool import Call, Result, tool

# Room for the fields around the entries.
_ENVELOPE_BYTES = 1024
_LONGEST_ADVICE = 1024
_MOST_NAMED = 32
_MOST_WARNINGS = 3

T = TypeVar("T")


@tool(read_only=True)
async def log_query(call: Call, arguments: LogQuery) -> Result:
    return await query_logs(call, arguments, await sources_named(call, arguments.connection_id))


async def query_logs(call: Call, arguments: LogQuery, sources: list[str]) -> Result:
    """One page of these logs, merged by time."""
    logs = call.hub.logs
    query = replace(
        range_of(arguments),
        direction=arguments.dir,
        contains=arguments.contains,
        regex=Pattern(str(arguments.regex)) if arguments.regex else None,
        descending=arguments.order == "desc",
        context=arguments.context,
    )
    shown = {} if arguments.group else read_cursor(arguments.cursor, query.descending)
    settled = await asyncio.gather(*map(logs.settled, sources))

    def run() -> Result:
        views = [view() for view in settled]
        retention = _retention(logs, views)

        def answer(room: int) -> Result:
            limits = PageLimits(arguments.limit, room, arguments.include_hex)
            if arguments.count:
                found: Result = {"count": sum(1 for _ in search(views, query, {}))}
            elif arguments.group:
                found = digest_page(views, query, arguments.cursor, limits)
            elif arguments.brief:
                found = brief_page(search(views, query, shown), shown, query, limits)
            else:
                found = page(search(views, query, shown), shown, query.descending, limits)
            lacks = _omissions(logs, views, query, shown, found)
            if "entries" in found:
                return found | retention | _warnings(lacks)
            notes = found.get("warnings", []) + _problems(retention)
            return found | _warnings(itertools.chain(notes, lacks))

        room = arguments.max_bytes - _ENVELOPE_BYTES
        result = answer(room)
        if "warnings" in result and json_size(result) > arguments.max_bytes:
            result = answer(room - json_size(result["warnings"]))
        if damaged := sum(sum(view.damaged.values()) for view in views):
            retention["retention"]["damaged_lines"] = damaged
        return result

    return await in_thread(query, run)


@tool(read_only=True)
async def log_stats(call: Call, arguments: LogStats) -> Result:
    logs = call.hub.logs

    async def describe(source: str) -> SourceStats:
        fields = await asyncio.to_thread(logs.stats, await logs.view(source))
        stats = SourceStats(**fields, open=source in call.hub.ports)
        try:
            async with call.hub.far_end(call.client, source) as link:
                if link:
                    stats.bridge = await link.far_log_stats()
        except HubError as error:
            stats.bridge = {"error": str(error)}
        return stats

    sources = await asyncio.gather(
        *map(describe, await sources_named(call, arguments.connection_id))
    )
    total, disk_bytes = sum(s.entries for s in sources), sum(s.disk_bytes for s in sources)
    retain_bytes = _retain_bytes(logs, [source.retain_bytes for source in sources])
    result = Stats(logs.root, total, disk_bytes, retain_bytes, sources)
    return paged(call, result, arguments.cursor)


@tool(destructive=True)
async def log_clear(call: Call, arguments: LogClear) -> Cleared:
    if not (arguments.connection_id or arguments.confirm):
        raise Invalid("log_clear would delete every log; pass connection_id, or confirm: true")
    sources = await sources_named(call, arguments.connection_id)
    for source in sources:
        address = await asyncio.to_thread(call.hub.logs.address, source)
        call.hub.require_allowed(call.client, address or source)
    named = sources[:_MOST_NAMED] if call.bounded else sources
    result = Cleared(named, cleared=0, omitted=len(sources) - len(named))
    for source in sources:
        try:
            async with call.hub.far_end(call.client, source) as link:
                if link:
                    result.bridge_bytes += await link.clear_far_log()
        except HubError as error:
            result.warnings.append(f"the bridge's copy of {source} was not cleared: {error}")
        result.cleared += await call.hub.logs.clear(source)
    return result


def range_of(arguments: LogQuery | Incidents) -> Query:
    # The check has turned both into epoch ms.
    times = cast(tuple[int | None, int | None], (arguments.time_from, arguments.time_to))
    return Query(None, arguments.seq_from, arguments.seq_to, *times)


async def in_thread(query: Query, work: Callable[[], T]) -> T:
    """If the call is cancelled, the thread's searches end too."""
    try:
        return await asyncio.to_thread(work)
    except asyncio.CancelledError:
        query.abandoned.set()
        raise


async def sources_named(call: Call, wanted: FilePath | None) -> list[str]:
    """Every source, or the one that an id, a source or any name of a port means."""
    return await asyncio.to_thread(_sources_named, call, str(wanted or ""))


async def sources_of_all(call: Call, names: list[str]) -> list[str]:
    """The source of each name, once."""
    return list(dict.fromkeys([each for name in names for each in await sources_named(call, name)]))


def _sources_named(call: Call, wanted: str) -> list[str]:
    def is_own(source: str) -> bool:
        return not call.client.access or source in call.client.access.sources

    if is_own(source_of(wanted)) and call.hub.logs.has(source_of(wanted)):
        return [source_of(wanted)]
    known = list(filter(is_own, call.hub.logs.sources()))
    if not wanted:
        return known
    is_a_name = wanted.isprintable() and len(wanted) <= 1024
    named = naming.source_named(call.hub, call.client, wanted) if is_a_name else None
    if named and is_own(named):
        return [named]
    advice = nearest(source_of(wanted), known)
    if len(advice) > _LONGEST_ADVICE:
        advice = f"call log_stats to see the {len(known)} that there are"
    raise NotFound(f"there is no log for {wanted[:200]!r}; {advice}")


def _omissions(
    logs: LogStore, views: list[LogView], query: Query, shown: dict[str, Place], found: Result
) -> Iterator[str]:
    """What the logs lack in the part of the range that this page passed."""
    is_partial = found.get("truncated") and "groups" not in found
    reached = read_cursor(found["next_cursor"], query.descending) if is_partial else {}
    ranges = []
    for view in views:
        up_to = reached.get(view.source)
        if is_partial and up_to is None:
            continue  # A later page gets to it.
        ranges.append((view, omissions.page_range(query, shown.get(view.source), up_to)))
    for view, passed in ranges:
        yield from omissions.missing_entries(view, passed)
        yield from omissions.damaged_lines(view)
    yield from filter(None, (logs.refusal(view.source) for view in views))
    if query.contains or query.regex:
        for view, passed in ranges:
            yield from omissions.breaks(view, passed, with_closings=not (found["count"] or shown))
    elif query.direction == "rx":
        for view, passed in ranges:
            yield from omissions.breaks(view, passed)


def _warnings(sentences: Iterator[str]) -> Result:
    more = "more is missing; ask for a narrower range, or for dir=event"
    warnings = omissions.first_few(sentences, _MOST_WARNINGS, more)
    return {"warnings": warnings} if warnings else {}


def _problems(retention: Result) -> list[str]:
    """For the results that leave out `retention`."""
    return list(filter(None, [retention.get("incomplete"), retention["retention"].get("error")]))


def _retain_bytes(logs: LogStore, of_each: list[int]) -> int:
    """Of the one log that was asked about, or else the hub's setting."""
    return of_each[0] if len(of_each) == 1 else logs.retention.retain_bytes


def _retention(logs: LogStore, views: list[LogView]) -> Result:
    stats = [logs.stats(view) for view in views]
    retention = {
        "evicted_lines": sum(each["evicted_lines"] for each in stats),
        "disk_partitions": sum(each["partitions"] for each in stats),
        "disk_bytes": sum(each["disk_bytes"] for each in stats),
        "retain_bytes": _retain_bytes(logs, [each["retain_bytes"] for each in stats]),
        "part_bytes": logs.retention.part_bytes,
    }
    if errors := [each["error"] for each in stats if "error" in each]:
        retention["error"] = errors[0][-300:]
    filing = any(logs.is_filing(view.source) for view in views)
    incomplete = {"incomplete": "a bridge's backlog is still arriving; ask again"} if filing else {}
    earliest = [each["earliest_seq"] for each in stats if each["earliest_seq"]]
    return {"earliest_seq": min(earliest, default=None), "retention": retention, **incomplete}
