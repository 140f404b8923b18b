"""Send a bridge new firmware over its link, and wait to learn whether it keeps it."""

import asyncio
import contextlib
import hashlib
from collections import deque
from collections.abc import Callable
from typing import Any

from serial_hub.bridge.codec import MAX_DATA_BYTES, Message, Op
from serial_hub.bridge.inspection import unclaimed_session
from serial_hub.bridge.session import LinkLostError, Session
from serial_hub.errors import HubError, Invalid, TimedOut, Unsupported
from serial_hub.esptool import Progress
from serial_hub.provisioning import image

# The spec's 10 s to restart and 120 s of trial, and then time for the old image to come back.
VERDICT_LIMIT_S = 200.0
# Erasing a slot and hashing it hold up the bridge's answers.
_SLOT_SILENCE_S = 60.0
_PIECES_IN_FLIGHT = 8
_POLL_S = 0.25
_KINDS = {"esp32s3": f"an {image.CHIP}", "program": "a program on a computer"}


async def update(
    name: str, firmware: bytes, subject: str, on_progress: Progress, on_sent: Callable[[], None]
) -> dict[str, Any]:
    """The result's `outcome` is `updated`, `rolled_back` or `unchanged`."""
    if not firmware:
        raise Invalid(f"{subject} is empty; check --image")
    digest = hashlib.sha256(firmware).digest()
    is_for_board = image.is_for_esp(firmware)
    identity = image.app_hash(firmware, subject) if is_for_board else digest

    async with unclaimed_session(name) as session:
        before = session.hello
        if Op.UPDATE_BEGIN not in before["ops"]:
            raise Unsupported(f"bridge {name} takes no updates over its link; update it in place")
        status = await session.ask(Op.STATUS)
        if status["image_kind"] != ("esp32s3" if is_for_board else "program"):
            kind = _KINDS.get(status["image_kind"], "of another kind")
            raise Invalid(f"bridge {name} is {kind}, and {subject} is not for it; check --image")
        if is_for_board and session.address.scheme != "tcp":
            image.require_carriers(firmware, subject)
        if status.get("image") == identity and not status.get("trial"):
            return _result("unchanged", before, before)
        await _send(session, firmware, digest, on_progress)
    on_sent()
    try:
        async with asyncio.timeout(VERDICT_LIMIT_S):
            after, status = await _await_verdict(name, before["boot"])
    except TimeoutError:
        raise TimedOut(
            f"bridge {name} has not come back {VERDICT_LIMIT_S:g} s after its update; cut its "
            "power, which brings back the old firmware, and see 'serial-hub bridge status'"
        ) from None
    return _result("updated" if status.get("image") == identity else "rolled_back", before, after)


async def _send(session: Session, firmware: bytes, digest: bytes, on_progress: Progress) -> None:
    session.silence_limit_s = _SLOT_SILENCE_S
    in_flight: deque[tuple[int, asyncio.Task[Message]]] = deque()

    async def await_all_but(count: int) -> None:
        while len(in_flight) > count:
            end, answer = in_flight.popleft()
            await answer
            on_progress(end, len(firmware))

    try:
        await session.ask(Op.UPDATE_BEGIN, size=len(firmware), sha256=digest)
        for offset in range(0, len(firmware), MAX_DATA_BYTES):
            data = firmware[offset : offset + MAX_DATA_BYTES]
            answer = asyncio.create_task(session.ask(Op.UPDATE_DATA, offset=offset, data=data))
            in_flight.append((offset + len(data), answer))
            await await_all_but(_PIECES_IN_FLIGHT)
        await await_all_but(0)
    except HubError as error:
        raise error.reworded(
            f"{error}; the update was given up, and the firmware is as it was"
        ) from None
    finally:
        for _, answer in in_flight:
            answer.cancel()
    with contextlib.suppress(LinkLostError):  # The restart may overtake the reply.
        await session.ask(Op.UPDATE_END)


async def _await_verdict(name: str, old_boot: int) -> tuple[Message, Message]:
    """HELLO and STATUS of the first new boot that is not on trial. The HELLO ends a trial."""
    while True:
        with contextlib.suppress(LinkLostError):
            async with unclaimed_session(name) as session:
                while session.hello["boot"] != old_boot:
                    if not (status := await session.ask(Op.STATUS)).get("trial"):
                        return session.hello, status
                    await asyncio.sleep(_POLL_S)
        await asyncio.sleep(_POLL_S)


def _result(outcome: str, before: Message, after: Message) -> dict[str, Any]:
    return {
        "name": after["name"],
        "outcome": outcome,
        "firmware": after["firmware"],
        "previous_firmware": before["firmware"],
    }
