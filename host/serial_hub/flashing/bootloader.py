"""The packets of an ESP chip's ROM loader and flasher stub, as far as the tunnel reads them.

The format is in esptool's manual, under "Serial Protocol". No I/O.
"""

import re
from enum import IntEnum

END = b"\xc0"  # SLIP puts one before and one after each packet.
STUB_GREETING = END + b"OHAI" + END
PACKET = re.compile(rb"\xc0[^\xc0]+\xc0")

_HEADER_BYTES = 8
_BLOCK_HEADER_BYTES = 16
_ERRORS = {
    0x05: "invalid message",
    0x07: "bad checksum",
    0x08: "flash write error",
    0xC0: "bad length",
    0xC1: "bad checksum",
    0xC4: "SPI flash operation failed",
    0xC7: "inflate error",
}


class Command(IntEnum):
    FLASH_BEGIN = 0x02
    FLASH_DATA = 0x03
    MEM_DATA = 0x07
    SYNC = 0x08
    WRITE_REG = 0x09
    CHANGE_BAUDRATE = 0x0F
    FLASH_DEFL_BEGIN = 0x10
    FLASH_DEFL_DATA = 0x11


FLASH_BLOCKS = (Command.FLASH_DATA, Command.FLASH_DEFL_DATA)


class Request:
    def __init__(self, packet: bytes) -> None:
        self.packet = packet
        """As it goes on the line."""
        content = _unescaped(packet)
        self.command = content[1] if len(content) >= _HEADER_BYTES and content[0] == 0 else None
        self.block = content[_HEADER_BYTES + _BLOCK_HEADER_BYTES :]
        """The data of a request that carries a block."""

    def answer_in(self, received: bytes) -> bytes | None:
        """The first whole answer to this, whatever surrounds it."""
        packets = (END + content + END for content in received.split(END)[1:-1])
        return next((each for each in packets if self.status_in(each) is not None), None)

    def status_in(self, packet: bytes) -> int | None:
        """0 for success, else the chip's error code. None if `packet` is no answer to this.

        Only for commands whose answer has no data before its status.
        """
        content = _unescaped(packet) if PACKET.fullmatch(packet) else b""
        if len(content) < _HEADER_BYTES + 2 or (content[0], content[1]) != (1, self.command):
            return None
        failed, code = content[_HEADER_BYTES : _HEADER_BYTES + 2]
        return (code or failed) if failed == 1 else failed  # The stub puts its code first.


def spell_error(code: int) -> str:
    return f"error {code:#04x} ({_ERRORS[code]})" if code in _ERRORS else f"error {code:#04x}"


def _unescaped(packet: bytes) -> bytes:
    return packet[1:-1].replace(b"\xdb\xdc", END).replace(b"\xdb\xdd", b"\xdb")
