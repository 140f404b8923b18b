import re
import signal
import termios
import time
from pathlib import Path

import pytest

from support.agent import ToolError
from support.device import end_exclusive_mode
from support.terminal import ESCAPE
from support.uart import rate_of, talking
from support.waiting import eventually


@pytest.fixture
def attach(in_terminal):
    def start(*arguments):
        terminal = in_terminal("term", *arguments)
        terminal.shows("q quits")
        return terminal

    return start


def test_a_person_and_an_agent_share_a_port(device, name, source, agent, attach):
    device.send(b"booted earlier\r\n> ")
    agent.receive(match="> ")
    terminal = attach(name)
    terminal.shows("with ada (agent)")
    device.echo()

    terminal.type("ls\x03\x1b[Aé")
    device.expect("ls\x03\x1b[Aé".encode())
    with pytest.raises(ToolError, match=r"ada \(term\) is in the middle of typing"):
        agent.write(data="reboot\r")
    terminal.type("\r")
    device.expect(b"\r")
    device.on_data = None
    device.send(b"\n\n\n\x1b[31mprompt> ")
    terminal.shows("prompt>")

    agent.write(data="version\r")
    agent.annotate(text="looking \x1b]0;x\x07")
    terminal.shows(r"[ada (agent): looking \x1b]0;x\x07]")
    assert b"\x1b[0;2m[ada (agent) sent: version\\r]" in terminal.output
    device.send(b"still red")
    terminal.shows("prompt> still red")
    assert terminal.screen.buffer[terminal.screen.cursor.y][10].fg == "red"
    assert terminal.lines().count("booted earlier") == 1

    terminal.command("q")
    assert terminal.wait() == 0
    assert terminal.modes() == terminal.modes_at_start


def test_the_keys_that_act_on_the_line(device, reach, agent, attach):
    device.add_control_lines()
    opened = agent.open(**reach(device))
    terminal = attach(opened["source"])
    terminal.command("r")
    eventually(lambda: (0, 1) in [(each.dtr, each.rts) for each in device.line_changes()])
    terminal.command("b")
    eventually(lambda: any(each.breaking for each in device.line_changes()))
    terminal.command("s9601\x7f0\r")
    terminal.shows("[ada (term): reconfigured to 9600 8N1]")
    assert device.speed() == termios.B9600
    terminal.command("sfast\r")
    terminal.shows("'baud_rate' should be a valid integer")
    terminal.command("d")
    terminal.command("i")
    terminal.shows("DTR released, RTS asserted")
    terminal.command(ESCAPE)
    device.expect(ESCAPE.encode())
    assert device.received == ESCAPE.encode()


def test_views(device, attach):
    terminal = attach(device.path, "--charset", "gbk", "--newline", "crlf")
    device.send("温度\nsecond\n".encode("gbk"))
    assert terminal.shows("second") == "second"
    terminal.shows("温度")
    terminal.type("度\r")
    device.expect("度\r\n".encode("gbk"))
    terminal.command("clatin1\r")
    terminal.command("t")
    terminal.shows("timestamps on")
    device.send(b"caf\xe9\r\n")
    assert re.fullmatch(r"\d\d:\d\d:\d\d\.\d{3} café", terminal.shows("café"))
    terminal.command("t")
    terminal.command("h")
    terminal.shows("hex view on")
    device.send(b"\x00\xffAB")
    assert terminal.shows("41 42").split()[1:] == ["00", "ff", "41", "42", "..AB"]
    terminal.command("?")
    terminal.shows("send a BREAK")


def test_a_device_cannot_command_the_terminal_nor_leave_it_changed(device, attach):
    terminal = attach(device.path)
    for byte in b"\x1b]0;pwned\x07\x1b]52;c;eA==\x1b\\\xc2\x9b21t\x1b[6n\x1b[?25l\x1b[32mgreen":
        device.send(bytes([byte]))
    assert terminal.shows("green") == "green"
    assert not re.search(rb"pwned|\]52|21t|6n", terminal.output)
    terminal.process.send_signal(signal.SIGTERM)
    assert terminal.wait() == 128 + signal.SIGTERM
    assert terminal.modes() == terminal.modes_at_start
    eventually(lambda: not terminal.screen.cursor.hidden)


def test_a_password_reaches_only_the_device(device, agent, attach):
    source = agent.open(port=device.path)["source"]
    terminal = attach(device.path)
    terminal.command("p\x1b[200~hunter2\x1b[201~")
    terminal.shows("*******")
    device.send(b"meanwhile\r\n")
    terminal.shows("meanwhile")
    terminal.type("\r")
    device.expect(b"hunter2\r")
    assert device.received == b"hunter2\r"
    assert [entry["line"] for entry in agent.entries(source, dir="tx")] == ["*******"]
    assert b"hunter2" not in terminal.output


def test_a_line_typed_at_a_password_prompt_is_hidden_and_the_typist_is_told(
    home, device, agent, attach
):
    source = agent.open(port=device.path)["source"]
    terminal = attach(device.path)
    device.send(b"Password: ")
    terminal.shows("Password:")
    terminal.type("hunter2\r")
    terminal.shows("this line is hidden")
    device.expect(b"hunter2\r")
    device.send(b"\r\nRetype password: ")
    terminal.shows("Retype password:")
    assert "this line is hidden" in home.run("send", device.path, "hunter2", "--no-reply").stderr
    assert "".join(entry["line"] for entry in agent.entries(source, dir="tx")) == "*" * 14


def test_a_paste_is_paced_and_ctrl_c_stops_it(device, attach):
    terminal = attach(device.path, "--char-delay", "5", "--line-delay", "100")
    started = time.monotonic()
    terminal.type("0123456789\r" * 3 + "x" * 3000)
    device.expect(b"0123456789\r" * 3 + b"x")
    assert time.monotonic() - started >= 33 * 0.005 + 3 * 0.1
    terminal.type("\x03")
    terminal.shows("that were waiting are not sent")
    device.expect(b"x\x03")


def test_the_rest_of_a_paste_does_not_follow_a_replug(device, attach):
    terminal = attach(device.path, "--line-delay", "2000")
    terminal.type("cd /tmp\rrm -r *\r")
    device.expect(b"cd /tmp\r")
    device.unplug()
    device.plug()
    terminal.shows("reconnected")
    terminal.type("next")
    device.expect(b"next")
    assert device.received == b"cd /tmp\rnext"


def test_keys_under_a_lease_are_refused_and_never_sent_later(device, home, attach):
    terminal = attach(device.path)
    with home.attach("ci") as job:
        job.open(port=device.path)
        job.lease(purpose="test_boot")
        terminal.type("r")
        terminal.shows("held by ci (term) for test_boot; nothing was sent")
        job.release()
    terminal.type("ok")
    device.expect(b"ok")
    assert device.received == b"ok"


def test_a_stalled_terminal_falls_behind_alone_and_is_told(device, agent, attach):
    agent.open(port=device.path, rx_buffer_size=1000)
    terminal = attach(device.path)
    terminal.process.send_signal(signal.SIGSTOP)
    device.send(b"\0" * 50_000)
    agent.await_status(bytes_in=50_000)
    terminal.process.send_signal(signal.SIGCONT)
    terminal.shows("bytes missing")


def test_it_survives_unplugging(device, name, source, attach):
    terminal = attach(name)
    Path(device.path).unlink()  # Or it would lead to whichever pty gets that number next.
    device.unplug()
    terminal.shows("[disconnected")
    device.plug()
    terminal.shows("[reconnected]")
    device.echo()
    terminal.type("back")
    terminal.shows("back")


def test_it_survives_a_hub_that_dies_and_respects_one_that_is_stopped(own_home, device, attach):
    terminal = attach(device.path)
    terminal.command("s9600\r")
    terminal.command("i")
    terminal.shows("9600 8N1, open")
    own_home.kill_hub()
    end_exclusive_mode(device.path)
    terminal.shows(f"attached again to {device.path} at 9600")
    terminal.shows("bytes missing")
    own_home.run("stop")
    terminal.shows("the hub was stopped")
    assert "no hub" in own_home.run("status").stdout
    device.echo()
    terminal.type("hello")
    terminal.shows("hello")


def test_what_a_bridge_kept_while_the_hub_was_dead_is_shown_once(own_home, device, attach):
    with own_home.bridge("keeper", device):
        terminal = attach("keeper")
        device.send(b"before\r\n")
        terminal.shows("before")
        own_home.kill_hub()
        device.send(b"meanwhile\r\n")
        terminal.shows("meanwhile")
        device.send(b"after\r\n")
        terminal.shows("after")
        shown = [line for line in terminal.lines() if line.isalpha()]
        assert shown == ["before", "meanwhile", "after"]
        terminal.command("q")
        assert terminal.wait() == 0


def test_it_waits_for_a_port_and_passes_cursor_queries_if_asked(device, in_terminal, tmp_path):
    later = tmp_path / "later"
    terminal = in_terminal("term", later, "--wait", "--cursor-reports", "--escape", "a")
    terminal.shows("serial-hub: cannot open")
    later.symlink_to(device.tty_name)
    terminal.shows("Ctrl-A q quits")
    device.send(b"\x1b[6n\x1b[21tasked")
    terminal.shows("asked")
    assert b"\x1b[6nasked" in terminal.output
    terminal.type("\x01q")
    assert terminal.wait() == 0


def test_refusals_leave_the_terminal_alone(home, in_terminal):
    terminal = in_terminal("term", "/dev/nothing-here")
    assert terminal.wait() == 1
    terminal.shows("cannot open /dev/nothing-here")
    assert terminal.modes() == terminal.modes_at_start
    assert "needs a terminal" in home.run("term", "sim://board", check=False).stderr


def test_backspace_and_cr_suit_the_device(device, attach):
    terminal = attach(device.path, "--backspace", "BS", "--cr-newline")
    terminal.type("a\x7f")
    terminal.command("k")
    terminal.type("b\x08")
    device.expect(b"a\x08b\x7f")
    device.send(b"first\rsecond\r")
    terminal.shows("second")
    device.send(b"\nthird\r\r\n\r\nlast")
    terminal.shows("last")
    assert "first\nsecond\nthird\n\nlast" in "\n".join(terminal.lines())
    terminal.command("j")
    terminal.shows("CR as a new line off")
    device.send(b"\rover")
    assert terminal.shows("over") == "over"
    assert "last" not in terminal.lines()


def test_a_filter_and_highlights_change_while_it_runs(device, attach):
    terminal = attach(device.path, "--filter", "@warning", "--highlight", "@levels heap", "-t")

    def shown():
        return [line[13:] for line in terminal.lines() if line[:1].isdigit() and line[13] != "["]

    device.send(b"\x1b[0;32mI (1) boot: ok\x1b[0m\r\nW (2) low Heap\r\nI (3) spl")
    terminal.shows("I (3) spl")
    device.send(b"it\r\nGuru Meditation\r\nboard> ")
    terminal.shows("board>")
    assert shown() == ["W (2) low Heap", "Guru Meditation"]
    cells = terminal.screen.buffer[terminal.lines().index(terminal.shows("low Heap"))]
    assert [(cells[x].fg, cells[x].reverse) for x in (13, 23)] == [("brown", 0), ("brown", 1)]

    terminal.command("f\x15(\r")
    terminal.shows("regex '(' is not valid")
    terminal.command("f\x15!^noise\r")
    terminal.shows("[filter !^noise]")
    device.send(b"noise 1\r\nI (4) no noise\r\n")
    terminal.shows("I (4)")
    terminal.command("f\x15(a|aa)+$\r")
    terminal.shows("[filter (a|aa)+$]")
    device.send(b"a" * 60 + b"!\r\nnoise 2\r\n")
    terminal.shows("the filter and the highlights are off")
    terminal.shows("noise 2")
    assert shown()[-3:] == ["I (4) no noise", "a" * 60 + "!", "noise 2"]


def test_line_mode_edits_and_recalls_lines_but_never_a_secret(device, attach):
    terminal = attach(device.path, "--line-mode")

    def enter(keys, sent):
        device.received.clear()
        terminal.type(keys)
        terminal.command("n.\r")  # Commands wait for the keys before them.
        notes.append("[ada (term): .]")
        eventually(lambda: terminal.lines().count(notes[0]) == len(notes))
        device.expect(sent)  # The device reads in a thread of its own.
        assert device.received == sent

    notes = []
    device.send(b"> ")
    terminal.type("et 温 junk\x17x\x01s\x1b[1;5C\x1b[C\x1b[C")
    terminal.shows("> set 温 x")
    device.send(b"\rmeanwhile\r\n$ ")
    terminal.shows("$ set 温 x")
    eventually(lambda: terminal.screen.cursor.x == len("$ set ") + 2)
    enter("1\r", "set 温1 x\r".encode())
    enter("get\r\nwrong\x03", b"get\r\x03")

    device.send(b"\r\nPassword: ")
    terminal.shows("Password:")
    terminal.type("hunter2")
    terminal.shows("Password: *******")
    enter("\r", b"hunter2\r")
    # Only the hub sees that this is a prompt.
    device.send(b"\r\nPassword: \r\n[   12.000000] usb 1-1: new device\r\n")
    terminal.shows("new device")
    enter("swordfish\r", b"swordfish\r")
    terminal.command("ptoken\r")
    device.expect(b"token\r")
    device.send(b"\r\n$ ")
    enter("\x1b[A\r", b"get\r")
    enter("s\x1b[A\x1b[A\r", "set 温1 x\r".encode())
    assert b"hunter2" not in terminal.output
    terminal.command("x")
    enter("k", b"k")


def test_with_no_port_it_offers_those_that_there_are(device, agent, in_terminal):
    agent.open(port=device.path)
    terminal = in_terminal("term")
    number = terminal.shows(device.path).split()[0]
    terminal.shows("sim://board")
    terminal.type(f"\r999\r{number}\r")
    terminal.shows(f"{device.path} at 115200 8N1, with ada (agent)")


def test_the_baud_rate_is_found_and_no_garbage_is_shown(device, agent, attach):
    with talking(device, 9600):
        terminal = attach(device.path, "--baud", "auto", "--history", "0", "--filter", "!fan on")
        terminal.shows("the device talks at 9600 baud")
    assert (rate_of(device), device.received) == (9600, b"")
    assert terminal.output.isascii()
    agent.open(port=device.path)
    terminal.command("sauto\r")
    terminal.shows("also open by ada (agent), so it stays at 9600 baud")


def test_a_query_gets_one_answer_from_the_terminal_in_use_and_an_old_one_none(
    device, agent, attach
):
    agent.open(port=device.path)
    device.send(b"old\x1b[6n\r\n")
    agent.receive(match="\r\n")
    terminals = [attach(device.path, "--cursor-reports") for _ in range(2)]
    device.send(b"\x1b[9;7H\x1b[6n\x1b[5n")
    device.expect(b"\x1b[0n")
    for terminal in terminals:
        terminal.type("\r")
    eventually(lambda: device.received.count(b"\r") == 2)
    assert device.received.replace(b"\r", b"") == b"\x1b[9;7R\x1b[0n"
    assert not any(b"[0n" in terminal.output for terminal in terminals)


def test_an_answer_is_no_typing_and_never_follows_other_input(home, device, agent):
    agent.open(port=device.path)
    with home.attach("ada") as terminal:
        start = terminal.open(port=device.path)["offset"]
        device.send(b"\x1b[6n\x1b[6n")
        terminal.receive(match="\x1b[6n\x1b[6n")
        answers = [(0, "reboot\r"), (1, "\x1b[1;1R"), (0, "\x1b[1;1R"), (0, "\x1b[2;2R")]
        sent = [terminal.answer_query(offset=start + n, answer=a)["sent"] for n, a in answers]
        assert sent == [False, False, True, False]
        agent.write(data="cat\r")
        assert not terminal.answer_query(offset=start + 4, answer="\x1b[1;1R")["sent"]
    device.expect(b"\x1b[1;1Rcat\r")


def test_notes_wait_until_a_full_screen_program_ends(device, agent, attach):
    agent.open(port=device.path)
    terminal = attach(device.path)
    for kind, start, end in (("xterm", "\x1b[?1049h", "\x1b[?1049l"), ("vt100", "", "\r\n")):
        device.send(f"{start}\x1b[H\x1b[2Jfirst\r\nsecond in {kind}\x1b[1;1H\r\n".encode())
        terminal.shows(f"second in {kind}")
        agent.annotate(text=f"noted in {kind}")
        agent.write(data="j\r")
        device.send(b"\x1b[2;7H-")
        terminal.shows(f"second-in {kind}")
        assert [*filter(None, terminal.lines())] == ["first", f"second-in {kind}"]
        device.send(f"\x1b[9;1H{end}$ ".encode())
        terminal.shows(f"[ada (agent): noted in {kind}]")
        terminal.shows(r"[ada (agent) sent: j\r]")
        eventually(lambda: terminal.lines()[terminal.screen.cursor.y] == "$")
