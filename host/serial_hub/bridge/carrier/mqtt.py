"""Bridges that dial an MQTT broker. One connection to it carries all their streams."""

import asyncio
import contextlib
import io
import json
import re
import secrets
import socket
import sys
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any, Self

from paho.mqtt import client as paho
from paho.mqtt.enums import CallbackAPIVersion

from serial_hub.bridge import logins
from serial_hub.bridge.carrier.meeting_place import MeetingPlace
from serial_hub.bridge.carrier.mqtt_codec import BadPacketError, Splitter, publish
from serial_hub.bridge.carrier.mux import Mux
from serial_hub.bridge.carrier.stream import CONNECT_LIMIT_S, CarrierError, cause_of
from serial_hub.bridge.endpoint import NAME, Endpoint
from serial_hub.errors import Denied

_ROOT = "serial-hub"
_KEEP_ALIVE_S = 10
_MAX_PRESENCE_BYTES = 1024
_PRESENCE_TOPIC = re.compile(f"{_ROOT}/({NAME})/presence")
_PING_RESPONSE = b"\xd0\x00"


@dataclass(frozen=True)
class Presence:
    """Anyone whom the broker admits may have written it, so it is only a hint."""

    online: bool
    firmware: str | None = None
    uarts: int | None = None

    @classmethod
    def decode(cls, payload: bytes) -> Self | None:
        try:
            fields = json.loads(payload[:_MAX_PRESENCE_BYTES])
            firmware, uarts = fields.get("firmware"), fields.get("uarts")
            return cls(
                fields["online"] is True,
                firmware if isinstance(firmware, str) else None,
                uarts if type(uarts) is int else None,
            )
        except (ValueError, AttributeError, KeyError, RecursionError):
            return None


async def open_stream(place: Endpoint) -> asyncio.Transport:
    return (await _Broker.at(place)).mux_of(str(place.name)).open()


async def presences(broker: Endpoint, duration_s: float) -> dict[str, Presence]:
    """MQTT does not say when the last retained message has come, hence the duration."""
    connected = await _Broker.at(broker)
    connected.client.subscribe(f"{_ROOT}/+/presence")
    await asyncio.sleep(duration_s)
    return connected.presences


class _Client(paho.Client):
    """paho, reading and writing through asyncio.

    Its own loop needs a thread and fails past 1024 descriptors, and its hooks for another loop
    need `add_reader`, which Windows lacks.
    """

    wire: "_Wire"

    def _create_socket(self) -> Any:
        return self.wire


class _Wire(asyncio.Protocol):
    """A protocol to asyncio, and a socket to paho, which gets every packet but the messages."""

    _transport: asyncio.Transport

    def __init__(
        self, client: _Client, lost: asyncio.Event, on_message: Callable[[bytes, bytes, bool], None]
    ) -> None:
        self._client, self._lost = client, lost
        self._splitter = Splitter(on_message, self._give_to_paho)
        self._loop = asyncio.get_running_loop()
        self._unread, self._unsent = io.BytesIO(), bytearray()
        self._is_closed = self._has_heard = False

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._has_heard = True
        try:
            self._splitter.feed(data)
        except BadPacketError:
            self.close()
        if sys.platform == "linux" and not self._is_closed:
            # By default, Mosquitto holds its next message until this one is acknowledged, which
            # Linux puts off for 40 ms. The option does not last.
            sock = self._transport.get_extra_info("socket")
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def keep_alive(self) -> None:
        """Ping when it is time, and close if the broker has fallen silent."""
        if self._has_heard:
            # paho does not see the messages, and a ping's answer may wait long behind them.
            self._has_heard = False
            self._give_to_paho(_PING_RESPONSE)
        if self._client.loop_misc():
            self.close()

    def recv(self, size: int) -> bytes:
        if data := self._unread.read(size):
            return data
        raise BlockingIOError

    def send(self, data: bytes) -> int:
        if not self._is_closed:
            if not self._unsent:
                self._loop.call_soon(self._flush)
            self._unsent += data
        return len(data)

    def setblocking(self, _: bool) -> None:
        pass

    def close(self) -> None:
        if not self._is_closed:
            self._flush()
            self._is_closed = True
            self._transport.abort()
            self._lost.set()

    def _give_to_paho(self, packet: bytes) -> None:
        self._unread = io.BytesIO(packet)
        if self._client.loop_read():
            self.close()

    def _flush(self) -> None:
        unsent, self._unsent = self._unsent, bytearray()
        if unsent and not self._transport.is_closing():
            self._transport.write(unsent)


class _Broker(MeetingPlace):
    client: _Client
    presences: dict[str, Presence]
    _muxes: dict[bytes, Mux]
    """By the topic on which each bridge answers."""
    _login: logins.Login
    _hub: str
    """Names this connection in topics, so that no other hub is sent our bridges' replies."""

    def mux_of(self, name: str) -> Mux:
        if (up := self._up_topic(name)) not in self._muxes:
            wire, down = self.client.wire, f"{_ROOT}/{name}/down/{self._hub}".encode()
            self._muxes[up] = Mux(lambda message: wire.send(publish(down, message)))
            self._muxes[up].why_silent = "no answer, and the broker does not know of it"
            self.client.subscribe(f"{_ROOT}/{name}/presence")
        return self._muxes[up]

    def _up_topic(self, name: str) -> bytes:
        return f"{_ROOT}/{name}/up/{self._hub}".encode()

    def _is_in_use(self) -> bool:
        return any(mux.streams for mux in self._muxes.values())

    def _is_outdated(self) -> bool:
        return logins.load(self.place) != self._login

    @contextlib.asynccontextmanager
    async def _connected(self) -> AsyncIterator[None]:
        self._hub, self._muxes, self.presences = secrets.token_hex(8), {}, {}
        # MQTT promises no more than 23 characters for an identifier.
        identifier = f"hub{self._hub}"
        self.client = _Client(CallbackAPIVersion.VERSION2, identifier, reconnect_on_failure=False)
        with contextlib.ExitStack() as running:
            try:
                async with asyncio.timeout(CONNECT_LIMIT_S):
                    await self._log_in(running)
            except OSError as error:
                raise CarrierError(f"the broker is out of reach: {cause_of(error)}") from None
            running.callback(asyncio.create_task(self._ping()).cancel)
            try:
                yield
            finally:
                for mux in self._muxes.values():
                    mux.end("the connection to the broker was lost")
                self.client.disconnect()
                self.client.loop_write()

    async def _log_in(self, running: contextlib.ExitStack) -> None:
        client, place = self.client, self.place
        login = self._login = logins.load(place)
        tls = await asyncio.to_thread(login.tls_context) if place.scheme == "mqtts" else None
        _, client.wire = await self._loop.create_connection(
            lambda: _Wire(client, self._lost, self._on_message), place.host, place.port, ssl=tls
        )
        running.callback(client.wire.close)
        answers: asyncio.Queue[Any] = asyncio.Queue()
        client.on_connect = lambda _, __, flags, reason, ___: answers.put_nowait(reason)
        client.on_subscribe = lambda _, __, mid, reasons, ___: answers.put_nowait(reasons[0])
        watching = asyncio.create_task(self._lost.wait())
        watching.add_done_callback(lambda _: answers.put_nowait(None))
        running.callback(watching.cancel)

        async def require_consent(to: str) -> None:
            if (reason := await answers.get()) is None:
                raise ConnectionResetError
            if reason == "Server unavailable":
                raise CarrierError("it says that it is unavailable")
            if reason.is_failure:
                raise Denied(
                    f"the broker {place.server} does not let this computer {to} "
                    f"({str(reason).lower()}); check its access list, and store a login with "
                    f"'serial-hub bridge login {place.server} --user USER'"
                )

        client.username_pw_set(login.user, login.password)
        client.connect(place.host, place.port, _KEEP_ALIVE_S)
        await require_consent("log in")
        client.subscribe(f"{_ROOT}/+/up/{self._hub}")
        await require_consent("subscribe")
        client.on_subscribe = None

    async def _ping(self) -> None:
        while True:
            await asyncio.sleep(1)
            self.client.wire.keep_alive()

    def _on_message(self, topic: bytes, payload: bytes, is_retained: bool) -> None:
        if mux := self._muxes.get(topic):
            if not is_retained:
                mux.receive(payload)
            return
        found = _PRESENCE_TOPIC.fullmatch(topic.decode(errors="replace"))
        if found and (presence := Presence.decode(payload)):
            self._on_presence(found[1], presence, is_news=not is_retained)

    def _on_presence(self, name: str, presence: Presence, *, is_news: bool) -> None:
        self.presences[name] = presence
        if (mux := self._muxes.get(self._up_topic(name))) is None:
            return
        gone = "the broker says that it is offline"
        mux.why_silent = "no answer, though the broker lists it" if presence.online else gone
        for stream in list(mux.streams.values()) if is_news else ():
            if presence.online:
                stream.repeat_opening()
            elif stream.received:
                stream.end(CarrierError(gone))
