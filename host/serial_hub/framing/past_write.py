"""An earlier write, for an `Exchange`. A module apart, so that the hub imports no framer."""

import msgspec


class PastWrite(msgspec.Struct, frozen=True):
    """An earlier write, and what arrived between it and the next."""

    request: bytes
    received: bytes
    age_ms: int
