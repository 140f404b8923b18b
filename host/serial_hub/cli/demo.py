"""serial-hub demo: a tour of the real tools, in a hub of its own that leaves nothing behind."""

import asyncio
import contextlib
import os
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from serial_hub.errors import HubError
from serial_hub.hub.connection import Client
from serial_hub.hub.hub import Hub
from serial_hub.lab.board import PROMPT
from serial_hub.lab.cable import Cable
from serial_hub.lab.config import parse
from serial_hub.lab.lab import Lab
from serial_hub.lab.node import Node
from serial_hub.provisioning import posix
from serial_hub.settings import Settings, variable
from serial_hub.tools.tool import Result
from serial_hub.tools.toolsets import tools_of

_LINES_WHILE_CUT = 100
_CRASH = "panic: watchdog timeout in task sensor"


def tour() -> None:
    with tempfile.TemporaryDirectory(prefix="serial-hub-demo-") as folder:
        os.environ[variable("state_dir")] = folder
        asyncio.run(_Tour(Path(folder)).run())


@contextlib.asynccontextmanager
async def _board_on_pty(link: str) -> AsyncIterator[Node]:
    nodes = [{"name": "host", "link": link}, {"name": "board", "device": "board"}]
    lab = Lab(parse("the demo's lab", {"nodes": nodes}))
    await lab.start()
    try:
        yield lab.node("board")
    finally:
        lab.stop()


class _Tour:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        settings = Settings.from_env({variable("logs_dir"): "logs"}, folder)
        self._hub = Hub(settings)
        self._client = Client("demo", settings)
        self._console = Console(highlight=False, soft_wrap=True)

    async def run(self) -> None:
        try:
            await self._local_port()
            sought = "demo-board"
            try:
                self._heading("2. The same through a bridge: the firmware's C code, over TLS")
                program = await asyncio.to_thread(posix.build, lambda n: self._show("wait", n))
                await self._bridge(program)
                sought = "panic"
            except posix.CannotBuildError as error:
                self._show("skipped", str(error))
            await self._search(sought)
        finally:
            await self._hub.shut_down()

    async def _local_port(self) -> None:
        self._heading("1. A local port, with a virtual board on it")
        async with contextlib.AsyncExitStack() as bench:
            port = "sim://board"
            if sys.platform != "win32":
                port = str(self._folder / "board")
                await bench.enter_async_context(_board_on_pty(port))
            await self._exchange(port=port)
            await self._call("close")

    async def _bridge(self, program: Path) -> None:
        uart = str(self._folder / "far-board")
        async with _board_on_pty(uart) as board:
            with posix.serve(program, "demo", [uart], "127.0.0.1:0") as bridge:
                cable = Cable(bridge.endpoint.port)
                async with cable.laid():
                    await self._exchange(endpoint=f"tcp://127.0.0.1:{cable.port}")
                    await self._cut(cable, board)
                    await self._call("close")

    async def _exchange(self, **where: str) -> None:
        opened = await self._call("open", newline="cr", **where)
        self._show("open", f"{opened['port']} at {opened['baud_rate']} baud")
        reply = await self._call("transact", data="version", match=PROMPT)
        self._show("transact", f"version -> {reply['text'].splitlines()[1]}")

    async def _cut(self, cable: Cable, board: Node) -> None:
        self._heading("3. The link is cut while the board is printing")
        cable.cut()
        readings = "".join(f"sensor: reading {n}\r\n" for n in range(1, _LINES_WHILE_CUT))
        printed = f"{readings}{_CRASH}\r\n"
        board.send(printed.encode())
        await self._call("read", wait_ms=300)
        (status,) = (await self._call("get_status"))["connections"]
        self._show("cut", f"state: {status['state']}; the board prints {len(printed)} bytes")
        cable.mend()
        received = await self._call("receive", match=f"{_CRASH}\r\n")
        if received["text"] != printed or "gaps" in received:
            raise HubError(f"the demo got {received['bytes']} of {len(printed)} bytes; report this")
        self._show("mended", f"received {received['bytes']} bytes, all identical: no byte lost")

    async def _search(self, text: str) -> None:
        self._heading("4. It is all in the log")
        found = await self._call("log_query", contains=text, context=1)
        self._show("log_query", f"contains {text!r}")
        for entry in found["entries"]:
            self._show("", f"{entry['conn']} #{entry['seq']} {entry['dir']}: {entry['line']}")

    async def _call(self, tool: str, **arguments: Any) -> Result:
        return await tools_of(["core"])[tool].run(self._hub, self._client, arguments)

    def _heading(self, text: str) -> None:
        self._console.print(Text(text, "bold"))

    def _show(self, step: str, outcome: str) -> None:
        self._console.print(Text.assemble((f"   {step:<10}", "cyan"), outcome))
