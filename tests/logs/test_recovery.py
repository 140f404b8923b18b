"""Damaged files, a full or slow disk, a clock that jumps, and sleep."""

import os
import resource
import shutil
import threading
import time

import pytest

from serial_hub.hub import clock
from serial_hub.logs import store, writer
from support.agent import ToolError
from support.waiting import eventually

LONG = 20_000


def numbered(first, last):
    return b"".join(b"line %d\n" % number for number in range(first, last))


def deliver(agent, device, data):
    device.send(data)
    assert agent.read(match=data.splitlines(True)[-1].decode(), wait_ms=LONG)["matched"]


@pytest.fixture
def closed_log(home, agent, device):
    """Entry 1 is the opening, 2 to 11 are lines 0 to 9, and 12 is the closing."""
    source = agent.open(port=device.path)["source"]
    deliver(agent, device, numbered(0, 10))
    agent.close()
    (partition,) = (home.logs / source).glob("*.jsonl")
    return partition


def test_a_damaged_line_is_counted_and_read_as_an_exact_gap(agent, device, closed_log):
    lines = closed_log.read_bytes().splitlines(True)
    lines[4] = b"\x00\xff garbage\n"
    closed_log.write_bytes(b"".join(lines))
    source = agent.open(port=device.path)["source"]

    page = agent.log_query(connection_id=source, dir="rx")
    assert (page["count"], page["retention"]["damaged_lines"]) == (9, 1)
    reread = agent.read(from_offset=0)
    assert reread["gaps"] == [{"offset": 21, "bytes": 7, "reason": "log_damaged"}]
    assert reread["text"].encode() == numbered(0, 3) + numbered(4, 10)


@pytest.mark.parametrize("tail", [b"", b"\x00" * 5000, b"garbage\n"], ids=["torn", "zeros", "line"])
def test_seq_never_repeats_after_the_end_of_a_log_is_damaged(agent, device, closed_log, tail):
    closed_log.write_bytes(closed_log.read_bytes()[:-20] + tail)
    source = agent.open(port=device.path)["source"]
    deliver(agent, device, b"after\n")

    entries = agent.entries(source)
    assert [entry["seq"] for entry in entries] == [*range(1, 12), 13, 14, 15]
    assert entries[11]["reason"] == "unclean_stop"
    assert agent.logged_stream(source) == numbered(0, 10) + b"after\n"


def test_a_damaged_header_is_made_again_from_the_entries(agent, device, closed_log):
    (closed_log.parent / "source.json").write_text("{ not json")
    assert agent.log_query(connection_id=closed_log.parent.name)["count"] == 12
    assert agent.open(port=device.path)["offset"] == len(numbered(0, 10))


def test_logging_goes_on_when_the_cache_folder_is_emptied(home, agent, device):
    source = agent.open(port=device.path)["source"]
    deliver(agent, device, b"before\n")
    agent.entries(source)
    shutil.rmtree(home.logs / source)
    deliver(agent, device, b"after\n")
    assert [(e["seq"], e["line"]) for e in agent.entries(source)] == [(3, "after")]


def test_on_a_full_disk_serial_goes_on_and_the_log_catches_up(own_home, new_agent, device):
    agent = new_agent(log_mem=50)
    source = agent.open(port=device.path)["source"]
    agent.entries(source)
    unlimited = resource.prlimit(own_home.hub_pid(), resource.RLIMIT_FSIZE)
    resource.prlimit(own_home.hub_pid(), resource.RLIMIT_FSIZE, (1000, unlimited[1]))

    deliver(agent, device, numbered(0, 20))
    page = agent.log_query(connection_id=source, order="desc", limit=1)
    assert page["entries"][0]["line"] == "line 19"
    assert "cannot write to" in page["retention"]["error"]
    assert "cannot write to" in agent.status()["log_error"]
    deliver(agent, device, numbered(20, 500))

    resource.prlimit(own_home.hub_pid(), resource.RLIMIT_FSIZE, unlimited)
    eventually(lambda: agent.logged_stream(source) == numbered(0, 500))
    assert "log_error" not in agent.status()


@pytest.mark.parametrize("command", ["send", "send-file"])
def test_a_command_warns_of_entries_that_a_full_disk_refused(own_home, agent, device, command):
    source = agent.open(port=device.path)["source"]
    agent.entries(source)
    _, hard = resource.prlimit(own_home.hub_pid(), resource.RLIMIT_FSIZE)
    resource.prlimit(own_home.hub_pid(), resource.RLIMIT_FSIZE, (100, hard))
    deliver(agent, device, numbered(0, 20))
    agent.entries(source)
    (own_home.project / "hello").write_text("hello")
    assert "only in the hub's memory" in own_home.run(command, source, "hello").stderr


def test_a_port_that_reopens_on_a_full_disk_goes_on_where_it_was(own_home, agent, device, where):
    source = agent.open(**where)["source"]
    agent.entries(source)
    unlimited = resource.prlimit(own_home.hub_pid(), resource.RLIMIT_FSIZE)
    resource.prlimit(own_home.hub_pid(), resource.RLIMIT_FSIZE, (100, unlimited[1]))
    deliver(agent, device, numbered(0, 20))
    assert "only in the hub's memory" in agent.close()["warnings"][0]
    assert agent.open(**where)["offset"] == len(numbered(0, 20))
    deliver(agent, device, numbered(20, 40))
    resource.prlimit(own_home.hub_pid(), resource.RLIMIT_FSIZE, unlimited)
    eventually(lambda: agent.logged_stream(source) == numbered(0, 40))


def test_an_opening_that_the_disk_refused_is_written_later(own_home, agent, device, closed_log):
    unlimited = resource.prlimit(own_home.hub_pid(), resource.RLIMIT_FSIZE)
    resource.prlimit(own_home.hub_pid(), resource.RLIMIT_FSIZE, (100, unlimited[1]))
    agent.open(port=device.path)
    deliver(agent, device, b"lost\n")
    agent.close()
    resource.prlimit(own_home.hub_pid(), resource.RLIMIT_FSIZE, unlimited)

    eventually(lambda: b'"lost"' in closed_log.read_bytes())


def test_a_kill_is_a_gap_in_a_log_that_was_just_cleared(own_home, agent):
    source = agent.open(endpoint="sim://echo")["source"]
    agent.log_clear(connection_id=source)
    waiting = agent.start("read", wait_ms=LONG)
    own_home.kill_hub()
    with pytest.raises(ToolError):
        waiting.result()
    agent.open(endpoint="sim://echo")
    assert agent.entries(source)[0].get("reason") == "unclean_stop"


def test_what_a_hung_disk_cannot_take_is_an_exact_gap(call, device, monkeypatch):
    disk_works, real_fsync = threading.Event(), os.fsync
    monkeypatch.setattr(writer, "MAX_QUEUED_BYTES", 20_000)
    monkeypatch.setattr(store, "SETTLE_LIMIT_S", 0.2)
    source = call("open", port=device.path)["source"]
    monkeypatch.setattr(
        os, "fsync", lambda descriptor: disk_works.wait() and real_fsync(descriptor)
    )
    call("log_query", connection_id=source)

    sent = [b"%0999d\n" % number for number in range(100)]
    for line in sent:
        device.send(line)
        assert call("read", match="\n", wait_ms=LONG)["text"].encode() == line
    disk_works.set()
    call("close")

    entries = call("log_query", connection_id=source, max_bytes=2**20)["entries"]
    (gap,) = (entry for entry in entries if entry.get("event") == "gap")
    kept = "".join(f"{entry['line']}\n" for entry in entries if entry["dir"] == "rx").encode()
    whole = b"".join(sent)
    assert gap["reason"] == "log_overrun"
    assert kept == whole[: gap["offset"]] + whole[gap["offset"] + gap["missing"] :]


def test_a_clock_that_is_set_back_is_noted_and_breaks_no_query(call, device, monkeypatch):
    source = call("open", port=device.path)["source"]
    device.send(b"before\n")
    call("read", match="\n", wait_ms=LONG)
    real_ns = time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: real_ns() - 3600 * 10**9)
    monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)
    device.send(b"after\n")
    call("read", match="\n", wait_ms=LONG)

    def lines(**filters):
        return [e["line"] for e in call("log_query", connection_id=source, **filters)["entries"]]

    assert lines()[1:] == ["before", "this computer's clock jumped by -3600 s", "after"]
    assert lines(time_to=real_ns() // 10**6 - 1_800_000, dir="rx") == ["after"]


def test_after_sleep_a_local_port_has_a_gap_and_a_bridge_has_none(call, device, where, monkeypatch):
    source = call("open", **where)["source"]
    monkeypatch.setattr(clock, "_seconds_awake", lambda: time.monotonic() - 28_800)
    device.send(b"morning\n")
    result = call("read", match="\n", wait_ms=LONG)

    assert result["text"] == "morning\n"
    expected = [{"offset": 0, "reason": "host_asleep"}] if "port" in where else None
    assert result.get("gaps") == expected
    assert call("log_query", connection_id=source, contains="slept for 28800 s")["count"] == 1
