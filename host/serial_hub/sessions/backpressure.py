"""Bound what one client can make the hub hold: its open calls, and the answers it has not read.

A client that asks faster than it reads is made to wait, so its calls keep their order and no
answer is lost. A call that waits has done nothing yet: the bytes it will read stay in the stream.
"""

import asyncio
import contextlib
from collections.abc import Mapping
from typing import Any

from serial_hub.settings import MIB

MAX_UNREAD_BYTES = 4 * MIB
MAX_CALL_BYTES = 64 * MIB
MAX_SEARCHES = 4
STUCK_S = 60.0
# What a call costs besides its arguments. So there are at most 4096.
_OVERHEAD_BYTES = 16 * 1024


class Backpressure:
    def __init__(self, writer: asyncio.StreamWriter) -> None:
        self._searches = asyncio.Semaphore(MAX_SEARCHES)
        self._writer = writer
        self._call_bytes = 0
        self._call_ended = asyncio.Event()

    def begin_call(self, arguments: Mapping[str, Any]) -> int:
        """Returns the size to pass to `end_call`."""
        size = _OVERHEAD_BYTES + sum(len(name) + len(str(each)) for name, each in arguments.items())
        self._call_bytes += size
        return size

    def end_call(self, size: int) -> None:
        self._call_bytes -= size
        self._call_ended.set()

    def place_for(self, tool: str) -> contextlib.AbstractAsyncContextManager[None]:
        """Limit concurrent searches, which would fill memory before any answer was written."""
        return self._searches if tool in ("log_query", "report") else contextlib.nullcontext()

    @property
    def has_room(self) -> bool:
        """Whether `room_for_call` would say yes without waiting."""
        is_read = self._writer.transport.get_write_buffer_size() <= MAX_UNREAD_BYTES
        return is_read and self._call_bytes < MAX_CALL_BYTES and not self._writer.is_closing()

    async def room_for_answer(self) -> None:
        while self._writer.transport.get_write_buffer_size() > MAX_UNREAD_BYTES:
            with contextlib.suppress(OSError):
                await self._writer.drain()

    async def room_for_call(self) -> bool:
        """False if the client has gone, or none of its calls ends.

        Meanwhile its cancellations are not read, so such a client could otherwise never be freed.
        """
        await self.room_for_answer()
        while self._call_bytes >= MAX_CALL_BYTES and not self._writer.is_closing():
            self._call_ended.clear()
            try:
                await asyncio.wait_for(self._call_ended.wait(), STUCK_S)
            except TimeoutError:
                return False
            await self.room_for_answer()
        return not self._writer.is_closing()
