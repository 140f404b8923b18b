"""The hub's end of each carrier, made of other people's libraries and none of the hub's code."""

import contextlib
import json
import queue
import random
import select
import socket
import struct
import threading
import time

from siokcp._kcp import KCPConnection
from websockets.exceptions import ConnectionClosed
from websockets.sync.server import serve

from firmware.harness import HELLO, PATIENCE_S, Hub
from serial_hub.bridge.codec import Op
from support.firmware import ROOT

GOLDEN = json.loads((ROOT / "protocol/golden/carriers.json").read_text())
UPGRADE = (
    "GET /any HTTP/1.1\r\nHost: bridge\r\nConnection: Upgrade\r\nupgrade: WebSocket\r\n"
    "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Protocol: chat, serial-hub.v1\r\n"
    f"Sec-WebSocket-Key: {GOLDEN['websocket']['key']}\r\n\r\n"
).encode()
HEADER = struct.Struct(">BQQQ")
OPEN, DATA, CLOSE = 1, 2, 3


@contextlib.contextmanager
def claim_through(carry, uart=0):
    """A hub that holds a UART. A thread calls `carry(socket)` again and again to move its bytes."""
    near, far = socket.socketpair()
    near.settimeout(PATIENCE_S)
    is_over = threading.Event()

    def run():
        with far, contextlib.suppress(ConnectionError, ConnectionClosed):
            while not is_over.is_set():
                carry(far)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        with near, contextlib.closing(Hub(near)) as hub:
            assert "err" not in hub.call(Op.HELLO, **HELLO, uart=uart, epoch=1)
            yield hub
    finally:
        is_over.set()
        thread.join()


def waiting_in(far, most):
    return far.recv(most) if most and select.select([far], [], [], 0.002)[0] else b""


def over_websocket(websocket):
    def carry(far):
        if data := waiting_in(far, 70_000):
            # The bridge may answer and close before the last, empty fragment. Its answer is queued.
            with contextlib.suppress(ConnectionClosed):
                websocket.send([data[:3], b"", data[3:]])  # In fragments, as a proxy may.
        with contextlib.suppress(TimeoutError):
            while True:
                far.sendall(websocket.recv(0))

    return carry


def over_messages(post, inbox, window=5000, number=77):
    """The window is small, so that a bridge which overran it would be seen."""
    sent, received, limit = 0, 0, 4096

    def carry(far):
        nonlocal sent, received, limit
        before = received
        with contextlib.suppress(queue.Empty):
            while message := inbox.get(timeout=0.001):
                kind, stream, offset, given = HEADER.unpack_from(message)
                if kind == CLOSE:
                    raise ConnectionResetError
                assert (stream, offset) == (number, received)
                far.sendall(message[HEADER.size :])
                received, limit = received + len(message) - HEADER.size, max(limit, given)
        assert received - before <= window
        data = waiting_in(far, min(4096, limit - sent))
        if data or received > before:
            post(HEADER.pack(DATA if sent else OPEN, number, sent, received + window) + data)
            sent += len(data)

    return carry


def over_ikcp(udp, loss):
    chance, close = random.Random(1), bytes.fromhex(GOLDEN["kcp"]["close"])

    def copies():
        return range(0 if chance.random() < loss else 1 + (chance.random() < loss))

    def output(datagram):
        for _ in copies():
            udp.send(datagram)
        return 0

    kcp = KCPConnection(7, output, lambda _: None)
    kcp.setmtu(1200)
    kcp.nodelay(1, 10, 2, 1)
    kcp.wndsize(128, 128)

    def carry(far):
        if data := waiting_in(far, 1176):
            kcp.send(data)
        kcp.update(time.monotonic_ns() // 1_000_000 % 2**32)
        datagrams = list(iter(lambda: waiting_in(udp, 2000), b""))
        for datagram in (each for each in reversed(datagrams) if each != close):
            for _ in copies():
                kcp.receive_data(datagram)
        while kcp.peeksize() > 0:
            far.sendall(kcp.next_event())
        if close in datagrams:
            raise ConnectionResetError

    return carry


@contextlib.contextmanager
def listening_hub(receive):
    """Yields its port, and a queue of the WebSockets that it accepts."""
    links = queue.Queue()

    def handle(websocket):
        links.put(websocket)
        with contextlib.suppress(ConnectionClosed):
            for message in websocket:
                receive(message)

    with serve(handle, "127.0.0.1", 0, subprotocols=["serial-hub-streams.v1"]) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server.socket.getsockname()[1], links
