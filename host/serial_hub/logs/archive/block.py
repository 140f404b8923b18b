"""Pack a run of entries into one block, and rebuild exactly those entries from it. No I/O.

A block stores the entries' bytes once, as its text, and their other fields as columns. `hex` and
`line` are derived from the text again.
"""

import binascii
import codecs
import enum
import operator
import re
import struct
import sys
import threading
import zlib
from collections.abc import Iterable, Sequence
from itertools import accumulate, compress, count, repeat
from typing import Any, NamedTuple, Self

import msgspec
import stringzilla

from serial_hub.files.storage import NewerFormatError
from serial_hub.logs.records import Entry, WholeLines

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FORMAT = 1
MAGIC = b"\xf5SHA"
_HEAD = struct.Struct("<4sHHqqqqqIIII")
_CRC = struct.Struct("<I")
HEAD_BYTES = _HEAD.size + _CRC.size
# On log text, the default level of 3 takes longer and is no smaller. The same goes for the large
# hash table and the short matches that zstd would choose for a small block.
_ZSTD_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.hash_log: 12,
    zstd.CompressionParameter.min_match: 6,
}
_COMMON_CHARSETS = ("utf-8", "latin-1")

_FIELDS = Entry.__struct_fields__
_DEFAULTS = dict(zip(reversed(_FIELDS), reversed(Entry.__struct_defaults__), strict=False))
_UNPRINTABLE = bytes({*range(0x20), *range(0x7F, 0x100)} - set(b"\t\n\r\x1b"))
_ESC = 0x1B
_INNER_RETURN = re.compile(rb"\r[^\r\n]")
_INNER_ESCAPE = re.compile(rb"\x1b(?!\[[0-9;]*m\r*\n)(?:(?<=[^\n]\x1b)|(?!\[[0-9;]*m))")

Columns = dict[str, list[Any]]


class Flag(enum.IntEnum):
    EVENTS = 1
    WRITES = 2
    LITERAL = 4
    """The text is printable ASCII, with colour codes at the edges of lines only."""
    PARTIAL = 8
    """The text alone does not give every line, so a search has to rebuild the entries."""


class DamagedBlockError(Exception):
    pass


class Head(NamedTuple):
    """What can be known of a block without unpacking it."""

    flags: int
    first_seq: int
    last_seq: int
    first_offset: int
    min_ts: int
    max_ts: int
    damaged_lines: int
    """In the partition, before it was packed."""
    text_bytes: int
    columns_bytes: int
    body_crc: int

    @property
    def body_bytes(self) -> int:
        return self.text_bytes + self.columns_bytes

    def to_bytes(self) -> bytes:
        fields = _HEAD.pack(MAGIC, FORMAT, *self)
        return fields + _CRC.pack(zlib.crc32(fields))

    @classmethod
    def parse(cls, raw: bytes) -> Self | None:
        """None unless `raw` is an undamaged head."""
        fields, crc = raw[: _HEAD.size], raw[_HEAD.size :]
        if not fields.startswith(MAGIC) or crc != _CRC.pack(zlib.crc32(fields)):
            return None
        _, version, *values = _HEAD.unpack(fields)
        if version > FORMAT:
            raise NewerFormatError(
                f"a log's archive has format {version}, from a newer serial-hub; upgrade this one"
            )
        return cls(*values)


class _Table(msgspec.Struct):
    count: int
    charset: str
    columns: Columns
    """A column of one value stands for that value in every entry."""
    lines: dict[int, int]
    """For each entry whose `line` cannot be derived, the size of that line at the text's end."""


_table_decoder = msgspec.msgpack.Decoder(_Table)
_thread = threading.local()


class Block:
    """The body of a block whose checksum holds."""

    def __init__(self, head: Head, body: bytes) -> None:
        if len(body) != head.body_bytes or zlib.crc32(body) != head.body_crc or not body:
            raise DamagedBlockError
        self._head = head
        self._body = memoryview(body)

    def text(self) -> bytes:
        """The received bytes, then the written ones, then the lines of events."""
        return zstd.decompress(self._body[: self._head.text_bytes])

    def charset(self) -> str:
        return self._table().charset

    def events(self) -> set[str]:
        return set(filter(None, self._table().columns.get("event", ())))

    def entries(self, source: str) -> list[Entry]:
        table, text = self._table(), self.text()
        stored = {name: [value] for name, value in _DEFAULTS.items()} | table.columns
        stored["conn"] = [source]
        columns = {name: each * (table.count // len(each)) for name, each in stored.items()}
        columns["seq"] = list(accumulate(columns["seq"], initial=self._head.first_seq - 1))[1:]
        columns["ts"] = list(accumulate(columns["ts"], initial=self._head.min_ts))[1:]
        steps = map(operator.add, columns["offset"], [0, *columns["bytes"]])
        columns["offset"] = list(accumulate(steps, initial=self._head.first_offset))[1:]
        if "hex" not in columns:
            chunks = _chunks(text, columns)
            columns["hex"] = list(map(bytes.hex, chunks))
            columns["line"] = lines = _lines(chunks, columns["cut"], table.charset)
            at = len(text) - sum(table.lines.values())
            for index, size in table.lines.items():
                lines[index] = text[at : at + size].decode()
                at += size
        return list(map(Entry, *(columns[name] for name in _FIELDS)))

    def _table(self) -> _Table:
        return _table_decoder.decode(zstd.decompress(self._body[self._head.text_bytes :]))


def pack(
    entries: Sequence[Entry],
    first_seq: int,
    last_seq: int,
    damaged_lines: int = 0,
    charsets: Iterable[str] = (),
) -> bytes:
    """A whole block that stands for that range of `seq`. `charsets` are worth trying for `line`.

    A hub packs as many entries as it logs, so the work is done a column at a time.
    """
    values: list[Any] = []
    for row in map(msgspec.structs.astuple, entries):
        values += row
    columns = {name: values[index :: len(_FIELDS)] for index, name in enumerate(_FIELDS)}
    del columns["conn"]
    table = _Table(len(entries), _COMMON_CHARSETS[0], {}, {})
    text = _take_text(columns, table, charsets)
    flags = _flags(columns, table, text)

    times, offsets = columns["ts"], columns["offset"]
    min_ts, max_ts = min(times), max(times)
    columns["seq"] = _steps(columns["seq"], first_seq - 1)
    columns["ts"] = _steps(times, min_ts)
    columns["offset"] = list(map(operator.sub, _steps(offsets, offsets[0]), [0, *columns["bytes"]]))
    for name, column in columns.items():
        if not _is_constant(column):
            table.columns[name] = column
        elif name not in _DEFAULTS or column[0] != _DEFAULTS[name]:
            table.columns[name] = column[:1]
    return _sealed(
        text, table, (flags, first_seq, last_seq, offsets[0], min_ts, max_ts, damaged_lines)
    )


def pack_lines(lines: WholeLines) -> bytes:
    """As `pack` for their entries, which it need not build."""
    last_seq = lines.next_seq - 1
    if lines.charset not in _COMMON_CHARSETS:
        return pack(lines.entries(), lines.seq, last_seq, charsets=[lines.charset])
    min_ts, max_ts = min(lines.times)[0], max(lines.times)[0]
    steps, index, last_ts = [0] * len(lines.sizes), 0, min_ts
    for ts, line_count in lines.times:
        steps[index], index, last_ts = ts - last_ts, index + line_count, ts
    columns: Columns = {"seq": [1], "ts": steps, "dir": ["rx"], "offset": [0], "bytes": lines.sizes}
    table = _Table(len(lines.sizes), lines.charset, columns, {})
    flags = Flag.LITERAL * _is_literal(lines.data)
    return _sealed(lines.data, table, (flags, lines.seq, last_seq, lines.offset, min_ts, max_ts, 0))


def _sealed(text: bytes, table: _Table, summary: tuple[int, int, int, int, int, int, int]) -> bytes:
    """`summary` is the head's fields up to `damaged_lines`."""
    text_frame, table_frame = _compress(text), _compress(msgspec.msgpack.encode(table))
    body = text_frame + table_frame
    return Head(*summary, len(text_frame), len(table_frame), zlib.crc32(body)).to_bytes() + body


def _compress(data: bytes) -> bytes:
    """Setting up a compressor takes as long as a small block does, so each thread keeps one."""
    if not hasattr(_thread, "compressor"):
        _thread.compressor = zstd.ZstdCompressor(options=_ZSTD_OPTIONS)
    frame: bytes = _thread.compressor.compress(data, zstd.ZstdCompressor.FLUSH_FRAME)
    return frame


def _take_text(columns: Columns, table: _Table, charsets: Iterable[str]) -> bytes:
    """Take `hex` and `line` out of the columns, unless an edit has spoiled a `hex`."""
    hexes, lines, sizes = columns["hex"], columns["line"], columns["bytes"]
    order = _text_order(columns["dir"])
    try:
        data = binascii.a2b_hex("".join(map(hexes.__getitem__, order) if order else hexes))
    except ValueError:
        return b""
    if len(data) != sum(sizes):
        return b""
    del columns["hex"], columns["line"]
    if not order and data.isascii():
        ending = "\r\n" if data.endswith(b"\r\n") else "\n"
        if ending.join(lines) + ending == data.decode():
            return data

    chunks = _chunks(data, columns)
    differing: dict[str, list[int]] = {}
    for charset in dict.fromkeys([*charsets, *_COMMON_CHARSETS]):
        derived = _lines(chunks, columns["cut"], charset)
        differing[charset] = list(compress(count(), map(operator.ne, derived, lines)))
        if not any(sizes[index] for index in differing[charset]):
            break
    table.charset = min(differing, key=lambda charset: len(differing[charset]))
    spelled = {index: lines[index].encode() for index in differing[table.charset]}
    table.lines = {index: len(line) for index, line in spelled.items()}
    return b"".join([data, *spelled.values()])


def _flags(columns: Columns, table: _Table, text: bytes) -> int:
    directions, cuts = columns["dir"], columns["cut"]
    kinds = {directions[0]} if _is_constant(directions) else set(directions)
    flags = Flag.EVENTS * ("event" in kinds) | Flag.WRITES * ("tx" in kinds)
    if len(kinds) > 1:
        cuts = [cut for cut, direction in zip(cuts, directions, strict=True) if direction == "rx"]
    splits_a_line = cuts and (cuts[0] in ("before", "both") or cuts[-1] in ("after", "both"))
    if splits_a_line or "hex" in columns or any(columns["bytes"][index] for index in table.lines):
        return flags | Flag.PARTIAL
    return flags | Flag.LITERAL * _is_literal(text)


def _is_literal(text: bytes) -> bool:
    if stringzilla.Str(text).find_first_of(_UNPRINTABLE) >= 0:
        return False
    has_bare_return = stringzilla.count(text, b"\r") != stringzilla.count(text, b"\r\n")
    if has_bare_return and _INNER_RETURN.search(text):
        return False
    return not (_ESC in text and _INNER_ESCAPE.search(text))


def _text_order(directions: list[str]) -> list[int] | None:
    """Received entries come first, so that a write does not divide a line. None if they do."""
    if _is_constant(directions):
        return None
    return sorted(range(len(directions)), key=list(map("rx".__ne__, directions)).__getitem__)


def _chunks(text: bytes, columns: Columns) -> list[bytes]:
    """Each entry's bytes."""
    sizes, order = columns["bytes"], _text_order(columns["dir"])
    edges = list(accumulate(map(sizes.__getitem__, order) if order else sizes, initial=0))
    chunks = list(map(text.__getitem__, map(slice, edges, edges[1:])))
    if order:
        return list(map(chunks.__getitem__, sorted(range(len(order)), key=order.__getitem__)))
    return chunks


def _lines(chunks: list[bytes], cuts: list[str | None], charset: str) -> list[str]:
    lines = list(map(bytes.decode, chunks, repeat(charset), repeat("replace")))
    # A character that a cut divides goes whole into the later entry.
    decoder = codecs.getincrementaldecoder(charset)("replace")
    for index in compress(count(), cuts):
        lines[index] = decoder.decode(chunks[index], final=cuts[index] == "before")
    return list(map(str.rstrip, lines, repeat("\r\n")))


def _steps(values: list[int], start: int) -> list[int]:
    return list(map(operator.sub, values, [start, *values]))


def _is_constant(column: list[Any]) -> bool:
    return column[0] == column[-1] and column.count(column[0]) == len(column)
