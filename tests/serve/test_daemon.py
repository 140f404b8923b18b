"""The hub's life, the relay, and the commands around them."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from support.agent import Agent, ToolError
from support.device import end_exclusive_mode
from support.home import COMMANDS, is_alive
from support.waiting import eventually


def test_eight_relays_started_at_once_share_one_hub_that_leaves_with_them(own_home):
    with ThreadPoolExecutor(8) as starters:
        agents = list(starters.map(lambda _: own_home.agent(idle_exit_ms=100), range(8)))
    (pid,) = {agent.service_info()["pid"] for agent in agents}
    for agent in agents:
        agent.open(endpoint="sim://board")
    for agent in agents:
        agent.leave()
    eventually(lambda: not is_alive(pid))


def test_killing_a_clients_process_group_spares_the_hub(own_home):
    first = Agent([COMMANDS / "serial-hub-mcp"], env=own_home.env, start_new_session=True)
    pid = first.service_info()["pid"]
    second = own_home.agent()
    os.killpg(first.process.pid, signal.SIGKILL)
    first.leave()
    assert second.service_info()["pid"] == pid


def test_when_the_hub_dies_calls_fail_with_that_cause_and_the_next_starts_another(
    own_home, agent, device
):
    source = agent.open(port=device.path)["source"]
    waiting = agent.start("read", wait_ms=600_000)
    agent.entries(source)
    own_home.kill_hub()
    end_exclusive_mode(device.path)
    with pytest.raises(ToolError, match="the hub stopped or died during this call"):
        waiting.result()

    agent.open(port=device.path)
    entries = agent.entries(source)
    assert [(e["seq"], e["event"]) for e in entries] == [(1, "opened"), (2, "gap"), (3, "opened")]
    assert entries[2]["by"] == "ada (agent)"


@pytest.mark.parametrize("version", HANDSHAKE_PROTOCOL_VERSIONS)
def test_every_handshake_version_is_spoken(new_agent, version):
    agent = new_agent(version=version)
    assert agent.welcome["protocolVersion"] == version
    result = agent.request("tools/call", name="service_info", arguments={})["result"]
    assert json.loads(result["content"][0]["text"])["changes"]


def test_the_relay_survives_lines_that_are_no_messages_or_too_long(agent):
    agent.send_line(b"not json \xff")
    agent.send_line(b"[" * 17 * 2**20)
    assert agent.service_info()["name"] == "serial-hub"
    assert agent.notifications[0]["error"]["code"] == -32700
    assert any("at most 16777216" in each["error"]["message"] for each in agent.notifications)


def test_no_tool_runs_until_a_handshake_is_accepted(home):
    introduction = {"name": "late", "version": "1"}
    accepted = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": introduction}
    call = "tools/call", {"name": "get_status"}
    requests = [("initialize", {}), call, ("initialize", accepted), call]
    relay = [COMMANDS / "serial-hub-mcp"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(relay, env=home.env, cwd=home.project, **pipes) as process:
        answers = []
        for number, (method, params) in enumerate(requests):
            message = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
            print(json.dumps(message), file=process.stdin, flush=True)
            answers.append(json.loads(process.stdout.readline()))
    assert ["result" in answer for answer in answers] == [False, False, True, True]


def test_the_relay_imports_only_the_standard_library():
    script = (
        "import sys; before = set(sys.modules); import serial_hub.cli.mcp;"
        "print(*{name.partition('.')[0] for name in set(sys.modules) - before})"
    )
    imported = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert set(imported) - sys.stdlib_module_names == {"serial_hub"}


def test_other_log_settings_restart_an_idle_hub_and_are_reported_by_a_busy_one(own_home, tmp_path):
    own_home.call("service_info")
    first = own_home.agent(logs_dir=tmp_path / "a")
    assert first.service_info()["logs_dir"] == str(tmp_path / "a")
    second = own_home.agent(logs_dir=tmp_path / "b")
    (warning,) = second.open(endpoint="sim://board")["warnings"]
    assert f"LOGS_DIR {tmp_path / 'a'}, not {tmp_path / 'b'}" in warning


def test_a_client_without_xdg_variables_finds_the_same_hub_and_folders(own_home, tmp_path):
    shell = own_home.agent(XDG_CONFIG_HOME=tmp_path, XDG_RUNTIME_DIR=tmp_path).service_info()
    stripped = own_home.agent().service_info()
    assert (stripped["pid"], stripped["profiles_dir"]) == (shell["pid"], shell["profiles_dir"])


def test_a_long_state_path_works_and_everything_in_it_is_private(own_home, tmp_path):
    state = tmp_path / ("deep" * 40)
    own_home.run("call", "service_info", state_dir=state)
    assert all(path.stat().st_mode & 0o077 == 0 for path in [state, *state.iterdir()])
    assert "stopped" in own_home.run("stop", state_dir=state).stdout


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        ([], {"log_mem": "lots"}, "SERIAL_HUB_MCP_LOG_MEM=lots is not valid"),
        (["--toolsets", "cor"], {}, "did you mean 'core'"),
    ],
)
def test_a_bad_start_says_why(own_home, options, settings, message):
    done = own_home.run(*options, command="serial-hub-mcp", check=False, **settings)
    assert done.returncode == 1
    assert message in done.stderr


def test_what_call_opens_lasts_until_anyone_closes_it(own_home):
    assert json.loads(own_home.run("status", "--json").stdout)["running"] is False
    connection_id = own_home.call("open", endpoint="sim://board")["connection_id"]
    assert own_home.call("transact", data="AT\r", match="OK")["matched"]
    assert connection_id in own_home.run("status").stdout
    assert "sim://board" in own_home.run("ports").stdout
    assert own_home.agent().close(connection_id=connection_id)["closed"]

    failed = own_home.run("call", "read", check=False)
    assert (failed.returncode, failed.stdout) == (1, "")
    assert "call open first" in failed.stderr


def test_serve_runs_in_the_foreground_until_stop(own_home):
    hub = own_home.spawn("serial-hub", "serve", idle_exit_ms=0)
    assert "ready" in hub.stderr.readline()
    assert json.loads(own_home.run("status", "--json").stdout)["pid"] == hub.pid
    assert "already running" in own_home.run("serve", check=False).stderr
    own_home.run("stop")
    assert not is_alive(hub.pid)
    assert hub.wait() == 0


def test_retention_evicts_whole_partitions_and_says_so(own_home, new_agent, device):
    agent = new_agent(log_retain_bytes=40_000, log_part_bytes="10KB", log_archive=0)
    source = agent.open(port=device.path)["source"]
    device.send(b"".join(b"line %d\n" % number for number in range(2000)))
    agent.read(match="line 1999\n", wait_ms=20_000)

    page = agent.log_query(connection_id=source, limit=1)
    assert page["earliest_seq"] == page["entries"][0]["seq"] > 1
    assert page["retention"]["evicted_lines"] == page["earliest_seq"] - 1
    assert 30_000 <= page["retention"]["disk_bytes"] <= 40_000
    assert agent.entries(source)[-1]["line"] == "line 1999"


def test_a_query_of_all_logs_merges_them_by_time(own_home, agent, new_device):
    ids = [agent.open(port=new_device().path)["connection_id"] for _ in range(2)]
    for number in range(6):
        agent.annotate(connection_id=ids[number % 2], text=f"note {number}")
        agent.entries(ids[0])  # Lets the clock move on.
    found, cursor = [], None
    for _ in range(3):
        page = agent.log_query(contains="note", limit=2, cursor=cursor)
        found, cursor = found + page["entries"], page["next_cursor"]
    assert sorted(entry["line"] for entry in found) == [f"note {number}" for number in range(6)]
    assert [entry["ts"] for entry in found] == sorted(entry["ts"] for entry in found)
    assert cursor is None
    assert agent.log_clear(confirm=True)["cleared"] == 8


def test_the_hubs_folders_need_not_have_utf_8_names(own_home):
    folders = {"state_dir": own_home.path / "\udce9", "logs_dir": own_home.path / "caf\udce9"}
    try:
        stats = json.loads(own_home.run("call", "log_stats", **folders).stdout)
    finally:
        own_home.run("stop", **folders)
    assert stats["log_dir"] == str(folders["logs_dir"])
