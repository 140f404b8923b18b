"""The Link interface. Every offset here is an offset in the port's stream."""

import asyncio
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, Self, cast, get_args

from serial_hub.errors import Disconnected, HubError, Unsupported
from serial_hub.pieces import now_ms

Parity = Literal["none", "even", "odd", "mark", "space"]
FlowControl = Literal["none", "rtscts", "dsrdtr", "xonxoff"]

# A UART samples each bit in its middle, so the two ends together may be about 5% apart.
BAUD_RATE_TOLERANCE = 0.03


@dataclass(frozen=True)
class LineSettings:
    baud_rate: int = 115200
    data_bits: int = 8
    stop_bits: int = 1
    parity: Parity = "none"
    flow_control: FlowControl = "none"

    def seconds_on_line(self, byte_count: int) -> float:
        bits = 1 + self.data_bits + (self.parity != "none") + self.stop_bits
        return byte_count * bits / self.baud_rate

    def unmet_by(self, actual: Mapping[str, Any]) -> str:
        """Describe where a UART's `actual` settings differ from these. Empty if nowhere."""
        unmet = []
        for name, value in actual.items():
            wanted = vars(self)[name]
            is_near = name == "baud_rate" and abs(value - wanted) <= wanted * BAUD_RATE_TOLERANCE
            if value != wanted and not is_near:
                unmet.append(f"{name} {value} instead of {wanted}")
        return " and ".join(unmet)

    def __str__(self) -> str:
        flow = "" if self.flow_control == "none" else f" {self.flow_control}"
        return f"{self.baud_rate} {self.data_bits}{self.parity[0].upper()}{self.stop_bits}{flow}"

    @classmethod
    def at_end_of(cls, text: str) -> "LineSettings | None":
        """The reverse of `str`."""
        found = re.search(r"(\d+) ([5-8])([NEOMS])([12])(?: (rtscts|dsrdtr|xonxoff))?$", text)
        if not found:
            return None
        parity = next(each for each in get_args(Parity) if each[0] == found[3].lower())
        flow = cast(FlowControl, found[5] or "none")
        return cls(int(found[1]), int(found[2]), int(found[4]), parity, flow)


@dataclass(frozen=True)
class Levels:
    """True is asserted, which is low on the pin."""

    dtr: bool = True
    rts: bool = True

    def after(self, *steps: "LineStep") -> "Levels":
        dtr, rts = self.dtr, self.rts
        for step in steps:
            dtr = dtr if step.dtr is None else step.dtr
            rts = rts if step.rts is None else step.rts
        return Levels(dtr, rts)


@dataclass(frozen=True)
class LineStep:
    """Change both lines together, leaving alone one that is None; then hold."""

    dtr: bool | None = None
    rts: bool | None = None
    hold_ms: int = 0


@dataclass
class Outgoing:
    """One write, and what became of it."""

    data: bytes
    char_delay_ms: int = 0
    line_delay_ms: int = 0
    after: Mapping[int, bytes] | None = None
    """For a link that `awaits_answers`. The byte at each index, which is above 0, waits until the
    device has sent that answer. If it sends anything else, the write ends there without an error.
    """
    deadline: float = 0.0
    """On the event loop's clock. No byte may start after it, even if the link is cut."""
    on_start: Callable[[int, int], None] = field(default=lambda barrier, ts: None, repr=False)
    """Called just before the first byte with the barrier, the offset at which a reply starts."""
    written: int | None = 0
    """Bytes sent so far, also after a failure or a cancellation. None if that is unknown."""
    is_secret: bool = False
    """Set by the port if it hides some of the data from the log."""

    @property
    def pauses_ms(self) -> int:
        line_ends = len(self.data.splitlines()) - 1 if self.line_delay_ms else 0
        return self.char_delay_ms * (len(self.data) - 1) + self.line_delay_ms * line_ends


@dataclass(frozen=True)
class Limits:
    """What ends a wait. A link must apply the time limits, and may apply the others."""

    timeout_ms: int
    idle_ms: int | None = None
    match: bytes | None = None
    max_bytes: int | None = None


@dataclass(frozen=True)
class Verdict:
    """The offset at which a wait ended, and why."""

    end: int
    reason: str


class Recorder(Protocol):
    """Takes a stretch of a port's stream, in order. Times are epoch ms."""

    @property
    def end(self) -> int: ...

    def received(self, data: bytes, ts: int, *, estimated: bool = False) -> None: ...

    def missing(self, size: int | None, reason: str, ts: int) -> None: ...

    def event(self, kind: str, text: str, ts: int) -> None: ...

    def bookmark(self, fields: dict[str, Any]) -> None:
        """Store JSON that comes back as `Sink.last_bookmark`, if all before it was logged."""


class Backlog(Recorder, Protocol):
    def finish(self) -> None:
        """Let the log move on to the live bytes. If some of the backlog has not come, the log
        ends before it instead, so that the next `open` fetches it all.
        """


class Sink(Recorder, Protocol):
    """The port, as its link sees it."""

    @property
    def last_bookmark(self) -> Mapping[str, Any]: ...

    @property
    def is_log_behind(self) -> bool: ...

    @property
    def may_read_late(self) -> bool:
        """The hub has very many streaming ports, and nobody is waiting on this one."""

    @property
    def is_diverted(self) -> bool:
        """While true, what is received takes no offsets, as during a flash."""

    def set_outage(self, cause: str | None, ts: int) -> None:
        """Say why the UART cannot be reached, or None when it can."""

    def end_waits(self) -> None:
        """Tell waiters that what they wait for may never come."""

    @property
    def next_interruption(self) -> asyncio.Future[None]:
        """Done at the next `end_waits`. It is shared, so never cancel it."""

    def watch(self, start: int, limits: Limits) -> asyncio.Future[Verdict]:
        """Time a wait on the hub's own clock."""

    def reserve(self, size: int) -> Backlog:
        """While opening, set offsets aside for bytes that were captured before."""

    async def sync(self) -> None:
        """Return once the log holds everything so far."""


class Link(ABC):
    """The way to one UART. It reconnects by itself until it is closed.

    The port calls `configure`, `write`, `transact`, `set_lines` and `send_break` one at a time.
    They raise HubError with the cause. Each may be cancelled, and then leaves the line in order.
    """

    source: str
    """A stable, file-safe name."""
    address: str
    """What a user passes to `open`."""
    usb_id: str | None = None
    """Such as 303a:1001, where it is known."""
    records_alone = False
    """True if the far end captures while no hub is there."""
    awaits_answers = False
    """True if the far end can hold parts of a write until the device has answered the last."""
    starts_afresh = False
    """True if each `open` gives a new device, which remembers no earlier input."""
    _sink: Sink
    _refusal: str | None = None
    """Why a UART that has come back cannot be used."""

    def __init__(self) -> None:
        self.settings = LineSettings()
        self.unapplied: list[str] = []
        """Names of settings that mean nothing on this UART."""
        self.levels: Levels | None = None
        """None where there are no control lines."""

    @classmethod
    def parse(cls, address: str) -> object:
        """Raise Invalid for an address that can never be opened. Does no I/O."""
        return address

    @classmethod
    @abstractmethod
    async def find(cls, address: str) -> Self:
        """Learn what `address` names, without disturbing it. The caller must `close` the link."""

    def reaches(self, address: str) -> bool:
        """Whether `address` is known to name this link's UART. A path is also tried resolved."""
        return address == self.address

    @abstractmethod
    async def open(self, sink: Sink, settings: Mapping[str, Any], idle: Levels) -> None:
        """Start capture. `settings` has the fields of LineSettings that the user chose."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def configure(self, settings: LineSettings) -> None:
        """If the UART does not take them, raise and leave it as it was."""

    def configure_on_return(self, settings: LineSettings) -> None:
        """Take settings that cannot be applied now, for when the outage ends."""
        self.settings = settings

    @abstractmethod
    async def write(self, outgoing: Outgoing) -> None:
        """Return when the last byte has left the UART."""

    def watch(self, start: int, limits: Limits) -> asyncio.Future[Verdict]:
        """Time a wait for bytes from `start` on, as near to the UART as possible."""
        return self._sink.watch(start, limits)

    async def transact(self, outgoing: Outgoing, limits: Limits) -> asyncio.Future[Verdict] | None:
        """Write. A link that can start the watch in the same step returns it."""
        await self.write(outgoing)
        return None

    @abstractmethod
    async def set_lines(self, steps: Sequence[LineStep], deadline: float) -> None:
        """Run the steps, unless they cannot start by `deadline`."""

    @abstractmethod
    async def send_break(self, duration_ms: int, deadline: float) -> None: ...

    async def retry(self, found: "Link | None") -> None:  # noqa: B027
        """Called on an `open` during an outage, which may have `found` the UART elsewhere."""

    def show_user(self, name: str) -> asyncio.Future[None] | None:
        """Name the port's user to other hubs that ask. Returns a future if that takes a while."""
        return None

    def woke(self) -> None:
        """Called after the computer has slept. That is a gap, unless a bridge was capturing."""
        self._sink.missing(None, "host_asleep", now_ms())

    def stored(self, offset: int) -> None:  # noqa: B027
        """Called when the log has synced everything before `offset` to disk."""

    @property
    def round_trip_s(self) -> float:
        """What the network adds to the time that an answer takes, as last measured."""
        return 0.0

    def status(self) -> dict[str, Any]:
        """More fields for `get_status`. Never waits."""
        return {}

    async def far_log_stats(self) -> dict[str, Any]:
        """Describe the far end's own copy of the stream. The link need not be open."""
        raise Unsupported(f"{self.address} keeps no copy of its own")

    async def clear_far_log(self) -> int:
        """Erase that copy and say how many bytes it had. The link need not be open."""
        raise Unsupported(f"{self.address} keeps no copy of its own")

    def _refused_on_return(self, refusal: HubError) -> None:
        """The UART is back but does not take the port's settings, so the outage goes on."""
        cause = f"{self.address} is back, but must be closed and opened anew: {refusal}"
        if cause != self._refusal:
            self._sink.event("reconfigure_failed", cause, now_ms())
            self._sink.set_outage(cause, now_ms())
        self._refusal = cause

    def _unplugged(self) -> HubError:
        return Disconnected(
            self._refusal or f"{self.address} is unplugged; plug it in, and it reconnects by itself"
        )
