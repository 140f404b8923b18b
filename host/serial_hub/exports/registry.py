"""All of a hub's exports, and the ports that it keeps open for them or for the log."""

import asyncio
import dataclasses
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from serial_hub.errors import Conflict, Unsupported
from serial_hub.exports.forward import Forwarder
from serial_hub.exports.forwarded import ForwardedExport
from serial_hub.exports.listener import Listen, Listener, Network
from serial_hub.exports.shared_port import Export, SharedPort
from serial_hub.hub.connection import Connection
from serial_hub.hub.hub import Hub, OpenRequest
from serial_hub.hub.opener import Opener
from serial_hub.hub.timeline import DEFAULT_CAPACITY
from serial_hub.links.pacing import Pacing


@dataclass(frozen=True)
class Wanted:
    """The exports of one port."""

    listeners: Mapping[str, Listen]
    pty: Path | None
    allow: Sequence[Network]
    pacing: Pacing
    user: str | None = None
    """The user whose name their clients write under, if not the hub's account."""
    forward: Forwarder | None = None
    """Makes them appear on a remote caller's computer, instead of here."""


class Exports:
    def __init__(self, hub: Hub) -> None:
        self.ports: list[SharedPort] = []
        self._hub = hub
        self._changing = asyncio.Lock()
        self._watching: set[asyncio.Task[None]] = set()

    async def export(
        self, name: str, request: OpenRequest, wanted: Wanted
    ) -> tuple[SharedPort, list[Export]]:
        """Keep the port open for as long as it has exports."""
        fresh = SharedPort(self._hub, name)
        fresh.owner.user = wanted.user or fresh.owner.user
        keeper = await self._open(fresh, request)
        try:
            async with self._changing:
                kept = (p for p in self.ports if p.keeper and p.keeper.port is keeper.port)
                if (shared := next(kept, None)) is None:
                    fresh.keep(keeper)
                started = await self.start(shared or fresh, wanted)
                if shared is None:
                    self.ports.append(fresh)
                return shared or fresh, started
        finally:
            if fresh not in self.ports:
                await self._hub.close(keeper)

    async def keep_open(
        self, name: str, locate: Callable[[], Awaitable[OpenRequest]], report: Callable[[str], None]
    ) -> SharedPort:
        """Open a port now or, if it is absent or slow, as soon as that can be done."""
        shared = SharedPort(self._hub, name)
        shared.owner.is_standing = True

        async def attempt() -> None:
            keeper = await self._open(shared, await locate())
            shared.keep(keeper)
            report(f"opened {name} at {keeper.port.settings}")

        self.ports.append(shared)
        shared.opener = Opener(attempt, lambda cause: report(f"waiting for {name}: {cause}"))
        await shared.opener.first_try()
        return shared

    async def start(self, shared: SharedPort, wanted: Wanted) -> list[Export]:
        """Start all that is wanted, or none of it."""
        started: list[Export] = []
        try:
            for kind, place in [*wanted.listeners.items(), ("pty", wanted.pty)]:
                if place:
                    started.append(await self._start_one(shared, kind, place, wanted))
        except BaseException:
            for export in started:
                export.close()
            raise
        for export in started:
            shared.add(export, wanted.user)
        return started

    async def end(self, shared: SharedPort, exports: Sequence[Export]) -> None:
        async with self._changing:
            await asyncio.gather(*map(shared.remove, exports))
            if shared in self.ports and not (shared.exports or shared.opener):
                self.ports.remove(shared)
                await shared.close()

    async def close(self) -> None:
        await asyncio.gather(*(shared.close() for shared in self.ports))

    async def _open(self, shared: SharedPort, request: OpenRequest) -> Connection:
        # An earlier user's small buffer would have clients dropped for falling behind.
        size = request.rx_buffer_size or DEFAULT_CAPACITY
        return await self._hub.open(shared.owner, dataclasses.replace(request, rx_buffer_size=size))

    async def _start_one(
        self, shared: SharedPort, kind: str, place: Listen | Path, wanted: Wanted
    ) -> Export:
        if wanted.forward:
            export = ForwardedExport(shared, kind, wanted.pacing)
            forward = await export.appear(wanted.forward, place, wanted.allow)

            async def end_with_caller() -> None:
                await asyncio.wait([forward.lasting])
                await self.end(shared, [export])

            self._watching.add(watch := asyncio.create_task(end_with_caller()))
            watch.add_done_callback(self._watching.discard)
            return export
        if isinstance(place, Path):
            return self._start_pty(shared, place, wanted.pacing)
        listener = Listener(shared, kind, wanted.allow, wanted.pacing)
        await listener.start(place)
        return listener

    def _start_pty(self, shared: SharedPort, link: Path, pacing: Pacing) -> Export:
        for other in self.ports:
            if any(export.address == str(link) for export in other.exports):
                raise Conflict(f"{link} is already an export of {other.name}; unexport that")
        if sys.platform != "win32":
            from serial_hub.exports.pty_export import PtyExport

            return PtyExport(shared, link, pacing)
        raise Unsupported("Windows has no pseudo-terminals; export as rfc2217 or tcp")
