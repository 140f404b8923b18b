"""A Modbus RTU server. No I/O.

It finds requests by their length and CRC rather than by silence, which a busy host cannot time.
"""

import re
import struct

from serial_hub.framing.checksums import MODBUS_CRC
from serial_hub.framing.modbus_fields import COIL_STATES, bits_in, packed_size, words_in
from serial_hub.lab.device import VirtualDevice

TABLE_SIZE = 1000
MAX_FRAME_BYTES = 256

_BROADCAST = 0
_ILLEGAL_FUNCTION, _ILLEGAL_ADDRESS, _ILLEGAL_VALUE = 1, 2, 3
# For each function code: its table, and how many values one request may cover.
_READS = {
    1: ("coils", 2000),
    2: ("discrete inputs", 2000),
    3: ("holding registers", 125),
    4: ("input registers", 125),
}
_SINGLE_WRITES = {5: ("coils", 1), 6: ("holding registers", 1)}
_MULTIPLE_WRITES = {15: ("coils", 1968), 16: ("holding registers", 123)}
_FUNCTIONS = _READS | _SINGLE_WRITES | _MULTIPLE_WRITES


class _ModbusError(Exception):
    """Its argument is the exception code."""


class ModbusServer(VirtualDevice):
    def __init__(self, unit: int = 1) -> None:
        self._heard = b""
        self._known = re.compile(rb"[\x00\x%02x](?=[%s])" % (unit, bytes(_FUNCTIONS)))
        self._any = re.compile(rb"\x%02x(?=[\x01-\x7f])" % unit)
        self._tables = {
            "coils": [0] * TABLE_SIZE,
            "discrete inputs": [address % 2 for address in range(TABLE_SIZE)],
            "holding registers": list(range(TABLE_SIZE)),
            "input registers": [1000 + address for address in range(TABLE_SIZE)],
        }

    def receive(self, data: bytes) -> bytes:
        heard, taken, replies = self._heard + data, 0, []
        # Known functions go first: with no length to go by, a CRC can hold by chance.
        for found in (*self._known.finditer(heard), *self._any.finditer(heard)):
            start = found.start()
            if start >= taken and (request := _request(heard[start : start + MAX_FRAME_BYTES])):
                taken = start + len(request)
                replies.append(self._reply(request[0], request[1], request[2:-2]))
        self._heard = heard[taken:][-MAX_FRAME_BYTES:]
        return b"".join(replies)

    def _reply(self, unit: int, code: int, fields: bytes) -> bytes:
        try:
            reply = bytes([unit, code]) + self._serve(code, fields)
        except _ModbusError as refusal:
            reply = bytes([unit, code | 0x80, *refusal.args])
        return b"" if unit == _BROADCAST else MODBUS_CRC.append(reply)

    def _serve(self, code: int, fields: bytes) -> bytes:
        if code not in _FUNCTIONS:
            raise _ModbusError(_ILLEGAL_FUNCTION)
        name, most = _FUNCTIONS[code]
        table, of_bits = self._tables[name], not name.endswith("registers")
        address, number = struct.unpack_from(">HH", fields)
        count = 1 if code in _SINGLE_WRITES else number
        if not 1 <= count <= most:
            raise _ModbusError(_ILLEGAL_VALUE)
        if address + count > TABLE_SIZE:
            raise _ModbusError(_ILLEGAL_ADDRESS)
        if code in _READS:
            packed = _pack(table[address : address + count], of_bits)
            return bytes([len(packed)]) + packed
        if code in _MULTIPLE_WRITES:
            table[address : address + count] = _unpack(fields[5:], count, of_bits)
        elif of_bits and number not in COIL_STATES:
            raise _ModbusError(_ILLEGAL_VALUE)
        else:
            table[address] = COIL_STATES[number] if of_bits else number
        return fields[:4]


def _request(heard: bytes) -> bytes | None:
    """The whole request that `heard` starts with. One of unknown length must end with it."""
    size = max(4, len(heard))
    if heard[1] in _MULTIPLE_WRITES:
        size = 9 + sum(heard[6:7])
    elif heard[1] in _FUNCTIONS:
        size = 8
    return heard[:size] if len(heard) >= size and MODBUS_CRC.holds(heard[:size]) else None


def _pack(values: list[int], of_bits: bool) -> bytes:
    if of_bits:
        bits = sum(value << index for index, value in enumerate(values))
        return bits.to_bytes((len(values) + 7) // 8, "little")
    return struct.pack(f">{len(values)}H", *values)


def _unpack(packed: bytes, count: int, of_bits: bool) -> list[int]:
    if len(packed) != packed_size(count, of_bits):
        raise _ModbusError(_ILLEGAL_VALUE)
    return bits_in(packed)[:count] if of_bits else words_in(packed)
