"""The hub's KCP and the bridge's, each sending all it can over a simulated link."""

import contextlib
import random
from collections import Counter, deque

import pytest

from serial_hub.bridge.carrier.kcp_codec import Conversation
from support.firmware import Program

TICK_MS, ROUND_TRIP_MS, SECONDS = 10, 100, 20


class Hub:
    def __init__(self):
        self._conversation = Conversation(7)
        self.receive = self._conversation.receive

    def flush(self, now):
        return self._conversation.flush(bytearray(64 * 1024), now)


class Bridge(Program):
    def receive(self, datagram, now):
        self.ask("receive", now, datagram)

    def flush(self, now):
        return [bytes.fromhex(datagram) for _, datagram in self.ask("flush", now)]


class Reno:
    """TCP's window, and nothing else of it. A packet is the time at which it left."""

    def __init__(self):
        self._window, self._in_flight, self._halved_at = 2, 0, -1

    def flush(self, now):
        count = max(int(self._window) - self._in_flight, 0)
        self._in_flight += count
        return [now] * count

    def learn(self, sent_at, has_arrived, now):
        self._in_flight -= 1
        if has_arrived:
            self._window += 1 / self._window
        elif sent_at > self._halved_at:
            self._window, self._halved_at = max(self._window / 2, 2), now


@pytest.fixture(params=["hub", "bridge"])
def sender(request, cleanup):
    if request.param == "hub":
        return Hub()
    return cleanup.enter_context(contextlib.closing(Bridge("kcp_probe")))


def run(sender, *, packets_per_tick, queue_limit, loss=0, rival=None):
    chance, receiver, tally = random.Random(1), Conversation(7), Counter()
    queue, on_the_way = deque(), []
    for now in range(0, SECONDS * 1000, TICK_MS):
        for _, who, packet, has_arrived in [each for each in on_the_way if each[0] == now]:
            if who is rival:
                rival.learn(packet, has_arrived, now)
                tally["rival's packets"] += has_arrived
            elif has_arrived and chance.random() >= loss:
                tally["bytes"] += len(receiver.receive(packet, now))
                for answer in receiver.flush(bytearray(), now):
                    if chance.random() >= loss:
                        sender.receive(answer, now)
        on_the_way = [each for each in on_the_way if each[0] > now]
        offered = [(who, packet) for who in (sender, rival) if who for packet in who.flush(now)]
        for who, packet in sorted(offered, key=lambda _: chance.random()):
            tally["offered"] += 1
            if len(queue) < queue_limit:
                queue.append((who, packet))
            else:
                tally["dropped"] += 1
                on_the_way.append((now + ROUND_TRIP_MS, who, packet, False))
        for _ in range(min(packets_per_tick, len(queue))):
            on_the_way.append((now + ROUND_TRIP_MS, *queue.popleft(), True))
    return tally


def test_it_shares_a_full_link_with_tcp(sender):
    """The link takes 1 Mbit/s."""
    tally = run(sender, packets_per_tick=1, queue_limit=10, rival=Reno())
    capacity = SECONDS * 1000 // TICK_MS
    assert tally["dropped"] < 0.1 * tally["offered"]
    assert tally["rival's packets"] > 0.15 * capacity
    assert tally["bytes"] > 0.4 * capacity * 1200


def test_it_keeps_going_on_an_empty_link_that_loses_one_packet_in_twenty(sender):
    """TCP would carry about 65 kB/s."""
    tally = run(sender, packets_per_tick=20, queue_limit=100, loss=0.05)
    assert tally["bytes"] > 180_000 * SECONDS
