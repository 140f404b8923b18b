"""Listen on the caller's computer for what the lab's hub serves: an export, a loan or the page."""

import asyncio
import contextlib
import ipaddress
import socket
import sys
import tempfile
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Any

from serial_hub import accounts
from serial_hub.errors import HubError, Unsupported
from serial_hub.exports.listener import Listen
from serial_hub.ipc.locator import encode_line
from serial_hub.remote.own_files import OwnFiles
from serial_hub.remote.tunnel import Request, Tunnel

Connect = Callable[[socket.socket], asyncio.Task[None]]
Serving = tuple[str, Coroutine[Any, Any, None]]


async def forward(request: Request, channel: socket.socket, tunnel: Tunnel, own: OwnFiles) -> None:
    """Tell the hub the address, and serve it until the hub closes the channel."""

    def connect(near: socket.socket) -> asyncio.Task[None]:
        return tunnel.open({"forward": request["number"]}, near)

    reader, writer = await asyncio.open_connection(sock=channel)
    with contextlib.closing(writer), contextlib.ExitStack() as undo:
        try:
            if "pty" in request:
                link = own.named.pty_named(Path(request["pty"]).name)
                address, serving = _pty(link, request["baud_rate"], connect, undo)
            else:
                address, serving = _listen(request, connect, undo)
        except HubError as error:
            writer.write(encode_line(error.as_json()))
            return
        writer.write(encode_line({"address": address}))
        task = asyncio.create_task(serving)
        try:
            await reader.read(1)
        finally:
            task.cancel()
            await asyncio.wait([task])


def _listen(request: Request, connect: Connect, undo: contextlib.ExitStack) -> Serving:
    listen = Listen.parse(request["listen"])
    networks = [ipaddress.ip_network(each) for each in request["allow"]]
    family = socket.AF_INET6 if listen.host.version == 6 else socket.AF_INET
    try:
        server = socket.create_server((str(listen.host), listen.port), family=family)
    except OSError as error:
        raise listen.failure(error) from None
    undo.enter_context(server)
    server.setblocking(False)

    def admits(client: socket.socket, peer: tuple[str, int]) -> bool:
        if networks:
            return any(ipaddress.ip_address(peer[0]) in each for each in networks)
        return not accounts.why_refused(client.getsockname(), peer)

    async def serve() -> None:
        while True:
            with contextlib.suppress(ConnectionError):
                client, peer = await asyncio.get_running_loop().sock_accept(server)
                if admits(client, peer):
                    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    connect(client)
                else:
                    client.close()

    return str(Listen(listen.host, server.getsockname()[1])), serve()


def _pty(link: Path | None, rate: int, connect: Connect, undo: contextlib.ExitStack) -> Serving:
    """A link that no call has named, as for a loan, goes in a folder of its own."""
    if sys.platform != "win32":
        from serial_hub.exports.pty import Pty
        from serial_hub.remote.forwarded_pty import serve

        if link is None:
            link = Path(undo.enter_context(tempfile.TemporaryDirectory("", "serial-hub-")), "tty")
        pty = undo.enter_context(contextlib.closing(Pty(link, rate)))
        return str(link), serve(pty, connect)
    raise Unsupported("Windows has no pseudo-terminals; export as rfc2217 or tcp")
