"""Endpoints, stream messages, MQTT's packets and KCP, with no network."""

import asyncio
import heapq
import itertools
import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from siokcp._kcp import KCPConnection

from serial_hub.bridge.carrier import kcp, kcp_codec, listener, mqtt_codec, mux
from serial_hub.bridge.carrier.mux import Kind, StreamMessage
from serial_hub.bridge.config_record import BadRecordError, BridgeConfig
from serial_hub.bridge.endpoint import Endpoint
from serial_hub.bridge.pairing import checked_name
from serial_hub.errors import Invalid
from support.firmware import ROOT


@pytest.mark.parametrize(
    ("typed", "spelt", "name", "uart"),
    [
        ("MQTT://Broker/Desk/uart1", "mqtt://broker:1883/desk/1", "desk", 1),
        ("mqtts://[::1]/7/", "mqtts://[::1]:8883/7", "7", 0),
        ("udp://desk.local/1", "kcp://desk.local:7000/1", "desk", 1),
        ("ws://10.0.0.1/", "ws://10.0.0.1:7000", None, 0),
        ("wss://10.0.0.1/Lab/desk/", "wss://10.0.0.1:443/Lab/desk/", None, 0),
        ("wss://10.0.0.1/lab/uart1", "wss://10.0.0.1:443/lab/1", None, 1),
        ("ws://10.0.0.1/rack/7/0", "ws://10.0.0.1:7000/rack/7/0", None, 0),
    ],
)
def test_an_endpoint_has_one_spelling(typed, spelt, name, uart):
    endpoint = Endpoint.parse(typed)
    assert (str(endpoint), endpoint.name, endpoint.uart) == (spelt, name, uart)
    assert Endpoint.parse(spelt) == endpoint


@pytest.mark.parametrize("typed", ["mqtt://b", "mqtt://b/+", "mqtt://b/a/b", "kcp://h/x", "ws://"])
def test_a_bad_endpoint_is_refused_with_its_carriers_form(typed):
    with pytest.raises(Invalid, match=f"write {typed.partition(':')[0]}://"):
        Endpoint.parse(typed)


@pytest.mark.parametrize("parse", [Endpoint.parse, Endpoint.parse_server])
def test_a_password_in_an_endpoint_is_refused_and_not_repeated(parse):
    with pytest.raises(Invalid, match="bridge login") as refusal:
        parse("mqtt://hub:s3/cr#et@broker/desk")
    assert "s3" not in str(refusal.value)


def test_a_password_is_not_repeated_where_a_url_is_given_for_a_name():
    with pytest.raises(Invalid, match="'mqtt://broker/desk' cannot name a bridge"):
        checked_name("mqtt://hub:secret@broker/desk")


def test_the_golden_examples():
    golden = json.loads((ROOT / "protocol/golden/carriers.json").read_text())
    assert listener.ticket(bytes(range(32))) == golden["websocket"]["ticket"]
    for case in golden["streams"]:
        answer = bytes.fromhex(case["bridge"])
        assert StreamMessage.decode(answer).encode() == answer
    assert kcp.control(7, kcp.Kind.KNOCK) == bytes.fromhex(golden["kcp"]["knock"])
    push = bytes.fromhex(golden["kcp"]["push"])
    assert kcp_codec.Conversation(7).flush(bytearray(b"\x16"), 1000) == [push]
    for url in golden["urls"]["valid"]:
        BridgeConfig("golden", bytes(32), b"c", b"k", dial=url)
    for url in golden["urls"]["invalid"]:
        with pytest.raises(BadRecordError, match="dial"):
            BridgeConfig("golden", bytes(32), b"c", b"k", dial=url)


class Collector(asyncio.Protocol):
    received = b""

    def data_received(self, data):
        self.received += data


@given(st.lists(st.integers(0, 5), max_size=20))
def test_whatever_a_broker_does_to_messages_the_bytes_are_right_or_the_stream_ends(order):
    async def deliver():
        streams = mux.Mux(lambda _: None)
        stream = streams.open()
        stream.set_protocol(reader := Collector())
        for n in order:
            streams.receive(StreamMessage(Kind.DATA, stream.number, 2 * n, 0, b"%d," % n).encode())
        return reader.received, stream.is_closing()

    firsts = list(dict.fromkeys(order))
    in_order = list(itertools.takewhile(lambda n: n == firsts.index(n), firsts))
    assert asyncio.run(deliver()) == (b"".join(b"%d," % n for n in in_order), in_order != firsts)


@given(st.lists(st.integers(1, 300), max_size=8), st.integers(100, 80_000))
def test_mqtt_packets_are_found_however_they_are_cut_and_a_huge_one_is_dropped(firsts, others):
    sizes = [0, 124, 125, 16_380, 16_381, 70_000, 1]  # Where the length gains a byte.
    retained, suback = bytes.fromhex("31 05 0001 72 6869"), bytes.fromhex("90 03 0001 00")
    wire = b"".join(mqtt_codec.publish(b"t", bytes(size)) for size in sizes) + retained + suback
    found = []
    splitter = mqtt_codec.Splitter(lambda *message: found.append(message), found.append)
    cuts = [0, *itertools.accumulate(firsts)]
    for start, end in itertools.pairwise([*cuts, *range(cuts[-1], len(wire), others), len(wire)]):
        splitter.feed(wire[start:end])
    kept = [(b"t", bytes(size), False) for size in sizes if size != 70_000]
    assert found == [*kept, (b"r", b"hi", True), suback]


@pytest.mark.parametrize("packet", ["30 ffffffff", "30 00", "30 03 0002 74"])
def test_a_malformed_mqtt_packet_is_refused(packet):
    with pytest.raises(mqtt_codec.BadPacketError):
        mqtt_codec.Splitter(print, print).feed(bytes.fromhex(packet))


@pytest.mark.parametrize(("loss", "start_ms"), [(0, 0), (0.3, 2**32 - 500)])
def test_kcp_talks_to_ikcp_through_loss_repeats_disorder_and_a_shut_window(loss, start_ms):
    chance, wire, numbers, now = random.Random(1), [], itertools.count(), start_ms
    up, down = chance.randbytes(200_000), chance.randbytes(200_000)

    def send(way, datagram):
        assert len(datagram) <= kcp_codec.MAX_DATAGRAM_BYTES
        for _ in range(0 if chance.random() < loss else 1 + (chance.random() < loss)):
            heapq.heappush(wire, (now + chance.randrange(5, 40), next(numbers), way, datagram))
        return 0

    ours, unsent = kcp_codec.Conversation(7), bytearray(up)
    theirs = KCPConnection(7, lambda datagram: send("down", datagram), lambda _: None)
    theirs.setmtu(1200)
    theirs.nodelay(1, 10, 2, 1)
    for start in range(0, len(down), 1000):
        theirs.send(down[start : start + 1000])
    came_up = came_down = b""
    while (came_up, came_down) != (up, down):
        now += 5
        assert now < start_ms + 60_000
        theirs.update(now & 0xFFFF_FFFF)
        while wire and wire[0][0] <= now:
            *_, way, datagram = heapq.heappop(wire)
            if way == "up":
                theirs.receive_data(datagram)
            else:
                came_down += ours.receive(datagram, now)
        while now > start_ms + 3000 and theirs.peeksize() > 0:  # Until then, its window fills.
            came_up += theirs.next_event()
        for datagram in ours.flush(unsent, now):
            send("up", datagram)


def test_kcp_does_not_fill_a_slow_link_with_copies():
    """The link loses nothing, and takes 40 ms for a full datagram."""
    sender, receiver = kcp_codec.Conversation(7), kcp_codec.Conversation(7)
    unsent, queued, received, carried = bytearray(200_000), [], 0, 0
    for now in range(0, 60_000, 40):
        queued += sender.flush(unsent, now)
        if queued:
            carried += len(queued[0])
            received += len(receiver.receive(queued.pop(0), now))
        for datagram in receiver.flush(bytearray(), now):
            sender.receive(datagram, now)
    assert received == 200_000
    assert carried < 1.1 * received


@given(st.lists(st.tuples(st.integers(80, 85), st.binary(max_size=40))))
def test_no_datagram_breaks_kcp(segments):
    conversation = kcp_codec.Conversation(7)
    conversation.flush(bytearray(5000), 0)
    for command, rest in segments:
        assert len(conversation.receive(b"\7\0\0\0%c%s" % (command, rest), 1)) <= len(rest)
        conversation.flush(bytearray(), 2)
