"""Modbus RTU, requests and replies alike, since a listener on a bus hears both.

No computer sees a silence of 3.5 characters reliably: adapters join frames and split them. So a
frame ends where its function code says and its CRC agrees. Silence settles what is left, which is
damage and function codes that the standard does not size.
"""

import itertools
from collections.abc import Iterable, Iterator

from serial_hub.framing.base import SILENCE_MS, Frame, Framer, Options, unsendable
from serial_hub.framing.checksums import MODBUS_CRC
from serial_hub.framing.modbus_fields import EXCEPTION, MOST_TO_READ, READS, fields_of, packed_size

MIN_BYTES = 4
MAX_BYTES = 256
_HEAD_BYTES = 11  # Every function's byte count lies within these.
_PAUSE_CHARACTERS = 3.5
_MIN_PAUSE_MS = 2  # Capture times are whole milliseconds.

# For a request and a reply: the size without counted data, and where the count of that is.
_SHAPES: dict[int, tuple[tuple[int, int | None], ...]] = {
    **dict.fromkeys((1, 2, 3, 4), ((8, None), (5, 2))),
    **dict.fromkeys((5, 6, 8), ((8, None),)),
    7: ((4, None), (5, None)),
    11: ((4, None), (8, None)),
    **dict.fromkeys((12, 17), ((4, None), (5, 2))),
    **dict.fromkeys((15, 16), ((9, 6), (8, None))),
    **dict.fromkeys((20, 21), ((5, 2),)),
    22: ((10, None),),
    23: ((13, 10), (5, 2)),
    24: ((6, None), (6, 3)),
}
_BROADCAST = 0
_LAST_UNIT = 247
_WRITES = (5, 6, 15, 16, 21, 22)
# How many bytes after the function code a reply repeats from its request.
_REPEATED = {5: 4, 6: 4, 8: 2, 15: 4, 16: 4, 21: MAX_BYTES, 22: 6, 43: 1}
_DIAGNOSTICS, _RETURN_QUERY_DATA, _LISTEN_ONLY = 8, b"\0\0", b"\0\4"


class ModbusRtu(Framer):
    one_reply = True

    def __init__(self, options: Options, offset: int = 0) -> None:
        super().__init__(options, offset)
        self._ruled_out: set[int] = set()
        """Places in `pending` where no frame starts, so that noise is searched only once."""
        self._request = b""
        """The last frame on the line, if it was a request."""

    @property
    def silence_ms(self) -> int:
        return self.options.silence_ms or max(SILENCE_MS, round(self._pause_ms))

    @property
    def _pause_ms(self) -> float:
        return max(_PAUSE_CHARACTERS * self.options.character_ms, _MIN_PAUSE_MS)

    def encode(self, payload: bytes) -> bytes:
        if not MIN_BYTES <= len(payload) + MODBUS_CRC.size <= MAX_BYTES:
            raise unsendable("it takes an address, a function code and at most 252 bytes of data")
        sizes = _sizes_of(payload[:_HEAD_BYTES])
        is_whole = len(payload) in sizes and MODBUS_CRC.compute(payload) == 0
        if is_whole and len(payload) + MODBUS_CRC.size not in sizes:
            raise unsendable("it already ends with its CRC, so leave those two bytes out")
        return MODBUS_CRC.append(payload)

    @classmethod
    def is_request(cls, data: bytes) -> bool:
        # Other protocols use this CRC too, so the size must fit the function as well.
        if not (MIN_BYTES <= len(data) <= MAX_BYTES and data[1] in _SHAPES):
            return False
        return _has_shape(data, _SHAPES[data[1]][0]) and MODBUS_CRC.holds(data)

    def heard_request(self, data: bytes) -> list[Frame]:
        self._request = data
        return []

    def interrupt(self, resume_at: int) -> list[Frame]:
        frames = super().interrupt(resume_at)
        self._request = b""
        return frames

    def expects_reply(self, request: bytes) -> bool:
        if len(request) < MIN_BYTES:
            return True
        if request[1] == _DIAGNOSTICS and request[2:4] == _LISTEN_ONLY:
            return False
        return not (request[0] == _BROADCAST and request[1] in _WRITES)

    def mismatch(self, request: bytes, frame: Frame) -> str | None:
        if not self.expects_reply(request):
            return "this request gets no reply"
        if frame.error or len(request) < MIN_BYTES:
            return None
        (unit, function), reply = request[:2], frame.data
        # Many devices answer a read of unit 0, or of a reserved one, under their own address.
        if reply[0] != unit and _BROADCAST < unit <= _LAST_UNIT:
            return f"it is from unit {reply[0]}, not {unit}"
        if reply[1] & ~EXCEPTION != function:
            return f"it is for function {reply[1] & ~EXCEPTION}, not {function}"
        return None if reply[1] & EXCEPTION else _data_mismatch(request, reply)

    def _cut(self, *, quiet: bool) -> Iterator[Frame]:
        while self.pending:
            valid = self._valid_sizes(0)
            unfinished = [] if quiet else [n for n in self._sizes(0) if n > len(self.pending)]
            if valid:
                # A valid frame and a zero make a valid frame too, so one byte more may belong.
                if valid[-1] + 1 in unfinished:
                    return
                yield self._frame(self._likeliest(valid))
                continue
            pauses = self._pauses()
            # The data of a frame that is still coming can look like a frame, but not after a pause.
            starts = pauses if unfinished else range(1, min(len(self.pending), 2 * MAX_BYTES))
            end = self._valid_start(starts)
            if end is None and not quiet and len(self.pending) < 2 * MAX_BYTES:
                return
            yield self._frame(self._first_size(end or len(self.pending), pauses))

    def _sizes(self, at: int) -> list[int]:
        """The sizes that a frame there could have. One that is not known yet is past `pending`."""
        return _sizes_of(self.pending[at : at + _HEAD_BYTES])

    def _holds(self, at: int, size: int) -> bool:
        is_whole = size >= MIN_BYTES and at + size <= len(self.pending)
        return is_whole and MODBUS_CRC.compute(self.pending[at : at + size]) == 0

    def _valid_sizes(self, at: int) -> list[int]:
        return [size for size in self._sizes(at) if self._holds(at, size)]

    def _valid_start(self, starts: Iterable[int]) -> int | None:
        for at in itertools.filterfalse(self._ruled_out.__contains__, starts):
            if self._valid_sizes(at):
                return at
            if at + max([_HEAD_BYTES, *self._sizes(at)]) <= len(self.pending):
                self._ruled_out.add(at)
        return None

    def _likeliest(self, valid: list[int]) -> int:
        """The longer, unless its last zero is the address of a broadcast that follows."""
        shortest = valid[0]
        if len(valid) > 1 and (shortest in self._pauses() or self._valid_sizes(shortest)):
            return shortest
        return valid[-1]

    def _pauses(self) -> list[int]:
        return [
            each.offset - self.offset
            for each in self._arrivals[self._arrival_index() + 1 :]
            if each.quiet_ms >= self._pause_ms
        ]

    def _first_size(self, end: int, pauses: list[int]) -> int:
        """Where the first frame ends, among bytes in which no function code and CRC agree."""
        end, sizes = min(end, MAX_BYTES), self._sizes(0)
        edges = [*(at for at in pauses if at < end), end]
        for size in edges if sizes else [*edges, *range(MIN_BYTES, end)]:
            if self._holds(0, size):
                return size
        if end in sizes:
            return end
        followed = {at for at, to in itertools.pairwise(edges) if self._holds(at, to - at)}
        return next((at for at in edges if at in sizes or at in followed), end)

    def _frame(self, size: int) -> Frame:
        self._ruled_out.clear()
        if size < MIN_BYTES:
            frame = self._take_stray(size, "too short for a frame")
            frame.checksum_ok = False
            return frame
        frame = self._take(size, checksum_ok=self._holds(0, size))
        if frame.checksum_ok:
            frame.details = fields_of(frame.data, self._request if self.direction == "rx" else b"")
        frame.explains_next = frame.details.get("role") == "request"
        self._request = frame.data if frame.explains_next else b""
        return frame


def is_partly_answered(request: bytes, heard: bytes) -> bool:
    """Whether `heard` is only the start of a Modbus request's reply, perhaps after its echo."""
    if not ModbusRtu.is_request(request):
        return False
    reply = heard.removeprefix(request)
    if len(reply) < 2 or reply[1] & EXCEPTION:
        return len(reply) < _sizes_of(reply)[0]
    size, count_at = _SHAPES[request[1]][-1]
    size += reply[count_at] if count_at and count_at < len(reply) else 0
    return reply[1] == request[1] and len(reply) < size


def _sizes_of(head: bytes | bytearray) -> list[int]:
    if len(head) < 2:
        return [MIN_BYTES]
    if head[1] & EXCEPTION:
        return [5]
    sizes = {
        size if count_at is None or count_at >= len(head) else size + head[count_at]
        for size, count_at in _SHAPES.get(head[1], ())
    }
    most = MOST_TO_READ.get(head[1])
    if most and len(head) >= 6 and head[2] != 3 and not 1 <= int.from_bytes(head[4:6]) <= most:
        sizes.discard(8)
    return sorted(size for size in sizes if size <= MAX_BYTES)


def _has_shape(frame: bytes, shape: tuple[int, int | None]) -> bool:
    size, count_at = shape
    return len(frame) >= size and len(frame) == size + (frame[count_at] if count_at else 0)


def _data_mismatch(request: bytes, reply: bytes) -> str | None:
    function, asked, data = request[1], request[2:-2], reply[2:-2]
    has_known_size = function in _SHAPES and function != _DIAGNOSTICS
    if has_known_size and not _has_shape(reply, _SHAPES[function][-1]):
        return "it is not shaped like a reply"
    if function in READS and len(asked) >= 4:
        wanted = packed_size(int.from_bytes(asked[2:4]), of_bits=function in (1, 2))
        if data[0] != wanted:
            return f"it has {data[0]} bytes of data, not {wanted}"
    repeated = _REPEATED.get(function, 0)
    if function == _DIAGNOSTICS and asked.startswith(_RETURN_QUERY_DATA):
        repeated = MAX_BYTES
    if data[:repeated] != asked[:repeated]:
        return f"it confirms {data[:repeated][:8].hex()}, not {asked[:repeated][:8].hex()}"
    return None
