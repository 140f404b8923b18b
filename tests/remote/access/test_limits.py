"""What a limited key can and cannot do, through a real OpenSSH server."""

import json
import socket
import subprocess
from pathlib import Path

import pytest

from serial_hub.sessions.limits import OPEN_TO
from serial_hub.tools import toolsets
from support.accounts import NOBODY, as_account, needs_root
from support.agent import ToolError
from support.home import COMMANDS
from support.waiting import PATIENCE_S, eventually

TOOLS = {*toolsets.tools_of(toolsets.TOOLSETS), *toolsets.NOT_FOR_AGENTS}


@pytest.fixture
def join(cleanup):
    return lambda user: cleanup.enter_context(user.attach("script"))


def refusal(call, **arguments):
    with pytest.raises(ToolError) as caught:
        call(**arguments)
    return str(caught.value)


def ssh(user, sshd, *arguments, stdin=""):
    command = ["ssh", "-o", "BatchMode=yes", sshd.url, *arguments]
    return subprocess.run(
        command, env=user.env, input=stdin, capture_output=True, text=True, timeout=PATIENCE_S
    )


def test_a_user_works_its_port_under_the_name_of_its_key(owner, device, new_user, lab):
    device.answer(lambda line: b"pong\n")
    user = new_user("use", device.path)
    agent = user.agent(name="claude-code", SERIAL_HUB_AS="boss")
    source = agent.open(port=device.path, label="boss")["source"]
    assert agent.transact(data="ping\n", match="pong")["matched"]
    (entry,) = owner.log_query(connection_id=source, dir="tx")["entries"]
    assert entry["by"] == f"{user.name} (boss)"
    listed = json.loads(lab.run("user", "list", "--json").stdout)["users"]
    assert (user.name, "use", [device.path]) in [tuple(each.values())[:3] for each in listed]


@needs_root
def test_another_account_uses_the_hub_that_it_could_not_reach_itself(owner, device, new_user):
    user = new_user("use", device.path)
    subprocess.run(["chown", "-R", str(NOBODY), user.path], check=True)
    command = [*as_account(NOBODY), COMMANDS / "serial-hub", "send", device.path, "hello"]
    subprocess.run(command, env=user.env, cwd=user.project, check=True, timeout=PATIENCE_S)
    device.expect(b"hello")


def test_the_everyday_commands_work_with_a_key(device, new_user):
    user = new_user("use", device.path)
    (user.project / "bench.toml").write_text(f'[devices.board]\nport = "{device.path}"\n')
    (user.project / "test_it.py").write_text("def test_it(dut):\n    dut.write(b'tested\\n')\n")
    tested = user.run("-q", "--bench", "bench.toml", command="pytest", check=False)
    assert "1 passed" in tested.stdout, tested.stdout
    user.run("reserve", device.path, "--for", "1m", "--purpose", "a demo")
    user.run("with", device.path, "--", "sh", "-c", "echo lent > $0", "{pty}")
    device.expect(b"tested")
    device.expect(b"lent")
    assert "tested" in user.run("log", device.path).stdout
    assert "a demo" in user.run("status").stdout + user.run("reserve").stdout
    user.run("release")


def test_the_commands_that_only_look_work_with_a_watch_key(
    owner, device, new_device, new_user, join
):
    user, other = new_user("watch", device.path), new_device()
    owner.open(port=device.path)
    owner.reserve(ports=[device.path], purpose="a demo")
    owner.reserve(ports=[other.path], purpose="a secret")
    for command in (["status"], ["reserve"], ["log", device.path]):
        shown = user.run(*command).stdout
        assert ("a demo" in shown, "a secret" in shown) == (True, False)
    for command in (["ports"], ["incidents"], ["report", device.path]):
        assert user.run(*command).stdout
    assert "can only watch" in refusal(join(user).reserve, release=True, force=True)
    owner.reserve(release=True)


def test_the_key_gets_no_shell_and_no_forwarding(sshd, new_user, tmp_path):
    user, made = new_user("use", "*"), tmp_path / "made"
    for asked in ([f"touch {made}"], ["serial-hub accept"], []):
        assert "for serial-hub to call" in ssh(user, sshd, *asked, stdin=f"touch {made}\n").stdout
    assert not made.exists()
    assert "PTY allocation request failed" in ssh(user, sshd, "-tt").stderr
    with socket.create_server(("127.0.0.1", 0)) as listener:
        place = f"127.0.0.1:{listener.getsockname()[1]}"
        assert "administratively prohibited" in ssh(user, sshd, "-W", place).stderr


def test_a_tool_is_closed_until_it_is_declared_open(owner, lab, device, new_user, join):
    assert OPEN_TO["watch"] < OPEN_TO["use"] < TOOLS
    closed = (TOOLS | {"web"}) - OPEN_TO["use"]
    assert {"log_clear", "profile_save", "export", "vserial_start", "record"} < closed
    user = new_user("use", "*")
    client, watcher = join(user), join(new_user("watch", "*"))
    for name in closed:
        assert "is closed to" in refusal(getattr(client, name))
    for name in OPEN_TO["use"] - OPEN_TO["watch"]:
        assert "can only watch" in refusal(getattr(watcher, name), ports=["sim://echo"])
    pid = lab.hub_pid()
    assert "cannot stop the hub" in user.run("stop", check=False).stderr
    assert owner.service_info()["pid"] == pid


def test_another_port_is_out_of_sight_and_out_of_reach_by_every_name(
    owner, new_device, new_user, join
):
    own, other = new_device("own"), new_device("other")
    owner.profile_save(name="theirs", port=other.path, note="the other board")
    theirs = owner.open(port=other.path)
    owner.record(port=other.path)
    owner.annotate(text="the other board")
    user = new_user("use", f"{Path(own.path).parent}/own*")
    client = join(user)
    assert user.run("log", check=False).stdout == ""
    mine = client.open(port=own.path)
    detour = f"{own.path}/../../..{other.path}"
    for name in (other.path, other.tty_name, theirs["source"], "theirs", "their", detour, "*"):
        assert "is not among the ports" in refusal(client.open, port=name)
    assert "is not among the ports" in refusal(client.open, port=own.path, profile="theirs")
    for name in (theirs["connection_id"], theirs["source"], other.path, "theirs", "*", "../logs"):
        for tool in (client.log_query, client.log_stats, client.incidents, client.report):
            assert refusal(tool, connection_id=name).startswith(f"there is no log for {name!r}")
    for tool in (client.get_status, client.read, client.follow, client.close, client.send_break):
        assert "is not open" in refusal(tool, connection_id=theirs["connection_id"])
    for tool in (client.list_ports, client.get_status, client.log_query, client.log_stats):
        shown = json.dumps(tool())
        assert mine["source"] in shown
        assert "other" not in shown.replace("test_another", "")
    assert theirs["source"] not in user.run("log").stdout
    assert "there is no log" in user.run("log", theirs["source"], check=False).stderr
    owner.record(port=other.path, stop=True)


def test_a_connection_that_outlasts_its_command_is_only_its_keys(lab, device, new_user):
    user = new_user("use", device.path)
    theirs = json.loads(
        lab.run("call", "open", json.dumps({"port": device.path}), SERIAL_HUB_AS=user.name).stdout
    )["connection_id"]
    mine = user.call("open", port=device.path)["connection_id"]
    assert user.call("write", data="mine")["connection_id"] == mine
    closing = json.dumps({"connection_id": theirs})
    assert "is not open" in user.run("call", "close", closing, check=False).stderr
    lab.run("call", "close", closing, SERIAL_HUB_AS=user.name)
    user.call("close")


def test_a_wildcard_reaches_no_host_and_no_terminal_that_the_lab_does_not_know(
    device, new_user, join
):
    client = join(new_user("use", "*", "/dev/pts/*", "socket://*"))
    assert client.open(endpoint="sim://echo")["source"] == "sim-echo"
    assert "is not among the ports" in refusal(client.open, port=device.tty_name)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        place = f"127.0.0.1:{listener.getsockname()[1]}"
        for endpoint in (place, *(f"{each}://{place}" for each in ("socket", "tcp", "rfc2217"))):
            assert "is not among the ports" in refusal(client.open, endpoint=endpoint)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        assert join(new_user("use", f"socket://{place}")).open(endpoint=f"socket://{place}")


def test_a_pattern_can_name_a_profile_a_device_or_one_uart_of_a_bridge(
    lab, owner, new_device, new_user, join
):
    by_profile, by_name, first, second = (new_device() for _ in range(4))
    owner.profile_save(name="rig-a", port=by_profile.path, note="root:hunter2")
    devices = lab.path / ".config/serial-hub-mcp/devices.toml"
    devices.write_text(f'[devices.rig-b]\nport = "{by_name.path}"\n')
    with lab.bridge("bench", first, second), lab.bridge("attic", new_device()):
        client = join(new_user("use", "rig-*", "bench-uart1"))
        assert [each["name"] for each in client.list_ports()["bridges"]] == ["bench"]
        assert client.profile_list()["profiles"] == [{"name": "rig-a", "port": by_profile.path}]
        for name, device in {"rig-a": by_profile, "rig-b": by_name, "bench/1": second}.items():
            assert "note" not in client.open(port=name)
            client.write(data=name)
            device.expect(name.encode())
            client.close()
        # It cannot choose the server either, and so where a stored login would go.
        for name in ("bench", "attic", "mqtt://127.0.0.1:1/bench/1", "ws://bench/else/1"):
            assert "is not among the ports" in refusal(client.open, port=name)
        assert "error" not in client.log_stats(connection_id="bench/1")["sources"][0]["bridge"]
    devices.unlink()


def test_a_bench_file_runs_its_commands_at_the_callers_and_uses_only_its_relays(
    new_device, new_user, join
):
    device, relay = new_device(), new_device()
    user = new_user("use", device.path)
    (bench := user.project / "bench.toml").write_text(f"""
        devices.relay.port = "{relay.path}"
        [devices.board]
        port = "{device.path}"
        reset = ["sh", "-c", "echo $HOME > ran"]
        power.off = {{ device = "relay", send = "off" }}
        power.on = {{ device = "relay", send = "on" }}
    """)
    client = join(user)
    client.open(port=device.path)
    # With no environment, the commands would pass for the lab's own.
    assert "'env'" in refusal(client.use_bench, path=str(bench), device="board", env=None)
    client.use_bench(path=str(bench), device="board", env={})
    client.restart(action="reset")
    assert (user.project / "ran").read_text().strip() == str(user.path)
    assert "is not among the ports" in refusal(client.restart, action="power")
    assert (relay.line_changes(), relay.received) == ([], b"")


@pytest.mark.parametrize("trouble", ["reserved", "unplugged"])
def test_a_failure_of_the_labs_relay_does_not_name_its_port(
    lab, owner, new_device, new_user, join, cleanup, trouble
):
    device, relay = new_device(), new_device("hidden")
    (devices := lab.path / ".config/serial-hub-mcp/devices.toml").parent.mkdir(
        parents=True, exist_ok=True
    )
    devices.write_text(f"""
        devices.relay.port = "{relay.path}"
        [devices.board]
        port = "{device.path}"
        power.off = {{ device = "relay", send = "off" }}
        power.on = {{ device = "relay", send = "on" }}
        power.off_ms = 0
    """)
    cleanup.callback(devices.unlink)
    client = join(new_user("use", device.path))
    client.open(port=device.path)
    client.restart(action="power")
    relay.expect(b"offon")
    if trouble == "reserved":
        owner.reserve(ports=[relay.path])
        cleanup.callback(owner.reserve, release=True)
    else:
        relay.unplug()
    said = refusal(client.restart, action="power")
    assert ("busy" if trouble == "reserved" else "not_found") in said
    assert "hidden" not in said


def test_the_labs_password_is_not_typed_for_a_key(lab, owner, device, new_user, join):
    (password := lab.path / "password").write_text("hunter2\n")
    owner.profile_save(name="linux", port=device.path, user="root", password_file=str(password))
    device.answer(lambda line: b"Password: " if line == b"root" else b"\r\nbox login: ", b"\r")
    client = join(new_user("use", "linux"))
    client.open(port="linux")
    assert "login" in refusal(client.run, command="id", timeout_ms=3000)
    assert b"root" not in device.received
    owner.open(port="linux")
    refusal(owner.run, command="id", timeout_ms=3000)
    assert b"hunter2" in device.received


def test_every_path_is_one_on_the_callers_own_computer(lab, device, new_user, join, monkeypatch):
    user = new_user("use", device.path)
    (lab.path / "notes.txt").write_text("the lab's")
    (user.path / "notes.txt").write_text("the caller's")
    monkeypatch.chdir(user.project)
    client = join(user)
    client.open(port=device.path)
    client.send_file(path="~/notes.txt")
    device.expect(b"the caller's")
    for made in (client.dump_to_file(budget_ms=1), client.report()):
        assert made["path"].startswith(str(user.path))
        assert Path(made["path"]).exists()
    assert not (lab.logs.parent / "dumps").exists()


def test_a_callers_settings_reach_neither_the_hub_nor_one_that_its_key_starts(
    lab, sshd, device, new_user, tmp_path
):
    user = new_user("use", "sim://echo")
    (tmp_path / "profiles.json").write_text(json.dumps({"sim://echo": {"port": device.path}}))
    wider = {"profiles_dir": tmp_path, "logs_dir": tmp_path / "logs", "allow_ports": "*"}
    lab.run("stop")
    before = sshd.env  # As if sshd's AcceptEnv let them through.
    sshd.configure(before | {f"SERIAL_HUB_MCP_{k.upper()}": v for k, v in wider.items()})
    try:
        agent = user.agent(**wider)
    finally:
        sshd.configure(before)
    info = agent.service_info()
    assert (info["logs_dir"], info["pid"]) == (str(lab.logs), lab.hub_pid())
    assert info["profiles_dir"].startswith(str(lab.path))
    assert "is not among the ports" in refusal(agent.open, port=device.path)


def test_watching_neither_opens_a_port_nor_changes_it_nor_keeps_it_open(
    owner, device, new_user, join
):
    watcher, speed = join(new_user("watch", device.path)), device.speed()
    assert "opening can reset a board" in refusal(watcher.open, port=device.path)
    assert (device.line_changes(), device.speed(), device.is_held()) == ([], speed, False)

    source = owner.open(port=device.path, baud_rate=9600)["source"]
    before = device.line_changes(), device.speed()
    for settings in ({"baud_rate": 115200}, {"dtr": False}):
        assert "can only watch" in refusal(watcher.open, port=device.path, **settings)
    watcher.open(port=device.path, baud_rate=9600)
    device.send(b"booted\n")
    assert watcher.receive(match="booted")["matched"]
    assert "can only watch" in refusal(watcher.receive, reset="esp")
    assert "can only watch" in refusal(watcher.dump_to_file, reset="dtr")
    assert "can only watch" in refusal(watcher.frames, send="hello")
    assert (device.line_changes(), device.speed(), device.received) == (*before, b"")

    owner.close()
    assert not device.is_held()
    assert watcher.get_status()["connections"] == []
    assert watcher.log_query(connection_id=source, contains="booted")["count"] == 1


def test_a_key_reserves_and_sees_reserved_only_its_own_ports(owner, new_device, new_user, join):
    own, other = new_device(), new_device()
    owner.reserve(ports=[other.path])
    user = new_user("use", own.path)
    client = join(user)
    for more in ({}, {"release": True, "force": True}):
        assert "is not among" in refusal(client.reserve, ports=[own.path, other.path], **more)
    client.reserve(ports=[own.path])
    assert [(r["port"], r["user"]) for r in client.reserve()["reservations"]] == [
        (own.path, user.name)
    ]
    owner.reserve(ports=[own.path, other.path], release=True, force=True)


def test_a_refusal_names_a_reserved_port_only_to_a_key_that_has_it(owner, new_device, new_user):
    own, other = new_device(), new_device()
    source = owner.reserve(ports=[own.path])["reservations"][0]["source"]
    owner.reserve(ports=[other.path])
    agent = new_user("use", own.path).agent()

    def fields(device):
        answer = agent.request("tools/call", name="open", arguments={"port": device.path})
        failure = answer["result"]["structuredContent"]
        return failure["code"], failure.get("reserved")

    assert (fields(own), fields(other)) == (("busy", source), ("denied", None))
    owner.reserve(release=True)


def test_removing_a_user_ends_its_connections_and_frees_its_lease(
    lab, owner, device, new_user, join
):
    user, stays = new_user("use", device.path), join(new_user("use", device.path))
    user.call("open", port=device.path)
    client, agent = join(user), user.agent()
    for each in (client, agent, stays):
        each.open(port=device.path)
    client.lease(purpose="a test")
    waiting = agent.start("receive", match="never", budget_ms=60_000)
    lab.run("user", "remove", user.name)
    with pytest.raises(ToolError):
        waiting.result()
    eventually(lambda: user.name not in json.dumps(owner.get_status()))
    stays.write(data="free")
    assert "key was refused" in user.run("ports", check=False).stderr


def test_an_ssh_connection_that_is_kept_open_does_not_outlive_its_key(
    lab, sshd, new_user, cleanup, tmp_path_factory
):
    user, control = new_user("use", "sim://*"), tmp_path_factory.mktemp("mux") / "s"
    with (user.path / "ssh/config").open("a") as config:
        config.write(f"ControlPath {control}\n")
    master = cleanup.enter_context(subprocess.Popen(["ssh", "-MN", sshd.url], env=user.env))
    cleanup.callback(master.terminate)
    eventually(control.exists)
    lab.run("user", "add", user.name, user.key, "--role", "watch", "--ports", "sim://*")
    assert "can only watch" in user.run("send", "sim://echo", "hi", check=False).stderr
    lab.run("user", "remove", user.name)
    assert "has been removed" in user.run("ports", check=False).stderr
