"""The bridge's carriers against Mosquitto, nginx, the websockets library and ikcp."""

import collections
import contextlib
import itertools
import json
import os
import queue
import random
import re
import select
import socket
import ssl
import struct
import subprocess
import sys
import threading

import pytest
from paho.mqtt import client as mqtt
from websockets.sync.client import connect

from firmware import far_ends
from firmware.far_ends import GOLDEN, UPGRADE, claim_through
from firmware.harness import PATIENCE_S, data_of, record_with, wait_for
from serial_hub.bridge.codec import Op
from support import servers
from support.firmware import ROOT, sanitized_bridge
from support.namespace import Namespace
from support.network import Proxy

KCP = {name: bytes.fromhex(text) for name, text in GOLDEN["kcp"].items() if name != "ack"}
HUB = "0123456789abcdef"


def exchange_and_close(hub, device):
    """More than a window goes each way, and the reply to CLOSE comes before the end."""
    chance = random.Random(2)
    up, down = chance.randbytes(150_000), chance.randbytes(20 * 4096)
    sender = threading.Thread(target=device.send, args=[up])
    sender.start()
    assert data_of(hub.answer(hub.send(Op.READ, offset=0, credit=len(up)))[0]) == up
    sender.join()
    for first in range(0, 20, 4):
        pieces = [down[n * 4096 : (n + 1) * 4096] for n in range(first, first + 4)]
        writes = [hub.effect(Op.WRITE, first + n + 1, data=data) for n, data in enumerate(pieces)]
        assert device.receive(4 * 4096) == b"".join(pieces)
        assert [hub.final(write)["written"] for write in writes] == [4096] * 4
    assert "err" not in hub.call(Op.CLOSE)
    assert hub.until_closed() == []


def expect(connection, text):
    wanted = bytes.fromhex(text)
    with connection.makefile("rb") as reader:
        assert reader.read(len(wanted)) == wanted


def der(path):
    return ssl.PEM_cert_to_DER_cert(path.read_text())


@pytest.fixture
def authority(tmp_path):
    return servers.Authority(tmp_path)


@pytest.fixture
def stranger(tmp_path):
    (tmp_path / "stranger").mkdir()
    return servers.Authority(tmp_path / "stranger")


def test_mosquitto_with_tls_and_the_specs_access_list(
    start_bridge, device, tmp_path, authority, stranger
):
    access = re.search(r"```text\n(.*?)```", (ROOT / "protocol/CARRIERS.md").read_text(), re.S)[1]
    passwords = {"golden": "s3cret", "hub": "other"}
    presence, inbox = queue.Queue(), queue.Queue()
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.username_pw_set("hub", "other")
    client.tls_set(str(authority.ca))
    client.on_connect = lambda *_: client.subscribe(
        [(f"serial-hub/+/up/{HUB}", 0), ("serial-hub/+/presence", 0)]
    )
    client.on_message = lambda _, __, message: (
        inbox.put(message.payload)
        if "/up/" in message.topic
        else presence.put(json.loads(message.payload))
    )

    def post(message):
        client.publish(f"serial-hub/golden/down/{HUB}", message)

    broker = servers.mosquitto(tmp_path, passwords=passwords, access_list=access, tls=authority)
    with broker:
        broker.kill()
        fields = {"dial": f"mqtts://localhost:{broker.port}", "dial_user": "golden"}
        fields |= {"dial_password": "s3cret", "dial_ca": der(stranger.ca) + der(authority.ca)}
        bridge = start_bridge(device.path, fields=fields, fault="short_sends")
        assert "trying again" in bridge.process.stderr.readline()
        broker.start()
        client.connect("localhost", broker.port)
        client.loop_start()
        try:
            assert presence.get(timeout=PATIENCE_S).items() >= {("online", True), ("uarts", 1)}
            post(bytes(100_000))  # Too long for any buffer: it is skipped.
            with claim_through(far_ends.over_messages(post, inbox)) as hub:
                exchange_and_close(hub, device)
            bridge.stop()
            assert presence.get(timeout=PATIENCE_S) == {"online": False}
        finally:
            client.disconnect()
            client.loop_stop()


@pytest.mark.parametrize(
    ("host", "trusts", "cause"),
    [
        ("localhost", "stranger", "no trusted authority signed its certificate"),
        ("127.0.0.1", "authority", "its certificate is for another name"),
        ("localhost", "authority", "the broker refused the user or the password"),
    ],
)
def test_password_goes_only_to_a_verified_broker(
    start_bridge, device, tmp_path, authority, request, host, trusts, cause
):
    with servers.mosquitto(tmp_path, passwords={"golden": "right"}, tls=authority) as broker:
        url = f"mqtts://{host}:{broker.port}"
        bridge = start_bridge(
            device.path,
            fields={"dial": url, "dial_user": "golden", "dial_password": "wrong"},
            options=["--ca-file", request.getfixturevalue(trusts).ca],
        )
        complaint = bridge.process.stderr.readline()
        assert complaint == f"serial-hub-bridge: cannot reach {url}: {cause}; trying again\n"


def test_golden_mqtt(start_bridge, device):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE_S)
        url = f"mqtt://127.0.0.1:{server.getsockname()[1]}"
        start_bridge(device.path, fields={"dial": url, "dial_user": "u", "dial_password": "p"})
        for _ in range(2):  # It dials again, and starts afresh.
            with server.accept()[0] as link:
                link.settimeout(PATIENCE_S)
                for step in GOLDEN["mqtt"]:
                    link.sendall(bytes.fromhex(step.get("broker", "")))
                    expect(link, step["bridge"])
                link.sendall(bytes.fromhex("30 ff ff 03"))


def test_a_silent_link_is_pinged_and_then_given_up(start_bridge, device, tmp_path, monkeypatch):
    (skipped := tmp_path / "skipped").touch()
    monkeypatch.setenv("SKIPPED_SECONDS", str(skipped))
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(PATIENCE_S)
        url = f"mqtt://127.0.0.1:{server.getsockname()[1]}"
        fields = {"dial": url, "dial_user": "u", "dial_password": "p"}
        bridge = start_bridge(device.path, fields=fields, fault="skipping_clock")
        with server.accept()[0] as link:
            link.settimeout(PATIENCE_S)
            for step in GOLDEN["mqtt"]:
                link.sendall(bytes.fromhex(step.get("broker", "")))
                expect(link, step["bridge"])
            link.sendall(bytes.fromhex("90 03 0001 00"))  # SUBACK
            assert b'"online":true' in link.recv(1000)
            for seconds in (15, 30, 45):  # What the broker sends keeps it up.
                os.truncate(skipped, seconds)
                expect(link, "c0 00")  # PINGREQ
                link.sendall(bytes.fromhex(step["broker"]))
                expect(link, step["bridge"])
            os.truncate(skipped, 45 + 25)
            assert "it does not answer; trying again" in bridge.process.stderr.readline()
            server.accept()[0].close()


def test_a_backlog_on_a_full_link_does_not_hold_up_another_uart(start_bridge, new_device):
    window, devices = 256 * 1024, [new_device(), new_device()]
    inboxes, arrivals = [queue.Queue(), queue.Queue()], []

    def receive(message):
        uart = far_ends.HEADER.unpack_from(message)[1]
        arrivals.append((uart, len(message)))
        inboxes[uart].put(message)

    with contextlib.ExitStack() as running:
        port, links = running.enter_context(far_ends.listening_hub(receive))
        proxy = running.enter_context(contextlib.closing(Proxy(port, buffer_bytes=16384)))
        start_bridge(
            *(each.path for each in devices), fields={"dial": f"ws://127.0.0.1:{proxy.port}"}
        )
        post, reads = links.get(timeout=PATIENCE_S).send, []
        for uart, inbox in enumerate(inboxes):
            carry = far_ends.over_messages(post, inbox, window, uart)
            hub = running.enter_context(claim_through(carry, uart))
            reads.append((hub, hub.send(Op.READ, offset=0, credit=window)))
            hub.call(Op.STATUS)
        proxy.flowing.clear()
        arrivals.clear()
        for device in devices:
            device.send(bytes(window))
            wait_for(lambda device=device: not select.select([device.slave], [], [], 0)[0])
        proxy.flowing.set()
        for hub, read in reads:
            assert data_of(hub.answer(read)[0]) == bytes(window)
    lead = itertools.accumulate(-size if uart else size for uart, size in arrivals)
    assert max(map(abs, lead)) < window // 2  # The proxy and its sockets hold about 60 kB.


def test_dials_a_hub_through_nginx(start_bridge, device, tmp_path, authority):
    inbox = queue.Queue()
    with far_ends.listening_hub(inbox.put) as (port, links):
        location = f"""location /hub {{ proxy_pass http://127.0.0.1:{port}; proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade; }}"""
        with servers.nginx(tmp_path, location, authority) as proxy:
            fields = {"dial": f"wss://localhost:{proxy.port}/hub", "dial_ca": der(authority.ca)}
            start_bridge(device.path, fields=fields | {"dial_user": "u", "dial_password": "p"})
            links.get(timeout=PATIENCE_S).close()
            link = links.get(timeout=PATIENCE_S)
            names = "Serial-Hub-Bridge", "Serial-Hub-Ticket", "Authorization"
            wanted = ["golden", GOLDEN["websocket"]["ticket"], "Basic dTpw"]
            assert [link.request.headers[name] for name in names] == wanted
            assert link.ping().wait(PATIENCE_S)
            link.send(far_ends.HEADER.pack(far_ends.DATA, 8, 0, 0) + bytes(4097))  # Too long.
            for case in GOLDEN["streams"]:
                for message in case["hub"]:
                    link.send(bytes.fromhex(message))
                while (answer := inbox.get(timeout=PATIENCE_S))[0] == far_ends.DATA:
                    pass  # It raises its limit.
                assert answer == bytes.fromhex(case["bridge"]), case["name"]
            with claim_through(far_ends.over_messages(link.send, inbox)) as hub:
                exchange_and_close(hub, device)


def test_listens_for_websockets(start_bridge, device):
    bridge = start_bridge(device.path, host="ws://127.0.0.1", fault="short_sends")
    url, cookie = "ws://bridge/any", {"Cookie": "x" * 5000}
    options = {"subprotocols": ["serial-hub.v1"], "additional_headers": cookie}
    with (
        connect(url, sock=bridge.plain_socket(), **options) as websocket,
        claim_through(far_ends.over_websocket(websocket)) as hub,
    ):
        exchange_and_close(hub, device)


def test_golden_websocket(start_bridge, device):
    golden = GOLDEN["websocket"]
    bridge = start_bridge(device.path, fields={"listen": "ws"})
    browser = bridge.plain_socket()
    browser.sendall(b"GET / HTTP/1.1\r\nHost: bridge\r\n\r\n")
    expect(browser, b"HTTP/1.1 426".hex())

    client = bridge.plain_socket()
    client.sendall(UPGRADE + bytes.fromhex(golden["ping"]))
    with client.makefile("rb") as reader:
        assert f"Sec-WebSocket-Accept: {golden['accept']}\r\n".encode() in list(
            iter(reader.readline, b"\r\n")
        )
        assert reader.read(4) == bytes.fromhex(golden["pong"])


def udp_to(bridge):
    udp = socket.socket(type=socket.SOCK_DGRAM)
    udp.settimeout(PATIENCE_S)
    udp.connect(bridge.address)
    return udp


def ask(udp, datagram):
    udp.send(datagram)
    return udp.recv(2000)


def opening(udp):
    cookie = ask(udp, KCP["knock"])
    assert (cookie[:10], len(cookie)) == (KCP["knock"][:9] + b"\2", 24)
    return cookie[:9] + b"\3" + cookie[10:]


def test_kcp_opens_only_for_a_cookie_from_the_same_address(start_bridge, device):
    bridge = start_bridge(device.path, host="udp://127.0.0.1")
    with udp_to(bridge) as udp, udp_to(bridge) as other:
        for ignored in (b"", KCP["knock"][:-1], KCP["close"], KCP["accept"], b"x" * 1300):
            udp.send(ignored)
        request = opening(udp)
        assert ask(udp, KCP["push"]) == KCP["close"]
        assert ask(other, request)[9] == 2  # COOKIE
        assert ask(udp, request) == ask(udp, request) == KCP["accept"]
        assert ask(other, KCP["push"]) == KCP["close"]
        assert re.fullmatch(GOLDEN["kcp"]["ack"].replace(" ", ""), ask(udp, KCP["push"]).hex())


@pytest.mark.parametrize(
    ("bound", "called"),
    [("0.0.0.0", "127.0.0.2"), ("[::]", "127.0.0.2"), ("[::]", "::1"), ("127.0.0.2", "127.0.0.2")],
)
def test_kcp_answers_from_the_address_that_was_called(device, tmp_path, bound, called):
    (record := tmp_path / "record").write_bytes(record_with())
    knock = f"""import socket
udp = socket.socket(socket.AF_INET{"6" * (":" in called)}, socket.SOCK_DGRAM)
udp.settimeout({PATIENCE_S})
udp.connect(("{called}", 7000))
udp.send({KCP["knock"]})
assert len(udp.recv(100)) == 24
"""
    with contextlib.closing(Namespace()) as namespace:
        if not namespace.exists:
            pytest.skip("this system does not let users make network namespaces")
        inside = namespace.enter.split()
        command = [*inside, sanitized_bridge(), "--config", record, "--uart", device.path]
        command += ["--listen", f"kcp://{bound}:7000", "--exit-with-stdin"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as bridge:
            assert bridge.stdout.readline().startswith(b"listening")
            subprocess.run([*inside, sys.executable, "-c", knock], check=True)
        assert bridge.returncode == 0


def test_kcp_talks_to_ikcp_through_loss_repeats_and_disorder(start_bridge, device):
    bridge = start_bridge(device.path, host="kcp://127.0.0.1")
    with udp_to(bridge) as udp:
        assert ask(udp, opening(udp)) == KCP["accept"]
        with claim_through(far_ends.over_ikcp(udp, loss=0.1)) as hub:
            exchange_and_close(hub, device)


def test_kcp_does_not_send_a_whole_window_again_on_a_guess(start_bridge, device):
    bridge = start_bridge(device.path, host="kcp://127.0.0.1")
    with udp_to(bridge) as udp:
        assert ask(udp, opening(udp)) == KCP["accept"]
        with claim_through(far_ends.over_ikcp(udp, loss=0)) as hub:
            hub.send(Op.READ, offset=0, credit=100_000)
            hub.call(Op.STATUS)
        device.send(bytes(30_000))
        sendings = collections.Counter()
        while max(sendings.values(), default=0) < 4 or len(sendings) < 10:
            datagram = udp.recv(2000)
            while datagram:
                command, number, size = struct.unpack_from("<4xB7xI4xI", datagram)
                sendings[number] += command == 81  # PUSH
                datagram = datagram[24 + size :]
    assert sum(count > 1 for count in sendings.values()) <= 4


def test_golden_urls(tmp_path):
    def complaint(**fields):
        """Having no UART, it ends before it dials."""
        (record := tmp_path / "record").write_bytes(record_with(**fields))
        command = [sanitized_bridge(), "--config", record, "--uart", tmp_path / "none"]
        return subprocess.run(command, capture_output=True, text=True).stderr

    for url in GOLDEN["urls"]["valid"]:
        assert ("give --ca-file" if re.match("mqtts|wss", url) else "cannot open") in complaint(
            dial=url
        )
    for url in GOLDEN["urls"]["invalid"]:
        assert "record (dial)" in complaint(dial=url), url
    assert "record (dial)" in complaint(dial="mqtt://broker", name="a+b")
    assert "dial_ca is not X.509" in complaint(dial="wss://hub", dial_ca=b"0")
    assert "give --listen" in complaint()
