"""Write entries as text, as the exact bytes, or as JSON."""

import json
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import BinaryIO

import msgspec

from serial_hub.cli.console import diagnose, inert
from serial_hub.cli.log.sources import Backtraces
from serial_hub.logs.joining import as_row, joined, text_of, whole
from serial_hub.logs.reading import Batch
from serial_hub.logs.records import MARKS, Entry
from serial_hub.text.lines import readable
from serial_hub.text.times import readable_time


def write_text(
    batches: Iterable[Batch],
    out: BinaryIO,
    backtraces: Backtraces | None,
    *,
    with_source: bool,
) -> None:
    def row(entry: Entry) -> bytes:
        moment = datetime.fromtimestamp(entry.ts / 1000).isoformat(" ", "milliseconds")
        source = f" {inert(entry.conn)}" if with_source else ""
        frames = backtraces.under(entry) if backtraces else ()
        return _rows([f"{moment}{source} {as_row(entry)}", *frames])

    def lines_of(batch: Batch) -> Batch:
        # Typing makes an entry of every key and of its echo.
        yield from map(whole, joined(batch, "keys"))
        if backtraces:
            out.write(_rows(backtraces.after_batch()))

    if not _write(map(lines_of, batches), out, row):
        diagnose("no entries found")


def write_raw(batches: Iterable[Batch], out: BinaryIO, direction: str | None) -> None:
    is_terminal = out.isatty()

    def data(entry: Entry) -> bytes:
        if entry.dir != direction:
            return b""
        if is_terminal:
            return readable(text_of(entry)).encode()
        return bytes.fromhex(entry.hex)

    _write(batches, out, data)


def write_jsonl(batches: Iterable[Batch], out: BinaryIO) -> None:
    _write(batches, out, lambda entry: _json(entry) + b"\n")


def write_json(batches: Iterable[Batch], out: BinaryIO) -> None:
    """One object, without holding a log of any size in memory."""
    separators = iter([b""])
    out.write(b'{"entries":[')
    count = _write(batches, out, lambda entry: next(separators, b",") + _json(entry))
    out.write(b'],"count":%d}\n' % count)


def write_count(batches: Iterable[Batch], out: BinaryIO, *, as_json: bool) -> None:
    count = sum(1 for batch in batches for _ in batch)
    out.write((b'{"count":%d}\n' if as_json else b"%d\n") % count)


def write_groups(
    batches: Iterable[Batch], out: BinaryIO, *, with_source: bool, as_json: bool
) -> None:
    """The rarest come last, where a terminal leaves them in view."""
    from serial_hub.logs.digest import Digest

    digest = Digest(entry for batch in batches for entry in batch)
    for warning in digest.warnings:
        diagnose(warning)
    if as_json:
        groups = [group.as_json(with_source=with_source) for group in digest.groups]
        out.write(f"{json.dumps({'count': digest.count, 'groups': groups})}\n".encode())
    elif not digest.groups:
        diagnose("no entries found")
    else:
        width = len(str(digest.groups[0].count))
        for group in digest.groups:
            times = f"{readable_time(group.first_ts)} to {readable_time(group.last_ts)}"
            source = f" {group.source}" if with_source else ""
            text = group.example if group.count == 1 else group.template
            example = f"  (such as: {group.example})" if text != group.example else ""
            row = f"{group.count:{width}}  {times}{source} {MARKS[group.direction]} {text}{example}"
            out.write(f"{inert(row)}\n".encode())


def _rows(texts: Iterable[str]) -> bytes:
    return "".join([f"{text}\n" for text in texts]).encode()


def _json(entry: Entry) -> bytes:
    """All ASCII, so that it is inert on a terminal too."""
    return json.dumps(msgspec.to_builtins(entry), separators=(",", ":")).encode()


def _write(batches: Iterable[Batch], out: BinaryIO, encode: Callable[[Entry], bytes]) -> int:
    count = 0
    for batch in batches:
        for entry in batch:
            out.write(encode(entry))
            count += 1
        out.flush()
    return count
