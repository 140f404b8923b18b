"""Read a source's log in either direction, a block at a time, whether it is plain or packed.

Everything here blocks. A view is a snapshot: it does not see later entries. A file that is packed
under it is read from the archive, and one that is evicted under it reads as empty.
"""

import bisect
import contextlib
import io
import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from serial_hub.files import storage
from serial_hub.logs.blocks import EVERYTHING, BlockFile, Key, Wanted
from serial_hub.logs.listing import first_seq_of, is_archive, last_seq_of, log_files
from serial_hub.logs.partition import Partition, decode_line
from serial_hub.logs.records import RESERVATION_EVENTS, Entry

_CACHED_BLOCKS = 3

_BlockId = tuple[int, int]
"""The number of a file, and the index of a block in it."""


class LogView:
    def __init__(
        self, folder: Path, unwritten: Sequence[Entry] = (), files: dict[str, int] | None = None
    ) -> None:
        """`unwritten` entries follow the files' own. Passing `files` saves listing the folder."""
        self.source = folder.name
        self.folder = folder
        self.files = log_files(folder) if files is None else files
        self.damaged: dict[_BlockId, int] = {}
        """For each block read so far that has unreadable entries, how many."""
        self._names = list(self.files)
        self._held: dict[str, BinaryIO] = {}
        self._cache: dict[tuple[str, _BlockId], list[Entry]] = {}
        self._first: Entry | None = None
        self._unwritten: list[Entry] = []
        if unwritten:
            # The disk may have taken some of them since they were listed.
            on_disk = last.seq if (last := self.last()) else 0
            self._unwritten = [entry for entry in unwritten if entry.seq > on_disk]

    def hold_oldest(self, count: int, files: contextlib.ExitStack) -> None:
        """Keep that many files readable for as long as `files` is open, evicted or not."""
        for name in reversed(self._names[:count]):
            with contextlib.suppress(FileNotFoundError):
                self._held[name] = files.enter_context(storage.open_to_read(self.folder / name))

    def has_lost_partitions(self) -> bool:
        present = log_files(self.folder)
        return not all(name in self._held or _successor(name, present) for name in self._names)

    def first(self) -> Entry | None:
        if not self._first and self._names and not is_archive(self._names[0]):
            with contextlib.suppress(FileNotFoundError), self._open_file(self._names[0]) as file:
                file.seek(0)
                self._first = decode_line(file.readline(64 * 1024))
        self._first = self._first or next(self.walk(), None)
        return self._first

    def last(self) -> Entry | None:
        return next(self.walk(descending=True), None)

    def closing(self, seq: int | None = None) -> Entry | None:
        """The port's `closed` event, if it was closed as of `seq`, or of the end."""
        earlier = self.walk(seq, descending=True)
        last = next((each for each in earlier if each.event not in RESERVATION_EVENTS), None)
        return last if last and last.event == "closed" else None

    def walk(self, seq: int | None = None, *, descending: bool = False) -> Iterator[Entry]:
        """Entries from `seq` on, or from either end."""
        for entries in self.blocks(seq, descending=descending):
            for entry in reversed(entries) if descending else entries:
                if seq is None or (entry.seq <= seq if descending else entry.seq >= seq):
                    yield entry

    def walk_from_offset(self, offset: int) -> Iterator[Entry]:
        """Entries from the start of the last block that begins before `offset`."""
        blocks = self._blocks("offset", offset - 1, None, 1, EVERYTHING)
        return itertools.chain.from_iterable(blocks)

    def blocks(
        self,
        seq: int | None,
        *,
        descending: bool,
        wanted: Wanted = EVERYTHING,
        last_seq: int | None = None,
    ) -> Iterator[list[Entry]]:
        """The blocks from the one with `seq` to the one with `last_seq` that may be `wanted`."""
        if descending:
            return self._blocks("seq", last_seq, seq, -1, wanted)
        return self._blocks("seq", seq, last_seq, 1, wanted)

    def holes(self, seq_from: int | None, seq_to: int | None) -> Iterator[tuple[Entry, Entry]]:
        """The entries on either side of each place where a file, or its end, is missing."""
        for number, name in enumerate(self._names[1:]):
            seq = first_seq_of(name)
            if seq <= (seq_from or 0):
                continue
            if self._last_seq(number) != seq - 1:
                before = next(self.walk(seq - 1, descending=True), None)
                after = next(self.walk(seq), None)
                if before and after and after.seq > before.seq + 1:
                    yield before, after
            if seq_to is not None and seq > seq_to:
                return

    def _blocks(
        self, key: Key, low: int | None, high: int | None, step: int, wanted: Wanted
    ) -> Iterator[list[Entry]]:
        first = 0 if low is None else self._file_with(low, key)
        last = len(self._names) - 1 if high is None else self._file_with(high, key)
        if self._unwritten and step < 0:
            yield self._unwritten
        for number in range(first, min(last + 1, len(self._names)))[::step]:
            # It stays open, so that its blocks keep their numbers if it is packed meanwhile.
            with self._open(number) as file:
                start = _block_with(file, low, key) if number == first and low is not None else 0
                stop = len(file)
                if number == last and high is not None:
                    stop = min(_block_with(file, high, key) + 1, stop)
                for index in file.select(range(start, stop)[::step], wanted):
                    yield self._entries(file, (number, index))
        if self._unwritten and step > 0:
            yield self._unwritten

    def _file_with(self, value: int, key: Key) -> int:
        def start(number: int) -> int | None:
            if key == "seq":
                return first_seq_of(self._names[number])
            with self._open(number) as file:
                starts = (file.start(index, key) for index in range(len(file)))
                return next((each for each in starts if each is not None), None)

        return _last_not_past(value, len(self._names), start)

    def _last_seq(self, number: int) -> int | None:
        if is_archive(self._names[number]):
            return last_seq_of(self._names[number])
        with self._open(number) as file:
            return file.last_seq()

    def _entries(self, file: BlockFile, place: _BlockId) -> list[Entry]:
        entries = self._cache.pop((file.name, place), None)
        if entries is None:
            entries, damaged_lines = file.decode(place[1], self.source)
            if damaged_lines:
                self.damaged[place] = damaged_lines
        self._cache[file.name, place] = entries
        if len(self._cache) > _CACHED_BLOCKS:
            del self._cache[next(iter(self._cache))]
        return entries

    @contextlib.contextmanager
    def _open(self, number: int) -> Iterator[BlockFile]:
        """The entries that a file had when it was listed, wherever they are now."""
        listed = self._names[number]
        later = self._names[number + 1 : number + 2]
        end_seq = first_seq_of(later[0]) if later else sys.maxsize
        if is_archive(listed):  # It may have grown since.
            end_seq = min(end_seq, last_seq_of(listed) + 1)
        name: str | None = listed
        while name:
            try:
                opened = self._open_file(name)
            except FileNotFoundError:
                successor = _successor(listed, log_files(self.folder))
                name = None if successor == name else successor
                continue
            with opened as file:
                if is_archive(name):
                    # Slow to import, and a look at the newest entries seldom needs it.
                    from serial_hub.logs.archive.reader import ArchiveFile

                    yield ArchiveFile(file, name, first_seq_of(listed), end_seq)
                else:
                    yield Partition(file, name, self.files[name])
            return
        yield Partition(io.BytesIO(), listed, 0)

    def _open_file(self, name: str) -> contextlib.AbstractContextManager[BinaryIO]:
        if held := self._held.get(name):
            return contextlib.nullcontext(held)
        return storage.open_to_read(self.folder / name)


def _successor(name: str, files: dict[str, int]) -> str | None:
    """Which of `files` has the entries that `name` had. Packing moves and renames them."""
    if name in files:
        return name
    seq = first_seq_of(name)
    archives = filter(is_archive, files)
    return next((each for each in archives if first_seq_of(each) <= seq <= last_seq_of(each)), None)


def _block_with(file: BlockFile, value: int, key: Key) -> int:
    return _last_not_past(value, len(file), lambda index: file.start(index, key))


def _last_not_past(value: int, count: int, start: Callable[[int], int | None]) -> int:
    """The last of `count` things that does not start past `value`, or else the first."""

    def known_start(index: int) -> int:
        starts = map(start, range(index, count))
        return next((each for each in starts if each is not None), value + 1)

    return max(bisect.bisect_right(range(count), value, key=known_start) - 1, 0)
