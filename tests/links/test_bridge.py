"""Ports behind the compiled bridge: pairing, resuming, and writes that are never repeated."""

import asyncio
import contextlib
import json
import termios
import time

import pytest

from serial_hub.errors import Disconnected
from serial_hub.links.bridge.link import BridgeLink
from support.agent import ToolError
from support.device import end_exclusive_mode
from support.home import Home
from support.network import Proxy
from support.waiting import eventually

LONG = 20_000


@pytest.fixture
def bridge(own_home, device, cleanup):
    return cleanup.enter_context(
        own_home.bridge("bench", device, options=["--ring-bytes", "65536"])
    )


@pytest.fixture
def link(bridge, cleanup):
    return cleanup.enter_context(contextlib.closing(Proxy(bridge.endpoint.port)))


@pytest.fixture
def source(link, agent):
    return agent.open(transport="remote", endpoint=link.endpoint)["source"]


def cut(agent, link):
    link.cut()
    agent.await_status(state="reconnecting")


def held_by_bridge(agent, source):
    return agent.log_stats(connection_id=source)["sources"][0]["bridge"]


def test_each_uart_is_a_source_of_its_own(own_home, agent, new_device, cleanup):
    devices = new_device(), new_device()
    bridge = cleanup.enter_context(own_home.bridge("rack", *devices))
    for number, device in enumerate(devices):
        opened = agent.open(endpoint=f"{bridge.endpoint}/{number}")
        agent.write(connection_id=opened["connection_id"], data=f"to {number}")
        device.expect(b"to %d" % number)
        assert opened["source"] == f"rack-uart{number}"
        assert opened["bridge"]["round_trip_ms"] > 0
    with pytest.raises(ToolError, match=r"bridge rack: .*UART"):
        agent.open(endpoint=f"{bridge.endpoint}/2")
    (listed,) = agent.list_ports()["bridges"]
    assert (listed["last_address"], listed["open_by"]) == (
        str(bridge.endpoint),
        ["ada (agent)"] * 2,
    )
    for name in ("rack/1", "rack-uart1", f"{listed['endpoint']}/1"):
        assert agent.open(port=name)["source"] == "rack-uart1"


def test_a_wait_rides_out_a_cut_link_and_no_byte_is_lost(agent, device, link, source):
    waiting = agent.start("receive", match="after", budget_ms=LONG)
    device.send(b"before ")
    cut(agent, link)
    device.send(b"during ")
    link.mend()
    device.send(b"after")
    result = waiting.result()
    assert (result["text"], result.get("gaps")) == ("before during after", None)
    assert agent.logged_stream(source) == b"before during after"


def test_what_the_bridge_overwrote_is_an_exact_gap(agent, device, link, source):
    cut(agent, link)
    sent = b"".join(b"%09d\n" % number for number in range(20_000)) + b"END"
    device.send(sent)
    link.mend()
    result = agent.receive(match="END", max_bytes=2**20, budget_ms=LONG)

    expected = bytearray(sent)
    for gap in reversed(result["gaps"]):
        assert gap["reason"] == "bridge_overwritten"
        del expected[gap["offset"] : gap["offset"] + gap["bytes"]]
    assert (result["text"].encode(), result["end_offset"]) == (expected, len(sent))


def test_a_write_waits_through_a_reconnect(agent, device, link, source):
    cut(agent, link)
    device.answer(lambda line: b"pong")
    pending = agent.start("transact", data="ping\n", timeout_ms=LONG)
    agent.await_status(lease="ada (agent) for transact")
    link.mend()
    assert (pending.result()["text"], device.received) == ("pong", b"ping\n")


def test_a_write_whose_confirmation_was_lost_is_not_repeated(agent, device, link, source):
    device.answer(lambda line: b"done")
    link.dropping_down = True
    pending = agent.start("transact", data="fire\n", match="done", timeout_ms=LONG)
    device.expect(b"fire\n")
    link.cut()
    link.mend()
    assert pending.result()["text"] == "done"
    agent.write(data=".")
    device.expect(b".")
    assert device.received == b"fire\n."
    assert len(agent.entries(source, dir="tx", contains="fire")) == 1


def test_a_write_that_timed_out_never_arrives_later(agent, device, link, source):
    link.dropping_up = True
    with pytest.raises(ToolError, match="unknown whether"):
        agent.write(data="lost", timeout_ms=100)
    cut(agent, link)
    with pytest.raises(ToolError, match=r"timed out.*\(0 of 4 bytes"):
        agent.write(data="late", timeout_ms=100)
    link.mend()
    agent.write(data="next")
    device.expect(b"next")
    assert device.received == b"next"


def test_a_restarted_bridge_gets_its_settings_back_and_no_write_again(own_home, agent, device):
    with own_home.bridge("bench", device) as first:
        link = Proxy(first.endpoint.port)
        agent.open(endpoint=link.endpoint, baud_rate=9600)
        link.dropping_down = True
        pending = agent.start("write", data="once", timeout_ms=LONG)
        device.expect(b"once")
    with own_home.bridge("bench", device) as second, contextlib.closing(link):
        link.far_port = second.endpoint.port
        link.mend()
        with pytest.raises(ToolError, match=r"restarted.*unknown whether the 4 bytes"):
            pending.result()
        agent.write(data="!")
        device.send(b"hello")
        result = agent.read(match="hello", wait_ms=LONG)
        assert result["gaps"] == [{"offset": 0, "reason": "bridge_restarted"}]
        device.expect(b"!")
        assert (device.received, device.speed()) == (b"once!", termios.B9600)


def test_what_came_while_the_port_was_closed_is_filed_once_with_its_time(
    agent, device, link, source
):
    device.send(b"first\n")
    agent.await_status(bytes_in=6)
    agent.close()
    device.send(b"crash\n")
    eventually(lambda: held_by_bridge(agent, source)["unconfirmed"] == 6)

    opened = agent.open(endpoint=link.endpoint)
    device.send(b"live\n")
    assert (opened["backlog"]["start_offset"], opened["backlog"]["end_offset"]) == (6, 12)
    assert agent.read(match="\n", wait_ms=LONG)["text"] == "live\n"
    assert agent.read(from_offset=0)["text"] == "first\ncrash\nlive\n"
    entries = agent.entries(source)
    assert [e["line"][:6] for e in entries[2:]] == ["closed", "crash", "opened", "live"]
    assert entries[3]["ts"] <= entries[4]["ts"]


def test_a_killed_hub_resumes_from_its_own_log(own_home, agent, device, link, source):
    sent = b"".join(b"line %d\n" % number for number in range(2000))
    device.send(sent[:9000])
    agent.await_status(bytes_in=9000)
    own_home.kill_hub()
    device.send(sent[9000:])
    eventually(lambda: agent.request("ping").get("result") == {})
    agent.open(endpoint=link.endpoint)
    eventually(lambda: agent.logged_stream(source) == sent)
    assert agent.entries(source, contains="missing") == []


def test_the_hub_confirms_what_it_has_stored_and_clears_the_bridges_copy(agent, device, source):
    device.send(b"stored\n")
    agent.await_status(bytes_in=7)
    eventually(lambda: held_by_bridge(agent, source)["unconfirmed"] == 0)
    assert agent.log_clear(connection_id=source)["bridge_bytes"] == 7
    assert held_by_bridge(agent, source)["ring_used"] == 0


def test_an_unknown_bridge_is_refused_and_a_second_hub_is_told_who_holds_it(
    own_home, bridge, source, tmp_path
):
    with contextlib.closing(Home(tmp_path / "stranger")) as other_home:
        stranger = other_home.agent()
        with pytest.raises(ToolError, match="not paired with this computer"):
            stranger.open(endpoint=str(bridge.endpoint))

        pairing = json.loads((own_home.state / "pairings/bench.json").read_text())
        copy = other_home.state / "pairings/bench.json"
        copy.parent.mkdir()
        copy.write_text(json.dumps(pairing | {"token": "00" * 32}))
        with pytest.raises(ToolError, match="does not accept this computer's token"):
            stranger.open(endpoint=str(bridge.endpoint))

        copy.write_text(json.dumps(pairing))
        with pytest.raises(ToolError, match=r"the hub on .* is using this UART"):
            stranger.open(endpoint=str(bridge.endpoint))


def test_a_bridge_is_one_port_whatever_its_address(agent, bridge, source):
    assert agent.open(endpoint=str(bridge.endpoint))["shared_with"] == ["ada (agent)"]


def test_a_bridge_that_is_not_there_is_named(agent, link):
    link.close()
    with pytest.raises(ToolError, match=f"cannot reach a bridge at {link.endpoint}"):
        agent.open(endpoint=link.endpoint)


def test_a_backlog_that_a_close_cuts_short_is_fetched_by_the_next_open(
    own_home, agent, device, cleanup
):
    bridge = cleanup.enter_context(own_home.bridge("bench", device))
    link = cleanup.enter_context(contextlib.closing(Proxy(bridge.endpoint.port)))
    backlog = b"".join(b"%099d\n" % number for number in range(10_000))
    device.send(backlog)
    link.cut_after["down"] = 200_000
    source = agent.open(endpoint=link.endpoint)["source"]
    link.refusing = True
    agent.annotate(text="kept")
    agent.await_status(state="reconnecting")
    agent.close()

    link.mend()
    agent.open(endpoint=link.endpoint)
    device.send(b"PANIC\n")
    agent.read(match="PANIC\n", wait_ms=LONG)
    eventually(lambda: agent.logged_stream(source) == backlog + b"PANIC\n")
    events = [entry["event"] for entry in agent.entries(source, dir="event")]
    assert events == ["opened", "note", "closed", "opened"]


def test_an_open_that_fails_at_its_last_step_leaves_no_hole_in_the_log(
    call, home, device, cleanup, monkeypatch
):
    endpoint = str(cleanup.enter_context(home.bridge("half-opened", device)).endpoint)

    async def cut_once_live_bytes_came(link, session):
        end = link._sink.end
        device.send(b"live\n")
        while link._sink.end == end:
            await asyncio.sleep(0.01)
        raise Disconnected("the link was cut")

    source = call("open", endpoint=endpoint)["source"]
    call("close")
    device.send(b"backlog\n")
    eventually(
        lambda: call("log_stats", connection_id=source)["sources"][0]["bridge"]["unconfirmed"]
    )
    with monkeypatch.context() as patch:
        patch.setattr(BridgeLink, "_learn_health", cut_once_live_bytes_came)
        with pytest.raises(Disconnected):
            call("open", endpoint=endpoint)
    call("open", endpoint=endpoint)
    logged = call("log_query", connection_id=source, dir="rx")["entries"]
    assert [entry["line"] for entry in logged] == ["backlog", "live"]


def test_a_bridge_killed_while_its_backlog_is_fetched_loses_only_what_it_had_not_journaled(
    own_home, agent, device, cleanup
):
    journaled = b"".join(b"%099d\n" % number for number in range(1000))
    with own_home.bridge("bench", device) as first:
        link = cleanup.enter_context(contextlib.closing(Proxy(first.endpoint.port)))
        source = agent.open(endpoint=link.endpoint)["source"]
        agent.close()
        device.send(journaled)
        eventually(lambda: held_by_bridge(agent, source)["journal_used"] >= len(journaled))
        device.send(b"only in RAM\n")
        link.delay_s, link.cut_after["down"] = 0.05, 20_000
        end = agent.open(endpoint=link.endpoint)["backlog"]["end_offset"]
        link.refusing = True
        first.process.kill()
    end_exclusive_mode(device.path)
    with own_home.bridge("bench", device) as second:
        link.far_port, link.delay_s = second.endpoint.port, 0
        link.mend()
        eventually(lambda: agent.status()["backlog"]["filed"])
        logged = agent.logged_stream(source)
        missing = sum(each.get("missing", 0) for each in agent.entries(source, dir="event"))
    assert logged.startswith(journaled)
    assert len(logged) + missing == end


def test_a_secrets_echo_is_hidden_even_in_a_backlog(agent, device, link, source):
    agent.write(data="hunter2", secret=True)
    link.cut()
    device.send(b"hunter2\n")
    agent.await_status(state="reconnecting")
    agent.close()
    link.mend()
    agent.open(endpoint=link.endpoint)
    assert agent.logged_stream(source) == b"*******\n"


def test_a_secrets_echo_is_hidden_after_a_close_on_a_silently_dead_link(
    agent, device, link, source
):
    agent.write(data="hunter2", secret=True)
    link.dropping_down = True
    device.send(b"hunter2\n")
    agent.close()
    link.mend()
    agent.open(endpoint=link.endpoint)
    eventually(lambda: agent.logged_stream(source) == b"*******\n")


def test_a_change_of_settings_that_is_given_up_on_is_undone(agent, device, link, source):
    link.dropping_down = True
    changing = agent.start("reconfigure", baud_rate=9600)
    eventually(lambda: device.speed() == termios.B9600)
    changing.cancel()
    cut(agent, link)
    agent.await_status(lease=None)
    link.mend()
    agent.write(data="x")
    assert (agent.status()["baud_rate"], device.speed()) == (115200, termios.B115200)


def test_opening_a_bridge_at_its_new_address_revives_its_connections(agent, bridge, link, source):
    connection_id = agent.status()["connection_id"]
    cut(agent, link)
    agent.open(endpoint=str(bridge.endpoint))
    agent.await_status(connection_id, state="open", port=str(bridge.endpoint))


@pytest.mark.parametrize("told", ["hub", "bridge"])
def test_a_link_that_one_end_takes_for_alive_is_replaced(agent, device, link, source, told):
    device.echo()
    link.leave_half_open(told)
    assert agent.transact(data="still mine", match="mine", timeout_ms=LONG)["matched"]
    assert device.received == b"still mine"


def test_earlier_boots_are_filed_once_and_in_order_with_their_times(own_home, agent, device):
    def print_and_power_off(line):
        """Stopping makes the bridge journal at once, which it would do within 5 s anyway."""
        with own_home.bridge("bench", device):
            device.send(line)
            eventually(lambda: device.unread() == 0)

    with own_home.bridge("bench", device) as first:
        source = agent.open(endpoint=str(first.endpoint))["source"]
        agent.close()
        printed_at = time.time() * 1000
        device.send(b"3 a.m. crash\n")
        eventually(lambda: held_by_bridge(agent, source)["unconfirmed"] == 13)
        held_at = time.time() * 1000
    print_and_power_off(b"from a boot that never met a hub\n")

    for _ in range(2):
        with own_home.bridge("bench", device) as latest:
            agent.open(endpoint=str(latest.endpoint))
            agent.close()
    crash, stranger = agent.entries(source, dir="rx")
    assert (crash["line"], crash.get("ts_estimated")) == ("3 a.m. crash", None)
    assert printed_at - 500 <= crash["ts"] <= held_at + 500
    assert (stranger["line"], stranger["ts_estimated"]) == (
        "from a boot that never met a hub",
        True,
    )
    assert crash["ts"] < stranger["ts"]


def replug(device):
    device.unplug()
    device.plug(with_control_lines=True)
    eventually(device.is_held)


@pytest.mark.parametrize("fault", ["cut", "stall"])
@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("write", {"data": "erase all\r", "timeout_ms": LONG}),
        ("transact", {"data": "erase all\r", "timeout_ms": LONG}),
        ("reconfigure", {"baud_rate": 9600}),
    ],
)
def test_an_effect_fails_after_a_replug_that_the_link_hid(
    agent, device, link, source, fault, tool, arguments
):
    agent.write(data="old ")
    device.expect(b"old ")
    if fault == "cut":
        cut(agent, link)
    else:
        link.delay_s = 1.5
    first = agent.start(tool, **arguments)
    queued = agent.start("write", data="yes\r", timeout_ms=LONG)
    agent.status()  # The hub has both by now.
    replug(device)
    link.delay_s = 0
    link.mend()
    for call in (first, queued):
        with pytest.raises(ToolError, match="unplugged"):
            call.result()
    agent.await_status(state="open")
    agent.write(data="next")
    device.expect(b"next")
    assert (device.received, device.speed()) == (b"old next", termios.B115200)
