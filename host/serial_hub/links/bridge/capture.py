"""Pull a bridge's bytes into the port's stream, once and in order, across reconnects and boots."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from serial_hub.bridge.codec import Message, Op
from serial_hub.bridge.session import LinkLostError, RefusedError, Session
from serial_hub.links.base import Backlog, Recorder, Sink
from serial_hub.pieces import now_ms

READ_CREDIT = 1024 * 1024
# Small enough that the backlog never keeps a live reply waiting for long.
EXPORT_CREDIT = 64 * 1024
_BOOTS_REMEMBERED = 32


@dataclass
class _Stretch:
    """Bytes of one boot that are not yet in the stream. Offsets are the bridge's."""

    boot: int
    next: int
    next_event: int = 0
    end: int = 0
    event_end: int | None = None
    booted_us: int | None = None
    estimated: bool = False
    follows_restart: bool = False
    shift: int | None = None
    """Added to a bridge offset, gives the stream's. Known once filing has begun."""


class Capture:
    def __init__(self, sink: Sink, on_unplug: Callable[[], None]) -> None:
        self._sink = sink
        self._on_unplug = on_unplug
        self._on_caught_up: Callable[[], None] | None = None
        self.is_unplugged = False
        self._live: _Stretch | None = None
        self._session: Session | None = None
        self._backlog: Backlog | None = None
        self._backlog_stretches: deque[_Stretch] = deque()
        self._begun: list[_Stretch] = []
        self._filed_boots: list[str] = list(sink.last_bookmark.get("filed", []))
        self.backlog_range: tuple[int, int] | None = None
        self.backlog_filed = asyncio.Event()

    @property
    def shift(self) -> int:
        return self._sink.end - (self._live.next if self._live else 0)

    @property
    def events_known(self) -> int:
        return self._live.next_event if self._live else 0

    async def attach(self, session: Session, on_caught_up: Callable[[], None] | None) -> None:
        """Catch up with earlier boots, then follow the present one while `session` lasts.

        `on_caught_up` is called once the events from before the session have been filed.
        """
        self._session, self._on_caught_up = session, None
        hello = session.hello
        if self._live is None:
            await self._set_backlog_aside(session)
        elif self._live.boot != hello["boot"]:
            self._sink.end_waits()
            *earlier, present = await self._plan(session, self._live)
            for stretch in earlier:
                self._live = stretch
                await self._export(session, stretch, self._sink)
            self._live = present
        assert self._live
        self._begin(self._live, self._sink)
        self._read(session, self._live, offset=self._live.next, event=self._live.next_event)
        self._read(session, self._live)
        self._on_caught_up = on_caught_up
        self._check_caught_up(session)

    async def file_backlog(self, session: Session) -> None:
        with contextlib.suppress(LinkLostError):  # The next session goes on from there.
            while self._backlog and self._backlog_stretches:
                await self._export(session, self._backlog_stretches[0], self._backlog)
                self._backlog_stretches.popleft()
            self._end_backlog()

    def confirm(self, stored: int) -> bool:
        """Let the bridge know that it need not keep what lies before this stream offset.

        Return whether there was anything to tell it.
        """
        begun = [s for s in self._begun if s.shift is not None and stored >= s.shift]
        if self._session and begun:
            stretch = max(begun, key=lambda each: each.shift or 0)
            offset = min(stored - (stretch.shift or 0), stretch.next)
            self._session.send({"op": Op.CONFIRM, "boot": stretch.boot, "offset": offset})
            return True
        return False

    def stop(self) -> None:
        self._account_for_diversion()
        self._live = None
        self._end_backlog()

    def _check_caught_up(self, session: Session) -> None:
        if self._on_caught_up and self.events_known >= session.hello["events"]:
            on_caught_up, self._on_caught_up = self._on_caught_up, None
            self.is_unplugged = not session.hello["up"]
            on_caught_up()

    def _account_for_diversion(self) -> None:
        live = self._live
        if live and live.shift not in (None, self.shift) and not self._sink.is_diverted:
            live.shift = self.shift
            self._bookmark(live, self._sink)

    def _end_backlog(self) -> None:
        if self._backlog:
            self._backlog.finish()
        self._backlog = None
        self.backlog_filed.set()

    async def _set_backlog_aside(self, session: Session) -> None:
        """Reserve offsets for what was captured with no hub, so that live bytes need not wait."""
        mark, resumed = self._sink.last_bookmark, None
        if mark:
            position = max(self._sink.end - mark["shift"], 0)
            resumed = _Stretch(int(mark["boot"], 16), position, mark["event"])
        stretches = await self._plan(session, resumed)
        present = stretches[-1]
        present.end, present.event_end = session.hello["end"], session.hello["events"]
        present.next = min(present.next, present.end)
        present.booted_us = session.clock.booted_us()  # The bridge may restart before it is filed.
        start = self._sink.end
        self._backlog = self._sink.reserve(sum(each.end - each.next for each in stretches))
        self._backlog_stretches.extend(stretches)
        if self._sink.end > start:
            self.backlog_range = start, self._sink.end
        for stretch in stretches[:-1]:
            self._note_filed(stretch.boot)
        self._live = _Stretch(present.boot, present.end, session.hello["events"])

    async def _plan(self, session: Session, resumed: _Stretch | None) -> list[_Stretch]:
        """What the bridge holds past the place where the log ends. The present boot comes last."""
        spans = await list_spans(session)
        boots = [span["boot"] for span in spans]
        if resumed and resumed.boot in boots:
            del spans[: boots.index(resumed.boot)]
        stretches: list[_Stretch] = []
        for span in spans:
            is_present = span is spans[-1]
            stretch = _Stretch(span["boot"], span["confirmed"])
            if resumed and span["boot"] == resumed.boot:
                stretch = resumed
            elif not is_present and _hex(span["boot"]) in self._filed_boots:
                continue
            else:
                stretch.follows_restart = bool(resumed or stretches)
                if resumed and is_present:
                    stretch.next = 0  # Another hub may have confirmed bytes that this log lacks.
            stretch.end = max(span["end"], stretch.next)
            if not is_present:
                stretch.booted_us = span.get("booted")
            stretches.append(stretch)
        _estimate_unknown_times(stretches, spans, session.clock.booted_us())
        return stretches

    async def _export(self, session: Session, stretch: _Stretch, recorder: Recorder) -> None:
        self._begin(stretch, recorder)
        with contextlib.suppress(RefusedError):
            await self._export_to(stretch.end, session, stretch, recorder)
        if stretch.next < stretch.end:
            # The bridge has restarted since it listed that boot, and has only what was journaled.
            with contextlib.suppress(RefusedError):
                for span in await list_spans(session):
                    if span["boot"] == stretch.boot and stretch.next < span["end"] < stretch.end:
                        await self._export_to(span["end"], session, stretch, recorder)
            recorder.missing(stretch.end - stretch.next, "bridge_restarted", now_ms())
            stretch.next = stretch.end

    async def _export_to(
        self, end: int, session: Session, stretch: _Stretch, recorder: Recorder
    ) -> None:
        while True:
            await session.ask(
                Op.LOG_EXPORT,
                lambda part: self._file(session, stretch, recorder, part),
                uart=session.endpoint.uart,
                boot=stretch.boot,
                offset=stretch.next,
                end=end,
                credit=EXPORT_CREDIT,
                event=stretch.next_event,
                event_end=stretch.event_end,
            )
            if stretch.next >= end:
                return

    def _read(self, session: Session, stretch: _Stretch, **where: int) -> None:
        def on_part(part: Message) -> None:
            if stretch is self._live:
                self._file(session, stretch, self._sink, part)

        def on_end(reply: Message | None) -> None:
            if reply and "err" in reply:
                session.abort(f"the bridge refused to read: {reply.get('msg')}")
            elif reply and stretch is self._live:
                self._read(session, stretch)

        session.send({"op": Op.READ, "credit": READ_CREDIT, **where}, on_end, on_part)

    def _begin(self, stretch: _Stretch, recorder: Recorder) -> None:
        if stretch.shift is not None:
            return
        if stretch.follows_restart:
            assert self._session
            booted_us = stretch.booted_us or self._session.clock.booted_us()
            recorder.missing(None, "bridge_restarted", booted_us // 1000)
        stretch.shift = recorder.end - stretch.next
        if recorder is self._sink:
            for earlier in self._begun:
                if earlier.boot != stretch.boot:
                    self._note_filed(earlier.boot)
        self._begun = [*self._begun[-_BOOTS_REMEMBERED:], stretch]
        self._bookmark(stretch, recorder)

    def _note_filed(self, boot: int) -> None:
        if _hex(boot) not in self._filed_boots:
            self._filed_boots = [*self._filed_boots[-_BOOTS_REMEMBERED:], _hex(boot)]

    def _bookmark(self, stretch: _Stretch, recorder: Recorder) -> None:
        # A bookmark in the backlog lies before the boots that this run has yet to file.
        is_live = recorder is self._sink
        filed = self._filed_boots if is_live else self._sink.last_bookmark.get("filed", [])
        recorder.bookmark(
            {
                "boot": _hex(stretch.boot),
                "shift": stretch.shift,
                "event": stretch.next_event,
                "filed": filed,
            }
        )

    def _file(self, session: Session, stretch: _Stretch, recorder: Recorder, part: Message) -> None:
        if recorder is not self._sink and recorder is not self._backlog:
            return  # The port has closed and given up on the backlog.
        self._account_for_diversion()
        if stretch.booted_us is None or stretch is self._live:
            is_present = stretch.boot == session.hello["boot"]
            stretch.booted_us = session.clock.booted_us() if is_present else stretch.booted_us
        booted_us = stretch.booted_us or session.clock.booted_us()
        if "event" in part:
            self._file_event(stretch, recorder, part, (booted_us + part["at"]) // 1000)
            self._check_caught_up(session)
            return
        if part["offset"] != stretch.next:
            raise ValueError(f"offset {part['offset']} came in place of {stretch.next}")
        if "missing" in part:
            recorder.missing(part["missing"], f"bridge_{part['reason']}", now_ms())
            stretch.next += part["missing"]
            return
        data, times = part["data"], part["times"]
        starts = times[::2]
        if starts[:1] != [0] or starts != sorted(starts):
            raise ValueError("the times of a part do not cover its bytes")
        for start, end, at in zip(starts, [*starts[1:], len(data)], times[1::2], strict=True):
            recorder.received(
                data[start:end], (booted_us + at) // 1000, estimated=stretch.estimated
            )
        stretch.next += len(data)

    def _file_event(self, stretch: _Stretch, recorder: Recorder, part: Message, ts: int) -> None:
        if some_are_lost := part["event"] > stretch.next_event:
            # An overrun or a replug may have been among them.
            recorder.missing(None, "bridge_events_lost", ts)
        stretch.next_event = part["event"] + 1
        kind = part["kind"]
        if kind == "overrun":
            recorder.missing(None, "overrun", ts)
        elif kind not in ("down", "up"):
            recorder.event("line_error", f"received: {kind}", ts)
        elif recorder is self._sink:
            self._sink.set_outage("the device is unplugged" if kind == "down" else None, ts)
        if kind == "down":
            recorder.missing(None, "unplugged", ts)
        if recorder is self._sink and (some_are_lost or kind in ("down", "up")):
            self.is_unplugged = kind == "down"
            if some_are_lost or kind == "down":
                self._sink.end_waits()
                self._on_unplug()
        self._bookmark(stretch, recorder)


async def list_spans(session: Session) -> list[Message]:
    spans: list[Message] = []
    await session.ask(Op.LOG_QUERY, spans.append, uart=session.endpoint.uart)
    return spans


def _estimate_unknown_times(
    stretches: list[_Stretch], spans: list[Message], booted_us: int
) -> None:
    """Suppose that a boot which never learned the time ended just as the next one began."""
    last_at = {span["boot"]: span.get("last_at", 0) for span in spans}
    for stretch in reversed(stretches[:-1]):
        if stretch.booted_us is None:
            stretch.booted_us, stretch.estimated = booted_us - last_at[stretch.boot], True
        booted_us = stretch.booted_us


def _hex(boot: int) -> str:
    """As text, because JSON tools round 64-bit numbers."""
    return f"{boot:016x}"
