"""incidents: a log's boots and crashes, with their source lines."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from serial_hub.errors import HubError
from serial_hub.hub.connection import Client
from serial_hub.hub.hub import Hub
from serial_hub.incidents.history import History, folded
from serial_hub.incidents.incident import Incident
from serial_hub.logs import omissions
from serial_hub.logs.search import Query
from serial_hub.logs.view import LogView
from serial_hub.operations.base import MAX_RESULT_BYTES
from serial_hub.operations.incidents import Crash, Frame, Happened, Incidents
from serial_hub.symbols.decoder import Decoder
from serial_hub.text.times import readable_time
from serial_hub.tools import naming
from serial_hub.tools.core.logs import in_thread, range_of, sources_named
from serial_hub.tools.excerpt import json_size
from serial_hub.tools.files import reachable
from serial_hub.tools.tool import Call, plain, tool

_MOST_WARNINGS = 5
_MOST_REASONS = 12


@tool(read_only=True)
async def incidents(call: Call, arguments: Incidents) -> Happened:
    query = range_of(arguments)
    sources = await sources_named(call, arguments.connection_id)
    elf, name = str(arguments.elf or ""), str(arguments.connection_id or "")
    happened = await summarise(call, sources, query, elf, name, bool(arguments.include_text))
    return await asyncio.to_thread(_fitted, happened) if call.bounded else happened


async def summarise(
    call: Call, sources: list[str], query: Query, elf: str, name: str, with_text: bool
) -> Happened:
    """`name` is what the caller called the log, which may be a profile."""
    settled = await asyncio.gather(*map(call.hub.logs.settled, sources))
    return await in_thread(query, lambda: _summarise(call, settled, query, elf, name, with_text))


def _summarise(
    call: Call,
    settled: list[Callable[[], LogView]],
    query: Query,
    elf: str,
    name: str,
    with_text: bool,
) -> Happened:
    watch, happened = call.hub.incidents, Happened(0, {}, [])
    named = reachable(call.client, elf, writing=False) if elf else None
    decoder, rules = Decoder(named), watch.read_rules()
    boots: list[Incident] = []
    crashes: list[tuple[int, Crash]] = []
    lacks: list[Iterator[str]] = []
    for make_view in settled:
        index = watch.index((view := make_view()).folder)
        history = index.catch_up(make_view, rules)
        found = [each for each in history.incidents if _overlaps(query, each)]
        boots += [each for each in found if not each.is_crash]
        first = view.first()
        if any(each.addresses for each in found):
            decoder.fallback, problems = _profile_elf(call.hub, call.client, name, view.source)
            lacks.append(iter(problems))
        for incident in folded(each for each in found if each.is_crash):
            crash = _crash(incident, decoder)
            crash.source = view.source if len(settled) > 1 else None
            crash.evicted = first is None or incident.seq < first.seq
            crash.text = (incident.text or None) if with_text else None
            crashes.append((incident.earliest_ts, crash))
        lacks += [_not_kept(view.source, history, query, index.problem), _lacks(call, view, query)]
    reasons = Counter[str]()
    for boot in boots:
        reasons[boot.cause or "unknown"] += boot.count
    happened.boots, happened.reset_reasons = reasons.total(), dict(reasons.most_common())
    happened.last_boot = readable_time(max(boot.ts for boot in boots)) if boots else None
    happened.crashes = [crash for _, crash in sorted(crashes, key=lambda each: each[0])]
    slow = (f"the rule {text!r} ran out of time; simplify it" for text in rules.too_slow())
    more = "more is missing; ask for a narrower range"
    happened.warnings = omissions.first_few(itertools.chain(slow, *lacks), _MOST_WARNINGS, more)
    return happened


def describe(hub: Hub, source: str, incident: Incident) -> Crash:
    """One crash, with its text. Blocks."""
    elf, _ = _profile_elf(hub, Client("hub", hub.settings, confined=False), "", source)
    crash = _crash(incident, Decoder(fallback=elf))
    crash.text = incident.text
    return crash


def _profile_elf(hub: Hub, client: Client, name: str, source: str) -> tuple[Path | None, list[str]]:
    """The ELF, or why the client cannot have it."""
    try:
        elf = naming.profile_elf(hub, client, name, source)
        return reachable(client, elf, writing=False) if elf else None, []
    except HubError as error:
        return None, [f"{source}: no profile's ELF is used: {error}"]


def _crash(incident: Incident, decoder: Decoder) -> Crash:
    frames, note = [], None
    if incident.frames and len(incident.addresses) == len(incident.frames):
        decoded, note = decoder.decode(incident.addresses, incident.elf_sha256)
        frames = [msgspec.convert(frame.as_json(), Frame) for frame in decoded]
    else:  # The device has named them itself.
        for each in incident.frames:
            address = None if each.address is None else f"{each.address:#010x}"
            frames.append(Frame(address, each.function, each.file, each.line))
    return Crash(
        kind=incident.kind,
        cause=incident.cause,
        place=incident.place or None,
        count=incident.count,
        first=readable_time(incident.earliest_ts),
        last=readable_time(incident.ts),
        uptime_ms=incident.uptime_ms,
        first_seq=incident.first_seq,
        seq_from=incident.seq,
        seq_to=incident.last_seq,
        frames=frames,
        note=note,
    )


def _overlaps(query: Query, incident: Incident) -> bool:
    return _is_within(
        query, (incident.ts, incident.seq), (incident.earliest_ts, incident.earliest_seq)
    )


def _is_within(query: Query, above: tuple[int, int], below: tuple[int, int]) -> bool:
    """Whether one time and seq are past the range's start, and another before its end."""
    return (
        above[0] >= (query.time_from or 0)
        and above[1] >= (query.seq_from or 0)
        and (query.time_to is None or below[0] <= query.time_to)
        and (query.seq_to is None or below[1] <= query.seq_to)
    )


def _not_kept(source: str, history: History, query: Query, problem: str | None) -> Iterator[str]:
    if problem:
        yield f"{problem}, so only the incidents that are still in the log are known"
    dropped = history.dropped_until_ts
    oldest_seq = min((each.seq for each in history.incidents), default=0)
    if dropped and (query.time_from or 0) <= dropped and (query.seq_from or 0) <= oldest_seq:
        yield f"{source}: there were too many incidents to keep all up to {readable_time(dropped)}"
    if any(
        _overlaps(query, each)
        and not _is_within(query, (each.earliest_ts, each.earliest_seq), (each.ts, each.seq))
        for each in history.incidents
    ):
        yield f"{source}: old repeats are kept in bulk, so the counts include some beyond the range"


def _lacks(call: Call, view: LogView, query: Query) -> Iterator[str]:
    """Warnings about what the log is missing, since a crash may have been there."""
    if call.hub.logs.is_filing(view.source):
        yield f"{view.source}: a bridge's backlog is still arriving; ask again"
    yield from filter(None, [call.hub.logs.refusal(view.source)])
    yield from omissions.missing_entries(view, query)
    yield from omissions.closed_since(view, query)
    yield from omissions.breaks(view, query)
    yield from omissions.damaged_lines(view)


def _fitted(happened: Happened) -> Happened:
    """Shorten texts, then frames, and only then leave out the crashes that ended longest ago."""

    def is_too_large() -> bool:
        return json_size(plain(happened)) > MAX_RESULT_BYTES

    happened.reset_reasons = dict(itertools.islice(happened.reset_reasons.items(), _MOST_REASONS))
    for chars, frames in ((4000, 32), (2000, 12), (1000, 6), (300, 3), (0, 1)):
        if not is_too_large():
            return happened
        for crash in happened.crashes:
            if crash.text and len(crash.text) > chars:
                crash.text = f"{crash.text[:chars]}…" if chars else None
            crash.more_frames += len(crash.frames[frames:])
            del crash.frames[frames:]
    by_age = sorted(happened.crashes, key=lambda crash: crash.last)
    while by_age and (len(by_age) > 100 or is_too_large()):
        happened.crashes.remove(by_age.pop(0))
        happened.omitted += 1
    return happened
