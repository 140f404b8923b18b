"""Wait for frames, from the connection's cursor or from the barrier of a request."""

import asyncio

from serial_hub.framing.base import SILENCE_MS, Frame, Framer
from serial_hub.framing.exchange import GRACE_MS, Exchange
from serial_hub.framing.modbus import ModbusRtu
from serial_hub.hub.hub import Hub, ToolState
from serial_hub.hub.reader import Goal, Reader
from serial_hub.incidents.incident import named
from serial_hub.links.base import Outgoing
from serial_hub.logs.records import LAST_MARK, Event, Position, Sent
from serial_hub.pieces import Gap, Piece
from serial_hub.tools.core.exchange import RECEIVE_IDLE_MS, TRANSACT_IDLE_MS
from serial_hub.tools.core.waiting import incidents_between
from serial_hub.tools.excerpt import ALWAYS_HEX_BYTES, Excerpt
from serial_hub.tools.frames.arguments import FramesArguments
from serial_hub.tools.frames.page import Page, unfinished_fields
from serial_hub.tools.frames.splitter import Splitter
from serial_hub.tools.tool import Call, Result

# Decoding is slower than copying, so other ports get a turn this often.
STEP_BYTES = 4096


class _EnoughError(Exception):
    """The page wants no more."""


class _BusEchoes(ToolState):
    """Whether each Modbus port echoes. Its last few writes alone may no longer show that."""

    def __init__(self, hub: Hub) -> None:
        self.by_source: dict[str, bool | None] = {}


async def wait_for_frames(call: Call, arguments: FramesArguments) -> Result:
    connection, listener = call.connection, _Listener(call, arguments)
    if arguments.send is None:
        with connection.reader() as reader:
            listener.framer.mid_frame = connection.is_mid_frame
            return await listener.listen(reader, Position(reader.offset), {})

    outgoing = Outgoing(arguments.request(listener.framer, connection.charset))
    expects_reply = listener.framer.expects_reply(outgoing.data)
    if not expects_reply:
        # Modbus has the bus rest after a broadcast, while the devices act on it.
        listener.timeout_ms = min(arguments.timeout_ms, listener.framer.silence_ms or 0)
    goal = listener.goal(listener.timeout_ms)
    async with connection.transaction("frames", outgoing, goal) as reply:
        sent: Result = {"bytes_written": len(outgoing.data), **reply.fields()}
        if len(outgoing.data) <= ALWAYS_HEX_BYTES:
            sent["sent_hex"] = outgoing.data.hex()
        past = await connection.past_writes(reply.asked_at, reply.reader.offset)
        exchange = listener.exchange = Exchange(
            listener.framer, outgoing.data, past, arguments.echo
        )
        if isinstance(listener.framer, ModbusRtu) and arguments.echo is None:
            known, source = call.hub.kept(_BusEchoes).by_source, connection.port.source
            if exchange.echoes is None:
                exchange.echoes = known.get(source)
            known[source] = exchange.echoes
        result = await listener.listen(reply.reader, reply.asked_at, sent)
    if result["timed_out"] and not expects_reply:
        result |= {"timed_out": False, "stopped_reason": "no_reply_expected"}
    return result | reply.fields()


class _Listener:
    def __init__(self, call: Call, arguments: FramesArguments) -> None:
        self._call = call
        self._connection = connection = call.connection
        self._sends = arguments.send is not None
        self.timeout_ms = arguments.timeout_ms
        self.exchange: Exchange | None = None
        self.framer: Framer = arguments.framer(connection)
        count, self._idle_ms = arguments.count, arguments.idle_timeout_ms
        if count is None and self._idle_ms is None:
            if arguments.send is None:
                self._idle_ms = RECEIVE_IDLE_MS
            elif self.framer.one_reply:
                count = 1
            else:
                self._idle_ms = TRANSACT_IDLE_MS
        if count and self._sends and isinstance(self.framer, ModbusRtu):
            count = 1  # No request has a second reply.
        self._page = Page(arguments, arguments.charset(connection), count)

    def goal(self, timeout_ms: int | None) -> Goal:
        idle_ms = max(self._idle_ms or 0, self.framer.silence_ms or 0)
        # After a request, each silence is a chance to see whether a frame is held back.
        return Goal(timeout_ms, idle_ms or (SILENCE_MS if self._sends else None))

    async def listen(self, reader: Reader, writes_from: Position, fields: Result) -> Result:
        connection, start, began = self._connection, reader.offset, reader.position
        self._records, self._excerpt = connection.reader(writes_from), Excerpt(start)
        self._splitter = Splitter(self.framer, start)
        self._read_to, self._mid_frame = start, self.framer.mid_frame
        try:
            with self._records:
                reason = await self._wait(reader)
            self._settle()
            fields |= unfinished_fields(self.framer)
        except _EnoughError:
            assert self._page.stopped_reason
            reason = self._page.stopped_reason

        is_unmet = reason in ("budget", "disconnected") and reader.offset > start
        if is_unmet and (seen := await incidents_between(self._call, began, reader.offset)):
            fields["incidents"] = named(seen)
        end = self._read_to
        fields |= self._excerpt.gap_fields(end) | {"start_offset": start, "end_offset": end}
        fields["remaining"] = max(connection.port.end - end, 0)
        result = self._page.result(fields | {"timed_out": reason == "budget"})
        connection.consume(reader, end)
        connection.is_mid_frame = self._mid_frame
        return result | {"stopped_reason": reason}

    async def _wait(self, reader: Reader) -> str:
        """The link judges silence, so a slow network is never taken for the end of a frame."""
        loop = asyncio.get_running_loop()
        ends_at = loop.time() + self.timeout_ms / 1000
        settles_at: float | None = None
        while True:
            left_ms = max(round((min(ends_at, settles_at or ends_at) - loop.time()) * 1000), 0)
            reason = await reader.wait(self.goal(left_ms or None), self._collect)
            await self._decode(reader.offset, only_writes=True)
            self._offer(self._splitter.end_writes())
            if reason == "idle" and self.framer.silence_ms:
                self._offer(self.framer.silence())
            if reason == "budget" and settles_at and settles_at < ends_at:
                settles_at = None
                self._settle()
            elif reason != "idle" or self._idle_ms:
                return reason
            elif not (self.exchange and self.exchange.waiting):
                settles_at = None
            elif self.framer.pending or not settles_at:
                settles_at = loop.time() + GRACE_MS / 1000

    async def _collect(self, piece: Piece) -> None:
        self._excerpt.add(piece)
        if isinstance(piece, Gap):
            self._offer(self.framer.interrupt(piece.end))
            return
        await self._decode(piece.offset, only_writes=True)
        await self._decode(piece.end, only_writes=False)

    async def _decode(self, end: int, *, only_writes: bool) -> None:
        """The wait says how far to go. The records there have the times and the writes."""
        while records := self._records.take(STEP_BYTES, Position(end, LAST_MARK)):
            for record in records:
                if isinstance(record, Sent) or not (only_writes or isinstance(record, Event)):
                    self._offer(self._splitter.add(record))
            if self._records.offset < end:
                await asyncio.sleep(0)

    def _offer(self, frames: list[Frame]) -> None:
        if self.exchange:
            sent = [frame for frame in frames if frame.direction == "tx"]
            frames = sent + self.exchange.sort(frame for frame in frames if frame.direction == "rx")
        self._add(frames)

    def _settle(self) -> None:
        if self.exchange:
            self._add(self.exchange.settle())

    def _add(self, frames: list[Frame]) -> None:
        for frame in frames:
            if not self._page.add(frame):
                raise _EnoughError
            if frame.direction == "rx":
                self._read_to, self._mid_frame = frame.end, frame.torn
        if not (self.exchange and self.exchange.waiting):
            self._read_to, self._mid_frame = self.framer.offset, self.framer.mid_frame
        if self._page.stopped_reason:
            raise _EnoughError
