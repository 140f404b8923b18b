"""Answer a stdio client's tool calls without the SDK, whose dispatch costs as much as a `transact`.

The SDK keeps the handshake, every other method and every faulty request.
"""

import asyncio
from collections.abc import Callable, Container
from typing import Any, Literal

import msgspec

from serial_hub.hub.shortcuts import Wakeup
from serial_hub.serve.mcp_server import PROGRESS_EVERY_S, Progress, outcome
from serial_hub.serve.resources import CallTool


class _Meta(msgspec.Struct, rename="camel"):
    progress_token: int | str | None = None


class _CallParams(msgspec.Struct):
    name: str
    arguments: dict[str, Any] | None = None
    meta: _Meta | None = msgspec.field(default=None, name="_meta")


class _Call(msgspec.Struct, tag_field="method", tag="tools/call"):
    jsonrpc: Literal["2.0"]
    id: int | str
    params: _CallParams


class _CancelParams(msgspec.Struct, rename="camel"):
    request_id: int | str


class _Cancel(msgspec.Struct, tag_field="method", tag="notifications/cancelled"):
    params: _CancelParams


_decode = msgspec.json.Decoder(_Call | _Cancel).decode


class DirectCalls:
    def __init__(
        self,
        tools: Container[str],
        call_tool: CallTool,
        track: Callable[[asyncio.Task[None]], None],
        writer: asyncio.StreamWriter,
    ) -> None:
        self._tools, self._call_tool, self._track, self._writer = tools, call_tool, track, writer
        self._running: dict[str, asyncio.Task[None]] = {}
        self._idle: tuple[asyncio.Task[None], Wakeup, list[_Call]] | None = None
        """A task that has answered its call. It can begin the next sooner than a new one."""
        self._is_closed = False

    def close(self) -> None:
        """Let tasks end once they have answered. An idle one would hold up the session's end."""
        self._is_closed = True

    def take(self, line: str | bytes) -> bool:
        """False if the line is for the SDK."""
        try:
            message: _Call | _Cancel = _decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return False
        if isinstance(message, _Cancel):
            # Some clients cancel by the id's text.
            task = self._running.pop(str(message.params.request_id), None)
            return bool(task and task.cancel())
        if message.params.name not in self._tools:
            return False
        if self._idle:
            (task, wakeup, inbox), self._idle = self._idle, None
            is_alone = not self._running  # Or it might overtake a call that is about to begin.
            self._running[str(message.id)] = task
            inbox.append(message)
            wakeup.wake(at_once=is_alone)
        else:
            self._running[str(message.id)] = task = asyncio.create_task(self._work([message]))
            self._track(task)
        return True

    async def _work(self, inbox: list[_Call]) -> None:
        task = asyncio.current_task()
        assert task
        await self._answer(inbox.pop())
        while not (self._idle or self._is_closed or task.cancelling()):
            self._idle = task, (wakeup := Wakeup(loop=task.get_loop())), inbox
            await wakeup
            await self._answer(inbox.pop())

    async def _answer(self, call: _Call) -> None:
        """A cancelled call gets no answer."""
        params, progress, reporting = call.params, Progress(), None
        if params.meta and params.meta.progress_token is not None:
            reporting = asyncio.create_task(self._report(progress, params.meta.progress_token))
        try:
            running = self._call_tool(params.name, params.arguments or {}, progress.note, True)
            self._send(id=call.id, result=await outcome(running))
        finally:
            self._running.pop(str(call.id), None)
            if reporting:
                reporting.cancel()

    async def _report(self, progress: Progress, token: int | str) -> None:
        while True:
            await asyncio.sleep(PROGRESS_EVERY_S)
            done, total, message = progress.next_report()
            params = {"progressToken": token, "progress": done, "message": message}
            if total is not None:
                params["total"] = total
            if not self._writer.transport.get_write_buffer_size():  # The client is reading.
                self._send(method="notifications/progress", params=params)

    def _send(self, **fields: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(msgspec.json.encode({"jsonrpc": "2.0", **fields}) + b"\n")
