"""Where `serial-hub log` gets its entries: the log folder, or a remote hub that reads it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Protocol

import msgspec

from serial_hub.cli import options
from serial_hub.cli.console import diagnose, warn
from serial_hub.errors import HubError
from serial_hub.ipc import hosts, locator
from serial_hub.ipc.blocking import BlockingCalls
from serial_hub.logs.reading import Batch, LogReading, Request
from serial_hub.logs.records import Entry


class Backtraces(Protocol):
    def under(self, entry: Entry) -> list[str]: ...

    def after_batch(self) -> Iterator[str]: ...


@contextlib.contextmanager
def read(
    ports: list[str], request: Request, elf: Path | None, *, decodes: bool
) -> Iterator[tuple[Iterator[Batch], Backtraces | None]]:
    """Crashes are decoded with that ELF or, if the one port is a profile, with the profile's."""
    profile = ports[0] if decodes and len(ports) == 1 else None
    with options.user_hub() as hub:
        info = hub.call("service_info")
        warn(info)
        if not ports:
            _settle(hub, None)
        sources = list(dict.fromkeys(_source_of(hub, port) for port in ports))
        if hosts.choose():
            asked = {"source": next(iter(sources), None), "request": msgspec.to_builtins(request)}
            asked |= {"merged_with": sources[1:]} if sources[1:] else {}
            asked |= {"elf": elf and str(elf.expanduser().absolute()), "profile": profile}
            hub.call("start_reading", asked)
            remote = _RemoteReading(hub)
            yield remote.batches(follow=request.follow), remote
            return
        connections = hub.call("get_status")["connections"] if request.follow else []
        open_sources = {each["source"] for each in connections}
    logs_dir, profiles_dir = Path(info["logs_dir"]), Path(info["profiles_dir"])
    reading = LogReading(logs_dir, sources, open_sources, diagnose)
    profiles_elf, backtraces = profile and _elf_of(profile, profiles_dir), None
    if elf or profiles_elf:
        # These are slow to import.
        from serial_hub.incidents.backtraces import LogBacktraces
        from serial_hub.incidents.rules import load_rules
        from serial_hub.symbols.decoder import Decoder

        decoder = Decoder(elf, Path(str(profiles_elf)) if profiles_elf else None)
        rules = load_rules(profiles_dir)
        backtraces = LogBacktraces(decoder, rules, logs_dir, reading.reached)
    yield reading.batches(request, locator.is_running), backtraces


def _elf_of(profile: str, profiles_dir: Path) -> object:
    from serial_hub.hub.profiles import Profiles

    with contextlib.suppress(HubError):  # A log can be read without the profiles.
        return Profiles(profiles_dir).all().get(profile, {}).get("elf")
    return None


def _source_of(hub: BlockingCalls, port: str) -> str:
    newest = _settle(hub, port)
    if newest:
        return str(newest[0]["conn"])
    return str(hub.call("log_stats", {"connection_id": port})["sources"][0]["source"])


def _settle(hub: BlockingCalls, port: str | None) -> list[dict[str, Any]]:
    """Ask for the newest entry, which makes the hub write out all that it has."""
    newest = hub.call("log_query", {"connection_id": port, "order": "desc", "limit": 1})
    if warning := newest.get("incomplete"):
        diagnose(warning)
    if error := newest["retention"].get("error"):
        diagnose(f"the newest entries are not on disk, so they are left out: {error}")
    return list(newest["entries"])


class _RemoteReading:
    """The batches and the frames of `tools/internal/log_reading.py`."""

    def __init__(self, hub: BlockingCalls) -> None:
        self._hub = hub
        self._frames: list[dict[str, Any]] = []
        self._after_batch: list[str] = []

    def batches(self, *, follow: bool) -> Iterator[Batch]:
        yield self._batch()
        while follow:
            yield self._batch()

    def under(self, entry: Entry) -> list[str]:
        due = [f for f in self._frames if f["conn"] == entry.conn and f["seq"] <= entry.seq]
        self._frames = [each for each in self._frames if each not in due]
        return [line for each in due for line in each["lines"]]

    def after_batch(self) -> Iterator[str]:
        return iter(self._after_batch)

    def _batch(self) -> Batch:
        page: dict[str, Any] = {}
        while "after_batch" not in page:
            page = self._hub.call("read_on")
            for note in page["notes"]:
                diagnose(note)
            self._frames += page["frames"]
            yield from msgspec.convert(page["entries"], list[Entry])
        self._after_batch = page["after_batch"]
