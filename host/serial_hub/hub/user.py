"""Whoever reads a port or writes to it, as far as the port needs to know."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from serial_hub.access.grant import Grant
from serial_hub.errors import Disconnected


class PortUser:
    def __init__(self, name: str, charset: str, *, closed: bool = False, user: str = "") -> None:
        self.name = name
        """As logs and refusals show it, such as `ada (term)`."""
        self.user = user
        self.grant: Grant | None = None
        """What it may do, if it came with a limited key."""
        self.charset = charset
        self.bytes_out = 0
        self.wrote_at = 0.0
        self.pause_ms = 0
        """The pause that is due before its next write, even if that is in another job."""
        self.closed = closed
        self.has_left = False
        """Its program has gone, so what is still to be sent for it awaits no answer."""
        self._interruptible: set[asyncio.Timeout] = set()

    def mark_closed(self) -> None:
        self.closed = True
        for block in self._interruptible:
            block.reschedule(0)

    @contextlib.asynccontextmanager
    async def until_closed(self) -> AsyncIterator[None]:
        """Cut the block short if the connection is closed meanwhile."""
        block = asyncio.timeout(0 if self.closed else None)
        self._interruptible.add(block)
        try:
            async with block:
                yield
        except TimeoutError:
            if not block.expired():
                raise
            raise Disconnected(
                "the connection was closed during the call; the log shows what was sent"
            ) from None
        finally:
            self._interruptible.discard(block)
