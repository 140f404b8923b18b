"""A boot or a crash, as it is recognised and stored."""

import re
from collections import Counter
from collections.abc import Iterable

import msgspec

BOOT = "boot"
_MOST_NAMED, _LONGEST_NAME = 4, 80
_VARYING_NUMBER = re.compile(r"0x[0-9a-fA-F]{5,}|\b[0-9a-f]{8,}\b|\d{4,}|\d+(?= bytes)")
_ANY_NUMBER = re.compile(rf"{_VARYING_NUMBER.pattern}|\b\d+\b")
# After a call through a null pointer. ESP-IDF subtracts 3 from each address on Xtensa.
_NULL_ADDRESSES = (0, 0xFFFFFFFD)


class PrintedFrame(msgspec.Struct, frozen=True, omit_defaults=True):
    """As much of a frame as the device printed."""

    address: int | None = None
    function: str | None = None
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        if self.file:
            return f"{self.file}:{self.line}" if self.line else self.file
        return self.function or f"0x{self.address or 0:08x}"


class Incident(msgspec.Struct, omit_defaults=True):
    kind: str
    cause: str
    """Of a boot: the reset reason, if the device printed one."""
    ts: int
    seq: int
    last_seq: int
    place: str = ""
    uptime_ms: int | None = None
    frames: list[PrintedFrame] = []
    """Innermost first."""
    elf_sha256: str | None = None
    """The start of the hash, as the device printed it in the crash or else at its boot."""
    text: str = ""
    """Of a crash: its lines, and those before it."""
    count: int = 1
    """Above 1 where old ones alike were folded. The other fields are those of the last."""
    first_ts: int | None = None
    first_seq: int | None = None

    @property
    def is_crash(self) -> bool:
        return self.kind != BOOT

    @property
    def earliest_ts(self) -> int:
        return self.ts if self.first_ts is None else self.first_ts

    @property
    def earliest_seq(self) -> int:
        return self.seq if self.first_seq is None else self.first_seq

    @property
    def addresses(self) -> list[int]:
        """Those that the device gave no name for."""
        return [f.address for f in self.frames if f.address is not None and not f.function]

    @property
    def signature(self) -> tuple[str, ...]:
        """The same for repeats of one fault in one build."""
        frames = (str(each) for each in self.frames if each.address not in _NULL_ADDRESSES)
        # A message from a known place may print values, such as an index that was out of bounds.
        cause = (_ANY_NUMBER if self.place else _VARYING_NUMBER).sub("", self.cause)
        build = (self.elf_sha256 or "")[:8] if self.is_crash else ""
        return self.kind, cause, self.place or next(frames, ""), build

    def __str__(self) -> str:
        return f"{self.kind} ({self.cause})" if self.cause else self.kind


def named(incidents: Iterable[Incident]) -> list[str]:
    """A few short names, crashes first, for a wait to say what it saw."""
    crashes_first = sorted(incidents, key=lambda each: not each.is_crash)
    counts = Counter(str(each)[:_LONGEST_NAME] for each in crashes_first)
    return [name if n == 1 else f"{name}, {n} times" for name, n in counts.items()][:_MOST_NAMED]
