"""Choose the frames that a call returns, and show them in a result of bounded size."""

from collections import deque
from dataclasses import dataclass

from serial_hub.errors import Invalid
from serial_hub.framing.base import Frame, Framer
from serial_hub.text import lines
from serial_hub.tools.excerpt import ALWAYS_HEX_BYTES, json_size
from serial_hub.tools.extract import extract
from serial_hub.tools.frames.arguments import FramesArguments
from serial_hub.tools.tool import Result

# Room for the fields around the frames: gaps, what was sent, an unfinished frame.
_ENVELOPE_BYTES = 2560
# `extract` looks at more frames than a result could show.
_EXTRACT_ROOM_BYTES = 4 * 1024 * 1024


@dataclass(frozen=True)
class _Row:
    frame: Frame
    shown: Result
    size: int


class Page:
    def __init__(
        self, arguments: FramesArguments, charset: str, count: int | None, *, newest: bool = False
    ) -> None:
        """Keep the first `count` frames that pass the filters and fit, or the `newest`."""
        self._arguments = arguments
        self._charset = charset
        self._count = count
        self._newest = newest
        self._direction = arguments.direction or ("both" if arguments.looks_back else "rx")
        self._needle = arguments.hex_bytes("contains_hex")
        self._most_bytes = arguments.max_bytes - _ENVELOPE_BYTES
        self._room = _EXTRACT_ROOM_BYTES if arguments.extract else self._most_bytes
        self._rows: deque[_Row] = deque()
        self._size = self._counted = self._filtered = self._omitted = 0
        self.stopped_reason: str | None = None

    def add(self, frame: Frame) -> bool:
        """False if the frame must be left for the next call."""
        if self.stopped_reason:
            return False
        row = self._row(frame)
        reserved = row.size if row else 0
        if row and frame.unmatched and not self._fits(reserved):
            row, reserved, self._omitted = None, 0, self._omitted + 1
        self._drop_unmatched_for(reserved)
        if row and self._rows and not self._fits(reserved):
            self.stopped_reason = "max_bytes"
            return False
        for notice in filter(None, map(self._row, frame.notices)):
            if self._fits(reserved + notice.size):
                self._keep(notice)
            else:
                self._omitted += 1
        if row:
            self._keep(row)
        is_awaited = bool(row) and (frame.direction == "rx" or self._arguments.looks_back)
        self._counted += is_awaited and frame.counts
        if self._counted == self._count and not self._newest:
            self.stopped_reason = "count"
        return True

    def result(self, rest: Result) -> Result:
        """The frames and `rest`; or with `extract`, the `value` in their place."""
        path = self._arguments.extract
        lists: dict[str, list[Result]] = {"frames": []}
        for row in sorted(self._rows, key=lambda r: (r.frame.offset, r.frame.direction == "rx")):
            shown = row.shown | {"bytes": list(row.frame.data)} if path else row.shown
            lists.setdefault(_list_of(row.frame), []).append(shown)
        damaged = sum(bool(row.frame.error and not row.frame.unmatched) for row in self._rows)
        summary = {"count": len(lists["frames"]), "damaged": damaged}
        left_out = {"filtered": self._filtered, "omitted": self._omitted}
        summary |= {name: number for name, number in left_out.items() if number} | rest
        if doubt := next((row.shown["doubt"] for row in self._rows if "doubt" in row.shown), None):
            summary["doubt"] = doubt  # `extract` would hide it otherwise.
        if not path:
            return lists | summary
        value = extract(lists | summary, path)
        if (size := json_size(value)) > self._most_bytes:
            raise Invalid(
                f"'extract' selects {size} bytes, too many for the result; select less or raise "
                "max_bytes. The frames are still unread"
            )
        return {"value": value} | summary

    def _passes(self, frame: Frame, text: str) -> bool:
        arguments, sought = self._arguments, self._arguments.contains or ""
        return (
            len(frame.data) >= arguments.min_length
            and frame.ts >= (arguments.time_from or 0)
            and self._needle in frame.data
            and (sought in text or sought in lines.shown(text))
        )

    def _fits(self, size: int) -> bool:
        return self._newest or self._arguments.last_only or self._size + size <= self._room

    def _drop_unmatched_for(self, size: int) -> None:
        """Other traffic never crowds out the reply."""
        while not self._fits(size) and (
            row := next((each for each in reversed(self._rows) if each.frame.unmatched), None)
        ):
            self._rows.remove(row)
            self._size -= row.size
            self._omitted += 1

    def _keep(self, row: _Row) -> None:
        most_rows = (self._newest and self._count) or len(self._rows) + 1
        if self._arguments.last_only:
            most_rows = 1
            if self._rows and self._rows[-1].frame.counts and not row.frame.counts:
                self._omitted += 1
                return
        self._rows.append(row)
        self._size += row.size
        while self._size > self._room or len(self._rows) > most_rows:
            self._size -= self._rows.popleft().size
            self._omitted += 1

    def _row(self, frame: Frame) -> _Row | None:
        if self._direction not in (frame.direction, "both"):
            return None
        text = frame.data.decode(self._charset, "replace")
        if not self._passes(frame, text):
            self._filtered += 1
            return None
        shown: Result = {"ts": frame.ts, "dir": frame.direction, "offset": frame.offset}
        shown |= {"length": len(frame.data), "hex": frame.data.hex(), "text": text}
        shown["checksum_ok"] = frame.checksum_ok
        if frame.error:
            shown["error"] = frame.error
        if frame.unmatched:
            shown["reason"] = frame.unmatched
        whole, kept = shown | frame.details, len(frame.data)
        while (size := json_size(whole) + 2) > self._room:
            # The text of binary data is long and says little, so it gives way to the hex.
            head, kept = frame.data[: self._room // 3], min(kept * 3 // 4, self._room // 3)
            cut = {"hex": head.hex(), "text": head[:kept].decode(self._charset, "replace")}
            whole = shown | cut | {"truncated": True}
        return _Row(frame, whole, size)


def _list_of(frame: Frame) -> str:
    return "unsolicited" if frame.unsolicited else "unmatched" if frame.unmatched else "frames"


def unfinished_fields(framer: Framer) -> Result:
    if not framer.pending:
        return {}
    head = framer.pending[:ALWAYS_HEX_BYTES].hex()
    return {"unfinished": {"offset": framer.offset, "length": len(framer.pending), "hex": head}}
