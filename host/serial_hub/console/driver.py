"""Run commands in a console's shell, within one exclusive write job.

async with open_console(connection, client, "put_file") as console:
    done = await console.run("cd /tmp")
    await console.type("rz")
    await console.enter()
    ...  # The line is the program's: use console.job, and a reader.
    done = await console.finish()
"""

import asyncio
import contextlib
import re
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass

from serial_hub.console.recognition import DISCARD_LINE, EMPTY_LINE, find_shell, is_at_prompt
from serial_hub.console.shells import CTRL_C, SURE_MS, Posix, Shell
from serial_hub.console.terminal import PAUSE_MS, Terminal
from serial_hub.errors import HubError, Invalid, TimedOut
from serial_hub.hub.connection import Client, Connection
from serial_hub.links.pacing import UNPACED, Pacing

TIMEOUT_MS = 30_000
_INTERRUPT_S = 2.0
# A short time-out is meant for the command, and is no reason to give up on a login.
_MIN_PROMPT_S = 5.0
# What such a command prints looks like the kernel's own lines, and is its output.
_PRINTS_LOGS = re.compile(r"dmesg|kmsg|journalctl|logread|/log/|\.log\b")


@dataclass(frozen=True)
class Outcome:
    output: str
    exit_code: int | None
    """None if the shell has none, or the command did not get to its end."""
    logs: list[str]
    timed_out: bool
    pager_ended: bool
    start_offset: int
    end_offset: int
    dropped: int
    """How many bytes the middle of a huge output lacks."""


class Console:
    """Made by `open_console`. The shell is at its prompt, except from `type` to `finish`."""

    def __init__(self, terminal: Terminal, shell: Shell) -> None:
        self.shell = shell.name
        self.job = terminal.job
        self.reader = terminal.reader
        """It has passed all that the console has seen. `finish` goes on from where it is."""
        self.is_running = False
        self._terminal, self._shell = terminal, shell
        self._command = ""

    async def run(self, command: str, timeout_ms: int = TIMEOUT_MS) -> Outcome:
        """Run a command that takes no input."""
        await self.type(command, has_input=False)
        await self.enter()
        try:
            return await self.finish(timeout_ms)
        except asyncio.CancelledError:
            if self.is_running:  # One Ctrl-C is lost if it comes while the shell starts a program.
                with contextlib.suppress(HubError):
                    await self.interrupt()
            raise

    async def type(self, command: str, *, has_input: bool = True) -> None:
        """All of a command but Enter. It reads the echo, so divert the traffic only after it."""
        self._terminal.clear()
        self._command, self.is_running = command.strip("\r\n"), True
        try:
            await self._shell.type(self._command, has_input=has_input)
        except Invalid:
            self.is_running = False
            raise

    async def enter(self) -> None:
        await self._terminal.send(self._shell.enter)

    async def finish(self, timeout_ms: int = TIMEOUT_MS) -> Outcome:
        """Wait for the command's end. A pager is quit, and an overrun is interrupted."""
        terminal, shell = self._terminal, self._shell
        deadline, pager_ended = time.monotonic() + timeout_ms / 1000, False
        while (
            await terminal.until(self._has_stopped, deadline - time.monotonic())
            and not shell.has_ended()
            and terminal.recent.is_in_pager
        ):
            await terminal.send("q")
            pager_ended = True
        has_ended, timed_out = shell.has_ended(), not self._has_stopped()
        is_incomplete = not has_ended and self._wants_more()
        screen = await terminal.whole()
        stretch = terminal.start, self.reader.offset, terminal.dropped
        keeps_logs = bool(_PRINTS_LOGS.search(self._command))
        output, logs = screen.output(*shell.output_span(screen), keeps_logs=keeps_logs)
        if timed_out or is_incomplete:
            await self.interrupt()
        elif pager_ended and isinstance(shell, Posix):  # Clear the q, if no pager took it.
            await self._press(DISCARD_LINE + EMPTY_LINE)
        self.is_running = False
        if is_incomplete:
            raise Invalid("the command is incomplete, and was cancelled; close its quote or block")
        if has_ended and not isinstance(shell, Posix):
            await self._follow_prompt(screen.last_line)
        exit_code = await shell.exit_code(screen) if has_ended else None
        if has_ended and terminal.start != stretch[0]:  # Asking for the exit code took a while.
            logs += [line.rstrip() for _, line in terminal.recent.logs]
        return Outcome(output, exit_code, logs, timed_out, pager_ended, *stretch)

    async def interrupt(self) -> None:
        """End whatever runs, and get the prompt back. Raises if the shell is lost."""
        terminal, self.is_running = self._terminal, False
        for key in self._shell.interrupts:
            if await self._press(key) or (terminal.recent.is_in_pager and await self._press("q")):
                if key == "\x1a" and "Stopped" in terminal.recent.text:
                    await self._press("kill -9 %%\r")
                return
        if not await self._press(EMPTY_LINE):  # Not every console answers Ctrl-C with a prompt.
            raise TimedOut(
                f"the shell on {terminal.connection.port.source} is lost: the command did not end, "
                "and no prompt came after Ctrl-C; read what it printed, or reset the device"
            )

    async def _follow_prompt(self, line: str) -> None:
        """A command may have changed the prompt, which is on the last line."""
        if not line.endswith(self._shell.prompt):
            self._shell.prompt = line
        elif line != self._shell.prompt:  # Output precedes it on its line, so get a clean prompt.
            await self._press(EMPTY_LINE)

    def _has_stopped(self) -> bool:
        screen, is_quiet = self._terminal.recent, self._terminal.quiet_ms >= SURE_MS
        is_waiting = screen.is_in_pager or screen.asks_for_user or self._wants_more()
        return self._shell.has_ended() or (is_quiet and is_waiting)

    def _wants_more(self) -> bool:
        """In a POSIX shell, eval makes an incomplete command a syntax error."""
        line = self._terminal.recent.last_line
        return self.shell == "uboot" and line == self._shell.continuation

    async def _press(self, keys: str) -> bool:
        """Whether a prompt follows."""
        terminal, prompt = self._terminal, self._shell.prompt

        def is_back() -> bool:
            if prompt and terminal.recent.last_line.endswith(prompt):
                return terminal.quiet_ms >= PAUSE_MS
            is_prompt = is_at_prompt(terminal) or terminal.recent.asks_for_user
            return is_prompt and terminal.quiet_ms >= SURE_MS

        terminal.clear()
        await terminal.send(keys)
        # At a low rate, what the device has queued takes a while to come.
        queue_s = terminal.connection.port.settings.seconds_on_line(4096)
        return await terminal.until(is_back, _INTERRUPT_S + queue_s)


@contextlib.asynccontextmanager
async def open_console(
    connection: Connection,
    client: Client,
    purpose: str,
    shell: str | None = None,
    timeout_ms: int = TIMEOUT_MS,
    pacing: Pacing = UNPACED,
) -> AsyncIterator[Console]:
    """Take the lease and reach the prompt, logging in if need be. The cursor is left alone."""
    async with connection.exclusive_job(purpose, pacing) as job:
        with connection.reader(connection.live_end) as reader:
            terminal = Terminal(connection, job, reader)
            name = shell or connection.profile.get("shell")
            limit_s = max(timeout_ms / 1000, _MIN_PROMPT_S)
            console = Console(terminal, await find_shell(terminal, client, name, limit_s))
            try:
                yield console
            except BaseException:
                if console.is_running:
                    with contextlib.suppress(HubError):
                        await terminal.send(CTRL_C)
                raise
