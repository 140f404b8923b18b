"""`serial-hub log` for a caller that cannot read the log folder. Agents are not offered these."""

import asyncio
import contextlib
from collections.abc import Generator
from typing import Any

import msgspec

from serial_hub.errors import HubError, Invalid, NotFound
from serial_hub.hub.hub import Hub
from serial_hub.hub.profiles import Profiles
from serial_hub.incidents.backtraces import LogBacktraces
from serial_hub.incidents.rules import load_rules
from serial_hub.logs.reading import LogReading, Request
from serial_hub.symbols.decoder import Decoder
from serial_hub.tools.core.logs import sources_named, sources_of_all
from serial_hub.tools.files import as_named, reachable
from serial_hub.tools.tool import Arguments, Call, Result, tool

_PAGE_CHARS = 1024 * 1024
_ENTRY_CHARS = 100
# A follower of a quiet port is answered after this many looks, so that its thread ends.
_MOST_EMPTY_BATCHES = 10


class ClientReading:
    """The log search or export that a client has in progress. A new one replaces it."""

    def __init__(self, hub: Hub) -> None:
        self.reading: LogReading | None = None
        self.pages: Generator[Result] | None = None
        self.turn = asyncio.Lock()

    async def close(self) -> None:
        if self.pages:
            with contextlib.suppress(ValueError):  # A thread still runs it, and then drops it.
                self.pages.close()


class StartArguments(Arguments):
    source: str | None = None
    merged_with: list[str] | None = None
    request: dict[str, Any]
    elf: str | None = None
    profile: str | None = None


@tool(read_only=True)
async def start_reading(call: Call, arguments: StartArguments) -> Result:
    """Begin a search or an export of some logs, or of all. `read_on` gives what it finds."""
    hub, notes = call.hub, list[str]()
    try:
        request = msgspec.convert(arguments.request, Request)
    except msgspec.ValidationError as error:
        raise Invalid(f"start_reading: 'request' is wrong: {error}") from None
    names = [name for name in (arguments.source, *(arguments.merged_with or ())) if name]
    sources = await sources_of_all(call, names)
    open_sources = set(hub.ports) & set(await sources_named(call, None))
    reading = LogReading(hub.settings.logs_dir, sources, open_sources, notes.append)
    backtraces = await asyncio.to_thread(_backtraces, call, arguments, reading)
    kept = hub.kept(ClientReading, call.client)
    kept.reading, kept.pages = reading, _pages(call, reading, request, backtraces, notes)
    return {}


@tool(read_only=True)
async def read_on(call: Call, arguments: Arguments) -> Result:
    """The next entries, notes and decoded frames. A batch's last page has `after_batch`."""
    kept = call.hub.kept(ClientReading, call.client)
    async with kept.turn:
        if kept.reading and kept.pages:
            kept.reading.only = await sources_named(call, None)
            if page := await asyncio.to_thread(next, kept.pages, None):
                return page
    raise NotFound("this client has no reading; call start_reading")


def _backtraces(call: Call, arguments: StartArguments, reading: LogReading) -> LogBacktraces | None:
    client, fallback = call.client, None
    elf = reachable(client, arguments.elf, writing=False) if arguments.elf else None
    with contextlib.suppress(HubError):  # A log can be read without the profile's ELF.
        profiles = Profiles(client.settings.profiles_dir).all()
        if named := profiles.get(arguments.profile or "", {}).get("elf"):
            fallback = reachable(client, str(named), writing=False)
    if not (elf or fallback):
        return None
    rules, root = load_rules(client.settings.profiles_dir), call.hub.settings.logs_dir
    return LogBacktraces(Decoder(elf, fallback), rules, root, reading.reached)


def _pages(
    call: Call,
    reading: LogReading,
    request: Request,
    backtraces: LogBacktraces | None,
    notes: list[str],
) -> Generator[Result]:
    entries: list[object] = []
    frames: list[Result] = []

    def page(**more: object) -> Result:
        made = {"entries": msgspec.to_builtins(entries), "frames": frames[:], "notes": notes[:]}
        for emptied in (entries, frames, notes):
            emptied.clear()
        return made | more

    for number, batch in enumerate(reading.batches(request)):
        size = 0
        for entry in batch:
            if size >= _PAGE_CHARS:
                yield page()
                size = 0
            entries.append(entry)
            size += len(entry.hex) + len(entry.line) + _ENTRY_CHARS
            if backtraces and (lines := backtraces.under(entry)):
                lines = [as_named(call.client, each) for each in lines]
                frames.append({"conn": entry.conn, "seq": entry.seq, "lines": lines})
        after = [as_named(call.client, e) for e in backtraces.after_batch()] if backtraces else []
        if entries or notes or after or number % _MOST_EMPTY_BATCHES == 0:
            yield page(after_batch=after)
