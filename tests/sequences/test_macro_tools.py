"""The macro toolset, through an MCP client."""

import json

import pytest

from support.agent import ToolError
from support.scripts import DEMO_PACK, contains, equals, pack_of, send
from support.waiting import eventually

PATIENT = {"timeout_ms": 30_000}
TARGET = {"kind": "macro", "name": "m"}


def start(agent, *steps, meta=None):
    arguments = {"pack_json": pack_of(*steps), "target": TARGET, "input": {"mode": "connection"}}
    return agent.start("macro_run_inline", meta, **arguments)


def test_the_schemas_of_the_further_toolsets_are_flat(new_agent):
    agent = new_agent("--toolsets", "frames,macro,dut,lab")
    tools = {tool["name"]: tool for tool in agent.request("tools/list")["result"]["tools"]}
    assert not {"$ref", "$defs", "anyOf", "oneOf", "allOf"} & set(json.dumps(tools).split('"'))
    for tool in tools.values():
        assert {"readOnlyHint", "destructiveHint"} <= tool["annotations"].keys()
        for name, field in tool["inputSchema"]["properties"].items():
            assert name == "fault" or isinstance(field["type"], str)
    fields = tools["macro_run"]["inputSchema"]["properties"]
    assert fields["target"]["properties"]["kind"]["enum"] == ["macro", "assembly"]
    assert fields["input"]["properties"]["reads"]["items"] == {"type": "string"}
    assert tools["dut_sequence"]["inputSchema"]["properties"]["actions"]["type"] == "array"


def test_a_pack_is_loaded_planned_run_and_unloaded(agent, new_agent):
    loaded = agent.macro_load(pack_json="\ufeff" + DEMO_PACK.read_text())
    pack_id, target = loaded["pack_id"], {"kind": "assembly", "name": "bring-up"}
    assert loaded["inventory"]["macros"] == ["reboot", "blink", "prompt"]
    assert agent.macro_list()["packs"] == [loaded]
    assert new_agent("--toolsets", "macro").macro_list()["packs"] == []
    plan = agent.macro_plan(pack_id=pack_id, target=json.dumps(target))["steps"]
    as_object = json.loads(DEMO_PACK.read_text())
    assert agent.macro_plan(pack_json=as_object, target="bring-up")["steps"] == plan
    assert plan[5] == {"type": "delay", "source_macro": "blink", "ms": 100}
    assert plan[0]["encoding"] is None  # The port's character set, which a plan cannot know.

    opened = agent.open(endpoint="sim://board")
    given = json.dumps({"mode": "connection", "connection_id": opened["connection_id"]})
    result = agent.macro_run(pack_id=pack_id, target=target, input=given)
    assert (result["success"], result["source"]) == (True, "sim-board")
    assert [step["kind"] for step in result["steps"]] == [step["type"] for step in plan]
    assert agent.read()["bytes"] == 0

    assert agent.macro_unload(pack_id=pack_id)["unloaded"]
    with pytest.raises(ToolError, match="is not loaded"):
        agent.macro_plan(pack_id=pack_id, target=target)


def test_a_run_finds_its_connection_as_other_tools_do(agent):
    run = {"pack_json": pack_of(send("x"), contains("x")), "target": TARGET}
    own = agent.open(endpoint="sim://echo")["connection_id"]
    for given in ({}, {"connection_id": own}, {"input": {"connection_id": own}}):
        result = agent.macro_run_inline(**run, **given)
        assert (result["success"], result["connection_id"]) == (True, own)
    for reads in (["x"], []):
        assert agent.macro_run_inline(**run, input={"reads": reads})["mode"] == "simulation"
    with pytest.raises(ToolError, match="not both"):
        agent.macro_run_inline(**run, connection_id=own, input={"reads": ["x"]})
    assert agent.status()["bytes_out"] == 3


def test_a_packs_name_leads_to_its_id(agent):
    pack_id = agent.macro_load(pack_json=DEMO_PACK.read_text())["pack_id"]
    with pytest.raises(ToolError, match=pack_id):
        agent.macro_plan(pack_id="demo-board", target="blink")


def test_bad_arguments_are_refused(agent):
    pack = pack_of(send("x"))
    for arguments, message in [
        ({"target": TARGET}, "exactly one of"),
        ({"path": str(DEMO_PACK), "target": TARGET}, "outside the allowed folders"),
        ({"path": "absent.json", "target": TARGET}, "is not a file"),
        ({"pack_json": pack, "target": {"name": "mm"}}, "did you mean 'm'"),
        ({"pack_json": pack, "target": {"kind": "assembly", "name": "m"}}, "pass kind 'macro'"),
        ({"pack_json": pack, "target": "{"}, "'target' is not valid JSON at line 1"),
    ]:
        with pytest.raises(ToolError, match=message):
            agent.macro_plan(**arguments)
    with pytest.raises(ToolError, match="reads in mode simulation"):
        agent.macro_run_inline(
            pack_json=pack, target=TARGET, input={"mode": "connection", "reads": ["x"]}
        )


def test_a_long_failed_run_is_bounded_and_shows_the_failure_with_its_command(agent):
    steps = [send("ping"), contains("pong")] * 300 + [send("id?"), contains("42"), send("never")]
    reads = ["pong" + "\x01" * 1000] * 300 + ["41"]
    call = agent.start(
        "macro_run_inline",
        pack_json=pack_of(*steps),
        target=TARGET,
        input={"mode": "simulation", "reads": reads},
    )
    result = call.result()
    command, failed = result["steps"][-2:]
    assert len(call.text) < 10 * 1024
    assert (result["success"], result["not_run"]) == (False, 1)
    assert (failed["index"], failed["status"], failed["bytes_read"]) == (601, "failed", 2)
    shown = command["sent"], failed["expected"], failed["received"]
    assert [each["text"] for each in shown] == ["id?", "42", "41"]


def test_a_banner_is_found_and_an_old_reply_answers_no_new_command(agent, source, device):
    device.send(b"ready\nOK\n")
    agent.await_status(unread=9)
    device.answer(lambda line: b"ERROR " + line + b"\n")
    steps = contains("ready"), send("a\n"), equals("OK", trim=True, idle_ms=300, **PATIENT)
    banner, _, reply = start(agent, *steps).result()["steps"]
    assert (banner["status"], reply["status"]) == ("ok", "failed")
    assert reply["received"]["text"] == "ERROR a\n"


def test_replies_to_pipelined_commands_are_kept(agent, device):
    agent.open(port=device.path)
    device.echo()
    steps = send("a"), {"type": "delay", "ms": 20}, send("b"), contains("ab", **PATIENT)
    assert start(agent, *steps).result()["success"]


def test_a_run_holds_the_port_reports_progress_and_can_be_cancelled(agent, home, device):
    agent.open(port=device.path)
    steps = send("go"), contains("done", **PATIENT), send("never")
    running = start(agent, *steps, meta={"progressToken": 7})
    device.expect(b"go")
    with home.attach("ada") as person:
        person.open(port=device.path)
        with pytest.raises(ToolError, match=r"held by ada \(agent\) for macro"):
            person.type_keys(data="x")
    progress = eventually(lambda: agent.notifications)[0]["params"]
    assert (progress["progress"], progress["total"], progress["message"]) == (1, 3, "m: expect")
    device.send(b"half")
    agent.await_status(unread=4)
    running.cancel()
    agent.await_status(lease=None)
    assert (agent.read()["text"], device.received) == ("half", b"go")


def test_a_run_stays_out_of_the_line_that_a_person_is_typing(agent, home, device):
    agent.open(port=device.path)
    with home.attach("ada") as person:
        person.open(port=device.path)
        person.type_keys(data="rm ")
        with pytest.raises(ToolError, match=r"ada \(term\) is in the middle of typing"):
            start(agent, send("x")).result()
        person.type_keys(data="\r")
    device.expect(b"rm \r")


def test_an_unplugging_is_an_error_and_not_silence(agent, source, device):
    running = start(agent, send("go"), equals("", **PATIENT))
    device.expect(b"go")
    device.unplug()
    result = running.result()
    assert (result["success"], result["steps"][-1]["status"]) == (False, "error")
    assert "unplugged" in result["error"]
    with pytest.raises(ToolError, match="is reconnecting"):
        start(agent, send("go")).result()


def test_a_gap_spoils_its_own_run_and_no_later_one(agent, dut, source, device):
    device.on_data = None
    running = start(agent, send("go"), contains("ab", **PATIENT))
    device.expect(b"go")
    device.overrun()
    device.send(b"a")
    result = running.result()
    assert not result["success"]
    assert "bytes missing: overrun" in result["error"]
    device.echo()
    assert start(agent, send("go"), contains("go", **PATIENT)).result()["success"]


def test_a_macro_takes_the_hex_of_write_and_matches_text_as_it_is_shown(agent, device, source):
    device.answer(lambda line: b"\x1b[32mI\x1b[0m (7) v\x1b[1m12\x1b[0m\r\n")
    regex = {"type": "expect", "op": "regex", "data": r"v\d+$", **PATIENT}
    steps = send("0x01,0x0a", encoding="hex"), contains("I (7)", **PATIENT), regex
    assert start(agent, *steps).result()["success"]
    assert device.received == b"\x01\n"
    run = {"pack_json": pack_of(regex), "target": TARGET}
    assert not agent.macro_run_inline(**run, input={"reads": ["v1", "x\n"]})["success"]
    with pytest.raises(ToolError, match=r"steps\[0\]: regex .* is not valid"):
        agent.macro_load(pack_json=pack_of(regex | {"data": "("}))


def test_a_macros_text_is_in_the_connections_character_set(agent, device):
    agent.open(port=device.path, charset="gbk")
    device.answer(lambda line: "\x1b[1m温度\x1b[0m 高\b低".encode("gbk"))
    steps = send("温度\n"), contains("温度 ", **PATIENT), equals("低", **PATIENT)
    result = start(agent, *steps).result()
    assert result["success"]
    assert result["steps"][0]["sent"] == {"text": "温度\n", "hex": "cec2b6c80a"}
    with pytest.raises(ToolError, match="macro 'm': 'data' has a character that gbk lacks"):
        start(agent, send("x"), send("€")).result()
    assert device.received == "温度\n".encode("gbk")


def test_a_regex_may_name_characters_that_the_ports_character_set_lacks(agent, device):
    agent.open(port=device.path, charset="latin1")
    device.answer(lambda line: "21°C".encode("latin1"))
    either = {"type": "expect", "op": "regex", "data": "(°C|℃)", **PATIENT}
    result = start(agent, send("t?\n"), either).result()
    assert result["success"]
    assert result["steps"][1]["expected"]["text"] == r"(°C|\u2103)"


def test_a_macro_takes_every_encoding_of_write(agent, device):
    agent.open(port=device.path, charset="gbk")
    steps = [send("°", encoding=name) for name in ("Latin-1", "utf8")]
    assert start(agent, *steps, send("01:03", encoding="binary")).result()["success"]
    device.expect(b"\xb0\xc2\xb0\x01\x03")


def test_a_failed_step_names_a_crash_that_the_users_rules_know(own_home, new_agent, device):
    folder = own_home.path / ".config/serial-hub-mcp"
    folder.mkdir(parents=True)
    rule = '[[crash]]\nkind = "assert"\ncontains = "CHECK"\nregex = "CHECK (?P<cause>.+)"\n'
    (folder / "incidents.toml").write_text(f"format = 1\n{rule}")
    agent = new_agent("--toolsets", "core,macro")
    agent.open(port=device.path)
    device.answer(lambda line: b"CHECK pressure\r\n")
    failed = start(agent, send("go\n"), contains("ok", max_bytes=64, timeout_ms=2000)).result()
    assert failed["steps"][1]["message"].endswith("meanwhile: assert (pressure)")


def test_the_hub_answers_others_while_it_checks_a_large_pack(agent, new_agent):
    other = new_agent()
    other.get_status()
    steps = [{"type": "expect", "op": "regex", "data": rf"^v{n}\d+$"} for n in range(5000)]
    loading = agent.start("macro_load", pack_json=pack_of(*steps))
    agent.macro_list()  # It follows the pack on the same socket, so the hub has that by now.
    other.get_status()
    assert not loading.answer.done()
    assert loading.result()["inventory"]["macros"] == ["m"]


def test_a_later_call_on_the_connection_does_not_overtake_a_run(agent, device):
    agent.open(port=device.path)
    running = start(agent, *[send("a")] * 500)
    agent.write(data="b")
    assert running.result()["success"]
    device.expect(b"a" * 500 + b"b")
