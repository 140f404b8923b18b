"""Turn messages into frames and back, as specified in protocol/SPEC.md.

The caller owns the socket. Nothing resynchronises: after a BadFrameError the connection is over.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator
from enum import IntEnum
from typing import Any, Literal

import msgpack

MAGIC = b"SH"
VERSION = 1
MAX_DATA_BYTES = 4096
MAX_BODY_BYTES = 8192
MAX_DEPTH = 4

Message = dict[str, Any]
Reason = Literal["magic", "version", "length", "crc", "body"]

_HEADER = struct.Struct(">2sBH")
_CRC = struct.Struct(">I")
_OTHER_TYPES = frozenset({bool, bytes, str, type(None)})


class Op(IntEnum):
    HELLO = 1
    PING = 2
    STATUS = 3
    CLOSE = 4
    CANCEL = 5
    READ = 6
    CONFIRM = 7
    CONFIG = 8
    WRITE = 9
    TRANSACT = 10
    LINES = 11
    BREAK = 12
    LOG_QUERY = 13
    LOG_STATS = 14
    LOG_CLEAR = 15
    LOG_EXPORT = 16
    UPDATE_BEGIN = 17
    UPDATE_DATA = 18
    UPDATE_END = 19


class Err(IntEnum):
    BAD_FRAME = 1
    VERSION = 2
    DENIED = 3
    UNKNOWN_OP = 4
    BAD_REQUEST = 5
    NO_UART = 6
    HELD = 7
    BUSY = 8
    UNSUPPORTED = 9
    UART_DOWN = 10
    EXPIRED = 11
    CANCELLED = 12
    CHAIN_BROKEN = 13
    FORGOTTEN = 14
    BAD_IMAGE = 15
    STORAGE = 16
    REPLUGGED = 17
    UNEXPECTED = 18


class BadFrameError(Exception):
    """The peer sent an invalid frame; `reason` is the spec's word for what is wrong with it."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(f"invalid frame: bad {reason}")
        self.reason = reason


def encode(message: Message, *, magic: bytes = MAGIC) -> bytes:
    """Return the frame for a message; raise ValueError if it is too long for one."""
    body: bytes = msgpack.packb(message)
    if len(body) > MAX_BODY_BYTES:
        raise ValueError(f"a frame holds {MAX_BODY_BYTES} bytes, and this message has {len(body)}")
    covered = _HEADER.pack(magic, VERSION, len(body)) + body
    return covered + _CRC.pack(zlib.crc32(covered))


class Decoder:
    """Find the messages in a byte stream, however it is cut into chunks."""

    def __init__(self, *, magic: bytes = MAGIC) -> None:
        self._magic, self._opening = magic, magic + bytes([VERSION])
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> Iterator[Message]:
        """Yield the messages that chunk completes, less their nil fields; keep any unfinished tail.

        An invalid frame raises BadFrameError once the messages before it have been yielded.
        """
        self._buffer += chunk
        return iter(self._take_message, None)

    def _take_message(self) -> Message | None:
        buffer = self._buffer
        if not buffer:
            return None
        if not buffer.startswith(self._opening):
            if len(buffer) >= len(self._magic) and not buffer.startswith(self._magic):
                raise BadFrameError("magic")
            if len(buffer) > len(self._magic):
                raise BadFrameError("version")
        if len(buffer) < _HEADER.size:
            return None
        _, _, length = _HEADER.unpack_from(buffer)
        if not 1 <= length <= MAX_BODY_BYTES:
            raise BadFrameError("length")
        body_end = _HEADER.size + length
        if len(buffer) < body_end + _CRC.size:
            return None
        covered = buffer[:body_end]
        if _CRC.unpack_from(buffer, body_end) != (zlib.crc32(covered),):
            raise BadFrameError("crc")
        message = _parse_body(covered[_HEADER.size :])
        del buffer[: body_end + _CRC.size]
        return message


def _parse_body(body: bytearray) -> Message:
    try:
        message = msgpack.unpackb(body)
    except ValueError as error:
        raise BadFrameError("body") from error
    if not isinstance(message, dict):
        raise BadFrameError("body")
    _normalise(message, depth=1)
    return message


def _normalise(container: Message | list[Any], depth: int) -> None:
    """Refuse what lies outside the spec's subset of MessagePack, and drop nil fields."""
    if depth > MAX_DEPTH:
        raise BadFrameError("body")
    values: Iterable[Any] = container
    if isinstance(container, dict):
        for key in list(container):
            if type(key) is not str:
                raise BadFrameError("body")
            if container[key] is None:
                del container[key]
        values = container.values()
    for value in values:
        if (kind := type(value)) is int:
            if value < 0:
                raise BadFrameError("body")
        elif kind is list or kind is dict:
            _normalise(value, depth + 1)
        elif kind not in _OTHER_TYPES:
            raise BadFrameError("body")
