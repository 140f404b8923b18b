"""An export on a TCP port: who may connect, and as what kind of client."""

import asyncio
import ipaddress
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self, cast
from urllib.parse import urlsplit

from serial_hub import accounts
from serial_hub.bridge.endpoint import host_and_port
from serial_hub.errors import HubError, kind_of, system_words
from serial_hub.exports.rfc2217_client import Rfc2217Client
from serial_hub.exports.shared_port import Export, SharedPort
from serial_hub.exports.socket_client import SocketClient
from serial_hub.links.pacing import Pacing
from serial_hub.links.peers import detect_dead_peer

MAX_CLIENTS = 64
KINDS = {"rfc2217": ("rfc2217", Rfc2217Client), "tcp": ("socket", SocketClient)}
"""For each kind of export: the scheme by which pyserial and the hub open it, and its client."""

Network = ipaddress.IPv4Network | ipaddress.IPv6Network


@dataclass(frozen=True)
class Listen:
    host: ipaddress.IPv4Address | ipaddress.IPv6Address
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Takes no host names, so that whether it is loopback never depends on a resolver."""
        try:
            url = urlsplit(f"//{text}" if ":" in text else f"//:{text}")
            host = "127.0.0.1" if url.hostname in (None, "localhost") else str(url.hostname)
            if url.port is not None and not (url.path or url.query or url.username):
                return cls(ipaddress.ip_address(host), url.port)
        except ValueError:
            pass
        raise ValueError("should be an IP address and a port, such as 127.0.0.1:4000 or [::1]:4000")

    def failure(self, error: OSError) -> HubError:
        advice = "choose another address, or port 0 for any"
        return kind_of(error)(f"cannot listen on {self}: {system_words(error)}; {advice}")

    def __str__(self) -> str:
        return host_and_port(str(self.host), self.port)


class Listener(Export):
    _server: asyncio.Server

    def __init__(
        self, shared: SharedPort, kind: str, allow: Sequence[Network], pacing: Pacing
    ) -> None:
        super().__init__(shared, kind, pacing)
        self._protocol = kind
        self._allow = allow

    async def start(self, listen: Listen) -> None:
        try:
            self._server = await asyncio.get_running_loop().create_server(
                lambda: _Arrival(self._admit), str(listen.host), listen.port
            )
        except OSError as error:
            raise listen.failure(error) from None
        self._listen = Listen(listen.host, self._server.sockets[0].getsockname()[1])
        self.address = f"{KINDS[self._protocol][0]}://{self._listen}"

    def describe(self) -> dict[str, object]:
        allow = list(map(str, self._allow))
        return {"listen": str(self._listen), "allow": allow} | super().describe()

    def close(self) -> None:
        self._server.close()

    def _admit(self, transport: asyncio.Transport) -> None:
        peer = transport.get_extra_info("peername")
        if not (peer and self.shared.keeper and self._server.is_serving()):
            transport.abort()
        elif refusal := self._refusal(transport.get_extra_info("sockname"), peer):
            self.shared.refusals.add("refused", "connection", refusal)
            transport.abort()
        else:
            detect_dead_peer(transport)
            name = f"{self.kind} {host_and_port(*peer[:2])}"
            client = KINDS[self._protocol][1](self, name)
            transport.set_protocol(client)
            client.connection_made(transport)

    def _refusal(self, local: tuple[str, int], peer: tuple[str, int]) -> str | None:
        host = peer[0]
        if not self._allow and (cause := accounts.why_refused(local, peer)):
            return f"{cause}; export with --allow {host} to admit every account to {self.address}"
        if self._allow and not any(ipaddress.ip_address(host) in each for each in self._allow):
            return f"{host} is not among the addresses allowed on {self.address}"
        if len(self.clients) >= MAX_CLIENTS:
            return f"{self.address} has {MAX_CLIENTS} clients, its limit"
        return None


class _Arrival(asyncio.Protocol):
    def __init__(self, admit: Callable[[asyncio.Transport], None]) -> None:
        self._admit = admit

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._admit(cast(asyncio.Transport, transport))
