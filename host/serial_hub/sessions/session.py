"""Serve one local client after its greeting."""

import asyncio
import contextlib
import itertools
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any

import msgspec

from serial_hub.errors import HubError, NotFound, nearest
from serial_hub.hub.connection import Client
from serial_hub.hub.hub import Hub
from serial_hub.ipc.locator import diagnostics_path, encode_line
from serial_hub.operations.base import MAX_RESULT_BYTES, Progress
from serial_hub.sessions.backpressure import Backpressure
from serial_hub.sessions.limits import run_limited
from serial_hub.tools.excerpt import json_size
from serial_hub.tools.remote_client import RemoteClient
from serial_hub.tools.tool import Call, Result, Tool
from serial_hub.tools.toolsets import Places, load, loaded, places_of

# Reading buffered lines never yields to the event loop, so a burst of them would stall the ports.
_LINES_PER_TURN = 16
# Both ends of a message fit a result even if each character takes 12 bytes of JSON.
_ERROR_END_CHARS = 400

logger = logging.getLogger(__name__)


class Session(ABC):
    def __init__(
        self, hub: Hub, client: Client, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self._hub = hub
        self._client = client
        self._tools = places_of(client.toolsets)
        self._reader = reader
        self._writer = writer
        self._backpressure = Backpressure(writer)
        self._calls: set[asyncio.Task[Any]] = set()

    async def serve(self) -> None:
        """Return once the client has left and its calls have ended."""
        try:
            await self._converse()
        finally:
            for call in self._calls:
                if not call.cancelling():
                    call.cancel()
            await asyncio.gather(*self._calls, return_exceptions=True)

    async def _call_tool(
        self, name: str, arguments: Mapping[str, Any], progress: Progress, bounded: bool
    ) -> Result:
        if name not in self._tools:
            raise NotFound(f"unknown tool {name!r}; {nearest(name, self._tools)}")
        tool, backpressure = self._tool(name), self._backpressure
        hub, client = self._hub, self._client

        def run(given: Mapping[str, Any], bounded: bool) -> Awaitable[Result]:
            may_start = backpressure.room_for_answer
            return tool.run(hub, client, given, progress, may_start, bounded=bounded)

        size = backpressure.begin_call(arguments)
        try:
            async with backpressure.place_for(name):
                if client.access:
                    limited = Call(hub, client, progress, bounded)
                    call: Awaitable[Result] = run_limited(limited, tool, arguments, run)
                else:
                    call = run(arguments, bounded)
                if isinstance(client, RemoteClient):
                    return await client.files.during(call)
                return await call
        except HubError as error:
            raise _shortened(error) if bounded else error from None
        except Exception as error:
            logger.exception("%s failed", name)
            raise HubError(
                f"{name} hit a bug in serial-hub ({type(error).__name__}); please report it "
                f"with {diagnostics_path()}"
            ) from None
        finally:
            backpressure.end_call(size)

    def _tool(self, name: str) -> Tool:
        try:
            return load(self._tools[name], name)
        except Exception as error:
            logger.exception("cannot import %s", name)
            raise HubError(
                f"the hub cannot load {name}: {error}; if serial-hub was upgraded meanwhile, "
                "run 'serial-hub stop'"
            ) from None

    def _track(self, call: asyncio.Task[Any]) -> None:
        self._calls.add(call)
        call.add_done_callback(self._calls.discard)

    async def _lines(self, next_line: Callable[[], Awaitable[bytes]]) -> AsyncIterator[str]:
        with contextlib.suppress(ConnectionError, asyncio.IncompleteReadError):
            for count in itertools.count(1):
                if not await self._backpressure.room_for_call():
                    return
                yield (await next_line()).decode(errors="replace")
                if count % _LINES_PER_TURN == 0:
                    await asyncio.sleep(0)

    @abstractmethod
    async def _converse(self) -> None:
        """Answer until the client leaves."""


class CallsSession(Session):
    """The plain calls of `ipc/blocking.py`."""

    more_tools: Places

    async def _converse(self) -> None:
        self._tools |= self.more_tools
        running: dict[int, asyncio.Task[None]] = {}

        async def answer(request: dict[str, Any]) -> None:
            def send(**fields: object) -> None:
                if not self._writer.is_closing():
                    self._writer.write(_answer_line({"id": request["id"], **fields}))

            def progress(done: float, total: float, message: str) -> None:
                if not self._writer.transport.get_write_buffer_size():
                    send(progress=[done, total, message])

            try:
                tool, bounded = request["tool"], request.get("bounded", False)
                send(result=await self._call_tool(tool, request["arguments"], progress, bounded))
            except HubError as error:
                send(**error.as_json())
            finally:
                del running[request["id"]]

        async for line in self._lines(self._reader.readuntil):
            request = json.loads(line)
            if "cancel" not in request:
                # Here and not in the call's task, so that calls start in the order they came.
                await self._import_tool(request["tool"])
                running[request["id"]] = asyncio.create_task(answer(request))
                self._track(running[request["id"]])
            elif call := running.get(request["cancel"]):
                call.cancel()

    async def _import_tool(self, name: str) -> None:
        """In a thread, so that capture goes on. The call itself reports a failure."""
        if name in self._tools and (self._tools[name], name) not in loaded:
            with contextlib.suppress(HubError):
                await asyncio.to_thread(self._tool, name)


def _shortened(error: HubError) -> HubError:
    """For an agent. A message can quote a long argument, or list every profile or connection."""
    if json_size(error.as_json()) <= MAX_RESULT_BYTES:
        return error
    message = str(error)  # Its start has the subject, and its end the next step.
    return error.reworded(f"{message[:_ERROR_END_CHARS]} … {message[-_ERROR_END_CHARS:]}")


def _answer_line(answer: dict[str, object]) -> bytes:
    try:
        return msgspec.json.encode(answer) + b"\n"
    except UnicodeEncodeError:  # A path that is not UTF-8, which only the slower encoder takes.
        return encode_line(answer)
