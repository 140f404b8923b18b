"""How much of a log is kept. No I/O."""

import dataclasses
from typing import Self

from serial_hub.settings import DEFAULT_RETAIN_BYTES, Settings

# A partition that is being written cannot be packed or evicted, so it has to be small.
_PARTITIONS_IN_TOTAL = 64
# Smaller ones pack badly.
_SMALL_PARTITION_BYTES = 64 * 1024


@dataclasses.dataclass(frozen=True)
class Retention:
    retain_bytes: int
    """How much stays plain. 0 keeps everything."""
    part_bytes: int
    memory_entries: int
    is_default: bool = False
    """Nobody set `retain_bytes`, so a value that is stored with a log overrides it."""
    archives: bool = False
    """Older partitions are packed, where they would otherwise be deleted."""
    total_bytes: int = 0
    """For all logs together. 0 sets no bound."""

    @classmethod
    def from_settings(cls, settings: Settings, total_bytes: int) -> Self:
        return cls(
            settings.log_retain_bytes,
            settings.log_part_bytes,
            settings.log_mem,
            "log_retain_bytes" not in settings.model_fields_set,
            settings.log_archive,
            total_bytes,
        )

    def roll_bytes(self, room_bytes: int) -> int:
        """A partition's size, where all logs together have that much room."""
        # Eviction takes whole partitions, so one must not be most of what is retained.
        smallest = min(room_bytes // 8, _SMALL_PARTITION_BYTES)
        share = 0 if self.is_guaranteed else max(room_bytes // _PARTITIONS_IN_TOTAL, smallest)
        return min(filter(None, (self.part_bytes, self.retain_bytes // 2, share)))

    @property
    def is_guaranteed(self) -> bool:
        """Whether the user set more than the default or the total. The total then yields to it."""
        if self.retain_bytes == DEFAULT_RETAIN_BYTES and self.is_default:
            return False
        usual = min(DEFAULT_RETAIN_BYTES, self.total_bytes or DEFAULT_RETAIN_BYTES)
        return not 0 < self.retain_bytes <= usual

    @property
    def may_skip_partitions(self) -> bool:
        return self.archives and not self.is_guaranteed

    def for_log(self, stored_retain_bytes: int | None, plain_bytes: int) -> Self:
        """The retention of a log once this hub has opened it."""
        return self.as_stored(stored_retain_bytes, plain_bytes) if self.is_default else self

    def as_stored(self, stored_retain_bytes: int | None, plain_bytes: int) -> Self:
        """The retention of a log that this hub has not opened."""
        if stored_retain_bytes is not None:
            stored = max(stored_retain_bytes, 0)
            is_default = self.is_default or stored != self.retain_bytes
            return dataclasses.replace(self, retain_bytes=stored, is_default=is_default)
        # Someone let it grow past the default, and there is no telling how far they meant it to.
        has_outgrown = plain_bytes > self.retain_bytes
        return dataclasses.replace(self, retain_bytes=0) if has_outgrown else self

    def evicts(self, plain_bytes: int, oldest_bytes: int) -> bool:
        """Whether the oldest partition goes, with no archive. One from a larger retention may be
        most of the log, and then it stays until the newer ones have grown.
        """
        is_over = 0 < self.retain_bytes < plain_bytes
        return is_over and plain_bytes - oldest_bytes >= self.retain_bytes // 2
