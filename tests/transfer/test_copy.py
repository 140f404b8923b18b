"""`put_file` and `get_file` with real shells, lrzsz, MicroPython and U-Boot."""

import hashlib
import json
import random
import re
import shutil
import signal
import time
import zlib

import pytest

import serial_hub
from serial_hub.cli.cp import on_device
from support.agent import ToolError
from support.shells import (
    PASSWORD,
    SHELLS,
    USER,
    login_command,
    micropython,
    on_terminal,
)
from support.u_boot import LOAD_ADDRESS, stop_autoboot, u_boot
from support.waiting import eventually

KERNEL = b"[   12.345678] usb 1-1: new device C number %d\r\n"
UNTIMED = b"random: crng init done %d\r\n"
# Every byte, what ends a transfer or a shell, and text that looks like the kernel's.
CONTENT = (
    bytes(range(256)) + b"\x18" * 12 + b"\r\n[    1.000000] in the file\r\ntouch ran\n" * 200
) + random.Random(0).randbytes(30_000)
ODD_NAME = "-a b'c\"d$(touch ran)`e`;*%s\\é"
BASICS = ["stty", "rm", "mv", "cp", "wc", "dd", "head", "chmod", "readlink"]
WAYS = {
    "zmodem": ["rz", "sz", "sha256sum"],
    "base64": ["base64", "md5sum"],
    "printf": ["od", "cksum"],
}


class Board:
    def __init__(self, agent, device, folder, cleanup):
        self.agent, self.device, self._cleanup = agent, device, cleanup
        self.here, self.there, self._programs = (folder / n for n in ("here", "there", "bin"))
        for each in (self.here, self.there, self._programs):
            each.mkdir()
        (self.here / "file").write_bytes(CONTENT)

    def start(self, programs, shell="dash", basics=BASICS):
        for name in [*basics, *programs]:
            (self._programs / name).symlink_to(shutil.which(name) or shutil.which("busybox"))
        command = [micropython()] if shell == "micropython" else SHELLS[shell]
        command = ["env", f"PATH={self._programs}", shutil.which(command[0]), *command[1:]]
        terminal = on_terminal(self.device, command, self.there, HOME=str(self.there))
        self._cleanup.enter_context(terminal)

    def add_program(self, name, script):
        (self._programs / name).write_bytes(b"#!/bin/sh\n%s\n" % script)
        (self._programs / name).chmod(0o755)

    def start_for(self, way):
        self.start(WAYS.get(way, []), "micropython" if way == "repl" else "dash")

    def put(self, remote="copy"):
        return self.agent.put_file(path=str(self.here / "file"), remote=remote)

    def get(self, remote="copy", name="back", **more):
        return self.agent.get_file(remote=remote, path=str(self.here / name), **more)

    def round_trip(self, remote="copy"):
        (self.here / "back").unlink(missing_ok=True)
        results = self.put(remote), self.get(remote)
        content = (self.here / "file").read_bytes()
        assert (self.there / remote).read_bytes() == content == (self.here / "back").read_bytes()
        return results

    def cancel(self, tool, name, remote):
        """Once the copy is under way."""
        told = self.agent.notifications
        told.clear()
        path = str(self.here / name)
        copying = self.agent.start(tool, {"progressToken": 1}, path=path, remote=remote)
        eventually(lambda: any("progress" in each["method"] for each in told))
        copying.cancel()

    def files(self):
        return sorted(each.name for each in self.there.iterdir())

    def answers(self):
        done = self.agent.run(command="print(6*7)" if self._is_repl() else "echo $((6*7))")
        return done["output"] == "42\n"

    def _is_repl(self):
        return b"sys.stdin" in self.device.received


@pytest.fixture
def board(new_agent, device, tmp_path, cleanup):
    agent = new_agent(allow_dirs=str(tmp_path / "here"))
    return Board(agent, device, tmp_path, cleanup)


@pytest.fixture
def local(board):
    board.source = board.agent.open(port=board.device.path)["source"]
    return board


def interrupt_with(device, line, at):
    """Print the line in the midst of the device's output, after each count of bytes in `at`."""
    send, sent, due, printed = device.send, 0, list(at), []

    def interrupted(data):
        nonlocal sent
        while due and due[0] < sent + len(data):
            cut = due.pop(0) - sent
            printed.append(line % len(printed))
            send(data[:cut] + printed[-1])
            data, sent = data[cut:], sent + cut
        send(data)
        sent += len(data)

    device.send = interrupted
    return printed


@pytest.mark.parametrize(
    ("shell", "programs", "methods", "checksum"),
    [
        ("bash", WAYS["zmodem"], ["zmodem", "zmodem"], "sha256"),
        ("dash", WAYS["base64"], ["base64", "base64"], "md5"),
        ("dash", WAYS["printf"], ["printf", "od"], "cksum"),
        ("dash", ["hexdump", "crc32"], ["printf", "hexdump"], "crc32"),
        ("bash", ["xxd"], ["printf", "xxd"], "read back"),
        ("busybox", ["base64", "sha256sum"], ["base64", "base64"], "sha256"),
        ("micropython", [], ["repl", "repl"], "sha256"),
    ],
)
def test_any_bytes_go_both_ways_under_any_name(local, shell, programs, methods, checksum):
    local.start(programs, shell)
    results = local.round_trip(ODD_NAME)
    assert [each["method"] for each in results] == methods
    assert {each["checksum"].partition(":")[0] for each in results} == {checksum}
    assert not any(each.get("retries") for each in results)
    (local.here / "file").write_bytes(b"")
    local.round_trip(ODD_NAME)
    assert local.files() == [ODD_NAME]
    assert local.answers()
    assert len(local.agent.logged_stream(local.source)) < 2500


def test_what_the_device_prints_meanwhile_keeps_its_character_set(board):
    source = board.agent.open(port=board.device.path, charset="gbk")["source"]
    message = "mv: 空间不足".encode("gbk") + b" \xff"
    board.start(["base64", "md5sum"], basics=[name for name in BASICS if name != "mv"])
    board.add_program("mv", b"echo '%s'; exit 1" % message)
    with pytest.raises(ToolError, match="in place: mv: 空间不足 \ufffd"):
        board.put()
    assert message in board.agent.logged_stream(source)


def test_a_shell_with_no_stty_echoes_in_vain(local):
    local.start(WAYS["base64"], basics=set(BASICS) - {"stty"})
    local.round_trip()
    assert len(local.agent.logged_stream(local.source)) < 1000


@pytest.mark.parametrize("way", ["zmodem", "base64", "repl"])
def test_kernel_lines_reach_the_log_and_the_files_text_does_not(board, where, way):
    source = board.agent.open(**where)["source"]
    board.start_for(way)
    assert board.put()["checksum"] in (
        f"{name}:{hashlib.new(name, CONTENT).hexdigest()}" for name in ("sha256", "md5")
    )
    printed = interrupt_with(board.device, KERNEL, [*range(300, 2000, 331), 5003, 20_000, 31_000])
    board.round_trip()
    logged = board.agent.logged_stream(source)
    assert [logged.count(line) for line in printed] == [1] * 9
    assert b"in the file" not in logged
    assert b"\x18" not in logged


@pytest.mark.parametrize("way", ["zmodem", "base64"])
def test_a_line_with_no_time_stamp_costs_a_retry(local, way):
    local.start_for(way)
    local.put()
    interrupt_with(local.device, UNTIMED, [9000])
    assert local.get()["retries"] == 1
    assert (local.here / "back").read_bytes() == CONTENT


@pytest.mark.parametrize("way", ["zmodem", "base64", "repl"])
def test_bytes_that_the_device_drops_are_sent_again(local, way):
    local.start_for(way)
    deliver, count = local.device.on_data, 0

    def overrun(data):
        nonlocal count
        at, count = 9100 - count, count + len(data)
        deliver(data[:at] + data[at + 3 :] if 0 <= at < len(data) else data)

    local.device.on_data = overrun
    assert local.round_trip()[0]["retries"]


@pytest.mark.parametrize("way", ["zmodem", "base64", "repl"])
@pytest.mark.parametrize("tool", ["put_file", "get_file"])
def test_cancelling_leaves_the_prompt_and_the_old_file(local, way, tool):
    local.start_for(way)
    (local.there / "copy").write_bytes(old := CONTENT[::-1] * 20)
    (local.here / "file").write_bytes(CONTENT * 20)
    send = local.device.send
    local.device.send = lambda data: (time.sleep(0.02), send(data))
    local.cancel(tool, "file" if tool == "put_file" else "back", "copy")
    assert local.answers()
    assert (local.files(), (local.there / "copy").read_bytes()) == (["copy"], old)
    assert not (local.here / "back").exists()
    assert len(local.agent.logged_stream(local.source)) < 1500


@pytest.mark.parametrize("way", ["zmodem", "base64"])
def test_a_full_disk_is_an_error_and_no_data_is_run(local, way):
    local.start_for(way)
    local.agent.run(command="trap '' XFSZ; ulimit -f 4")
    with pytest.raises(ToolError, match=r"free space|too large"):
        local.put()
    assert local.answers()
    assert local.files() == []


def test_a_copy_that_does_not_match_is_not_put_in_place(local):
    local.start_for("base64")
    deliver = local.device.on_data
    local.device.on_data = lambda data: deliver(data.replace(b"AAECAwQF", b"AAECAwQG"))
    with pytest.raises(ToolError, match="does not match"):
        local.put()
    assert local.files() == []


def test_folders_links_and_modes_are_treated_as_by_cp(local):
    local.start([*WAYS["zmodem"], "od"])
    (local.here / "file").chmod(0o755)
    assert local.put("~")["remote"] == "~/file"
    assert (local.there / "file").stat().st_mode & 0o100
    (local.there / "file").chmod(0o640)
    (local.there / "link").symlink_to("file")
    local.round_trip("link")
    assert (local.there / "link").is_symlink()
    assert (local.there / "file").stat().st_mode & 0o777 == 0o640
    assert local.get("link", "")["path"] == str(local.here / "link")
    local.get("/proc/version", "version")
    assert (local.here / "version").read_text().startswith("Linux")


@pytest.mark.parametrize("way", ["base64", "repl"])
def test_refusals_name_the_cause(local, tmp_path, way):
    local.start_for(way)
    for attempt, cause in [
        (lambda: local.get("missing"), "no file missing"),
        (lambda: local.get("."), "not a regular file|is a folder"),
        (lambda: local.put("no/folder"), "no folder for"),
        (lambda: local.put("two\nlines"), "control characters"),
        (lambda: local.get("copy", "file"), "already exists"),
        (lambda: local.get("copy", "../outside"), "outside the allowed"),
        (lambda: local.agent.put_file(path=str(tmp_path / "x"), remote="x"), "outside the allowed"),
    ]:
        with pytest.raises(ToolError, match=cause):
            attempt()
    assert local.answers()
    assert local.files() == []


def test_u_boot_loads_memory_and_shows_it(local):
    (local.here / "file").write_bytes(content := CONTENT[:3001] + b"\x1a" * 4)
    with u_boot(local.device):
        stop_autoboot(local.agent)
        assert local.put(f"{LOAD_ADDRESS:#x}")["checksum"] == f"crc32:{zlib.crc32(content):08x}"
        printed = interrupt_with(local.device, KERNEL, [4000])
        assert local.get(f"{LOAD_ADDRESS:x}+$filesize")["bytes"] == len(content)
        assert (local.here / "back").read_bytes() == content
        logged = local.agent.logged_stream(local.source)
        assert printed[0] in logged
        assert b"in the file" not in logged
        with pytest.raises(ToolError, match="memory in place of files"):
            local.put("file.bin")
        (local.here / "file").write_bytes(CONTENT * 50)
        local.cancel("put_file", "file", f"{LOAD_ADDRESS:#x}")
        assert local.agent.run(command="echo back")["output"] == "back\n"
        local.cancel("get_file", "flash", "0+100000")
        assert local.agent.run(command="echo back")["output"] == "back\n"


def test_u_boot_with_no_crc32_is_read_back(local):
    (local.here / "file").write_bytes(content := CONTENT[:1001])
    with u_boot(local.device, without=["crc32"]):
        stop_autoboot(local.agent)
        assert local.put(f"{LOAD_ADDRESS:#x}")["checksum"] == "read back"
        assert local.get(f"{LOAD_ADDRESS:x}+$filesize")["checksum"] == "read back"
    assert (local.here / "back").read_bytes() == content


def test_u_boot_says_which_command_it_lacks(local):
    def send_with_a_pause(data, send=local.device.send):
        for part in re.split(rb"(?<=k)", data):  # As in "Unknown command".
            send(part)
            time.sleep(0.15 * part.endswith(b"k"))

    local.device.send = send_with_a_pause
    with u_boot(local.device, without=["loady", "md"]):  # That renames bootcmd too.
        assert local.agent.receive(on=[["autoboot", " "]], match="=> ", budget_ms=30_000)["matched"]
        with pytest.raises(ToolError, match="has no loady"):
            local.put(f"{LOAD_ADDRESS:#x}")
        with pytest.raises(ToolError, match="has no md"):
            local.get("0+10")
        assert local.agent.run(command="echo back")["output"] == "back\n"


@pytest.fixture
def at_login(own_home, board, tmp_path, cleanup):
    """Starts busybox's login without those applets."""

    def start(missing):
        (tmp_path / "password").write_text(PASSWORD)
        login = {"user": USER, "password_file": str(tmp_path / "password")}
        profile = {"name": "board", "port": board.device.path, **login}
        own_home.run("call", "profile_save", json.dumps(profile))
        board.agent.open(port="board")
        command = login_command(tmp_path / "root", missing.split())
        cleanup.enter_context(on_terminal(board.device, command, tmp_path))
        board.there = tmp_path / "root/root"

    return start


NO_CHECKSUM = "sha256sum sha1sum md5sum sha512sum crc32"


@pytest.mark.parametrize(
    ("missing", "checksum"),
    [
        ("", "sha256"),
        (f"{NO_CHECKSUM} base64 od stty cp head readlink chmod", "read back"),
    ],
)
@pytest.mark.needs_root
def test_a_copy_logs_in_and_makes_do_with_the_applets_there_are(at_login, board, missing, checksum):
    at_login(missing)
    assert {each["checksum"].partition(":")[0] for each in board.round_trip()} == {checksum}
    assert board.answers()


@pytest.mark.parametrize(
    ("missing", "cause"),
    [("mv", "mv: not found"), ("wc", "wc: not found"), (f"{NO_CHECKSUM} dd", "it needs dd")],
)
@pytest.mark.needs_root
def test_a_copy_names_the_applet_that_it_lacks(at_login, board, missing, cause):
    at_login(missing)
    with pytest.raises(ToolError, match=cause):
        board.round_trip()
    assert not any(name.endswith(".part") for name in board.files())
    assert board.answers()


def test_the_command_line_and_python_copy_too(board, home, monkeypatch):
    board.start_for("zmodem")
    port, here = board.device.path, board.here
    assert "verified" in home.run("cp", str(here / "file"), f"{port}:").stderr
    home.run("cp", f"{port}:file", str(here / "a:b"))
    assert (here / "a:b").read_bytes() == CONTENT
    (here / "a:b").write_text("old")
    assert "pass --overwrite" in home.run("cp", f"{port}:file", here / "a:b", check=False).stderr
    home.run("cp", "--overwrite", f"{port}:file", here / "a:b")
    assert (here / "a:b").read_bytes() == CONTENT
    assert "PORT:REMOTE" in home.run("cp", "one", "two", check=False).stderr

    monkeypatch.setenv("SERIAL_HUB_MCP_STATE_DIR", str(home.state))
    monkeypatch.chdir(here)
    steps = []
    with serial_hub.open(port) as opened:
        opened.put_file("file", "again", progress=lambda done, total, _: steps.append(done / total))
        assert opened.get_file("again", "new/").path.read_bytes() == CONTENT
    assert steps[-1] == 1


def test_ctrl_c_on_the_command_line_leaves_no_draft(local, home):
    local.start_for("zmodem")
    (local.here / "file").write_bytes(CONTENT * 100)
    send = local.device.send
    local.device.send = lambda data: (time.sleep(0.02), send(data))
    copying = home.spawn("serial-hub", "cp", str(local.here / "file"), f"{local.device.path}:")
    eventually(lambda: len(local.device.received) > 20_000)
    copying.send_signal(signal.SIGINT)
    assert copying.wait()
    assert local.answers()
    assert local.files() == []


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("app.bin", None),
        ("board:", ("board", "")),
        ("/dev/ttyUSB7:/tmp/a:b", ("/dev/ttyUSB7", "/tmp/a:b")),
        ("tcp://bench:7000:/tmp/a", ("tcp://bench:7000", "/tmp/a")),
        ("tcp://[::1]:7000:40200000", ("tcp://[::1]:7000", "40200000")),
        ("tcp://bench:a", ("tcp://bench", "a")),
        ("tcp://bench:7000", None),
    ],
)
def test_cp_tells_the_port_from_the_remote_name(word, expected):
    assert on_device(word) == expected
