"""Cut a search's hits into a page of bounded size, with a cursor to the next. Blocks."""

import base64
import itertools
import json
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

import msgspec

from serial_hub.errors import Invalid
from serial_hub.logs.records import MARKS, Entry
from serial_hub.logs.search import Hit, Place, Query, place_of
from serial_hub.text import lines
from serial_hub.tools.excerpt import ALWAYS_HEX_BYTES, has_controls, json_size
from serial_hub.tools.tool import Result

_MAX_CURSOR_BYTES = 1024 * 1024

Describe = Callable[[Entry, bool | None], Result]
"""Takes an entry and `include_hex`."""


@dataclass(frozen=True)
class PageLimits:
    hits: int
    json_bytes: int
    include_hex: bool | None


def read_cursor(cursor: str | None, descending: bool) -> dict[str, Place]:
    """How far earlier pages got in each source."""
    if not cursor:
        return {}
    try:
        packed = zlib.decompressobj().decompress(
            base64.urlsafe_b64decode(cursor), _MAX_CURSOR_BYTES
        )
        was_descending, shown = msgspec.json.decode(packed, type=tuple[bool, dict[str, Place]])
    except (ValueError, zlib.error, msgspec.DecodeError):
        raise Invalid("cursor is not valid; pass a next_cursor exactly as it came") from None
    if was_descending != descending:
        raise Invalid("cursor is from a query in the other order; repeat that query's arguments")
    return shown


def page(
    hits: Iterator[Hit],
    shown: dict[str, Place],
    descending: bool,
    limits: PageLimits,
    describe: Describe | None = None,
) -> Result:
    entries: list[Result] = []
    room, truncated = limits.json_bytes, False
    shown, cursor_bytes = dict(shown), _cursor_bytes(shown)
    for count, hit in enumerate(hits):
        if count == limits.hits:
            truncated = True
            break
        group, source = _group(hit, describe or _fields, limits.include_hex), hit.entry.conn
        if source not in shown:
            cursor_bytes = _cursor_bytes(shown | {source: place_of(hit.entry)})
        size, kept_after = json_size(group), len(hit.after)
        if size > room - cursor_bytes:
            if count:
                truncated = True
                break
            kept_after = _shrink(group, len(hit.before), room - cursor_bytes)
            size = json_size(group)
        entries += group
        room -= size
        shown[source] = place_of([hit.entry, *hit.after][kept_after])
    return {
        "entries": entries,
        "count": len(entries),
        "truncated": truncated,
        "next_cursor": _cursor(shown, descending) if truncated else None,
    }


def brief_page(
    hits: Iterator[Hit], shown: dict[str, Place], query: Query, limits: PageLimits
) -> Result:
    """Each entry as one line of text, under a heading wherever the source or the date changes."""
    latest, described = None, itertools.count()

    def describe(entry: Entry, include_hex: bool | None) -> Result:
        nonlocal latest
        day, row = _row(entry, include_hex)
        # The first hit may lose the context before it, so all of that carries the heading.
        may_come_first = next(described) <= query.context
        if latest != (latest := f"{entry.conn} {day}") or may_come_first:
            return {"heading": latest, "line": row}
        return {"line": row}

    found = page(hits, shown, query.descending, limits, describe)
    rows, above = [], None
    for fields in found.pop("entries"):
        if above != (above := fields.get("heading", above)):
            rows.append(above)
        rows.append(
            " " * fields.get("context", 0) + fields["line"] + "…" * fields.get("clipped", 0)
        )
    return {"lines": rows, "count": 0} | {name: value for name, value in found.items() if value}


def _row(entry: Entry, include_hex: bool | None) -> tuple[str, str]:
    day, time = datetime.fromtimestamp(entry.ts / 1000).isoformat(" ", "milliseconds").split()
    text = lines.shown(entry.line) if entry.dir == "rx" else entry.line
    if include_hex is None:
        has_bell = "\a" in lines.without_escapes(entry.line)  # It may be a byte of a frame.
        include_hex = "\ufffd" in entry.line or has_controls(text) or has_bell
    by = f"{entry.by}: " if entry.by else ""
    exact = f" [hex {entry.hex}]" if include_hex and entry.hex else ""
    return day, f"{entry.seq} {time} {MARKS[entry.dir]} {by}{text}{exact}"


def _cursor(shown: dict[str, Place], descending: bool) -> str:
    packed = zlib.compress(json.dumps([descending, shown], separators=(",", ":")).encode())
    return base64.urlsafe_b64encode(packed).decode()


def _cursor_bytes(shown: dict[str, Place]) -> int:
    """With room for every place to move on."""
    return len(_cursor(shown, descending=False)) + 16 * len(shown) + 32


def _group(hit: Hit, describe: Describe, include_hex: bool | None) -> list[Result]:
    if not (hit.before or hit.after):
        return [describe(hit.entry, include_hex)]

    def as_context(entries: list[Entry]) -> list[Result]:
        return [describe(entry, include_hex) | {"context": True} for entry in entries]

    return [*as_context(hit.before), describe(hit.entry, include_hex), *as_context(hit.after)]


def _fields(entry: Entry, include_hex: bool | None) -> Result:
    fields: Result = msgspec.to_builtins(entry)
    if entry.dir == "rx" and (line := lines.shown(entry.line)) != entry.line:
        fields["line"] = line
        if include_hex:
            fields["raw"] = entry.line
    if include_hex is None:
        is_short = entry.bytes <= ALWAYS_HEX_BYTES
        include_hex = is_short or "\ufffd" in entry.line or has_controls(entry.line)
    if not include_hex:
        del fields["hex"]
    return fields


def _shrink(group: list[Result], hit_index: int, room: int) -> int:
    """Make a page's first hit fit: drop its farthest context, and then clip the entry itself.

    Returns how many entries are left after it.
    """
    while json_size(group) > room and len(group) > 1:
        is_first_farther = hit_index > len(group) - 1 - hit_index
        del group[0 if is_first_farther else -1]
        hit_index -= is_first_farther
    fields = group[0]
    while json_size(group) > room and (fields["line"] or fields.get("hex")):
        fields["clipped"] = True
        fields.pop("raw", None)
        fields["line"] = fields["line"][: len(fields["line"]) * 3 // 4]
        if "hex" in fields:
            fields["hex"] = fields["hex"][: len(fields["hex"]) * 3 // 8 * 2]
    return len(group) - 1 - hit_index
