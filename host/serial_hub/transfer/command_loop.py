"""Talk to a small loop on the device that reads numbered commands, with no prompt or editor.

The loop runs the line `N COMMAND`, and prints `@N=STATUS;`. Sent the same number again, it only
repeats the status, so an answer that a kernel line broke can be asked for again. An empty line
ends the loop, which then removes an unfinished file.
"""

import asyncio
import contextlib
import re
import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from serial_hub.console.driver import Console
from serial_hub.console.screen import Screen
from serial_hub.errors import HubError, TimedOut
from serial_hub.transfer.private_line import PrivateLine

ATTEMPTS = 10
_PATIENCE_S = 30.0
_ASK_AGAIN_S = 2.0
_LEAVE_S = 6.0
_STATUS = re.compile(r"@(\S*)=(\d+);$")
_NOTHING = re.compile("(?!)")


@dataclass(frozen=True)
class Answer:
    status: int
    rows: list[str]


class CommandLoop:
    def __init__(self, line: PrivateLine) -> None:
        self.line = line
        # No file's text is likely to hold a status with this number.
        self._number = 100_000 + secrets.randbelow(500_000)
        self._sent: list[str] = []
        self._rows = _NOTHING
        self._broken_line = ""

    @property
    def end_of_command(self) -> re.Pattern[bytes]:
        return re.compile(rb"@%d=\d+;" % self._number)

    @contextlib.asynccontextmanager
    async def running(self, console: Console, program: str) -> AsyncIterator[None]:
        """However the block ends, the console is back at its prompt."""
        await console.type(program)
        is_listening = False
        try:
            with self.line.diverted():
                await console.enter()
                await self._await_start()
                try:
                    yield
                    is_listening = True
                finally:
                    is_listening = is_listening or await self._catch_up()
                    if is_listening:
                        await self.line.write(b"\n")
        except (HubError, asyncio.CancelledError):
            with contextlib.suppress(HubError):
                await (
                    console.finish(int(_LEAVE_S * 1000)) if is_listening else console.interrupt()
                )
            raise
        await console.finish(int(_LEAVE_S * 1000))

    async def start(self, *commands: str) -> None:
        self._sent = [f"{self._number + at} {each}" for at, each in enumerate(commands, 1)]
        self._number += len(commands)
        self.line.messages.clear()
        await self.line.write("".join(f"{each}\n" for each in self._sent).encode())

    async def ask(
        self, *commands: str, rows: re.Pattern[str] = _NOTHING, patience_s: float = _PATIENCE_S
    ) -> Answer:
        """The last command's status, and the lines that match `rows`. Others are passed on."""
        self._rows = rows
        await self.start(*commands)
        found: list[str] = []
        wait_s = _ASK_AGAIN_S + self.line.settings.seconds_on_line(sum(map(len, self._sent)) + 256)
        while (status := await self.status(wait_s, found)) is None:
            if (patience_s := patience_s - wait_s) <= 0:
                raise TimedOut("the device stopped answering; read what it printed")
            self.line.retries += 1
            await self.line.write(f"{self._sent[-1]}\n".encode())
            wait_s = min(2 * wait_s, patience_s)
        return Answer(status, found)

    async def status(self, wait_s: float, rows: list[str]) -> int | None:
        """None if neither it nor a row comes for that long."""
        deadline = time.monotonic() + wait_s
        while (received := await self.line.next_line(deadline)) is not None:
            screen = Screen.of(self._broken_line + received)
            for _, log_line in screen.logs:
                self.line.pass_on_line(log_line)
            self._broken_line = screen.text if screen.logs else ""
            text = "" if screen.logs else screen.text.strip()
            if status := _STATUS.search(text):
                if status[1] == str(self._number):
                    return int(status[2])
            elif text and self._rows.fullmatch(text):
                rows.append(text)
                deadline = time.monotonic() + wait_s
            elif not any(text in each or each[:12] in text for each in self._sent):  # No echo.
                self.line.pass_on_line(text)
        return None

    async def number(self, command: str) -> int:
        """From a command that prints `=NUMBER;`."""
        for _ in range(ATTEMPTS):
            answer = await self.ask(command, rows=re.compile(r"= *\d+;"))
            if answer.status:
                break
            if answer.rows:
                return int(answer.rows[0][1:-1])
            self.line.retries += 1
        raise self.failure("the device cannot tell the file's size")

    async def require(self, command: str, failure: str) -> None:
        if (await self.ask(command)).status:
            raise self.failure(failure)

    def failure(self, what: str) -> HubError:
        return HubError(f"{what}: {'; '.join(self.line.messages) or 'it gave no reason'}")

    async def _await_start(self) -> None:
        """The loop begins with the status of number 0. What precedes it is the console's."""
        deadline = time.monotonic() + _LEAVE_S
        while (received := await self.line.next_line(deadline)) is not None:
            if _STATUS.fullmatch(received.strip()):
                return
            self.line.pass_on(self.line.bytes_of(received))

    async def _catch_up(self) -> bool:
        """Let the rest of an answer pass. False if the loop is gone or stuck."""
        with contextlib.suppress(HubError):
            await self.ask("", rows=self._rows, patience_s=_LEAVE_S)
            return True
        return False
