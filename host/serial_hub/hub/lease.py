"""Who may write to a port, drive its lines and change its settings. Readers never need to ask."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterator

import msgspec

from serial_hub.errors import Busy
from serial_hub.hub.reservations import Reservations
from serial_hub.hub.turn_taking import SILENCE_S, Turns
from serial_hub.hub.unfinished_line import Input
from serial_hub.hub.user import PortUser

# How long a call waits for its turn and for the link, unless it says otherwise.
PATIENCE_S = 10.0
# How long it waits for another writer to finish a half-typed line.
TYPIST_WAIT_S = 2.0
# Nothing signals that a turn has timed out, so waiting writers poll.
_LOOK_EVERY_S = SILENCE_S / 4
_JOB = Input(b"", "request")


class _Hold(msgspec.Struct, eq=False):
    writer: PortUser
    purpose: str
    exclusive: bool
    sending: Input | None
    depth: int = 1
    interrupted_by: list[str] | None = None
    """A list while the holder only waits for a reply, which a person's keys may interrupt."""


class Lease:
    """Granted in the order asked, and again at once to the writer that has it.

    Whoever wants it in order to send also waits until the last writer's turn is over. A reserved
    port's lease goes only to the user who reserved it.
    """

    def __init__(self, source: str, turns: Turns, reservations: Reservations) -> None:
        self._reservations = reservations
        self._turns = turns
        self._source = source
        self._hold: _Hold | None = None
        self._waiters: list[_Hold] = []
        self._changed = asyncio.Event()

    @property
    def holder(self) -> str | None:
        """Who has it, or else who is waiting for the last writer's turn to end."""
        hold = self._hold or next(self._eligible(), None)
        return f"{hold.writer.name} for {hold.purpose}" if hold else None

    @property
    def user(self) -> str | None:
        return self._hold.writer.user if self._hold else None

    def reserved_against(self, writer: PortUser) -> Busy | None:
        """The refusal if another user has reserved the port. A job that has begun may finish."""
        if self._hold and self._hold.writer is writer:
            return None
        return self._reservations.refusal(self._source, writer.user)

    def excludes(self, writer: PortUser) -> bool:
        """Whether someone else has the port for a whole job, such as a flash or a test."""
        return bool(self._hold and self._hold.exclusive and self._hold.writer is not writer)

    @contextlib.asynccontextmanager
    async def held(self, writer: PortUser, purpose: str) -> AsyncIterator[None]:
        await self.acquire(writer, purpose, PATIENCE_S)
        try:
            yield
        finally:
            self.release()

    async def acquire(
        self,
        writer: PortUser,
        purpose: str,
        patience_s: float,
        *,
        exclusive: bool = False,
        behind_jobs: bool = True,
        behind_reservation: bool = False,
        sending: Input | None = None,
    ) -> None:
        """An `exclusive` lease is for a job of many writes, and shuts out even a person's keys.
        Without `behind_jobs`, give up if there is such a job. Without `behind_reservation`, give
        up if another user has reserved the port.
        """
        _refuse_watcher(writer)
        if self._hold and self._hold.writer is writer:
            self._hold.depth += 1
            return
        hold = _Hold(writer, purpose, exclusive, _JOB if exclusive else sending)
        if not (exclusive or self._waiters) and self.is_clear_for(writer):
            self._hold = hold
            return
        self._refuse_if_reservation_lost(writer)
        asked_at = time.monotonic()
        # A half-typed line fails a call quickly, unless the call asked for a long wait. An export's
        # client cannot be given an error, so it waits for as long as it may.
        typist_wait_s = max(TYPIST_WAIT_S, patience_s - PATIENCE_S) if behind_jobs else patience_s
        self._waiters.append(hold)
        try:
            while self._hold or self._next() is not hold:
                waited_s = time.monotonic() - asked_at
                if refusal := self.reserved_against(writer):
                    if waited_s >= patience_s or not behind_reservation:
                        raise refusal
                    await self._await_change(_LOOK_EVERY_S)
                    continue
                if self._hold:
                    if waited_s >= patience_s or (self.excludes(writer) and not behind_jobs):
                        raise self.refusal()
                    await self._await_change(patience_s - waited_s)
                    continue
                if waited_s >= typist_wait_s and (refusal := self._breaks_in(hold)):
                    raise refusal
                await self._await_change(_LOOK_EVERY_S)
            self._hold = hold
        finally:
            self._waiters.remove(hold)
            self._announce()

    def release(self) -> None:
        assert self._hold
        self._hold.depth -= 1
        if self._hold.depth:
            return
        if self._hold.exclusive:  # The job has read its answers, so nobody need wait for them.
            self._turns.end()
        self._hold = None
        self._announce()

    def refusal(self) -> Busy:
        return Busy(
            f"{self._source} is held by {self.holder or 'another user'}; nothing was sent, "
            "so try again when that ends"
        )

    def begin_listening(self) -> list[str]:
        """Let keys through until `end_listening`. The list gets the names of those who type."""
        hold = self._hold
        assert hold
        hold.interrupted_by = []
        self._turns.attend(hold.writer, True)
        self._announce()
        return hold.interrupted_by

    def end_listening(self) -> None:
        assert self._hold
        self._hold.interrupted_by = None
        self._turns.attend(self._hold.writer, False)

    def is_clear_for(self, writer: PortUser) -> bool:
        """The usual case, in which there is nothing to wait for or to refuse."""
        is_free = not (self._hold or writer.grant or self._reservations.affects(self._source))
        return is_free and self._turns.is_alone(writer)

    async def admit(self, writer: PortUser, keys: Input, typist_wait_s: float) -> None:
        """Wait until keys may be sent without the lease. They may interrupt a call's wait for its
        reply, but not a write in progress or another writer's half-typed line.
        """
        _refuse_watcher(writer)
        asked_at = time.monotonic()
        self._refuse_if_reservation_lost(writer)
        while not (self.excludes(writer) or self.reserved_against(writer)):
            waited_s, hold = time.monotonic() - asked_at, self._hold
            is_writing = hold and hold.writer is not writer and hold.interrupted_by is None
            if is_writing or self._turns.awaits_answer(writer, keys):
                if waited_s >= PATIENCE_S:
                    break
            elif refusal := self._turns.refusal(writer, keys):
                if waited_s >= typist_wait_s:
                    raise refusal
            else:
                names = hold.interrupted_by if hold else None
                if names is not None and writer.name not in names:
                    names.append(writer.name)
                return
            await self._await_change(_LOOK_EVERY_S)
        raise self.reserved_against(writer) or self.refusal()

    def _refuse_if_reservation_lost(self, writer: PortUser) -> None:
        """Fail the first write after a forced release, since its user may not know of that."""
        if losses := self._reservations.tell(writer.user, self._source):
            raise Busy(f"{losses[0]}; nothing was sent, so check the device before you go on")

    def _eligible(self) -> Iterator[_Hold]:
        return (hold for hold in self._waiters if not self.reserved_against(hold.writer))

    def _next(self) -> _Hold | None:
        """The waiter that may have the free lease now."""
        is_first = True
        for hold in self._eligible():
            if hold.sending is None:
                return hold
            if self._breaks_in(hold):
                continue
            may_go = is_first or self._turns.is_continued_by(hold.writer)
            if may_go and not self._turns.awaits_answer(hold.writer, hold.sending):
                return hold
            is_first = False
        return None

    def _breaks_in(self, hold: _Hold) -> Busy | None:
        return self._turns.refusal(hold.writer, hold.sending) if hold.sending else None

    async def _await_change(self, limit_s: float) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(limit_s):
                await self._changed.wait()

    def _announce(self) -> None:
        self._changed.set()
        self._changed.clear()


def _refuse_watcher(writer: PortUser) -> None:
    if writer.grant and writer.grant.only_watches:
        raise writer.grant.refusal_to_change()
