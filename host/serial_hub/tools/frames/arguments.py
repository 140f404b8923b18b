"""The arguments of `frames`, and the framer that they describe."""

import re
from collections.abc import Iterable
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, Field

from serial_hub.errors import Invalid, nearest
from serial_hub.files.documents import AnyCase, FromJson
from serial_hub.framing.base import MAX_FRAME_BYTES, Framer, Options
from serial_hub.framing.catalog import FRAMERS
from serial_hub.framing.checksums import CHECKSUMS
from serial_hub.hub.connection import Connection
from serial_hub.operations.base import MAX_RESULT_BYTES, MAX_WAIT_MS, Milliseconds, Rule
from serial_hub.operations.logs import Moment
from serial_hub.operations.payload import CHARSETS, NEWLINES, Data, Encoding, Newline, to_bytes
from serial_hub.text.payload import MAX_PAYLOAD_BYTES
from serial_hub.tools.extract import ExtractPath
from serial_hub.tools.tool import OnConnection

MAX_COUNT = 10_000
_OPTIONS = {name for kind in FRAMERS.values() for name in (*kind.needs, *kind.takes)}


def one_of(names: Iterable[str], **aliases: str) -> Rule:
    """In `Annotated`: a choice in which case, `-` and `_` do not matter."""
    listed = list(names)

    def plain(name: str) -> str:
        return re.sub(r"[-_/ ]", "", name.lower())

    known = {plain(name): name for name in listed} | aliases

    def choose(name: str) -> str:
        if plain(name) not in known:
            raise ValueError(f"cannot be {name[:80]!r}; {nearest(name[:80], listed)}")
        return known[plain(name)]

    return Rule(after=choose, json_schema_extra={"enum": listed})


Hex = Annotated[str, Field(min_length=1, max_length=1024)]


def _final_code(code: str) -> str:
    if not re.fullmatch(r"[^\r\n*][^\r\n]*", code := code.strip()):
        raise ValueError("should be one line of text, such as 'JOINED' or '+EVT:*'")
    return code


FinalCode = Annotated[str, Field(max_length=128), AfterValidator(_final_code)]


class FramesArguments(OnConnection):
    framing: Annotated[str, one_of(FRAMERS, modbus="modbus_rtu", lengthprefixed="length")] = "raw"

    send: Data | None = Field(
        None, description="Payload to send first, without framing or checksum"
    )
    encoding: Encoding | None = Field(
        None,
        description="Of send: utf8 (default; hex for modbus_rtu), hex, base64, escaped; "
        "or a character set such as gbk, which then also decodes text",
    )
    count: int | None = Field(
        None, ge=1, le=MAX_COUNT, description="Stop after this many frames. Default: at silence"
    )
    timeout_ms: Milliseconds = 5000
    idle_timeout_ms: Milliseconds | None = Field(
        None, description="Stop after this much silence. Without count: 50 after send, else 300"
    )

    echo: bool | None = Field(
        None, description="Whether the line echoes send. Default: learnt from earlier traffic"
    )

    history: bool = Field(False, description="Look back at the newest frames; the cursor stays")
    from_offset: int | None = Field(None, ge=0, description="Look back from here, oldest first")
    time_from: Moment | None = Field(
        None, description="Or from epoch ms, ISO 8601, or an age such as 10m"
    )
    cursor: str | None = Field(None, description="next_cursor, with the same other arguments")

    direction: Annotated[Literal["rx", "tx", "both"], AnyCase] | None = Field(
        None, description="Default: rx, or both in history. Without send, tx and both look back"
    )
    contains: str | None = Field(None, max_length=4096, description="Only frames with this text")
    contains_hex: Hex | None = None
    min_length: int = Field(0, ge=0)
    last_only: bool = False
    extract: ExtractPath | None = Field(
        None, description="Return only this JMESPath as `value`, such as frames[-1].bytes[2]"
    )
    max_bytes: int = Field(
        MAX_RESULT_BYTES, ge=4096, le=MAX_PAYLOAD_BYTES, description="Size of the result"
    )
    unbounded: ClassVar[dict[str, Any]] = {"max_bytes": MAX_PAYLOAD_BYTES}

    delimiter: Hex | None = Field(None, description="Hex, such as 0d0a")
    start: Hex | None = Field(None, description="Hex marker, for markers, fixed and length")
    end: Hex | None = Field(None, description="Hex marker")
    length: int = Field(0, ge=0, le=MAX_FRAME_BYTES, description="Size of a whole fixed frame")
    length_size: int = Field(1, ge=1, le=4, description="Bytes in the length field")
    length_offset: int = Field(0, ge=0, le=256, description="Bytes between start and that field")
    length_adjust: int = Field(
        0, ge=-256, le=256, description="Added to it, gives the bytes up to the checksum"
    )
    little_endian: bool = Field(False, description="Of the length field")
    checksum: Annotated[str, one_of(CHECKSUMS)] | None = None
    checksum_skip: int = Field(0, ge=0, le=256, description="Leading bytes that it leaves out")
    newline: Newline | None = Field(None, description="Ends send. Default: lf for line, cr for at")
    final_codes: Annotated[list[FinalCode], FromJson] = Field(
        [], max_length=64, description="For at: more lines that end a reply; * ends a prefix"
    )
    silence_ms: int | None = Field(
        None, ge=1, le=MAX_WAIT_MS, description="Silence that ends a frame"
    )
    max_frame_bytes: int = Field(MAX_FRAME_BYTES, ge=1, le=MAX_FRAME_BYTES)

    def require_consistent(self) -> None:
        kind, fields = FRAMERS[self.framing], type(self).model_fields
        given = {name for name in _OPTIONS if getattr(self, name) != fields[name].default}
        if missing := [name for name in kind.needs if name not in given]:
            raise ValueError(f"framing {self.framing} needs {' and '.join(missing)}")
        if idle := sorted(given - {*kind.needs, *kind.takes}):
            raise ValueError(f"framing {self.framing} has no use for {idle[0]}; leave it out")
        if self.send is not None and (self.history or self.has_start):
            raise ValueError("send waits for a reply; look back over history in another call")
        if self.send is not None and self.direction == "tx":
            raise ValueError("direction tx would hide the reply to send; pass both")
        if self.from_offset is not None and self.time_from is not None:
            raise ValueError("pass from_offset or time_from, not both")

    @property
    def has_start(self) -> bool:
        return (self.from_offset, self.time_from, self.cursor) != (None, None, None)

    @property
    def looks_back(self) -> bool:
        wants_writes = self.direction in ("tx", "both") and self.send is None
        return self.history or self.has_start or wants_writes

    def hex_bytes(self, name: str) -> bytes:
        text = getattr(self, name)
        data = to_bytes(name, text or "", "hex", "ascii")
        if text and not data:
            as_text = text[:16].encode(errors="replace").hex()
            raise Invalid(f"'{name}' takes hex and has no digits; for that text, pass {as_text}")
        return data

    def charset(self, connection: Connection | None) -> str:
        """Of `text`. Some clients spell out the default utf8, so that overrides nothing."""
        named = self.encoding
        if named and named != "utf-8" and named in CHARSETS:
            return named
        return connection.charset if connection else "utf-8"

    def framer(self, connection: Connection | None) -> Framer:
        """Without a connection it is for a log, which has neither a line ending nor a baud rate."""
        checksum = CHECKSUMS[self.checksum] if self.checksum else None
        options = Options(
            delimiter=self.hex_bytes("delimiter"),
            start=self.hex_bytes("start"),
            end=self.hex_bytes("end"),
            length=self.length,
            length_size=self.length_size,
            length_offset=self.length_offset,
            length_adjust=self.length_adjust,
            little_endian=self.little_endian,
            checksum=checksum,
            checksum_skip=self.checksum_skip,
            newline=NEWLINES[self.newline or (connection.newline if connection else "none")],
            final_codes=tuple(code.encode(errors="replace") for code in self.final_codes),
            silence_ms=self.silence_ms,
            max_frame_bytes=self.max_frame_bytes,
            character_ms=1000 * connection.port.settings.seconds_on_line(1) if connection else 0,
        )
        if 0 < self.length < len(options.start) + (checksum.size if checksum else 0):
            raise Invalid("'length' is the size of a whole frame; count start and checksum too")
        return FRAMERS[self.framing](options)

    def request(self, framer: Framer, charset: str) -> bytes:
        """What `send` puts on the line."""
        assert self.send is not None
        is_modbus = self.framing == "modbus_rtu" and isinstance(self.send, str)
        encoding = self.encoding or ("hex" if is_modbus else None)
        payload = to_bytes("send", self.send, encoding, charset)
        if self.framing == "raw":
            request = framer.encode(payload) + NEWLINES[self.newline or "none"]
        else:
            request = payload if self.newline == "none" else framer.encode(payload)
        if not request:
            raise Invalid("'send' is empty; leave it out to only listen")
        return request
