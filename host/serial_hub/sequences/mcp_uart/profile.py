"""DUT profiles, in the format of mcp-uart."""

import difflib
import re
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    ConfigDict,
    Field,
    PlainValidator,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel

from serial_hub.errors import nearest
from serial_hub.files.documents import AnyCase, Name, Part, require_unique, unknown_field
from serial_hub.framing.checksums import CHECKSUMS
from serial_hub.links.base import Parity
from serial_hub.sequences.fields import Duration, PositiveDuration, TypeInAnyCase
from serial_hub.sequences.steps import MAX_STEPS
from serial_hub.text.payload import from_hex

MAX_FRAME_BYTES = 256
_BYTE = r"^(0[xX][0-9a-fA-F]{1,2}|[0-9]{1,3})$"
# Misspelling one of these cannot change a verdict, so it is tolerated.
_REMARKS = {"chip", "description", "fpgaSuitable", "mark", "note", "params", "title", "wiring"}


def to_byte(value: Any) -> int:
    if isinstance(value, str) and re.fullmatch(_BYTE, value := value.strip()):
        value = int(value, 16 if "x" in value.lower() else 10)
    if isinstance(value, bool) or value not in range(0x100):
        raise ValueError("should be a byte: a number from 0 to 255, or a string such as '0x5A'")
    return int(value)


def _some_hex(text: str) -> str:
    if not (data := from_hex(text)):
        raise ValueError("should not be empty")
    return data.hex()


_BYTE_FORMS = [
    {"type": "integer", "minimum": 0, "maximum": 255},
    {"type": "string", "pattern": _BYTE},
]
Byte = Annotated[int, PlainValidator(to_byte), WithJsonSchema({"anyOf": _BYTE_FORMS})]
Hex = Annotated[str, AfterValidator(_some_hex)]
ByteMap = dict[Annotated[int, Field(ge=0)], Byte]


class _Lenient(Part):
    """The format lets a file carry fields of its own, so only likely misspellings are refused."""

    model_config = ConfigDict(alias_generator=to_camel)
    _is_closed: ClassVar[bool] = False

    @model_validator(mode="before")
    @classmethod
    def _without_nulls_or_typos(cls, given: Any) -> Any:
        if isinstance(given, dict):
            given = {name: value for name, value in given.items() if value is not None}
            known = {field.alias or name for name, field in cls.model_fields.items()}
            absent = {name.lower() for name in known - given.keys() - _REMARKS}
            for name in sorted(given.keys() - known - _REMARKS):
                if cls._is_closed or difflib.get_close_matches(name.lower(), absent, cutoff=0.8):
                    raise unknown_field(name, known)
        return given


class Serial(_Lenient):
    baud_rate: int = Field(ge=50, le=20_000_000)
    data_bits: int = Field(8, ge=5, le=8)
    stop_bits: int = Field(1, ge=1, le=2)
    parity: Annotated[Parity, AnyCase] = "none"
    wiring: str | None = None


class FrameFormat(_Lenient):
    length: int = Field(ge=1, le=MAX_FRAME_BYTES)
    """In bytes, with the checksum."""
    checksum_index: int = Field(ge=0)
    checksum: Annotated[Literal["sum", "sum-complement", "xor"], AnyCase]
    """Of all the other bytes. sum-complement is 0xFF minus the sum."""

    @model_validator(mode="after")
    def _checksum_is_inside(self) -> Self:
        if self.checksum_index >= self.length:
            raise ValueError(f"checksumIndex should be less than the length, {self.length}")
        return self

    def build(self, cmd: int, p1: int, p2: int) -> bytes:
        """cmd, p1 and p2, padded with zeros, with the checksum inserted at its index."""
        room, at = self.length - 1, self.checksum_index
        payload = bytes([cmd, p1, p2])
        if not room or any(payload[room:]):
            raise ValueError(f"a frame of length {self.length} has no room for these bytes")
        payload = payload[:room].ljust(room, b"\0")
        return payload[:at] + CHECKSUMS[self.checksum].digest(payload) + payload[at:]

    def holds(self, frame: bytes) -> bool:
        at = self.checksum_index
        return CHECKSUMS[self.checksum].compute(frame[:at] + frame[at + 1 :]) == frame[at]


class _Action(_Lenient):
    mark: Name | None = None
    """A name for this step in results."""
    baseline: bool = False
    """Recovery time counts from the start of this step to the match of a later poll."""


class FrameBytes(_Lenient):
    cmd: Byte
    p1: Byte = 0
    p2: Byte = 0


class SendFrame(_Action, FrameBytes):
    type: Literal["send-frame"]


class ExpectEcho(_Action):
    """Wait for the last frame to come back, resending it and passing over stale frames."""

    type: Literal["expect-echo"]
    timeout_ms: Duration
    resend_ms: PositiveDuration = 800


class Handshake(_Action):
    """Send the last frame again."""

    type: Literal["handshake"]


class GetResult(_Action):
    """Repeat the handshake until one new frame arrives."""

    type: Literal["get-result"]
    timeout_ms: Duration
    retry_ms: PositiveDuration = 400


class CollectFrames(_Action):
    type: Literal["collect-frames"]
    count: int = Field(ge=0)
    timeout_ms: Duration


class SendRaw(_Action):
    type: Literal["send-raw"]
    hex: Hex
    note: str | None = None


class ExpectExtra(_Action):
    """Wait for these bytes outside frames."""

    type: Literal["expect-extra"]
    hex: Hex
    timeout_ms: Duration


class Wait(_Action):
    type: Literal["wait"]
    ms: Duration


class WakePulse(_Action):
    """Send a BREAK."""

    type: Literal["wake-pulse"]
    ms: Duration = 2


class SetSignals(_Action):
    """Set control lines. They are restored after holdMs, or else when the run ends."""

    type: Literal["signals"]
    dtr: bool | None = None
    rts: bool | None = None
    breaking: bool | None = Field(None, alias="break")
    hold_ms: Duration | None = None


class ClearState(_Action):
    """Forget the frames and stray bytes so far."""

    type: Literal["clear-state"]


class RepeatActions(_Action):
    type: Literal["repeat"]
    times: int = Field(ge=1, le=MAX_STEPS)
    steps: list["Action"] = Field(fail_fast=True)
    abort_on_fail: bool = False
    log_repeat: Annotated[Literal["aggregate", "each"], AnyCase] = "aggregate"


class Probe(_Lenient):
    frame: FrameBytes | None = None
    hex: Hex | None = None

    @model_validator(mode="after")
    def _is_given(self) -> Self:
        if not (self.frame or self.hex):
            raise ValueError("needs a frame or hex")
        return self


class PollAction(_Action):
    """Send a probe at intervals, until matchHex is seen or framesCount frames have arrived."""

    type: Literal["poll"]
    send: Probe
    interval_ms: Duration
    timeout_ms: Duration
    match_hex: Hex | None = None
    match_mode: Annotated[Literal["frame-hex", "raw-hex"], AnyCase] = "frame-hex"
    frames_count: int | None = Field(None, ge=0)
    two_phase: bool = False
    """Follow each probe with the handshake."""
    ignore_existing: bool = True

    @model_validator(mode="after")
    def _can_match(self) -> Self:
        if not (self.match_hex or self.frames_count):
            raise ValueError("needs matchHex or framesCount, or it can only time out")
        return self


Action = Annotated[
    SendFrame
    | ExpectEcho
    | Handshake
    | GetResult
    | CollectFrames
    | SendRaw
    | ExpectExtra
    | Wait
    | WakePulse
    | SetSignals
    | ClearState
    | RepeatActions
    | PollAction,
    Field(discriminator="type"),
    TypeInAnyCase,
]


class ActionList(_Lenient):
    actions: list[Action] = Field(min_length=1, fail_fast=True)


class Judge(_Lenient):
    _is_closed = True  # A check that is ignored would pass a bad chip.

    echo_matches: bool = False
    """Frame 0 equals the first frame that was sent."""
    result_idx: int = Field(1, ge=0)
    """Which frame is the result."""
    result_echoes_cmd: bool = False
    """Byte 0 of the result is cmd."""
    result_bytes: ByteMap | None = Field(None, alias="bytes")
    """Index and value of bytes in the result."""
    frames_bytes: list[ByteMap | None] = Field(default_factory=list)
    """One such map, or null, for each frame."""
    extra_contains: Hex | None = None


class Command(ActionList):
    name: Name
    title: str = ""
    judge: Judge | None = None
    params: dict[str, str] | None = None
    """What cmd, p1 and p2 mean to a caller who overrides them."""
    note: str | None = None
    fpga_suitable: bool | None = None


class Profile(_Lenient):
    """A DUT profile: how to talk to one chip's test firmware, and what it should answer."""

    name: Name
    chip: str = ""
    description: str = ""
    serial: Serial
    frame: FrameFormat
    commands: list[Command] = Field(fail_fast=True)
    smoke: list[Name] = Field(default_factory=list)
    """The commands of a smoke run."""
    low_power: list[Name] = Field(default_factory=list)
    """Commands that a smoke run adds on request."""

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        require_unique((f"commands[{i}]", each.name) for i, each in enumerate(self.commands))
        known = {command.name for command in self.commands}
        for field, names in (("smoke", self.smoke), ("lowPower", self.low_power)):
            for index, name in enumerate(names):
                if name not in known:
                    raise ValueError(
                        f"{field}[{index}]: there is no command {name!r}, "
                        f"{nearest(name, known):.300}"
                    )
        return self

    @model_validator(mode="after")
    def _judges_bytes_that_exist(self) -> Self:
        for index, judge in enumerate(command.judge for command in self.commands):
            for wanted in [judge.result_bytes, *judge.frames_bytes] if judge else []:
                if wanted and max(wanted) >= self.frame.length:
                    raise ValueError(
                        f"commands[{index}].judge: a frame of length {self.frame.length} has no "
                        f"byte {max(wanted)}; indexes start at 0"
                    )
        return self
