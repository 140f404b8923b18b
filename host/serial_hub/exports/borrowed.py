"""Line settings that the clients of a port's exports change last only while those clients stay.

Otherwise esptool would leave everyone else at its flashing rate.
"""

import asyncio
import dataclasses
from typing import Any

from serial_hub.errors import HubError
from serial_hub.hub.connection import Connection

_RETRY_S = 0.2


class BorrowedSettings:
    def __init__(self, keeper: Connection) -> None:
        self._keeper = keeper
        self._port = keeper.port
        self._wishes: dict[tuple[Connection, str], Any] = {}
        """The value that each client asked for, by setting. The latest comes last."""
        self._before: dict[str, Any] = {}
        self._set_by_clients: dict[str, Any] = {}
        self._giving_back: asyncio.Task[None] | None = None

    def wish(self, client: Connection, name: str) -> Any:
        return self._wishes.get((client, name))

    async def change(self, client: Connection, name: str, value: Any) -> None:
        present = vars(self._port.settings)[name]
        if value != present:
            await self._port.reconfigure({name: value}, client)
            if self._set_by_clients.get(name) != present:
                self._before[name] = present
            self._set_by_clients[name] = value
        self._wishes.pop((client, name), None)
        self._wishes[client, name] = value

    def leave(self, client: Connection) -> None:
        self._wishes = {key: value for key, value in self._wishes.items() if key[0] is not client}
        self._keeper.user = client.user  # Or that user's reservation would block the change.
        if self._giving_back is None or self._giving_back.done():
            self._giving_back = asyncio.create_task(self._give_back())

    async def close(self) -> None:
        if self._giving_back:
            await asyncio.wait([self._giving_back], timeout=1)
            self._giving_back.cancel()

    def _due(self) -> dict[str, Any]:
        """What must change back. A setting that someone else has changed since is theirs."""
        present = vars(self._port.settings)
        wished = self._before | {name: value for (_, name), value in self._wishes.items()}
        return {
            name: wished[name]
            for name, value in self._set_by_clients.items()
            if present[name] == value != wished[name]
        }

    async def _give_back(self) -> None:
        while self._due():
            try:
                async with self._keeper.job().turn("reconfigure"):
                    due = self._due()
                    settings = dataclasses.replace(self._port.settings, **due)
                    await self._port.restore(settings, self._keeper)
                    self._set_by_clients |= due
            except HubError:  # A lease or a reservation can last for any time, so try again.
                await asyncio.sleep(_RETRY_S)
        wished = {name for _, name in self._wishes}
        self._set_by_clients = {n: v for n, v in self._set_by_clients.items() if n in wished}
