"""Turn stored entries into the lines of text/lines.py. No I/O.

An entry ends at LF, a pause, a write or a size limit. So one entry may hold several lines, and one
line may take several entries. A `Line` is a list of such parts. `joined` gives the lines, and
`whole` makes one entry of each.
"""

import bisect
import re
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec.structs import replace

from serial_hub.logs.lines import CUTS, MAX_LINE_BYTES
from serial_hub.logs.records import MARKS, Entry
from serial_hub.text.lines import (
    AFTER_BARE_CR,
    MOVES_BACK,
    is_binary,
    is_mostly_binary,
    readable,
    shown,
)
from serial_hub.text.printable import inert

MAX_TYPING_PAUSE_MS = 10_000
MAX_PARTS = 8192

_AFTER_BARE_CR = re.compile(AFTER_BARE_CR.pattern.encode())
_KEY = re.compile(r"[^\x00-\x07\x0e-\x1f\ufffd]|\x1b[ -~]{1,5}")

Line = list[Entry]
Across = Literal["pauses", "keys", "anything"]
"""What may come between the parts of a line: only pauses, also typed keys, or any write or event.

Except with "anything", binary data is neither split nor joined.
"""


class Joiner:
    def __init__(self, across: Across, max_bytes: int = MAX_LINE_BYTES) -> None:
        self._across = across
        self._max_bytes = max_bytes
        self.received: Line = []
        self.typed: Line = []

    def add(self, entry: Entry) -> Iterator[Line]:
        """For each of its parts, the line that has just got it."""
        if entry.dir == "rx":
            for part in self._split(entry):
                if not (self.received and self._goes_on(part)):
                    part = self._begin(part)
                self.received.append(part)
                yield self.received
            return
        is_typed = self._across == "keys" and is_key(entry)
        if is_typed and self.typed and self._is_typed_on(entry):
            self.typed.append(entry)
        else:
            self.typed = [entry] if is_typed else []
        if not (is_typed or self._across == "anything"):
            self.received = []
        yield self.typed or [entry]

    def begun_by(self, entry: Entry) -> list[Line]:
        """Add an entry, and give the lines that start in it."""
        if not (self.received or entry.cut) and entry.dir == "rx" and "\r" not in entry.line:
            return [[entry]]
        begun = [line for line in self.add(entry) if len(line) == 1]
        if entry.dir == "rx" and not is_unfinished(entry):
            self.received = []
        if self.typed and has_ended(self.typed[-1]):
            self.typed = []
        return begun

    def may_add_to(self, line: Line) -> bool:
        return line is self.received or line is self.typed

    def end(self, line: Line) -> None:
        self.received = [] if line is self.received else self.received
        self.typed = [] if line is self.typed else self.typed

    def _split(self, entry: Entry) -> Iterator[Entry]:
        if "\r" not in entry.line or (self._across != "anything" and is_mostly_binary(entry.line)):
            yield entry
            return
        chunks, offset = _AFTER_BARE_CR.split(bytes.fromhex(entry.hex)), entry.offset
        texts = iter(AFTER_BARE_CR.split(entry.line))
        for data in chunks:
            is_last = offset + len(data) == entry.end
            cut = CUTS[
                offset > entry.offset or continues(entry), is_unfinished(entry) or not is_last
            ]
            text = next(texts, "").rstrip("\r")
            yield replace(entry, offset=offset, line=text, hex=data.hex(), bytes=len(data), cut=cut)
            offset += len(data)

    def _begin(self, part: Entry) -> Entry:
        follows_cr = self.received and self.received[-1].hex.endswith("0d")
        self.received = []
        return replace(part, cut=CUTS[False, is_unfinished(part)]) if follows_cr else part

    def _goes_on(self, part: Entry) -> bool:
        last = self.received[-1]
        if not continues(part) or (last.conn, last.end) != (part.conn, part.offset):
            return False
        # Only listings need this limit. A search splits overlong lines itself, block by block.
        if self._across == "keys" and part.end - self.received[0].offset > self._max_bytes:
            return False
        # Text may start with one stray byte, or with STX.
        if self._across != "anything" and is_binary((last.line[1:] or last.line) + part.line):
            return False
        # A CR ends only a line that shows something, and more CRs and an LF are the same ending.
        return (
            not last.hex.endswith("0d")
            or (part.hex.endswith(("0a", "0d")) and not shown(part.line))
            or not shown("".join(each.line for each in self.received))
        )

    def _is_typed_on(self, key: Entry) -> bool:
        last = self.typed[-1]
        is_soon = key.ts - last.ts < MAX_TYPING_PAUSE_MS and len(self.typed) < MAX_PARTS
        return is_soon and (last.conn, last.by) == (key.conn, key.by) and not has_ended(last)


def joined(entries: Iterable[Entry], across: Across) -> Iterator[Line]:
    """The lines, in the order in which they begin. No port breaks another port's line."""
    joiners, begun = defaultdict[str, Joiner](lambda: Joiner(across)), deque[Line]()
    for entry in entries:
        begun.extend(joiners[entry.conn].begun_by(entry))
        # A prompt may never end, and must not hold up the other ports' lines for good.
        if len(begun) > MAX_PARTS:
            joiners[begun[0][0].conn].end(begun[0])
        while begun and not joiners[begun[0][0].conn].may_add_to(begun[0]):
            yield begun.popleft()
    yield from begun


def whole(line: Line) -> Entry:
    """With the `seq` of its last part, so that asking from the next `seq` repeats nothing."""
    first, last = line[0], line[-1]
    if first is last and not first.cut:
        return first
    texts = [part.line for part in line]
    return replace(
        line[_first_visible(texts)],  # For its time, which must not be that of an erased prompt.
        seq=last.seq,
        offset=first.offset,
        line="".join(texts),
        hex="".join(part.hex for part in line),
        bytes=sum(part.bytes for part in line),
        cut=CUTS[continues(first), is_unfinished(last) and not has_ended(last)],
        redacted=any(part.redacted for part in line),
    )


def _first_visible(parts: list[str]) -> int:
    """The last part from which the line looks the same as it does whole."""
    if not MOVES_BACK.search(text := "".join(parts)):
        return next((index for index, part in enumerate(parts) if shown(part)), 0)
    seen = shown(text)
    later = range(1, len(parts))
    return bisect.bisect_left(later, True, key=lambda index: shown("".join(parts[index:])) != seen)


def text_of(entry: Entry) -> str:
    """In the character set that its port had, with its line ending."""
    tail = bytes.fromhex(entry.hex[-32:])
    return entry.line + tail[len(tail.rstrip(b"\r\n")) :].decode()


def as_row(entry: Entry) -> str:
    """Its direction, its author and its text, for a listing."""
    by = f"{inert(entry.by)}: " if entry.by else ""
    # The line endings in a write or in binary data must not pass for new rows.
    text = readable(entry.line).replace("\n", r"\r") if entry.dir == "rx" else inert(entry.line)
    return f"{MARKS[entry.dir]} {by}{text}"


def is_key(entry: Entry) -> bool:
    return entry.dir == "tx" and _KEY.fullmatch(text_of(entry)) is not None


def has_ended(entry: Entry) -> bool:
    return entry.hex.endswith(("0a", "0d"))


def continues(entry: Entry) -> bool:
    return entry.cut in ("before", "both")


def is_unfinished(entry: Entry) -> bool:
    return entry.cut in ("after", "both")
