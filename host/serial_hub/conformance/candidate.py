"""A running bridge under test: brought to a conversation's start, judged, and tidied up after."""

import asyncio
import contextlib
import dataclasses
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import serial

from serial_hub.bridge import search
from serial_hub.bridge.codec import Err, Message, Op
from serial_hub.bridge.endpoint import Endpoint
from serial_hub.bridge.session import RefusedError, Session
from serial_hub.conformance import conversations, sockets
from serial_hub.conformance.conversations import Conversation, Notation, spelled
from serial_hub.conformance.peer import DeviationError, Peer
from serial_hub.conformance.player import Player, ask, greet, uart_status
from serial_hub.errors import Denied, Disconnected, HubError, NotFound, Unsupported


@dataclass(frozen=True)
class Verdict:
    name: str
    outcome: Literal["passed", "failed", "skipped"]
    reason: str | None = None
    line: int | None = None
    step: str | None = None
    field: str | None = None
    expected: str | None = None
    came: str | None = None


class WiredDevice:
    """The device's side, played through a serial port that is wired to the bridge's UART."""

    def __init__(self, port: str, patience_s: float) -> None:
        baud = conversations.SETTINGS["baud"]
        try:
            self.port = serial.serial_for_url(port, baud, timeout=patience_s, exclusive=True)
        except (OSError, ValueError) as error:
            raise Disconnected(
                f"cannot open {port}: {error}; check --device, and that no hub has it open"
            ) from None

    def send(self, data: bytes) -> None:
        self.port.write(data)

    def receive(self, count: int) -> bytes:
        return self.port.read(count)

    def set_plugged(self, plugged: bool) -> None:
        raise Unsupported("a wire cannot be unplugged by this command")


def find_paired(endpoint: Endpoint) -> tuple[Endpoint, str, bytes]:
    """The address, the fingerprint and the token, as the hub would find them."""

    async def find() -> Session:
        session = await search.connect(endpoint)
        session.abort("found")
        return session

    found = asyncio.run_coroutine_threadsafe(find(), sockets.loop()).result()
    address = dataclasses.replace(found.address, uart=endpoint.uart)
    return address, found.pairing.fingerprint, found.pairing.token


class Candidate:
    def __init__(
        self, address: Endpoint, fingerprint: str, token: bytes, patience_s: float
    ) -> None:
        self._address, self._fingerprint, self._token = address, fingerprint, token
        self._uart, self._patience_s = address.uart, patience_s
        self._found: Message | None = None
        """The first claim's HELLO, which says how to leave the UART."""

    def look(self) -> Message:
        """HELLO, and how many bytes no hub has stored. Nothing on the bridge changes."""
        try:
            with contextlib.closing(self._connect()) as peer:
                hello = greet(peer, self._token, "uarts")
                stats = peer.call(Op.LOG_STATS, uart=self._uart)
                if self._uart >= hello["uarts"]:
                    raise NotFound(
                        f"the bridge has no UART {self._uart}; "
                        f"end the endpoint with a number below {hello['uarts']}"
                    )
                if holder := uart_status(peer, self._uart).get("holder"):
                    raise RefusedError(str(self._address), {"err": Err.HELD, "holder": holder})
        except DeviationError as error:
            if isinstance(error.came, dict) and error.came.get("err") == Err.DENIED:
                raise Denied("the bridge refuses the token; check it, or pair again") from None
            raise HubError(
                f"no conversation can start: expected {spelled(error.expected)}, "
                f"but got {spelled(error.came)}; mend the bridge's HELLO and STATUS first"
            ) from None
        except OSError as error:
            raise Disconnected(
                f"cannot reach a bridge at {self._address}: {error}; check that it is running"
            ) from None
        shown = {name: str(hello.get(name)) for name in ("name", "firmware")}
        return shown | {"unconfirmed": stats.get("unconfirmed")}

    def judge(self, chosen: list[Conversation], device: WiredDevice | None) -> Iterator[Verdict]:
        """Afterwards the UART has its boot settings and its former levels, and holds no bytes."""
        try:
            for conversation in chosen:
                yield self._judge(conversation, device)
        finally:
            if found := self._found:
                levels = {line: found.get(line) for line in ("dtr", "rts")}
                with contextlib.suppress(DeviationError, OSError):  # The verdicts report it.
                    self._prepare(found.get("defaults", {}), levels)

    def _judge(self, conversation: Conversation, device: WiredDevice | None) -> Verdict:
        player = None
        try:
            notation = self._prepare(conversations.SETTINGS, {"dtr": True, "rts": True})
            if reason := _obstacle(conversation, notation, device):
                return Verdict(conversation.name, "skipped", reason)
            if device:
                device.port.reset_input_buffer()  # An earlier BREAK reads as a byte.
            player = Player(self._connect, device, notation, self._patience_s)
            player.play(conversation)
        except DeviationError as error:
            deviation = error
        except serial.SerialException as error:
            raise Disconnected(f"the device's port failed: {error}; check --device") from None
        except OSError as error:
            deviation = DeviationError("a working connection", str(error))
        else:
            return Verdict(conversation.name, "passed")
        step = player.step if player else None
        return Verdict(
            conversation.name,
            "failed",
            line=step.line if step else None,
            step=str(step or "preparing the UART"),
            field=deviation.field or None,
            expected=spelled(deviation.expected),
            came=spelled(deviation.came),
        )

    def _prepare(self, settings: Message, levels: Message) -> Notation:
        """Reset the UART, using only operations that the bridge lists, as it may be unfinished."""
        uart, never = self._uart, conversations.NEVER
        with contextlib.closing(self._connect()) as peer:
            epoch = secrets.randbits(62) + 2**62  # Cancels whatever a failure left running.
            counts = "uarts", "end", "events", "epochs"
            hello = greet(peer, self._token, *counts, uart=uart, epoch=epoch)
            if not (isinstance(hello.get("ops"), list) and isinstance(hello.get("defaults"), dict)):
                raise DeviationError("a HELLO with ops and defaults", hello)
            self._found = self._found or hello

            def ask_if_listed(op: Op, *counts: str, **fields: Any) -> Message:
                return ask(peer, op, *counts, **fields) if op in hello["ops"] else {}

            ask_if_listed(Op.CONFIG, **settings | {"n": 1, "deadline": never})
            if hello.get("lines") and ask_if_listed(Op.LINES, n=2, deadline=never, steps=[levels]):
                hello = hello | levels
            status = uart_status(peer, uart, "end", *conversations.STATUS_COUNTERS)
            ask_if_listed(Op.LOG_CLEAR, uart=uart, boot=hello["boot"], end=status["end"])
            stats = ask_if_listed(Op.LOG_STATS, "ring_size", "overwritten", uart=uart)
            ask(peer, Op.CLOSE)
            peer.until_closed()
        named = ("name", "boot", "uarts", "after", "lines", "dtr", "rts", "defaults")
        values = {f"${name}": hello[name] for name in named if name in hello}
        values |= {"$token": self._token, "$uart": uart, "$ring": stats.get("ring_size")}
        values["$journal"] = stats.get("journal_size")
        origins = {name: hello[name] for name in ("events", "epochs")}
        origins |= {name: status[name] for name in ("end", *conversations.STATUS_COUNTERS)}
        return Notation(values, origins | {"overwritten": stats.get("overwritten", 0)})

    def _connect(self) -> Peer:
        with sockets.connect(self._address, self._patience_s) as plain:
            return Peer(plain, self._fingerprint)


def _obstacle(
    conversation: Conversation, notation: Notation, device: WiredDevice | None
) -> str | None:
    values = notation.values
    if any(step.verb == "unplugged" for step in conversation.steps):
        return "it unplugs the bridge's device, which cannot be done through a wire"
    for step in conversation.steps:
        match step.actor, step.verb:
            case "needs", "lines" if not values.get("$lines"):
                return "this UART has no DTR, RTS or BREAK"
            case "needs", "after" if not values.get("$after"):
                return "this bridge's WRITE has no after"
            case "needs", "ring" if values["$journal"] or values["$ring"] != int(step.argument):
                return f"it needs a bridge with a ring of {step.argument} bytes and no journal"
            case "device", _ if not device:
                return "it needs --device, a serial port that is wired to the bridge's UART"
    return None
