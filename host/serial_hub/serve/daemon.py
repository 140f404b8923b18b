"""The hub process: admit local clients, and exit when told to or, on demand, when idle."""

import asyncio
import gc
import json
import logging
import os
import secrets
import signal
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from serial_hub import __version__, event_loop
from serial_hub.errors import Busy, HubError
from serial_hub.files import identity
from serial_hub.files.storage import state_dir
from serial_hub.hub.connection import Client
from serial_hub.hub.hub import Hub
from serial_hub.ipc.locator import MAX_MESSAGE_BYTES, encode_line
from serial_hub.links import registry
from serial_hub.serve.instance import local_listener
from serial_hub.sessions.session import CallsSession, Session
from serial_hub.settings import HUB_WIDE, Settings, variable
from serial_hub.tools import toolsets
from serial_hub.tools.recorded.registry import RecordedPorts
from serial_hub.tools.reserved import ReservedPorts
from serial_hub.web.site import Site, web

MAX_CLIENTS = 512
GREETING_LIMIT_S = 10.0
SHUTDOWN_LIMIT_S = 25.0
# Not at once, which would slow the command that started this hub.
_LOAD_REST_AFTER_S = 2.0

Prepare = Callable[[Hub], Awaitable[None]]

logger = logging.getLogger(__name__)


class _LocalSession(CallsSession):
    more_tools = toolsets.NOT_FOR_AGENTS | toolsets.places_of_loaded(web)


class Daemon:
    def __init__(self, env: Mapping[str, str], *, on_demand: bool) -> None:
        if on_demand:
            # What the first client chose for itself must not bind the others.
            inherited = {"XDG_CACHE_HOME", "XDG_CONFIG_HOME", variable("idle_exit_ms")}
            inherited |= set(map(variable, HUB_WIDE))
            env = {name: value for name, value in env.items() if name in inherited}
        self._env = dict(env)
        self._on_demand = on_demand
        self._hub = Hub(Settings.from_env(env, Path.cwd()))
        self._hub.on_change = self._watch_idleness
        self._stopping = asyncio.Event()
        self._idle_timer: asyncio.TimerHandle | None = None
        self._has_had_a_client = False
        self._sessions: dict[asyncio.Task[Any], asyncio.StreamWriter] = {}
        self._mcp_loading: asyncio.Task[type[Session]] | None = None
        self._stoppers: list[asyncio.StreamWriter] = []

    async def serve(self, on_ready: Callable[[], None], prepare: Prepare | None) -> None:
        loop = asyncio.get_running_loop()
        # Threads here mostly wait in drivers, and a stalled port must not use them all up.
        loop.set_default_executor(ThreadPoolExecutor(1024))
        for stop_signal in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop_signal, lambda *_: loop.call_soon_threadsafe(self._stopping.set))
        await self._hub.kept(ReservedPorts).resume()
        if prepare:
            try:
                await prepare(self._hub)
            except HubError:
                await self._hub.shut_down()
                raise
        await self._hub.kept(RecordedPorts).resume()
        await self._hub.kept(ReservedPorts).claim_bridges()
        self._hub.kept(Site).resume()
        with local_listener() as (listener, self._token):
            server = await asyncio.start_server(self._admit, sock=listener, limit=MAX_MESSAGE_BYTES)
            self._watch_idleness()
            if not self._on_demand:
                await self._mcp_session()
            on_ready()
            loop.call_later(_LOAD_REST_AFTER_S, loop.run_in_executor, None, _load_rest)
            await self._stopping.wait()
            self._hub.stop_began_at = time.monotonic()
            server.close()
        for writer in self._sessions.values():
            writer.transport.abort()
        # `asyncio.timeout` would wait on for work that puts off its cancellation, as a reset does.
        shutting_down = asyncio.create_task(self._shut_down())
        await asyncio.wait([shutting_down], timeout=SHUTDOWN_LIMIT_S)
        if shutting_down.done():
            shutting_down.result()

    async def _shut_down(self) -> None:
        await asyncio.gather(*self._sessions, return_exceptions=True)
        await self._hub.shut_down()

    def _watch_idleness(self) -> None:
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._on_demand and self._hub.is_idle:
            idle_s = self._hub.settings.idle_exit_ms / 1000
            # The client that started this hub needs time to arrive.
            delay_s = idle_s if self._has_had_a_client else max(idle_s, GREETING_LIMIT_S)
            self._idle_timer = asyncio.get_running_loop().call_later(delay_s, self._stopping.set)

    async def _admit(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            greeting = json.loads(await asyncio.wait_for(reader.readuntil(), GREETING_LIMIT_S))
            if not secrets.compare_digest(greeting["token"], self._token):
                raise ValueError("wrong token")
            if greeting["role"] == "stop":
                writer.write(encode_line({"pid": os.getpid()}))
                self._stoppers.append(writer)
                self._stopping.set()
                return
            if greeting["role"] == "remote":
                await self._admit_remote(greeting, reader, writer)
            elif self._gives_way_to(client := self._client(greeting)):
                writer.write(encode_line({"restarting": True}))
                self._stopping.set()
            else:
                writer.write(encode_line(_welcome(client)))
                await self._serve_client(client, greeting["role"], reader, writer)
        except HubError as error:
            writer.write(encode_line(error.as_json()))
        except (EOFError, ConnectionError):
            pass
        except Exception:
            logger.exception("dropped a client")
        writer.close()

    async def _admit_remote(
        self, accepted: dict[str, Any], reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        from serial_hub.remote.hub_end import RemoteCallers, greeting_of
        from serial_hub.serve.keys import Keys

        if self._stopping.is_set():
            writer.write(encode_line({"restarting": True}))
            return
        callers, hello, answer = self._hub.kept(RemoteCallers), accepted["caller"], {}
        if "resume" not in hello:
            client = self._client(greeting_of(accepted), is_remote=True)
            if accepted["fixed"]:
                client = await self._hub.kept(Keys).limit(client, accepted["fixed"])
            answer = _welcome(client)
            answer["resume"] = callers.add(client, accepted, self._serve_client)
        caller = callers.find((hello | answer)["resume"], accepted["fixed"])
        await caller.link(hello, answer, reader, writer)

    def _client(self, greeting: dict[str, Any], *, is_remote: bool = False) -> Client:
        if len(self._hub.clients) >= MAX_CLIENTS:
            raise Busy(f"the hub has {MAX_CLIENTS} clients, its limit; end some")
        cwd = Path(greeting["cwd"]) if greeting["cwd"] else None
        is_mcp = greeting["role"] == "mcp"
        env = self._env | greeting["env"]
        client = Client(
            greeting.get("name", "mcp"),
            Settings.from_env(env, cwd or Path.home()),
            cwd if greeting.get("uses_cwd", True) else None,
            shared=greeting.get("shared", False),
            confined=greeting.get("confined", True),
            toolsets=toolsets.choose(greeting.get("toolsets", "all")),
            endpoint=greeting.get("endpoint", "stdio" if is_mcp else "local"),
            user=identity.checked(greeting.get("user") or identity.account()),
            env=env,
        )
        ours, theirs = vars(self._hub.settings), vars(client.settings)
        asked_for = set(greeting["env"])
        if "XDG_CACHE_HOME" in asked_for:
            asked_for.add(variable("logs_dir"))
        differences = [
            f"{variable(name)} {ours[name]}, not {theirs[name]}"
            for name in HUB_WIDE
            if variable(name) in asked_for and ours[name] != theirs[name]
        ]
        client.warnings = [
            f"the running hub has {difference}; run 'serial-hub stop' to change that"
            for difference in differences
        ]
        if greeting["version"] != __version__:
            installing = "install one release on both computers, and " if is_remote else ""
            client.warnings.append(
                f"the running hub has version {__version__}, not {greeting['version']}; "
                f"{installing}run 'serial-hub stop' to change that"
            )
        return client

    def _gives_way_to(self, client: Client) -> bool:
        """Whether to exit, so that the client can start a hub with its own settings or version."""
        is_unused = self._on_demand and self._has_had_a_client and self._hub.is_idle
        return self._stopping.is_set() or (is_unused and bool(client.warnings))

    async def _mcp_session(self) -> type[Session]:
        """Loading takes a second, which a hub that serves only scripts is spared."""
        if self._mcp_loading is None:
            self._mcp_loading = asyncio.create_task(asyncio.to_thread(_load_mcp))
        return await asyncio.shield(self._mcp_loading)

    async def _serve_client(
        self, client: Client, role: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        task = asyncio.current_task()
        assert task
        self._has_had_a_client = True
        self._sessions[task] = writer
        self._hub.join(client)
        try:
            kind = await self._mcp_session() if role == "mcp" else _LocalSession
            await kind(self._hub, client, reader, writer).serve()
        finally:
            await self._hub.leave(client)
            del self._sessions[task]


def run(
    *, on_demand: bool, on_ready: Callable[[], None], prepare: Prepare | None = None
) -> NoReturn:
    """Serve, and end the process. The caller holds the hub's lock."""
    logging.basicConfig(format="%(asctime)s %(name)s: %(message)s")
    _raise_file_limit()
    threading.stack_size(1024 * 1024)  # There is a thread for each local port.
    # A log thread then keeps the event loop waiting for 1 ms at most, instead of 5.
    sys.setswitchinterval(0.001)
    _disable_pydantic_plugins()
    daemon = Daemon(os.environ, on_demand=on_demand)
    os.environ[variable("state_dir")] = str(state_dir())
    os.chdir(Path.cwd().anchor)  # So that the hub keeps nobody's folder busy.
    event_loop.new_loop().run_until_complete(daemon.serve(on_ready, prepare))
    os._exit(0)  # A normal exit would wait for any thread that is stuck in a driver.


def _welcome(client: Client) -> dict[str, Any]:
    return {"pid": os.getpid(), "version": __version__, "warnings": client.warnings}


def _load_rest() -> None:
    """Import what the start left out, before a call waits for it or an upgrade replaces it."""
    tools = toolsets.places_of(toolsets.TOOLSETS) | toolsets.NOT_FOR_AGENTS
    for name, module in tools.items():
        _ = toolsets.load(module, name).arguments
    others = ("regex", "serial_hub.serve.keys", "serial_hub.logs.archive.reader")
    for module in (*registry.MODULES, *others):
        import_module(module)


def _load_mcp() -> type[Session]:
    from serial_hub.serve.mcp_session import McpSession

    _load_rest()
    gc.freeze()  # Spares every later collection the SDK's many classes.
    return McpSession


def _disable_pydantic_plugins() -> None:
    """Looking for them is slow, and one that is installed would be shown every secret."""
    name = "PYDANTIC_DISABLE_PLUGINS"
    users = os.environ.get(name)
    os.environ[name] = "__all__"
    # Pydantic reads `os.environ`. Users' programs inherit the process's own, so put that back.
    if users is None:
        os.unsetenv(name)
    else:
        os.putenv(name, users)


def _raise_file_limit() -> None:
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 10_240 if hard == resource.RLIM_INFINITY else min(hard, 10_240)
        if soft != resource.RLIM_INFINITY:
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
