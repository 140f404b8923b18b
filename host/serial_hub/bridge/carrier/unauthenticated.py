"""Bound what a listener spends on peers that have not yet shown a ticket."""

import asyncio
import ipaddress
from collections import Counter
from typing import Any

from websockets.asyncio.server import ServerConnection

MAX_PEERS = 128
MAX_REQUEST_BYTES = 32 * 1024  # A proxy adds headers of its own.


class Unauthenticated:
    """A newcomer always gets in, because to refuse it would let idle peers shut a bridge out.

    Whichever address has the most connections loses its oldest. So a bridge, which shows its
    ticket at once, fails only if its own address or very many others flood in that moment.
    """

    def __init__(self) -> None:
        self._origins: dict[ServerConnection, bytes] = {}

    def __contains__(self, connection: ServerConnection) -> bool:
        return connection in self._origins

    def add(self, connection: ServerConnection) -> None:
        self._origins[connection] = _origin(connection)
        if len(self._origins) > MAX_PEERS:
            counts = Counter(self._origins.values())
            spare = max(self._origins, key=lambda each: counts[self._origins[each]])
            self.discard(spare)
            spare.transport.abort()

    def discard(self, connection: ServerConnection) -> None:
        self._origins.pop(connection, None)


class IncomingConnection(ServerConnection):
    """Counts as unauthenticated until it ends, or the listener has accepted its ticket."""

    def __init__(self, unauthenticated: Unauthenticated, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._unauthenticated = unauthenticated
        self._request_bytes = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._unauthenticated.add(self)

    def data_received(self, data: bytes) -> None:
        if self in self._unauthenticated:
            self._request_bytes += len(data)
        if self._request_bytes > MAX_REQUEST_BYTES:
            self.transport.abort()
        else:
            super().data_received(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self._unauthenticated.discard(self)
        super().connection_lost(exc)


def _origin(connection: ServerConnection) -> bytes:
    """An IPv4 address, or an IPv6 /64, since one computer may use all of that."""
    peer = connection.remote_address  # None if it has gone already.
    return ipaddress.ip_address(peer[0]).packed[:8] if peer else b""
