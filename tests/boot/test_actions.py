"""A device's reset and power, from devices.toml."""

import contextlib
import json
import socket
import sys
import termios

import pytest

from support.agent import ToolError
from support.terminal import ESCAPE, Terminal
from support.waiting import eventually

RELAY = """
power.off = {{ device = "relay", send = "0" }}
power.on = {{ device = "relay", send = "1" }}
{}
[devices.relay]
port = "{}"
baud_rate = 9600
"""


def python(code):
    return json.dumps([sys.executable, "-c", code])


def test_a_reset_by_name_gives_this_boots_log(devices, board, where, agent, device):
    devices(board + 'baud_rate = 57600\nreset.send = "reboot\\r"')
    device.answer(lambda _: device.received.clear() or b"v2 ready\r\n", b"\r")
    opened = agent.open(port="board")
    assert (opened["actions"], opened["baud_rate"]) == (["reset"], 57600)
    device.send(b"v1 ready\r\n")
    eventually(lambda: agent.status()["unread"])
    assert agent.receive(reset="reset", regex=r"(v\d) ready")["groups"] == ["v2"]
    assert agent.entries("board", contains="v1")
    with pytest.raises(ToolError, match=r"board has no 'power' in .*devices.toml"):
        agent.receive(reset="power")
    agent.close()
    assert agent.open(**where)["actions"] == ["reset"]


def test_a_power_cycle_waits_for_a_port_that_leaves_the_usb(
    devices, board, agent, device, new_device
):
    def switch(data):
        if b"0" in data:
            device.send(b"brownout")
            eventually(lambda: not device.unread())
            device.unplug()
        if b"1" in data:
            device.plug()
            eventually(device.is_held)
            eventually(lambda: agent.status()["state"] == "open")
            device.send(b"booted\r\n")

    relay = new_device()
    relay.on_data = switch
    devices(board + RELAY.format("power.unplugs = true\npower.off_ms = 300", relay.path))
    agent.open(port="board")
    result = agent.receive(reset="power", match="booted")
    assert result["matched"]
    assert (relay.received, relay.speed()) == (b"01", termios.B9600)
    assert relay.path not in [each["port"] for each in agent.get_status()["connections"]]
    events = [e["line"] for e in agent.entries("board", dir="event") if e["event"] == "power"]
    assert events == ["power off", "power on"]


@pytest.mark.parametrize("ending", ["cancel", "close", "die"])
def test_the_power_comes_back_whatever_ends_the_call(devices, agent, device, new_device, ending):
    relay = new_device()
    text = RELAY.format("power.off_ms = 600000", relay.path)
    devices(f'[devices.board]\nport = "{device.path}"{text}')
    agent.open(port="board")
    cycling = agent.start("receive", reset="power")
    relay.expect(b"0")
    {"cancel": cycling.cancel, "close": agent.close, "die": agent.process.kill}[ending]()
    relay.expect(b"01")


def test_the_power_comes_back_before_the_hub_stops(own_home, devices, agent, device, new_device):
    relay = new_device()
    text = RELAY.format("power.off_ms = 600000", relay.path)
    devices(f'[devices.board]\nport = "{device.path}"{text}')
    agent.open(port="board")
    agent.start("receive", reset="power")
    relay.expect(b"0")
    own_home.run("stop")
    relay.expect(b"01")


def test_a_command_that_hangs_does_not_hold_up_the_hubs_stop(own_home, devices, agent, device):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"socket.create_connection({server.getsockname()})"
        code = f"import socket; link = {connect}; link.send(link.recv(1))"
        devices(f'[devices.board]\nport = "{device.path}"\nreset.command = {python(code)}')
        agent.open(port="board")
        agent.start("receive", reset="reset")
        with server.accept()[0] as command:
            own_home.run("stop")
            command.send(b"x")
            assert command.recv(1) == b"x"  # The hub has not waited for the limit that kills it.


def test_the_power_comes_back_if_the_hub_stops_while_off_hangs(
    own_home, devices, agent, device, tmp_path
):
    cut, restored = tmp_path / "cut", tmp_path / "restored"
    off = python(f"import time; open({str(cut)!r}, 'x'); time.sleep(600)")
    on = python(f"open({str(restored)!r}, 'x')")
    devices(f'[devices.board]\nport = "{device.path}"\npower = {{ off = {off}, on = {on} }}')
    agent.open(port="board")
    agent.start("receive", reset="power")
    eventually(cut.exists)
    own_home.run("stop")
    assert restored.exists()


def test_the_terminals_keys_run_the_devices_actions(devices, home, device):
    text = 'reset.send = "R"\npower = { off.send = "0", on.send = "1", off_ms = 0 }'
    devices(f'[devices.board]\nport = "{device.path}"\n{text}')
    with contextlib.closing(Terminal(home, "term", "board")) as terminal:
        terminal.shows("q quits")
        terminal.type(f"{ESCAPE}r{ESCAPE}o")
        device.expect(b"R01")
        terminal.shows("power on]")


def test_autoboot_is_stopped_while_the_command_still_runs(devices, agent, device, tmp_path):
    started, stopped = tmp_path / "started", tmp_path / "stopped"
    code = f"""import os, time
open({str(started)!r}, 'x')
while not os.path.exists({str(stopped)!r}): time.sleep(0.01)"""
    devices(f'[devices.board]\nport = "{device.path}"\nreset = {python(code)}')
    device.on_data = lambda _: stopped.touch() or device.send(b"=> ")
    agent.open(port=device.path)
    booting = agent.start("receive", reset="reset", on=[["autoboot", " "]], match="=> ")
    eventually(started.exists)
    device.send(b"Hit any key to stop autoboot:  1 ")
    assert booting.result()["matched"]


def test_a_command_that_fails_is_told_without_its_arguments(devices, agent, device):
    code = "raise SystemExit('no such outlet') # hunter2"
    devices(f'[devices.board]\nport = "{device.path}"\nreset = {python(code)}')
    agent.open(port="board")
    with pytest.raises(ToolError, match=r"exit code 1: no such outlet$") as failure:
        agent.receive(reset="reset", budget_ms=600_000)
    assert "hunter2" not in str(failure.value)


def test_the_commands_print_the_boot_log(devices, home, device):
    text = 'reset.send = "R"\npower = { off.send = "0", on.send = "R", off_ms = 0 }'
    devices(f'[devices.board]\nport = "{device.path}"\n{text}')
    answers = {b"R": b"autoboot=2 ", b"0": b"", b"0R": b"autoboot=2 ", b"\r": b"=> "}
    device.on_data = lambda data: device.send(answers[data])
    done = home.run("reset", "board", "--on", r"autoboot=\d=\r", "--match", "=> ")
    assert done.stdout == "autoboot=2 => "
    done = home.run("power-cycle", device.path, "--fail-on", "autoboot", check=False)
    assert (done.returncode, done.stderr) == (3, "serial-hub: the device printed 'autoboot'\n")
    assert device.received == b"R\r0R"


def test_a_mistake_in_the_file_is_told_and_locks_no_port(devices, agent, device):
    devices('[devices.board]\nprofile = "board"\nreset = ["true"]')
    (warning,) = agent.open(port=device.path)["warnings"]
    assert "devices.board names a profile" in warning


def test_no_profile_gives_a_device_an_action(devices, agent, device):
    with pytest.raises(ToolError, match="unknown argument 'reset'"):
        agent.profile_save(name="board", port=device.path, reset=["true"])
    devices(f'[devices.board]\nport = "{device.path}"\nreset = ["true"]')
    agent.profile_save(name="board", port="sim://echo")
    assert agent.open(port="board")["port"] == device.path
    agent.profile_delete(name="board")
    assert "unknown tool" in agent.request("tools/call", name="use_bench")["error"]["message"]


def test_an_agent_writes_nothing_that_names_or_changes_a_program(devices, home, new_agent):
    folder = devices("").parent
    real = home.project / "bench.conf"
    (folder / "devices.toml").unlink()
    (folder / "devices.toml").symlink_to(real)
    agent = new_agent("--toolsets", "all", allow_dirs=home.path)
    source = agent.open(port="sim://echo")["source"]

    def refused(path):
        lab = {"nodes": [{"name": "a", "link": path}, {"name": "b"}]}
        for attempt in (
            lambda: agent.dump_to_file(path=path, budget_ms=1),
            lambda: agent.report(connection_id=source, path=path),
            lambda: agent.get_file(remote="any", path=path, overwrite=True),
            lambda: agent.vserial_start(config=lab),
        ):
            with pytest.raises(ToolError, match=r"(name|is) a program|could change what"):
                attempt()

    for path in (str(folder / "devices.toml"), str(real), "bench.toml", "a/HUB.TOML."):
        refused(path)
    real.write_text('[devices.a]\nport = "sim://at"\nreset = ["python3", "bin/power.py"]')
    for path in ("bin/power.py", "bin/serial.py", "bin/serial/__init__.py"):
        refused(path)
    for path in ("t/conftest.py", "t/test_new.py", "pytest.ini", "json.py", "serial/__init__.py"):
        refused(path)
    (home.project / "on_crash.sh").write_text("mine")
    for path in ("on_crash.sh", "./"):
        with pytest.raises(ToolError, match="only the user may replace"):
            agent.get_file(remote="on_crash.sh", path=path, overwrite=True)
    assert agent.dump_to_file(path="main.py", budget_ms=1)["bytes"] == 0
    (home.project / "notify").touch(0o755)
    refused("notify")
    assert agent.dump_to_file(path="bin/boot.log", budget_ms=1)["bytes"] == 0
    real.unlink()


def test_a_space_pasted_from_a_web_page_is_named(devices, home):
    devices('[devices.board]\nport =\xa0"sim://board"')
    assert "non-breaking spaces" in home.run("reset", "board", check=False).stderr
