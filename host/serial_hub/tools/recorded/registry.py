"""Keep each recorded port open, and the stored list in step."""

import asyncio
import contextlib
import logging
from collections.abc import Sequence

import msgspec

from serial_hub.errors import Busy, Denied, Disconnected, HubError, NotFound, TimedOut
from serial_hub.hub.connection import Client, Connection
from serial_hub.hub.hub import Hub
from serial_hub.hub.opener import Opener
from serial_hub.hub.port import Port
from serial_hub.links.local import discovery
from serial_hub.links.registry import is_endpoint
from serial_hub.operations.ports import Recorded
from serial_hub.tools.recorded import order as stored
from serial_hub.tools.recorded.order import Order, PortSettings

MAX_RECORDINGS = 256
_WORTH_WAITING = (NotFound, Disconnected, Busy, TimedOut)

logger = logging.getLogger(__name__)


class RecordedPort:
    def __init__(self, hub: Hub, order: Order, user: str | None = None) -> None:
        self.order = order
        self.connection: Connection | None = None
        self.opener: Opener | None = None
        self._hub = hub
        settings = hub.settings.model_copy(update={"allow_ports": order.allow_ports})
        self._owner = Client("hub", settings, confined=False, is_standing=user is None)
        self._owner.user = user or self._owner.user

    @property
    def port(self) -> Port | None:
        return self.connection.port if self.connection else None

    async def open(self) -> None:
        """Also note the device and the settings that it found, which the next hub asks for."""
        address = await asyncio.to_thread(self.order.locate)
        self.connection = await self._hub.open(self._owner, self.order.request(address))
        port = self.connection.port
        self.order.source = port.source
        self.order.pty_stamps = stored.pty_stamps(self.order.address or address)
        present = PortSettings(**vars(port.settings), **vars(port.idle), charset=port.charset)
        self.order.settings = present.updated(self.order.settings)

    async def close(self) -> None:
        if self.opener:
            await self.opener.close()
        if self.connection:
            await self._hub.close(self.connection)

    def note(self, kind: str, text: str, by: str) -> None:
        if self.port:
            self.port.note(kind, text, by)

    async def describe(self) -> Recorded:
        recorded = await asyncio.to_thread(self.order.describe, "waiting", self._hub.logs.root)
        if connection := self.connection:
            connection.cursor = connection.live_end  # It never reads, so nothing counts as dropped.
            port = connection.port
            recorded.port, recorded.settings = port.address, str(port.settings)
            recorded.state = "reconnecting" if port.outage else "recording"
            recorded.cause = port.outage
        elif self.opener:
            recorded.cause = self.opener.cause
        return recorded


class RecordedPorts:
    def __init__(self, hub: Hub) -> None:
        self.warnings: list[str] = []
        self._hub = hub
        self._ports: list[RecordedPort] = []
        self._is_loaded = False
        self._changing = asyncio.Lock()
        self._saving = asyncio.Lock()
        self._keep_alive = Client("hub", hub.settings)
        """Joins the hub while anything is recorded, so that the hub does not exit as idle."""

    async def resume(self) -> None:
        """Take up the last hub's recordings. A damaged file is reported, and left as it is."""
        with contextlib.suppress(HubError):
            await self._load()

    async def start(self, client: Client, order: Order) -> Recorded:
        """Recording a port again keeps the first recording, with the settings now given."""
        async with self._changing:
            await self._load()
            if order.address:
                self._hub.require_allowed(client, order.address)
            earlier = next(iter(await asyncio.to_thread(self._matching, order)), None)
            if earlier:
                self._require_allowed(client, earlier)
                order = await self._renewed(client, earlier, order)
            elif len(self._ports) >= MAX_RECORDINGS:
                raise Busy(f"{MAX_RECORDINGS} ports are recorded, the limit; stop some")
            # Once the port is open, the rest must happen even if the caller gives up.
            recorded = await asyncio.shield(self._add(*await self._try(client, order), earlier))
        return await recorded.describe()

    async def stop(self, client: Client, order: Order, name: str) -> Recorded:
        """`name` is the port as it was typed, which may be how a waiting one is listed."""
        async with self._changing:
            await self._load()
            found = [each for each in self._ports if each.order.name == name]
            found = found or await asyncio.to_thread(self._matching, order)
            if not found:
                names = ", ".join(each.order.name for each in self._ports[:8])
                advice = f"these are: {names}" if names else "nothing is"
                raise NotFound(f"{name} is not recorded; {advice}")
            for each in found:
                self._require_allowed(client, each)
            described = await found[0].describe()
            await asyncio.shield(self._remove(found, order.by))
        return msgspec.structs.replace(described, state="stopped", cause=None)

    async def describe(self) -> list[Recorded]:
        return [await each.describe() for each in list(self._ports)]

    async def close(self) -> None:
        await asyncio.gather(*(each.close() for each in self._ports))

    async def _load(self) -> None:
        if self._is_loaded:
            return
        try:
            orders = await asyncio.to_thread(stored.load)
        except HubError as error:
            self.warnings = [f"nothing is being recorded: {error}"]
            raise
        self._is_loaded, self.warnings = True, []
        self._set_ports([RecordedPort(self._hub, order) for order in orders])
        await asyncio.gather(*(self._wait_for(each).first_try() for each in self._ports))

    async def _renewed(self, client: Client, earlier: RecordedPort, asked: Order) -> Order:
        order, connection = earlier.order, earlier.connection
        settings = order.settings
        if connection:
            changes = asked.request(connection.port.address).settings
            if changes and self._hub.connections_on(connection.port) == [connection]:
                connection.user = client.user  # Another user's reservation forbids the change.
                await connection.reconfigure(changes)
            settings = settings.updated(PortSettings(**vars(connection.port.settings)))
        stamps = asked.pty_stamps if asked.address == order.address else order.pty_stamps
        settings = settings.updated(asked.settings)
        return msgspec.structs.replace(order, settings=settings, pty_stamps=stamps)

    async def _try(self, client: Client, order: Order) -> tuple[RecordedPort, str | None]:
        recorded = RecordedPort(self._hub, order, client.user)
        try:
            await recorded.open()
        except _WORTH_WAITING as error:
            return recorded, str(error)
        return recorded, None

    async def _add(
        self, recorded: RecordedPort, cause: str | None, earlier: RecordedPort | None
    ) -> RecordedPort:
        if duplicate := self._duplicate_of(recorded, besides=earlier):
            await recorded.close()
            return duplicate
        if earlier and earlier.connection and not recorded.connection:
            earlier.order = recorded.order  # It is unplugged, and its link is waiting for it.
            await self._save()
            return earlier
        try:
            await self._save(without=[earlier], adding=[recorded])
        except OSError:
            await recorded.close()
            raise
        if earlier:
            await earlier.close()
        else:
            recorded.note("recording_started", "recording started", recorded.order.by)
        if not recorded.connection:
            self._wait_for(recorded, cause)
        return recorded

    async def _remove(self, ended: list[RecordedPort], by: str) -> None:
        await self._save(without=ended)
        for each in ended:
            each.note("recording_stopped", "recording stopped", by)
            await each.close()

    def _wait_for(self, recorded: RecordedPort, cause: str | None = None) -> Opener:
        async def attempt() -> None:
            before = msgspec.to_builtins(recorded.order)
            duplicates: list[RecordedPort] = []
            await recorded.open()
            if (connection := recorded.connection) and self._duplicate_of(recorded):
                recorded.connection, duplicates = None, [recorded]
                await self._hub.close(connection)
            elif before == msgspec.to_builtins(recorded.order):
                return
            try:
                await asyncio.shield(self._save(without=duplicates))
            except OSError as error:
                logger.warning("cannot store the recordings: %s", error)

        recorded.opener = Opener(attempt, cause=cause)
        return recorded.opener

    def _duplicate_of(
        self, recorded: RecordedPort, besides: RecordedPort | None = None
    ) -> RecordedPort | None:
        """Two names may turn out to be one port only when it opens."""
        others = (each for each in self._ports if each not in (recorded, besides))
        return next((each for each in others if each.port and each.port is recorded.port), None)

    def _matching(self, asked: Order) -> list[RecordedPort]:
        """The recordings of that port, by any of its names. Blocks."""
        names, ports = self._names(asked), list(self._ports)
        found = [each for each in ports if names & self._names(each.order)]
        if found or asked.source or not asked.address:
            return found
        return [each for each in ports if each.order.address == asked.address]  # Where it last was.

    def _names(self, order: Order) -> set[str]:
        names = {order.name, order.source or order.name}
        with contextlib.suppress(HubError):
            address = order.locate()
            names.add(address if is_endpoint(address) else discovery.real_path(address))
            if port := self._hub.port_at(address):
                names.add(port.source)
        return names

    def _require_allowed(self, client: Client, recorded: RecordedPort) -> None:
        order = recorded.order
        if address := recorded.port.address if recorded.port else order.address:
            self._hub.require_allowed(client, address)
        elif client.settings.allow_ports not in ((), order.allow_ports):
            raise Denied(f"{order.name} may not be among your allowed ports; ask {order.by}")

    async def _save(
        self, *, without: Sequence[RecordedPort | None] = (), adding: Sequence[RecordedPort] = ()
    ) -> None:
        """Store the list, and only then make it the hub's."""
        async with self._saving:
            ports = [*(each for each in self._ports if each not in without), *adding]
            await asyncio.to_thread(stored.save, [each.order for each in ports])
            self._set_ports(ports)

    def _set_ports(self, ports: list[RecordedPort]) -> None:
        self._ports = ports
        (self._hub.clients.add if ports else self._hub.clients.discard)(self._keep_alive)
        self._hub.on_change()
