"""Decode both directions of a port, each apart from the other."""

from collections import deque

from serial_hub.framing.at import At
from serial_hub.framing.base import Frame, Framer
from serial_hub.framing.delimited import TextLines
from serial_hub.logs.records import Received, Sent


class Splitter:
    """A sent frame's offset is its place in the received stream, as in the log."""

    def __init__(self, framer: Framer, offset: int) -> None:
        self.rx = framer
        self.rx.offset = offset
        self.tx = (TextLines if isinstance(framer, At) else type(framer))(framer.options)
        self.tx.direction = "tx"
        self.last_write: Sent | None = None
        self._writes: deque[tuple[int, Sent]] = deque()
        """For each write with bytes in `tx`: their offset there, and the write."""

    @property
    def end(self) -> int:
        return self.rx.offset + len(self.rx.pending)

    def resume_point(self, frame: Frame) -> int | None:
        """An offset at this frame from which a new splitter would decode the same, if any."""
        offset = frame.offset if frame.explains_next else frame.end
        has_later_write = self.last_write is not None and self.last_write.offset >= offset
        is_amiss = frame.stray or frame.unsolicited or self.tx.pending or has_later_write
        return None if is_amiss or frame.direction == "tx" else offset

    def add(self, record: Received | Sent, ts_error_ms: int = 0) -> list[Frame]:
        if isinstance(record, Received):
            return self.end_writes() + self.rx.feed(record.data, record.ts, ts_error_ms)
        self.last_write = record
        self._writes.append((self.tx.offset + len(self.tx.pending), record))
        unanswered = self.rx.heard_request(record.data)
        return unanswered + self._sent(self.tx.feed(record.data, record.ts))

    def end_writes(self) -> list[Frame]:
        """What has been written is all there is, for now."""
        return self._sent(self.tx.silence()) if self.tx.pending and self.tx.silence_ms else []

    def _sent(self, frames: list[Frame]) -> list[Frame]:
        for frame in frames:
            write = self._write_at(frame.offset)
            frame.offset = frame.end = write.offset
            frame.details["by"] = write.by
        self._write_at(self.tx.offset)
        return frames

    def _write_at(self, position: int) -> Sent:
        """The write that holds that byte. Earlier writes are forgotten."""
        while len(self._writes) > 1 and self._writes[1][0] <= position:
            self._writes.popleft()
        return self._writes[0][1]
