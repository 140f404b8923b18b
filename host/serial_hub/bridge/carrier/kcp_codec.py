"""KCP in stream mode, as protocol/CARRIERS.md sets it. The caller owns the socket and the clock."""

import math
import struct
from collections.abc import Iterator
from dataclasses import dataclass

MAX_DATAGRAM_BYTES = 1200
WINDOW = 128
_SEGMENT = struct.Struct("<IBBHIIII")  # conv, cmd, frg, wnd, ts, sn, una, len
_MAX_DATA_BYTES = MAX_DATAGRAM_BYTES - _SEGMENT.size
_PUSH, _ACK, _ASK_WINDOW, _TELL_WINDOW = range(81, 85)
_MASK = 0xFFFF_FFFF

_FIRST_TIMEOUT_MS, _MIN_TIMEOUT_MS, _MAX_TIMEOUT_MS = 200, 30, 1000
_MIN_MARGIN_MS = 10
_SKIPS_BEFORE_RESEND = 2
_MAX_BLIND_RESENDS = 4
_PROBE_MS = 250
_FIRST_CONGESTION_BYTES, _MIN_CONGESTION_BYTES = 10 * _MAX_DATA_BYTES, 4 * _MAX_DATA_BYTES


@dataclass
class _Sent:
    data: bytes
    sent_at: int
    timeout_ms: int
    skips: int = 0
    """How many segments that left after it have been acknowledged."""


class _Congestion:
    """The window, which gives way on a full link but not to the odd loss on an empty one."""

    def __init__(self) -> None:
        self.window_bytes = _FIRST_CONGESTION_BYTES
        self._has_lost = self._is_queueing = False
        self._shortest_round_trip_ms = math.inf

    def on_arrived(self, size: int, in_flight_bytes: int) -> None:
        """It doubles in each round trip until the first loss, and then gains a segment in each."""
        if 2 * in_flight_bytes >= self.window_bytes:  # A window that is not used must not grow.
            step = math.ceil(size * _MAX_DATA_BYTES / self.window_bytes)
            self.window_bytes += step if self._has_lost else size

    def on_round_trip(self, sample_ms: int, smoothed_ms: float) -> None:
        self._shortest_round_trip_ms = min(self._shortest_round_trip_ms, sample_ms)
        self._is_queueing = smoothed_ms > self._shortest_round_trip_ms * 9 / 8

    def on_lost(self, size: int) -> None:
        """With no queue on the way, it was more likely noise than a full link."""
        self._has_lost = True
        step = 2 * size if self._is_queueing else size // 2
        self.window_bytes = max(self.window_bytes - step, _MIN_CONGESTION_BYTES)


class Conversation:
    def __init__(self, conv: int) -> None:
        self._conv = conv
        self._in_flight: dict[int, _Sent] = {}
        self._in_flight_bytes = self._flushed_bytes = 0
        """What is unacknowledged now, and what was after the last `flush`."""
        self._congestion = _Congestion()
        self._early: dict[int, bytes] = {}
        self._next_to_send = self._next_to_receive = 0
        """These do not wrap, as the numbers on the wire do."""
        self._peer_window = 1  # Until the peer has said how small it is.
        self._answers: list[tuple[int, int, int]] = []
        self._probe_at: int | None = None
        self._round_trip_ms: float | None = None
        self._variation_ms = 0.0
        self._echoed_at = 0
        """When the segment left that was acknowledged last."""

    def receive(self, datagram: bytes, now_ms: int) -> bytes:
        """Return the stream's next bytes. A malformed segment ends the datagram."""
        start = 0
        while start + _SEGMENT.size <= len(datagram):
            conv, command, _, window, ts, sn, una, size = _SEGMENT.unpack_from(datagram, start)
            start += _SEGMENT.size + size
            if conv != self._conv or start > len(datagram) or not _PUSH <= command <= _TELL_WINDOW:
                break
            self._peer_window = window
            if command == _ACK:
                self._on_ack(_near(sn, self._next_to_send), _near(ts, now_ms), now_ms)
            elif command == _PUSH:
                self._on_push(_near(sn, self._next_to_receive), ts, datagram[start - size : start])
            elif command == _ASK_WINDOW:
                self._answers.append((_TELL_WINDOW, 0, 0))
            while self._in_flight and self._oldest < _near(una, self._next_to_send):
                self._retire(self._oldest)
        ready = []
        while self._next_to_receive in self._early:
            ready.append(self._early.pop(self._next_to_receive))
            self._next_to_receive += 1
        return b"".join(ready)

    def flush(self, unsent: bytearray, now_ms: int) -> list[bytes]:
        """Take from `unsent` what the peer has room for, and return the datagrams that are due."""
        segments = [self._segment(*answer) for answer in self._answers]
        self._answers.clear()
        timed_out = {number for number, due_ms in self._time_outs() if now_ms >= due_ms}
        for number, sent in self._in_window():
            if number in timed_out:
                sent.timeout_ms = min(sent.timeout_ms * 3 // 2, _MAX_TIMEOUT_MS)
            elif sent.skips < _SKIPS_BEFORE_RESEND:
                continue
            self._congestion.on_lost(len(sent.data))
            sent.sent_at, sent.skips = now_ms, 0
            segments.append(self._segment(_PUSH, now_ms, number, sent.data))
        while unsent and self._has_room:
            data = bytes(unsent[:_MAX_DATA_BYTES])
            del unsent[:_MAX_DATA_BYTES]
            self._in_flight[self._next_to_send] = _Sent(data, now_ms, self._timeout_ms)
            segments.append(self._segment(_PUSH, now_ms, self._next_to_send, data))
            self._in_flight_bytes += len(data)
            self._next_to_send += 1
        self._flushed_bytes = self._in_flight_bytes
        if self._in_flight or not unsent:
            self._probe_at = None
        elif self._probe_at is None or now_ms >= self._probe_at:
            if self._probe_at is not None:  # The news of an open window may have been lost.
                segments.append(self._segment(_ASK_WINDOW, 0, 0))
            self._probe_at = now_ms + _PROBE_MS
        return _packed(segments)

    @property
    def due_ms(self) -> int | None:
        """When `flush` must be called, if nothing happens first."""
        return min((due_ms for _, due_ms in self._time_outs()), default=self._probe_at)

    def _time_outs(self) -> Iterator[tuple[int, int]]:
        """Until a later segment has arrived, one may only be queued on a slow link. Sending a whole
        window of those again would fill that link with copies, so only the oldest few time out.
        """
        for rank, (number, sent) in enumerate(self._in_window()):
            if rank < _MAX_BLIND_RESENDS or sent.skips or sent.sent_at < self._echoed_at:
                yield number, sent.sent_at + max(sent.timeout_ms, self._timeout_ms)

    def _in_window(self) -> Iterator[tuple[int, _Sent]]:
        """The congestion window holds the oldest segments. No other is sent again."""
        older_bytes = 0
        for number, sent in self._in_flight.items():
            if older_bytes >= self._congestion.window_bytes:
                return
            yield number, sent
            older_bytes += len(sent.data)

    @property
    def _has_room(self) -> bool:
        return (
            self._next_to_send < self._oldest + min(self._peer_window, WINDOW)
            and self._in_flight_bytes < self._congestion.window_bytes
        )

    @property
    def _oldest(self) -> int:
        return next(iter(self._in_flight), self._next_to_send)

    @property
    def _timeout_ms(self) -> int:
        if self._round_trip_ms is None:
            return _FIRST_TIMEOUT_MS
        estimate = self._round_trip_ms + max(4 * self._variation_ms, _MIN_MARGIN_MS)
        return max(round(estimate), _MIN_TIMEOUT_MS)

    def _on_push(self, number: int, ts: int, data: bytes) -> None:
        if number < self._next_to_receive + WINDOW:
            self._answers.append((_ACK, ts, number))
            if number >= self._next_to_receive:
                self._early.setdefault(number, data)

    def _on_ack(self, number: int, sent_at: int, now_ms: int) -> None:
        if (sample := now_ms - sent_at) >= 0:  # Smoothed as in RFC 6298.
            self._echoed_at = sent_at
            if self._round_trip_ms is None:
                self._round_trip_ms, self._variation_ms = sample, sample / 2
            else:
                self._variation_ms += (abs(sample - self._round_trip_ms) - self._variation_ms) / 4
                self._round_trip_ms += (sample - self._round_trip_ms) / 8
            self._congestion.on_round_trip(sample, self._round_trip_ms)
        if number in self._in_flight:
            self._retire(number)
            for earlier, sent in self._in_flight.items():
                if earlier > number:
                    break
                sent.skips += sent.sent_at <= sent_at

    def _retire(self, number: int) -> None:
        size = len(self._in_flight.pop(number).data)
        self._in_flight_bytes -= size
        self._congestion.on_arrived(size, self._flushed_bytes)

    def _segment(self, command: int, ts: int, number: int, data: bytes = b"") -> bytes:
        numbers = (each & _MASK for each in (ts, number, self._next_to_receive))
        return _SEGMENT.pack(self._conv, command, 0, WINDOW, *numbers, len(data)) + data


def _near(wrapped: int, reference: int) -> int:
    """The number closest to `reference` that has these low 32 bits."""
    return reference + ((wrapped - reference + 2**31) & _MASK) - 2**31


def _packed(segments: list[bytes]) -> list[bytes]:
    datagrams: list[bytes] = []
    for segment in segments:
        if datagrams and len(datagrams[-1]) + len(segment) <= MAX_DATAGRAM_BYTES:
            datagrams[-1] += segment
        else:
            datagrams.append(segment)
    return datagrams
