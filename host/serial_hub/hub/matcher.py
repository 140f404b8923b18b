"""Find a match that spans any number of chunks, in the text as it is shown or in exact bytes."""

import bisect
import re

from serial_hub.text.lines import MOVES_BACK, condensed, seeks_text, shown
from serial_hub.text.patterns import Groups, Pattern

MAX_LOOKBACK_BYTES = 64 * 1024
# Kept even where no match has begun, for look-behinds and for unfinished escape sequences.
_CONTEXT_BYTES = 512
_EARLIER = b"\x7f"
"""Stands for the part of a line that an earlier read has taken."""
_ERASURE = re.compile(f"(?:{MOVES_BACK.pattern})+".encode())
# A shorter line may yet turn out to be a binary frame, in which 0x08 erases nothing.
_UP_TO_LAST_ERASURE = re.compile(f"(?s).{{64,}}(?={MOVES_BACK.pattern})".encode())
_UNFINISHED_ESCAPE = re.compile(
    rb"\x1b(?:\[[0-?]*[ -/]*|[\]PX^_][^\x07\x1b\r\n]{0,256}\x1b?|[ -/]*)\Z"
)


class Matcher:
    def __init__(self, sought: bytes | Pattern, charset: str, *, ignore_ansi: bool) -> None:
        self._sought = sought
        self._charset = charset
        self._as_shown = (
            ignore_ansi and seeks_text(sought.decode(charset, "replace"))
            if isinstance(sought, bytes)
            else not sought.seeks_controls
        )
        self.groups: Groups | None = None
        """What the pattern captured in its last match."""
        self.restart()

    def restart(self, *, mid_line: bool = False) -> None:
        self._seen = _EARLIER if mid_line else b""
        self._mid_line, self._clipped = mid_line, False

    async def end_of_match(self, data: bytes) -> int | None:
        """How many bytes of `data` complete the first match."""
        if not (self._as_shown and _has_escapes(data)):
            return await self._add(data)
        # Text that is erased was shown until then, so it matches however the chunks fall.
        start = 0
        for end in [*(erasure.start() for erasure in _ERASURE.finditer(data)), len(data)]:
            if (count := await self._add(data[start:end])) is not None:
                return start + count
            start = end
        return None

    async def _add(self, data: bytes) -> int | None:
        window = self._seen + data
        visible = self._visible(window)
        is_plain = visible is window
        end, needed = await self._search(visible)
        if end is not None and is_plain:
            return max(end - len(self._seen), 0)
        if end is not None:

            def shows_match(count: int) -> bool:
                return self._visible(self._seen + data[:count]).startswith(visible[:end])

            count = bisect.bisect_left(range(len(data)), True, key=shows_match)
            # The next read must not begin inside an escape sequence.
            while count < len(data) and _UNFINISHED_ESCAPE.search(self._seen + data[:count]):
                count += 1
            return count
        keep = needed + _CONTEXT_BYTES + len(window) - len(visible)
        keep = min(keep, MAX_LOOKBACK_BYTES + (needed if isinstance(self._sought, bytes) else 0))
        if (cut := len(window) - keep) > 0:
            # Half an escape sequence would pass for text.
            escape = window.rfind(b"\x1b", max(cut - _CONTEXT_BYTES, 0), cut)
            window, self._clipped = window[cut if escape < 0 else escape :], True
        self._seen = window if is_plain else self._condensed(window)
        return None

    def _condensed(self, raw: bytes) -> bytes:
        """Otherwise each update of a progress line would replay all the earlier ones."""
        start = max(raw.rfind(b"\n"), raw.rfind(b"\r")) + 1
        if not (edited := _UP_TO_LAST_ERASURE.match(raw, start)):
            return raw
        text = condensed(edited[0].decode(self._charset, "surrogateescape"))
        return raw[:start] + text.encode(self._charset, "surrogateescape") + raw[edited.end() :]

    def _visible(self, raw: bytes) -> bytes:
        if not (self._as_shown and _has_escapes(raw)):
            return raw
        text = _UNFINISHED_ESCAPE.sub(b"", raw).decode(self._charset, "surrogateescape")
        return shown(text).encode(self._charset, "surrogateescape")

    async def _search(self, data: bytes) -> tuple[int | None, int]:
        """Where the match ends, or else how many of the last bytes may be the start of one."""
        if isinstance(self._sought, bytes):
            index = data.find(self._sought)
            return (index + len(self._sought) if index >= 0 else None), len(self._sought)
        text = data.decode(self._charset, "surrogateescape")
        # Starting one in keeps `^` from matching where the window happens to begin.
        start = int(self._clipped or (self._mid_line and data[:1] == _EARLIER))
        span, groups = await self._sought.find_or_begun(text, start)
        part = text[: span[1]] if groups else text[span[0] :]
        size = len(part.encode(self._charset, "surrogateescape"))
        if not groups:
            return None, size
        whole, *numbered = map(self._as_text, [groups.whole, *groups.numbered])
        named = {name: self._as_text(value) for name, value in groups.named.items()}
        self.groups = Groups(whole or "", numbered, named)
        return size, 0

    def _as_text(self, captured: str | None) -> str | None:
        if not captured:
            return captured
        data = captured.encode(self._charset, "surrogateescape")
        return data.removeprefix(_EARLIER * self._mid_line).decode(self._charset, "replace")


def _has_escapes(data: bytes) -> bool:
    return 0x1B in data or 0x08 in data or 0x07 in data
