"""The names of the files that hold a log's entries. Everything here blocks."""

import os
import re
from pathlib import Path

_NAME = re.compile(r"part-\d{12}\.jsonl|archive-\d{12}-\d{12}\.pack")
_LISTING_ATTEMPTS = 8


def partition_name(first_seq: int) -> str:
    return f"part-{first_seq:012d}.jsonl"


def archive_name(first_seq: int, last_seq: int) -> str:
    return f"archive-{first_seq:012d}-{last_seq:012d}.pack"


def is_archive(name: str) -> bool:
    return name.endswith(".pack")


def first_seq_of(name: str) -> int:
    return int(name.partition("-")[2][:12])


def last_seq_of(archive: str) -> int:
    return int(archive.rpartition("-")[2][:12])


def plain_bytes(sizes: dict[str, int]) -> int:
    return sum(size for name, size in sizes.items() if not is_archive(name))


def log_files(folder: Path) -> dict[str, int]:
    """The size of each partition and archive file, oldest first, with every entry in just one."""
    return without_copies(all_log_files(folder))


def all_log_files(folder: Path) -> dict[str, int]:
    """As `log_files`, and also the files whose entries an archive file has taken over."""
    names = _names(folder)
    sizes: dict[str, int] = {}
    # A listing that is taken while a partition is packed can lack both its old and its new file.
    for _ in range(_LISTING_ATTEMPTS):
        sizes = {}
        for name in sorted(names, key=_order):
            try:
                sizes[name] = os.stat(f"{folder}/{name}").st_size  # noqa: PTH116
            except FileNotFoundError:
                # One that is growing may be renamed at every attempt. A view finds it again.
                if is_archive(name) and name not in _names(folder):
                    sizes[name] = 0
        listed, names = names, _names(folder)
        if listed == names:
            break
    return sizes


def without_copies(sizes: dict[str, int]) -> dict[str, int]:
    """Leave out each file whose entries an archive file has too.

    A crash during packing leaves such a copy behind, and so does restoring a backup.
    """
    kept, archived_to = {}, -1
    for name, size in sizes.items():
        if (last_seq_of(name) if is_archive(name) else first_seq_of(name)) > archived_to:
            kept[name] = size
            if is_archive(name):
                archived_to = last_seq_of(name)
    return kept


def _names(folder: Path) -> set[str]:
    try:
        return set(filter(_NAME.fullmatch, os.listdir(folder)))  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return set()


def _order(name: str) -> tuple[int, int]:
    return first_seq_of(name), -last_seq_of(name) if is_archive(name) else 0
