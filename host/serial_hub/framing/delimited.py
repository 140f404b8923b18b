"""Framings in which certain bytes, or silence, end a frame."""

import re
from collections.abc import Iterator
from functools import cached_property

from serial_hub.framing.base import OUTSIDE, Frame, Framer, marker_at, unsendable
from serial_hub.framing.checksums import CHECKSUMS, nmea_sentence

BURST_SILENCE_MS = 20
LINE_END = re.compile(rb"\r\n?|\n")

_CHECKED = ("checksum", "checksum_skip")


class Raw(Framer):
    """Each burst is a frame."""

    takes = (*_CHECKED, "newline")

    @property
    def silence_ms(self) -> int:
        return self.options.silence_ms or max(BURST_SILENCE_MS, int(4 * self.options.character_ms))

    def encode(self, payload: bytes) -> bytes:
        return self._with_checksum(payload)

    def _cut(self, *, quiet: bool) -> Iterator[Frame]:
        limit = self.options.max_frame_bytes
        while len(self.pending) >= limit or (quiet and self.pending):
            data = bytes(self.pending[:limit])
            yield self._take(len(data), data, self._check(data))


class Delimited(Framer):
    """Two delimiters in a row make no frame."""

    needs: tuple[str, ...] = ("delimiter",)
    takes: tuple[str, ...] = _CHECKED

    @property
    def _delimiter(self) -> bytes:
        return self.options.delimiter

    @cached_property
    def _ending(self) -> re.Pattern[bytes]:
        return re.compile(re.escape(self._delimiter))

    def encode(self, payload: bytes) -> bytes:
        body = self._stuff(self._with_checksum(payload))
        if (body + self._delimiter).find(self._delimiter) < len(body):
            raise unsendable("it or its checksum contains the delimiter")
        return body + self._delimiter

    def _cut(self, *, quiet: bool) -> Iterator[Frame]:
        reach = self.options.max_frame_bytes + len(self._delimiter)
        while True:
            if ending := self._ending.search(self.pending, 0, reach):
                if ending.start():
                    yield from self._finish(bytes(self.pending[: ending.start()]), ending.end())
                else:
                    self._skip(ending.end())
            elif len(self.pending) >= reach:
                yield self._take_overlong()
            else:
                return

    def _finish(self, body: bytes, size: int) -> Iterator[Frame]:
        try:
            data = self._unstuff(body)
        except ValueError as error:
            frame = self._take_unmarked(size, body, None)
            frame.error = frame.error or str(error)
            yield frame
        else:
            yield self._take_unmarked(size, data, self._check(data))

    def _stuff(self, data: bytes) -> bytes:
        return data

    def _unstuff(self, body: bytes) -> bytes:
        return body


class TextLines(Delimited):
    """CR, LF and CRLF all end a line."""

    needs = ()
    takes: tuple[str, ...] = ("newline",)
    _delimiter = b"\n"
    _ending = LINE_END

    def encode(self, payload: bytes) -> bytes:
        return end_line(payload, self.options.newline or b"\n")


class Nmea(TextLines):
    takes = ()
    _START = re.compile(rb"[$!]")

    def encode(self, payload: bytes) -> bytes:
        body = re.sub(rb"\*[0-9A-Fa-f]{2}$", b"", payload.rstrip(b"\r\n"))
        if re.search(rb"[\r\n*]", body) or self._START.search(body, 1):
            raise unsendable("a sentence cannot contain CR, LF, '*', '$' or '!'")
        return nmea_sentence(body)

    def _finish(self, body: bytes, size: int) -> Iterator[Frame]:
        # A sentence that has lost its line ending is followed at once by the next.
        *unended, last = filter(None, re.split(rb"(?=[$!])", body))
        for part in unended:
            yield self._sentence(part, len(part), ended=False)
        yield self._sentence(last, size - len(body) + len(last), ended=True)

    def _sentence(self, text: bytes, size: int, *, ended: bool) -> Frame:
        if not self._START.match(text):
            return self._take_stray(size, OUTSIDE)
        body, star, digits = text[1:].partition(b"*")
        if not (star or ended):
            return self._take_stray(size, "cut short by the next sentence")
        holds = digits.upper() == b"%02X" % CHECKSUMS["xor"].compute(body) if star else None
        frame = self._take(size, text, holds)
        frame.details["fields"] = body.decode("ascii", "replace").split(",")
        return frame


class Slip(Delimited):
    """RFC 1055."""

    needs = ()
    _delimiter = b"\xc0"

    def encode(self, payload: bytes) -> bytes:
        # The first END makes the receiver drop any noise that came before.
        return self._delimiter + super().encode(payload)

    def _stuff(self, data: bytes) -> bytes:
        return data.replace(b"\xdb", b"\xdb\xdd").replace(b"\xc0", b"\xdb\xdc")

    def _unstuff(self, body: bytes) -> bytes:
        if re.search(rb"\xdb(?![\xdc\xdd])", body):
            raise ValueError("invalid SLIP escape")
        return body.replace(b"\xdb\xdc", b"\xc0").replace(b"\xdb\xdd", b"\xdb")


class Cobs(Delimited):
    """Consistent Overhead Byte Stuffing, with a zero after each frame."""

    needs = ()
    _delimiter = b"\0"
    _FULL_BLOCK = 254

    def _stuff(self, data: bytes) -> bytes:
        body, runs = bytearray(), data.split(b"\0")
        for number, run in enumerate(runs, 1):
            # After a full block, an empty one stands for the zero; the last run has no zero.
            needs_empty_block = number < len(runs) or not run
            for at in range(0, len(run) + needs_empty_block, self._FULL_BLOCK):
                block = run[at : at + self._FULL_BLOCK]
                body += bytes([len(block) + 1]) + block
        return bytes(body)

    def _unstuff(self, body: bytes) -> bytes:
        data, at = bytearray(), 0
        while at < len(body):
            code = body[at]
            if at + code > len(body):
                raise ValueError("a COBS block runs past the end of the frame")
            data += body[at + 1 : at + code]
            at += code
            if code <= self._FULL_BLOCK and at < len(body):
                data.append(0)
        return bytes(data)


class Markers(Framer):
    needs = ("start", "end")
    takes = _CHECKED

    def encode(self, payload: bytes) -> bytes:
        start, end, body = self.options.start, self.options.end, self._with_checksum(payload)
        if (body + end).find(end) < len(body):
            raise unsendable("it or its checksum contains the end marker")
        return start + body + end

    def _cut(self, *, quiet: bool) -> Iterator[Frame]:
        start, end, limit = self.options.start, self.options.end, self.options.max_frame_bytes
        while self.pending:
            opens_at = marker_at(self.pending, start)
            is_open = self.pending.startswith(start, opens_at)
            if opens_at >= limit or (opens_at and (is_open or quiet)):
                yield self._take_stray(min(opens_at, limit), OUTSIDE)
                continue
            if not is_open:
                return
            reach = len(start) + limit + len(end)
            closes_at = self.pending.find(end, len(start), reach)
            if closes_at == len(start) and start == end:
                self._skip(len(start))  # That one closed a frame whose start was not seen.
            elif closes_at >= 0:
                yield self._finish(closes_at)
            elif len(self.pending) >= reach:
                yield self._cut_short(limit) or self._take_overlong()
            else:
                return

    def _finish(self, closes_at: int) -> Frame:
        data = bytes(self.pending[len(self.options.start) : closes_at])
        holds = self._check(data)
        if not holds and (fragment := self._cut_short(closes_at)):
            return fragment
        return self._take(closes_at + len(self.options.end), data, holds)

    def _cut_short(self, before: int) -> Frame | None:
        start = self.options.start
        reopens_at = self.pending.find(start, len(start), before)
        return self._take_stray(reopens_at, "no end marker") if reopens_at > 0 else None


def end_line(payload: bytes, newline: bytes) -> bytes:
    return payload if payload.endswith((b"\r", b"\n")) else payload + newline
