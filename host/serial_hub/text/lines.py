"""What a device's text shows: the one model that waits, searches and every view share.

A line ends at LF, or at a CR with no LF after it. Within a line, escape sequences and bells take
no room, and backspaces, cursor moves and erasures act as on a terminal.
"""

import functools
import itertools
import operator
import re
from collections.abc import Iterable

from serial_hub.text.printable import inert

_STRING = r"\x1b[\]PX^_][^\x07\x1b\r\n]*(?:\x07|\x1b\\)"
# With TERM=vt102 or linux, the sequence that resets the colours has a shift-in (0x0f) after it.
_SEQUENCE = rf"\x1b\[[0-?]*[ -/]*[@-~]\x0f?|{_STRING}|\x1b[ -/]*[0-~]"
_START_OVER = r"\x1b\[(?:[01]?G|[12]K)"
# Zephyr's shell removes its prompt by moving back over it and erasing the rest of the screen.
_BACK_AND_ERASE = r"\x1b\[\d{1,4}D\x1b\[J"
# These four are compiled on first use, because short commands import this module.
_EXTENDED_COLOUR = r"(?<!\d)[345]8;(?:5;\d*|2;\d*;\d*;\d*)"
_TOKEN = (
    rf"(?s)(?P<over>{_START_OVER})|\x1b\[(?P<colours>[0-9;:]*)m\x0f?|(?P<string>{_STRING}|\a)"
    rf"|\x1b\[(?P<count>\d{{0,4}})(?P<edit>[CDJKP])|(?P<hidden>{_SEQUENCE})|\x08|.[^\x1b\x08\a]*"
)
_UP_TO_ERASURE = rf"(?<![^\r\n])[^\r\n]*(?:{_START_OVER}|{_BACK_AND_ERASE})"
_ENDING_CRS = r"(?<=[^\r\n])\r+\n?"

_ROW = re.compile(r"[^\r\n]+")
_UNREADABLE = re.compile(r"[\x00-\x07\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f\ufffd]")
_NOT_TEXT = re.compile(r"[\x00-\x06\x10-\x1a\x1c-\x1f\ufffd]")

_ANSI = re.compile(_SEQUENCE)
ANSI_BYTES = re.compile(_SEQUENCE.encode())
MOVES_BACK = re.compile(r"\x08|\x1b\[(?:\d*D|[01]?G|[12]K)")
AFTER_BARE_CR = re.compile(r"(?<=\r)(?=[^\r\n])")

Run = tuple[str, str]
"""Some text and its style: a colour from ansi0 to ansi7, and bold."""


def shown(text: str) -> str:
    """Any number of lines as they are left on a screen, with their CRs and LFs."""
    if "\x1b" not in text and "\x08" not in text and "\a" not in text:
        return text
    if MOVES_BACK.search(text):
        # Following each cursor move is slow, and a shell may erase its prompt on every line.
        text = re.sub(_UP_TO_ERASURE, lambda start: "" if _is_erased(start[0]) else start[0], text)
        if MOVES_BACK.search(text):
            return _ROW.sub(lambda row: _edited(row[0]), text)
    text = _ANSI.sub("", text)
    return _ROW.sub(lambda row: _edited(row[0]), text) if "\a" in text else text


@functools.lru_cache(maxsize=32)
def _is_erased(start: str) -> bool:
    """Whether nothing is left of a line's start, which ends with an erasure."""
    return not runs(start, strings=False)


def after_erasure(line: str) -> str:
    """What was printed after the line's last erasure, even if some of its start is left."""
    return re.sub(_UP_TO_ERASURE, "", line)


def without_escapes(text: str) -> str:
    """Quicker than `shown`, but erased text stays. Good enough to rule a match out."""
    return _ANSI.sub("", text) if "\x1b" in text else text


def _edited(line: str) -> str:
    if is_binary(line):
        return _ANSI.sub("", line)
    if not MOVES_BACK.search(line):
        return _ANSI.sub("", line).replace("\a", "")
    return "".join(each for each, _ in runs(line, strings=False))


def runs(line: str, *, strings: bool = True) -> list[Run]:
    """One line with its colours. `strings` keeps bells and requests such as a window's title."""
    if line.isprintable():
        return [(line, "")]
    return joined(_drawn(line, strings=strings)[0])


def condensed(line: str) -> str:
    """The start of a line without what was erased or overwritten. What follows shows the same."""
    cells, column = _drawn(line, strings=False)
    text = "".join(each for each, _ in cells)
    return line if is_binary(text) else text + "\b" * (len(cells) - column)


def _drawn(line: str, *, strings: bool) -> tuple[list[Run], int]:
    """A cell for each column, and the cursor's column."""
    cells: list[Run] = []
    column, colour, weight = 0, "", ""
    lead = ""  # The strings before the first column.
    is_frame = "\b" in line and is_binary(line) and is_mostly_binary(line)
    for token in re.finditer(_TOKEN, line):
        count = int(token["count"] or 1)
        if token["over"]:
            cells, column, lead = [], 0, ""
        elif token["colours"] is not None:
            colour, weight = _restyled(colour, weight, token["colours"])
        elif (token[0] == "\b" and not is_frame) or token["edit"] == "D":
            column = max(column - count, 0)
        elif token["edit"] == "C":
            column = min(column + count, len(cells))
        elif token["edit"] == "J" and 0 < column < len(cells) and is_binary(cells[column - 1][0]):
            cells, column = [], 0  # Noise before a prompt, as after a reset, goes with the prompt.
        elif token["edit"]:
            del cells[column : column + count if token["edit"] == "P" else None]
        elif token["string"] and strings and column:  # It takes no column, so it shares one.
            cells[column - 1] = (cells[column - 1][0] + token[0], cells[column - 1][1])
        elif token["string"] and strings:
            lead += token[0]
        elif not (token["hidden"] or token["string"]):
            text, style = token[0].replace("\r", ""), f"{colour} {weight}".strip()
            cells[column : column + len(text)] = zip(text, itertools.repeat(style))
            column += len(text)
    return [(lead, ""), *cells] if lead else cells, column


def _restyled(colour: str, weight: str, codes: str) -> tuple[str, str]:
    for each in re.sub(_EXTENDED_COLOUR, "38", codes).split(";"):
        code = each.lstrip("0")
        if re.fullmatch("[39][0-7]|39|", code):
            colour = f"ansi{code[1]}" if code not in ("39", "") else ""
        if code in ("1", "22", ""):
            weight = "bold" if code == "1" else ""
    return colour, weight


def joined(cells: Iterable[Run]) -> list[Run]:
    """Make one run of neighbours that have the same style."""
    alike = itertools.groupby(cells, operator.itemgetter(1))
    return [("".join(map(operator.itemgetter(0), run)), style) for style, run in alike]


def readable(text: str) -> str:
    """For a terminal or a file: no colours, and controls but LF and tab spelt out."""
    lines = AFTER_BARE_CR.sub("\n", text).split("\n")
    plain = "\n".join("".join(each for each, _ in runs(line)) for line in lines)
    return re.sub(r"[^\n\t]+", lambda run: inert(run[0]), plain)


class CrAsNewLine:
    """For a screen: turn the CRs that end a line into one LF, without waiting for what follows."""

    def __init__(self) -> None:
        self._before = ""
        """The last character of a line that has begun, and its CR if that has come."""

    def feed(self, text: str) -> str:
        text, known = self._before + text, len(self._before)
        line = text.rpartition("\n")[2].lstrip("\r")
        self._before = line[len(line.rstrip("\r")) - 1 :][:2]
        return re.sub(_ENDING_CRS, "\n", text)[known:]


def is_binary(text: str) -> bool:
    """Whether it has any character that text does not."""
    return _NOT_TEXT.search(text) is not None


def is_mostly_binary(text: str) -> bool:
    """Unlike `is_binary`, false for text with a little noise, or with STX before each line."""
    return len(_UNREADABLE.findall(text)) > len(text) / 5


def seeks_text(literal: str) -> bool:
    """Whether to look for it in what is shown. Otherwise it can only be in the bytes."""
    return not (is_binary(literal) or any(control in literal for control in "\x1b\x08\x0f\a"))
