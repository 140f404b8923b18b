"""Take esptool's requests to the chip, in batches where the link can wait for each answer.

esptool awaits every answer, which costs a round trip of the network. So it gets at once those
that can be foreseen, and their requests travel together. The chip notices nothing: the bridge
writes each request only after the answer to the one before, and stops at any other answer.

esptool gets a real answer only when every early one has come true.
"""

import asyncio
import itertools
import time
from collections.abc import Callable

from serial_hub.errors import Disconnected, HubError, TimedOut
from serial_hub.flashing.bootloader import END, FLASH_BLOCKS, PACKET, Command, Request, spell_error
from serial_hub.flashing.forecast import Forecast
from serial_hub.hub.connection import Connection
from serial_hub.hub.lease import PATIENCE_S
from serial_hub.links.base import Outgoing

# The most that a batch may take a slow chip.
_BATCH_S = 5.0
LONGEST_LAG_S = 2 * _BATCH_S
"""How far the chip may be behind esptool: one batch is on its way while the next is gathered."""
# esptool's time-outs do not cover an answer that it got early. It may even have ended by then.
_SILENCE_S = PATIENCE_S + _BATCH_S
_BLOCK_ATTEMPTS = 3  # As esptool's default.

Batch = dict[Request, bytes]
"""Requests in order, each with the answer that esptool was given."""


class Sender:
    def __init__(
        self, connection: Connection, baud_rate: int, to_esptool: Callable[[bytes], None]
    ) -> None:
        self.longest_delay_s = 0.0
        """The most that a single packet has taken to be written, beyond its time on the line."""
        self._connection, self._port = connection, connection.port
        self._baud_rate = baud_rate
        self._to_esptool = to_esptool
        self._interruption: asyncio.Future[None] = asyncio.Future()
        self._forecast = Forecast()
        self._batch: Batch = {}
        self._batch_s = 0.0
        self._sending: asyncio.Task[None] | None = None
        self._awaited: Request | None = None
        """What the chip is to answer, while its bytes go straight to esptool."""
        self._received = bytearray()
        self._arrival: asyncio.Future[None] = asyncio.Future()

    def keep_to_this_device(self) -> None:
        """Fail after a replug. esptool would repeat its last block, to whatever runs there then."""
        self._interruption = self._port.next_interruption

    def receive(self, data: bytes) -> None:
        self._received += data
        if not self._arrival.done():
            self._arrival.set_result(None)
        if self._awaited:
            self._to_esptool(data)

    async def submit(self, request: Request) -> None:
        if not (self._batch or self._sending):
            if self._awaited:
                self._forecast.learn(self._awaited, bytes(self._received))
            self._received.clear()  # esptool would take the ROM's banner for a bad answer.
        self._awaited = None
        if self._port.awaits_answers and await self._answer_early(request):
            return
        await self.flush(request)
        if request.command == Command.CHANGE_BAUDRATE:
            await self._change_baud_rate(request)
            return
        if request.command in FLASH_BLOCKS and not self._received:
            await self._await_more()  # To see a replug before esptool's long time-out.
        self._awaited = request
        self._to_esptool(bytes(self._received))

    async def flush(self, last: Request | None = None) -> None:
        """Return when the chip has done all that was answered early, and `last` is written."""
        batch = await self._take_batch()
        if batch:
            await self._send(batch, last)
        elif last:
            await self.write(last.packet)

    async def abandon(self) -> None:
        if self._sending:
            self._sending.cancel()
            await asyncio.gather(self._sending, return_exceptions=True)

    async def write(self, packet: bytes) -> None:
        self._check_device()
        due = time.monotonic() + self._port.settings.seconds_on_line(len(packet))
        try:
            await self._connection.job().write(Outgoing(packet))
        finally:
            self.longest_delay_s = max(self.longest_delay_s, time.monotonic() - due)

    async def _answer_early(self, request: Request) -> bool:
        # A slow network gets smaller batches, with room for it to become twice as slow.
        way_s = self._port.settings.seconds_on_line(len(request.packet)) + 2 * self.longest_delay_s
        takes_s = max(way_s, self._forecast.note(request))
        answer = self._forecast.answer_to(request)
        if not answer or takes_s > _BATCH_S:
            return False
        if self._batch_s + takes_s > _BATCH_S:
            self._sending = asyncio.create_task(self._send(await self._take_batch()))
        self._batch[request] = answer
        self._batch_s += takes_s
        self._to_esptool(answer)
        return True

    async def _take_batch(self) -> Batch:
        """Wait until the previous batch is confirmed, and start a new one."""
        if self._sending:
            await self._sending
        batch = self._batch
        self._batch, self._batch_s, self._sending = {}, 0.0, None
        return batch

    async def _send(self, batch: Batch, last: Request | None = None) -> None:
        requests = [*batch, last] if last else [*batch]
        ends = list(itertools.accumulate(len(request.packet) for request in requests))
        outgoing = Outgoing(
            b"".join(request.packet for request in requests),
            after=dict(zip(ends[:-1], batch.values(), strict=False)),
        )
        self._check_device()
        limit_s = _SILENCE_S + self._port.seconds_to_send(outgoing)
        try:
            await self._connection.job().write(outgoing, limit_s)
        except TimedOut:
            raise self._unanswered() from None
        for request, end in zip(requests, ends, strict=True):
            if end > (outgoing.written or 0):  # The bridge stopped at an answer, so go on singly.
                await self.write(request.packet)
            if request is not last:
                await self._confirm(request)

    async def _confirm(self, request: Request) -> None:
        """Judge an answer in esptool's place, which repeats a refused block and nothing else."""
        repeats = _BLOCK_ATTEMPTS - 1 if request.command in FLASH_BLOCKS else 0
        while (status := request.status_in(answer := await self._next_packet())) and repeats:
            repeats -= 1
            await self.write(request.packet)
        if status != 0:
            said = spell_error(status) if status else repr(answer[:80])[1:]
            raise HubError(
                f"cannot flash {self._port.address}: the chip answered "
                f"{Command(request.command or 0).name} with {said}; check the cable and the "
                "power, and try again, perhaps at a lower baud rate"
            )

    async def _next_packet(self) -> bytes:
        """The chip's next packet, or what it has printed instead, as when it crashes."""
        while not (packet := PACKET.match(self._received)):
            if not END.startswith(self._received[:1]):
                return bytes(self._received)
            try:
                async with asyncio.timeout(_SILENCE_S):
                    await self._await_more()
            except TimeoutError:
                raise self._unanswered() from None
        answer = bytes(packet[0])
        del self._received[: len(answer)]
        return answer

    async def _change_baud_rate(self, request: Request) -> None:
        """The chip answers at the old rate. esptool gets that once the port is at the new one."""
        while not (answer := request.answer_in(bytes(self._received))):
            await self._await_more()
        if request.status_in(answer) == 0:
            await self._port.reconfigure({"baud_rate": self._baud_rate}, self._connection)
        self._to_esptool(answer)

    async def _await_more(self) -> None:
        self._arrival = asyncio.Future()
        await asyncio.wait([self._arrival, self._interruption], return_when=asyncio.FIRST_COMPLETED)
        self._check_device()

    def _unanswered(self) -> HubError:
        subject = f"cannot flash {self._port.address}"
        if outage := self._port.outage:
            return Disconnected(f"{subject}: {outage}; flash again when it is back")
        return TimedOut(
            f"{subject}: the chip stopped answering; check the cable and the power, and flash again"
        )

    def _check_device(self) -> None:
        if self._interruption.done():
            raise Disconnected(
                f"{self._port.address} was disconnected during the flash; check the cable "
                "and the power, and flash again"
            )
