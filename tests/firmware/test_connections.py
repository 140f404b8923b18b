"""Whatever the network and other clients do, every byte is delivered or reported missing."""

import contextlib
import random
import socket
import ssl
import threading

import pytest

from firmware.harness import HELLO, Hub, data_of, wait_for
from serial_hub.bridge import codec
from serial_hub.bridge.codec import Op

SLOTS = 32


def follow(hub, request, sent):
    """Check a READ's parts against what the device sent; return how many bytes were missing."""
    offset = missing = 0
    while offset < len(sent):
        part = hub.next(request)
        assert part["offset"] == offset
        data = part.get("data", b"")
        assert data == sent[offset : offset + len(data)]
        missing += part.get("missing", 0)
        offset += len(data) + part.get("missing", 0)
    assert offset == len(sent)
    return missing


def is_closed(plain):
    with contextlib.suppress(ConnectionResetError):
        return plain.recv(100) == b""
    return True


def test_overwritten_bytes_are_an_exact_gap(start_bridge, device):
    bridge = start_bridge(device.path, ring_bytes=10_007)
    sent = random.Random(1).randbytes(100_000)
    device.send(sent)
    bridge.wait_until(end=len(sent))
    hub = bridge.claim()
    assert follow(hub, hub.send(Op.READ, offset=0, credit=len(sent)), sent) == len(sent) - 10_007


def test_stalled_reader_stalls_neither_capture_nor_another_uart(start_bridge, new_device):
    flooding, quiet = new_device(), new_device()
    bridge = start_bridge(flooding.path, quiet.path, ring_bytes=65_536)
    stalled = bridge.claim(0)
    stalled.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65_536)
    read = stalled.send(Op.READ, offset=0, credit=2**40)
    sent = random.Random(2).randbytes(8 << 20)  # More than the sockets hold.
    flooding.send(sent)
    bridge.wait_until(0, end=len(sent))

    other = bridge.claim(1)
    transact = other.effect(Op.TRANSACT, 1, data=b"?", timeout_ms=600_000, match=b"!")
    assert quiet.receive(1) == b"?"
    quiet.send(b"!")
    assert other.final(transact) == {"id": transact, "start": 0, "end": 1, "reason": "match"}
    assert follow(stalled, read, sent) > 0


def test_short_and_failed_sends_corrupt_nothing(start_bridge, device):
    bridge = start_bridge(device.path, ring_bytes=20_000, fault="short_sends")
    hub = bridge.claim()
    read = hub.send(Op.READ, offset=0, credit=2**40)
    sent = random.Random(3).randbytes(1 << 20)
    pings = []
    for start in range(0, len(sent), 8192):  # Replies join the outbox while a send is unfinished.
        device.send(sent[start : start + 8192])
        pings.append(hub.send(Op.PING))
    assert follow(hub, read, sent) < len(sent)
    assert all("now" in hub.final(ping) for ping in pings)


def test_stream_resumes_exactly_after_connections_die_in_mid_flow(bridge, device):
    sent = random.Random(4).randbytes(300_000)
    device.send(sent)
    received = b""
    while len(received) < len(sent):
        hub = bridge.claim()
        read = hub.send(Op.READ, offset=len(received), credit=len(sent))
        goal = min(len(received) + 50_000, len(sent))
        while len(received) < goal:
            received += hub.next(read)["data"]
        hub.close()
    assert received == sent


def test_export_and_live_bytes_take_turns(bridge, hub, device):
    sent = random.Random(5).randbytes(100_000)
    device.send(sent)
    bridge.wait_until(end=len(sent))
    span = {"uart": 0, "boot": hub.hello["boot"], "offset": 0, "end": len(sent), "credit": 10**6}
    requests = [
        {"id": 10, "op": Op.READ, "offset": 0, "credit": 10_000},
        {"id": 11, "op": Op.LOG_EXPORT, **span},
        {"id": 12, "op": Op.LOG_EXPORT, **span},
    ]
    hub.socket.sendall(b"".join(map(codec.encode, requests)))
    assert hub.final(12)["err"] == codec.Err.BUSY
    exported = [hub.next(11) for _ in range(5)]
    assert {"id": 10, "next": 10_000} in hub.unclaimed()
    assert data_of(exported + hub.answer(11)[0]) == sent


def test_requests_pipelined_past_every_buffer_are_all_answered(hub):
    ids = range(100, 3100)
    hub.socket.sendall(b"".join(codec.encode({"id": each, "op": Op.STATUS}) for each in ids))
    assert all("uarts" in hub.final(each) for each in ids)


def test_request_may_arrive_a_byte_at_a_time(hub):
    for byte in codec.encode({"id": 9, "op": Op.PING}):
        hub.socket.sendall(bytes([byte]))
    assert "now" in hub.final(9)


def test_eight_uarts_keep_their_bytes_apart(start_bridge, new_device):
    devices = [new_device() for _ in range(8)]
    bridge = start_bridge(*(device.path for device in devices))
    hubs = [bridge.greet(uart=uart, epoch=1, name=str(uart) * 64) for uart in range(8)]
    for uart, (hub, device) in enumerate(zip(hubs, devices, strict=True)):
        data = bytes(range(256))[uart:]
        hub.effect(Op.WRITE, 1, data=data)
        device.send(device.receive(len(data)))
        assert data_of(hub.answer(hub.send(Op.READ, offset=0, credit=len(data)))[0]) == data
    for uart in range(8):
        status = bridge.status(uart)
        assert status["holder"] == str(uart) * 64
        assert status["end"] == status["written"] == 256 - uart


def test_plain_text_gets_no_answer(bridge):
    plain = bridge.plain_socket()
    plain.sendall(codec.encode({"id": 1, "op": Op.HELLO, **HELLO}))
    with contextlib.suppress(ConnectionResetError):
        assert b"golden" not in plain.makefile("rb").read()
    assert bridge.claim().hello["name"] == "golden"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tls_older_than_1_2_is_refused(bridge):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.set_ciphers("ALL:@SECLEVEL=0")
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_1
    with pytest.raises((ssl.SSLError, ConnectionResetError), match=r"ALERT|EOF|reset"):
        context.wrap_socket(bridge.plain_socket())


def test_idle_sockets_evict_each_other_before_anyone_who_has_spoken(bridge, hub):
    halfway = bridge.connect()
    idle = [bridge.plain_socket() for _ in range(SLOTS + 10)]
    assert is_closed(idle[0])
    assert "err" not in halfway.call(Op.HELLO, **HELLO)
    assert "now" in hub.call(Op.PING)
    assert bridge.greet().hello["name"] == "golden"


def test_strangers_on_every_socket_get_nothing_and_stall_nothing(bridge, device):
    device.send(b"secret")
    for fields in ({"op": Op.HELLO, **HELLO, "token": bytes(32)}, {"op": Op.LOG_QUERY}):
        stranger = bridge.connect()
        stranger.send(**fields, uart=0, epoch=1)
        (refusal,) = stranger.until_closed()
        assert (refusal.keys(), refusal["err"]) == ({"id", "err", "msg"}, codec.Err.DENIED)
    secure = [bridge.connect() for _ in range(SLOTS)]
    for _ in range(SLOTS):
        bridge.plain_socket().sendall(b"\x16\x03\x01")  # A handshake that never goes on.
    sent = random.Random(6).randbytes(200_000)  # More than the kernel holds for the bridge.
    device.send(sent)
    hub = bridge.claim()
    assert follow(hub, hub.send(Op.READ, offset=0, credit=2**40), b"secret" + sent) == 0
    assert secure[0].until_closed() == []


def test_a_stranger_who_keeps_calling_does_not_push_out_a_slow_hub(bridge, cleanup):
    slow = bridge.connect()
    for _ in range(SLOTS + 10):
        stranger = socket.create_connection(bridge.address, source_address=("127.0.0.2", 0))
        cleanup.enter_context(stranger).sendall(b"\x16\x03\x01")
    bridge.greet()  # By now, it has taken them all.
    assert "err" not in slow.call(Op.HELLO, **HELLO)


def test_hubs_are_never_dropped_to_make_room(bridge):
    hubs = [bridge.greet() for _ in range(SLOTS)]
    assert is_closed(bridge.plain_socket())
    assert all("now" in hub.call(Op.PING) for hub in hubs)


def test_connections_that_never_pass_hello_are_dropped_in_time(bridge, hub):
    silent = bridge.plain_socket()
    secure = Hub(bridge.plain_socket())
    closing = threading.Thread(target=secure.until_closed)
    closing.start()
    wait_for(lambda: hub.call(Op.PING) and not closing.is_alive())
    secure.close()
    assert is_closed(silent)
    assert hub.call(Op.PING)["now"] - hub.hello["now"] >= 5_000_000
