"""The archive file that a log writes to directly, in place of a partition. Everything here blocks.

As in packing, a block counts once the file's name includes it, so a kill leaves nothing torn.
"""

import contextlib
import io
import os
from pathlib import Path

from serial_hub.files import storage
from serial_hub.logs.listing import archive_name

DRAFT_NAME = ".growing"
# A query reads the head of every block, so very small blocks must not fill a file.
_MAX_BLOCKS = 2048


class GrowingArchive:
    """For POSIX only, because it renames a file that is open and being synced."""

    def __init__(self, folder: Path, first_seq: int, max_bytes: int) -> None:
        self.name = DRAFT_NAME
        self.size = 0
        self._first_seq = first_seq
        self._max_bytes = max_bytes
        self._blocks = 0
        self.file = io.FileIO(folder / DRAFT_NAME, "wb", opener=storage.private)
        try:
            self._folder = os.open(folder, os.O_RDONLY)
        except OSError:
            self.file.close()
            raise

    @property
    def is_full(self) -> bool:
        return self.size >= self._max_bytes or self._blocks >= _MAX_BLOCKS

    def sync(self) -> None:
        """Make the blocks, and then their name, survive a power cut."""
        storage.sync(self.file.fileno())
        storage.sync(self._folder)

    def append(self, block: bytes, last_seq: int) -> None:
        """After an OSError, the file is as it was."""
        name = archive_name(self._first_seq, last_seq)
        try:
            storage.write_all(self.file, block)
            os.rename(self.name, name, src_dir_fd=self._folder, dst_dir_fd=self._folder)
        except OSError:
            self.file.truncate(self.file.seek(self.size))
            raise
        self.name = name
        self.size += len(block)
        self._blocks += 1

    def close(self) -> None:
        if self.name == DRAFT_NAME:
            with contextlib.suppress(OSError):
                os.unlink(DRAFT_NAME, dir_fd=self._folder)
        os.close(self._folder)
        self.file.close()
