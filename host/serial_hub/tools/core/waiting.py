"""Waits that end at a crash, or that say after a time-out what the device did meanwhile."""

from collections.abc import Awaitable
from typing import NamedTuple

from msgspec.structs import replace

from serial_hub.hub.reader import Collector, Goal, Reader
from serial_hub.incidents.incident import Incident, named
from serial_hub.incidents.scanning import StreamScanner
from serial_hub.logs.records import Position
from serial_hub.pieces import Piece
from serial_hub.text.patterns import Groups
from serial_hub.tools.tool import Call, Result

# How long a wait goes on for the rest of a dump, and the silence that ends one with no last line.
_DUMP_MS, _DUMP_IDLE_MS = 3000, 300
# The limit on all of a regex's groups together, in a result for an agent.
_MOST_CAPTURED_CHARS = 256


class Outcome(NamedTuple):
    reason: str
    incidents: tuple[Incident, ...] = ()
    groups: Groups | None = None
    failed_on: str | None = None

    def fields(self, *, bounded: bool) -> Result:
        reason = self.reason
        fields: Result = {
            "matched": reason == "match",
            "timed_out": reason == "budget",
            "stopped_reason": reason,
        }
        if not (self.groups or self.incidents) and self.failed_on is None:
            return fields
        numbered = self.groups.numbered if self.groups and reason == "match" else []
        most = _MOST_CAPTURED_CHARS // max(len(numbered), 1) + 16
        if sum(len(each or "") for each in numbered or [self.failed_on]) <= _MOST_CAPTURED_CHARS:
            bounded = False

        def cut(text: str | None) -> str | None:
            return f"{text[:most]}…" if bounded and text and len(text) > most else text

        if self.groups and numbered:
            fields["groups"] = list(map(cut, numbered))
            if self.groups.named:
                fields["named_groups"] = {k: cut(v) for k, v in self.groups.named.items()}
        if self.failed_on is not None:
            fields["failed_on"] = cut(self.failed_on)
        return fields | ({"incidents": named(self.incidents)} if self.incidents else {})


async def wait(call: Call, reader: Reader, goal: Goal, collect: Collector) -> Outcome:
    if goal.at_crash:
        return await _wait_for_crash(call, reader, goal, collect)
    start = reader.position
    reason = await reader.wait(goal, collect)
    if reason not in ("budget", "disconnected") or reader.offset == start.offset:
        return Outcome(reason, groups=reader.groups)
    # Only now, so that a wait that succeeds pays nothing for it.
    return Outcome(reason, await incidents_between(call, start, reader.offset))


async def incidents_between(call: Call, start: Position, end: int) -> tuple[Incident, ...]:
    scanner = StreamScanner(call.hub.incidents.rules, call.connection.charset)
    await call.connection.reader(start).wait(Goal(max_bytes=end - start.offset), scanner.add)
    return tuple(scanner.incidents)


async def _wait_for_crash(call: Call, reader: Reader, goal: Goal, collect: Collector) -> Outcome:
    scanner = StreamScanner(call.hub.incidents.rules, call.connection.charset)
    start = reader.offset

    def scan_and_collect(piece: Piece) -> Awaitable[None] | None:
        scanner.add(piece)
        return collect(piece)

    def has_begun() -> bool:
        return any(each.is_crash for each in scanner.incidents)

    def has_ended() -> bool:
        return any(each.is_crash for each in scanner.ended)

    def is_over() -> bool:
        return has_begun() or bool(goal.until and goal.until())

    reason = await reader.wait(replace(goal, until=is_over), scan_and_collect)
    if has_begun() and not has_ended():
        room = goal.max_bytes and max(goal.max_bytes - (reader.offset - start), 0)
        rest = Goal(goal.timeout_ms and _DUMP_MS, _DUMP_IDLE_MS, max_bytes=room)
        await reader.wait(replace(rest, silence_from=start, until=has_ended), scan_and_collect)
    return Outcome("crash" if has_begun() else reason, tuple(scanner.incidents), reader.groups)
