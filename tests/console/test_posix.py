"""`run` in real POSIX shells, on a narrow terminal with a coloured prompt."""

import json
import os
import time

import pytest

from support.agent import ToolError
from support.shells import SHELLS, on_terminal

KERNEL = "[   12.345678] usb 1-1: new device"


@pytest.fixture(params=SHELLS)
def run(request, agent, device, tmp_path, cleanup):
    agent.open(port=device.path)
    cleanup.enter_context(on_terminal(device, SHELLS[request.param], tmp_path, columns=40))
    return lambda command, **more: agent.run(command=command, **more)


only_bash = pytest.mark.parametrize("run", ["bash"], indirect=True)


def test_output_and_exit_code_are_the_commands_own_and_state_lasts(run, tmp_path):
    for command, exit_code, output in [
        ("mkdir logs; cd logs; name=value", 0, ""),
        ("pwd; echo $name", 0, f"{tmp_path}/logs\nvalue\n"),
        ("echo DONE >&2; (exit 42)", 42, "DONE\n"),
        (r"printf '\033[31mred\033[0m\nroot# '; false", 1, "red\nroot# "),
        ("cat", 0, ""),
        ("sh -c 'echo $PAGER'", 0, "cat\n"),
        (r"printf '1%%\r50%%\r\033[K100%%\r\n\033[2K\033[Gok\r'", 0, "100%\nok"),
        (f"cat <<'END'\n{'é! ' * 200}\nEND", 0, f"{'é! ' * 200}\n"),
    ]:
        done = run(command)
        assert (done["exit_code"], done["output"], done["shell"]) == (exit_code, output, "posix")
    assert run(r"printf 'binary \377\033['; (exit 3)")["exit_code"] == 3
    assert run(f"printf '{KERNEL}'")["logs"] == [KERNEL]
    assert run("echo 'unfinished")["exit_code"] == 2


@pytest.mark.parametrize("command", ["less file", "busybox more file"])
def test_a_pager_is_ended(run, tmp_path, command):
    (tmp_path / "file").write_text("line\n" * 200)
    done = run(command)
    assert done["pager_ended"]
    assert "line\nline\n" in done["output"]
    assert run("echo again")["output"] == "again\n"


def test_an_overrun_is_interrupted(run):
    done = run("echo begun; sleep 600", timeout_ms=700)
    assert (done["timed_out"], done["exit_code"], done["output"]) == (True, None, "begun\n")
    assert run("echo again")["output"] == "again\n"


@only_bash
def test_a_program_that_ignores_ctrl_c_is_killed_or_else_the_shell_is_lost(run):
    assert run("""sh -c 'trap "" INT QUIT; sleep 600'""", timeout_ms=700)["timed_out"]
    assert "Stopped" not in run("jobs")["output"]
    with pytest.raises(ToolError, match=r"the shell on .* is lost"):
        run("stty -isig </dev/tty; sleep 15", timeout_ms=700)


@only_bash
def test_long_output_keeps_its_ends_and_says_where_the_rest_is(run, agent):
    done = run("seq 20000")
    assert len(json.dumps(done)) < 10 * 1024
    assert done["output"].startswith("1\n2\n")
    assert done["output"].endswith("\n19999\n20000\n")
    start, end = done["whole"].values()
    assert "\n10000\r" in agent.read(from_offset=start, max_bytes=end - start)["text"]


@only_bash
def test_what_dmesg_prints_is_its_output(run):
    run(f"dmesg() {{ echo '{KERNEL}'; }}")
    assert run("dmesg")["output"] == f"{KERNEL}\n"


@only_bash
def test_a_program_that_is_already_running_is_left_alone(run, agent, device):
    agent.transact(data="echo $((6*7)); sleep 600\r", match="42\r\n")
    with pytest.raises(ToolError, match="is not at a prompt"):
        run("reboot", shell="posix", timeout_ms=1)
    assert b"reboot" not in device.received
    assert b"\x03" not in device.received


@only_bash
def test_a_cancelled_call_interrupts_its_command(run, agent, device):
    call = agent.start("run", command="sleep 600")
    device.expect(b"$?\r")
    call.cancel()
    device.expect(b"\x03")
    assert run("echo again")["output"] == "again\n"


@only_bash
def test_a_cancelled_call_ends_a_command_that_ctrl_c_does_not(run, agent, device, tmp_path):
    os.mkfifo(ready := tmp_path / "ready")
    call = agent.start("run", command=f"""sh -c 'trap "" INT; : >{ready}; sleep 600'""")
    ready.read_text()
    call.cancel()
    assert run("echo again")["output"] == "again\n"


def test_kernel_lines_are_returned_apart_wherever_they_land(agent, device, reach, tmp_path):
    agent.open(**reach(device))
    send = device.send

    def interrupted(data):
        for at in range(0, len(data), 7):
            send(data[at : at + 7] + f"{KERNEL}\r\n".encode())

    device.send = interrupted
    with on_terminal(device, SHELLS["dash"], tmp_path, PS1="# "):
        done = agent.run(command="echo '[12:30:01] first line'; echo second; (exit 117)")
    assert (done["output"], done["exit_code"]) == ("[12:30:01] first line\nsecond\n", 117)
    assert set(done["logs"]) == {KERNEL}


def test_a_slow_line_that_gives_a_few_bytes_at_a_time(agent, device, tmp_path):
    agent.open(port=device.path)
    send = device.send

    def slowly(data):
        for at in range(0, len(data), 3):
            send(data[at : at + 3])
            time.sleep(0.003)  # 9600 baud.

    device.send = slowly
    with on_terminal(device, SHELLS["busybox"], tmp_path, PS1="~ # "):
        for number in range(3):
            assert agent.run(command=f"echo '# '; echo {number}")["output"] == f"# \n{number}\n"


@only_bash
def test_an_unplugging_ends_the_call(run, agent, device):
    call = agent.start("run", command="sleep 600")
    device.expect(b"$?\r")
    device.stop_reading()
    device.send, device.on_data = lambda data: None, None
    device.unplug()
    with pytest.raises(ToolError, match="disconnected"):
        call.result()


def test_the_command_line_exits_with_the_code(home, device, tmp_path):
    with on_terminal(device, SHELLS["dash"], tmp_path):
        done = home.run("run", device.path, "--", "sh", "-c", "echo a  b; exit 7", check=False)
        assert (done.returncode, done.stdout) == (7, "a b\n")
        late = home.run("run", device.path, "--timeout-ms", "300", "--", "sleep 9", check=False)
        assert late.returncode == 124


def test_a_command_that_the_device_restarts_in_is_no_success(home, device, tmp_path):
    boot = "echo '[    9.000000] Kernel panic - not syncing: Oops'; printf 'login: '; read user"
    with on_terminal(device, ["dash", "-c", f"dash -i; {boot}"], tmp_path):
        done = home.run("run", device.path, "--", "kill -9 $$", check=False)
    assert done.returncode == 255
    assert "did not reach its end; meanwhile: " in done.stderr
