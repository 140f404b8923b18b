"""`follow` without a connection, so that looking at a port never keeps it open.

Only a secret's sender sees its echo, and a watcher sends nothing. So it sees every secret hidden,
even one that its own page typed.
"""

import asyncio
import contextlib
import time

from pydantic import Field

from serial_hub.hub.hub import ToolState
from serial_hub.hub.port import Port
from serial_hub.hub.reader import Reader
from serial_hub.hub.timeline import OVERFLOW
from serial_hub.hub.user import PortUser
from serial_hub.logs.records import Received, gap_event
from serial_hub.logs.replay import after_entry
from serial_hub.tools.tool import Arguments, Call, Result, tool
from serial_hub.web.pieces import PieceMaker

MAX_BYTES = 32 * 1024
MAX_BEHIND_BYTES = 1024 * 1024
# A busy port is passed on about once for each frame of a screen.
GATHER_S = 0.016
# If closing a port fails, nothing wakes its watchers. So they check this often.
LOOK_AGAIN_S = 10.0


class Watcher(ToolState):
    watched: tuple[Port, Reader, PieceMaker] | None = None
    answered_at = 0.0


class WatchArguments(Arguments):
    source: str
    seq: int | None = Field(None, ge=0, description="Start after this entry. Default: go on")


@tool(read_only=True)
async def watch(call: Call, arguments: WatchArguments) -> Result:
    """Wait for what happens next on a port that someone has open."""
    watcher, present = call.hub.kept(Watcher, call.client), call.hub.ports.get(arguments.source)
    if arguments.seq is not None:
        watcher.watched = await _start(call, present, arguments.seq) if present else None
    if watcher.watched is None:
        return {"items": [], "closed": True}
    port, reader, maker = watcher.watched
    await asyncio.sleep(watcher.answered_at + GATHER_S - time.monotonic())
    records = await reader.read(MAX_BYTES)
    if not records and call.hub.ports.get(port.source) is port:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(LOOK_AGAIN_S):
                records = await reader.follow(MAX_BYTES)
    watcher.answered_at = time.monotonic()
    if records and (behind := port.end - reader.offset) > MAX_BEHIND_BYTES:
        records.append(gap_event(reader.offset, behind, OVERFLOW, records[-1].ts))
        reader.skip(port.end)
    is_closed = not records and call.hub.ports.get(port.source) is not port
    return {"items": await asyncio.to_thread(maker.live, records), "closed": is_closed}


async def _start(call: Call, port: Port, seq: int) -> tuple[Port, Reader, PieceMaker]:
    position, last = await asyncio.to_thread(
        after_entry, await call.hub.logs.view(port.source), seq
    )
    maker, user = PieceMaker(port.charset), PortUser(call.client.name, port.charset)
    if isinstance(last, Received):  # The page has it from the log, and its line may go on.
        maker.live([last])
    return port, Reader(port, user, position, uses_log=False), maker
