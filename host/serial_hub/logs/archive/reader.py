"""Read an archive file, a block at a time. Everything here blocks."""

import bisect
import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import BinaryIO

from serial_hub.logs.archive.block import Block, DamagedBlockError, Flag, Head
from serial_hub.logs.archive.index import Index
from serial_hub.logs.blocks import Decoded, Key, Wanted
from serial_hub.logs.lines import MAX_LINE_BYTES
from serial_hub.logs.prefilter import has_any
from serial_hub.text.lines import shown

_BLOCKS_AT_ONCE = 16


class ArchiveFile:
    def __init__(self, file: BinaryIO, name: str, first_seq: int, end_seq: int) -> None:
        """It has only the blocks that start from `first_seq` on, and before `end_seq`."""
        self.name = name
        self._file = file
        self._index = index = Index.of(file, name)
        self._first, self._end = (
            bisect.bisect_left(range(len(index)), seq, key=lambda n: index[n][1].first_seq)
            for seq in (first_seq, end_seq)
        )

    def __len__(self) -> int:
        return self._end - self._first

    def start(self, index: int, key: Key) -> int | None:
        head = self._index[self._first + index][1]
        if key == "seq":
            return head.first_seq
        return head.first_offset if head.body_bytes else None

    def last_seq(self) -> int | None:
        return self._index[self._end - 1][1].last_seq if len(self) else None

    def select(self, indexes: range, wanted: Wanted) -> Iterator[int]:
        """Always selects a damaged block, so that the reader can report it."""
        flags = Flag.EVENTS * bool(wanted.events or wanted.direction == "event")
        flags |= Flag.WRITES * (wanted.direction == "tx")
        if self._index.is_whole and self._index.flags & flags != flags:
            return
        visited: Sequence[int] = indexes
        if self._index.is_whole and not _is_in_time(self._index, wanted):
            # Its first blocks may end a line of the file before.
            visited = [index for index in self._within_first_line() if index in indexes][
                :: indexes.step
            ]

        def candidates() -> Iterator[tuple[int, Head, bytes]]:
            for index in visited:
                position, head = self._index[self._first + index]
                if not head.body_bytes or self._may_hold(self._first + index, head, flags, wanted):
                    yield index, head, self._body(position, head)

        def sift(candidate: tuple[int, Head, bytes]) -> int | None:
            index, head, body = candidate
            return index if _may_have(head, body, wanted) else None

        # Unpacking is most of a search for text, and zstd does it without the interpreter's lock.
        unsifted, at_once = candidates(), _BLOCKS_AT_ONCE if wanted.texts else 1
        with ThreadPoolExecutor(2) as pool:
            while batch := list(itertools.islice(unsifted, at_once)):
                sifted = list(pool.map(sift, batch)) if wanted.texts else map(sift, batch)
                yield from (index for index in sifted if index is not None)

    def decode(self, index: int, source: str) -> Decoded:
        position, head = self._index[self._first + index]
        try:
            block = Block(head, self._body(position, head))
            return Decoded(block.entries(source), head.damaged_lines)
        except DamagedBlockError:
            return Decoded([], head.last_seq - head.first_seq + 1)

    def _within_first_line(self) -> range:
        def start(index: int) -> int:
            return self._index[self._first + index][1].first_offset

        return range(
            len(self) and bisect.bisect(range(len(self)), start(0) + MAX_LINE_BYTES, key=start)
        )

    def _may_hold(self, number: int, head: Head, flags: int, wanted: Wanted) -> bool:
        if head.flags & flags != flags:
            return False
        if _is_in_time(head, wanted) or not head.flags & Flag.PARTIAL:
            return _is_in_time(head, wanted)
        # Its first line may have begun in time, in an earlier block.
        for earlier in (self._index[each][1] for each in reversed(range(number))):
            if _is_in_time(earlier, wanted):
                return True
            if head.first_offset - earlier.first_offset > MAX_LINE_BYTES:
                return False
        return True

    def _body(self, position: int, head: Head) -> bytes:
        self._file.seek(position)
        return self._file.read(head.body_bytes)


def _is_in_time(summary: Head | Index, wanted: Wanted) -> bool:
    return (wanted.time_from is None or summary.max_ts >= wanted.time_from) and (
        wanted.time_to is None or summary.min_ts <= wanted.time_to
    )


def _may_have(head: Head, body: bytes, wanted: Wanted) -> bool:
    if not (wanted.events or wanted.texts):
        return True
    try:
        block = Block(head, body)
        if wanted.events and block.events().isdisjoint(wanted.events):
            return False
        return not wanted.texts or _may_show(block, head, wanted.texts)
    except DamagedBlockError:
        return True


def _may_show(block: Block, head: Head, texts: Sequence[str]) -> bool:
    if head.flags & Flag.LITERAL:
        return has_any(block.text(), map(str.encode, texts))
    # Writes and events have no line endings in the text, so it would not show what they show.
    if head.flags & (Flag.PARTIAL | Flag.WRITES | Flag.EVENTS):
        return True
    stored = block.text().decode(block.charset(), "replace")
    forms = {stored, shown(stored)}
    return any(text in form for form in forms for text in texts)
