"""MQTT 3.1.1's PUBLISH packets, and where any packet ends. The caller owns the socket.

paho does the rest. It could do this too, but would add half to the cost of every message.
"""

from collections.abc import Callable

_PUBLISH, _RETAINED = 0x30, 0x01  # At QoS 0, which is all that a hub subscribes to.
_MAX_HEADER_BYTES = 5
# Anyone whom the broker admits can publish 256 MB. Nothing that a hub wants comes near this.
_MAX_PACKET_BYTES = 64 * 1024


class BadPacketError(Exception):
    """Nothing resynchronises, so the connection is over."""


def publish(topic: bytes, payload: bytes) -> bytes:
    header, length = bytearray([_PUBLISH]), 2 + len(topic) + len(payload)
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    header.append(length)
    return b"".join((header, len(topic).to_bytes(2), topic, payload))


class Splitter:
    def __init__(
        self, on_message: Callable[[bytes, bytes, bool], None], on_other: Callable[[bytes], None]
    ) -> None:
        """`on_message` gets a topic, a payload and whether it was retained. `on_other` gets each
        other packet, whole.
        """
        self._on_message, self._on_other = on_message, on_other
        self._tail = b""
        self._to_skip = 0

    def feed(self, chunk: bytes) -> None:
        """Keep any unfinished packet. One that is too long is dropped as it arrives."""
        data, start = self._tail + chunk, self._to_skip
        while bounds := _body_of(data, start):
            body, end = bounds
            if end - start <= _MAX_PACKET_BYTES:
                if end > len(data):
                    break
                if data[start] & ~_RETAINED == _PUBLISH:
                    payload = body + 2 + int.from_bytes(data[body : body + 2])
                    if payload > end:
                        raise BadPacketError
                    is_retained = data[start] != _PUBLISH
                    self._on_message(data[body + 2 : payload], data[payload:end], is_retained)
                else:
                    self._on_other(data[start:end])
            start = end
        self._tail, self._to_skip = data[start:], max(start - len(data), 0)


def _body_of(data: bytes, start: int) -> tuple[int, int] | None:
    """Where a packet's body starts and ends, once its length has come: 7 bits in each byte."""
    length = 0
    for place, byte in enumerate(data[start + 1 : start + _MAX_HEADER_BYTES]):
        length |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            body = start + 2 + place
            return body, body + length
    if len(data) >= start + _MAX_HEADER_BYTES:
        raise BadPacketError
    return None
