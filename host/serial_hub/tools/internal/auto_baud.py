"""Find the baud rate of a device that is printing text, by listening at one rate after another."""

import asyncio
import time
from collections.abc import Callable

from serial_hub.errors import Conflict, Disconnected, HubError, NotFound, TimedOut
from serial_hub.hub.connection import Connection
from serial_hub.hub.reader import Goal, Reader
from serial_hub.hub.write_job import WriteJob
from serial_hub.operations.base import Milliseconds
from serial_hub.pieces import Chunk, Piece
from serial_hub.text.legibility import ENOUGH_BYTES, is_legible
from serial_hub.tools.tool import Call, OnConnection, Result, tool

# The commonest come first, but of two close rates the slower: read a little too fast, digits turn
# into letters, which pass for text. 1200, 14400 and 28800 are left out, because setting one of
# them makes many boards with native USB leave their program.
RATES = (
    *(115200, 9600, 57600, 38400, 19200, 74880, 230400, 460800, 921600),
    *(250000, 500000, 1000000, 1500000, 2000000, 3000000, 4800, 2400),
)
_CLOSE_RATIO = 0.9
# Adapters and bridges hold back bytes that they received at the rate before.
_SETTLE_S = 0.05
_BURST_MS, _PAUSE_MS = 600, 50
_MOST_WAITS_AT_A_RATE = 4


class FindArguments(OnConnection):
    wait_ms: Milliseconds = 5000
    """For how long the device may be silent."""


@tool()
async def find_baud_rate(call: Call, arguments: FindArguments) -> Result:
    """Set the rate at which the device's output reads as text, or else keep the present one. It
    sends nothing. The result's offset is where the legible output starts.
    """
    connection, port = call.connection, call.connection.port
    before = port.settings

    def require_alone() -> None:
        if others := call.hub.other_users(connection):
            raise Conflict(
                f"{port.address} is also open by {', '.join(others)}, so it stays at "
                f"{before.baud_rate} baud; change that for everyone if it is wrong"
            )

    require_alone()
    async with connection.exclusive_job("finding the baud rate") as job:
        try:
            offset = await _search(connection, job, arguments.wait_ms / 1000, require_alone)
        except BaseException:
            await asyncio.shield(port.restore(before, connection))
            raise
    return {"baud_rate": port.settings.baud_rate, "offset": offset}


async def _search(
    connection: Connection, job: WriteJob, silence_s: float, require_alone: Callable[[], None]
) -> int:
    port, present = connection.port, connection.port.settings.baud_rate
    has_slower_twin = any(_CLOSE_RATIO < rate / present < 1 for rate in RATES)
    outcome = f"so it stays at {present} baud"
    for rate in dict.fromkeys(RATES if has_slower_twin else (present, *RATES)):
        if not await _switch(connection, rate):
            continue
        start, began = port.end, time.monotonic()
        sample, heard_at, verdict = bytearray(), began, None
        reader = connection.reader(start)
        while verdict is None and time.monotonic() - began < _MOST_WAITS_AT_A_RATE * silence_s:
            if burst := await _burst(reader):
                sample, heard_at = sample + burst, time.monotonic()
            job.check()
            require_alone()
            verdict = is_legible(bytes(sample))
            if verdict is None and time.monotonic() - heard_at > silence_s:
                raise TimedOut(
                    f"{port.address} was silent for {silence_s:g} s, {outcome}; "
                    "try again while the device prints"
                )
        if verdict:
            return start
    raise NotFound(
        f"the output of {port.address} reads as text at no usual rate, {outcome}; it may be "
        "binary, or have another parity or number of data bits"
    )


async def _switch(connection: Connection, rate: int) -> bool:
    """False if the adapter does not have that rate."""
    port = connection.port
    if rate == port.settings.baud_rate:
        return True
    try:
        await connection.reconfigure({"baud_rate": rate})
    except (Disconnected, TimedOut):
        raise
    except HubError:
        return False
    await asyncio.sleep(_SETTLE_S + port.round_trip_s)
    return True


async def _burst(reader: Reader) -> bytes:
    burst = bytearray()

    def collect(piece: Piece) -> None:
        burst.extend(piece.data if isinstance(piece, Chunk) else b"")

    await reader.wait(Goal(_BURST_MS, _PAUSE_MS, max_bytes=ENOUGH_BYTES), collect)
    return bytes(burst)
