"""The hub's end of its remote callers' tunnels."""

import asyncio
import contextlib
import itertools
import json
import secrets
import shutil
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from serial_hub.errors import Busy, Disconnected, HubError, Invalid
from serial_hub.exports.forward import Forward
from serial_hub.hub.connection import Client
from serial_hub.hub.hub import Hub
from serial_hub.ipc.locator import MAX_MESSAGE_BYTES, encode_line
from serial_hub.remote.mirror import Mirror, mirrors_dir
from serial_hub.remote.tunnel import Request, Tunnel
from serial_hub.settings import variable
from serial_hub.tools.remote_client import RemoteClient

MAX_CALLERS = 512
_LINGER_S = 1.0
# What a caller may say of itself. Folders and other settings are the lab's own.
_CLAIMS = ("name", "user", "shared", "confined", "toolsets", "endpoint", "version")

Greeting = dict[str, Any]
Converse = Callable[[Client, str, asyncio.StreamReader, asyncio.StreamWriter], Awaitable[None]]


def greeting_of(accepted: Greeting) -> Greeting:
    """A local client's greeting, from the one that `serial-hub accept` sends for its caller."""
    hello = accepted["caller"]
    if hello.get("role") not in ("mcp", "calls"):
        raise Invalid("the caller's greeting is not serial-hub's; install the same release")
    claims = {name: hello[name] for name in ("role", *_CLAIMS) if name in hello}
    narrowed = {variable("allow_ports"): str(hello["ports"])} if hello.get("ports") else {}
    return {"env": narrowed | accepted["env"], "cwd": None, **claims}


class RemoteCaller:
    """One client on another computer. It lasts through outages, and as long as its exports."""

    def __init__(self, hub: Hub, local: Client, accepted: Greeting, converse: Converse) -> None:
        hello = accepted["caller"]
        self.fixed: Greeting = accepted["fixed"]
        """What its key's forced command says of it."""
        self.tunnel = Tunnel(self._serve, is_caller=False)
        self._hub, self._role, self._converse = hub, hello["role"], converse
        self._mirror = Mirror(self.tunnel.open)
        self.client = RemoteClient(
            **vars(local),
            computer=str(hello.get("computer"))[:64],
            files=self._mirror,
            forward=self._forward,
        )
        if Path(cwd := str(hello.get("cwd"))).is_absolute():
            self.client.cwd = Path(cwd)  # Used only to resolve the relative path of a pty's link.
        self._attempt = -1
        self._conversation: asyncio.Future[None] | None = None
        self._forwarded: dict[int, int] = {}
        self._forward_numbers = itertools.count()

    def end(self) -> None:
        """Disconnect it for good."""
        self.tunnel.ended.set()

    async def live(self) -> None:
        self._hub.join(self.client)
        try:
            await self.tunnel.ended.wait()
        finally:
            await self.tunnel.close()
            leaving = self._conversation or asyncio.ensure_future(self._hub.leave(self.client))
            await asyncio.wait([leaving])
            await self._mirror.close()

    async def link(
        self,
        hello: Greeting,
        answer: Greeting,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        """Run the tunnel on this link. An ssh that the caller gave up on may yet arrive late."""
        if (attempt := hello.get("attempt", 0)) > self._attempt:
            self._attempt = attempt
            self.tunnel.drop_link()
            writer.write(encode_line(answer | {"received": self.tunnel.received}))
            await reader.readuntil()
            if attempt == self._attempt:
                await self.tunnel.run(reader, writer, hello.get("received", 0))

    async def _serve(self, request: Request, channel: socket.socket) -> None:
        if request.get("for") != "calls" or self._conversation:
            with channel, contextlib.suppress(OSError):
                if port := self._forwarded.get(request.get("forward", -1)):
                    await _splice(channel, port)
            return
        self._conversation = asyncio.ensure_future(self._talk(channel))

    async def _talk(self, channel: socket.socket) -> None:
        """Not a task of the tunnel, because closing that would cancel the client's clean-up."""
        reader, writer = await asyncio.open_connection(sock=channel, limit=MAX_MESSAGE_BYTES)
        with contextlib.closing(writer):
            await self._converse(self.client, self._role, reader, writer)

    async def _forward(self, port: int, place: Request) -> Forward:
        number = next(self._forward_numbers)
        near, far = socket.socketpair()
        self.tunnel.open({"for": "forward", "number": number, **place}, far)
        reader, writer = await asyncio.open_connection(sock=near)

        def stop(_: object = None) -> None:
            del self._forwarded[number]
            writer.close()

        async def last() -> None:
            with contextlib.suppress(OSError):
                await reader.read(1)

        self._forwarded[number] = port
        try:
            if not (line := await reader.readline()):
                raise Disconnected("the caller's computer has gone; try again")
            if "error" in (answer := json.loads(line)):
                raise HubError.from_json(answer)
            forward = Forward(str(answer["address"]), self.tunnel.start(last()))
        except BaseException:
            stop()
            raise
        forward.lasting.add_done_callback(stop)
        return forward


class RemoteCallers:
    """The hub's one instance is `hub.kept(RemoteCallers)`."""

    def __init__(self, hub: Hub) -> None:
        self.by_key: dict[str, RemoteCaller] = {}
        self._hub = hub
        self._living: set[asyncio.Task[None]] = set()
        shutil.rmtree(mirrors_dir(), ignore_errors=True)  # What a hub that died has left.

    def add(self, local: Client, accepted: Greeting, converse: Converse) -> str:
        """Returns the key with which the caller resumes."""
        if len(self.by_key) >= MAX_CALLERS:
            raise Busy(f"the hub has {MAX_CALLERS} remote callers, its limit; end some")
        key = secrets.token_urlsafe(24)
        self.by_key[key] = RemoteCaller(self._hub, local, accepted, converse)
        self._living.add(task := asyncio.create_task(self.by_key[key].live()))
        task.add_done_callback(self._living.discard)
        task.add_done_callback(lambda _: self.by_key.pop(key))
        return key

    def find(self, key: str, fixed: Greeting) -> RemoteCaller:
        caller = self.by_key.get(key)
        if not caller or caller.fixed != fixed or caller.tunnel.ended.is_set():
            raise Disconnected("the hub no longer knows this client")
        return caller

    async def close(self) -> None:
        for caller in self.by_key.values():
            caller.end()
        await asyncio.gather(*self._living, return_exceptions=True)


async def _splice(channel: socket.socket, port: int) -> None:
    """Join a channel to a listener of the hub, until the listener's side hangs up."""
    loop = asyncio.get_running_loop()

    async def pour(source: socket.socket, sink: socket.socket) -> bool:
        """True at the source's end, and False if the sink takes no more."""
        with contextlib.suppress(OSError):
            while data := await loop.sock_recv(source, 65536):
                try:
                    await loop.sock_sendall(sink, data)
                except OSError:
                    return False
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)
        return True

    async def discard() -> None:
        with contextlib.suppress(OSError):
            while await loop.sock_recv(served, 65536):
                pass

    with socket.socket() as served:
        served.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for end in (channel, served):
            end.setblocking(False)
        await loop.sock_connect(served, ("127.0.0.1", port))
        tasks: list[asyncio.Task[Any]] = [asyncio.create_task(pour(channel, served))]
        try:
            if not await pour(served, channel):
                # The caller's program has gone. Closing with bytes unread would reset the
                # connection, and the end of what it sent would be lost.
                tasks.append(asyncio.create_task(discard()))
                await asyncio.wait(tasks[:1])
                await asyncio.wait(tasks[1:], timeout=_LINGER_S)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
