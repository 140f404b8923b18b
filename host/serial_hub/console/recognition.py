"""Reach a console's prompt, and find out which shell shows it.

An unknown device is sent at most a space and Enter, and only on an empty line or at a prompt:
Enter alone would make U-Boot repeat its last command. At a prompt that several shells have, it is
also sent one `echo`.
"""

import re
import time

from serial_hub.console.login import log_in
from serial_hub.console.shells import ANSWER_S, CTRL_C, SHELLS, SURE_MS, Posix, Shell
from serial_hub.console.terminal import PAUSE_MS, Terminal
from serial_hub.errors import Busy, HubError, TimedOut, Unsupported
from serial_hub.hub.connection import Client
from serial_hub.text.lines import is_binary

EMPTY_LINE = " \r"
DISCARD_LINE = "\x15"
_EMPTY_LINE_ECHO = r"\A \r*\n"
_BY_PROMPT = {
    "micropython": re.compile(r">>> +"),
    "uboot": re.compile(r"(?:=>|u-boot ?=?[>#]) +", re.IGNORECASE),
    "zephyr": re.compile(r"(?:uart|rtt):~\$ +"),
    "posix": re.compile(r".*\w@[\w.-]+[: ].*[#$%] +"),
}
_RAW_REPL = re.compile(r"CTRL-B to exit\r*\n>\Z")
# A POSIX shell expands both, U-Boot only the first.
_PROBE = "echo $?:$$"
_PROBE_ANSWER = re.compile(r"(?<![^\r\n])-?\d{1,3}:(\d*)\$*\r*\n")


async def find_shell(terminal: Terminal, client: Client, name: str | None, limit_s: float) -> Shell:
    """Return once the console waits for a command. `name` is the shell, if that is known."""
    search = _PromptSearch(terminal, client, name, is_current=await terminal.load_recent())
    has_seen_u_boot = "U-Boot " in terminal.recent.text
    deadline = time.monotonic() + limit_s
    while not await search.step():
        if time.monotonic() >= deadline:
            advice = "end what is running with Ctrl-C, or pass shell, or set the profile's prompt"
            raise _not_at_prompt(TimedOut, terminal, advice)
    prompt = re.sub(" +$", " ", terminal.recent.last_line)
    return SHELLS[name or await _recognise(terminal, prompt, has_seen_u_boot)](terminal, prompt)


class _PromptSearch:
    """Each remedy is tried once. A program that someone else started is never interrupted."""

    def __init__(
        self, terminal: Terminal, client: Client, name: str | None, *, is_current: bool
    ) -> None:
        self._terminal, self._client, self._name = terminal, client, name
        self._is_current = is_current
        self._tried: set[str] = set()

    async def step(self) -> bool:
        """Listen for a moment, and act on what the screen shows. True at the prompt."""
        terminal, name = self._terminal, self._name
        if terminal.quiet_ms >= PAUSE_MS or self._tried:
            await terminal.listen()
        else:
            await terminal.listen(PAUSE_MS - terminal.quiet_ms)
        screen, quiet_ms = terminal.recent, terminal.quiet_ms
        self._is_current |= terminal.reader.offset > terminal.start
        if quiet_ms < PAUSE_MS:
            return False
        if self._is_current and screen.asks_for_user and self._is_first("login"):
            await log_in(terminal, self._client)
        elif name and screen.last_line == SHELLS[name].continuation and self._is_first("cancel"):
            await self._press(CTRL_C)
        elif _RAW_REPL.search(screen.text[-40:]) and self._is_first("leave the raw REPL"):
            await self._press("\x02")
        elif self._is_current and is_at_prompt(terminal):
            return True
        elif "probe" in self._tried and _PROBE_ANSWER.search(screen.text):
            return quiet_ms >= SURE_MS
        elif quiet_ms >= SURE_MS or not self._is_current:
            await self._ask_for_prompt()
        return False

    async def _ask_for_prompt(self) -> None:
        terminal, name, screen = self._terminal, self._name, self._terminal.recent
        is_clear = not screen.last_line.strip() or is_at_prompt(terminal) or screen.asks_for_user
        if screen.is_in_pager and name and self._is_first("quit"):
            await self._press("q")
        elif screen.asks_a_question or screen.asks_for_password or screen.is_in_pager:
            raise _not_at_prompt(Busy, terminal, "answer that with write or transact")
        elif not (name or is_at_prompt(terminal)) and _ends_in_binary(screen.text):
            raise _not_at_prompt(Unsupported, terminal, "check the baud rate, or pass shell")
        elif is_clear and self._is_first("enter"):
            await self._press(EMPTY_LINE)
            terminal.expect_prompt_after(_EMPTY_LINE_ECHO)
        elif name and name != Shell.name and self._is_first("enter"):
            await terminal.send(" ")  # The hub refuses this if the line is someone else's.
            await self._press(DISCARD_LINE + EMPTY_LINE)
        elif name == Posix.name and self._is_first("probe"):  # Its PS1 can be anything.
            await self._press(f"{_PROBE}\r")

    def _is_first(self, remedy: str) -> bool:
        is_new = remedy not in self._tried
        self._tried.add(remedy)
        return is_new

    async def _press(self, keys: str) -> None:
        self._terminal.clear()
        self._is_current = True
        await self._terminal.send(keys)


def is_at_prompt(terminal: Terminal) -> bool:
    own = terminal.connection.profile.get("prompt", "").strip()
    screen = terminal.recent
    return screen.is_at_prompt or bool(own and screen.last_line.rstrip().endswith(own))


def _ends_in_binary(text: str) -> bool:
    """A NUL is only the glitch of a device that is switched on."""
    return is_binary(text[-256:].replace("\0", ""))


async def _recognise(terminal: Terminal, prompt: str, has_seen_u_boot: bool) -> str:
    for name, pattern in _BY_PROMPT.items():
        if pattern.fullmatch(prompt):
            return name
    if not (has_seen_u_boot or prompt.endswith(("# ", "$ ", "% ", "\u276f "))):
        return Shell.name
    terminal.clear()
    terminal.expect_prompt_after(_PROBE_ANSWER.pattern)
    await terminal.send(f"{_PROBE}\r")
    await terminal.until(Shell(terminal, prompt).has_ended, ANSWER_S)
    text = terminal.recent.text
    if answer := _PROBE_ANSWER.search(text):
        return "posix" if answer[1] else "uboot"
    return "zephyr" if "echo: command not found" in text else Shell.name


def _not_at_prompt(kind: type[HubError], terminal: Terminal, advice: str) -> HubError:
    last = terminal.recent.last_line[-80:]
    state = f"its last line is {last!r}" if last.strip() else "it shows none"
    source = terminal.connection.port.source
    return kind(f"{source} is not at a prompt, so the command was not sent; {state}; {advice}")
