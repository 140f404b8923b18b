"""The dut toolset against the virtual DUT, on a pty and through the compiled bridge."""

import json
import termios

import pytest

from support.agent import ToolError
from support.network import Proxy
from support.scripts import action, profile_of
from support.waiting import eventually

CHIP = {"profile": "demo-chip"}
HOLD_ALL = action("signals", dtr=False, **{"break": True})
IDLE = (1, 1, 0)


def lines(device):
    return [tuple(change[1:]) for change in device.line_changes()]


def verdicts(smoke):
    return {step["command"]: step["verdict"] for step in smoke["steps"]}


def test_a_smoke_run_passes_and_then_names_an_injected_fault(agent, dut, source):
    smoke = agent.dut_smoke(**CHIP)
    assert (smoke["allPassed"], smoke["passed"], smoke["report"]) == (True, 4, 1)
    assert smoke["source"] == source

    assert agent.dut_test(**CHIP, name="set_fault", p1="0x21")["verdict"] == "PASS"
    smoke = agent.dut_smoke(**CHIP)
    (failed,) = (step for step in smoke["steps"] if not step["ok"])
    assert (smoke["allPassed"], failed["command"], failed["verdict"]) == (
        False,
        "self_test",
        "FAIL",
    )
    assert failed["failedChecks"] == ["bytes[1]: expected 00, got 21 in frame 1"]
    assert failed["failures"][0]["received"]["hex"] == "022100dc"
    assert (failed["failures"][0]["expected"]["hex"], failed["failures"][0]["at"]) == ("00", 1)


def test_every_command_of_the_example_succeeds_on_the_built_in_device(agent):
    agent.open(endpoint="sim://dut")
    (listed,) = agent.dut_list_profiles()["profiles"]
    results = [agent.dut_test(**CHIP, name=command["name"]) for command in listed["commands"]]
    assert [result["failedChecks"] for result in results] == [[]] * 8


def test_a_break_wakes_the_chip_and_a_pulse_resets_it(agent, dut, source):
    with dut.sensing_lines():
        agent.dut_test(**CHIP, name="set_fault")
        assert agent.dut_test(**CHIP, name="reset")["verdict"] == "PASS"
        smoke = agent.dut_smoke(**CHIP, include_low_power=True)
    assert (smoke["allPassed"], verdicts(smoke)["sleep_and_wake"]) == (True, "PASS")
    assert "recoveryMs" in smoke["steps"][-1]


def test_a_result_that_the_line_corrupts_is_a_time_out_in_that_command_alone(agent, dut, device):
    agent.open(port=device.path)
    dut.tamper = lambda data: data.replace(b"\x03\x02\x00", b"\x03\x02\x80")
    smoke = agent.dut_smoke(**CHIP)
    assert [name for name, each in verdicts(smoke).items() if each == "TIMEOUT"] == ["memory"]
    memory = smoke["steps"][2]
    assert memory["failures"][0]["check"] == "actions[3] collect-frames"
    assert bytes(memory["extras"]).hex() == "030280fa"


def test_any_command_can_be_sent_and_one_value_extracted(agent, dut, device):
    agent.open(port=device.path)
    adc = agent.dut_test(**CHIP, name="read_adc", p1=2, extract="frames[-1].bytes[1:3]")
    assert (adc["verdict"], int.from_bytes(bytes(adc["value"]))) == ("REPORT", 1850)
    memory = agent.dut_cmd(**CHIP, cmd="0x03", expect_frames=2)
    assert [frame["hex"] for frame in memory["frames"]] == ["030000fc", "030100fb", "030200fa"]
    assert not memory["timedOut"]
    misfit = agent.dut_smoke(**CHIP, extract="sum(steps)")
    assert misfit["allPassed"]
    assert "does not fit the result" in misfit["extractError"]
    assert agent.dut_cmd(**CHIP, cmd=0x55, expect_frames=0)["sent"] == ["550000aa"]


def test_a_new_chip_needs_only_a_profile(agent, profiles, device):
    text = profile_of(
        action("send-raw", hex=b"V\n".hex()),
        action("expect-extra", hex=b"v1.2".hex(), timeoutMs=30_000),
        judge={"extraContains": b"v1.2".hex()},
        name="console",
        frame={"length": 1, "checksumIndex": 0, "checksum": "xor"},
    )
    (profiles / "rev-b.json").write_text(text)
    (profiles / "broken.json").write_text("{")
    listed = agent.dut_list_profiles()
    assert [each["name"] for each in listed["profiles"]] == ["demo-chip", "console"]
    assert "broken.json is not valid JSON" in listed["warnings"][0]
    device.answer(lambda line: b"v1.2")
    agent.open(port=device.path)
    for name in ("console", "rev-b", "rev-b.json", str(profiles / "rev-b.json")):
        assert agent.dut_smoke(profile=name)["allPassed"]
    with pytest.raises(ToolError, match="did you mean 'demo-chip'"):
        agent.dut_smoke(profile="demo_chip")


def test_serial_settings_are_applied_unless_someone_else_is_there(agent, new_agent, dut, device):
    agent.open(port=device.path, baud_rate=9600)
    other = new_agent(name="logger")
    other.open(port=device.path)
    expected = r"needs 115200 8N1.*shared with ada \(logger\) at 9600 8N1"
    with pytest.raises(ToolError, match=expected):
        agent.dut_smoke(**CHIP)
    assert (device.received, device.speed()) == (b"", termios.B9600)
    other.close()
    assert agent.dut_smoke(**CHIP)["allPassed"]
    assert device.speed() == termios.B115200
    other.open(port=device.path)
    assert agent.dut_smoke(**CHIP)["allPassed"]


def test_a_reservation_does_not_count_as_someone_else(own_home, agent, dut, device, where):
    agent.reserve(ports=[where.get("port") or where["endpoint"]])
    agent.open(**where, baud_rate=9600)
    assert agent.dut_smoke(**CHIP)["allPassed"]
    assert device.speed() == termios.B115200


def test_what_could_not_run_to_its_end_is_refused_before_anything_is_sent(agent, source, device):
    first = action("send-raw", hex="55")
    for then, message in [
        (action("wake-pulse"), "has no control lines"),
        (action("wait", ms=25_001), "25001 ms of pauses, and the limit for this run is 25000"),
        (action("wait"), r"actions\[1\].ms: is required"),
    ]:
        with pytest.raises(ToolError, match=message):
            agent.dut_sequence(**CHIP, actions=json.dumps([first, then]))
    with pytest.raises(ToolError, match="has no send-frame"):
        agent.dut_test(**CHIP, name="reset", p1=1)
    agent.write(data="only")
    device.expect(b"only")
    assert device.received == b"only"


@pytest.mark.parametrize(("abort", "statuses"), [(False, ["timeout", "ok"]), (True, ["timeout"])])
def test_a_sequence_goes_on_after_a_failure_unless_told(agent, device, abort, statuses):
    agent.open(port=device.path)
    actions = [action("collect-frames", count=1, timeoutMs=1), action("send-raw", hex="55")]
    result = agent.dut_sequence(**CHIP, actions=actions, abort_on_error=abort)
    assert [step["status"] for step in result["steps"]] == statuses
    assert (result["ok"], result["stopped"]) == (False, "aborted" if abort else None)


def test_a_flood_gives_a_bounded_result_whose_end_can_be_extracted(agent, device):
    agent.open(port=device.path)
    device.answer(lambda line: bytes.fromhex("010000fe") * 20_000 + bytes.fromhex("070000f8"))
    actions = [
        action("send-raw", hex="0a"),
        action("collect-frames", count=20_001, timeoutMs=20_000),
    ]
    call = agent.start("dut_sequence", **CHIP, actions=actions)
    result = call.result()
    assert len(call.text) < 10 * 1024
    assert len(result["frames"]) + result["omitted"]["frames"] == 20_001
    assert agent.dut_sequence(**CHIP, actions=actions, extract="frames[-1].bytes[0]")["value"] == 7


def test_lines_and_break_are_restored_however_a_run_ends(agent, dut, where, device):
    agent.open(**where)
    keeper = agent.open(**where)["connection_id"]
    (own,) = {
        each["connection_id"] for each in agent.get_status()["connections"] if each["yours"]
    } - {keeper}

    def held(*then, **arguments):
        seen = len(lines(device))
        call = agent.start(
            "dut_sequence", **CHIP, connection_id=own, actions=[HOLD_ALL, *then], **arguments
        )
        eventually(lambda: (0, 1, 1) in lines(device)[seen:])
        return call

    forever = action("expect-extra", hex="ff", timeoutMs=600_000)
    run = held(action("wait", ms=200)).result()
    assert run["ok"]
    began, ended = agent.entries(run["source"], regex="(?i)^break")
    assert (began["line"], ended["event"]) == ("BREAK held", "break_ended")
    assert lines(device)[-1] == IDLE
    assert held(forever, total_budget_ms=1000).result()["stopped"] == "budget"
    assert lines(device)[-1] == IDLE

    held(forever).cancel()
    agent.await_status(own, lease=None)
    assert lines(device)[-1] == IDLE

    running = held(forever)
    agent.close(connection_id=own)
    with pytest.raises(ToolError, match="closed during the call"):
        running.result()
    assert lines(device)[-1] == IDLE


def test_lines_are_restored_when_the_client_leaves(agent, dut, source, device):
    agent.start("dut_sequence", **CHIP, actions=[HOLD_ALL, action("wait", ms=20_000)])
    eventually(lambda: (0, 1, 1) in lines(device))
    agent.leave()
    eventually(lambda: lines(device)[-1] == IDLE)


def test_a_hold_returns_to_the_levels_that_it_found(agent, dut, where, device):
    agent.open(**where, rts=False)
    before = len(lines(device))
    pulses = [action("signals", rts=True, holdMs=5), HOLD_ALL | {"holdMs": 5}]
    assert agent.dut_sequence(**CHIP, actions=pulses)["ok"]
    assert lines(device)[before:] == [
        (1, 1, 0), (1, 0, 0), (0, 0, 0), (0, 0, 1), (0, 0, 0), (1, 0, 0),
    ]  # fmt: skip


def test_lines_are_restored_once_an_unplugged_device_is_back(agent, dut, source, device):
    actions = [action("signals", dtr=False), action("expect-extra", hex="ff", timeoutMs=20_000)]
    running = agent.start("dut_sequence", **CHIP, actions=actions)
    agent.await_status(dtr=False)
    device.unplug()
    result = running.result()
    assert (result["verdict"], result["failures"][0]["check"]) == ("FAIL", "connection")
    assert "could not be restored" in result["error"]
    device.plug()
    device.add_control_lines()
    agent.await_status(state="open")
    eventually(lambda: agent.status()["dtr"] is not False)


def test_a_cut_link_is_not_blamed_on_the_chip(agent, home, device, cleanup):
    bridge = cleanup.enter_context(home.bridge("cut-smoke", device))
    proxy = Proxy(bridge.endpoint.port)
    cleanup.callback(proxy.close)
    agent.open(endpoint=proxy.endpoint)
    actions = [action("send-raw", hex="55"), action("expect-extra", hex="55", timeoutMs=2000)]
    running = agent.start("dut_sequence", **CHIP, actions=actions)
    eventually(lambda: agent.status()["bytes_out"])
    proxy.cut()
    device.send(b"\x55")
    result = running.result()
    assert (result["verdict"], result["failures"][0]["check"]) == ("FAIL", "connection")
    assert "was cut off during the run" in result["error"]


def test_a_late_frame_is_not_the_echo_of_the_next_command(agent, device):
    late, command, result = map(bytes.fromhex, ["090000f6", "010000fe", "010203f9"])
    device.on_data = lambda _: device.send(
        {command: late + command, command * 2: result}.get(bytes(device.received), b"")
    )
    agent.open(port=device.path)
    run = agent.dut_cmd(profile="demo-chip", cmd=1, timeout_ms=30_000)
    assert [frame["hex"] for frame in run["frames"]] == [command.hex(), result.hex()]
