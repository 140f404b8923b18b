"""One UART, wherever it is: its link, its timeline and the right to write."""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from serial_hub.errors import Busy, Disconnected, HubError, TimedOut
from serial_hub.hub.lease import PATIENCE_S, Lease
from serial_hub.hub.query_answers import QueryAnswers
from serial_hub.hub.recording import Recording
from serial_hub.hub.reservations import Reservations
from serial_hub.hub.secret_guard import SecretGuard, Write
from serial_hub.hub.shortcuts import guarded
from serial_hub.hub.turn_taking import Turns
from serial_hub.hub.user import PortUser
from serial_hub.links.base import Levels, Limits, LineSettings, LineStep, Link, Outgoing, Verdict
from serial_hub.logs.records import Event, gap_event
from serial_hub.pieces import now_ms

_RENAME_LIMIT_S = 3.0

logger = logging.getLogger(__name__)


class Port:
    """Outlives unplugging, and closes with its last connection. Its effects need the lease."""

    def __init__(
        self,
        link: Link,
        recording: Recording,
        guard: SecretGuard,
        idle: Levels,
        charset: str,
        reservations: Reservations,
    ) -> None:
        self.link = link
        self.source = link.source
        self.idle = idle
        self.charset = charset
        self.recording = recording
        self.device_start = recording.end if link.starts_afresh else 0
        """Earlier bytes came from another device, as each open of a sim:// port makes one."""
        self.asked_capacity: int | None = None
        """The `rx_buffer_size` that someone has asked for."""
        self.turns = Turns(link.source, recording)
        self.lease = Lease(link.source, self.turns, reservations)
        self.answers = QueryAnswers(recording)
        self.followers = recording.followers
        """Each is called as bytes arrive, and must not block."""
        recording.after_receiving = self._on_received
        self._guard = guard
        self._loop = asyncio.get_running_loop()
        # A person's keys can pass the lease, but a link still does one thing at a time.
        self._wire = asyncio.Lock()
        self._restoring: asyncio.Task[None] | None = None

    @property
    def address(self) -> str:
        return self.link.address

    @property
    def settings(self) -> LineSettings:
        return self.link.settings

    @property
    def levels(self) -> Levels | None:
        """None where there are no control lines."""
        return self.link.levels

    @property
    def round_trip_s(self) -> float:
        return self.link.round_trip_s

    @property
    def awaits_answers(self) -> bool:
        """Whether a write may have `after`."""
        return self.link.awaits_answers

    @property
    def outage(self) -> str | None:
        """Why the UART cannot be reached just now."""
        return self.recording.outage

    @property
    def end(self) -> int:
        """The offset of the next byte to arrive."""
        return self.recording.end

    @property
    def next_interruption(self) -> asyncio.Future[None]:
        """Done when the device is next unplugged or restarts. It is shared, so never cancel it."""
        return self.recording.next_interruption

    @property
    def last_byte_ts(self) -> int | None:
        return self.recording.timeline.last_ts

    @property
    def holder(self) -> str | None:
        return self.lease.holder

    def exclusion(self, writer: PortUser) -> Busy | None:
        """The refusal for a writer while someone else has the port for a whole job, or reserved."""
        if refusal := self.lease.reserved_against(writer):
            return refusal
        return Busy(f"the port is held by {self.holder}") if self.lease.excludes(writer) else None

    def seconds_to_send(self, outgoing: Outgoing) -> float:
        return self.settings.seconds_on_line(len(outgoing.data)) + outgoing.pauses_ms / 1000

    async def await_return(self) -> None:
        while self.outage:
            await self.recording.timeline.changed()

    async def show_user(self, name: str) -> None:
        """Tell a bridge who uses the port. That takes a reconnect, so wait until it is back."""
        if (telling := self.link.show_user(name)) and not self.outage:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_RENAME_LIMIT_S):
                    await asyncio.wait([telling])
                    await self.await_return()

    async def open(self, settings: Mapping[str, Any], by: str) -> None:
        log = self.recording.log
        if not log.ended_cleanly:
            self.recording.record(unclean_stop(self.end, records_alone=self.link.records_alone))
        if self.link.records_alone:
            log.report_syncs(self.link.stored)
        self.link.show_user(by)
        await self.link.open(self.recording, settings, self.idle)
        self.note("opened", f"opened {self.address} at {self.settings}", by)
        self._guard.forget_later()

    async def close(self) -> None:
        if self._restoring:
            self._restoring.cancel()
        try:
            await self.recording.await_echoes()
            await self.link.close()
        finally:
            self.recording.close()
            await self._guard.close()

    def note(self, kind: str, text: str, by: str | None = None) -> None:
        self.recording.event(kind, text, now_ms(), by)

    @contextlib.asynccontextmanager
    async def after(self, wait: contextlib.AbstractAsyncContextManager[Any]) -> AsyncIterator[None]:
        """Enter the lease or a lock for an effect, which fails if the device leaves meanwhile."""
        interruption = self.recording.next_interruption
        async with wait:
            if interruption.done():
                raise self.interrupted()
            yield

    def interrupted(self) -> Disconnected:
        return Disconnected(
            f"the port was disconnected: {self.address} was unplugged or restarted meanwhile; "
            "nothing more was sent, so check the device first"
        )

    async def send(
        self,
        outgoing: Outgoing,
        writer: PortUser,
        *,
        limit_s: float,
        secret: bool = False,
        limits: Limits | None = None,
    ) -> tuple[int, asyncio.Future[Verdict] | None]:
        """Write and log, under the lease. Returns the barrier, and the verdict on any `limits`."""
        write = Write(outgoing.data, writer, is_marked=secret)

        def on_start(offset: int, ts: int) -> None:
            if write.barrier is None:
                self._guard.log(write, offset, ts)
                outgoing.is_secret = write.is_hidden

        outgoing.on_start, outgoing.deadline = on_start, self._loop.time() + limit_s
        try:
            sending = self._send(write, outgoing, limit_s, limits)
            verdict = await guarded(lambda: asyncio.timeout_at(outgoing.deadline), sending)
        except (TimeoutError, HubError, asyncio.CancelledError) as error:
            if outgoing.written is None:
                on_start(self.end, now_ms())
            outcome = _outcome(outgoing)
            if write.barrier is not None and outgoing.written != len(outgoing.data):
                self.note("write_failed", f"write failed: {outcome}", writer.name)
            if isinstance(error, asyncio.CancelledError):
                raise
            cause = error if isinstance(error, HubError) else self._stalled("a write", limit_s)
            raise cause.reworded(f"{cause} ({outcome})") from None
        finally:
            if write.secret:
                await self._guard.finish(write, is_certain=outgoing.written is not None)
        barrier = write.barrier
        assert barrier is not None
        return barrier, verdict or (self.link.watch(barrier, limits) if limits else None)

    async def set_lines(
        self,
        steps: Sequence[LineStep],
        writer: PortUser,
        kind: str = "lines",
        text: str | None = None,
    ) -> None:
        """`kind` and `text` are those of the event that is logged."""
        text = text or f"{kind}: {' '.join(map(_spell, steps))}"
        async with self._line_change(writer, kind, text, sum(step.hold_ms for step in steps)):
            self.turns.may_restart()
            await self.link.set_lines(steps, self._loop.time() + PATIENCE_S)

    async def send_break(self, duration_ms: int, writer: PortUser, text: str | None = None) -> None:
        text = text or f"BREAK for {duration_ms} ms"
        async with self._line_change(writer, "break", text, duration_ms):
            await self.link.send_break(duration_ms, self._loop.time() + PATIENCE_S)

    async def reconfigure(self, changes: Mapping[str, Any], writer: PortUser) -> None:
        turn = self.after(self.lease.held(writer, "reconfigure"))
        async with turn, self._on_wire("a change of settings"):
            settings = dataclasses.replace(self.settings, **changes)
            if settings != self.settings:
                await self.link.configure(settings)
                self.note("reconfigured", f"reconfigured to {settings}", writer.name)

    async def restore(self, settings: LineSettings, writer: PortUser) -> None:
        """Go back to settings that worked; during an outage, as soon as that ends.

        If the port is there and refuses them, it keeps the ones it has, and the log says so.
        """
        try:
            if not self.outage:
                await self.reconfigure(vars(settings), writer)
        except HubError as error:
            if not (self.outage or isinstance(error, Disconnected)):
                text = f"not restored, so still at {self.settings}: {error}"
                self.note("reconfigure_failed", text, writer.name)
                return
        if self.settings != settings:
            self.link.configure_on_return(settings)

    async def restore_levels(self, levels: Levels, writer: PortUser) -> bool:
        """False if it failed for now. It is then retried in the background, because a link
        reconnects with its last levels, which may hold the board in reset.
        """

        async def attempt() -> bool:
            if self.levels != levels and not self.outage:
                with contextlib.suppress(HubError):
                    await self.set_lines([LineStep(levels.dtr, levels.rts)], writer)
            return self.levels == levels

        async def keep_trying() -> None:
            while not await attempt():
                await self.recording.timeline.changed()

        if not (is_done := await attempt()):
            if self._restoring:
                self._restoring.cancel()
            self._restoring = asyncio.create_task(keep_trying())
        return is_done

    async def _send(
        self, write: Write, outgoing: Outgoing, limit_s: float, limits: Limits | None
    ) -> asyncio.Future[Verdict] | None:
        interruption = self.recording.next_interruption
        async with self._wire:
            await self._guard.prepare(write, limit_s)
            if interruption.done():
                raise self.interrupted()
            if limits:
                return await self.link.transact(outgoing, limits)
            await self.link.write(outgoing)
            return None

    def _on_received(self) -> None:
        if self._wire.locked():  # The write's turn may not have its barrier yet.
            self._loop.call_soon(self._call_followers)
        else:
            self._call_followers()

    def _call_followers(self) -> None:
        for follower in self.followers:
            try:
                follower()
            except Exception:  # Capture must go on.
                logger.exception("a follower of %s failed", self.source)

    @contextlib.asynccontextmanager
    async def _line_change(
        self, writer: PortUser, kind: str, text: str, duration_ms: int
    ) -> AsyncIterator[None]:
        async with self.after(self.lease.held(writer, kind)):
            # Noted first, so that a reset stands before the boot log that it causes.
            if is_noted := self.levels is not None:
                self.note(kind, text, writer.name)
            began = self._loop.time()
            try:
                async with self._on_wire("a line change", duration_ms):
                    yield
            except HubError as error:
                if is_noted:
                    self.note(f"{kind}_failed", f"failed: {error}", writer.name)
                raise
            except asyncio.CancelledError:
                if is_noted and (held_ms := (self._loop.time() - began) * 1000) < duration_ms:
                    self.note(f"{kind}_ended", f"{kind} ended after {held_ms:.0f} ms", writer.name)
                raise

    @contextlib.asynccontextmanager
    async def _on_wire(self, what: str, duration_ms: int = 0) -> AsyncIterator[None]:
        limit_s = PATIENCE_S + duration_ms / 1000
        try:
            async with asyncio.timeout(limit_s), self.after(self._wire):
                yield
        except TimeoutError:
            raise self._stalled(what, limit_s) from None

    def _stalled(self, what: str, limit_s: float) -> HubError:
        cause = self.outage or "check flow control and that the device is reading"
        return TimedOut(f"{what} on {self.address} timed out after {limit_s:.3g} s: {cause}")


def unclean_stop(offset: int, *, records_alone: bool) -> Event:
    """The event for a log that the last hub did not close. Only a bridge still has the bytes."""
    if records_alone:
        text = "the log broke off here, and may lack the last writes"
        return Event(offset, "unclean_stop", text, now_ms())
    return gap_event(offset, None, "unclean_stop", now_ms())


def _outcome(outgoing: Outgoing) -> str:
    if outgoing.written is None:
        return f"it is unknown whether the {len(outgoing.data)} bytes were written"
    return f"{outgoing.written} of {len(outgoing.data)} bytes were written; the rest never follows"


def _spell(step: LineStep) -> str:
    levels = (("D", step.dtr), ("R", step.rts))
    change = "".join(f"{name}{level:d}" for name, level in levels if level is not None)
    return f"{change} {step.hold_ms}".strip() if step.hold_ms else change
