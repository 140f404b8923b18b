"""A client of the hub, and one `open` of a port by it."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from serial_hub.access.grant import Grant
from serial_hub.files import identity
from serial_hub.framing.past_write import PastWrite
from serial_hub.hub.access import Access
from serial_hub.hub.lease import PATIENCE_S
from serial_hub.hub.past_writes import past_writes
from serial_hub.hub.port import Port
from serial_hub.hub.reader import Goal, Reader
from serial_hub.hub.shortcuts import guarded
from serial_hub.hub.timeline import OVERFLOW
from serial_hub.hub.turn_taking import ANSWER_S
from serial_hub.hub.unfinished_line import Kind
from serial_hub.hub.user import PortUser
from serial_hub.hub.write_job import WriteJob
from serial_hub.links.base import LineStep, Outgoing
from serial_hub.links.pacing import UNPACED, Pacing
from serial_hub.logs.records import LAST_MARK, Position
from serial_hub.settings import Settings

# Even a request that wants no reply needs some time to get its turn and its bytes out.
_MIN_WRITE_LIMIT_S = 1.0


@dataclass(eq=False)
class Client:
    """A program that calls the hub, and what it may do."""

    name: str
    settings: Settings
    cwd: Path | None = None
    shared: bool = False
    """Its user's other clients may use its connections, and they stay open after it exits."""
    confined: bool = True
    """It may reach only the files that the user allows."""
    toolsets: tuple[str, ...] = ("core",)
    endpoint: str = "local"
    warnings: list[str] = field(default_factory=list)
    """How the running hub differs from what this client asked for."""
    user: str = field(default_factory=identity.account)
    only_keeps_open: bool = False
    """It keeps a reserved port open, and has no use for any particular settings."""
    is_standing: bool = False
    """It opens the ports that the hub exports or records from its start, even if reserved."""
    has_left: bool = False
    """It is gone, and its connections are kept a little longer for a successor."""
    access: Access | None = None
    """What it is limited to, if it came with a key that `serial-hub user add` added."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The variables that its settings came from, where a profile's password may be too."""

    @property
    def grant(self) -> Grant | None:
        return self.access.grant if self.access else None

    def signature(self, label: str | None = None, number: int = 1) -> str:
        """The name that its writes, leases and notes carry, such as `ada (term 2)`.

        A label replaces the program. Only for the hub's own account does it stand alone.
        """
        program = label or self.name
        if program.startswith(f"{self.user} (") or (label and self.user == identity.account()):
            return program
        return f"{self.user} ({program if number == 1 else f'{program} {number}'})"


@dataclass(slots=True)
class Reply:
    reader: Reader
    """Starts where the request's first byte left."""
    asked_at: Position
    """Just before the request."""
    skipped: int
    """How many older bytes the connection had not read."""
    typists: list[str]
    """Who has typed while the reply was awaited."""

    def fields(self) -> dict[str, object]:
        interrupted = {"interrupted_by": ", ".join(self.typists[:2])} if self.typists else {}
        return {"skipped": self.skipped, **interrupted}


class Connection(PortUser):
    """One `open` of a port: a cursor on its timeline, and the source of readers and write jobs."""

    def __init__(
        self,
        port: Port,
        client: Client,
        label: str | None,
        newline: str,
        charset: str,
        number: int = 1,
    ) -> None:
        super().__init__(client.signature(label, number), charset, user=client.user)
        # The source is part of the id, so the id finds its log after any restart.
        self.id = f"{port.source}@{secrets.token_hex(4)}"
        self.port = port
        self.owner = None if client.shared else client
        self.grant = client.grant
        self.label = label
        self.newline = newline
        self.profile: Mapping[str, str] = {}
        """What the profile that opened it says of the console."""
        self.cursor = self.live_end
        self.unfinished_character = b""
        self.is_mid_frame = False
        """Whether `frames` left the cursor after a gap, or in an overlong frame."""
        self.turn = asyncio.Lock()
        """Keeps this connection's calls in order. Turns among writers are the lease's job."""
        self._opened_at_endpoint = client.endpoint
        self._bytes_in_before = port.recording.timeline.stored_bytes
        self._rx_dropped = 0
        self._lease_holds = 0

    @property
    def live_end(self) -> Position:
        return self.port.recording.timeline.live_end

    @property
    def bytes_in(self) -> int:
        return self.port.recording.timeline.stored_bytes - self._bytes_in_before

    @property
    def unread(self) -> int:
        return max(self.port.end - max(self.cursor.offset, self.port.recording.timeline.start), 0)

    @property
    def rx_dropped(self) -> int:
        return self._rx_dropped + max(self.port.recording.timeline.start - self.cursor.offset, 0)

    def is_usable_by(self, client: Client) -> bool:
        if self.owner is None:
            return self.user == client.user and self.grant == client.grant
        return self.owner is client

    def was_opened_by(self, client: Client) -> bool:
        """Each `serial-hub call` is a new client, so shared ones are told apart by endpoint."""
        if self.owner is None:
            is_from_there = client.shared and client.endpoint == self._opened_at_endpoint
            return is_from_there and self.is_usable_by(client)
        return self.owner is client

    def mark_closed(self) -> None:
        super().mark_closed()
        self.port.recording.timeline.wake()

    def reader(self, start: Position | int | None = None, *, uses_log: bool = False) -> Reader:
        """From a position, an offset or the cursor. The cursor moves only in `consume`."""
        return Reader(self.port, self, self.cursor if start is None else start, uses_log=uses_log)

    def consume(self, reader: Reader, end: int | None = None, unfinished: bytes = b"") -> None:
        """Move the cursor to where `reader` is, or back to `end`. It is the last step of a call,
        so that one that fails or is cancelled loses nothing.
        """
        reached = reader.position if end in (None, reader.offset) else Position(end or 0, LAST_MARK)
        jumped_to = min(reader.start.offset, self.port.recording.timeline.start)
        lost = (gap for gap in reader.gaps if gap.reason == OVERFLOW and gap.end <= reached.offset)
        self._rx_dropped += max(jumped_to - self.cursor.offset, 0) + sum(g.size or 0 for g in lost)
        self.cursor, self.unfinished_character, self.is_mid_frame = reached, unfinished, False

    async def await_backlog(self) -> None:
        """Return once the log has what a bridge captured before the port was opened."""
        async with self.until_closed():
            await self.port.recording.await_backlog()

    def job(
        self, kind: Kind = "write", pacing: Pacing = UNPACED, *, is_export: bool = False
    ) -> WriteJob:
        return WriteJob(self.port, self, kind, pacing, is_export=is_export)

    @contextlib.asynccontextmanager
    async def exclusive_job(
        self, purpose: str, pacing: Pacing = UNPACED
    ) -> AsyncIterator[WriteJob]:
        """A job during which nobody else writes, not even a person's keys."""
        job = self.job(pacing=pacing)
        async with self.until_closed(), job.turn(purpose, exclusive=True):
            yield job

    @contextlib.asynccontextmanager
    async def transaction(
        self, purpose: str, request: Outgoing, goal: Goal, *, secret: bool = False
    ) -> AsyncIterator[Reply]:
        """Send `request`, and let no other write in while the block waits for `goal`."""
        job, limits = self.job("request"), goal.limits
        limit_s = max(limits.timeout_ms / 1000, _MIN_WRITE_LIMIT_S)
        lease = self.port.lease
        # Wait at least as long as another writer's unanswered request keeps its turn.
        turn = job.take_turn(purpose, max(limit_s, ANSWER_S), data=request.data)
        await guarded(self.until_closed, turn)
        try:
            job.check()
            asked_at = self.live_end
            with self.reader(asked_at) as reader:
                limit_s += self.port.seconds_to_send(request)
                sending = job.send(request, limit_s, secret=secret, limits=limits)
                barrier, reader.verdict = await guarded(self.until_closed, sending)
                reader.skip(barrier)
                reader.start = reader.position
                typists = lease.begin_listening()
                try:
                    yield Reply(reader, asked_at, barrier - self.cursor.offset, typists)
                finally:
                    lease.end_listening()
        finally:
            job.end_turn()

    async def send_password(self, password: bytes) -> None:
        """Within an exclusive job: enter a password that this connection's user must not see.

        A secret's echo is hidden from all but its sender, so a stand-in sends it.
        """
        job = WriteJob(
            self.port, PortUser(self.name, self.charset), "write", UNPACED, is_export=False
        )
        await job.send(Outgoing(password + b"\r"), PATIENCE_S, secret=True)

    async def answer_query(self, offset: int, answer: str) -> bool:
        """Send a terminal's answer to the query at `offset`, if the device still waits for one.

        It is no part of anyone's line, so it takes no turn. Nor does it wait for the lease.
        """
        port = self.port
        await port.answers.await_turn(self)
        may_write = not (port.holder or port.exclusion(self) or port.outage)
        if not (may_write and port.answers.claim(offset, answer, self)):
            return False
        await port.send(Outgoing(answer.encode()), self, limit_s=_MIN_WRITE_LIMIT_S)
        return True

    async def past_writes(self, before: Position, barrier: int) -> list[PastWrite]:
        return await past_writes(self.port, before, barrier)

    async def set_lines(self, steps: Sequence[LineStep], kind: str = "lines") -> None:
        async with self.until_closed():
            await self.port.set_lines(steps, self, kind)

    def note_restart(self, kind: str, text: str) -> None:
        """Before a reset or a power cut, after which the device has no half-typed line."""
        self.port.note(kind, text, self.name)
        self.port.turns.may_restart()

    async def reconfigure(self, changes: Mapping[str, Any]) -> None:
        async with self.until_closed():
            await self.port.reconfigure(changes, self)

    def diverted(self, receive: Callable[[bytes], None]) -> contextlib.AbstractContextManager[None]:
        """Within an exclusive job: keep its traffic from the log and from every reader."""
        return self.port.recording.diverted(receive, self.name)

    async def keep_lease(self, purpose: str, patience_s: float) -> None:
        """Hold the lease from call to call, until `release_lease` or the connection's end."""
        lease = self.port.lease
        await lease.acquire(self, purpose, patience_s, exclusive=True, behind_reservation=True)
        self._lease_holds += 1

    def release_lease(self) -> bool:
        if not self._lease_holds:
            return False
        self._lease_holds -= 1
        self.port.lease.release()
        return True


def source_of(id_or_source: str) -> str:
    return id_or_source.partition("@")[0]
