"""A client that also sets the UART's settings and lines, through RFC 2217.

Every request is answered. One that was not carried out is answered with the value in force.
"""

import asyncio
import functools

from serial_hub import esptool
from serial_hub.errors import HubError
from serial_hub.exports.lines import IN_RESET, ClientLines
from serial_hub.exports.socket_client import SocketClient
from serial_hub.links.base import LineStep
from serial_hub.rfc2217 import telnet
from serial_hub.rfc2217.comport import SETTINGS, Command, Value
from serial_hub.rfc2217.server import Reply, Server, answer

# How long DTR waits for its RTS: pyserial's 50 ms, and a slow network's round trip.
PAIR_S = 0.5
# pyserial waits 3 s for an answer, and the answer waits for the BREAK.
MAX_BREAK_MS = 2000
# Half of the 100 ms that esptool waits for a chip's first answer.
SLOW_FOR_ESPTOOL_S = 0.05
MAX_UNREAD_ANSWER_BYTES = 1024 * 1024


class Rfc2217Client(SocketClient):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._server = Server()
        self._lines = ClientLines(self.port.levels or self.port.idle)
        self._pair_timer: asyncio.TimerHandle | None = None
        self._break_began: float | None = None
        self._unanswered = 0
        self._has_set_lines = True
        """Whether DTR or RTS was set since the last data. Data applies a change that is held."""
        self._is_advised = False
        self._transport.write(self._server.greeting)

    @property
    def can_take_more(self) -> bool:
        return super().can_take_more and not self._server.suspended

    def deliver(self, data: bytes) -> None:
        self._transport.write(telnet.escape(data))

    def received(self, chunk: bytes) -> None:
        was_suspended = self._server.suspended
        for item in (items := self._server.feed(chunk)):
            if isinstance(item, bytes):
                if self._has_set_lines:
                    self._has_set_lines = False
                    self.then(self._settle_lines)
                    self._advise_esptool(item)
                self.send(item, at_once=len(items) == 1 and not was_suspended)
            elif isinstance(item, Reply):
                self._reply(item.wire)
            elif not self._unanswered and (value := self._without_the_uart(item)) is not None:
                self._reply(answer(item, value))  # At once, even behind a long write.
            else:
                self._unanswered += 1
                self._has_set_lines |= item.name in ("dtr", "rts")
                self.then(functools.partial(self._carry_out, item))
        if was_suspended:
            self.pass_on()

    def finish(self, *, still_listens: bool = False) -> None:
        self.then(self._release_reset)
        self.then(self._drop_break)
        super().finish(still_listens=still_listens)

    def eof_received(self) -> bool:
        self.finish()
        return True

    async def disconnect(self) -> None:
        await self._release_reset()
        await super().disconnect()

    def _advise_esptool(self, first_data: bytes) -> None:
        """Log the time-outs that esptool needs on a slow link, where it would blame the chip."""
        round_trip_s = self.port.round_trip_s
        is_esptool = first_data.startswith(esptool.SYNC_REQUEST)
        if is_esptool and round_trip_s >= SLOW_FOR_ESPTOOL_S and not self._is_advised:
            self._is_advised = True
            options = ", ".join(f"{n} = {s}" for n, s in esptool.timeouts_for(round_trip_s).items())
            text = (
                f"esptool may time out across this link's {round_trip_s * 1000:.0f} ms of round "
                f"trip; use 'serial-hub flash', or put these under [esptool] in esptool.cfg: "
                f"{options}"
            )
            self.port.note("slow_link", text, self.connection.name)

    def _reply(self, wire: bytes) -> None:
        if self._transport.get_write_buffer_size() > MAX_UNREAD_ANSWER_BYTES:
            self.fell_behind()
        if not self._transport.is_closing():
            self._transport.write(wire)

    def _without_the_uart(self, command: Command) -> Value | None:
        """The answer to a request that changes nothing on the port."""
        name, value = command.name, command.value
        if name == "purge":
            if value in ("received", "both"):
                self.skip_unread()
            return value or "unsent"
        if value is None:
            return self._in_force(name)
        # pyserial repeats every setting whenever its time-out changes. That must cost nothing,
        # and must not undo what another user has set since.
        return value if value == self._shared.borrowed.wish(self.connection, name) else None

    def _in_force(self, name: str) -> Value:
        state = vars(self.port.settings) | vars(self.port.levels or self._lines.wanted)
        value: Value = state.get(name, self._break_began is not None)
        return value

    async def _carry_out(self, command: Command) -> None:
        name, value = command.name, self._without_the_uart(command)
        if value is None:
            if name in SETTINGS:
                done = await self.change_setting(name, command.value)
            elif name == "break":
                done = await self._set_break(bool(command.value))
            else:
                done = await self._set_line(name, bool(command.value))
            value = command.value if done else self._in_force(name)
        self._unanswered -= 1
        self._reply(answer(command, value))

    async def _set_line(self, line: str, level: bool) -> bool:
        steps = self._lines.set(line, level)
        if self._pair_timer:
            self._pair_timer.cancel()
        if self._lines.is_waiting and self.port.exclusion(self.connection):
            steps += self._lines.settle()  # Refused now, rather than carried out after the lease.
        elif self._lines.is_waiting:
            self._pair_timer = self._loop.call_later(PAIR_S, self.then, self._settle_lines)
        return await self._drive(steps)

    async def _settle_lines(self) -> None:
        await self._drive(self._lines.settle())

    async def _release_reset(self) -> None:
        """An esptool that is killed halfway must not leave the board dead."""
        if self._lines.holds_reset and self.port.levels == IN_RESET:
            self._lines.holds_reset = False
            await self._drive([LineStep(rts=False)])

    async def _drive(self, steps: list[LineStep]) -> bool:
        levels = self.port.levels
        # Report success on a port with no control lines, or pyserial would refuse to go on.
        if levels is None or all(levels.after(step) == levels for step in steps):
            return True
        try:
            await self.in_turn(lambda: self.port.set_lines(steps, self.connection))
        except HubError as error:
            self.notes.add("refused", "line change", str(error))
            self._lines = ClientLines(self.port.levels or levels, is_opening=False)
            return False
        return True

    async def _set_break(self, held: bool) -> bool:
        """A BREAK is sent whole, once the client has ended it and its length is known."""
        began, self._break_began = self._break_began, None
        if held and (refusal := self.port.exclusion(self.connection)):
            self.notes.add("refused", "BREAK", str(refusal))
            return False
        if held:
            self._break_began = began or self._loop.time()
        elif began and self.port.levels:
            held_ms = int((self._loop.time() - began) * 1000) + 1
            duration_ms = min(held_ms, MAX_BREAK_MS)
            try:
                await self.in_turn(lambda: self.port.send_break(duration_ms, self.connection))
            except HubError as error:
                self.notes.add("refused", "BREAK", str(error))
            else:
                if held_ms > duration_ms:
                    cause = f"it was held for {held_ms} ms, and the limit is {MAX_BREAK_MS} ms"
                    self.notes.add("shortened", "BREAK", cause)
        return True

    async def _drop_break(self) -> None:
        began, self._break_began = self._break_began, None
        if began:
            self.notes.add("dropped", "BREAK", "the client left without ending it")
