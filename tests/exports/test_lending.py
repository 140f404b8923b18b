"""serial-hub with, on real flashers."""

import os
import random
import signal
import sys
import termios

import pytest

from support import arduino
from support.agent import ToolError
from support.home import is_alive
from support.raw_repl import raw_repl
from support.waiting import PATIENCE_S, eventually

HOLD = """
import os, sys, serial
port = serial.serial_for_url(sys.argv[1], 9600)
port.write(b"hello")
print(os.getpid(), port.read(2).decode(), flush=True)
port.read(1)
"""


@pytest.fixture(scope="session")
def simavr(tmp_path_factory):
    return arduino.build(tmp_path_factory.mktemp("simavr"))


def avrdude(port, image):
    return ["avrdude", "-c", "arduino", "-p", "m328p", "-P", port, "-U", f"flash:w:{image}:r"]


def test_avrdude_flashes_an_uno_and_others_read_only_the_new_sketch(
    anywhere, home, agent, device, simavr, tmp_path
):
    (image := tmp_path / "app.bin").write_bytes(
        arduino.sketch("!") + random.Random(1).randbytes(998)
    )
    with arduino.uno(simavr, device):
        command = avrdude("{pty}", image)
        done = home.run("with", anywhere.source, "--reset", "arduino", "--", *command)
        assert "1014 bytes of flash verified" in done.stderr
        assert agent.receive(match="!", budget_ms=PATIENCE_S * 1000)["text"] == "!"
    assert agent.entries(anywhere.source, dir="tx") == []
    assert agent.logged_stream(anywhere.source) == b"!"
    (returned,) = anywhere.events("returned")
    assert returned.startswith("back from avrdude: it sent 1")


@pytest.mark.parametrize("address", ["{pty}", "socket://{tcp}", "{rfc2217}"])
def test_mpremote_copies_a_file_unseen(anywhere, home, agent, device, tmp_path, cleanup, address):
    (board := tmp_path / "board").mkdir()
    (original := tmp_path / "data.bin").write_bytes(bytes(range(256)) * 4)
    cleanup.enter_context(raw_repl(device, board))
    command = [sys.executable, "-m", "mpremote", "connect", address, "cp", original, ":data.bin"]
    home.run("with", anywhere.source, "--", *command)
    assert (board / "data.bin").read_bytes() == original.read_bytes()
    assert agent.read()["text"] == ""


@pytest.mark.parametrize(
    ("victim", "number", "address", "status"),
    [
        ("program", signal.SIGKILL, "{pty}", 128 + 9),
        ("with", signal.SIGTERM, "{rfc2217}", 128 + 15),
        ("with", signal.SIGKILL, "{pty}", -9),
    ],
)
def test_the_port_comes_back_as_it_was_whoever_is_killed(
    anywhere, home, agent, device, victim, number, address, status
):
    device.on_data = lambda _: device.send(b"OK") if device.received == b"hello" else None
    command = ["--reset", "D0R0", "--", sys.executable, "-c", HOLD, address]
    lender = home.spawn("serial-hub", "with", anywhere.source, *command)
    pid, reply = lender.stdout.readline().split()
    assert (reply, device.speed(), agent.status()["dtr"]) == ("OK", termios.B9600, False)
    with pytest.raises(ToolError, match=r"held by .*python"):
        agent.write(data="x", timeout_ms=1)

    os.kill(int(pid) if victim == "program" else lender.pid, number)
    assert lender.wait(PATIENCE_S) == status
    eventually(lambda: not is_alive(int(pid)))
    agent.await_status(lease=None, baud_rate=115200, dtr=True, rts=True)
    device.echo()
    assert agent.read()["text"] == ""
    assert agent.transact(data="back", match="back")["text"] == "back"
    eventually(lambda: len(agent.get_status()["connections"]) == 1)


def test_all_that_a_quick_program_wrote_is_sent_after_the_reset(anywhere, home, device):
    seen = []
    device.on_data = lambda _: seen.append([change.dtr for change in device.line_changes()[-2:]])
    command = ["sh", "-c", "head -c 3000 /dev/zero > $0; exit 7", "{pty}"]
    done = home.run("with", anywhere.source, "--reset", "dtr", "--", *command, check=False)
    assert (done.returncode, done.stderr) == (7, "")
    eventually(lambda: device.received == bytes(3000))
    assert seen[0] == [0, 1]


def test_the_devices_own_reset_may_take_the_port_off_the_usb(home, device, new_device, cleanup):
    relay = new_device()
    relay.on_data = lambda _: device.unplug() or device.plug()
    (file := home.path / ".config/serial-hub-mcp/devices.toml").parent.mkdir(
        parents=True, exist_ok=True
    )
    cleanup.callback(file.unlink)
    file.write_text(f"""[devices.board]\nport = "{device.path}"
        reset = {{ device = "relay", send = "R", unplugs = true }}
        [devices.relay]\nport = "{relay.path}" """)
    home.run("with", "board", "--reset", "reset", "--", "sh", "-c", "printf hi > {pty}")
    device.expect(b"hi")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["--", "true"], 1, "put {pty}, {rfc2217} or {tcp} there"),
        (["--", "no-such-flasher", "{pty}"], 127, "cannot run no-such-flasher"),
        (["--", "true", "{tcp}"], 0, "true never opened the port"),
        (["--reset", "arduino", "--", "true", "{pty}"], 1, "no control lines"),
        (["--reset", "uno", "--", "true", "{pty}"], 1, "or pass one of: esp_reset"),
    ],
)
def test_a_mistake_is_told_and_leaves_the_port_free(home, device, words, status, message):
    done = home.run("with", device.path, *words, check=False)
    assert (done.returncode, message in done.stderr) == (status, True), done.stderr
    assert not device.is_held()


def test_it_fails_if_the_hub_stops_while_the_program_runs(own_home, device):
    program = [sys.executable, "-c", "from serial_hub.ipc import locator; locator.stop_hub()"]
    done = own_home.run("with", device.path, "--", *program, "{pty}", check=False)
    assert (done.returncode, "the hub stopped while" in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize("then", ["", "; read answer <&3"])
def test_a_program_whose_bytes_are_refused_fails_and_does_not_wait(home, agent, device, then):
    agent.open(port=device.path)
    agent.write(data="rm -r ")
    agent.close()
    script = f"exec 3<>$0; echo reboot >&3{then}"
    done = home.run("with", device.path, "--", "sh", "-c", script, "{pty}", check=False)
    assert done.returncode == 1
    assert "left an unfinished line" in done.stderr
    assert device.received == b"rm -r "
