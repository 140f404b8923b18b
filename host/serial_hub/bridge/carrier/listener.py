"""Bridges that dial this computer over WebSocket.

The first process that wants one listens. Another, such as `bridge status` beside a hub, finds the
port taken and dials it instead: the listener joins that WebSocket to a new stream.
"""

import asyncio
import contextlib
import errno
import functools
import hashlib
import hmac
from collections import defaultdict
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from http import HTTPStatus

from websockets import Request, Response, Subprotocol
from websockets.asyncio.server import ServerConnection, serve

from serial_hub.bridge import logins, pairing
from serial_hub.bridge.carrier import websocket
from serial_hub.bridge.carrier.meeting_place import MeetingPlace
from serial_hub.bridge.carrier.mux import Mux
from serial_hub.bridge.carrier.stream import CONNECT_LIMIT_S, CarrierError, Joint, cause_of
from serial_hub.bridge.carrier.unauthenticated import IncomingConnection, Unauthenticated
from serial_hub.bridge.endpoint import HUB_LISTENS, Endpoint, host_and_port
from serial_hub.errors import Denied, kind_of

MANY_STREAMS = Subprotocol("serial-hub-streams.v1")
_NAME_HEADER, _TICKET_HEADER = "Serial-Hub-Bridge", "Serial-Hub-Ticket"
_TICKET_PREFIXES = {MANY_STREAMS: b"serial-hub ticket", websocket.ONE_STREAM: b"serial-hub guest"}
# A bridge waits up to 4 s between attempts.
DIAL_LIMIT_S = 8.0
# A ticket can be overheard and repeated, so what its bearer can take up is bounded.
_LINKS_PER_BRIDGE = 4
_MAX_MESSAGE_BYTES = 64 * 1024
_MAX_QUEUED_MESSAGES = 4096
_PING_S = 10


def ticket(token: bytes, subprotocol: Subprotocol = MANY_STREAMS) -> str:
    return hashlib.sha256(_TICKET_PREFIXES[subprotocol] + token).hexdigest()


async def open_stream(place: Endpoint) -> asyncio.Transport:
    name = str(place.name)
    if not (known := _expected(name, place)):
        raise Denied(
            f"no pairing says that bridge {name} dials {place.server}, so nothing listens there; "
            "open it by its name"
        )
    listener = await _Listener.at(place)
    if listener.is_port_taken:
        with contextlib.suppress(ConnectionRefusedError):  # The port has become free.
            return await listener.open_through_owner(known[0])
        listener = await _Listener.at(place)
    return await listener.open(name)


def _expected(name: str, place: Endpoint) -> list[pairing.Pairing]:
    return [each for each in pairing.accepted_as(name) if each.way.server == place.server]


@dataclass(eq=False)
class _Link:
    connection: ServerConnection
    mux: Mux

    @property
    def is_working(self) -> bool:
        return any(stream.received for stream in self.mux.streams.values())


class _Listener(MeetingPlace):
    def __init__(self, place: Endpoint) -> None:
        super().__init__(place)
        self.is_port_taken = False
        self._address = host_and_port(place.host, place.port)
        self._links: defaultdict[str, list[_Link]] = defaultdict(list)
        """For each bridge, in the order in which to try them."""
        self._dialled = asyncio.Condition()
        self._unauthenticated = Unauthenticated()

    async def open(self, name: str) -> asyncio.Transport:
        links = self._links[name]
        try:
            async with asyncio.timeout(DIAL_LIMIT_S), self._dialled:
                await self._dialled.wait_for(lambda: links)
        except TimeoutError:
            raise CarrierError(f"it has not dialled {self._address}") from None
        # The links take turns, so that a dead or false one cannot keep the true one out.
        link = max(links, key=lambda each: each.is_working)
        links.append(links.pop(links.index(link)))
        return link.mux.open()

    async def open_through_owner(self, known: pairing.Pairing) -> asyncio.Transport:
        host = replace(self.place.from_here, scheme="ws", path="")
        shown = ticket(known.token, websocket.ONE_STREAM)
        headers = {_NAME_HEADER: known.name, _TICKET_HEADER: shown}
        try:
            return await websocket.dial(host, headers, logins.Login())
        except ConnectionRefusedError:
            self._lost.set()
            raise
        except (OSError, Denied) as error:
            self._lost.set()
            raise CarrierError(
                f"{self._address} is taken by a program that is not its hub ({cause_of(error)})"
            ) from None

    def _is_in_use(self) -> bool:
        return any(link.mux.streams for links in self._links.values() for link in links)

    @contextlib.asynccontextmanager
    async def _connected(self) -> AsyncIterator[None]:
        server = None
        try:
            server = await serve(
                self._serve,
                self.place.host,
                self.place.port,
                create_connection=functools.partial(IncomingConnection, self._unauthenticated),  # type: ignore[arg-type]
                subprotocols=list(_TICKET_PREFIXES),
                process_response=self._admit,
                compression=None,
                server_header=None,
                open_timeout=CONNECT_LIMIT_S,
                ping_interval=_PING_S,
                ping_timeout=_PING_S,
                close_timeout=websocket.CLOSE_LIMIT_S,
                max_size=_MAX_MESSAGE_BYTES,
                logger=websocket.SILENT,
            )
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise kind_of(error)(
                    f"cannot listen for bridges on {self._address}: {cause_of(error)}; choose "
                    f"another place with 'bridge import --address {HUB_LISTENS}://HOST:PORT'"
                ) from None
        self.is_port_taken = server is None
        try:
            yield
        finally:
            if server:
                server.server.close()
            for link in [link for links in self._links.values() for link in links]:
                link.connection.transport.abort()

    def _admit(
        self, connection: ServerConnection, request: Request, response: Response
    ) -> Response | None:
        if (subprotocol := connection.protocol.subprotocol) is None:
            return None  # The library has refused it already.
        name, shown = (
            ",".join(request.headers.get_all(each)) for each in (_NAME_HEADER, _TICKET_HEADER)
        )
        tickets = [ticket(each.token, subprotocol) for each in _expected(name, self.place)]
        if not (shown.isascii() and any(hmac.compare_digest(shown, each) for each in tickets)):
            return connection.respond(HTTPStatus.FORBIDDEN, "This hub does not expect it.\n")
        self._unauthenticated.discard(connection)
        return None

    async def _serve(self, connection: ServerConnection) -> None:
        assert connection.request
        name = connection.request.headers[_NAME_HEADER]
        if connection.subprotocol == MANY_STREAMS:
            await self._serve_bridge(name, connection)
            return
        with contextlib.suppress(CarrierError):
            to_bridge = await self.open(name)
            to_process = websocket.WebSocketStream(connection)
            Joint.between(to_bridge, to_process)
            await to_process.carrying

    async def _serve_bridge(self, name: str, connection: ServerConnection) -> None:
        outbox: asyncio.Queue[bytes | None] = asyncio.Queue()

        def send(message: bytes) -> None:
            outbox.put_nowait(message)
            if outbox.qsize() > _MAX_QUEUED_MESSAGES:
                connection.transport.abort()

        link, links = _Link(connection, Mux(send)), self._links[name]
        links.insert(0, link)
        if len(links) > _LINKS_PER_BRIDGE:
            spare = min(reversed(links), key=lambda each: each.is_working)
            links.remove(spare)
            spare.connection.transport.abort()
        try:
            async with self._dialled:
                self._dialled.notify_all()
            await websocket.carry(connection, outbox, link.mux.receive)
        finally:
            if link in links:
                links.remove(link)
            link.mux.end("its WebSocket closed")
