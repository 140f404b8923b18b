"""What `record` was asked to keep, as it is stored for the next hub. Blocks."""

import codecs
import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import msgspec

from serial_hub.errors import HubError, NotFound, StorageError
from serial_hub.files import storage
from serial_hub.hub.hub import OpenRequest
from serial_hub.links.base import FlowControl, Parity
from serial_hub.links.local import discovery
from serial_hub.links.registry import is_endpoint
from serial_hub.logs.view import LogView
from serial_hub.operations.ports import Recorded, RecordingState

FORMAT = 1
# A pty's maker may change its mode, and so its stamp, just after making the link.
_PTY_SETUP_NS = 10**9


class PortSettings(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """Typed, so that a damaged file is refused before any of it reaches a driver."""

    baud_rate: Annotated[int, msgspec.Meta(ge=50, le=20_000_000)] | None = None
    data_bits: Annotated[int, msgspec.Meta(ge=5, le=8)] | None = None
    stop_bits: Annotated[int, msgspec.Meta(ge=1, le=2)] | None = None
    parity: Parity | None = None
    flow_control: FlowControl | None = None
    dtr: bool | None = None
    rts: bool | None = None
    charset: str | None = None
    rx_buffer_size: Annotated[int, msgspec.Meta(ge=1)] | None = None

    def __post_init__(self) -> None:
        try:
            codecs.lookup(self.charset or "utf-8")
        except LookupError as error:
            raise ValueError(str(error)) from None

    def updated(self, changes: "PortSettings") -> "PortSettings":
        return msgspec.structs.replace(self, **msgspec.to_builtins(changes))


class Order(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    """One standing request to record a port."""

    by: str
    since: int
    address: str | None = None
    """An endpoint or an absolute path."""
    sn: str | None = None
    vid: str | None = None
    pid: str | None = None
    source: Annotated[str, msgspec.Meta(pattern=r"^\w[\w.-]*$")] | None = None
    """Set once the port has opened. A USB adapter is then found by this alone, as paths change."""
    settings: PortSettings = msgspec.field(default_factory=PortSettings)
    allow_ports: tuple[str, ...] = ()
    """The limit of the client that asked, which also binds every later `open`."""
    pty_stamps: tuple[int, int] | None = None
    """When the path, and the pty behind it, were made."""

    def __post_init__(self) -> None:
        if not self.name:
            raise ValueError("a recording names no port")

    @property
    def is_usb_source(self) -> bool:
        return (self.source or "").startswith("usb-") and not is_endpoint(self.address or "")

    @property
    def name(self) -> str:
        if self.source and self.is_usb_source:
            return self.source
        parts = {"sn": self.sn, "vid": self.vid, "pid": self.pid}
        return self.address or ",".join(f"{key}={value}" for key, value in parts.items() if value)

    def request(self, address: str) -> OpenRequest:
        line = msgspec.to_builtins(self.settings)
        idle = {name: line.pop(name) for name in ("dtr", "rts") if name in line}
        charset, size = line.pop("charset", None), line.pop("rx_buffer_size", None)
        return OpenRequest(address, line, idle, charset, size, label=f"{self.by}'s recording")

    def locate(self) -> str:
        """The address to open now."""
        if self.is_usb_source:
            for port in discovery.serial_ports():
                if port.source == self.source:
                    # ALLOW_PORTS may know it only by the link that it was given as.
                    is_there = discovery.real_path(self.address or "") == port.path
                    return self.address if self.address and is_there else port.path
            raise NotFound(f"{self.source} is unplugged; plug it in")
        if self.sn or self.vid or self.pid or not self.address:
            return discovery.select(self.sn, self.vid, self.pid, self.address)
        if not self._is_same_pty(self.address):
            raise NotFound(f"the pty that {self.address} named is gone; make the link anew")
        return self.address

    def describe(self, state: RecordingState, logs_dir: Path) -> Recorded:
        first = None
        with contextlib.suppress(HubError, OSError):
            first = LogView(logs_dir / self.source).first() if self.source else None
        log_from = first.ts if first else None
        return Recorded(self.name, self.source, state, self.by, self.since, log_from)

    def _is_same_pty(self, address: str) -> bool:
        """Pty numbers are reused, so a new pty counts only if the link was made anew too."""
        now = pty_stamps(address)
        if now is None or now == self.pty_stamps:
            return True
        is_new = self.pty_stamps is None or now[0] != self.pty_stamps[0]
        return is_new and Path(address).is_symlink() and now[0] > now[1] - _PTY_SETUP_NS


def pty_stamps(address: str) -> tuple[int, int] | None:
    """None if it is no pty. A stamp is 0 for what does not exist."""
    if is_endpoint(address) or not discovery.is_pty(address):
        return None

    def made(path: str) -> int:
        try:
            return os.lstat(path).st_ctime_ns
        except FileNotFoundError:
            return 0

    return made(address), made(discovery.real_path(address))


def load() -> list[Order]:
    path = storage.recordings_path()
    try:
        fields = storage.load_json(path, FORMAT)
        return msgspec.convert(fields["recordings"] if fields else [], list[Order])
    except OSError as error:
        cause = str(error.strerror)
    except KeyError:
        cause = "it has no 'recordings'"
    except msgspec.ValidationError as error:
        cause = str(error)
    raise StorageError(f"cannot read {path}: {cause}; mend or remove it")


def save(orders: Iterable[Order]) -> None:
    storage.save_json(
        storage.recordings_path(), FORMAT, {"recordings": msgspec.to_builtins(list(orders))}
    )
