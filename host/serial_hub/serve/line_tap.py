"""Pass a client's line to a callback as it arrives, without waking the task that reads lines."""

import asyncio
from collections.abc import Callable
from typing import cast


class LineTap(asyncio.Protocol):
    """Stands between a socket and its stream reader, and keeps the lines in order."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.take: Callable[[bytes], bool] = lambda line: False
        """Is offered a line that comes alone while `next_line` waits. False passes it on."""
        self._reader = reader
        self._stream = cast(asyncio.Protocol, writer.transport.get_protocol())
        self._is_awaited = self._is_at_line_start = False
        if not writer.is_closing():
            writer.transport.set_protocol(self)

    async def next_line(self) -> bytes:
        self._is_awaited = True
        try:
            return await self._reader.readuntil()
        finally:
            self._is_awaited = False

    def data_received(self, data: bytes) -> None:
        is_reader_empty = self._is_awaited and self._is_at_line_start
        if is_reader_empty and data.find(b"\n") == len(data) - 1 and self.take(data):
            return
        self._is_awaited, self._is_at_line_start = False, data.endswith(b"\n")
        self._stream.data_received(data)

    def eof_received(self) -> bool | None:
        return self._stream.eof_received()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stream.connection_lost(exc)

    def pause_writing(self) -> None:
        self._stream.pause_writing()

    def resume_writing(self) -> None:
        self._stream.resume_writing()
