"""What a valid Modbus frame says, as the Modbus Application Protocol 1.1b3 lays it out."""

import struct
from typing import Any

EXCEPTION = 0x80
MOST_TO_READ = {1: 2000, 2: 2000, 3: 125, 4: 125}
READS = (*MOST_TO_READ, 23)

FUNCTIONS = {
    1: "read coils",
    2: "read discrete inputs",
    3: "read holding registers",
    4: "read input registers",
    5: "write single coil",
    6: "write single register",
    7: "read exception status",
    8: "diagnostics",
    11: "get comm event counter",
    12: "get comm event log",
    15: "write multiple coils",
    16: "write multiple registers",
    17: "report server ID",
    20: "read file record",
    21: "write file record",
    22: "mask write register",
    23: "read/write multiple registers",
    24: "read FIFO queue",
    43: "encapsulated interface transport",
}
EXCEPTIONS = {
    1: "illegal function",
    2: "illegal data address",
    3: "illegal data value",
    4: "server device failure",
    5: "acknowledge",
    6: "server device busy",
    7: "negative acknowledge",
    8: "memory parity error",
    10: "gateway path unavailable",
    11: "gateway target device failed to respond",
}
COIL_STATES = {0x0000: 0, 0xFF00: 1}

Fields = dict[str, Any]


def fields_of(frame: bytes, previous: bytes) -> Fields:
    """`previous` is the request just before it, if there was one."""
    function, data = frame[1] & ~EXCEPTION, frame[2:-2]
    fields: Fields = {"address": frame[0], "function": function}
    if function in FUNCTIONS:
        fields["function_name"] = FUNCTIONS[function]
    if frame[1] & EXCEPTION and data:
        name = {"exception_name": EXCEPTIONS[data[0]]} if data[0] in EXCEPTIONS else {}
        return fields | {"role": "reply", "exception": data[0]} | name
    if function in READS:
        is_same_read = previous[:2] == frame[:2] and previous != frame
        return fields | _read(function, data, previous[2:-2] if is_same_read else b"")
    return fields | _write(function, data)


def _read(function: int, data: bytes, asked: bytes) -> Fields:
    of_bits, is_counted = function in (1, 2), _is_counted(data)
    span = _span(asked) if len(asked) >= 4 else {}
    is_answer = is_counted and bool(span) and data[0] == packed_size(span["count"], of_bits)
    if function == 23 and _is_counted(data[8:]) and not is_answer:
        written = {"write_start": words_in(data[4:6])[0], "values": words_in(data[9:])}
        return {"role": "request", **_span(data), **written}
    if function != 23 and len(data) == 4 and not is_answer:
        # Three bytes of coils have the size of a request, and its look if it starts at 0x03xx.
        may_be_reply = of_bits and is_counted
        if not may_be_reply or 1 <= _span(data)["count"] <= MOST_TO_READ[function]:
            return {"role": "request", **_span(data)}
    if not is_counted or (data[0] % 2 and not of_bits):
        return {}
    reply: Fields = {"role": "reply", **(span if is_answer else {})}
    if of_bits:
        return reply | {"coils": bits_in(data[1:])[: reply.get("count")]}
    return reply | {"registers": words_in(data[1:])}


def _write(function: int, data: bytes) -> Fields:
    """The reply to 5, 6 or 22 is a copy of its request, so those have no `role`."""
    words = words_in(data[:6])
    match function, len(data):
        case 5, 4 if words[1] in COIL_STATES:
            return {"start": words[0], "count": 1, "values": [COIL_STATES[words[1]]]}
        case 6, 4:
            return {"start": words[0], "count": 1, "values": [words[1]]}
        case 22, 6:
            return {"start": words[0], "and_mask": words[1], "or_mask": words[2]}
        case 15 | 16, 4:
            return {"role": "reply", **_span(data)}
        case 15 | 16, _ if _is_counted(data[4:]):
            values = bits_in(data[5:])[: words[1]] if function == 15 else words_in(data[5:])
            return {"role": "request", **_span(data), "values": values}
    return {}


def _is_counted(data: bytes) -> bool:
    return bool(data) and data[0] == len(data) - 1


def _span(data: bytes) -> Fields:
    start, count = words_in(data[:4])
    return {"start": start, "count": count}


def packed_size(count: int, of_bits: bool) -> int:
    return (count + 7) // 8 if of_bits else 2 * count


def words_in(data: bytes) -> list[int]:
    return list(struct.unpack_from(f">{len(data) // 2}H", data))


def bits_in(data: bytes) -> list[int]:
    return [byte >> bit & 1 for byte in data for bit in range(8)]
