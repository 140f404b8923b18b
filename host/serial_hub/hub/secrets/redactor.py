"""Star echoes on their way to the log and to readers. Every byte keeps its offset."""

import asyncio
import bisect
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import msgspec

from serial_hub.hub.secrets.echoes import DISTINCT_BYTES, Findings, Secret, Span, views_of
from serial_hub.logs.records import Event, Received, Record
from serial_hub.pieces import Chunk, now_ms

ECHO_WINDOW_S = 2.0
_EXPIRY_CHECK_S = 0.25
# Bytes that are searched again after they were passed on, for an echo that goes on from them.
_CONTEXT_BYTES = 256
_LINE_TEXT = re.compile(rb"[^\r\n]+")
_UNKNOWN_ECHO = (
    "a secret was sent just before the last hub lost this port, so the output that may hold its "
    "echo is starred"
)


@dataclass
class Window:
    """Output that may hold the echo of a secret which this hub does not know."""

    offset: int
    seconds: float
    until: float | None
    """On the monotonic clock. None if that is unknown: then `seconds` count from the first byte."""


class _Echo(msgspec.Struct):
    start: int
    end: int
    sender: object


class Redactor:
    """Passes records on in order, holding back bytes that may turn out to start an echo."""

    def __init__(
        self,
        pass_on: Callable[[Record], None],
        on_release: Callable[[], None] = lambda: None,
        windows: Iterable[Window] = (),
    ) -> None:
        self._pass_on = pass_on
        self._on_release = on_release
        self._windows = [replace(window) for window in windows]
        self._has_explained = False
        self._secrets: list[Secret] = []
        self._expiry: asyncio.TimerHandle | None = None
        self._echoes: list[_Echo] = []
        """In order, and none overlaps another."""
        self._held: list[Record] = []
        self._context = b""
        self._begun: list[tuple[Span, Secret]] = []
        self._undecided_from: int | None = None

    def expect(self, secret: Secret) -> None:
        if secret not in self._secrets:
            self._secrets.append(secret)

    def sent(self, secret: Secret) -> None:
        secret.until = time.monotonic() + ECHO_WINDOW_S

    @property
    def lacks_an_echo(self) -> bool:
        """Whether neither a secret's echo nor anything later has come."""
        return not all(secret.is_echoed for secret in self._secrets)

    def awaits_echo_for_s(self) -> float:
        """How long an echo that has not come may still take."""
        ends = [secret.until for secret in self._secrets if not secret.is_echoed]
        return min(max(max(ends, default=0) - time.monotonic(), 0), ECHO_WINDOW_S)

    def add(self, record: Record) -> None:
        if not (self._secrets or self._held or self._windows):
            self._pass_on(record)
            return
        if isinstance(record, Received):
            # By the time of capture, so that an echo that a cut link delays is still caught. A
            # record's age, unlike its time, stays right when the wall clock is set.
            captured = time.monotonic() - max(now_ms() - record.ts, 0) / 1000
            self._secrets = [secret for secret in self._secrets if captured <= secret.until]
            self._star_windows(record, captured)
            self._held.append(record)
            self._search()
        else:
            self._held.append(record)
        self._release()

    def flush(self) -> None:
        """Release all that is held back, where no echo can continue, as at a gap."""
        self._give_up(lambda secret: True)
        self._context = b""

    def readable_end(self, reader: object, stream_end: int) -> int:
        if self._undecided_from is None or all(s.sender is reader for _, s in self._begun):
            return stream_end
        return self._undecided_from

    def as_seen_by(self, reader: object, chunk: Chunk, oldest_offset: int) -> Chunk:
        if not self._echoes:
            return chunk
        del self._echoes[: self._first_echo_past(min(oldest_offset, chunk.offset))]
        data = bytearray(chunk.data)
        for echo in self._echoes_in(chunk.offset, chunk.end):
            if echo.sender is not reader:
                size = echo.end - echo.start
                data[echo.start - chunk.offset : echo.end - chunk.offset] = b"*" * size
        return Chunk(chunk.offset, bytes(data))

    def _star_windows(self, record: Received, captured: float) -> None:
        for window in list(self._windows):
            skipped = max(window.offset - record.offset, 0)
            if skipped >= len(record.data):
                continue
            if window.until is None:
                window.until = captured + window.seconds
            if captured > window.until:
                self._windows.remove(window)
                continue
            if not self._has_explained:
                self._has_explained = True
                self._held.append(Event(record.offset, "secret", _UNKNOWN_ECHO, record.ts))
            for text in _LINE_TEXT.finditer(record.data, skipped):
                self._star(record.offset + text.start(), record.offset + text.end(), None)

    def _search(self) -> None:
        self._begun = []
        if not self._secrets:
            self._context = b""
            return
        received = [record for record in self._held if isinstance(record, Received)]
        first = received[0].offset
        base = first - len(self._context)
        data = self._context + b"".join(record.data for record in received)
        views = views_of(data, base)
        for secret in self._secrets:
            found = Findings()
            secret.search(data, base, views, found)
            for start, end in found.echoes:
                self._star(max(start, first), end, secret.sender)
            self._begun += [((max(a, first), b), secret) for a, b in found.begun if b > first]

    def _star(self, start: int, end: int, sender: object) -> None:
        """Add the parts of that stretch that are not starred yet."""
        for taken in [*self._echoes_in(start, end), _Echo(end, end, None)]:
            if start < taken.start:
                index = self._first_echo_past(start)
                before = self._echoes[index - 1] if index else None
                if before and before.end == start and before.sender is sender:
                    before.end = taken.start
                else:
                    self._echoes.insert(index, _Echo(start, taken.start, sender))
            start = taken.end

    def _first_echo_past(self, offset: int) -> int:
        return bisect.bisect_right(self._echoes, offset, key=lambda echo: echo.end)

    def _echoes_in(self, start: int, end: int) -> list[_Echo]:
        last = bisect.bisect_left(self._echoes, end, key=lambda echo: echo.start)
        return [
            _Echo(max(echo.start, start), min(echo.end, end), echo.sender)
            for echo in self._echoes[self._first_echo_past(start) : last]
        ]

    def _expire(self) -> None:
        self._expiry = None
        # An editor that wraps with a line feed goes on at once. So this was another line's end.
        last = self._last_held()
        has_ended = bool(
            last and last.data.endswith(b"\n") and now_ms() - last.ts >= _EXPIRY_CHECK_S * 1000
        )
        self._give_up(lambda secret: has_ended or secret.until <= time.monotonic())
        self._on_release()

    def _give_up(self, is_over: Callable[[Secret], bool]) -> None:
        """Stop waiting for the rest of an echo. A long start that broke off is starred."""
        broke_off = (last := self._last_held()) and not last.data.endswith(b"\n")
        for (start, end), secret in self._begun:
            if broke_off and is_over(secret) and end - start >= DISTINCT_BYTES:
                self._star(start, end, secret.sender)
        self._begun = [(span, secret) for span, secret in self._begun if not is_over(secret)]
        self._release()

    def _last_held(self) -> Received | None:
        return next((each for each in reversed(self._held) if isinstance(each, Received)), None)

    def _release(self) -> None:
        self._undecided_from = min((start for (start, _), _ in self._begun), default=None)
        held, self._held = self._held, []
        for record in held:
            if self._held:
                self._held.append(record)
            elif isinstance(record, Received):
                self._release_bytes(record)
            else:
                self._pass_on(record)
        if self._held and self._expiry is None:
            self._expiry = asyncio.get_running_loop().call_later(_EXPIRY_CHECK_S, self._expire)

    def _release_bytes(self, record: Received) -> None:
        """Pass on the decided part of `record`, with its echoes starred; hold the rest."""

        def part(start: int, end: int) -> Received:
            data = record.data[start - record.offset : end - record.offset]
            return Received(start, data, record.ts, False, record.ts_estimated)

        position = record.offset
        limit = record_end = record.offset + len(record.data)
        if self._undecided_from is not None:
            limit = max(min(self._undecided_from, record_end), position)
        if self._secrets:
            self._context = (self._context + part(position, limit).data)[-_CONTEXT_BYTES:]
        for echo in self._echoes_in(position, limit) if position < limit else []:
            if position < echo.start:
                self._pass_on(part(position, echo.start))
            stars = b"*" * (echo.end - echo.start)
            self._pass_on(Received(echo.start, stars, record.ts, True, record.ts_estimated))
            position = echo.end
        if position < limit:
            self._pass_on(part(position, limit))
        if limit < record_end:
            self._held.append(part(limit, record_end))
