"""What the keys of a terminal mean: text for the device, or after the escape key, a command."""

import asyncio
import codecs
import contextlib
import functools
import re
import signal
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from serial_hub.cli.console import diagnose
from serial_hub.cli.terminal.attachment import RETRY_S, Attachment
from serial_hub.cli.terminal.display import Display, InputLine
from serial_hub.cli.terminal.keyboard import raw_keys
from serial_hub.cli.terminal.line_editor import LineEditor
from serial_hub.cli.terminal.outbox import Outbox
from serial_hub.cli.terminal.queries import Queries
from serial_hub.errors import HubError, Invalid, Unsupported
from serial_hub.links.pacing import Pacing
from serial_hub.text.filters import FILTER_PRESETS, LEVELS, Filter, Highlight
from serial_hub.text.lines import CrAsNewLine

if TYPE_CHECKING:
    from serial_hub.cli.terminal.line_mode import LineMode

QUIT_WAIT_S = 1.0
# A longer queue of unsent keys must be a paste, which Ctrl-C discards.
_TYPE_AHEAD_BYTES = 16
_ENTER = {"none": "\r", "cr": "\r", "lf": "\n", "crlf": "\r\n"}
_BACKSPACE = {"bs": "\b", "del": "\x7f"}
_CTRL_C, _ESC = "\x03", "\x1b"
_KEY = re.compile(r"\x1b\[[0-?]*[@-~]|\x1bO?[ -~]|.", re.DOTALL)
_ENDING_SIGNALS = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGBREAK")


@dataclass(kw_only=True)
class Preferences:
    escape: str
    reset_sequence: str | None
    history: int
    wait: bool
    echo: bool
    cursor_reports: bool
    pacing: Pacing
    elf: Path | None
    finds_baud_rate: bool
    backspace: str | None
    cr_newline: bool
    line_mode: bool


@dataclass
class _Question:
    prompt: str
    on_answer: Callable[[str], None]
    is_secret: bool = False
    answer: LineEditor = field(default_factory=LineEditor)


async def run(port: Attachment, display: Display, preferences: Preferences) -> int:
    """Return the exit status."""
    try:
        await _open(port, preferences.wait)
        await port.decode_crashes(preferences.elf)
        return await _Session(port, display, preferences).run()
    finally:
        await port.close()


async def _open(port: Attachment, wait: bool) -> None:
    problem = None
    while not port.attached.is_set():
        try:
            await port.open()
        except HubError as error:
            if not wait:
                raise
            if problem != (problem := str(error)):
                diagnose(f"{problem} (waiting; Ctrl-C gives up)")
            await asyncio.sleep(RETRY_S)


class _Session:
    def __init__(self, port: Attachment, display: Display, preferences: Preferences) -> None:
        self._port = port
        self._display = display
        self._preferences = preferences
        self._outbox = Outbox(port, display, preferences.pacing)
        port.on_interruption = self._outbox.discard
        self._escape_name = f"Ctrl-{ord(preferences.escape) + ord('@'):c}"
        self._is_escaped = False
        self._question: _Question | None = None
        self._line_mode: LineMode | None = None
        self._status: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._commands: dict[str, tuple[str, Callable[[], None]]] = {
            "q": ("quit", self._quit),
            "?": ("show this list", self._help),
            "i": ("show the settings, and who else is here", lambda: self._outbox.add(self._info)),
            "t": ("timestamps on or off", self._toggle_timestamps),
            "h": ("hex view on or off", self._toggle_hex),
            "e": ("local echo on or off", self._toggle_echo),
            "f": (
                f"filter lines: a pattern, !pattern, {', '.join(FILTER_PRESETS)}, or nothing",
                lambda: self._ask("filter", self._set_filter, display.sieve.filter.text),
            ),
            "m": (
                f"highlight: a pattern, {LEVELS}, or nothing",
                lambda: self._ask("highlight", self._set_highlight, display.sieve.highlight.text),
            ),
            "x": ("line mode, with editing and history, on or off", self._toggle_line_mode),
            "k": ("Backspace sends BS or DEL", self._toggle_backspace),
            "j": ("received CR as a new line on or off", self._toggle_cr_newline),
            "c": ("change the character set", self._asking("character set", self._set_charset)),
            "l": ("clear the screen, and undo the device's modes", display.clear),
            "s": (
                "change the baud rate, or find it with auto",
                self._asking("baud rate", self._set_baud),
            ),
            "r": ("reset the board", lambda: self._outbox.add(self._reset)),
            "o": ("switch it off and on", lambda: self._call("restart", action="power")),
            "b": ("send a BREAK", lambda: self._call("send_break")),
            "d": ("invert DTR", lambda: self._invert("dtr")),
            "g": ("invert RTS", lambda: self._invert("rts")),
            "p": (
                "type a password, kept from the log and from others",
                lambda: self._ask("password", self._send_secret, is_secret=True),
            ),
            "n": (
                "put a note in the log",
                self._asking("note", lambda text: self._call("annotate", text=text)),
            ),
            "w": ("pace pastes", self._asking("ms a byte, and ms a line", self._set_pacing)),
        }

    async def run(self) -> int:
        loop = asyncio.get_running_loop()
        for number in (getattr(signal, name) for name in _ENDING_SIGNALS if hasattr(signal, name)):
            signal.signal(number, lambda n, _: loop.call_soon_threadsafe(self._quit, 128 + n))
        self._display.use_charset(self._port.connection["charset"])
        self._display.queries = Queries() if self._preferences.cursor_reports else None
        self._display.cr_as_new_line = CrAsNewLine() if self._preferences.cr_newline else None
        with raw_keys(self._on_keys, self._quit):
            self._draw_input()
            tasks = [asyncio.create_task(job) for job in (self._watch(), self._outbox.run())]
            if self._port.backtraces:
                tasks.append(asyncio.create_task(self._port.backtraces.watch()))
            try:
                ending: list[asyncio.Future[Any]] = [self._status, *tasks]
                for ended in (await asyncio.wait(ending, return_when=asyncio.FIRST_COMPLETED))[0]:
                    ended.result()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._outbox.drained.wait(), QUIT_WAIT_S)
            finally:
                for task in tasks:
                    task.cancel()
                with contextlib.suppress(OSError):  # The window may be gone.
                    self._outbox.discard()
                    self._display.close()
        return self._status.result()

    async def _watch(self) -> None:
        connection, note = self._port.connection, self._display.note
        try:
            await self._port.show_history(self._preferences.history)
        except Unsupported:
            raise
        except HubError as error:
            note(f"no history: {error}")
        if self._preferences.finds_baud_rate:
            try:
                await self._port.find_baud_rate()
            except HubError as error:
                note(str(error))
        others = ", ".join(connection.get("shared_with", []))
        note(self._port.summary() + (f", with {others}" if others else ""))
        if only := self._display.sieve.filter.text:
            note(f"filter {only}")
        note(f"{self._escape_name} ? is help; {self._escape_name} q quits")
        if unapplied := connection.get("unapplied"):
            note(f"this port cannot apply {', '.join(unapplied)}")
        if cause := connection.get("cause"):
            note(f"disconnected: {cause}")
        for warning in connection.get("warnings", []):
            note(warning)
        await self._port.follow()

    def _on_keys(self, keys: str) -> None:
        if self._display.queries:
            keys = self._display.queries.without_answers(keys, self._answer_query)
        if keys == _CTRL_C and self._outbox.unsent_bytes > _TYPE_AHEAD_BYTES:
            self._outbox.discard()
        while keys and not self._status.done():
            try:
                if self._question or self._is_escaped or self._preferences.line_mode:
                    key = next(_KEY.finditer(keys))[0]
                    keys = keys[len(key) :]
                    self._press(key)
                else:
                    text, escape, keys = keys.partition(self._preferences.escape)
                    self._is_escaped = bool(escape)
                    self._type(text)
            except HubError as error:
                self._display.note(str(error))
        if self._question or self._preferences.line_mode:
            self._draw_input()

    def _press(self, key: str) -> None:
        if self._question:
            self._answer(self._question, key)
        elif self._is_escaped:
            self._command(key)
        elif key == self._preferences.escape:
            self._is_escaped = True
        else:
            self._lines().press(key)

    def _lines(self) -> "LineMode":
        from serial_hub.cli.terminal.line_mode import LineMode  # It is slow to import.

        self._line_mode = self._line_mode or LineMode(self._display, self._send_line)
        return self._line_mode

    def _draw_input(self) -> None:
        if question := self._question:
            before, after = question.answer.before, question.answer.after
            self._display.edit(InputLine.of(question.prompt, before, after, question.is_secret))
        elif self._preferences.line_mode:
            self._lines().draw()
        else:
            self._display.edit(None)

    def _type(self, text: str) -> None:
        if self._preferences.backspace:
            text = re.sub(r"[\b\x7f]", _BACKSPACE[self._preferences.backspace], text)
        if text:
            self._outbox.add_keys(self._encode(text))
            if self._preferences.echo:
                self._display.echo(text)

    def _send_line(self, text: str, if_no_secret: Callable[[], None] | None) -> None:
        self._outbox.add_keys(self._encode(text), if_no_secret or (lambda: None))
        if self._preferences.echo:
            self._display.echo(text if if_no_secret else text[-1])

    def _answer_query(self, offset: int, answer: str) -> None:
        async def offer() -> None:
            with contextlib.suppress(HubError):  # The user has done nothing to be told about.
                await self._port.call("answer_query", offset=offset, answer=answer)

        if self._port.attached.is_set():
            self._outbox.add(offer)

    def _encode(self, text: str) -> bytes:
        charset, enter = self._display.charset, _ENTER[self._port.connection["newline"]]
        try:
            return re.sub("\r\n?" if enter != "\r" else "\r", enter, text).encode(charset)
        except UnicodeEncodeError:
            raise Invalid(
                f"{charset} lacks a character that you typed, so nothing was sent; "
                f"{self._escape_name} c changes the character set"
            ) from None

    def _command(self, key: str) -> None:
        self._is_escaped = False
        # Ctrl is often still down from the escape key.
        letter = f"{ord(key) + ord('`'):c}" if len(key) == 1 and key < _ESC else key.lower()
        if key == self._preferences.escape:
            self._type(key)
        elif letter in self._commands and key != _CTRL_C:
            self._commands[letter][1]()
        elif key not in (_ESC, _CTRL_C):
            raise Invalid(f"{key} is no command; {self._escape_name} ? lists them")

    def _asking(self, subject: str, on_answer: Callable[[str], None]) -> Callable[[], None]:
        """For the questions that an empty answer cancels."""
        return lambda: self._ask(subject, lambda text: on_answer(text) if text.strip() else None)

    def _ask(
        self,
        subject: str,
        on_answer: Callable[[str], None],
        present: str = "",
        *,
        is_secret: bool = False,
    ) -> None:
        self._question = _Question(f"{subject} (Esc cancels): ", on_answer, is_secret)
        self._question.answer.before = present

    def _answer(self, question: _Question, key: str) -> None:
        if key not in ("\r", "\n", _ESC, _CTRL_C, self._preferences.escape):
            question.answer.press(key)
            return
        self._question, self._is_escaped = None, key == self._preferences.escape
        self._draw_input()
        if key in "\r\n":
            question.on_answer(question.answer.text)

    def _quit(self, status: int = 0) -> None:
        if not self._status.done():
            self._status.set_result(status)

    def _help(self) -> None:
        rows = [(key, meaning) for key, (meaning, _) in self._commands.items()]
        rows.append((self._escape_name, f"send {self._escape_name} itself"))
        self._display.lines(
            [f"After {self._escape_name}:", *(f"  {key:<7} {meaning}" for key, meaning in rows)]
        )

    async def _info(self) -> None:
        others = [each["opened_by"] for each in await self._port.refresh()]
        status, pacing = self._port.connection, self._outbox.pacing
        levels = {True: "asserted", False: "released", None: "not available"}
        self._display.lines(
            [
                f"{self._port.summary()}, {status['state']}",
                f"  lines   DTR {levels[status['dtr']]}, RTS {levels[status['rts']]}",
                f"  bytes   {status['bytes_in']} in, {status['bytes_out']} out",
                f"  text    {self._display.charset}",
                f"  filter  {self._display.sieve.filter.text or 'off'}",
                f"  pacing  {pacing.char_delay_ms} ms a byte, {pacing.line_delay_ms} ms a line",
                f"  others  {', '.join(others) or 'nobody'}",
                f"  lease   {status['lease'] or 'nobody'}",
                f"  log     {status['source']}",
            ]
        )

    def _toggle_timestamps(self) -> None:
        self._display.timestamps = not self._display.timestamps
        self._announce("timestamps", self._display.timestamps)

    def _toggle_hex(self) -> None:
        self._display.toggle_hex()
        self._announce("hex view", self._display.as_hex)

    def _toggle_echo(self) -> None:
        self._preferences.echo = not self._preferences.echo
        self._announce("local echo", self._preferences.echo)

    def _toggle_line_mode(self) -> None:
        self._preferences.line_mode = not self._preferences.line_mode
        self._draw_input()
        self._announce("line mode", self._preferences.line_mode)

    def _toggle_backspace(self) -> None:
        self._preferences.backspace = name = "del" if self._preferences.backspace == "bs" else "bs"
        self._display.note(f"Backspace sends {name.upper()}")

    def _toggle_cr_newline(self) -> None:
        self._display.cr_as_new_line = None if self._display.cr_as_new_line else CrAsNewLine()
        self._announce("CR as a new line", self._display.cr_as_new_line is not None)

    def _set_filter(self, text: str) -> None:
        self._display.sift(Filter(text), self._display.sieve.highlight)
        self._display.note(f"filter {text or 'off'}")

    def _set_highlight(self, text: str) -> None:
        self._display.sift(self._display.sieve.filter, Highlight(text))
        self._display.note(f"highlight {text or 'off'}")

    def _announce(self, setting: str, is_on: bool) -> None:
        self._display.note(f"{setting} {'on' if is_on else 'off'}")

    def _set_charset(self, name: str) -> None:
        from serial_hub.operations.payload import CHARSETS

        known = {codecs.lookup(charset).name: charset for charset in CHARSETS}
        try:
            self._display.use_charset(known[codecs.lookup(name.strip()).name])
        except LookupError:
            raise Invalid(f"{name} is not among {', '.join(CHARSETS)}") from None
        self._display.note(f"character set {self._display.charset}")

    def _set_pacing(self, answer: str) -> None:
        if not (delays := re.fullmatch(r" *([0-9]{1,4})(?:,? +([0-9]{1,4}))? *", answer)):
            raise Invalid(f"{answer} is not one or two delays below 10000 ms, such as 5 100")
        self._outbox.pacing = Pacing(int(delays[1]), int(delays[2] or 0))
        self._display.note(f"pacing: {delays[1]} ms a byte, {delays[2] or 0} ms a line")

    def _send_secret(self, secret: str) -> None:
        keys = self._encode(f"{secret}\r")
        self._outbox.add(functools.partial(self._outbox.type_keys, keys, secret=True))

    def _set_baud(self, answer: str) -> None:
        if answer.strip().lower() == "auto":
            self._outbox.add(self._port.find_baud_rate)
        else:
            self._call("reconfigure", baud_rate=answer.strip())

    async def _reset(self) -> None:
        sequence = self._preferences.reset_sequence
        if not sequence and "reset" in (await self._port.call("device_actions"))["actions"]:
            await self._port.call("restart", action="reset")
        else:
            await self._port.call("set_dtr_rts", sequence=sequence or "esp_reset")

    def _invert(self, line: str) -> None:
        async def invert() -> None:
            await self._port.refresh()
            await self._port.call("set_dtr_rts", **{line: not self._port.connection[line]})

        self._outbox.add(invert)

    def _call(self, tool: str, **arguments: Any) -> None:
        """Prints nothing on success: the port's event is shown here, as in every terminal."""
        self._outbox.add(functools.partial(self._port.call, tool, **arguments))
