"""The link to a bridge's UART: it keeps a session alive, and resumes where the last one ended."""

import asyncio
import contextlib
import dataclasses
import itertools
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, Self

from serial_hub.bridge import backoff, search
from serial_hub.bridge.codec import MAX_DATA_BYTES, Err, Message, Op
from serial_hub.bridge.endpoint import Endpoint, is_bridge
from serial_hub.bridge.session import LinkLostError, RefusedError, Session
from serial_hub.errors import Conflict, Disconnected, HubError
from serial_hub.links.base import (
    Levels,
    Limits,
    LineSettings,
    LineStep,
    Link,
    Outgoing,
    Sink,
    Verdict,
)
from serial_hub.links.bridge.capture import Capture, list_spans
from serial_hub.links.bridge.effects import Effect, Effects
from serial_hub.links.bridge.heartbeat import Heartbeat
from serial_hub.pieces import now_ms

FIRST_RETRY_S, LAST_RETRY_S = 0.05, 1.0
SETUP_LIMIT_S = 10.0
# How long closing waits for a backlog. The next `open` fetches the rest.
BACKLOG_LIMIT_S = 3.0
# How long past its own end a wait goes on for the bridge's verdict.
VERDICT_GRACE_S = 2.0
_MAX_MATCH_BYTES = 256
_FOR_EVER_S = 1e9
_WIRE_NAMES = {
    "baud_rate": "baud",
    "data_bits": "data_bits",
    "stop_bits": "stop_bits",
    "parity": "parity",
    "flow_control": "flow",
}


class BridgeLink(Link):
    records_alone = True
    parse = Endpoint.parse
    _heartbeat: Heartbeat
    """There is one while `_attached` is set."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.address = str(session.endpoint)
        self.source = f"{session.pairing.name}-uart{session.endpoint.uart}"
        self._session = session
        self._endpoint = session.endpoint
        self._settings_in_doubt = False
        self._loop = asyncio.get_running_loop()
        self._epoch = secrets.randbits(63) + 1
        self._boot_and_epochs: tuple[int, int] | None = None
        """From the bridge's HELLO. If they change, it has forgotten our effects."""
        self._effects = Effects(lambda: self._capture.events_known if self._capture else 0)
        self._capture: Capture | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._attached = asyncio.Event()
        self._health: dict[str, Any] = {}
        self._stored = 0
        self._user = ""
        self._renaming: asyncio.Task[None] | None = None

    @classmethod
    async def find(cls, address: str) -> Self:
        return cls(await search.connect(Endpoint.parse(address)))

    def reaches(self, address: str) -> bool:
        return is_bridge(address) and str(Endpoint.parse(address)) == self.address

    async def open(self, sink: Sink, settings: Mapping[str, Any], idle: Levels) -> None:
        self._sink = sink
        try:
            hello = await self._claim(self._session)
        except RefusedError as refusal:  # Raise its code's own class, so that callers catch a Busy.
            raise refusal.reworded(str(refusal)) from None
        if not hello["up"]:
            raise Disconnected(f"cannot open {self.address}: its device is unplugged; plug it in")
        defaults = {name: hello["defaults"][wire] for name, wire in _WIRE_NAMES.items()}
        self.settings = LineSettings(**{**defaults, **settings})
        self.levels = idle if hello["lines"] else None
        self._effects.attach(self._session)
        setup = self._setup_effects()
        self._effects.submit(setup)
        await asyncio.wait([effect.outcome for effect in setup], timeout=SETUP_LIMIT_S)
        replies = [self._reply(effect) for effect in setup]
        self._note_applied(replies[0])
        self._capture = Capture(sink, self._effects.on_unplug)
        await self._capture.attach(self._session, None)
        await self._learn_health(self._session)
        self._attached.set()
        self._keeper = asyncio.create_task(self._keep_alive(self._capture))

    async def close(self) -> None:
        if self._renaming:
            self._renaming.cancel()
        try:
            if self._capture and self._keeper:
                await self._leave(self._capture)
        finally:
            if self._keeper:
                self._keeper.cancel()
            if self._capture:
                self._capture.stop()
            self._effects.abandon("the port was closed")
            self._session.abort("the port was closed")

    async def configure(self, settings: LineSettings) -> None:
        deadline = self._loop.time() + SETUP_LIMIT_S
        try:
            self._note_applied(await self._run(Effect(_config_request(settings), deadline)))
        except BaseException:
            self._assert_settings()  # It may have gone through all the same.
            raise
        self.settings = settings

    def configure_on_return(self, settings: LineSettings) -> None:
        self.settings = settings
        self._assert_settings()

    async def retry(self, found: Link | None) -> None:
        if isinstance(found, BridgeLink):
            self._endpoint, self.address = found._endpoint, found.address

    async def write(self, outgoing: Outgoing) -> None:
        await self._write(outgoing, {})

    async def transact(self, outgoing: Outgoing, limits: Limits) -> asyncio.Future[Verdict]:
        last, barrier = await self._write(outgoing, {"op": Op.TRANSACT, **_watch_fields(limits)})
        verdict = asyncio.create_task(self._judge(barrier, limits, last.verdict))
        verdict.add_done_callback(lambda _: self._loop.call_soon(last.cancel_request))
        return verdict

    def watch(self, start: int, limits: Limits) -> asyncio.Future[Verdict]:
        if limits.idle_ms is None:  # The bridge is needed only to time silence.
            return super().watch(start, limits)
        return asyncio.create_task(self._judge(start, limits))

    async def set_lines(self, steps: Sequence[LineStep], deadline: float) -> None:
        effect = Effect(_lines_request(steps), deadline)
        try:
            reply = await self._run(effect)
        except asyncio.CancelledError:
            if self.levels and effect.n:
                self.levels = self.levels.after(*steps)
            raise
        self.levels = Levels(reply["dtr"], reply["rts"])

    async def send_break(self, duration_ms: int, deadline: float) -> None:
        await self._run(Effect({"op": Op.BREAK, "duration_ms": duration_ms}, deadline))

    def show_user(self, name: str) -> asyncio.Future[None] | None:
        if self._user != name:
            self._user = name
            if self._keeper and (self._renaming is None or self._renaming.done()):
                self._renaming = asyncio.create_task(self._claim_anew())
        return self._renaming

    def woke(self) -> None:
        # Reconnect, to measure the bridge's clock again, but not in the middle of storing a part.
        self._loop.call_soon(self._session.abort, "this computer slept")

    def stored(self, offset: int) -> None:
        self._stored = offset
        if self._capture and self._attached.is_set() and self._capture.confirm(offset):
            self._heartbeat.ride_along()

    @property
    def round_trip_s(self) -> float:
        return self._session.clock.round_trip_s

    def status(self) -> dict[str, Any]:
        status: dict[str, Any] = {"bridge": dict(self._health)}
        if self._capture and (backlog := self._capture.backlog_range):
            status["backlog"] = {
                "start_offset": backlog[0],
                "end_offset": backlog[1],
                "filed": self._capture.backlog_filed.is_set(),
            }
        return status

    async def far_log_stats(self) -> dict[str, Any]:
        session = await self._greeted()
        stats = await session.ask(Op.LOG_STATS, uart=session.endpoint.uart)
        return {name: value for name, value in stats.items() if name != "id"}

    async def clear_far_log(self) -> int:
        session = await self._greeted()
        present = (await list_spans(session))[-1]
        boot, end = present["boot"], present["end"]
        if self._capture:
            # Bytes that are still on their way to an open port are not part of its log yet.
            end = min(end, self._sink.end - self._capture.shift)
        reply = await session.ask(Op.LOG_CLEAR, uart=session.endpoint.uart, boot=boot, end=end)
        return int(reply["cleared"])

    async def _greeted(self) -> Session:
        if self._capture is None:
            await self._session.greet()
        elif not self._attached.is_set():
            raise LinkLostError(f"the link to {self.address} is down")
        return self._session

    async def _claim(self, session: Session) -> Message:
        return await session.greet(self._user, uart=session.endpoint.uart, epoch=self._epoch)

    async def _claim_anew(self) -> None:
        """A bridge learns a name only from a claim. This one replaces the link's, and holds the
        UART until the link has reconnected, so that no other hub can get in between.
        """
        with contextlib.suppress(HubError):
            stand_in = await search.connect(self._endpoint)
            try:
                if stand_in.pairing.name == self._session.pairing.name:
                    await self._claim(stand_in)
                    await asyncio.wait([stand_in.lost], timeout=SETUP_LIMIT_S)
            finally:
                stand_in.abort("the link has the claim again")

    def _setup_effects(self) -> list[Effect]:
        """Bring the UART to the port's settings and levels."""
        hello = self._session.hello
        self._boot_and_epochs = hello["boot"], hello["epochs"]
        self.awaits_answers = hello.get("after") is True
        effects = [self._settings_effect()]
        if self.levels and hello["lines"] and self.levels != Levels(hello["dtr"], hello["rts"]):
            steps = [LineStep(self.levels.dtr, self.levels.rts)]
            effects.append(self._standing_effect(_lines_request(steps)))
        return effects

    def _standing_effect(self, request: Message) -> Effect:
        """An effect with no deadline, because later ones must not run with other settings."""
        return Effect(request, self._loop.time() + _FOR_EVER_S, for_any_device=True)

    def _settings_effect(self) -> Effect:
        def on_outcome(outcome: asyncio.Future[Message | None]) -> None:
            reply = outcome.result() or {}
            self._settings_in_doubt |= reply.get("err") == Err.UART_DOWN
            if reply.get("err") == Err.UNSUPPORTED and self._capture:
                self._refused_on_return(RefusedError(self._session.pairing.name, reply))
            elif "unapplied" in reply:
                self._note_applied(reply)

        self._settings_in_doubt = False
        effect = self._standing_effect(_config_request(self.settings))
        effect.outcome.add_done_callback(on_outcome)
        return effect

    def _assert_settings(self) -> None:
        self._effects.submit([self._settings_effect()])

    def _settle_settings(self) -> None:
        if self._settings_in_doubt:
            self._assert_settings()

    async def _keep_alive(self, capture: Capture) -> None:
        while True:
            session = self._session
            filing = asyncio.create_task(capture.file_backlog(session))
            try:
                await asyncio.wait([session.lost])
            finally:
                filing.cancel()
            self._attached.clear()
            cause = f"the link is down: {session.lost.result()}"
            if self._renaming and not self._renaming.done():
                cause = "reconnecting to tell the bridge who uses it"
            self._sink.set_outage(cause, now_ms())
            await self._reconnect(capture)

    async def _reconnect(self, capture: Capture) -> None:
        for pause_s in backoff.pauses(FIRST_RETRY_S, LAST_RETRY_S):
            try:
                await self._resume(capture)
                return
            except HubError as error:
                self._session.abort(str(error))
                self._sink.set_outage(str(error), now_ms())
            await asyncio.sleep(pause_s)

    async def _resume(self, capture: Capture) -> None:
        known = self._session.pairing
        session = await search.connect(self._endpoint)
        if session.pairing.name != known.name:
            session.abort("another bridge")
            raise Conflict(f"{self.address} is now bridge {session.pairing.name}, not {known.name}")
        self._session = session
        hello = await self._claim(session)
        if (hello["boot"], hello["epochs"]) != self._boot_and_epochs:
            # The bridge restarted or served another hub, so the device's state is unknown.
            self._effects.abandon("it restarted or changed hands; check the device and try again")
            self._effects.submit(self._setup_effects())

        def on_caught_up() -> None:
            """Effects resume only now, because an event still on its way could be a replug."""
            self._effects.attach(session)
            self._sink.set_outage(None if hello["up"] else "the device is unplugged", now_ms())

        await capture.attach(session, on_caught_up)
        self._heartbeat = Heartbeat(session, self._health, self._settle_settings)
        self._attached.set()
        capture.confirm(self._stored)

    async def _learn_health(self, session: Session) -> None:
        self._heartbeat = Heartbeat(session, self._health, self._settle_settings)
        await session.timed(Op.PING)  # Its answer follows those of the first beat.

    async def _leave(self, capture: Capture) -> None:
        if self._attached.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(capture.backlog_filed.wait(), BACKLOG_LIMIT_S)
        capture.stop()
        with contextlib.suppress(TimeoutError, HubError):
            async with asyncio.timeout(VERDICT_GRACE_S):
                await self._sink.sync()
                await self._session.ask(Op.CLOSE)

    async def _write(self, outgoing: Outgoing, watch: Message) -> tuple[Effect, int]:
        self._require_device()
        if self._refusal:
            raise self._unplugged()
        barrier = self._sink.end

        def on_part(part: Message) -> None:
            nonlocal barrier
            if "start" in part and self._capture:
                barrier = part["start"] + self._capture.shift
                outgoing.on_start(barrier, (self._session.clock.booted_us() + part["at"]) // 1000)

        pieces = [Effect(each, outgoing.deadline, on_part) for each in _write_requests(outgoing)]
        pieces[-1].request |= watch
        self._settle_settings()
        try:
            await self._effects.run(pieces)
        finally:
            outgoing.written = _count_written(pieces)
        for piece in pieces:
            if piece.outcome.done() and (piece.outcome.result() or {}).get("err") == Err.UNEXPECTED:
                break
            self._reply(piece)
        return pieces[-1], barrier

    def _require_device(self) -> None:
        if self._capture and self._capture.is_unplugged:
            raise self._unplugged()

    async def _run(self, effect: Effect) -> Message:
        self._require_device()
        await self._effects.run([effect])
        return self._reply(effect)

    def _reply(self, effect: Effect) -> Message:
        if not effect.outcome.done():
            raise LinkLostError(f"{self.address} does not answer; check its network")
        reply = effect.outcome.result()
        if reply is None:
            raise Disconnected(
                f"bridge {self._session.pairing.name} restarted or changed hands before it "
                "answered; check the device's state before repeating this"
            )
        if reply.get("err") == Err.UART_DOWN:
            raise self._unplugged()
        if reply.get("err") == Err.REPLUGGED or ("err" in reply and effect.replugged):
            raise Disconnected(
                f"the port was disconnected: {self.address} was unplugged after this was asked "
                "for; check the device before repeating it"
            )
        if reply.get("err") == Err.EXPIRED:
            raise TimeoutError
        if "err" in reply:
            raise RefusedError(self._session.pairing.name, reply)
        return reply

    def _note_applied(self, reply: Message) -> None:
        if self._refusal:
            self._refusal = None
            self._sink.set_outage(None, now_ms())
        self.unapplied = [name for name, wire in _WIRE_NAMES.items() if wire in reply["unapplied"]]

    async def _judge(
        self, start: int, limits: Limits, running: asyncio.Future[Message | None] | None = None
    ) -> Verdict:
        """Have the bridge time a wait, asking again after each reconnect."""
        assert self._capture
        ends_at = self._loop.time() + limits.timeout_ms / 1000

        def remaining() -> Limits:
            left_ms = max(round((ends_at - self._loop.time()) * 1000), 0)
            return dataclasses.replace(limits, timeout_ms=left_ms)

        # A refusal means that the device is unplugged, or that every watch is taken.
        with contextlib.suppress(TimeoutError, RefusedError):
            async with asyncio.timeout_at(ends_at + VERDICT_GRACE_S):
                reply = await running if running else None
                while reply is None:
                    async with asyncio.timeout_at(ends_at):
                        await self._attached.wait()
                    with contextlib.suppress(LinkLostError):
                        reply = await self._session.ask(
                            Op.TRANSACT,
                            start=max(start - self._capture.shift, 0),
                            **_watch_fields(remaining()),
                        )
            if "err" not in reply:
                return Verdict(reply["end"] + self._capture.shift, reply["reason"])
        return await self._sink.watch(start, remaining())


def _config_request(settings: LineSettings) -> Message:
    return {"op": Op.CONFIG} | {wire: vars(settings)[name] for name, wire in _WIRE_NAMES.items()}


def _lines_request(steps: Sequence[LineStep]) -> Message:
    return {"op": Op.LINES, "steps": [vars(step) for step in steps]}


def _write_requests(outgoing: Outgoing) -> list[Message]:
    pacing = {"char_delay_ms": outgoing.char_delay_ms, "line_delay_ms": outgoing.line_delay_ms}
    after, requests = outgoing.after or {}, []
    for start, end in itertools.pairwise([0, *sorted(after), len(outgoing.data)]):
        for at in range(start, end, MAX_DATA_BYTES):
            data = outgoing.data[at : min(at + MAX_DATA_BYTES, end)]
            request = {"op": Op.WRITE, "data": data, "chain": at > 0, **pacing}
            requests.append(request | {"after": after[at]} if at in after else request)
    return requests


def _watch_fields(limits: Limits) -> Message:
    match = limits.match if limits.match and len(limits.match) <= _MAX_MATCH_BYTES else None
    return vars(limits) | {"match": match}


def _count_written(pieces: list[Effect]) -> int | None:
    written = 0
    for piece in pieces:
        if not piece.outcome.done() or (outcome := piece.outcome.result()) is None:
            return None
        written += outcome.get("written", 0)
        if "err" in outcome:
            break
    return written
