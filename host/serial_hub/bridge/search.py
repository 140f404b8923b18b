"""Reach a paired bridge, wherever it is now, and recognise it by its certificate.

For a name, its last known address, DNS and mDNS are raced, so a slow or wrong one costs nothing.
"""

import asyncio
import contextlib
import dataclasses
import importlib
import socket
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future

from serial_hub.bridge import carrier, pairing
from serial_hub.bridge.carrier.stream import cause_of
from serial_hub.bridge.endpoint import Endpoint
from serial_hub.bridge.pairing import Pairing
from serial_hub.bridge.session import LinkLostError, Session
from serial_hub.errors import Denied, Disconnected, HubError, NotFound

LOOKUP_LIMIT_S = 3.0
# A bridge that has not moved usually answers within this, and then the network is asked nothing.
_HEAD_START_S = 0.1
_ADVICE = "check that it is powered and on this network"


async def connect(endpoint: Endpoint) -> Session:
    """A paired bridge's name leads to that bridge alone. Nothing is sent until `greet`."""
    if named := pairing.accepted_as(endpoint.name):
        session = await _connect_by_name(endpoint, named)
    elif endpoint.is_meeting_place:
        pairing.require(str(endpoint.name))
        raise LinkLostError(f"the pairing of {endpoint.name} has just changed; try again")
    else:
        pairings, problems = pairing.load_accepted()
        try:
            session = await _dial(endpoint, endpoint, pairings)
        except OSError as error:
            why = "; ".join([cause_of(error), *(problems if endpoint.name else [])])
            raise LinkLostError(f"cannot reach a bridge at {endpoint}: {why}; {_ADVICE}") from None
        except _NotPairedError as unknown:
            advice = "; ".join(problems) or "pair with it first (see 'serial-hub bridge --help')"
            raise Denied(
                f"the bridge at {endpoint} is not paired with this computer: its certificate "
                f"{unknown} is unknown; {advice}"
            ) from None
    with contextlib.suppress(OSError, HubError):  # The address is only a hint for next time.
        pairing.remember(session.pairing, session.address)
    return session


async def _connect_by_name(endpoint: Endpoint, named: list[Pairing]) -> Session:
    """An unfinished flash may have changed the way, so there can be more than one to try."""
    ways = {_way_to(endpoint, known): None for known in named}
    causes = []
    for way in ways:
        try:
            if way.is_direct:
                return await _Search(endpoint, way, named).run()
            return await _dial_named(endpoint, way, named)
        except Disconnected as error:
            causes.append(str(error))
    failure = f"cannot find bridge {endpoint.name}: {', '.join(causes)}"
    if all(way.is_direct for way in ways):
        failure += f"; {_ADVICE}"
    elif "; " not in failure:  # Else the cause has its own advice, such as to log in.
        failure += "; check that it is on and online"
        if any(way.is_broker for way in ways):  # A broker drops what it forbids, and says nothing.
            failure += ", and that the broker's access list has its login and this computer's"
    raise LinkLostError(failure)


def _way_to(endpoint: Endpoint, known: Pairing) -> Endpoint:
    """tcp://NAME uses the pairing's carrier, so stored endpoints survive a change of carrier."""
    way = known.way
    if endpoint.path or endpoint.scheme not in ("tcp", way.scheme):
        return dataclasses.replace(endpoint, uart=0)
    if not way.is_direct:
        return way
    port = endpoint.port if endpoint.scheme == way.scheme else way.port
    return Endpoint(endpoint.host, port, scheme=way.scheme)


class _NotPairedError(Exception):
    """Holds the start of the fingerprint."""


async def _dial(endpoint: Endpoint, place: Endpoint, pairings: list[Pairing]) -> Session:
    tls = await carrier.open_tls(place)
    fingerprint = pairing.fingerprint(tls.certificate)
    peer = tls.stream.get_extra_info("peername")
    address = Endpoint(*peer[:2]) if peer else dataclasses.replace(place, uart=0)
    for known in pairings:
        if known.fingerprint == fingerprint:
            return Session(endpoint, address, known, tls)
    tls.stream.abort()
    raise _NotPairedError(fingerprint[:16])


async def _dial_named(endpoint: Endpoint, place: Endpoint, named: list[Pairing]) -> Session:
    try:
        return await _dial(endpoint, place, named)
    except OSError as error:
        cause, semicolon, advice = cause_of(error).partition("; ")
        raise Disconnected(f"{cause} at {place}{semicolon}{advice}") from None
    except _NotPairedError:
        raise Disconnected(f"another bridge answers at {place}") from None


class _Search:
    def __init__(self, endpoint: Endpoint, wanted: Endpoint, named: list[Pairing]) -> None:
        """`wanted` has the name, the carrier and the port to look for."""
        self._endpoint, self._wanted, self._named = endpoint, wanted, named
        self._tried: set[Endpoint] = set()
        self._found: list[Session] = []
        self._running: set[asyncio.Task[None]] = set()

    async def run(self) -> Session:
        last_known = self._named[0].last_address
        if last_known and last_known.is_direct:
            self._try(last_known)
        if not (last_known and last_known.is_loopback):  # A local bridge keeps its address.
            for way, ask in (("DNS", _ask_dns), ("mDNS", _ask_mdns)):
                self._running.add(asyncio.create_task(self._follow(way, ask)))
        causes = []
        try:
            while self._running and not self._found:
                ended, _ = await asyncio.wait(self._running, return_when=asyncio.FIRST_COMPLETED)
                self._running -= ended
                for task in ended:
                    try:
                        task.result()
                    except HubError as error:
                        causes.append(str(error))
            if self._found:
                return self._found.pop(0)
        finally:
            for task in self._running:
                task.cancel()
            for spare in self._found:
                spare.abort("found twice")
        raise Disconnected(", ".join(causes))

    async def _follow(self, way: str, ask: Callable[[Endpoint], Awaitable[list[Endpoint]]]) -> None:
        await asyncio.sleep(_HEAD_START_S if self._tried else 0)
        if not (places := await ask(self._wanted)):
            raise NotFound(f"{way} does not know the name")
        for place in places:
            self._try(dataclasses.replace(place, scheme=self._wanted.scheme))

    def _try(self, place: Endpoint) -> None:
        if place not in self._tried:  # A handshake costs a board hundreds of ms.
            self._tried.add(place)
            self._running.add(asyncio.create_task(self._connect(place)))

    async def _connect(self, place: Endpoint) -> None:
        self._found.append(await _dial_named(self._endpoint, place, self._named))


async def _ask_dns(wanted: Endpoint) -> list[Endpoint]:
    answer: Future[list[Endpoint]] = Future()
    answer.set_running_or_notify_cancel()

    def ask() -> None:
        try:
            rows = socket.getaddrinfo(wanted.host, wanted.port, type=socket.SOCK_STREAM)
        except OSError:
            rows = []
        answer.set_result([Endpoint(str(row[4][0]), wanted.port) for row in rows])

    # Not in the loop's executor, which a stalled resolver would fill, and whose end is awaited.
    threading.Thread(target=ask, daemon=True).start()
    with contextlib.suppress(TimeoutError):
        return await asyncio.wait_for(asyncio.wrap_future(answer), LOOKUP_LIMIT_S)
    return []


async def _ask_mdns(wanted: Endpoint) -> list[Endpoint]:
    # zeroconf is slow to import, and the loop has ports to read meanwhile.
    await asyncio.to_thread(importlib.import_module, "zeroconf")
    from serial_hub.bridge import mdns

    return await mdns.look_up(wanted.name or wanted.host, LOOKUP_LIMIT_S)
