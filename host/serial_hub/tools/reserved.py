"""What a reservation means for its port: events in the log, and a bridge that stays claimed."""

import asyncio
import contextlib
import logging

from serial_hub.errors import HubError
from serial_hub.hub.connection import Client, Connection
from serial_hub.hub.hub import Hub, OpenRequest
from serial_hub.hub.opener import Opener
from serial_hub.hub.reservation_file import Reservation
from serial_hub.hub.reservations import NO_PURPOSE
from serial_hub.links.registry import is_endpoint, link_type

logger = logging.getLogger(__name__)


def is_bridge(address: str) -> bool:
    return is_endpoint(address) and link_type(address).records_alone


class ReservedPorts:
    """Other hubs know nothing of this one's reservations, so a reserved bridge is kept open."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._openers: dict[str, Opener] = {}
        self._claims: dict[str, Connection] = {}
        self._in_order = asyncio.Lock()
        self._following: set[asyncio.Task[None]] = set()
        hub.reservations.on_change = self._on_change

    async def resume(self) -> None:
        """Take up the last hub's reservations. A damaged file is among the warnings."""
        with contextlib.suppress(HubError):
            await self._hub.reservations.load()

    async def claim_bridges(self) -> None:
        """Call it after recordings have reopened their ports, since they know the line settings."""
        for source in {each.source for each in self._hub.reservations.all}:
            await self._keep_claim(source)

    async def settle(self) -> None:
        """Return once the logs and the claims show every change so far."""
        if self._following:
            await asyncio.wait(self._following)

    async def close(self) -> None:
        await self._hub.reservations.close()
        await self.settle()
        await asyncio.gather(*(opener.close() for opener in self._openers.values()))

    async def claim(self, reservation: Reservation) -> Connection:
        """Open a bridge in the name of a user and a purpose, which other hubs then see."""
        name = f"reserved for {reservation.purpose or NO_PURPOSE}"
        client = Client(name, self._hub.settings, user=reservation.user, only_keeps_open=True)
        return await self._hub.open(
            client, OpenRequest(reservation.address, label=client.signature())
        )

    def _on_change(self, reservation: Reservation, kind: str, text: str, by: str | None) -> None:
        async def follow() -> None:
            async with self._in_order:
                try:
                    await self._hub.note(reservation.source, reservation.address, kind, text, by)
                except (HubError, OSError) as error:
                    logger.warning("cannot log that %s: %s", text, error)
                await self._keep_claim(reservation.source)

        task = asyncio.create_task(follow())
        self._following.add(task)
        task.add_done_callback(self._following.discard)

    async def _keep_claim(self, source: str) -> None:
        reservation = self._hub.reservations.of(source)
        if opener := self._openers.pop(source, None):
            await opener.close()
        earlier = self._claims.pop(source, None)
        if reservation and is_bridge(reservation.address):

            async def attempt() -> None:
                claim = self._claims[source] = await self.claim(reservation)
                await claim.port.show_user(claim.name)

            opener = self._openers[source] = Opener(attempt)
            if source in self._hub.ports:  # It must not close in between.
                await opener.first_try()
        if earlier:
            await self._hub.close(earlier)
            if not reservation and (others := self._hub.connections_on(earlier.port)):
                await earlier.port.show_user(others[0].name)
