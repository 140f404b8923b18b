"""What any stretch of a port's stream is made of: bytes, and gaps where bytes are missing."""

import time

import msgspec


class Chunk(msgspec.Struct, frozen=True):
    offset: int
    data: bytes

    @property
    def end(self) -> int:
        return self.offset + len(self.data)


class Gap(msgspec.Struct, frozen=True, eq=False):
    """A gap of known size takes up that many offsets; one of unknown size takes none."""

    offset: int
    size: int | None
    reason: str

    @property
    def end(self) -> int:
        return self.offset + (self.size or 0)

    def within(self, start: int, end: int) -> "Gap | None":
        if self.size is None:
            return self if start <= self.offset <= end else None
        start, end = max(start, self.offset), min(end, self.end)
        return Gap(start, end - start, self.reason) if start < end else None


Piece = Chunk | Gap


def now_ms() -> int:
    return time.time_ns() // 1_000_000
