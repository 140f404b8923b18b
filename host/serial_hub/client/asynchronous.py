"""The client as coroutines: a program's link to the hub, and its ports."""

import asyncio
import contextlib
import logging
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Generator
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from serial_hub.client.methods import as_json, function_like, method, method_like
from serial_hub.errors import Disconnected, HubError, NotFound
from serial_hub.ipc.blocking import Progress
from serial_hub.ipc.calls import HubCalls
from serial_hub.operations import console, control, exchange, files, logs, ports, record
from serial_hub.operations.incidents import Incidents
from serial_hub.operations.reservations import Reserve

T = TypeVar("T", "AsyncHub", "AsyncPort")


class Pending(Generic[T]):
    """Await it, or use it in `async with`, which also closes what it gives."""

    def __init__(self, make: Callable[[], Awaitable[T]]) -> None:
        self._make: Callable[[], Awaitable[T]] = make

    def __await__(self) -> Generator[Any, None, T]:
        return self._make().__await__()

    async def __aenter__(self) -> T:
        self._made: T = await self._make()
        return self._made

    async def __aexit__(self, *exception: object) -> None:
        await self._made.close()


class AsyncPort:
    """Made by `open_async` or `AsyncHub.open`. Cancelling a call cancels it in the hub."""

    def __init__(self, hub: "AsyncHub", opened: ports.Opened) -> None:
        self.hub = hub
        self.opened = opened
        """The result of `open`."""
        self.connection_id = opened.connection_id
        self.source = opened.source
        self.closed = False
        self.on_close = contextlib.AsyncExitStack()
        self._lease_blocks = 0

    def __repr__(self) -> str:
        return f"<{'closed' if self.closed else 'open'} port {self.opened.port}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """End this connection, its waits and its lease. Closing twice is harmless."""
        async with self.on_close:
            for warning in (await self._let_go("close")).get("warnings", []):
                logging.getLogger("serial_hub").warning(warning)
            self.closed = True

    async def call(
        self, tool: str, /, *, progress: Progress | None = None, **arguments: Any
    ) -> dict[str, Any]:
        """Call any tool on this connection, and return its JSON as it is."""
        is_of_log = tool.startswith("log_") or tool == "incidents"  # A log outlasts the connection.
        if self.closed and not is_of_log:
            raise NotFound(f"this connection to {self.opened.port} is closed; open it again")
        subject = self.source if is_of_log else self.connection_id
        return await self.hub.call(tool, progress=progress, connection_id=subject, **arguments)

    write = method(exchange.Write)
    read = method(exchange.Read)
    transact = method(exchange.Transact)
    receive = method(exchange.Receive)
    run = method(console.Run)
    put_file = method(files.PutFile)
    get_file = method(files.GetFile)
    dump_to_file = method(exchange.DumpToFile)
    set_dtr_rts = method(control.SetDtrRts)
    send_break = method(control.SendBreak)
    flash = method(control.Flash)
    reconfigure = method(ports.Reconfigure)
    annotate = method(ports.Annotate)
    log_query = method(logs.LogQuery)
    log_clear = method(logs.LogClear)
    incidents = method(Incidents)

    async def get_status(self) -> ports.Status:
        """This connection's state, settings and counters."""
        return (await self.hub.get_status(self.connection_id)).connections[0]

    async def log_stats(self) -> logs.SourceStats:
        """The size and the time range of this port's log."""
        return (await self.hub.log_stats(self.source)).sources[0]

    @contextlib.asynccontextmanager
    async def lease(self, purpose: str, *, wait_ms: int = 60_000) -> AsyncIterator[Self]:
        """Queue for the sole right to write. Others can still watch, and see the purpose."""
        self._lease_blocks += 1
        try:
            await self.call("lease", purpose=purpose, wait_ms=wait_ms)
            yield self
        finally:
            self._lease_blocks -= 1
            await asyncio.shield(self._release())

    async def _release(self) -> None:
        """Release every lease held. The hub may have granted one whose request was cancelled."""
        while not self._lease_blocks and (await self._let_go("release")).get("released"):
            pass

    async def _let_go(self, tool: str) -> dict[str, Any]:
        """Call `close` or `release`, unless the hub has gone: calling would start a new one."""
        if not self.closed and self.hub.is_connected:
            with contextlib.suppress(HubError):
                return await self.call(tool)
        return {}


class AsyncHub:
    """Made by `connect_async`. The ports that it opens close with it, or with the process."""

    def __init__(self, name: str | None = None, hub: str | None = None) -> None:
        self._calls = HubCalls(hub=hub, name=name or _program_name(), shared=False, confined=False)
        self._ports: set[AsyncPort] = set()
        self._closed = False

    @property
    def is_connected(self) -> bool:
        """False once the hub has gone, until the next call connects again."""
        return self._calls.is_connected

    async def __aenter__(self) -> Self:
        await self._calls.__aenter__()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Close this client's ports, and leave the hub."""
        try:
            while self._ports:
                await self._ports.pop().close()
        finally:
            self._closed = True
            await self._calls.__aexit__()

    async def call(
        self, tool: str, /, *, progress: Progress | None = None, **arguments: Any
    ) -> dict[str, Any]:
        """Call any tool, and return its JSON as it is."""
        if self._closed:
            raise Disconnected("this client is closed; connect or open again")

        def report(done: float, total: float, message: str) -> None:
            # Later, so that a callback that raises cannot end the reading of answers.
            if progress:
                asyncio.get_running_loop().call_soon(progress, done, total, message)

        return await self._calls.call(tool, as_json(arguments), report)

    @method_like(ports.Open)
    def open(self, *port: Any, **arguments: Any) -> Pending[AsyncPort]:
        """Open a path, a source, a profile, a paired bridge's name or an endpoint."""

        async def make() -> AsyncPort:
            opened = AsyncPort(self, await self._open(*port, **arguments))
            self._ports.add(opened)
            opened.on_close.callback(self._ports.discard, opened)
            return opened

        return Pending(make)

    _open = method(ports.Open)
    list_ports = method(ports.ListPorts)
    get_status = method(ports.GetStatus)
    record = method(record.Record)
    reserve = method(Reserve)
    profile_save = method(ports.ProfileSave)
    profile_list = method(ports.ProfileList)
    profile_delete = method(ports.ProfileDelete)
    service_info = method(ports.ServiceInfo)
    log_query = method(logs.LogQuery)
    log_stats = method(logs.LogStats)
    log_clear = method(logs.LogClear)
    incidents = method(Incidents)


def connect_async(name: str | None = None, *, hub: str | None = None) -> Pending[AsyncHub]:
    """Join the hub, starting it if need be. Others see `name`, by default the program's.

    `hub` is `ssh://[user@]host[:port]` or `local`, and by default SERIAL_HUB_HOST.
    """
    return Pending(lambda: AsyncHub(name, hub).__aenter__())


@function_like(ports.Open)
def open_async(*port: Any, **arguments: Any) -> Pending[AsyncPort]:
    """Open a port through a client of its own, which ends when the port is closed."""

    async def make() -> AsyncPort:
        async with contextlib.AsyncExitStack() as undo:
            hub = await undo.enter_async_context(connect_async())
            opened = await hub.open(*port, **arguments)
            opened.on_close.push_async_exit(undo.pop_all())
        return opened

    return Pending(make)


def _program_name() -> str:
    script = Path(sys.argv[0] if sys.argv else "")
    name = script.parent.name if script.name == "__main__.py" else script.name
    return name[:64] if name.isprintable() and name[:1] not in ("", "-") else "python"
