"""Nodes that listen on loopback for one client at a time: raw TCP, and RFC 2217."""

import asyncio
import contextlib
import dataclasses

from serial_hub import accounts
from serial_hub.errors import kind_of, system_words
from serial_hub.lab.config import LabConfig, NodeConfig
from serial_hub.lab.node import BUFFER_BYTES, Node
from serial_hub.lab.trace import Trace
from serial_hub.lab.wire import Controls, Wire
from serial_hub.rfc2217 import comport, server, telnet
from serial_hub.rfc2217.comport import Value

HOST = "127.0.0.1"

_READ_BYTES = 4096
_GRACE_S = 0.5
"""How long bytes are kept for a client that is about to connect, and how long a new client waits
for the last to leave. The lab learns of either a little after the program has done it."""


class TcpNode(Node):
    scheme = "socket"

    def __init__(self, lab: LabConfig, config: NodeConfig, wire: Wire, trace: Trace) -> None:
        super().__init__(lab, config, wire, trace)
        self._port = config.port or 0
        self._client: asyncio.StreamWriter | None = None
        self._serving: set[asyncio.Task[None]] = set()
        self._turn = asyncio.Lock()
        self._has_room = asyncio.Event()
        self._unread = bytearray()
        self._expiry: asyncio.TimerHandle | None = None

    async def _plug(self) -> None:
        try:
            self._listener = await asyncio.start_server(self._accept, HOST, self._port)
        except OSError as error:
            raise kind_of(error)(
                f"node {self.config.name} cannot listen on {HOST}:{self._port}: "
                f"{system_words(error)}; free that port, or choose another"
            ) from None
        self._port = self._listener.sockets[0].getsockname()[1]
        self.path = f"{self.scheme}://{HOST}:{self._port}"

    def _unplug(self) -> None:
        self._listener.close()
        for task in self._serving:
            task.cancel()
        self._hang_up()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if cause := accounts.why_refused(*map(writer.get_extra_info, ("sockname", "peername"))):
            self._record("refused", reason=cause)
            writer.transport.abort()
            return
        task = asyncio.create_task(self._serve(reader, writer))
        self._serving.add(task)
        task.add_done_callback(self._serving.discard)
        task.add_done_callback(lambda _: writer.transport.abort())

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            async with asyncio.timeout(_GRACE_S):
                await self._turn.acquire()
        except TimeoutError:
            self._record("refused")
            return
        try:
            self._client = writer
            self._record("connected")
            self._greet()
            self._flush()
            with contextlib.suppress(OSError):
                while self.attached and (data := await reader.read(_READ_BYTES)):
                    self._take(data)
                    await self._wait_to_take_more(writer)
        finally:
            self._hang_up()
            self._turn.release()

    async def _wait_to_take_more(self, writer: asyncio.StreamWriter) -> None:
        while self._is_full:
            self._has_room.clear()
            await self._has_room.wait()
        if writer.transport.get_write_buffer_size() > 4 * BUFFER_BYTES:
            await writer.drain()  # Only answers to commands can pile up this far.

    def _resume_sending(self) -> None:
        self._has_room.set()

    def _hang_up(self) -> None:
        if self._client:
            self._record_loss(self._client.transport.get_write_buffer_size(), "never read")
            self._record("disconnected")
            self._client = None
        self._discard_unread("no client")

    def _deliver(self, data: bytes) -> None:
        room = max(0, BUFFER_BYTES - self._waiting_bytes())
        self._unread += data[:room]
        self._record_loss(len(data[room:]), "overflow")
        if self._client:
            self._flush()
        elif not self._expiry:
            self._expiry = self._loop.call_later(_GRACE_S, self._discard_unread, "no client")

    def _waiting_bytes(self) -> int:
        in_socket = self._client.transport.get_write_buffer_size() if self._client else 0
        return len(self._unread) + in_socket

    def _flush(self) -> None:
        if self._client and not self._client.is_closing():
            self._client.write(self._encode(self._take_unread()))

    def _discard_unread(self, reason: str) -> None:
        self._record_loss(len(self._take_unread()), reason)

    def _take_unread(self) -> bytes:
        if self._expiry:
            self._expiry.cancel()
        unread, self._unread, self._expiry = self._unread, bytearray(), None
        return bytes(unread)

    def _greet(self) -> None:
        """Raw TCP has no greeting."""

    def _take(self, data: bytes) -> None:
        self.send(data)

    def _encode(self, data: bytes) -> bytes:
        return data


class Rfc2217Node(TcpNode):
    scheme = "rfc2217"

    def _greet(self) -> None:
        self._session = server.Server()
        self._settings: dict[str, Value] = {
            "flow_control": "none",
            "break": False,
            **self._lab.model_dump(include=set(comport.SETTINGS)),
            **dataclasses.asdict(self._own_controls),
        }
        self._tell(self._session.greeting)
        self._show_controls()

    def _take(self, data: bytes) -> None:
        for item in self._session.feed(data):
            if isinstance(item, bytes):
                self.send(item)
            elif isinstance(item, server.Reply):
                self._tell(item.wire)
            else:
                self._tell(server.answer(item, self._apply(item.name, item.value)))
        self._flush()

    def _apply(self, name: str, value: Value | None) -> Value | None:
        """Any line setting is taken, as on a pty, and the line keeps the lab's own."""
        if name == "purge":
            if value in ("received", "both"):
                self._discard_unread("flushed")
            return value
        if value is not None and value != self._settings[name]:
            self._settings[name] = value
            if name in ("dtr", "rts"):
                dtr, rts = self._settings["dtr"], self._settings["rts"]
                self._own_controls = Controls(bool(dtr), bool(rts))
                self.send(self._own_controls)
            elif name == "break" and not value:
                self.send("break")
        return self._settings[name]

    def _flush(self) -> None:
        if not self._session.suspended:
            super()._flush()

    def _encode(self, data: bytes) -> bytes:
        return telnet.escape(data)

    def _show_error(self, kind: str) -> None:
        self._deliver_arrived()
        if self._client:
            self._notify(self._session.line_error(kind))

    def _show_controls(self) -> None:
        if self._client:
            far = self._far_controls
            state = far.dtr * (comport.DSR | comport.CARRIER) | far.rts * comport.CTS
            self._notify(self._session.set_modem_state(state))

    def _notify(self, wire: bytes) -> None:
        if self._waiting_bytes() < BUFFER_BYTES:
            self._tell(wire)

    def _tell(self, wire: bytes) -> None:
        if self._client and not self._client.is_closing():
            self._client.write(wire)
