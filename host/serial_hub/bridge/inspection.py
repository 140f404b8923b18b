"""What `bridge list` and `bridge status` report."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

from serial_hub.bridge import logins, mdns, pairing, search
from serial_hub.bridge.carrier.stream import cause_of
from serial_hub.bridge.codec import Message, Op
from serial_hub.bridge.endpoint import Endpoint
from serial_hub.bridge.mdns import Announcement
from serial_hub.bridge.pairing import Pairing
from serial_hub.bridge.session import Session
from serial_hub.errors import HubError


@contextlib.asynccontextmanager
async def unclaimed_session(name: str) -> AsyncIterator[Session]:
    """A session that claims no UART, and so disturbs no hub."""
    session = await search.connect(pairing.require(name).by_name)
    try:
        await session.greet()
        yield session
    finally:
        session.abort("the visit is over")


async def survey(
    pairings: Sequence[Pairing], duration_s: float, problems: list[str]
) -> list[Announcement]:
    """Who announces itself by mDNS, or is online at a broker that this computer knows."""

    async def ask(broker: Endpoint | None) -> list[Announcement]:
        try:
            return await (_online_at(broker, duration_s) if broker else mdns.browse(duration_s))
        except HubError as error:
            problems.append(str(error))
        except OSError as error:
            problems.append(f"{broker.server if broker else 'mDNS'}: {cause_of(error)}")
        return []

    places = [*(each.way for each in pairings), *logins.servers()]
    brokers = {each.server: each for each in places if each.is_broker}
    answers = await asyncio.gather(*map(ask, [None, *brokers.values()]))
    return [each for answer in answers for each in answer]


async def _online_at(broker: Endpoint, duration_s: float) -> list[Announcement]:
    from serial_hub.bridge.carrier import mqtt

    return [
        Announcement(name, [broker.for_bridge(name)], presence.firmware, presence.uarts)
        for name, presence in (await mqtt.presences(broker, duration_s)).items()
        if presence.online
    ]


def listing(pairings: Sequence[Pairing], heard: Sequence[Announcement]) -> list[dict[str, Any]]:
    paired = {known.name: known for known in reversed(pairings)}
    announced = {each.name: each for each in heard if each.endpoints}
    rows = []
    for name in sorted(paired.keys() | announced.keys()):
        known, found = paired.get(name), announced.get(name)
        address = found.endpoints[0] if found else paired[name].last_address
        rows.append(
            {
                "name": name,
                "paired": known is not None,
                "discovered": found is not None,
                "endpoint": str(known.by_name if known else address),
                "address": address and str(address),
                "version": found and found.version,
                "uarts": found and found.uarts,
            }
        )
    return rows


async def status(name: str) -> dict[str, Any]:
    async with unclaimed_session(name) as session:
        reply = await session.timed(Op.STATUS)
        uarts = [
            {"uart": number, "holder": None}
            | _plain(uart)
            | _plain(await session.ask(Op.LOG_STATS, uart=number))
            for number, uart in enumerate(reply["uarts"])
        ]
    return {
        "name": session.pairing.name,
        "endpoint": str(session.endpoint),
        "address": str(session.address),
        "fingerprint": session.pairing.fingerprint,
        "firmware": session.hello["firmware"],
        "image": _plain(reply).get("image"),
        "trial": reply.get("trial", False),
        "uptime_s": reply["now"] // 1_000_000,
        "reset_reason": reply.get("reset_reason"),
        "signal_dbm": -reply["signal"] if "signal" in reply else None,
        "free_memory": reply.get("free_memory"),
        "round_trip_ms": round(session.clock.round_trip_s * 1000, 2),
        "uarts": uarts,
    }


def _plain(reply: Message) -> dict[str, Any]:
    """The reply's fields for JSON, with bytes as hex."""
    return {
        name: value.hex() if isinstance(value, bytes) else value
        for name, value in reply.items()
        if name != "id"
    }
