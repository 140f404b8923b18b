"""What reaches the log and how it is found, on a local pty and through the bridge."""

import json
from pathlib import Path

import pytest

from support.agent import ToolError
from support.waiting import eventually

LONG = 20_000


def lines(result):
    return [entry["line"] for entry in result["entries"]]


def deliver(agent, device, data):
    before = agent.status()["bytes_in"]
    device.send(data)
    agent.await_status(bytes_in=before + len(data))


def test_an_exchange_is_logged_in_order_in_files_that_any_tool_reads(home, agent, device, where):
    source = agent.open(**where, label="tester")["source"]
    device.answer(lambda line: b"one\r\ntwo\n")
    agent.transact(data="go\n", match="two\n")
    agent.annotate(text="looks right")
    agent.close()

    (partition,) = (home.logs / source).glob("*.jsonl")
    entries = [json.loads(line) for line in partition.read_text().splitlines()]
    assert [(e["seq"], e["dir"], e["offset"], e.get("by")) for e in entries] == [
        (1, "event", 0, "tester"),
        (2, "tx", 0, "tester"),
        (3, "rx", 0, None),
        (4, "rx", 5, None),
        (5, "event", 9, "tester"),
        (6, "event", 9, None),
    ]
    assert entries[2] | {"ts": 0} == {
        "seq": 3, "ts": 0, "conn": source, "dir": "rx", "offset": 0,
        "line": "one", "hex": "6f6e650d0a", "bytes": 5,
    }  # fmt: skip
    assert entries[4]["line"] == "looks right"
    assert device.received == b"go\n"
    assert (partition.stat().st_mode | partition.parent.stat().st_mode) & 0o077 == 0


def test_filters_order_and_context(agent, device, source):
    deliver(agent, device, b"".join(b"reading %d\n" % number for number in range(30)))

    def query(**filters):
        return lines(agent.log_query(connection_id=source, **filters))

    assert query(contains="ing 17") == ["reading 17"]
    assert query(regex=r" 2[89]$", order="DESC") == ["reading 29", "reading 28"]
    assert query(seq_from=3, seq_to=4) == ["reading 1", "reading 2"]
    assert query(contains="ing 17", context=1) == ["reading 16", "reading 17", "reading 18"]
    assert query(dir="rx", time_from="10m", limit=1) == ["reading 0"]
    assert query(time_to="2001-02-03T04:05:06Z") == []
    assert query(time_from=4102444800000) == []


@pytest.mark.parametrize("since", ["1970-01-02", "1969-12-31", "9999w"])
def test_a_range_may_start_around_1970(agent, device, source, since):
    deliver(agent, device, b"first\nsecond\n")
    asked = {"connection_id": source, "time_from": since}
    assert lines(agent.log_query(**asked, dir="rx")) == ["first", "second"]
    cursor = agent.log_query(**asked, group=True, limit=1)["next_cursor"]
    assert agent.log_query(**asked, group=True, cursor=cursor)["groups"]
    assert agent.incidents(**asked)["boots"] == 0


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_pages_are_small_and_cover_everything_once(agent, device, source, order):
    deliver(agent, device, b"".join(b"entry %d\n" % n for n in range(400)) + b"\x00" * 4095 + b"\n")
    seqs, cursor = [], None
    while True:
        call = agent.start("log_query", connection_id=source, order=order, cursor=cursor)
        page = call.result()
        assert len(call.text.encode()) < 10 * 1024
        seqs += [entry["seq"] for entry in page["entries"]]
        if not page["truncated"]:
            break
        cursor = page["next_cursor"]
    assert seqs == sorted(range(1, 403), reverse=order == "desc")


def test_an_unfinished_line_is_logged_and_text_that_the_cut_divides_is_found(
    home, agent, device, source
):
    deliver(agent, device, b"kernel pa")
    eventually(
        lambda: any("kernel pa" in p.read_text() for p in home.logs.glob(f"{source}/*.jsonl"))
    )
    agent.write(data="x")
    deliver(agent, device, b"nic!\n")
    for search in ({"contains": "kernel panic"}, {"regex": "pan+ic"}):
        assert lines(agent.log_query(connection_id=source, **search)) == ["kernel panic!"]


def test_seq_and_offset_carry_on_across_clearing_and_reopening(agent, device, where, source):
    deliver(agent, device, b"first\n")
    assert agent.log_clear(connection_id=source)["cleared"] == 2
    assert agent.entries(source) == []
    agent.close()
    agent.log_clear(connection_id=source)
    agent.open(**where)
    deliver(agent, device, b"second\n")

    assert [(e["seq"], e["offset"]) for e in agent.entries(source)] == [(4, 6), (5, 6)]
    assert agent.read(from_offset=0)["gaps"] == [{"offset": 0, "bytes": 6, "reason": "log_evicted"}]


def test_a_page_says_how_much_went_before_it_was_asked_for(agent, device):
    source = agent.open(port=device.path)["source"]
    deliver(agent, device, b"1\n2\n3\n")
    query = {"connection_id": source, "limit": 2}
    query["cursor"] = agent.log_query(**query)["next_cursor"]
    assert "warnings" not in agent.log_query(**query)
    agent.log_clear(connection_id=source)
    deliver(agent, device, b"4\n")
    assert agent.log_query(**query)["warnings"][0].startswith(f"{source}: 2 entries before")


def test_stats_give_size_and_time(agent, device, source):
    deliver(agent, device, b"12345\n")
    (stats,) = agent.log_stats(connection_id=source)["sources"]
    assert (stats["entries"], stats["stream_bytes"], stats["evicted_lines"]) == (2, 6, 0)
    assert stats["disk_bytes"] == sum(p.stat().st_size for p in Path(stats["dir"]).glob("*.jsonl"))
    assert stats["retained_ms"] >= 0


def test_a_secret_and_its_echo_reach_only_the_device_and_the_sender(
    home, agent, new_agent, device, where, source
):
    other = new_agent()
    other.open(**where)
    agent.write(data="hunter2", newline="cr", secret=True)
    deliver(agent, device, b"> hun")
    assert other.read()["text"] == "> "
    deliver(agent, device, b"ter2\r\nwelcome\n")

    assert device.received == b"hunter2\r"
    assert agent.read()["text"] == "> hunter2\r\nwelcome\n"
    assert other.read()["text"] == "*******\r\nwelcome\n"
    assert agent.logged_stream(source) == b"> *******\r\nwelcome\n"
    redacted = [entry for entry in agent.entries(source) if entry.get("redacted")]
    assert (redacted[0]["dir"], redacted[0]["hex"]) == ("tx", b"*******\r".hex())
    assert "welcome" not in [entry["line"] for entry in redacted]
    stored = "".join(path.read_text() for path in (home.logs / source).iterdir())
    assert "hunter2" not in stored
    assert b"hun".hex() not in stored


def test_bytes_that_only_start_like_a_secret_are_logged_exactly(agent, device, source):
    agent.write(data="password", secret=True)
    deliver(agent, device, b"pass")
    eventually(lambda: agent.logged_stream(source) == b"pass")


def test_a_dump_has_the_exact_bytes_and_is_never_overwritten(home, agent, device, source):
    data = bytes(range(256)) * 1000 + b"THE END"
    dumping = agent.start("dump_to_file", match="THE END", budget_ms=LONG)
    device.send(data)
    dump = dumping.result()

    path = Path(dump["path"])
    assert (path.read_bytes(), dump["bytes"], dump["matched"]) == (data, len(data), True)
    assert dump["preview"].endswith("THE END")
    assert path.parent.parent == home.logs.parent / "dumps"
    with pytest.raises(ToolError, match="never overwritten"):
        agent.dump_to_file(path=str(path))
    assert path.read_bytes() == data


def test_an_echo_that_comes_as_the_port_closes_is_still_hidden(agent, device, where, source):
    agent.write(data="hunter2", secret=True)
    closing = agent.start("close")
    eventually(lambda: not any(each["yours"] for each in agent.get_status()["connections"]))
    device.send(b"hunter2\n")
    closing.result()
    agent.open(**where)
    eventually(lambda: agent.logged_stream(source) == b"*******\n")
