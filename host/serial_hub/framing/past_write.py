"""What the hub tells an `Exchange` of earlier writes. The hub itself loads no framing for it."""

import msgspec


class PastWrite(msgspec.Struct, frozen=True):
    """An earlier write, and what arrived between it and the next."""

    request: bytes
    received: bytes
    age_ms: int
