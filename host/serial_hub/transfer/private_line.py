"""The serial line during a copy. The copy's traffic is diverted from the log and from readers.

Anything else that the device prints, such as a kernel message, is passed on to them.
"""

import asyncio
import contextlib
import re
import time
from collections import deque
from collections.abc import Iterator

from serial_hub.console.screen import Screen
from serial_hub.hub.connection import Connection
from serial_hub.hub.write_job import WriteJob
from serial_hub.links.base import Outgoing

_CHECK_EVERY_S = 0.2
_CONTROLS = re.compile(rb"[\0-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f]|\r(?!\r*\Z)")


class PrivateLine:
    def __init__(self, connection: Connection, job: WriteJob) -> None:
        self.unread = bytearray()
        self.messages: deque[str] = deque(maxlen=3)
        """The latest lines that are neither protocol nor log lines, such as an error message."""
        self.retries = 0
        self.settings = connection.port.settings
        self.charset = connection.charset
        self._connection, self._job = connection, job
        self._arrival = asyncio.Event()
        self._writing: asyncio.Task[int] | None = None
        self.pass_on = job.pass_on

    @contextlib.contextmanager
    def diverted(self) -> Iterator[None]:
        """What is unread at the end, such as a prompt, is passed on."""

        def receive(data: bytes) -> None:
            self.unread += data
            self._arrival.set()

        with self._connection.diverted(receive):
            try:
                yield
            finally:
                self.pass_on(self.take(len(self.unread)))

    async def write(self, data: bytes) -> None:
        """Cancelling does not cut it short, so the far side never gets half a request."""
        if self._writing and not self._writing.done():
            await asyncio.shield(self._writing)
        self._writing = asyncio.create_task(self._job.write(Outgoing(data)))
        await asyncio.shield(self._writing)

    async def await_bytes(self, limit_s: float) -> bool:
        """Whether more bytes arrive in that time."""
        deadline = time.monotonic() + limit_s
        self._arrival.clear()
        while not self._arrival.is_set() and (left_s := deadline - time.monotonic()) > 0:
            self._job.check()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(min(left_s, _CHECK_EVERY_S)):
                    await self._arrival.wait()
        return self._arrival.is_set()

    def take(self, count: int) -> bytes:
        data = bytes(self.unread[:count])
        del self.unread[:count]
        return data

    async def next_line(self, deadline: float) -> str | None:
        while (end := self.unread.find(b"\n")) < 0:
            if not await self.await_bytes(deadline - time.monotonic()):
                return None
        return self.take(end + 1).decode(self.charset, "surrogateescape")

    def bytes_of(self, text: str) -> bytes:
        """The bytes that `next_line` made this text of, even those that were no valid text."""
        return text.encode(self.charset, "surrogateescape")

    def pass_on_line(self, line: str) -> None:
        """Pass on a line that is not the protocol's."""
        if line := line.rstrip():
            data = self.bytes_of(line)
            self.pass_on(data + b"\r\n")
            if not log_line_in(line):
                self.messages.append(data.decode(self.charset, "replace")[-200:])

    def pass_on_lines_in(self, noise: bytes) -> None:
        """Pass on the text among stray bytes of a binary protocol."""
        for line in self.lines_in(noise):
            self.pass_on_line(log_line_in(line) or line)

    def lines_in(self, noise: bytes) -> list[str]:
        """The text before each line feed, with its CR if it has one."""
        lines = noise.split(b"\n")[:-1]
        return [_CONTROLS.split(line)[-1].decode(self.charset, "ignore") for line in lines]


def log_line_in(line: str) -> str:
    """The log line that `line` ends in, if any. It may have broken into another one."""
    found, rest = "", line.rstrip("\r\n") + "\n"
    while logs := Screen.of(rest).logs:
        found, rest = logs[0][1], logs[0][1][1:]
    return found.rstrip()
