"""Move partitions into archive files, so that a crash at any step loses and doubles nothing.

Blocks are appended and synced. Renaming the file to the range that it now holds commits them.
Only then are the partitions deleted. The caller holds the archive's lock. Everything here blocks.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from serial_hub.files import storage
from serial_hub.logs.archive import block
from serial_hub.logs.archive.index import Index
from serial_hub.logs.listing import (
    all_log_files,
    archive_name,
    first_seq_of,
    is_archive,
    last_seq_of,
    log_files,
    without_copies,
)
from serial_hub.logs.partition import Partition, decode_lines

DRAFT_NAME = ".packing"
# Of JSONL. Decoding it keeps the interpreter from the event loop for about half a millisecond.
BLOCK_BYTES = 512 * 1024
# Whoever opens or clears the log waits for one batch.
_BATCH_BYTES = 8 * 1024 * 1024


def pack(folder: Path, names: list[str], file_bytes: int, pause: Callable[[], None]) -> None:
    """Pack the first of those partitions, and as many more as suit one commit.

    An archive file takes no more once it has `file_bytes`. `pause` is called between blocks.
    """
    files = log_files(folder)
    if names[0] not in files:
        return
    order = list(files)
    next_seq = first_seq = first_seq_of(names[0])
    earlier = order[: order.index(names[0])]
    path, end = _place_to_append(folder, earlier[-1:], first_seq, file_bytes)
    packed: dict[str, os.stat_result] = {}
    try:
        with open(path, "r+b" if end else "wb", opener=storage.private) as archive:
            archive.truncate(archive.seek(end))
            for name in names:
                is_enough = sum(files[each] for each in packed) >= _BATCH_BYTES
                is_next = name in files and first_seq_of(name) == next_seq
                if packed and (is_enough or archive.tell() >= file_bytes or not is_next):
                    break
                with storage.open_to_read(folder / name) as partition:
                    packed[name] = os.fstat(partition.fileno())
                    end_seq = _end_seq(folder, order, name)
                    for packed_block, last_seq in _blocks(partition, next_seq, end_seq):
                        archive.write(packed_block)
                        next_seq = last_seq + 1
                        pause()
            archive.flush()
            storage.sync(archive.fileno())
            written = os.fstat(archive.fileno())
        if not all(_is_unchanged(folder / name, stat) for name, stat in packed.items()):
            return
        if not _is_unchanged(path, written):
            return
        if next_seq > first_seq:
            start = first_seq_of(path.name) if end else first_seq
            storage.rename(path, folder / archive_name(start, next_seq - 1))
            storage.sync_dir(folder)
    finally:
        (folder / DRAFT_NAME).unlink(missing_ok=True)
    for name in packed:
        storage.remove(folder / name)


def remove_copies(folder: Path) -> None:
    """Delete the files whose entries are all in an archive file too."""
    files = all_log_files(folder)
    kept = without_copies(files)
    archived_to = -1
    for name in files:
        if name in kept:
            archived_to = last_seq_of(name) if is_archive(name) else archived_to
            continue
        if not is_archive(name) and _last_seq(folder / name) > archived_to:
            continue
        storage.sync_dir(folder)  # A kill may have come just after the rename.
        storage.remove(folder / name)


def _place_to_append(
    folder: Path, earlier: list[str], first_seq: int, file_bytes: int
) -> tuple[Path, int]:
    """The committed end of the archive file that leads up to `first_seq`, or else a new file."""
    for name in filter(is_archive, earlier):
        with storage.open_to_read(folder / name) as file:
            size = os.fstat(file.fileno()).st_size
            index = Index.of(file, name)
        position, head = index[len(index) - 1]
        end = position + head.body_bytes
        if index.is_whole and last_seq_of(name) == first_seq - 1 and end <= min(size, file_bytes):
            return folder / name, end
    return folder / DRAFT_NAME, 0


def _end_seq(folder: Path, order: list[str], name: str) -> int:
    """The `seq` after a partition's last. Only a damaged entry has this or a higher one."""
    if later := order[order.index(name) + 1 :]:
        return first_seq_of(later[0])
    return max(_last_seq(folder / name), first_seq_of(name)) + 1


def _last_seq(partition: Path) -> int:
    with storage.open_to_read(partition) as file:
        return Partition(file, partition.name, os.fstat(file.fileno()).st_size).last_seq() or 0


def _blocks(partition: BinaryIO, seq: int, end_seq: int) -> Iterator[tuple[bytes, int]]:
    """Each block with the last `seq` that it stands for."""
    entries, damaged_lines = decode_lines(_whole_lines(partition))
    while raw := _whole_lines(partition):
        later, later_damaged = decode_lines(raw)
        # A search can pass over a block only if no line goes on in the next.
        if entries and later and entries[-1].cut in ("after", "both"):
            ends = (at for at, entry in enumerate(later, 1) if entry.cut == "before")
            count = next(ends, 0)
            entries, later = entries + later[:count], later[count:]
        if entries and later and seq < later[0].seq < end_seq:
            yield block.pack(entries, seq, later[0].seq - 1, damaged_lines), later[0].seq - 1
            seq, entries, damaged_lines = later[0].seq, later, later_damaged
        else:
            entries, damaged_lines = entries + later, damaged_lines + later_damaged
    if entries:
        last_seq = min(max(entries[-1].seq, seq), end_seq - 1)
        yield block.pack(entries, seq, last_seq, damaged_lines), last_seq


def _whole_lines(partition: BinaryIO) -> bytes:
    raw = partition.read(BLOCK_BYTES) + partition.readline()
    return raw[: raw.rfind(b"\n") + 1]


def _is_unchanged(path: Path, stat: os.stat_result) -> bool:
    """Someone may have moved or replaced the folder meanwhile."""
    with contextlib.suppress(FileNotFoundError):
        now = path.stat()
        return os.path.samestat(now, stat) and now.st_size == stat.st_size
    return False
