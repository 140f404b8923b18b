"""Find a secret's echo in what a device prints. No I/O.

Line editors wrap, colour, scroll and redraw what they echo, and the kernel prints into the middle
of it. So two searches work together: one follows the keys in order from where they were sent, and
the other looks anywhere for the secret's text, with all layout left out.
"""

import math
import re
from collections import deque
from collections.abc import Iterator

import msgspec

from serial_hub.text.lines import ANSI_BYTES

MAX_SECRET_BYTES = 64 * 1024
# This much of a longer secret is hidden wherever it stands: an editor may show only a part.
FRAGMENT_BYTES = 12
# Shorter text is too common to be taken for a secret by its look alone.
DISTINCT_BYTES = 6

# Linux and Zephyr, systemd, and ESP-IDF.
_LOG_START = rb"\[ *\d+[.:][\d.:,]+\]|\[(?:  OK  |FAILED)\]|[EWIDV] \(\d+\) "
LOG_LINE = re.compile(rb"(?:%s)[^\n]*(?:\n|\Z)" % _LOG_START)

_ESCAPE = re.compile(rb"(?P<unfinished>\x1b(?:\[[0-?]*)?\Z)|" + ANSI_BYTES.pattern)
_LAYOUT = re.compile(_ESCAPE.pattern + rb"|[\x00-\x20\x7f]")
# At the right margin, readline may print a character, return, and print it again.
_REPRINTED = rb"(?P<twice>[!-~]|[\xc2-\xf4][\x80-\xbf]+)(?=\r(?P=twice))"
_INTERRUPTION = re.compile(
    b"|".join([LOG_LINE.pattern, rb"\[[ \d.:,]*\Z", _LAYOUT.pattern, _REPRINTED])
)
_REDRAW = re.compile(rb"(?:\r<?|\x08|\x1b\[\d*[A-DGK])\Z")
_BINARY = re.compile(rb"[\x00-\x07\x0b\x0c\x0e-\x14\x16-\x1f]")
_LINE_FEED, _ESC = 0x0A, 0x1B

Span = tuple[int, int]


class Findings(msgspec.Struct):
    """In stream offsets."""

    echoes: list[Span] = []
    begun: list[Span] = []
    """What may be the start of an echo, depending on the bytes to come."""


class View:
    """Received bytes without what `skipped` matches, each with its stream offset."""

    def __init__(self, data: bytes, base: int, skipped: re.Pattern[bytes]) -> None:
        self.offsets: list[int] = []
        parts, position = [], 0
        for start, end in [*(each.span() for each in skipped.finditer(data)), (len(data), 0)]:
            parts.append(data[position:start])
            self.offsets += range(base + position, base + start)
            position = end
        self.text = b"".join(parts)
        self._data, self._base = data, base

    def spans(self, start: int, end: int) -> Iterator[Span]:
        """The bytes of text[start:end], and the spaces and reprinted characters among them."""
        first = last = self.offsets[start]
        for offset in self.offsets[start + 1 : end]:
            if offset > last + 1:
                between = self._data[last + 1 - self._base : offset - self._base]
                if between.strip(b" \t"):
                    is_reprint = between[0] > 0x20 and between.endswith(b"\r")
                    yield first, offset - 1 if is_reprint else last + 1
                    first = offset
            last = offset
        yield first, last + 1

    def follows_redraw(self, index: int) -> bool:
        at = self.offsets[index] - self._base
        return bool(_REDRAW.search(self._data, max(at - 8, 0), at))


def views_of(data: bytes, base: int) -> list[View]:
    """A log line may interrupt an echo, but it may also quote the secret."""
    whole, uninterrupted = View(data, base, _LAYOUT), View(data, base, _INTERRUPTION)
    return [whole] if whole.text == uninterrupted.text else [whole, uninterrupted]


class Secret:
    """One secret write, or one line that answers a prompt, and the search for its echo."""

    def __init__(self, sender: object) -> None:
        self.sender = sender
        self.until = math.inf
        """No echo is captured after this time on the monotonic clock."""
        self.is_echoed = False
        self._keys: deque[tuple[int, int]] = deque()
        """Those not echoed yet, each with the offset before which its echo cannot lie."""
        self._position = 0
        self._is_in_other_line = False
        self._is_entered = False
        self._binary = b""
        self._lines: list[bytes] = []
        self._fragments: dict[int, set[bytes]] = {}
        self._starts: set[bytes] = set()

    def add_keys(self, keys: bytes, offset: int, *, is_entered: bool) -> None:
        if keys != self._binary:
            self._keys.extend((key, offset) for key in keys if key >= 0x20 and key != 0x7F)
        self._is_entered, self._is_in_other_line = is_entered, False
        self.until, self.is_echoed = math.inf, False

    def seek_anywhere(self, data: bytes, min_bytes: int) -> None:
        if _BINARY.search(data) and len(data) >= min_bytes:
            self._binary, min_bytes = data, DISTINCT_BYTES
        lines = {_LAYOUT.sub(b"", line) for line in data.splitlines() + edited(data).splitlines()}
        self._lines = [line for line in lines if len(line) >= min_bytes]
        self._fragments, self._starts = {}, set()
        for line in self._lines:
            size = min(len(line), FRAGMENT_BYTES)
            fragments = self._fragments.setdefault(size, set())
            fragments.update(line[at : at + size] for at in range(len(line) - size + 1))
            self._starts.update(line[:count] for count in range(1, size))

    def search(self, data: bytes, base: int, views: list[View], found: Findings) -> None:
        """`data` starts at offset `base`, and may repeat the end of the last call's."""
        self._follow_keys(data, base, found)
        if self._binary:
            self._find_binary(data, base, found)
        for view in views:
            self._find_text(view, found)

    def _follow_keys(self, data: bytes, base: int, found: Findings) -> None:
        keys = self._keys
        run: list[int] = []

        at = max(self._position - base, 0)
        while keys and (at := max(at, keys[len(run)][1] - base)) < len(data):
            byte = data[at]
            if self._is_in_other_line:
                self._is_in_other_line = byte != _LINE_FEED
            elif byte == keys[len(run)][0]:
                run.append(base + at)
                if len(run) == len(keys):
                    self._accept(run, found)
                    self.is_echoed = True
            elif byte == _ESC and (escape := _ESCAPE.match(data, at)):
                if escape["unfinished"]:
                    break
                at = escape.end() - 1
            elif byte < 0x20:
                self._accept(run, found)
                if byte == _LINE_FEED and self._is_entered:
                    keys.clear()  # Enter's echo: the device has left the others out.
                    self.is_echoed = True
            elif byte != 0x20:
                # "Login incorrect" is no echo of a password that starts with L.
                if len(run) >= DISTINCT_BYTES or LOG_LINE.match(data, at) or byte == ord("["):
                    self._accept(run, found)
                run.clear()
                self._is_in_other_line = True
            at += 1
        self._position = run[0] if run else base + min(at, len(data))
        if run:
            found.begun.append((run[0], run[-1] + 1))

    def _accept(self, run: list[int], found: Findings) -> None:
        """The bytes at these offsets are the echo of the next keys."""
        for offset in run:
            self._keys.popleft()
            found.echoes.append((offset, offset + 1))
        run.clear()

    def _find_text(self, view: View, found: Findings) -> None:
        text, matched_to = view.text, 0
        for size, fragments in self._fragments.items():
            runs: list[list[int]] = []
            for at in range(len(text) - size + 1):
                if text[at : at + size] in fragments:
                    if runs and at < runs[-1][1]:
                        runs[-1][1] = at + size
                    else:
                        runs.append([at, at + size])
            for start, end in runs:
                found.echoes += view.spans(start, end)
                matched_to = max(matched_to, end)
                self.is_echoed |= any(text.endswith(e[-size:], start, end) for e in self._lines)
        for at in range(max(len(text) - FRAGMENT_BYTES + 1, matched_to), len(text)):
            rest = text[at:]
            if rest in self._starts or (
                view.follows_redraw(at)
                and any(len(line) > FRAGMENT_BYTES and rest in line for line in self._lines)
            ):
                found.begun.append((view.offsets[at], view.offsets[-1] + 1))
                break

    def _find_binary(self, data: bytes, base: int, found: Findings) -> None:
        secret, end = self._binary, 0
        while (at := data.find(secret, end)) >= 0:
            end, self.is_echoed = at + len(secret), True
            found.echoes.append((base + at, base + end))
        at = data.find(secret[0], max(len(data) - len(secret) + 1, end))
        while at >= 0 and not secret.startswith(memoryview(data)[at:]):
            at = data.find(secret[0], at + 1)
        if at >= 0:
            found.begun.append((base + at, base + len(data)))


def has_log_line(output: bytes) -> bool:
    # Every key asks, and the pattern is slow to fail.
    return (ord("[") in output or ord("(") in output) and bool(LOG_LINE.search(output))


def edited(keys: bytes) -> bytes:
    """What is left of `keys` after Backspace and Ctrl-U."""
    line = bytearray()
    for key in keys:
        if key in b"\x08\x7f":
            while line and 0x80 <= line.pop() < 0xC0:  # All the bytes of a UTF-8 character.
                pass
        elif key == 0x15:
            line.clear()
        else:
            line.append(key)
    return bytes(line)
