"""Call the hub's tools from another process, many at once. `blocking.py` describes the lines."""

import asyncio
import contextlib
import itertools
import json
from collections.abc import Mapping
from typing import Any, Self

from serial_hub.errors import Disconnected
from serial_hub.ipc import locator
from serial_hub.ipc.blocking import Progress, request_line, result_of
from serial_hub.ipc.locator import encode_line


class HubCalls:
    """Connects on the first call, and again on the first after the hub has gone."""

    def __init__(self, **greeting: Any) -> None:
        self.welcome: dict[str, Any] = {}
        """The hub's answer to the greeting."""
        self._greeting = greeting
        self._ids = itertools.count(1)
        self._connecting = asyncio.Lock()
        self._writer: asyncio.StreamWriter | None = None
        self._reading: asyncio.Task[None] | None = None
        self._unanswered: dict[int, asyncio.Future[dict[str, Any]]] = {}
        self._progress: dict[int, Progress] = {}

    async def __aenter__(self) -> Self:
        await self._connected()
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._writer and self._reading:
            self._writer.close()
            await self._reading

    @property
    def is_connected(self) -> bool:
        return self._writer is not None

    def hub_gone(self) -> asyncio.Task[None]:
        """Ends when the hub that this is connected to does."""
        assert self._reading
        return self._reading

    async def call(
        self,
        tool: str,
        arguments: Mapping[str, Any],
        progress: Progress | None = None,
        bounded: bool = False,
    ) -> dict[str, Any]:
        call_id = next(self._ids)
        line = request_line(call_id, tool, arguments, bounded)
        writer = await self._connected()
        answer = self._unanswered[call_id] = asyncio.get_running_loop().create_future()
        if progress:
            self._progress[call_id] = progress
        writer.write(line)
        try:
            reply = await answer
        finally:
            self._progress.pop(call_id, None)
            if self._unanswered.pop(call_id, None) and not writer.is_closing():
                writer.write(encode_line({"cancel": call_id}))
        return result_of(reply, self.welcome)

    async def _connected(self) -> asyncio.StreamWriter:
        async with self._connecting:
            if self._writer is None:
                link, self.welcome = await asyncio.to_thread(
                    locator.connect, "calls", **self._greeting
                )
                reader, self._writer = await asyncio.open_connection(sock=link, limit=1 << 30)
                self._reading = asyncio.create_task(self._read_answers(reader, self._writer))
            return self._writer

    async def _read_answers(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        with contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
            while True:
                reply = json.loads(await reader.readuntil())
                if "progress" not in reply:
                    self._answer(reply["id"], reply)
                elif progress := self._progress.get(reply["id"]):
                    progress(*reply["progress"])
        self._writer = None
        writer.close()
        for call_id in list(self._unanswered):
            self._answer(call_id, Disconnected(locator.HUB_GONE).as_json())

    def _answer(self, call_id: int, reply: dict[str, Any]) -> None:
        answer = self._unanswered.pop(call_id, None)
        if answer and not answer.done():
            answer.set_result(reply)
