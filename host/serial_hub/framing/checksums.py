"""The checksums that serial protocols put after their data."""

from collections.abc import Callable
from functools import cache, reduce
from operator import xor
from typing import Literal
from zlib import crc32

import msgspec


class Checksum(msgspec.Struct, frozen=True):
    compute: Callable[[bytes | bytearray], int]
    size: int = 1
    order: Literal["big", "little"] = "big"

    def digest(self, data: bytes) -> bytes:
        """The checksum of data, as it goes on the wire."""
        return self.compute(data).to_bytes(self.size, self.order)

    def append(self, data: bytes) -> bytes:
        return data + self.digest(data)

    def holds(self, frame: bytes) -> bool:
        """Whether `frame` ends in the checksum of what comes before."""
        return self.digest(frame[: -self.size]) == frame[-self.size :]


def _crc(name: str) -> Callable[[bytes | bytearray], int]:
    """Its table is made on first use, since making them all would slow the hub's start."""

    @cache
    def function() -> Callable[[bytes | bytearray], int]:
        from crcmod.predefined import mkCrcFun

        made: Callable[[bytes | bytearray], int] = mkCrcFun(name)
        return made

    return lambda data: function()(data)


CHECKSUMS = {
    "sum": Checksum(lambda data: sum(data) & 0xFF),
    "sum-complement": Checksum(lambda data: ~sum(data) & 0xFF),
    "lrc": Checksum(lambda data: -sum(data) & 0xFF),
    "xor": Checksum(lambda data: reduce(xor, data, 0)),
    "crc8": Checksum(_crc("crc-8")),
    "crc8-maxim": Checksum(_crc("crc-8-maxim")),
    "crc16-modbus": Checksum(_crc("modbus"), 2, "little"),
    "crc16-xmodem": Checksum(_crc("xmodem"), 2),
    "crc16-ccitt-false": Checksum(_crc("crc-ccitt-false"), 2),
    "crc16-kermit": Checksum(_crc("kermit"), 2, "little"),
    "crc16-x25": Checksum(_crc("x-25"), 2, "little"),
    "crc32": Checksum(crc32, 4, "little"),
}
MODBUS_CRC = CHECKSUMS["crc16-modbus"]


def nmea_sentence(body: bytes) -> bytes:
    """`GPGLL,…` as `$GPGLL,…*hh` and CRLF. A body may bring its own `$` or `!`."""
    marked = body if body.startswith((b"$", b"!")) else b"$" + body
    return b"%s*%02X\r\n" % (marked, CHECKSUMS["xor"].compute(marked[1:]))
