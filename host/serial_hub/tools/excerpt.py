"""Show received bytes as a result of bounded size."""

import bisect
import codecs
import json
import re
from collections import deque
from collections.abc import Callable

import msgspec

from serial_hub.operations.base import MAX_RESULT_BYTES
from serial_hub.pieces import Gap, Piece
from serial_hub.text import lines
from serial_hub.tools.tool import Result

ALWAYS_HEX_BYTES = 128
MAX_LISTED_GAPS = 16
# Room for the fields that are added around an excerpt, such as the connection's id.
_ENVELOPE_BYTES = 400
_QUOTING_FIELDS = ("groups", "named_groups", "failed_on", "replies", "incidents")
_LONGEST_CHARACTER = 4

_LINE_START = re.compile(rb"\n(?!\Z)|\r(?=[^\r\n])")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f-\x9f]")


def json_size(value: object) -> int:
    """The most that any usual JSON encoder makes of `value`."""
    try:
        compact = msgspec.json.encode(value)
    except UnicodeEncodeError:  # A path that is not UTF-8.
        return len(json.dumps(value))
    if not compact.isascii() or b"\x7f" in compact:
        return len(json.dumps(value))
    return len(compact) + compact.count(b",") + compact.count(b'":')  # A space may follow each.


def has_controls(text: str) -> bool:
    return _CONTROL.search(text) is not None


class Style(msgspec.Struct, frozen=True):
    charset: str
    include_hex: bool | None = None
    strip_ansi: bool = False
    last_lines: int | None = None


class Shown(msgspec.Struct, frozen=True):
    fields: Result
    end: int
    unfinished_character: bytes


class _Text(msgspec.Struct, frozen=True):
    text: str
    clean: bool
    unfinished: bytes


class Excerpt:
    """Collects a stretch of the stream, keeping its gaps and both of its ends."""

    def __init__(self, start: int, max_bytes: int | None = None, *, all_gaps: bool = False) -> None:
        self.start = self.end = start
        self.size = 0
        self.gaps: list[Gap] = []
        self._most_gaps = None if all_gaps else MAX_LISTED_GAPS
        self._bounded = max_bytes is None
        self._keep = max_bytes or MAX_RESULT_BYTES
        self._room = MAX_RESULT_BYTES - _ENVELOPE_BYTES
        self._head = bytearray()
        self._tail = bytearray()

    def add(self, piece: Piece) -> None:
        self.end = piece.end
        if isinstance(piece, Gap):
            self.gaps.append(piece)
            return
        self.size += len(piece.data)
        self._head += piece.data[: self._keep - len(self._head)]
        self._tail += piece.data
        del self._tail[:-MAX_RESULT_BYTES]

    def leave_room_for(self, fields: Result) -> None:
        """For those of a result's other fields that quote the device."""
        quoting = [fields[name] for name in _QUOTING_FIELDS if name in fields]
        if quoting:
            self._room = max(self._room - json_size(quoting), _ENVELOPE_BYTES)

    def last_text(self, style: Style, count: int) -> str:
        return _decode(self._aligned_tail(count, style), style).text

    def oldest_part(self, style: Style, unfinished: bytes) -> Shown:
        """As much from the start as fits; the rest is left for the next read."""

        def show(count: int) -> Shown:
            data = self._aligned_head(count, style, unfinished)
            end = self.end if len(data) == self.size else self._offset_after(len(data))
            return self._show(style, _decode(data, style, unfinished), data, len(data), end)

        return self._largest(show, len(self._head))

    def head_and_tail(self, style: Style, unfinished: bytes) -> Shown:
        """All of it if that fits, and otherwise both ends and the range between them."""
        if style.last_lines and (count := self._size_of_last(style.last_lines)) < self.size:
            return self._largest(lambda count: self._last_part(style, count), count)
        if self.size == len(self._head):
            data = bytes(self._head)
            whole = self._show(style, _decode(data, style, unfinished), data, self.size, self.end)
            if self._fits(whole):
                return whole

        def show(count: int) -> Shown:
            head = self._aligned_head(count, style, unfinished)
            tail = self._aligned_tail(count, style)
            first, last = _decode(head, style, unfinished), _decode(tail, style)
            omitted = self.size - len(head) - len(tail)
            text = f"{first.text}\n[... {omitted} bytes omitted ...]\n{last.text}"
            joined = _Text(text, first.clean and last.clean, last.unfinished)
            shown = self._show(style, joined, head + tail, self.size, self.end)
            shown.fields["omitted"] = self._range(len(head), omitted)
            return shown

        return self._largest(show, min(len(self._head), (self.size - 1) // 2))

    def gap_fields(self, end: int) -> Result:
        gaps = [gap for gap in self.gaps if gap.end <= end]
        fields: Result = {}
        if listed := gaps[: self._most_gaps]:
            fields["gaps"] = [_gap_fields(gap) for gap in listed]
        if unlisted := len(gaps) - len(listed):
            fields["more_gaps"] = unlisted
        return fields

    @property
    def _ending(self) -> bytearray:
        return self._head if self.size == len(self._head) else self._tail

    def _size_of_last(self, line_count: int) -> int:
        """An unfinished line counts. Lines that are past what is kept do not."""
        starts = _LINE_START.finditer(self._ending)
        kept = deque((found.end() for found in starts), line_count)
        return len(self._ending) - (kept[0] if len(kept) == line_count else 0)

    def _last_part(self, style: Style, count: int) -> Shown:
        tail = self._aligned_tail(count, style)
        shown = self._show(style, _decode(tail, style), tail, self.size, self.end)
        shown.fields["omitted"] = self._range(0, self.size - len(tail))
        return shown

    def _range(self, skipped: int, count: int) -> Result:
        start, end = self._offset_after(skipped), self._offset_after(skipped + count)
        return {"start_offset": start, "end_offset": end, "bytes": count}

    def _show(self, style: Style, text: _Text, data: bytes, size: int, end: int) -> Shown:
        fields: Result = {"text": text.text}
        wants_hex = size <= ALWAYS_HEX_BYTES or not text.clean
        if wants_hex if style.include_hex is None else style.include_hex:
            fields["hex"] = data.hex()
        fields |= {"bytes": size, "start_offset": self.start, "end_offset": end}
        return Shown(fields | self.gap_fields(end), end, text.unfinished)

    def _fits(self, shown: Shown) -> bool:
        if not self._bounded or shown.fields["bytes"] <= ALWAYS_HEX_BYTES:
            return True
        return json_size(shown.fields) <= self._room

    def _largest(self, show: Callable[[int], Shown], most: int) -> Shown:
        if self._fits(whole := show(most)):
            return whole
        count = bisect.bisect_left(range(most), True, key=lambda n: not self._fits(show(n))) - 1
        return show(count)

    def _offset_after(self, count: int) -> int:
        """The offset that follows the first `count` bytes and the gaps among or next to them."""
        offset = self.start + count
        for gap in self.gaps:
            if gap.offset <= offset:
                offset += gap.size or 0
        return offset

    def _aligned_head(self, count: int, style: Style, unfinished: bytes) -> bytes:
        """Where the cut is ours to choose, it does not divide a character."""
        data = bytes(self._head[:count])
        if self._bounded and count < self.size:
            return data[: max(count - len(_decode(data, style, unfinished).unfinished), 0)]
        return data

    def _aligned_tail(self, count: int, style: Style) -> bytes:
        data = bytes(self._ending[-count:]) if count else b""
        if count < self.size:
            for skipped in range(_LONGEST_CHARACTER):
                if _decode(data[skipped:], style).clean:
                    return data[skipped:]
        return data


def _decode(data: bytes, style: Style, unfinished: bytes = b"") -> _Text:
    if data.isascii() and not unfinished:
        text, left_over = data.decode(style.charset), b""
    else:
        decoder = codecs.getincrementaldecoder(style.charset)("replace")
        text, left_over = decoder.decode(unfinished + data), decoder.getstate()[0]
    clean = not (left_over or "\ufffd" in text or has_controls(text))
    return _Text(lines.shown(text) if style.strip_ansi else text, clean, left_over)


def _gap_fields(gap: Gap) -> Result:
    size = {} if gap.size is None else {"bytes": gap.size}
    return {"offset": gap.offset, **size, "reason": gap.reason}
