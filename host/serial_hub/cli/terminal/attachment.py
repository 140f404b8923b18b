"""Keep a terminal attached to its port, and pass all that happens there to the display."""

import asyncio
import base64
import contextlib
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from serial_hub.cli import options
from serial_hub.cli.console import Result
from serial_hub.cli.terminal.display import MAX_KEY_BYTES, Display
from serial_hub.errors import Disconnected, HubError, NotFound, Unsupported
from serial_hub.files import identity
from serial_hub.ipc import hosts, locator
from serial_hub.ipc.blocking import Progress
from serial_hub.ipc.calls import HubCalls
from serial_hub.logs.records import LAST_MARK

if TYPE_CHECKING:
    from serial_hub.cli.terminal.backtraces import Backtraces

RETRY_S = 0.5
REMOTE_RETRY_S = 5.0  # Each try is a login.
CLOSE_WAIT_S = 2.0
MAX_CAUGHT_UP_LINES = 1000
# Small enough to draw without holding up the keys.
_FOLLOW_BYTES = 32 * 1024
_OPENING_EVENTS = ("opened", "closed")
# These show at once, also over a full-screen program, whose screen they make wrong or stale.
_URGENT_EVENTS = ("gap", "disconnected", "reconnected", "reset", "power", "flash")
_INTERRUPTIONS = ("unplugged", "bridge_restarted", "link_down")
_LINE_SETTINGS = ("baud_rate", "data_bits", "stop_bits", "parity", "flow_control")


class Attachment:
    def __init__(self, port: str, arguments: Result, display: Display) -> None:
        self.connection: Result = {}
        """The latest description of the connection."""
        self.attached = asyncio.Event()
        self.wanted = asyncio.Event()
        """Set when the user types, which starts a new hub even if the last was stopped."""
        self.on_interruption: Callable[[], None] = lambda: None
        """Called after a gap, when the device may have missed the start of a paste."""
        self.backtraces: Backtraces | None = None
        self._hub = HubCalls(**options.as_user())
        self._port = port
        self._arguments = arguments
        self._display = display
        self._position: Result = {}
        """Where in the timeline the display has got to."""
        self._finding_rate = asyncio.Lock()

    async def open(self) -> None:
        self.connection = await self._hub.call("open", {"port": self._port, **self._arguments})
        self.attached.set()

    async def decode_crashes(self, elf: Path | None) -> None:
        """With that ELF or the profile's, if there is either."""
        profiles_elf = self.connection.get("elf")
        if elf or profiles_elf:
            # These are slow to import, and most terminals need none of them.
            from serial_hub.cli.terminal.backtraces import Backtraces
            from serial_hub.incidents.rules import load_rules
            from serial_hub.symbols.decoder import Decoder

            rules = load_rules(Path((await self._hub.call("service_info", {}))["profiles_dir"]))
            decoder = Decoder(elf, Path(profiles_elf) if profiles_elf else None)
            self.backtraces = Backtraces(decoder, rules, self._display)

    async def close(self) -> None:
        """Exiting would close the port too, but this waits until it is free."""
        with contextlib.suppress(HubError, TimeoutError):
            await asyncio.wait_for(self.call("close"), CLOSE_WAIT_S)
        await self._hub.__aexit__()

    async def call(
        self, tool: str, progress: Progress | None = None, /, **arguments: Any
    ) -> Result:
        if not self.attached.is_set():
            raise Disconnected(f"{self._port} is not open just now; nothing was sent")
        arguments.setdefault("connection_id", self.connection["connection_id"])
        return await self._hub.call(tool, arguments, progress)

    async def refresh(self) -> list[Result]:
        """Update `connection`, and return everyone else's on the port."""
        everyone = (await self.call("get_status", connection_id=None))["connections"]
        others = []
        for each in everyone:
            if each["connection_id"] == self.connection["connection_id"]:
                self.connection |= each
            elif each["source"] == self.connection["source"]:
                others.append(each)
        return others

    def summary(self) -> str:
        baud, data_bits, stop_bits, parity, flow = (self.connection[n] for n in _LINE_SETTINGS)
        settings = f"{baud} {data_bits}{parity[0].upper()}{stop_bits} {flow}".removesuffix(" none")
        return f"{self.connection['port']} at {settings}"

    async def show_history(self, lines: int) -> None:
        """Show what came before this opening: at first its last lines, later what was missed."""
        position, self._position = self._position, {"offset": self.connection["offset"]}
        if not lines:
            return
        found = await self.call("history", lines=lines, **position)
        self._position = _position_after(found)
        items = [item for item in found["items"] if item.get("event") not in _OPENING_EVENTS]
        if found["skipped"]:
            self._display.note(f"{found['skipped']} bytes are not shown; see 'serial-hub log'")
        elif items and not position:
            began = datetime.fromtimestamp(items[0]["ts"] / 1000)
            self._display.note(f"from the log, since {began:%Y-%m-%d %H:%M:%S}")
        for item in items:
            await self._show(item, is_old=True)
        self._display.flush()

    async def find_baud_rate(self) -> None:
        """What arrives at the wrong rates is logged, but not shown."""
        async with self._finding_rate:
            self._display.note("listening for the baud rate")
            try:
                found = await self.call("find_baud_rate")
            except HubError as error:
                if isinstance(error, NotFound):
                    self._position = _position_after(await self.call("follow", wait_ms=0))
                raise
            self._position = {"offset": found["offset"], "mark": LAST_MARK}
            self.connection["baud_rate"] = found["baud_rate"]
            self._display.interrupt()
            self._display.note(f"the device talks at {found['baud_rate']} baud")

    async def follow(self) -> None:
        """Runs until it is cancelled."""
        while True:
            try:
                await self._follow_connection()
            except Unsupported:  # A hub of another version, which opening again would not change.
                raise
            except HubError:
                self.attached.clear()
            await self._reopen()
            with contextlib.suppress(HubError):  # Following then fails too, and starts over.
                await self.show_history(MAX_CAUGHT_UP_LINES)

    async def _follow_connection(self) -> None:
        while True:
            start = self._position
            found = await self.call(
                "follow", **start, own_writes=False, keep_up=True, max_bytes=_FOLLOW_BYTES
            )
            async with self._finding_rate:
                if self._position is not start:  # The search for the rate has skipped these.
                    continue
            self._position = _position_after(found)
            for item in found["items"]:
                await self._show(item)
            self._display.flush()
            if any(item.get("reason") in _INTERRUPTIONS for item in found["items"]):
                self.on_interruption()
            if any(item.get("event") == "reconfigured" for item in found["items"]):
                await self.refresh()

    async def _reopen(self) -> None:
        self._display.interrupt()
        # With a watch-only SSH key, the port closes when its other users leave.
        cause = "the port was closed" if self._hub.is_connected else "the hub is gone"
        self._display.note(f"{cause}; output is missing until the port is open again")
        self.wanted.clear()
        problem = None
        while not self.attached.is_set():
            await asyncio.sleep(RETRY_S)
            if problem and hosts.choose():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self.wanted.wait(), REMOTE_RETRY_S)
            try:
                # A hub that was stopped should stay so.
                if not self.wanted.is_set() and await asyncio.to_thread(locator.state) == "stopped":
                    raise Disconnected(
                        "the hub was stopped; waiting for another, which typing starts"
                    )
                await self._open_as_before()
            except HubError as error:
                if problem != (problem := str(error)):
                    self._display.note(problem)
        self._display.note(f"attached again to {self.summary()}")

    async def _open_as_before(self) -> None:
        """Open with the old settings, unless someone else has reopened the port first."""
        everyone = (await self._hub.call("get_status", {}))["connections"]
        is_open = any(each["source"] == self.connection["source"] for each in everyone)
        self._arguments |= {
            name: None if is_open else self.connection[name] for name in _LINE_SETTINGS
        }
        if is_open:
            self._arguments |= {"dtr": None, "rts": None}
        await self.open()

    async def _show(self, item: Result, *, is_old: bool = False) -> None:
        data = base64.b64decode(item.get("base64", ""))
        if item["dir"] == "rx" and self.backtraces:
            await self.backtraces.received(data, item["offset"], item["ts"], is_old=is_old)
        elif item["dir"] == "rx":
            self._display.received(data, item["offset"], item["ts"], is_old=is_old)
        elif item["dir"] == "tx":
            # The user's earlier keys are already there as the device's echo.
            is_own = item["by"].startswith(f"{identity.user()} ({options.command_name.get()}")
            if not (is_old and is_own and len(data) <= MAX_KEY_BYTES):
                self._display.written(item["by"], data, item["ts"])
        elif item["event"] not in _OPENING_EVENTS:
            if item["event"] == "gap":
                self._display.interrupt()
                if self.backtraces:
                    await self.backtraces.interrupt()
            by = f"{item['by']}: " if "by" in item else ""
            can_wait = item["event"] not in _URGENT_EVENTS
            self._display.note(by + item["line"], item["ts"], can_wait=can_wait)


def _position_after(found: Result) -> Result:
    return {"offset": found["offset"], "mark": found["mark"]}
