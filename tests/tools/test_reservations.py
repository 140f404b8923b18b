"""One user keeps a port, and the others watch or queue."""

import contextlib
import json
import shutil
import socket
import sys

import pytest

from serial_hub.pieces import now_ms
from support.agent import ToolError
from support.home import Home
from support.waiting import eventually


@pytest.fixture
def bob(home, cleanup):
    return cleanup.enter_context(home.attach("bob"))


def listed(client, source):
    return [each for each in client.reserve()["reservations"] if each["source"] == source]


def name_of(where):
    return where.get("port") or where["endpoint"]


def events(agent, source, *kinds):
    return [(e["event"], e.get("by")) for e in agent.entries(source) if e.get("event") in kinds]


def queue(home, user, *arguments):
    """Gives the process, and what it says of its place."""
    process = home.spawn("serial-hub", "--as", user, "reserve", "--wait", *arguments)
    return process, process.stderr.readline()


def test_the_holders_programs_all_pass_and_others_only_watch(home, agent, bob, where, device):
    device.echo()
    source = bob.open(**where)["source"]
    agent.reserve(ports=[name_of(where)], purpose="soak")
    for tool, arguments in {
        "write": {"data": "x"},
        "transact": {"data": "x"},
        "type_keys": {"data": "x"},
        "set_dtr_rts": {"dtr": False},
        "send_break": {},
        "receive": {"reset": "dtr"},
        "reconfigure": {"baud_rate": 9600},
        "lease": {"purpose": "test", "wait_ms": 50},
        "reserve": {"ports": [source]},
        "reserve ": {"ports": [source], "release": True},
    }.items():
        with pytest.raises(ToolError, match=r"is reserved by ada \(agent\) for soak until \d{4}-"):
            getattr(bob, tool.strip())(**arguments)

    # The watcher was there first, but the holder chooses the settings.
    assert agent.open(**where, baud_rate=57600)["baud_rate"] == 57600
    with home.attach("ada") as first, home.attach("ada") as second:
        for terminal in (first, second):
            terminal.open(**where)
            terminal.transact(data="one\n", match="one\n")
        assert bob.read(match="one\none\n", wait_ms=5000)["text"] == "one\none\n"
    writers = [entry["by"] for entry in agent.entries(source, dir="tx")]
    assert writers == ["ada (term)", "ada (term 2)"]
    agent.reserve(release=True)
    assert bob.write(data="mine\n")["bytes_written"] == 5


def test_a_label_or_a_shared_connection_lends_nobody_the_holders_name(home, agent, bob, device):
    bob.open(port=device.path, label="ada")
    assert bob.status()["opened_by"] == "bob (ada)"
    shared = home.call("open", port=device.path)["connection_id"]
    arguments = json.dumps({"connection_id": shared, "data": "x"})
    assert (
        "belongs to ada" in home.run("--as", "bob", "call", "write", arguments, check=False).stderr
    )
    home.call("close", connection_id=shared)


def test_it_expires_unless_extended_and_the_log_of_a_closed_port_says_so(agent, device):
    (first,) = agent.reserve(ports=device.path, purpose="soak")["reservations"]
    assert first["until"] - first["since"] == 30 * 60_000
    (second,) = agent.reserve(ports=device.path, duration="0.2s")["reservations"]
    assert (second["since"], second["purpose"]) == (first["since"], "soak")
    source, kinds = first["source"], ("reserved", "extended", "expired")
    eventually(lambda: [kind for kind, _ in events(agent, source, *kinds)] == list(kinds))
    assert not listed(agent, source)


def test_reserving_a_closed_port_leaves_no_gap_and_hides_no_closing(home, agent, device):
    for _ in range(2):
        source = agent.reserve(ports=[device.path])["reservations"][0]["source"]
        agent.open(port=device.path)
        agent.close()
        agent.reserve(release=True)
    assert events(agent, source, "gap") == []
    warnings = " ".join(agent.incidents(connection_id=source)["warnings"])
    assert "the port was closed from" in warnings
    assert "has been closed since" in warnings


def test_a_hub_that_dies_just_after_a_reservation_leaves_one_gap(own_home, device):
    agent = own_home.agent()
    source = agent.open(port=device.path)["source"]
    agent.reserve(ports=[source])
    assert events(agent, source, "reserved")
    own_home.kill_hub()
    agent = own_home.agent()
    agent.reserve(release=True)
    agent.open(port=device.path)
    assert len(events(agent, source, "gap")) == 1


def test_only_the_holder_opens_a_reserved_port_that_is_closed(home, agent, bob, device):
    device.add_control_lines()
    source = agent.reserve(ports=[device.path], purpose="soak")["reservations"][0]["source"]
    for opening, more in ((bob.open, {}), (bob.export, {"tcp": "0"})):
        with pytest.raises(ToolError, match=r"reserved by ada .* could reset the board"):
            opening(port=device.path, **more)
    assert bob.record(port=device.path)["state"] == "waiting"
    bob.record(port=device.path, stop=True)
    command = ("with", source, "--wait-ms", "60000", "--", "true", "{tcp}")
    lent = home.spawn("serial-hub", "--as", "bob", *command)
    following = home.spawn("serial-hub", "--as", "bob", "log", source, "--follow")
    assert "reserved" in following.stdout.readline()
    assert (device.line_changes(), device.is_held()) == ([], False)
    agent.open(port=device.path)
    device.send(b"booted\n")
    assert any("booted" in line for line in following.stdout)
    assert bob.open(port=device.path)["source"] == source
    assert lent.poll() is None
    agent.reserve(release=True)
    assert lent.wait() == 0


def test_a_refusal_names_the_reserved_source_in_a_field(home, agent, device):
    source = agent.reserve(ports=[device.path])["reservations"][0]["source"]

    def refusal():
        sent = home.run("--as", "bob", "send", device.path, "hi", "--json", check=False)
        return {key: json.loads(sent.stdout)[key] for key in ("code", "reserved")}

    while_closed = refusal()
    agent.open(port=device.path)
    assert while_closed == refusal() == {"code": "busy", "reserved": source}


def test_a_recording_goes_on_after_a_restart_whoever_has_the_port(own_home, device):
    own_home.run("record", device.path)
    own_home.run("--as", "bob", "reserve", device.path)
    own_home.run("stop")
    eventually(lambda: own_home.call("get_status")["recordings"][0]["state"] == "recording")


def test_waiters_go_in_order_with_all_their_ports_or_none(home, agent, new_device):
    one, two = new_device().path, new_device().path
    source = agent.reserve(ports=[one], purpose="soak")["reservations"][0]["source"]
    bob, place = queue(home, "bob", one, two)
    assert "place 1 in the queue" in place
    cy, place = queue(home, "cy", two)
    assert "place 2 in the queue: bob is ahead" in place
    assert listed(agent, source)[0]["waiting"] == ["bob"]

    assert len(agent.reserve(ports=[two, one])["reservations"]) == 2, "they wait for the holder"
    agent.reserve(release=True)
    assert bob.wait() == 0
    assert (listed(agent, source)[0]["user"], cy.poll()) == ("bob", None)
    home.run("release", "--as", "bob")
    assert cy.wait() == 0
    assert "released cy's reservation" in home.run("release", "--as", "cy").stdout


def test_a_wait_that_would_deadlock_is_refused(home, agent, bob, new_device):
    one, two = new_device().path, new_device().path
    agent.reserve(ports=[one])
    bob.reserve(ports=[two])
    waiting, _ = queue(home, "bob", one)
    with pytest.raises(ToolError, match="waits for a port of yours"):
        agent.reserve(ports=[two], wait_ms=60_000)
    agent.reserve(release=True)
    assert waiting.wait() == 0
    bob.reserve(release=True)


def test_a_queued_lease_of_another_user_does_not_block_the_holder(agent, home, device):
    source = agent.open(port=device.path)["source"]
    agent.reserve(ports=[source])
    command = ("with", device.path, "--wait-ms", "60000", "--", "true", "{tcp}")
    lent = home.spawn("serial-hub", "--as", "bob", *command)

    def users():
        return [c["opened_by"] for c in agent.get_status()["connections"] if c["source"] == source]

    eventually(lambda: users().count("bob (with)") == 2)  # Its own connection, and the loan's.
    assert agent.write(data="x\n")["bytes_written"] == 2
    assert lent.poll() is None
    agent.reserve(release=True)
    assert lent.wait() == 0


def test_force_is_logged_and_the_holder_is_told_once(home, agent, device):
    source = agent.open(port=device.path)["source"]
    agent.reserve(ports=[source])
    with pytest.raises(ToolError, match="for the user"):
        agent.reserve(ports=[source], release=True, force=True)
    home.run("release", "--force", source, "--as", "bob")
    with pytest.raises(ToolError, match=r"bob \(release\) ended your reservation"):
        agent.write(data="x")
    assert agent.write(data="x")["bytes_written"] == 1
    assert events(agent, source, "released_by_force") == [("released_by_force", "bob (release)")]


def test_a_command_holds_while_it_lives_even_across_a_restart(own_home, device):
    def holders():
        return [each["by"] for each in own_home.call("reserve")["reservations"]]

    hold = ("--as", "ci", "reserve", device.path, "--", sys.executable, "-c")
    script = "import os; print(os.environ['SERIAL_HUB_AS']); exit(3)"
    done = own_home.run(*hold, script, check=False)
    assert (done.returncode, done.stdout, holders()) == (3, "ci\n", [])

    wait = "import os, time\nparent = os.getppid()\nprint(flush=True)\n"
    wait += "while os.getppid() == parent: time.sleep(0.02)"
    job = own_home.spawn("serial-hub", *hold, wait)
    job.stdout.readline()
    assert holders() == ["ci (reserve)"]
    own_home.kill_hub()
    eventually(lambda: holders() == ["ci (reserve)"])
    job.kill()
    eventually(lambda: not holders())

    job = own_home.spawn("serial-hub", *hold, wait)
    job.stdout.readline()
    own_home.run("release", "--force", device.path)
    assert "ada (release) ended your reservation" in job.stderr.readline()


def test_it_outlasts_the_hub_and_a_damaged_file_is_left_alone(own_home):
    file = own_home.state / "reservations.json"
    own_home.run("reserve", "sim://board", "--for", "1h", "--purpose", "soak")
    own_home.kill_hub()
    refused = own_home.run("--as", "bob", "send", "sim://board", "help", check=False)
    assert "reserved by ada (reserve) for soak" in refused.stderr
    assert "sim-board is reserved by ada" in own_home.run("status").stdout

    own_home.run("stop")
    file.write_text('{"format": 1, "reservations": [{"source": 1}]}')
    assert "is damaged" in own_home.run("reserve", "sim://at", check=False).stderr
    stored = {"source": "sim-at", "address": "sim://at", "user": "cy", "by": "cy (term)"}
    stored |= {"purpose": "soak", "since": 1, "until": now_ms() + 60_000}
    file.write_text(json.dumps({"format": 1, "reservations": [stored]}))
    assert "reserved by cy (term)" in own_home.run("reserve", "sim://at", check=False).stderr


@pytest.mark.parametrize("duration", ["30", "0s", "1M", "31d", "1,5h", "-1m"])
def test_a_duration_that_is_unclear_is_refused(agent, duration):
    with pytest.raises(ToolError, match="'duration'"):
        agent.reserve(ports=["sim://echo"], duration=duration)


def test_an_exports_clients_count_as_the_user_who_made_it(agent, bob, home, device, cleanup):
    def client_of(user):
        (export,) = user.export(port=device.path, tcp="0")["exports"]
        host, port = export["listen"].split(":")
        return cleanup.enter_context(socket.create_connection((host, int(port))))

    source = agent.open(port=device.path)["source"]
    theirs, ours = client_of(bob), client_of(cleanup.enter_context(home.attach("ada")))
    agent.reserve(ports=[source], purpose="soak")
    theirs.sendall(b"no\n")
    (dropped,) = eventually(
        lambda: [e for e in agent.entries(source) if e.get("event") == "dropped"]
    )
    assert "reserved by ada (agent) for soak" in dropped["line"]
    ours.sendall(b"yes\n")
    assert [e["line"] for e in eventually(lambda: agent.entries(source, dir="tx"))] == ["yes"]
    bob.unexport(port=source)
    agent.reserve(release=True)


def test_another_hub_is_told_who_has_the_bridge_and_can_queue(own_home, device, tmp_path):
    device.echo()
    with (
        own_home.bridge("bench", device) as bridge,
        contextlib.closing(Home(tmp_path / "b")) as other,
    ):
        endpoint, ada = str(bridge.endpoint), own_home.agent()
        shutil.copytree(own_home.state / "pairings", other.state / "pairings")
        stranger = other.agent()

        def refusal():
            with pytest.raises(ToolError) as refused:
                stranger.open(endpoint=endpoint)
            assert refused.value.code == "busy"
            return str(refused.value)

        ada.open(endpoint=endpoint)
        assert "for ada (agent); share that hub with SERIAL_HUB_HOST=ssh://" in refusal()
        ada.reserve(ports=[endpoint], purpose="soak")
        eventually(lambda: "for ada (reserved for soak)" in refusal())
        assert ada.transact(data="one\n", match="one\n")["text"] == "one\n"
        eventually(lambda: ada.log_query(contains="to tell the bridge who uses it")["count"])
        ada.close()
        waiting, said = queue(other, "bob", endpoint)
        assert "ada (reserved for soak)" in said
        ada.reserve(release=True)
        assert waiting.wait() == 0, waiting.stderr.read()


def test_only_the_holder_can_cycle_the_power(own_home, device, tmp_path):
    bench = own_home.path / ".config/serial-hub-mcp/devices.toml"
    bench.parent.mkdir(parents=True)
    bench.write_text(
        f'[devices.board]\nport = "{device.path}"\n'
        f'power = {{ off = ["touch", "{tmp_path}/cut"], on = ["true"], off_ms = 1 }}'
    )
    cycle = {"reset": "power", "budget_ms": 50}
    with own_home.attach("bob") as bob, own_home.attach("cy") as cy:
        bob.reserve(ports=["board"])
        for user in (bob, cy):
            user.open(port="board")
        with pytest.raises(ToolError, match="reserved by bob"):
            cy.receive(**cycle)
        assert not (tmp_path / "cut").exists()
        bob.receive(**cycle)
        assert (tmp_path / "cut").exists()


@pytest.mark.parametrize("reach", ["bridge"], indirect=True)
def test_a_bridge_is_claimed_under_the_name_that_it_keeps(own_home, agent, where):
    """Telling it another name takes a reconnection."""
    agent.reserve(ports=[name_of(where)])
    opened = agent.open(**where)
    entries = agent.entries(opened["source"], dir="event")
    assert [each["by"] for each in entries if each["event"] == "opened"] == opened["shared_with"]


@pytest.mark.parametrize("reach", ["bridge"], indirect=True)
def test_an_open_bridge_is_back_when_it_has_been_reserved_or_released(own_home, agent, where):
    opened = agent.open(**where)
    for release, times in ((False, 1), (True, 2)):
        agent.reserve(ports=[name_of(where)], release=release)
        entries = agent.entries(opened["source"], dir="event")
        assert [each["event"] for each in entries].count("reconnected") == times
