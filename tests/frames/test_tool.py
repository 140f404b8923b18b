"""The `frames` tool, its resources and its command."""

import asyncio
import json

import pytest
from mcp import Client

from support.agent import ToolError
from support.waiting import eventually

PATIENT = {"timeout_ms": 30_000}


@pytest.fixture
def agent(new_agent):
    return new_agent("--toolsets", "core,frames")


@pytest.fixture
def local(agent, device):
    return agent.open(port=device.path)


def arrive(agent, device, data):
    expected = agent.status()["bytes_in"] + len(data)
    device.send(data)
    agent.await_status(bytes_in=expected)


def texts(result):
    return [frame.get("error") or frame["text"] for frame in result["frames"]]


def traffic(result):
    return [(frame["dir"], frame["text"]) for frame in result["frames"]]


def pages(agent, **arguments):
    found, cursor = [], None
    while True:
        call = agent.start("frames", cursor=cursor, **arguments)
        page = call.result()
        assert len(call.text.encode()) < 10 * 1024
        found += traffic(page)
        cursor = page["next_cursor"]
        if page["stopped_reason"] == "end":
            return found


def test_send_adds_framing_and_checksum_and_returns_only_what_follows(agent, device, source):
    arrive(agent, device, b"\xc0stale\xc0")
    device.echo()
    result = agent.frames(
        framing="slip", checksum="xor", send="01 c0", encoding="binary", count=1,
        direction="both", **PATIENT,
    )  # fmt: skip
    assert device.received.hex() == result["sent_hex"] == "c001dbdcc1c0"
    assert [(f["dir"], f["hex"], f["checksum_ok"]) for f in result["frames"]] == [
        ("tx", "01c0c1", True),
        ("rx", "01c0c1", True),
    ]
    assert (result["skipped"], result["stopped_reason"], result["remaining"]) == (7, "count", 0)


def test_what_is_not_returned_stays_unread(agent, device, source):
    arrive(agent, device, b"one\ntwo\nthr")
    assert texts(agent.frames(framing="line", count=1)) == ["one"]
    result = agent.frames(framing="line", idle_timeout_ms=20)
    assert (texts(result), result["unfinished"]["hex"]) == (["two"], b"thr".hex())
    assert agent.frames(framing="line", count=1, timeout_ms=20)["timed_out"]
    device.send(b"ee\nrest")
    assert texts(agent.frames(framing="line", count=1, **PATIENT)) == ["three"]
    assert agent.read(match="rest", wait_ms=30_000)["text"] == "rest"


def test_cancelling_frees_the_port_and_loses_nothing(agent, device, source):
    device.answer(lambda line: b"reply\n")
    waiting = agent.start("frames", framing="line", send="ask", count=2, timeout_ms=600_000)
    agent.await_status(bytes_in=6)
    assert "frames" in agent.status()["lease"]
    waiting.cancel()
    assert texts(agent.frames(framing="line", timeout_ms=0)) == ["reply"]
    assert not agent.status().get("lease")


def test_parallel_requests_get_their_own_replies(agent, new_agent, device, where, source):
    other = new_agent("--toolsets", "core,frames")
    other.open(**where)
    device.echo()
    calls = [
        each.start("frames", framing="cobs", send=f"n{number}", count=1, **PATIENT)
        for number, each in enumerate([agent, other] * 2)
    ]
    assert [texts(call.result()) for call in calls] == [[f"n{number}"] for number in range(4)]


def test_a_flood_comes_in_bounded_results_with_nothing_lost(agent, device, local):
    lines = [f"line {number}" for number in range(500)]
    arrive(agent, device, "\n".join([*lines, ""]).encode())
    found = []
    while len(found) < len(lines):
        call = agent.start("frames", framing="line", timeout_ms=0)
        found += texts(call.result())
        assert len(call.text.encode()) < 10 * 1024
    assert found == lines


def test_a_huge_frame_is_cut_short_and_can_be_had_whole(agent, device, local):
    arrive(agent, device, b"\xfe" * 60_000 + b"\n")
    call = agent.start("frames", framing="line", count=1)
    (frame,) = call.result()["frames"]
    assert len(call.text.encode()) < 10 * 1024
    assert (frame["truncated"], frame["length"]) == (True, 60_000)
    again = agent.frames(framing="line", from_offset=frame["offset"], max_bytes=2**20)
    assert again["frames"][0]["hex"] == "fe" * 60_000
    arrive(agent, device, bytes(2048) + b"\n")
    assert agent.frames(framing="line", count=1)["frames"][0]["hex"] == "00" * 2048


def test_raw_adds_only_a_newline_that_the_call_names(agent):
    agent.open(port="sim://echo", newline="lf")
    for newline, sent in [(None, "6161"), ("none", "6161"), ("crlf", "61610d0a")]:
        assert agent.frames(send="a", checksum="xor", newline=newline)["sent_hex"] == sent


def test_a_gap_is_reported_once_and_its_halves_stay_apart_across_calls(agent, device):
    device.add_control_lines()
    agent.open(port=device.path)
    arrive(agent, device, b"whole\nfirst half")
    device.unplug()
    agent.await_status(state="reconnecting")
    device.plug()
    agent.await_status(state="open")
    arrive(agent, device, b"second")
    before = agent.frames(framing="line", timeout_ms=0)
    assert texts(before) == ["whole", "cut short by missing bytes"]
    assert [gap["offset"] for gap in before["gaps"]] == [16]
    device.send(b" half\nnext\n")
    after = agent.frames(framing="line", count=1, **PATIENT)
    assert (texts(after), after.get("gaps")) == (["its start may be missing", "next"], None)
    assert texts(agent.frames(framing="line", history=True)) == texts(before) + texts(after)


def test_an_overflow_is_a_gap_and_history_has_the_frames_from_the_log(agent, device):
    agent.open(port=device.path, rx_buffer_size=4096)
    lines = [f"line {number:05}" for number in range(600)]
    arrive(agent, device, "\n".join([*lines, ""]).encode())
    result = agent.frames(framing="line", count=1)
    assert result["gaps"][0]["reason"] == "rx_buffer_overflow"
    assert texts(result)[0] == "its start may be missing"
    assert pages(agent, framing="line", from_offset=0) == [("rx", line) for line in lines]


def test_history_decodes_each_direction_apart_also_after_reopening(agent, device, where, source):
    for sent, received in [("pi", b"po"), ("ng\n", b"ng\n"), ("unanswered\n", b"")]:
        agent.write(data=sent)
        arrive(agent, device, received)
    expected = [("tx", "ping"), ("rx", "pong"), ("tx", "unanswered")]
    assert traffic(agent.frames(framing="line", history=True)) == expected
    assert agent.status()["unread"] == 5
    agent.close()
    agent.open(**where)
    agent.write(data="again\n")
    expected.append(("tx", "again"))
    assert traffic(agent.frames(framing="line", history=True)) == expected
    assert traffic(agent.frames(framing="line", time_from="10m")) == expected
    assert traffic(agent.frames(framing="line", direction="tx", count=1)) == expected[-1:]


def test_history_pages_through_writes_that_nothing_answered(agent, device, local):
    lines = [f"line {number}" for number in range(300)]
    agent.write(data="\n".join([*lines, ""]))
    assert pages(agent, framing="line", from_offset=0) == [("tx", line) for line in lines]
    newest = agent.frames(framing="line", history=True)
    assert texts(newest) == lines[newest["omitted"] :]


def test_contains_finds_text_as_it_is_shown_and_as_it_came(agent, device, local):
    line = "Could not start \x1b[1mpump\x1b[0m."
    arrive(agent, device, f"{line}\r\nother\r\n".encode())
    for sought in ("start pump", "\x1b[1m"):
        assert texts(agent.frames(framing="line", history=True, contains=sought)) == [line]


def test_filters_and_extract(agent, device, local):
    arrive(agent, device, b"".join(b"t=%d\nok\n" % number for number in range(300)))

    def look(**arguments):
        return agent.frames(framing="line", history=True, **arguments)

    assert texts(look(contains="=29", min_length=5, count=2)) == ["t=298", "t=299"]
    assert texts(look(contains_hex="3D 37", last_only=True)) == ["t=79"]
    assert look(extract="frames[-2].bytes[2]")["value"] == ord("2")
    assert look(extract="length(frames)")["value"] == 600
    assert look(extract="frames[:2].{t: text, n: length}|[].t|join('+', @)")["value"] == "t=0+ok"
    assert look(extract="frames[999]")["value"] is None
    with pytest.raises(ToolError, match="too many for the result"):
        agent.frames(framing="line", timeout_ms=0, extract="frames")
    assert texts(agent.frames(framing="line", contains="t=", count=1)) == ["t=0"]
    assert texts(agent.frames(framing="line", last_only=True, timeout_ms=0)) == ["ok"]


def test_at_returns_the_reply_with_unsolicited_lines_apart(agent, device, local):
    device.answer(lambda line: line + b'\r\r\n+CSQ: 21,0\r\n\r\n+CMTI: "SM",3\r\n\r\nOK\r\n', b"\r")
    result = agent.frames(framing="at", send="AT+CSQ", **PATIENT)
    (reply,) = result["frames"]
    assert (reply["text"], reply["result"]) == ("+CSQ: 21,0\nOK", "OK")
    assert [notice["text"] for notice in result["unsolicited"]] == ['+CMTI: "SM",3']
    agent.write(data="AT+CSQ\r")
    assert texts(agent.frames(framing="at", count=1, **PATIENT)) == [reply["text"]]


def test_character_sets_in_their_usual_spellings(agent):
    codecs = {"sjis": "shift_jis", "Shift-JIS": "shift_jis", "GB-2312": "gb2312", "cp936": "gbk"}
    codecs |= {"GB_18030": "gb18030", "Big-5": "big5", "EUC_KR": "euc_kr"}
    for spelling, codec in codecs.items():
        for on_open, on_call in [({"charset": spelling}, {}), ({}, {"encoding": spelling})]:
            agent.open(port="sim://echo", **on_open)
            result = agent.frames(framing="line", send="中文", count=1, **on_call, **PATIENT)
            assert (texts(result), result["sent_hex"]) == (["中文"], "中文\n".encode(codec).hex())
            agent.close()


def test_bad_arguments_are_refused_before_anything_is_sent(agent, device, local):
    for arguments, message in [
        ({"framing": "slipp"}, "did you mean 'slip'"),
        ({"framing": "markers", "start": "02"}, "needs end"),
        ({"framing": "line", "delimiter": "00"}, "no use for delimiter"),
        ({"framing": "delimiter", "delimiter": "zz"}, "'delimiter' is not valid hex"),
        ({"framing": "delimiter", "delimiter": " "}, "no digits; for that text, pass 20"),
        ({"framing": "fixed", "length": 1, "checksum": "crc32"}, "size of a whole frame"),
        ({"checksum": "md5"}, "'checksum' cannot be 'md5'"),
        ({"extract": "frames[-1"}, "'extract' cannot be parsed"),
        ({"extract": "|".join(["[@,@]"] * 6)}, "far larger than the result"),
        ({"extract": "join(to_string(@), frames[].hex)"}, "far larger than the result"),
        ({"history": True}, "in another call"),
        ({"send": ""}, "'send' is empty"),
        ({"send": None, "cursor": "x"}, "not a next_cursor"),
        ({"send": None, "from_offset": 99}, "past the end"),
    ]:
        with pytest.raises(ToolError, match=message):
            agent.frames(**{"send": "a"} | arguments)
    assert agent.status()["bytes_out"] == 0


def test_resources_on_stdio(agent, new_agent, device, local):
    def read(uri):
        return agent.request("resources/read", uri=uri)

    arrive(agent, device, b"one\ntwo\n")
    uri = f"serial://{local['connection_id']}/frames"
    listed = agent.request("resources/list")["result"]["resources"]
    assert [each["uri"] for each in listed] == ["serial://ports", uri]
    (template,) = agent.request("resources/templates/list")["result"]["resourceTemplates"]
    assert template["uriTemplate"] == "serial://{connection_id}/frames"
    assert local["source"] in read("serial://ports")["result"]["contents"][0]["text"]
    for query, expected in [("", ["one\ntwo\n"]), ("?framing=line", ["one", "two"])]:
        assert texts(json.loads(read(uri + query)["result"]["contents"][0]["text"])) == expected
    assert "another call" in read(uri + "?send=x")["error"]["message"]
    assert "no resource" in read("serial://nothing")["error"]["message"]
    assert (agent.status()["unread"], agent.status()["bytes_out"]) == (8, 0)
    assert "--toolsets" in new_agent().request("resources/read", uri=uri)["error"]["message"]


def test_resources_over_http_with_the_official_client(home, device):
    async def use(url):
        async with Client(url) as client:
            await client.call_tool("open", {"port": device.path})
            try:
                device.send(b"hello\n")
                await client.call_tool("read", {"match": "\n", "wait_ms": 30_000})
                listed = (await client.list_resources()).resources
                return [(await client.read_resource(each.uri)).contents[0].text for each in listed]
            finally:
                await client.call_tool("close", {})

    server, url = home.serve_http("--toolsets", "core,frames")
    ports, frames = map(json.loads, asyncio.run(use(url)))
    server.terminate()
    assert ports["ports"]
    assert texts(frames) == ["hello\n"]


def test_the_command_sends_looks_back_and_watches(home, agent, device, local):
    device.answer(lambda line: b"got \x1b" + line + b"\n")
    command = ["frames", device.path, "-f", "line"]
    sent = home.run(*command, "--send", "hi", "-n", "1", "--timeout-ms", "30000")
    assert sent.stdout.endswith(" rx got \\x1bhi\n")
    assert home.run(*command, "--history", "--extract", "frames[0].text").stdout == "hi\n"
    since = home.run(*command, "--since", "10m", "--json").stdout.splitlines()
    assert [json.loads(line)["dir"] for line in since] == ["tx", "rx"]

    watcher = home.spawn("serial-hub", *command, "-n", "4")
    eventually(lambda: agent.frames(framing="line", send="x") and watcher.poll() is not None)
    shown = [line.split(" ", 1)[1] for line in watcher.stdout.read().splitlines()]
    assert (watcher.returncode, len(shown), set(shown)) == (0, 4, {"tx x", "rx got \\x1bx"})

    device.on_data = None
    unanswered = home.run(*command, "--send", "hi", "--timeout-ms", "50", check=False)
    assert (unanswered.returncode, "timed out" in unanswered.stderr) == (1, True)
    silent = home.run(*command, "-n", "1", "--timeout-ms", "500", check=False)
    assert (silent.returncode, silent.stdout, "short of --count" in silent.stderr) == (1, "", True)


def test_the_command_counts_a_damaged_frame(home, agent, device, local):
    arrive(agent, device, b"\x00\x09ab\x00\x03ab\x00")
    shown = home.run("frames", device.path, "-f", "cobs", "--since", "10m", "-n", "1").stdout
    assert [line.split(" ", 1)[1][:11] for line in shown.splitlines()] == ["rx 09 61 62"]
