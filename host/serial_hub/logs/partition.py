"""Read a plain JSONL partition, a block at a time. Everything here blocks."""

import functools
import itertools
import os
import re
from collections.abc import Iterator
from typing import BinaryIO

import msgspec
import stringzilla

from serial_hub.logs.blocks import Decoded, Key, Wanted
from serial_hub.logs.prefilter import has_any
from serial_hub.logs.records import Entry
from serial_hub.text.lines import shown

BLOCK_BYTES = 64 * 1024
_BLOCKS_PER_SCAN = 32
_USUAL_LINE_BYTES = 4096
# How the keys `cut` and `event` both end, so that one pass rules out both.
_CUT_OR_EVENT = b't":"'
_HARMLESS_ESCAPES = (rb'"line":"\u001b[', rb'\u001b[0m","hex"', rb"\"", rb"\t")
_OPENS_AND_CLOSES = rb'"line":"\u001b[0m","hex"'
_COLOURS = rb"(?:\\u001b\[[0-9;:]*m)++"
# The end of a move to the left, with and without an erasure after it.
_BACK_AND_ERASE = rb"D\u001b[J"
_OVERWRITES = rb"D(?<=[0-9\[]D)(?!\\u001b\[J)"

_decoder = msgspec.json.Decoder(Entry)


class Partition:
    """A block is the whole lines that start in one stretch of `BLOCK_BYTES`."""

    def __init__(self, file: BinaryIO, name: str, size: int) -> None:
        self.name = name
        self._file = file
        self._size = size

    def __len__(self) -> int:
        return -(-self._size // BLOCK_BYTES)

    def start(self, index: int, key: Key) -> int | None:
        entry = None
        if self._seek_block(index):
            entry = decode_line(self._file.readline())
        entries = [entry] if entry else decode_lines(self._read(index)).entries
        return getattr(entries[0], key) if entries else None

    def last_seq(self) -> int | None:
        self._file.seek(start := max(self._size - _USUAL_LINE_BYTES, 0))
        tail = self._file.read(self._size - start)
        entry = decode_line(tail[tail.rfind(b"\n", 0, -1) + 1 : tail.rfind(b"\n") + 1])
        if entry:
            return entry.seq
        blocks = (decode_lines(self._read(index)).entries for index in reversed(range(len(self))))
        return next((entries[-1].seq for entries in blocks if entries), None)

    def select(self, indexes: range, wanted: Wanted) -> Iterator[int]:
        texts = [msgspec.json.encode(text)[1:-1] for text in wanted.texts]
        events = [b'"event":' + msgspec.json.encode(kind) for kind in wanted.events]
        if not (indexes and (texts or events)):
            yield from indexes
            return
        stat = os.fstat(self._file.fileno())
        ordinary = _ordinary_blocks(
            self.name, self._size, stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns
        )

        def may_hold(blocks: range) -> bool:
            is_ordinary = ordinary.issuperset(blocks)
            if events and is_ordinary:
                return False
            raw = self._read(min(blocks), len(blocks))
            if not is_ordinary and (is_ordinary := not stringzilla.contains(raw, _CUT_OR_EVENT)):
                ordinary.update(blocks)
            if events and not has_any(raw, events):
                return False
            if not texts or (not is_ordinary and stringzilla.contains(raw, b'"cut":')):
                return True
            if len(texts) > 1 and _shows_as_stored(raw):  # Quicker than asking it for each text.
                return has_any(raw, texts)
            return any(_may_show(raw, text) for text in texts)

        for at in range(0, len(indexes), _BLOCKS_PER_SCAN):
            if may_hold(blocks := indexes[at : at + _BLOCKS_PER_SCAN]):
                yield from (index for index in blocks if may_hold(range(index, index + 1)))

    def decode(self, index: int, source: str) -> Decoded:
        decoded = decode_lines(self._read(index))
        if decoded.entries and decoded.entries[0].conn != source:  # The folder has been renamed.
            for entry in decoded.entries:
                entry.conn = source
        return decoded

    def _seek_block(self, index: int, count: int = 1) -> int:
        """Go to the first line of those blocks, and say how many bytes of them are left."""
        start = index * BLOCK_BYTES
        end = min(start + count * BLOCK_BYTES, self._size)
        self._file.seek(max(start - 1, 0))
        if start and not self._file.readline(end - start).endswith(b"\n"):
            return 0
        return end - self._file.tell()

    def _read(self, index: int, count: int = 1) -> bytes:
        size = self._seek_block(index, count)
        if not size:
            return b""
        # Finding the end first spares a copy of all that comes before it.
        start = self._file.tell()
        self._file.seek(start + size - 1)
        size += len(self._file.readline()) - 1
        self._file.seek(start)
        raw = self._file.read(size)
        return raw[: raw.rfind(b"\n") + 1]


@functools.lru_cache(maxsize=256)
def _ordinary_blocks(*identity: object) -> set[int]:
    """Where scans note a file's blocks that have no event and no cut line.

    That spares the next search one of its passes, and a check for gaps all its reading.
    """
    return set()


def _shows_as_stored(raw: bytes) -> bool:
    """Whether the only controls are escape sequences at the edges of lines, as in ESP-IDF's log."""
    if not (escapes := stringzilla.count(raw, b"\\")):
        return True
    escapes += stringzilla.count(raw, _OPENS_AND_CLOSES)
    counts = itertools.accumulate(stringzilla.count(raw, each) for each in _HARMLESS_ESCAPES)
    return escapes in counts


def _may_show(raw: bytes, text: bytes) -> bool:
    """False only if no line of these whole entries shows the text."""
    if b"\\" not in raw:
        return bool(stringzilla.contains(raw, text))
    if b"\\" in text or stringzilla.contains(raw, rb"\b"):
        return stringzilla.contains(raw, text) or not _shows_as_stored(raw)
    # An escape sequence would have to divide any part of the text that is not there as it stands.
    parts = (text[at : at + size] for size in (1, 2, 4) for at in range(min(len(text), 32)))
    absent = (
        each for each in itertools.chain(parts, [text]) if not stringzilla.contains(raw, each)
    )
    if (part := next(absent, None)) is None or _may_erase_part_of_a_line(raw):
        return True
    suspects = [_OVERWRITES] if b"D" in raw else []
    for size in range(1, len(part)):
        escapes = stringzilla.count(raw, part[:size] + b"\\")
        if not escapes or escapes == stringzilla.count(raw, part[:size] + rb'\u001b[0m"'):
            continue  # None, or only where a line ends.
        head, following = re.escape(part[:size]), re.escape(part[size : size + 1])
        suspects.append(rb"%s(?:%s[%s\\]|(?!%s)\\u)" % (head, _COLOURS, following, _COLOURS))
    if not suspects or _shows_as_stored(raw):
        return False
    return any(re.search(each, raw) for each in suspects)


def _may_erase_part_of_a_line(raw: bytes) -> bool:
    """False if every erasure removes the same whole prompt, as Zephyr's does before a log line."""
    if b"J" not in raw or (first := stringzilla.find(raw, _BACK_AND_ERASE)) < 0:
        return False
    prompt = raw[raw.rfind(b'"line":"', 0, first) : first + len(_BACK_AND_ERASE)]
    if stringzilla.count(raw, prompt) != stringzilla.count(raw, _BACK_AND_ERASE):
        return True
    try:
        return bool(shown(msgspec.json.decode(b'{%s"}' % prompt)["line"]))
    except (msgspec.DecodeError, UnicodeDecodeError):
        return True


def decode_lines(raw: bytes) -> Decoded:
    try:
        return Decoded(_decoder.decode_lines(raw))
    except (msgspec.DecodeError, UnicodeDecodeError):
        lines = [decode_line(line) for line in raw.splitlines() if line.strip()]
        entries = [entry for entry in lines if entry]
        return Decoded(entries, len(lines) - len(entries))


def decode_line(line: bytes) -> Entry | None:
    try:
        return _decoder.decode(line)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
