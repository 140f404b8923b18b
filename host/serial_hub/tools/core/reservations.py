"""reserve: keep ports for one user."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import cast

from serial_hub.errors import Busy, Denied, Disconnected, HubError, NotFound, TimedOut
from serial_hub.hub.reservation_file import Reservation
from serial_hub.hub.reservations import loss
from serial_hub.links.registry import link_type
from serial_hub.operations import reservations as operation
from serial_hub.tools import naming
from serial_hub.tools.listing import paged
from serial_hub.tools.opening import OpenArguments, open_request
from serial_hub.tools.reserved import ReservedPorts, is_bridge
from serial_hub.tools.tool import Arguments, Call, Result, tool

DEFAULT_DURATION_MS = 30 * 60_000
_ASK_BRIDGE_EVERY_S = 0.5
_ABSENT = (NotFound, Disconnected, TimedOut)


class ReserveArguments(operation.Reserve, Arguments):
    cursor: str | None = None


@tool(unlisted=("force", "hold", "cursor"))
async def reserve(call: Call, arguments: ReserveArguments) -> Result:
    client, reservations = call.client, call.hub.reservations
    if (arguments.force or arguments.hold) and (client.confined or client.shared):
        raise Denied("force and hold are for the user; ask them to run 'serial-hub release'")
    ports, names = call.hub.kept(ReservedPorts), cast(list[str], arguments.ports or [])
    if names or arguments.release:
        await reservations.load()  # A file that was damaged may have been mended.
    warnings = list(reservations.warnings)
    if arguments.release:
        shown = await _release(call, names, arguments)
    elif names:
        shown = await _reserve(call, names, arguments)
    else:
        shown = [each for each in reservations.all if _is_allowed(call, each)]
    if names or arguments.release:
        await ports.settle()
        warnings += reservations.tell(client.user) + _unfinished_jobs(call, shown)
    result = operation.Reservations([_describe(call, each) for each in shown], warnings)
    return paged(call, result, arguments.cursor)


@tool(read_only=True)
async def await_release(call: Call, arguments: Arguments) -> Result:
    """Return when one of the reservations that this client holds has ended, and say why."""
    reservations = call.hub.reservations
    own = [each for each in reservations.all if each.client is call.client]
    while own and all(each in reservations.all for each in own):
        await reservations.changed()
    ended = [each for each in own if each not in reservations.all]
    causes = [loss(r) if r.ended_by else f"your reservation of {r.source} has ended" for r in ended]
    return {"warnings": causes}


async def _reserve(call: Call, names: list[str], arguments: ReserveArguments) -> list[Reservation]:
    client, clock = call.client, asyncio.get_running_loop().time
    give_up_at = clock() + (arguments.wait_ms or 0) / 1000
    found = dict([await _identify(call, name) for name in names])
    by, purpose = client.signature(), arguments.purpose or ""
    holder = client if arguments.hold else None
    wanted = [
        Reservation(source, found[source], client.user, by, purpose, client=holder)
        for source in sorted(found)
    ]
    duration_ms = cast(int | None, arguments.duration) or (None if holder else DEFAULT_DURATION_MS)

    def on_place(place: int, cause: str) -> None:
        call.progress(0, place, f"place {place} in the queue: {cause}")

    async with _bridges_claimed(call, wanted, give_up_at):
        patience_s = max(give_up_at - clock(), 0)
        granted = await call.hub.reservations.reserve(wanted, duration_ms, patience_s, on_place)
        await call.hub.kept(ReservedPorts).settle()
    return granted


@contextlib.asynccontextmanager
async def _bridges_claimed(
    call: Call, wanted: list[Reservation], give_up_at: float
) -> AsyncIterator[None]:
    """Get the bridges from any other hub. All hubs go in order of source, so none deadlocks."""
    ports, told = call.hub.kept(ReservedPorts), None
    async with contextlib.AsyncExitStack() as claims:
        for each in filter(lambda each: is_bridge(each.address), wanted):
            while True:
                try:
                    with contextlib.suppress(*_ABSENT):
                        claims.push_async_callback(call.hub.close, await ports.claim(each))
                    break
                except Busy as refusal:
                    if asyncio.get_running_loop().time() >= give_up_at:
                        raise
                    if told != (told := str(refusal)):
                        call.progress(0, 1, f"waiting: {refusal}")
                await asyncio.sleep(_ASK_BRIDGE_EVERY_S)
        yield


async def _release(call: Call, names: list[str], arguments: ReserveArguments) -> list[Reservation]:
    client, reservations = call.client, call.hub.reservations
    sources = [(await _identify(call, name))[0] for name in names]
    if names:
        ended = [each for each in reservations.all if each.source in sources]
    else:  # Those of the user's other programs end with them.
        own = (each for each in reservations.all if each.user == client.user)
        ended = [each for each in own if each.client in (None, client) and _is_allowed(call, each)]
    if arguments.hold:
        ended = [each for each in ended if each.client is client]
    for each in ended:
        if each.user != client.user and not arguments.force:
            raise Denied(f"{each}; ask them, or take it away with 'serial-hub release --force'")
    if ended:
        reservations.end(ended, client.signature(), client.user)
        await asyncio.shield(reservations.save())
    return ended


async def _identify(call: Call, name: str) -> tuple[str, str]:
    """A port's source and address. One that is absent, as when it is off, is known by its log."""
    hub, client = call.hub, call.client
    try:
        request, _ = await open_request(hub, client, OpenArguments.check(name, {"port": name}))
        address = request.address
        hub.require_allowed(client, address)
        if port := await asyncio.to_thread(hub.port_at, address):
            return port.source, port.address
        link = await link_type(address).find(address)
        await link.close()
    except _ABSENT:
        source = await asyncio.to_thread(naming.source_named, hub, client, name)
        if not (source := name if hub.reservations.of(name) else source):
            raise
        address = await asyncio.to_thread(hub.logs.address, source)
        hub.require_allowed(client, address)
        return source, address
    return link.source, link.address


def _is_allowed(call: Call, reservation: Reservation) -> bool:
    try:
        call.hub.require_allowed(call.client, reservation.address)
    except HubError:
        return False
    return True


def _unfinished_jobs(call: Call, reservations: list[Reservation]) -> list[str]:
    """A flash or a test that has begun is never cut off."""
    ports = filter(None, (call.hub.ports.get(each.source) for each in reservations))
    return [
        f"{port.source} is held by {port.holder} until that ends"
        for port in ports
        if port.lease.user not in (None, call.client.user)
    ]


def _describe(call: Call, each: Reservation) -> operation.Reservation:
    return operation.Reservation(
        each.address,
        each.source,
        each.user,
        each.by,
        each.purpose,
        each.since,
        each.until,
        call.hub.reservations.waiting_for(each.source),
        each.user == call.client.user,
    )
