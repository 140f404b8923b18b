"""The operations that find, open and describe ports, and keep their profiles."""

import re
from pathlib import Path
from typing import Annotated, Literal

from serial_hub.operations.base import (
    AnyCase,
    Fields,
    FilePath,
    FromConnection,
    Json,
    OnConnection,
    Operation,
    Paged,
    Record,
    Rule,
)
from serial_hub.operations.console import ConsoleFields
from serial_hub.operations.payload import Charset, Newline

PROFILE_NOTES = {"note", "prompt", "regex", "elf"}
PROFILE_LOGIN = {"user", "password_env", "password_file"}
PROFILE_CONSOLE = {"shell", *PROFILE_LOGIN}


def _usb_id(text: str) -> str:
    if not (digits := re.fullmatch(r"(?:0x)?([0-9a-f]{1,4})", text.strip().lower())):
        raise ValueError("should be up to 4 hex digits, such as 303a")
    return digits[1].zfill(4)


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("should be one line of printable text")
    return text


UsbId = Annotated[str, Rule(after=_usb_id)]
Name = Annotated[str, Rule(max_length=64, after=_printable)]
Address = Annotated[str, Rule(max_length=1024, after=_printable)]
FlowControl = Annotated[
    Literal["none", "rtscts", "dsrdtr", "xonxoff", "xon", "xoff"],
    AnyCase,
    Rule(after=lambda flow: "xonxoff" if flow.startswith("x") else flow),
]


class LineFields(Fields):
    baud_rate: Annotated[int | None, Rule(ge=50, le=20_000_000)] = None
    data_bits: Annotated[int | None, Rule(ge=5, le=8)] = None
    stop_bits: Annotated[int | None, Rule(ge=1, le=2)] = None
    parity: Annotated[Literal["none", "even", "odd", "mark", "space"], AnyCase] | None = None
    flow_control: FlowControl | None = None


class _Port(Fields, kw_only=False):
    port: Annotated[
        FilePath | None, Rule("Such as /dev/ttyUSB0, COM3 or a source", sent_as=Address | None)
    ] = None


class PortFields(_Port, LineFields):
    sn: Annotated[str | None, Rule("USB serial number", max_length=1024)] = None
    vid: Annotated[UsbId | None, Rule("In hex, such as 303a")] = None
    pid: UsbId | None = None
    transport: Annotated[Literal["serial", "remote"], AnyCase] | None = None
    endpoint: Annotated[
        Address | None,
        Rule(
            "A bridge as tcp://host[:7000][/uart]; rfc2217://host:port; "
            "socket://host:port; or sim:// with board, modbus, at, nmea or echo"
        ),
    ] = None
    rx_buffer_size: Annotated[int | None, Rule(ge=1, le=256 * 1024 * 1024)] = None
    newline: Annotated[Newline | None, Rule("The default for sending")] = None
    charset: Charset | None = None
    dtr: bool | None = None
    rts: bool | None = None
    label: Annotated[Name | None, Rule("Your name in the log")] = None

    def require_consistent(self) -> None:
        is_local = self.port or self.sn or self.vid or self.pid or self.transport == "serial"
        if self.endpoint and is_local:
            raise ValueError(
                "an endpoint goes with none of port, sn, vid, pid and transport serial"
            )


class ListedPort(Record):
    path: str
    source: str
    description: str | None
    manufacturer: str | None
    serialNumber: str | None
    vendorId: str | None
    productId: str | None
    locationId: str | None
    open_by: list[str]


class ListedBridge(Record):
    name: str
    endpoint: str
    last_address: str | None
    open_by: list[str]


RecordingState = Literal["recording", "reconnecting", "waiting", "paused", "stopped"]


class Recorded(Record):
    port: str
    source: str | None
    state: RecordingState
    by: str
    since: int
    log_from: int | None
    """The time of the oldest entry that its log still has."""
    settings: str | None = None
    cause: str | None = None


class Listing(Record):
    ports: list[ListedPort]
    bridges: list[ListedBridge]
    warnings: list[str] = []
    recordings: list[Recorded] = []


class ListPorts(Paged, Operation[Listing]):
    """List local serial ports and paired bridges, and who has them open. Opens nothing."""


class Settings(FromConnection, kw_only=True):
    baud_rate: int
    data_bits: int
    stop_bits: int
    parity: str
    flow_control: str
    unapplied: list[str] = []


class Reconfigure(LineFields, Operation[Settings], OnConnection):
    """Change line settings live, for everyone on the port. No byte is lost."""


class Connection(Settings, kw_only=True):
    source: str
    port: str
    transport: str
    state: Literal["open", "reconnecting"]
    cause: str | None = None
    newline: str
    charset: str
    rx_buffer_size: int
    dtr: bool | None
    rts: bool | None
    label: str | None = None
    bridge: Json | None = None
    backlog: Json | None = None


class Opened(Connection, kw_only=True):
    offset: int
    shared_with: list[str] = []
    actions: list[str] = []
    """Which of reset and power the device has in devices.toml."""
    note: str | None = None
    prompt: str | None = None
    regex: str | None = None
    elf: str | None = None
    shell: str | None = None
    warnings: list[str] = []


class Open(PortFields, Operation[Opened]):
    """Open a port by one of: port, profile, sn/vid/pid, or endpoint (a bridge; sim://board needs
    no hardware). Defaults: 115200 8N1, no flow control, DTR and RTS asserted, no newline. A port
    that is already open is shared, with its settings; your own cursor starts at the live end.
    """

    profile: str | None = None


class AnyConnection(Fields, kw_only=False):
    """For the operations that never queue behind other calls."""

    connection_id: str | None = None


class Status(Connection, kw_only=True):
    opened_by: str
    yours: bool
    bytes_in: int
    bytes_out: int
    unread: int
    rx_dropped: int
    last_byte_age_ms: int | None
    lease: str | None
    log_error: str | None = None


class Statuses(Record):
    connections: list[Status]
    recordings: list[Recorded] = []
    warnings: list[str] = []


class GetStatus(Paged, AnyConnection, Operation[Statuses]):
    """State (open or reconnecting), settings, counters and line levels of one connection or all."""


class Annotation(FromConnection):
    offset: int


class Annotate(Operation[Annotation], OnConnection, kw_only=False):
    """Put a note in the port's log. Nothing is sent to the device."""

    text: Annotated[str, Rule(min_length=1, max_length=4096)]


class _NamedProfile(Fields, kw_only=False):
    name: Annotated[Name, Rule(pattern=r"\S")]


class SavedProfile(Record):
    name: str
    saved: bool
    profile: Json


class ProfileSave(ConsoleFields, PortFields, _NamedProfile, Operation[SavedProfile]):
    """Save arguments of open under a name, replacing any profile of that name.
    open returns note, prompt and regex, and run uses prompt, shell and the login.
    """

    note: Annotated[str | None, Rule(max_length=4096)] = None
    prompt: Annotated[str | None, Rule(max_length=1024)] = None
    regex: Annotated[str | None, Rule(max_length=1024)] = None
    elf: Annotated[
        FilePath | None, Rule("The firmware's ELF, to decode crashes", sent_as=str, max_length=4096)
    ] = None


class SavedProfiles(Record):
    profiles: list[Json]


class ProfileList(Paged, Operation[SavedProfiles]):
    """List the saved profiles."""


class DeletedProfile(Record):
    name: str
    deleted: bool


class ProfileDelete(_NamedProfile, Operation[DeletedProfile]):
    """Delete a saved profile."""


class Service(Record):
    name: str
    version: str
    endpoints: list[str]
    toolsets: list[str]
    changes: list[str]
    pid: int
    logs_dir: Path
    dumps_dir: Path
    profiles_dir: Path
    warnings: list[str] = []


class ServiceInfo(Operation[Service]):
    """This service's name, version, endpoints, toolsets, folders and latest changes."""
