import json
import re
import socket
from pathlib import Path

import pytest

import serial_hub
from serial_hub import errors
from support.agent import ToolError


@pytest.mark.parametrize(
    ("tool", "arguments", "kind"),
    [
        ("open", {"port": "/dev/nothing-here"}, errors.NotFound),
        ("open", {"port": "sim://echo", "baud_rate": 1}, errors.Invalid),
        ("log_stats", {"connection_id": "no-such-log"}, errors.NotFound),
    ],
)
def test_every_front_end_gives_the_same_code(home, agent, tool, arguments, kind):
    with pytest.raises(ToolError) as over_mcp:
        agent.start(tool, **arguments).result()
    assert over_mcp.value.code == kind.code
    with serial_hub.connect() as hub, pytest.raises(kind):
        hub.call(tool, **arguments)
    done = home.run("call", tool, json.dumps(arguments), "--json", check=False)
    assert json.loads(done.stdout) == {"error": str(over_mcp.value), "code": kind.code}


def test_a_command_that_fails_prints_its_code_as_json(home):
    done = home.run("send", "/dev/nothing-here", "AT", "--json", check=False)
    assert (done.returncode, json.loads(done.stdout)["code"]) == (1, "not_found")


def test_a_shared_port_tells_a_conflict_from_a_lease_and_an_unplugging(device, where):
    with serial_hub.open(**where) as port, serial_hub.open(**where) as other:
        with pytest.raises(errors.Conflict):
            serial_hub.open(**where, baud_rate=9600)
        with port.lease("job"), pytest.raises(errors.Busy):
            other.write("x", timeout_ms=50)
        device.unplug()
        port.receive(match="never", budget_ms=10_000)
        with pytest.raises(errors.Disconnected):
            port.write("x", timeout_ms=200)


def test_the_manual_lists_every_code():
    page = (Path(__file__).parents[2] / "docs/tools.md").read_text()
    listed = re.findall(r"^\| `(\w+)` \| `([A-Z]\w+)`", page.partition("### Sending")[0], re.M)
    kinds = [each for each in vars(errors).values() if hasattr(each, "code")]
    assert set(listed) == {(kind.code, kind.__name__) for kind in kinds}


def test_a_wrong_setting_is_invalid_whether_or_not_a_hub_is_running(own_home):
    def code():
        done = own_home.run("ports", "--json", check=False, log_mem="lots")
        return json.loads(done.stdout)["code"]

    assert code() == "invalid"
    own_home.call("open", endpoint="sim://echo")
    assert code() == "invalid"


def test_an_unknown_tool_has_its_code_in_the_protocols_error(agent):
    assert agent.request("tools/call", name="opne")["error"]["data"] == {"code": "not_found"}


@pytest.mark.parametrize("character", ["x", "\N{FIRE}"])
def test_a_long_error_is_shortened_only_for_an_agent(agent, character):
    name = character * 20_000
    refusal = agent.request("tools/call", name="read", arguments={"connection_id": name})
    fields = refusal["result"]["structuredContent"]
    assert len(json.dumps(fields)) <= 10 * 1024
    assert fields["code"] == "not_found"
    assert re.fullmatch("connection .* is not open; call open first", fields["error"])
    with serial_hub.connect() as hub, pytest.raises(errors.NotFound, match=name):
        hub.call("read", connection_id=name)


def test_a_configured_export_whose_address_is_taken_is_busy(own_home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        export = f'[[ports]]\nport = "sim://echo"\ntcp = {taken.getsockname()[1]}\n'
        (own_home.project / "hub.toml").write_text(export)
        done = own_home.run("serve", "--config", "hub.toml", "--json", check=False)
    assert json.loads(done.stdout)["code"] == "busy"
