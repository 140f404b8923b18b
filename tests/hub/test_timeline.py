"""A follower sees one timeline, whether its records are in memory or in the log."""

import asyncio
import base64
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from serial_hub.hub import timeline
from serial_hub.hub.connection import Client
from serial_hub.hub.hub import Hub, OpenRequest
from serial_hub.logs.records import Event, Position, Received, Sent
from serial_hub.settings import Settings
from support.waiting import eventually


def follow_to_end(client, **position):
    items = []
    while (found := client.follow(**position, wait_ms=0, max_bytes=20_000))["items"]:
        items += found["items"]
        position = {name: found[name] for name in ("offset", "mark")}
    return items, position


def test_a_follower_resumes_from_before_a_replug_and_thousands_of_writes(home, device):
    with home.attach("terminal") as terminal, home.attach("writer") as writer:
        terminal.open(port=device.path)
        writer.open(port=device.path)
        before = terminal.follow(wait_ms=0)
        device.unplug()
        eventually(lambda: writer.status()["state"] == "reconnecting")
        device.plug()
        eventually(lambda: writer.status()["state"] == "open")
        for number in range(4200):
            writer.write(data=f"{number}\n")

        items, _ = follow_to_end(terminal, offset=before["offset"], mark=before["mark"])

    events = sorted(item["event"] for item in items if item["dir"] == "event")
    assert events == ["disconnected", "gap", "reconnected"]
    written = [base64.b64decode(item["base64"]) for item in items if item["dir"] == "tx"]
    assert written == [b"%d\n" % number for number in range(4200)]


def test_a_position_outlasts_the_hub(own_home, device):
    with own_home.attach("terminal") as terminal:
        offset = terminal.open(port=device.path)["offset"]
        terminal.annotate(text="seen")
        _, position = follow_to_end(terminal, offset=offset)
        terminal.annotate(text="missed")
    own_home.run("stop")
    with own_home.attach("terminal") as terminal:
        terminal.open(port=device.path)
        items, _ = follow_to_end(terminal, **position)
    assert [item["event"] for item in items] == ["note", "closed", "opened"]
    assert items[0]["line"] == "missed"


@pytest.mark.parametrize("last_seen", ["event", "bytes"])
@pytest.mark.parametrize("is_log_empty", [False, True])
def test_a_follower_is_told_of_writes_that_neither_memory_nor_the_log_has(
    home, device, last_seen, is_log_empty
):
    with home.attach("terminal") as terminal:
        opened = terminal.open(port=device.path)
        if last_seen == "bytes":
            device.send(b"ready\n")
            terminal.read(match="\n")
        _, position = follow_to_end(terminal, offset=opened["offset"])
        terminal.write(data="cleared\n")
        terminal.log_clear(connection_id=opened["source"])
        terminal.close()
        terminal.open(port=device.path)
        if is_log_empty:
            terminal.log_clear(connection_id=opened["source"])
        (gap, *rest), _ = follow_to_end(terminal, **position)
    assert (gap["event"], gap["reason"]) == ("gap", "log_evicted")
    assert [item["event"] for item in rest] == ["closed"] * (not is_log_empty) + ["opened"]


def test_a_whole_log_has_no_gap_at_its_start(home, where):
    with home.attach("terminal") as terminal:
        terminal.open(**where)
        terminal.close()
        terminal.open(**where)
        items, _ = follow_to_end(terminal, offset=0, mark=0)
    assert [item["event"] for item in items] == ["opened", "closed", "opened"]


def flattened(records):
    """Split into single bytes, since memory and the log divide them differently."""
    flat = []
    for record in records:
        if isinstance(record, Received):
            flat += enumerate(record.data, record.offset)
        elif isinstance(record, Sent):
            flat.append((record.offset, "tx", record.data))
        else:
            flat.append((record.offset, record.kind, record.missing))
    return flat


lines = st.binary(max_size=9).map(lambda data: data + b"\n")
happenings = st.lists(lines | st.sampled_from(["write", "note", "read", None, 3]), max_size=40)


@settings(max_examples=25)
@given(happenings, st.integers(1, 40), st.integers(1, 200))
def test_a_reader_resumed_anywhere_gets_every_record_once_and_in_order(
    tmp_path_factory, happenings, capacity, step
):
    chosen = Settings.from_env({"SERIAL_HUB_MCP_LOGS_DIR": "logs"}, tmp_path_factory.mktemp("t"))

    async def run():
        hub = Hub(chosen)
        connection = await hub.open(Client("test", chosen), OpenRequest("sim://loopback"))
        recording, position, truth, seen = connection.port.recording, connection.cursor, [], []
        recording.timeline.capacity, ts = capacity, position.mark // 1000
        for each in [*happenings, "read"]:
            at = recording.end
            if isinstance(each, bytes):
                truth.append(Received(at, each, ts))
                recording.received(each, ts)
            elif each == "write":
                truth.append(Sent(at, b"w", ts, "test"))
                recording.sent(Sent(at, b"w", ts, "test"), None)
            elif each == "note":
                truth.append(Event(at, "note", "", ts - 5))
                recording.event("note", "", ts - 5)
            elif each != "read":
                truth.append(Event(at, "gap", "", ts, missing=each))
                recording.missing(each, "overrun", ts)
            while each == "read":
                reader = connection.reader(Position(*position), uses_log=True)
                if not (records := await reader.read(step)):
                    break
                seen, position = [*seen, *records], reader.position
        await hub.shut_down()
        assert flattened(seen) == flattened(truth)

    # With so few marks in memory, the gaps' index would drop bytes too, which the log then has.
    with mock.patch.object(timeline, "MAX_MARKS", 3):
        asyncio.run(run())
