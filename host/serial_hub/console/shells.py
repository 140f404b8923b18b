"""How each kind of shell takes a command, shows that it has ended and gives its exit code."""

import re
import secrets
import shlex
from typing import ClassVar

from serial_hub.console.screen import Screen
from serial_hub.console.terminal import PAUSE_MS, Terminal
from serial_hub.errors import HubError, Invalid

CTRL_C = "\x03"
# After this long, text that only looks like a prompt is taken for one.
SURE_MS = 500
ANSWER_S = 5.0
# Half of the receive buffer of Zephyr's shell, which drops what does not fit.
_KEYS_AT_ONCE = 32
# Escapes make a piece up to four times as long, and line editors take as little as 256 characters.
_PIECE_BYTES = 24
_MAX_PLAIN_CHARS = 110
_STATUS = r"(?<![^\n])\r*(-?\d{1,10})\r*\n"
# In dash and ash, `command` keeps a syntax error from dropping the rest of the line. In zsh it
# runs no built-in.
_EVAL = "$(command eval echo command 2>&-) eval"


class Shell:
    """Any console that takes a line and shows a prompt. The others refine it."""

    name: ClassVar[str] = "prompt"
    enter: ClassVar[str] = "\r"
    interrupts: ClassVar[tuple[str, ...]] = (CTRL_C,)
    """The keys that end a command, gentlest first."""
    continuation: ClassVar[str | None] = None
    """The prompt for the rest of an incomplete command."""
    status_command: ClassVar[str | None] = None
    changes_prompt: ClassVar[bool] = True

    def __init__(self, terminal: Terminal, prompt: str) -> None:
        self.prompt = prompt
        self._terminal = terminal
        self._typed = ""

    async def type(self, command: str, *, has_input: bool) -> None:
        """Send all of the command but `enter`."""
        if not command.isprintable():
            raise Invalid(
                f"a command for the shell '{self.name}' is one line with no control characters; "
                "run each line by itself"
            )
        self._typed = command
        await self._type_line(command)

    def has_ended(self) -> bool:
        screen, quiet_ms = self._terminal.recent, self._terminal.quiet_ms
        if "\n" not in screen.text and quiet_ms < SURE_MS:
            return False
        if screen.last_line == self.prompt:
            return quiet_ms >= PAUSE_MS
        is_new = self.changes_prompt and screen.is_at_prompt and not self._is_only_echo(screen)
        return quiet_ms >= SURE_MS and (is_new or screen.last_line.endswith(self.prompt))

    def output_span(self, screen: Screen) -> tuple[int, int]:
        text = screen.text
        typed = r"\s*".join(map(re.escape, _without_spaces(self._typed)))
        # A shell that prints a log line shows the prompt and the command again after it.
        echo = re.search(rf"(?:\A|{re.escape(self.prompt)})\s*{typed} *\r*\n", text)
        start = found.end() if (found := echo or re.match(r"\r*\n", text)) else 0
        if screen.last_line.endswith(self.prompt):
            return start, text.rfind(self.prompt)
        is_prompt = screen.is_at_prompt and self.changes_prompt
        return start, text.rfind("\n") + 1 if is_prompt else len(text)

    async def exit_code(self, screen: Screen) -> int | None:
        if not self.status_command:
            return None
        terminal = self._terminal
        terminal.clear()
        await self.type(self.status_command, has_input=False)
        terminal.expect_prompt_after(_STATUS)
        await terminal.send(self.enter)
        await terminal.until(self.has_ended, ANSWER_S)
        code = re.search(_STATUS, terminal.recent.text)
        return int(code[1]) if code else None

    def _is_only_echo(self, screen: Screen) -> bool:
        return _without_spaces(screen.text) == _without_spaces(self._typed)

    async def _type_line(self, line: str) -> None:
        """Keep in step with the echo, so that a line that lost a part is never entered."""
        terminal, echoes = self._terminal, True
        for start in range(0, len(line), _KEYS_AT_ONCE):
            end = start + _KEYS_AT_ONCE
            await terminal.send(line[start:end])
            if not echoes:
                continue

            def is_echoed(typed: str = _without_spaces(line[:end])) -> bool:
                return typed in _without_spaces(terminal.recent.text)

            def is_mute() -> bool:
                return terminal.quiet_ms >= SURE_MS and not terminal.recent.text.strip()

            await terminal.until(lambda: is_echoed() or is_mute(), ANSWER_S, eagerly=True)
            echoes = not is_mute()
            if echoes and not is_echoed():
                await terminal.send(CTRL_C)
                raise HubError(
                    f"the console did not echo all of the command's first {len(line[:end])} "
                    "characters, so it was not entered; shorten it, or pass char_delay_ms"
                )


class UBoot(Shell):
    name = "uboot"
    # loadx and loady need several Ctrl-X, and discard all input for 2 s after each time-out.
    interrupts = (CTRL_C, *["\x18" * 8] * 3)
    continuation = "> "
    status_command = "echo $?"
    changes_prompt = False

    async def exit_code(self, screen: Screen) -> int | None:
        """A syntax error leaves $? as it was."""
        is_refused = screen.text[slice(*self.output_span(screen))].strip() == "syntax error"
        return 1 if is_refused else await super().exit_code(screen)


class Zephyr(Shell):
    name = "zephyr"
    status_command = "retval"


class MicroPython(Shell):
    """Code goes in by paste mode, which neither indents nor completes it."""

    name = "micropython"
    enter = "\x04"
    continuation = "... "
    changes_prompt = False

    async def type(self, command: str, *, has_input: bool) -> None:
        terminal, lines = self._terminal, re.split(r"\r\n?|\n", command)
        if not "".join(lines).replace("\t", "").isprintable():
            raise Invalid("the REPL would act on the code's control characters; escape them")
        for index, line in enumerate(lines):
            await terminal.send("\r" if index else "\x05")
            if not await terminal.until(
                lambda: terminal.recent.text.endswith("\n=== "), ANSWER_S, eagerly=True
            ):
                raise HubError("the REPL does not enter paste mode; pass shell=prompt")
            terminal.clear()
            await self._type_line(line)
            terminal.clear()

    def output_span(self, screen: Screen) -> tuple[int, int]:
        return screen.text.find("\n") + 1, super().output_span(screen)[1]

    async def exit_code(self, screen: Screen) -> int | None:
        """1 after an uncaught exception, as a script would give."""
        return int("Traceback (most recent call last):" in screen.text)


class Posix(Shell):
    """The shell prints a mark before and after the command, and the output is what lies between.

    printf assembles each mark, so the echo never contains one, however it is wrapped. The end mark
    has a line of its own, or output that ends in half an escape or log line would swallow it.
    """

    name = "posix"
    interrupts = (CTRL_C, "\x1c", "\x1a")  # Then Ctrl-\ and Ctrl-Z.
    continuation = "> "
    _mark = ""
    _has_ended = False

    async def type(self, command: str, *, has_input: bool) -> None:
        self._mark, self._has_ended = secrets.token_hex(4), False
        quoted = _quoted(command, self._terminal.connection.charset)
        self._terminal.expect_prompt_after(self._end_pattern)
        await self._terminal.send(
            f"printf '%s:\\n' {self._mark}; PAGER=cat {_EVAL} {quoted}"
            f"{'' if has_input else ' </dev/null'}; printf '\\n%s=%d;\\n' {self._mark} $?"
        )

    def has_ended(self) -> bool:
        self._has_ended = self._has_ended or bool(self._end(self._terminal.recent))
        return self._has_ended

    def output_span(self, screen: Screen) -> tuple[int, int]:
        start, end = re.search(rf"{self._mark}:\r*\n", screen.text), self._end(screen)
        if start is None:
            return 0, 0
        # After `exit`, the last line is the login prompt.
        last = screen.text.rfind("\n") + 1 if screen.asks_for_user else len(screen.text)
        return start.end(), end.start() if end else last

    async def exit_code(self, screen: Screen) -> int | None:
        terminal = self._terminal
        # So that the next command, or the next reader, finds the prompt.
        await terminal.until(lambda: terminal.recent.last_line or terminal.quiet_ms >= SURE_MS, 1)
        return int(end[1]) if (end := self._end(screen)) else None

    @property
    def _end_pattern(self) -> str:
        return rf"(?:\r{{0,2}}\n)?{self._mark}=(\d+);\r*\n"

    def _end(self, screen: Screen) -> re.Match[str] | None:
        return re.search(self._end_pattern, screen.text)


SHELLS = {shell.name: shell for shell in (Posix, UBoot, Zephyr, MicroPython, Shell)}


def _without_spaces(text: str) -> str:
    """Line editors wrap with spaces and line ends of their own."""
    return "".join(text.split())


def _quoted(command: str, charset: str) -> str:
    """As one shell word, with octal escapes if it is long, has controls or looks like a log line.

    A line editor would act on tabs and other controls, and cut a long line short.
    """
    plain = shlex.quote(command)
    is_simple = plain.isascii() and plain.isprintable() and len(plain) <= _MAX_PLAIN_CHARS
    if is_simple and not Screen.of(f"{plain}\n").logs:
        return plain
    data = command.encode(charset)
    pieces = (
        re.sub(rb"[^\w ./=]", lambda byte: b"\\%03o" % ord(byte[0]), data[at : at + _PIECE_BYTES])
        for at in range(0, len(data), _PIECE_BYTES)
    )
    return "\"$(printf '" + b"'\\\r'".join(pieces).decode() + "')\""
