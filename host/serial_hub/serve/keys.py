"""Admit the clients of limited keys, and end them when their line in authorized_keys goes."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from serial_hub.access import authorized_keys
from serial_hub.access.grant import Grant
from serial_hub.errors import Denied
from serial_hub.hub.access import Access
from serial_hub.hub.connection import Client
from serial_hub.hub.hub import Hub
from serial_hub.remote.hub_end import RemoteCallers

LOOK_EVERY_S = 0.25


class Keys:
    """Polls authorized_keys, because sshd goes on serving a connection after its key is removed,
    and even starts new commands on it.
    """

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._files: dict[Grant, Path] = {}
        self._watching: asyncio.Task[None] | None = None

    async def limit(self, claimed: Client, fixed: Mapping[str, str]) -> Client:
        """The client for the key that a forced command names. Add it to the callers at once."""
        path = Path(fixed["file"])
        grants = await asyncio.to_thread(_grants, path)
        if not (grant := next((each for each in grants if each.key == fixed["key"]), None)):
            raise Denied("this key has been removed from the lab; ask its owner to add it again")
        self._files[grant] = path
        if not self._watching or self._watching.done():
            self._watching = asyncio.create_task(self._watch())
        program = str(claimed.name)[:64]
        return Client(
            program if program.isprintable() else "ssh",
            claimed.settings,  # Those of the key's line. A caller can only narrow its ports.
            shared=claimed.shared,
            confined=claimed.confined,  # A remote client's files are on its own computer.
            toolsets=claimed.toolsets,
            endpoint="ssh",
            warnings=claimed.warnings,
            user=grant.name,
            access=Access(grant),
        )

    async def close(self) -> None:
        if self._watching:
            self._watching.cancel()

    async def _watch(self) -> None:
        while self._files:
            await asyncio.sleep(LOOK_EVERY_S)
            for grant, path in list(self._files.items()):
                is_valid = grant in await asyncio.to_thread(_grants, path)
                everyone = self._hub.kept(RemoteCallers).by_key.values()
                callers = [each for each in everyone if each.client.grant == grant]
                # Those that `serial-hub call` opened outlast their caller.
                opened = [each for each in self._hub.connections.values() if each.grant == grant]
                if not (callers or opened):
                    del self._files[grant]
                elif not is_valid:
                    for caller in callers:
                        caller.end()
                    for connection in opened:  # Not awaited, since a stalled port closes slowly.
                        self._hub.start_closing(connection)


def _grants(path: Path) -> list[Grant]:
    try:
        return authorized_keys.grants(path)
    except OSError:
        return []
