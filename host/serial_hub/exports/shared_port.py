"""A port that the hub keeps open with no client, and the exports on it."""

import asyncio
import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Protocol

from serial_hub.errors import HubError
from serial_hub.exports.borrowed import BorrowedSettings
from serial_hub.exports.notes import Notes
from serial_hub.hub.connection import Client, Connection
from serial_hub.hub.hub import Hub
from serial_hub.hub.opener import Opener
from serial_hub.links.base import LineSettings
from serial_hub.links.pacing import Pacing


class Attached(Protocol):
    @property
    def connection(self) -> Connection: ...

    def take_diverted(self, data: bytes) -> None: ...

    def cut_off(self, cause: str) -> None: ...

    async def disconnect(self) -> None: ...


class Export(ABC):
    address: str
    """What a client opens."""
    user = ""
    """The user whose name its clients write under, since they have no login."""

    def __init__(self, shared: "SharedPort", kind: str, pacing: Pacing) -> None:
        self.shared = shared
        self.kind = kind
        self.pacing = pacing
        self.clients: set[Attached] = set()

    def describe(self) -> dict[str, object]:
        return self.pacing.delays

    @abstractmethod
    def close(self) -> None:
        """Take no more clients."""


class SharedPort:
    borrowed: BorrowedSettings
    refusals: Notes

    def __init__(self, hub: Hub, name: str) -> None:
        self.hub = hub
        self.name = name
        self.owner = Client("hub", hub.settings, confined=False)
        self.keeper: Connection | None = None
        """The connection that keeps the port open. None while a configured port is absent."""
        self.opener: Opener | None = None
        """Only a configured port has one. Such a port stays open without exports."""
        self.exports: list[Export] = []

    @property
    def baud_rate(self) -> int:
        return (self.keeper.port.settings if self.keeper else LineSettings()).baud_rate

    def keep(self, keeper: Connection) -> None:
        self.keeper = keeper
        self.borrowed = BorrowedSettings(keeper)
        self.refusals = Notes(keeper.port, "the network")
        for export in self.exports:
            self._note("exported", export)

    def add(self, export: Export, user: str | None) -> None:
        export.user = user or self.owner.user
        self.exports.append(export)
        self._note("exported", export)

    async def remove(self, export: Export) -> None:
        if export in self.exports:
            self.exports.remove(export)
            export.close()
            await asyncio.gather(*(client.disconnect() for client in list(export.clients)))
            self._note("unexported", export)

    def connect(self, name: str, export: Export) -> Connection:
        """Unlike `Hub.open`, this never waits, and works while the device is away."""
        assert self.keeper
        owner = dataclasses.replace(self.owner, user=export.user or self.owner.user)
        return self.hub.connect(self.keeper.port, owner, label=name)

    def attach(self, client: Attached) -> Callable[[], Awaitable[None]] | None:
        """Returns what must be done before the client's first byte or request, if anything."""
        return None

    def write_failed(self, client: Attached, count: int, error: HubError) -> None:
        """`count` of a client's bytes were dropped, which the log already says."""

    def detach(self, client: Attached) -> None:
        self.borrowed.leave(client.connection)

    async def disconnect(self, connection: Connection) -> None:
        await self.hub.close(connection)

    async def close(self) -> None:
        if self.opener:
            await self.opener.close()
        await asyncio.gather(*map(self.remove, list(self.exports)))
        if self.keeper:
            self.refusals.flush()
            await self.borrowed.close()
            await self.disconnect(self.keeper)

    def _note(self, kind: str, export: Export) -> None:
        if self.keeper:
            self.keeper.port.note(kind, f"{kind} {export.address}")
            # Status and refusals name a port's users, and so show the exports.
            addresses = " ".join(each.address for each in self.exports)
            self.keeper.name = f"export {addresses}" if addresses else self.owner.name
