"""Send keys and run commands in the order they were typed, at the pace the device can take."""

import asyncio
import base64
import contextlib
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from serial_hub.cli.console import Result
from serial_hub.cli.terminal.attachment import Attachment
from serial_hub.cli.terminal.display import Display
from serial_hub.errors import HubError
from serial_hub.links.pacing import Pacing

_MAX_CALL_BYTES = 1024 * 1024
ATTACH_WAIT_S = 10.0
REPEAT_PAUSE_S = 3.0

Command = Callable[[], Awaitable[object]]


class _Keys(NamedTuple):
    data: bytearray
    if_no_secret: Callable[[], None] | None = None
    """Keys that have this get a call of their own, so that the hub says if they were secret."""


class Outbox:
    def __init__(self, port: Attachment, display: Display, pacing: Pacing) -> None:
        self.pacing = pacing
        self.drained = asyncio.Event()
        self._port = port
        self._display = display
        self._queue: deque[_Keys | Command] = deque()
        self._filled = asyncio.Event()
        self._last_complaint = ("", 0.0)
        self._typing: asyncio.Task[Result] | None = None
        self._untyped = 0
        """How much of the call in progress the hub has yet to send."""

    @property
    def unsent_bytes(self) -> int:
        return self._untyped + sum(len(each.data) for each in self._queue if not callable(each))

    def add_keys(self, keys: bytes, if_no_secret: Callable[[], None] | None = None) -> None:
        last = self._queue[-1] if self._queue else None
        if isinstance(last, _Keys) and not (last.if_no_secret or if_no_secret):
            last.data.extend(keys)
            self._port.wanted.set()
        else:
            self.add(_Keys(bytearray(keys), if_no_secret))

    def add(self, item: _Keys | Command) -> None:
        self._queue.append(item)
        self.drained.clear()
        self._filled.set()
        self._port.wanted.set()

    def discard(self) -> None:
        if self.unsent_bytes:
            self._display.note(f"up to {self.unsent_bytes} bytes that were waiting are not sent")
        self._queue.clear()
        self._untyped = 0
        if self._typing:
            self._typing.cancel()

    async def type_keys(self, keys: bytes, *, secret: bool = False) -> Result | None:
        """None if they were discarded meanwhile."""

        def progress(done: float, total: float, _: str) -> None:
            self._untyped = int(total - done)

        self._untyped = len(keys)
        self._typing = asyncio.create_task(
            self._port.call(
                "type_keys",
                progress,
                data={"base64": base64.b64encode(keys).decode()},
                newline="none",
                char_delay_ms=self.pacing.char_delay_ms,
                line_delay_ms=self.pacing.line_delay_ms,
                secret=secret,
            )
        )
        await asyncio.wait([self._typing])
        if self._typing.cancelled():
            return None
        sent, self._untyped = self._typing.result(), 0
        return sent

    async def run(self) -> None:
        """Runs until it is cancelled."""
        while True:
            if not self._queue:
                self.drained.set()
                self._filled.clear()
                await self._filled.wait()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(ATTACH_WAIT_S):
                    await self._port.attached.wait()
            try:
                await self._send_next()
            except HubError as error:
                self._complain(str(error))
                self.discard()  # The end of a command must not arrive without its start.

    async def _send_next(self) -> None:
        if not self._queue:
            return
        item = self._queue.popleft()
        if callable(item):
            await item()
            return
        if rest := item.data[_MAX_CALL_BYTES:]:
            self._queue.appendleft(_Keys(rest))
        sent = await self.type_keys(bytes(item.data[:_MAX_CALL_BYTES]))
        if item.if_no_secret and sent and not sent.get("secret"):
            item.if_no_secret()

    def _complain(self, problem: str) -> None:
        """Show an error once for a burst of keys, not once for each key."""
        last, at = self._last_complaint
        if problem != last or time.monotonic() - at > REPEAT_PAUSE_S:
            self._last_complaint = problem, time.monotonic()
            self._display.note(problem)
