"""The ports that are open, and the connections that share them."""

import asyncio
import contextlib
import fnmatch
import functools
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar, cast

from serial_hub.errors import Busy, Conflict, Denied, Invalid, NotFound
from serial_hub.hub.access import Access
from serial_hub.hub.clock import ClockWatch
from serial_hub.hub.connection import Client, Connection
from serial_hub.hub.port import Port, unclean_stop
from serial_hub.hub.recording import Recording
from serial_hub.hub.reservations import Reservations
from serial_hub.hub.secret_guard import SecretGuard, last_output
from serial_hub.hub.secrets.pending import PendingEchoes
from serial_hub.hub.secrets.prompts import Prompts
from serial_hub.hub.timeline import DEFAULT_CAPACITY, SHARED_CAPACITY
from serial_hub.hub.unfinished_line import UnfinishedLine
from serial_hub.incidents.watch import Watch
from serial_hub.links.base import Levels, LineStep, Link
from serial_hub.links.local.discovery import real_path
from serial_hub.links.registry import is_endpoint, link_type
from serial_hub.locks import NamedLocks
from serial_hub.logs.records import Event
from serial_hub.logs.store import LogStore
from serial_hub.logs.view import LogView
from serial_hub.pieces import now_ms
from serial_hub.settings import Settings, variable

MAX_PORTS = 512
MAX_CONNECTIONS = 4096


class ToolState(Protocol):
    """What tools keep from call to call, such as a lab or the exports. See `Hub.kept`."""

    def __init__(self, hub: "Hub") -> None:
        return

    async def close(self) -> None:
        return


K = TypeVar("K", bound=ToolState)


@dataclass(frozen=True)
class OpenRequest:
    """What is left out is inherited from a port that is already open."""

    address: str
    settings: dict[str, Any] = field(default_factory=dict)
    idle: dict[str, bool] = field(default_factory=dict)
    charset: str | None = None
    rx_buffer_size: int | None = None
    newline: str = "none"
    label: str | None = None


class Hub:
    """Owns every open port, every connection and the logs. A process has one."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.logs = LogStore(settings)
        self.logs.on_drained = lambda: self.on_change()
        self.incidents = Watch(settings.profiles_dir)
        self.logs.follow = self.incidents.follow
        self.reservations = Reservations()
        self.ports: dict[str, Port] = {}
        self.connections: dict[str, Connection] = {}
        self.clients: set[Client] = set()
        self.on_change: Callable[[], None] = lambda: None
        """Called when a client or a port comes or goes."""
        self.stop_began_at: float | None = None
        """By `time.monotonic`, once the process has been told to stop."""
        self._changing, self._opening = NamedLocks(), NamedLocks()
        self._clock = ClockWatch(self._woke, self._clock_jumped)
        self._kept: defaultdict[Client | None, dict[type, ToolState]] = defaultdict(dict)
        self._unfinished_lines: dict[str, UnfinishedLine] = {}
        self._closing: set[asyncio.Task[None]] = set()

    @property
    def is_idle(self) -> bool:
        return not (self.clients or self.ports or self._closing or self.logs.is_draining)

    def join(self, client: Client) -> None:
        self.clients.add(client)
        self.on_change()

    def kept(self, kind: type[K], client: Client | None = None) -> K:
        """The client's instance of `kind`, or else the hub's. It closes with its owner."""
        is_common = client is None or (client.shared and not client.access)
        instances = self._kept[None if is_common else client]
        if kind not in instances:
            instances[kind] = kind(self)
        return cast(K, instances[kind])

    async def leave(self, client: Client) -> None:
        own = [each for each in self.connections.values() if each.owner is client]
        try:
            await asyncio.gather(*map(self.close, own))
            await asyncio.gather(*(each.close() for each in self._kept.pop(client, {}).values()))
        finally:
            self.reservations.leave(client)
            self.clients.discard(client)
            self.on_change()

    async def shut_down(self) -> None:
        await asyncio.gather(*(each.close() for each in self._kept.pop(None, {}).values()))
        await asyncio.gather(*map(self.close, list(self.connections.values())), *self._closing)
        await self.logs.shut_down()
        await asyncio.to_thread(self.incidents.stop)

    def connections_on(self, port: Port) -> list[Connection]:
        return [each for each in self.connections.values() if each.port is port]

    def other_users(self, connection: Connection) -> list[str]:
        """The names of those whom a change of its port's settings would disturb."""
        others = (each for each in self.connections_on(connection.port) if each is not connection)
        return [each.name for each in others if not (each.owner and each.owner.only_keeps_open)]

    def port_at(self, address: str) -> Port | None:
        """Blocks, to resolve symlinks."""
        return self._port_named(address, _resolved(address))

    def _port_named(self, *names: str) -> Port | None:
        ports = list(self.ports.values())  # Threads call this too, while ports come and go.
        return next((p for p in ports if any(map(p.link.reaches, names))), None)

    def connection(self, client: Client, connection_id: str | None) -> Connection:
        """The caller's connection by that id; with none, its only one."""
        owner = None if client.shared else client
        found = self.connections.get(connection_id) if connection_id else None
        if found and found.owner is client:
            return found
        own = [] if found else [each for each in self.connections.values() if each.owner is owner]
        own = [each for each in own if each.is_usable_by(client)]
        if not connection_id and len(own) == 1:
            found = own[0]
        if found and found.is_usable_by(client):
            if found.owner is None:
                self.require_allowed(client, found.port.link.address)
            return found
        if found and not client.access:
            raise Denied(
                f"connection {connection_id} belongs to {found.name}; "
                f"call open on {found.port.link.address} to share the port"
            )
        problem = f"{len(own) or 'no'} connections are open"
        if connection_id:
            problem = f"connection {connection_id} is not open"
        choices = ", ".join(each.id for each in own)
        advice = f"pass one of these as connection_id: {choices}" if own else "call open first"
        raise NotFound(f"{problem}; {advice}")

    async def open(self, client: Client, request: OpenRequest) -> Connection:
        if not request.address.isprintable():
            raise Invalid(f"{request.address!a} is not printable text; link to it by a plain name")
        if access := client.access:
            access.require_port(request.address)
        resolved = await asyncio.to_thread(_resolved, request.address)
        self.require_allowed(client, request.address)
        if len(self.connections) >= MAX_CONNECTIONS:
            raise Busy(f"the hub has {MAX_CONNECTIONS} connections, its limit; close some")
        if access and access.grant.only_watches:
            return self._watch(client, access, request)
        # One at a time, so that parallel calls for one address share instead of colliding.
        async with self._opening[resolved]:
            if port := self._port_named(request.address, resolved):
                if access and not access.leads_to_own(request.address, port.source):
                    raise access.refusal(request.address)
                async with self._changing[port.source]:
                    if self.ports.get(port.source) is port:
                        return await self._share(port, client, request)
            link = await link_type(request.address).find(request.address)
            if access and not access.leads_to_own(request.address, link.source):
                await link.close()
                raise access.refusal(request.address)
            async with self._changing[link.source]:
                if port := self.ports.get(link.source):
                    await link.close()
                    return await self._share(port, client, request, link)
                return self._connect(await self._open_port(link, client, request), client, request)

    def connect(
        self,
        port: Port,
        client: Client,
        label: str | None,
        newline: str = "none",
        charset: str | None = None,
    ) -> Connection:
        """One more connection on a port that is open, even while its device is away."""
        # Two terminals of one user get different numbers.
        taken = {c.name for c in self.connections_on(port) if c.owner not in (None, client)}
        number, last = 1, 0 if label or client.shared else len(taken)
        while number <= last and client.signature(number=number) in taken:
            number += 1
        connection = Connection(port, client, label, newline, charset or port.charset, number)
        self.connections[connection.id] = connection
        return connection

    async def close(self, connection: Connection) -> None:
        if self.connections.get(connection.id):
            await asyncio.shield(self.start_closing(connection))

    def start_closing(self, connection: Connection) -> asyncio.Task[None]:
        del self.connections[connection.id]
        connection.mark_closed()
        # Its own task, because a port must finish closing even if the caller gives up.
        closing = asyncio.create_task(self._close_if_unused(connection))
        self._closing.add(closing)
        closing.add_done_callback(self._closed)
        return closing

    async def note(self, source: str, address: str, kind: str, text: str, by: str | None) -> None:
        """Log an event, whether or not the port is open."""
        async with self._changing[source]:
            if port := self.ports.get(source):
                port.note(kind, text, by)
                return
            refetches = is_endpoint(address) and link_type(address).records_alone
            log = await self.logs.open(source, address, "utf-8", refetches=refetches)
            try:
                # Record the last hub's crash now, because closing marks the log as clean.
                if not log.ended_cleanly:
                    log.add(unclean_stop(log.start_offset, records_alone=refetches))
                log.add(Event(log.start_offset, kind, text, now_ms(), by))
            finally:
                await self.logs.close(source)

    @contextlib.asynccontextmanager
    async def far_end(self, client: Client, source: str) -> AsyncIterator[Link | None]:
        """The link to the bridge that keeps its own copy of a source's stream, or None."""
        if port := self.ports.get(source):
            yield port.link if port.link.records_alone else None
            return
        address = await asyncio.to_thread(self.logs.address, source)
        if not is_endpoint(address) or not link_type(address).records_alone:
            yield None
            return
        self.require_allowed(client, address)
        link = await link_type(address).find(address)
        try:
            if link.source != source:
                raise Conflict(f"{address} is now {link.source}; open {source} where it is")
            yield link
        finally:
            await link.close()

    def require_allowed(self, client: Client, address: str) -> None:
        if not (self.settings.allow_ports or client.settings.allow_ports):
            return
        names = [_resolved(address)] if ".." in address else [_resolved(address), address]
        for allowed in (self.settings.allow_ports, client.settings.allow_ports):
            patterns = [*allowed, *map(_resolved, allowed)]
            if allowed and not any(fnmatch.filter(names, pattern) for pattern in patterns):
                raise Denied(
                    f"{address} is not among the allowed ports ({', '.join(allowed)}); "
                    f"the user can add it to {variable('allow_ports')}"
                )

    async def _open_port(self, link: Link, client: Client, request: OpenRequest) -> Port:
        charset = request.charset or "utf-8"
        async with contextlib.AsyncExitStack() as undo:
            # The log closes last, because only the link knows how much of a backlog has come.
            undo_last = await undo.enter_async_context(contextlib.AsyncExitStack())
            undo.push_async_callback(link.close)
            self._require_right_to_open(link, client, request)
            if len(self.ports) >= MAX_PORTS:
                raise Busy(f"the hub has {MAX_PORTS} ports open, its limit; close some")
            log = await self.logs.open(
                link.source, link.address, charset, refetches=link.records_alone
            )
            undo_last.push_async_callback(self.logs.close, link.source)
            capacity = request.rx_buffer_size or DEFAULT_CAPACITY
            folder = self.logs.root / link.source
            pending = await asyncio.to_thread(PendingEchoes, folder) if link.records_alone else None
            logged = LogView(folder, files=log.folder.files())
            earlier = await asyncio.to_thread(last_output, logged, log.start_offset)
            view = functools.partial(self.logs.view, link.source)
            windows = [each.window() for each in pending.echoes] if pending else []
            recording = Recording(log, view, capacity, windows, earlier)
            recording.before_receiving = self._clock.check
            guard = SecretGuard(recording, Prompts(self.settings.password_prompt, charset), pending)
            port = Port(link, recording, guard, Levels(**request.idle), charset, self.reservations)
            await port.open(request.settings, client.signature(request.label))
            undo.pop_all()
        port.turns.set_unfinished_line(self._unfinished_lines.pop(port.source, None))
        self.ports[port.source] = port
        port.asked_capacity = request.rx_buffer_size
        self._share_memory()
        self._clock.set_running(True)
        self.on_change()
        return port

    def _require_right_to_open(self, link: Link, client: Client, request: OpenRequest) -> None:
        """Opening asserts DTR and RTS, which resets many boards. A bridge has its UART open."""
        reservation = self.reservations.of(link.source)
        if reservation is None or reservation.user == client.user:
            return
        if Levels(**request.idle) != Levels() or not (link.records_alone or client.is_standing):
            raise Busy(
                f"{reservation}, and opening it could reset the board; watch with 'serial-hub log "
                f"{link.source} --follow', or queue with 'serial-hub reserve {link.source} --wait'",
                reserved=link.source,
            )

    async def _share(
        self, port: Port, client: Client, request: OpenRequest, found: Link | None = None
    ) -> Connection:
        present = vars(port.link.settings) | vars(port.idle)
        conflicts = [
            f"{name} is {present[name]}, not {value}"
            for name, value in (request.settings | request.idle).items()
            if value != present[name]
        ]
        if conflicts and not self._may_override_settings(port, client):
            users = ", ".join(each.name for each in self.connections_on(port))
            raise Conflict(
                f"{port.link.address} is already open by {users}, and its {'; '.join(conflicts)}. "
                "Leave that out to share the port, and reconfigure it if it must change"
            )
        if port.recording.outage:
            await port.link.retry(found)
        if request.rx_buffer_size:
            port.asked_capacity = max(
                port.asked_capacity or DEFAULT_CAPACITY, request.rx_buffer_size
            )
            self._share_memory()
        if conflicts:
            writer = Connection(port, client, request.label, request.newline, port.charset)
            await writer.reconfigure(request.settings)
            if request.idle and port.levels:
                await writer.set_lines([LineStep(request.idle.get("dtr"), request.idle.get("rts"))])
            port.idle = replace(port.idle, **request.idle)
        return self._connect(port, client, request)

    def _may_override_settings(self, port: Port, client: Client) -> bool:
        """Whoever has reserved a port opens it as if those who only watch were not there."""
        reservation = self.reservations.of(port.source)
        others = (c for c in self.connections_on(port) if not (c.owner and c.owner.only_keeps_open))
        is_holder = reservation is not None and reservation.user == client.user
        return is_holder and all(each.user != client.user for each in others)

    def _watch(self, client: Client, access: Access, request: OpenRequest) -> Connection:
        """Opening a port would move DTR and RTS and apply settings, so a watcher only joins."""
        if not (port := self.ports.get(access.source_at(request.address) or "")):
            raise Denied(
                f"{request.address} is closed, and {access.grant.name}'s key can only watch, since "
                "opening can reset a board; read its log, or have the lab's owner record it"
            )
        present = vars(port.settings) | vars(port.idle)
        if not (request.settings | request.idle).items() <= present.items():
            raise Denied(
                f"{port.address} is at {port.settings}, and {access.grant.name}'s key can only "
                "watch; leave the settings out"
            )
        return self._connect(port, client, request)

    def _connect(self, port: Port, client: Client, request: OpenRequest) -> Connection:
        return self.connect(port, client, request.label, request.newline, request.charset)

    async def _close_if_unused(self, connection: Connection) -> None:
        port = connection.port
        async with connection.turn:
            while connection.release_lease():
                pass
        async with self._changing[port.source]:
            # Watchers keep no port open. Otherwise one could drop DTR and RTS by leaving.
            left = self.connections_on(port)
            is_unused = all(each.grant and each.grant.only_watches for each in left)
            if self.ports.get(port.source) is port and is_unused:
                for watcher in left:
                    self.start_closing(watcher)
                del self.ports[port.source]
                self._share_memory()
                if not port.link.starts_afresh and (line := port.turns.line_to_keep()):
                    self._unfinished_lines[port.source] = line
                try:
                    await port.close()
                finally:
                    await self.logs.close(port.source)

    def _share_memory(self) -> None:
        sharing = sum(not port.asked_capacity for port in self.ports.values())
        share = min(DEFAULT_CAPACITY, SHARED_CAPACITY // max(sharing, 1))
        for port in self.ports.values():
            port.recording.timeline.capacity = port.asked_capacity or share

    def _closed(self, closing: asyncio.Task[None]) -> None:
        self._closing.discard(closing)
        self._clock.set_running(bool(self.ports))
        self.on_change()

    def _woke(self, slept_s: float) -> None:
        for port in self.ports.values():
            port.note("woke", f"this computer slept for {slept_s:.0f} s")
            port.link.woke()

    def _clock_jumped(self, by_s: float) -> None:
        for port in self.ports.values():
            port.note("clock_set", f"this computer's clock jumped by {by_s:+.0f} s")


def _resolved(address: str) -> str:
    """An endpoint as it is, or a path with its symlinks resolved."""
    return address if is_endpoint(address) else real_path(address)
