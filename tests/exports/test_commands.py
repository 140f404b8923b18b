import json
import os
import re
import socket
import termios

import pytest
import serial

from serial_hub.errors import HubError
from serial_hub.serve.config import Config
from support.exported import connect, is_closed, read_until
from support.firmware import ROOT
from support.home import is_alive
from support.waiting import PATIENCE_S, eventually


def await_line(process, pattern):
    for line in process.stderr:
        if found := re.search(pattern, line):
            return found[0]
    raise AssertionError(f"it ended without {pattern}")


def test_an_export_keeps_an_on_demand_hub_alive_until_unexport(own_home, device):
    own_home.env["SERIAL_HUB_MCP_IDLE_EXIT_MS"] = "0"
    printed = own_home.run("export", device.path, "--tcp", "0", "--pty", "tty", "-b", "9600").stdout
    url, link = printed.split()
    pid = own_home.hub_pid()
    assert (link, device.speed()) == (str(own_home.project / "tty"), termios.B9600)
    with connect(url) as client:
        device.echo()
        client.sendall(b"hello\n")
        assert read_until(client, b"\n") == b"hello\n"
        listed = json.loads(own_home.run("exports", "--json").stdout)["exports"]
        assert [(each["address"], len(each["clients"])) for each in listed] == [(url, 1), (link, 0)]
        assert url in own_home.run("status").stdout
        own_home.run("unexport", device.path)
        assert is_closed(client)
    assert not os.path.lexists(link)
    eventually(lambda: not is_alive(pid))


def test_serve_waits_for_an_absent_port_and_takes_over_its_own_stale_link(own_home, device):
    link = own_home.project / "tty"
    own_home.run("export", device.path, "--pty", link)
    own_home.kill_hub()
    assert link.is_symlink()
    device.unplug()
    text = f"""\ufeff[hub]
        logs_dir = "logs"
        [[ports]]
        port = "{device.path}"
        baud_rate = 9600
        tcp = 0
        pty = "tty"
    """
    (own_home.project / "hub.toml").write_text(text, newline="\r\n")
    hub = own_home.spawn("serial-hub", "serve", "--config", "hub.toml")
    await_line(hub, "waiting for")
    url = await_line(hub, r"socket://\S+")
    with connect(url) as early:
        assert is_closed(early)

    device.plug()
    await_line(hub, "opened .* at 9600 8N1")
    device.echo()
    with serial.Serial(str(link), 9600, timeout=PATIENCE_S) as port:
        port.write(b"hello\n")
        assert port.readline() == b"hello\n"
    hub.terminate()
    assert hub.wait(PATIENCE_S) == 0
    assert not link.is_symlink()
    assert "hello" in "".join(path.read_text() for path in own_home.project.glob("logs/*/*.jsonl"))


def test_serve_stops_at_an_address_that_is_taken(own_home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        (own_home.project / "hub.toml").write_text(
            '[[ports]]\nport = "sim://board"\npty = "tty"\n'
            f'[[ports]]\nport = "absent"\ntcp = {taken.getsockname()[1]}\n'
        )
        failed = own_home.run("serve", "--config", "hub.toml", check=False)
    assert failed.returncode == 1
    assert "hub.toml:4: port 2: cannot listen on" in failed.stderr
    assert not (own_home.project / "tty").is_symlink()


def test_export_refuses_a_port_together_with_an_endpoint(home):
    arguments = {"port": "sim://echo", "endpoint": "sim://board", "tcp": 0}
    refused = home.run("call", "export", json.dumps(arguments), check=False)
    assert "an endpoint goes with none of" in refused.stderr


def test_the_example_is_valid(home):
    done = home.run("serve", "--check", "--config", ROOT / "examples/hub.toml", "--json")
    result = json.loads(done.stdout)
    assert (result["valid"], len(result["ports"])) == (True, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[ports]]\nport = /dev/x", "not valid TOML: .*line 2"),
        ('[[ports]]\nport="a"\n\n[[ports]]\nport="b"\nbaud=1', ":4: port 2: .*mean 'baud_rate'"),
        ('[[ports]]\nport="a"\ntcp="0.0.0.0:4000"', ":1: port 1: .*not on loopback"),
        ('[[ports]]\nport="a"\ntcp=4000\n[[ports]]\nport="b"\nrfc2217=":4000"', "port 1 has 127"),
        ('[[ports]]\nport="socket://bench"', "port 1: .*write socket://host:port"),
        ('[[ports]]\nport="a"\nendpoint="sim://board"', "port 1: an endpoint goes with none of"),
        ("[[ports]]\nbaud_rate=9600", "names no device"),
        ('[ports]\nport="a"', r":1: write \[\[ports\]\]"),
        ('[[port]]\nport="a"', r"\[\[ports\]\]"),
        ('[hub]\n\nlog_retain_bytes="lots"', ":3: log_retain_bytes=lots is not valid"),
        ("[hub]\nlog_retain=1", ":2: unknown setting .*mean 'log_retain_bytes'"),
        ("log_mem=1", r"belongs under \[hub\]"),
        ('[[ports]]\nport="sim://bored"', "port 1: .*mean 'board'"),
        pytest.param("a=" + "[" * 5000, "not valid TOML", id="deep"),
        ("format=2", "has format 2"),
    ],
)
def test_a_mistake_is_reported_by_place_and_cause(tmp_path, text, message):
    (tmp_path / "hub.toml").write_text(text)
    with pytest.raises(HubError, match=message):
        Config.load(tmp_path / "hub.toml")
