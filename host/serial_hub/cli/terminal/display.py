"""Draw a port's bytes, and put dim lines about everything else among them."""

import asyncio
import codecs
import re
import shutil
from datetime import datetime
from typing import NamedTuple, TextIO

from rich.cells import cell_len

from serial_hub.cli.console import inert
from serial_hub.cli.terminal.escapes import EscapeFilter
from serial_hub.cli.terminal.queries import Queries
from serial_hub.errors import TimedOut
from serial_hub.pieces import now_ms
from serial_hub.text.filters import Filter, Highlight
from serial_hub.text.lines import CrAsNewLine, readable
from serial_hub.text.queries import is_answer
from serial_hub.text.sieve import Sieve

HEX_ROW_BYTES = 16
HEX_ROW_PAUSE_MS = 100
MAX_KEY_BYTES = 4  # A write this short is taken for one key.
MAX_SHOWN_WRITE_BYTES = 160
TYPING_PAUSE_S = 2.0
MAX_HELD_LINES = 100
# A full-screen program may send a line feed in the middle of drawing.
REDRAW_S = 0.3

_PLAIN, _DIM, _ERASE_LINE = "\x1b[0m", "\x1b[0;2m", "\r\x1b[K"
_STYLE = re.compile(r"\x1b\[([0-9;:]*)m")
_WITHIN_LINE = re.compile(r"\x1b\[[0-9;:]*[mKCDGP@]|\x1b\[0?J|\x1b\[\?(?:25|2004)[hl]|[\a\b\r]")
_LEAVES_SCREEN = re.compile(r"\x1b\[\?(?:47|1047|1049)l")
# A VT100 has no other screen. There a program shows itself by placing the cursor, and has ended
# once text starts a new line or the screen is cleared.
_PLACES_CURSOR = re.compile(r"\x1b\[[0-9;]*[Hf]")
_BACK_TO_LINES = re.compile(
    r"\n(?:\r|\x1b\[[0-9;?]*[mKJhl]|\x1b[=>]|\x1b\(B)*[^\0-\x1f]"
    f"|{_LEAVES_SCREEN.pattern}"
    r"|\x1b\[H\x1b\[2?J|\x1b\[2J\x1b\[(?:1;1)?H"
)
_MAX_STYLES = 8
_MAX_LINE_CHARACTERS = 4096
# Stands for a line that has begun but cannot be drawn again. Terminals ignore it.
_TOO_LONG = "\0"


class InputLine(NamedTuple):
    """What the user is editing on the last row."""

    prompt: str | None
    """None stands for the device's unfinished line."""
    before: str = ""
    after: str = ""

    @classmethod
    def of(cls, prompt: str | None, before: str, after: str, is_secret: bool) -> "InputLine":
        hide = (lambda text: "*" * len(text)) if is_secret else inert
        return cls(prompt, hide(before), hide(after))


class Display:
    """Text is drawn as it comes, unless an input line or a filter occupies the last row. Then
    only whole lines are drawn, above that row.
    """

    def __init__(
        self, out: TextIO, sieve: Sieve, *, timestamps: bool, as_hex: bool, bare_lf: bool
    ) -> None:
        self.timestamps = timestamps
        self.as_hex = as_hex
        self.escapes = EscapeFilter()
        self.sieve = sieve
        self.cr_as_new_line: CrAsNewLine | None = None
        self.queries: Queries | None = None
        """Set if the device's queries are for the terminal to answer."""
        self._out = out
        self._bare_lf = bare_lf
        self._line = ""
        """What has been drawn since the last line feed, to draw again below a note."""
        self._styles: list[str] = []
        """The device's colours at the start of that line."""
        self._is_line_begun = False
        self._row = bytearray()
        self._row_start = ""
        self._last_ts = 0
        self._input: InputLine | None = None
        self._keys_of_others: dict[str, tuple[bytes, asyncio.TimerHandle]] = {}
        self._places_cursor = False
        self._held: list[str] = []
        """Dim lines that wait for a full-screen program to end."""
        self._release: asyncio.TimerHandle | None = None
        self.use_charset("utf-8")

    @property
    def unfinished_line(self) -> str:
        """As it shows, with no colours."""
        return readable(self._line + self.sieve.unfinished).rpartition("\n")[2]

    @property
    def _owns_last_row(self) -> bool:
        return self._input is not None or (self.sieve.is_on and not self.as_hex)

    @property
    def _is_full_screen(self) -> bool:
        is_as_sent = not (self.as_hex or self._owns_last_row)
        return is_as_sent and (self.escapes.is_on_other_screen or self._places_cursor)

    def use_charset(self, charset: str) -> None:
        self._decoder = codecs.getincrementaldecoder(charset)("replace")
        self.charset = charset

    def toggle_hex(self) -> None:
        self.interrupt()
        self.as_hex = not self.as_hex

    def sift(self, only: Filter, highlight: Highlight) -> None:
        """From the next line on."""
        self.interrupt()
        self.sieve = Sieve(only, highlight)

    def received(self, data: bytes, offset: int, ts: int, *, is_old: bool = False) -> None:
        if self.as_hex:
            self._draw_hex(data, offset, ts)
            return
        queries = None if is_old or self._owns_last_row else self.queries
        self.escapes.passes_cursor_queries = queries is not None
        if queries:
            queries.passed_on(data, offset)
        text = self.escapes.feed(self._decoder.decode(data))
        self._sift_text(self.cr_as_new_line.feed(text) if self.cr_as_new_line else text, ts)
        if self._held and not self._release:
            self._release = asyncio.get_running_loop().call_later(REDRAW_S, self._show_held)

    def echo(self, keys: str) -> None:
        if self.as_hex:
            self.note(f"you sent: {keys.encode(self.charset).hex(' ')}")
        else:
            shown = re.sub(r"[\b\x7f]", "\b \b", keys.replace("\r", "\n"))
            self._sift_text(EscapeFilter().feed(shown), now_ms())

    def written(self, by: str, data: bytes, ts: int) -> None:
        """Someone else's write. Keys are gathered, so that a typed line takes one line here."""
        if is_answer(data):
            return
        earlier, timer = self._keys_of_others.pop(by, (b"", None))
        if timer:
            timer.cancel()
        is_key = 0 < len(data) <= MAX_KEY_BYTES and not data.endswith((b"\r", b"\n"))
        data = earlier + data
        if is_key and len(data) < MAX_SHOWN_WRITE_BYTES:
            timer = asyncio.get_running_loop().call_later(TYPING_PAUSE_S, self.written, by, b"", ts)
            self._keys_of_others[by] = data, timer
            return
        head = data[:MAX_SHOWN_WRITE_BYTES]
        text = head.hex(" ") if self.as_hex else head.decode(self.charset, "backslashreplace")
        rest = f"... ({len(data)} bytes)" if len(head) < len(data) else ""
        self.note(f"{by} sent: {text}{rest}", ts, can_wait=True)

    def note(self, text: str, ts: int | None = None, *, can_wait: bool = False) -> None:
        """One that `can_wait` is not drawn into the screen of a program such as vim."""
        line = f"{self._stamp(ts or now_ms())}[{text}]"
        if not (can_wait and self._is_full_screen):
            self.lines([line])
            return
        self._held.append(line)
        if len(self._held) > MAX_HELD_LINES:
            self._held[:2] = ["[for what came before these, see 'serial-hub log']"]

    def lines(self, texts: list[str]) -> None:
        """Dim lines above the device's unfinished one, which is often its prompt."""
        texts, self._held = [*self._held, *texts], []
        dimmed = "".join(f"{_DIM}{inert(text)}{_PLAIN}\r\n" for text in texts)
        self._out.write(self._lift_line() + dimmed + self._lower_line())
        self.flush()

    def edit(self, line: InputLine | None) -> None:
        """Keep that on the last row, until it is set to None."""
        lifted = self._lift_line()
        self._input = line
        self._out.write(lifted + self._lower_line())
        self.flush()

    def interrupt(self) -> None:
        """What comes next does not continue what came before."""
        self._decoder.reset()
        self.escapes.restart()
        self._row.clear()
        if self.sieve.unfinished:
            self._sift_text("\n", now_ms())
        if self._is_line_begun:
            self._draw("\r\n")

    def clear(self) -> None:
        if self._is_full_screen:
            self._line, self._is_line_begun = "", False
        self._styles, self._places_cursor = [], False
        self._out.write(f"{self.escapes.undo()}\x1b[H\x1b[2J{self._lower_line()}")
        self._show_held()
        self.flush()

    def close(self) -> None:
        self.edit(None)
        self.interrupt()
        self._out.write(self.escapes.undo())
        self._show_held()
        self.flush()

    def flush(self) -> None:
        self._out.flush()

    def _show_held(self) -> None:
        self._release = None
        if self._held and not self._is_full_screen:
            self.lines([])

    def _sift_text(self, text: str, ts: int) -> None:
        if not self.sieve.is_on:
            self._draw_text(text, ts)
            return
        for line, began in self.sieve.lines(text, ts):
            try:
                sifted = self.sieve.sift(line)
            except TimedOut as error:
                self.sieve.filter, self.sieve.highlight, sifted = Filter(""), Highlight(""), line
                self.note(f"the filter and the highlights are off: {error}")
            if sifted is not None:
                self._draw_text(f"{sifted}\r\n", began)
        self._out.write(_ERASE_LINE + self._lower_line())
        if not self.sieve.is_on:
            rest, self.sieve.unfinished = self.sieve.unfinished, ""
            self._draw_text(rest, ts)

    def _draw_text(self, text: str, ts: int) -> None:
        # A program that takes the whole screen moves down with LF.
        line_feed = "\n" if self._bare_lf or self.escapes.is_on_other_screen else "\r\n"
        if self.timestamps:
            for part in re.findall(r"[^\n]*\n|[^\n]+", text):
                if not self._is_line_begun and _WITHIN_LINE.sub("", part):
                    style = "".join(_styles_after(self._styles, self._line))
                    returns = "\r" if part.startswith("\r") else ""
                    part = f"{returns}{_DIM}{self._stamp(ts)}{_PLAIN}{style}" + part.lstrip("\r")
                self._draw(part.replace("\n", line_feed))
        else:
            self._draw(text.replace("\n", line_feed))

    def _draw_hex(self, data: bytes, offset: int, ts: int) -> None:
        if self.timestamps and ts - self._last_ts >= HEX_ROW_PAUSE_MS:
            self.interrupt()
        self._last_ts = ts
        position = 0
        while position < len(data):
            if not self._row:
                self._row_start = f"{_DIM}{self._stamp(ts)}{offset + position:08x}{_PLAIN}"
            part = data[position : position + HEX_ROW_BYTES - len(self._row)]
            self._row += part
            position += len(part)
            text = re.sub(rb"[^ -~]", b".", self._row).decode()
            self._line = ""
            self._draw(f"\r{self._row_start}  {self._row.hex(' '):{3 * HEX_ROW_BYTES}} {text}")
            if len(self._row) == HEX_ROW_BYTES:
                self.interrupt()

    def _draw(self, text: str) -> None:
        *earlier, latest = _BACK_TO_LINES.split(f"\n{self._line}{text}")
        is_still_placed = self._places_cursor and not earlier
        self._places_cursor = is_still_placed or bool(_PLACES_CURSOR.search(latest))
        finished, line_feed, rest = (self._line + text).rpartition("\n")
        above = f"{''.join(self._styles)}{finished}\r\n" if line_feed else ""
        self._styles = _styles_after(self._styles, finished)
        rest = _LEAVES_SCREEN.split(rest)[-1]
        self._line = rest if len(rest) <= _MAX_LINE_CHARACTERS else _TOO_LONG
        self._is_line_begun = bool(_WITHIN_LINE.sub("", self._line))
        self._out.write(_ERASE_LINE + above + self._lower_line() if self._owns_last_row else text)

    def _lift_line(self) -> str:
        """Clear the last line if it can be drawn again, and otherwise leave it behind."""
        plain = _WITHIN_LINE.sub("", self._line)
        fits = plain.isprintable() and len(plain) < shutil.get_terminal_size().columns
        if fits or self._owns_last_row:
            return _PLAIN + _ERASE_LINE
        self._styles, self._line = _styles_after(self._styles, self._line), ""
        self._is_line_begun = False
        return "\r\n"

    def _lower_line(self) -> str:
        if not self._owns_last_row:
            return "".join(self._styles) + self._line.replace("\a", "")
        prompt, before, after = self._input or InputLine(None)
        before = inert(self.unfinished_line if prompt is None else prompt) + before
        # One row, scrolled so that the cursor is in it.
        room = shutil.get_terminal_size().columns - 1
        before = _fitting(before[::-1], room - min(cell_len(after), room // 4))[::-1]
        after = _fitting(after, room - cell_len(before))
        return _PLAIN + before + after + "\b" * cell_len(after)

    def _stamp(self, ts: int) -> str:
        if not self.timestamps:
            return ""
        return f"{datetime.fromtimestamp(ts / 1000).time().isoformat('milliseconds')} "


def _fitting(text: str, columns: int) -> str:
    text = text[:columns]
    while cell_len(text) > columns:
        text = text[:-1]
    return text


def _styles_after(styles: list[str], text: str) -> list[str]:
    for style in _STYLE.finditer(text):
        is_reset = not style[1].partition(";")[0].strip("0")
        styles = [style[0]] if is_reset else [*styles[-_MAX_STYLES:], style[0]]
    return styles
