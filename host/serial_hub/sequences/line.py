"""The engine's interface to a device, and a simulation of it that plays given replies."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterable

from serial_hub.framing.base import Frame
from serial_hub.hub.matcher import Matcher
from serial_hub.hub.reader import Goal
from serial_hub.incidents.rules import Rules, load_rules
from serial_hub.logs.records import Received
from serial_hub.pieces import now_ms
from serial_hub.sequences.steps import Expect, Signals, Step


class DeviceLine(ABC):
    """Each method raises HubError if the line fails. The defaults suit a simulation."""

    charset = "utf-8"

    @property
    def incident_rules(self) -> Rules:
        return load_rules()

    @property
    @abstractmethod
    def position(self) -> int:
        """The offset of the next byte that `listen` returns."""

    @abstractmethod
    def now(self) -> float:
        """Epoch ms that never run backwards."""

    @abstractmethod
    async def listen(self, goal: Goal, heard: list[Received]) -> bool:
        """Add to `heard` until the goal is met. Returns whether that was by a match."""

    @abstractmethod
    async def pause(self, ms: int) -> None: ...

    async def send(self, data: bytes) -> int:
        """Returns the offset at which a reply starts."""
        return self.position

    def skip(self, to: int | None = None) -> None:  # noqa: B027
        """Move on to that offset, or past all that has arrived."""

    async def seek_reply(self, expected: bytes, timeout_ms: int) -> list[Frame]:
        """After a Modbus or AT request, skip what cannot answer it. Returns the frames seen."""
        return []

    async def signal(self, step: Signals) -> None:
        await self.pause(step.hold_ms or 0)

    async def restore(self) -> None:  # noqa: B027
        """Put back the control lines that `signal` moved."""

    def check(self, *, timed_out: bool) -> None:  # noqa: B027
        """Raise if bytes were lost, or if a time-out may not be the device's doing."""


class SimulatedLine(DeviceLine):
    """Plays the given reads in order, on a clock that never sleeps.

    An empty read is silence. So is the end of a reply that satisfies any but the last `Expect`.
    """

    position = 0

    def __init__(self, reads: Iterable[bytes], plan: Iterable[Step] = ()) -> None:
        self._expects = deque(step for step in plan if isinstance(step, Expect))
        self._reads = deque(reads)
        self._unread = b""
        """What a wait left of the last read. As on a port, the next wait gets it."""
        self._now = float(now_ms())

    def now(self) -> float:
        return self._now

    def skip(self, to: int | None = None) -> None:
        self.position, self._unread = self.position + len(self._unread), b""

    async def listen(self, goal: Goal, heard: list[Received]) -> bool:
        taken, expect = bytearray(), self._expects.popleft() if self._expects else None
        sought = goal.regex or goal.match
        matcher = sought and Matcher(sought, self.charset, ignore_ansi=goal.ignore_ansi)
        while goal.timeout_ms and (read := self._unread or self._next_read()):
            data = read[: goal.max_bytes and goal.max_bytes - len(taken)]
            match_end = await matcher.end_of_match(data) if matcher else None
            data = data[:match_end]
            self._unread = read[len(data) :]
            heard.append(Received(self.position, data, int(self._now)))
            self.position += len(data)
            taken += data
            if match_end is not None:
                return True
            if not (matcher or goal.idle_ms) or len(taken) == goal.max_bytes:
                return False
            # A blank read still belongs to this reply, and an empty one ends it anyway.
            may_end = goal.idle_ms and self._expects and self._reads and self._reads[0].strip()
            if may_end and expect and expect.equals(bytes(taken), self.charset):
                break
        self._now += goal.idle_ms if taken and goal.idle_ms else goal.timeout_ms or 0
        return False

    async def pause(self, ms: int) -> None:
        self._now += ms

    def _next_read(self) -> bytes:
        return self._reads.popleft() if self._reads else b""
