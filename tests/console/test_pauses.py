"""`run` waits for silence only where nothing else shows that the device has finished."""

import time

import pytest

from serial_hub.console import terminal
from serial_hub.console.terminal import PAUSE_MS
from serial_hub.hub.reader import Reader
from serial_hub.logs import appender
from serial_hub.logs.writer import LogWriter
from support.shells import SHELLS, on_terminal


@pytest.fixture
def waits(monkeypatch):
    """The limit of each wait, and why it ended."""
    seen, wait = [], Reader.wait

    async def noting(reader, goal, collect):
        seen.append((goal.timeout_ms, reason := await wait(reader, goal, collect)))
        return reason

    monkeypatch.setattr(Reader, "wait", noting)
    return seen


def test_the_known_prompt_after_a_mark_needs_no_pause(call, waits, device, tmp_path):
    call("open", port=device.path)
    with on_terminal(device, SHELLS["dash"], tmp_path, PS1="$ "):
        call("run", command="true")
        waits.clear()
        assert call("run", command="printf '0\\n$ '; sleep 0.1; echo end")["output"] == "0\n$ end\n"
        assert waits[-1][1] == "match"
        assert call("run", command="PS1='new$ '")["exit_code"] == 0
        assert waits[-1][1] != "match"


def test_earlier_silence_counts_unless_something_was_sent_since(call, waits):
    call("open", endpoint="sim://board")
    call("run", command="led on")
    time.sleep(PAUSE_MS / 1000)
    waits.clear()
    assert call("run", command="led")["output"] == "led is on\n"
    assert waits[0] == (1, "budget")
    assert waits[-1][1] != "match"  # Output can look like the prompt.

    call("write", data="\n")  # After a CR, the board ignores it.
    time.sleep(PAUSE_MS / 1000)
    waits.clear()
    assert call("run", command="led")["output"] == "led is on\n"
    assert waits[0] == (PAUSE_MS, "budget")


def test_a_known_prompt_is_whole_only_with_its_last_escape(call, waits, device):
    def slowly(data):
        for key in data:
            answer = b"\r\n\x1b[32mboard> \x1b[m" if key == ord("\r") else bytes([key])
            for byte in answer:
                device.send(bytes([byte]))
                time.sleep(0.001)

    device.on_data = slowly
    for _ in range(2):
        waits.clear()
        call("open", port=device.path)
        assert call("run", command="nothing")["output"] == ""
        call("close")
    assert "match" in [reason for _, reason in waits]


def test_looking_back_does_not_wait_for_the_prompt_to_be_logged(call, monkeypatch):
    settled, settle = [], LogWriter.settle

    async def noting(log, before):
        await settle(log, before)
        settled.append(log.appender.lines.unfinished)

    monkeypatch.setattr(appender, "UNFINISHED_LINE_MS", 600_000)
    for _ in range(2):
        call("open", endpoint="sim://board")
        call("run", command="led on")
        with monkeypatch.context() as patch:
            patch.setattr(LogWriter, "settle", noting)
            assert call("run", command="led")["output"] == "led is on\n"
        call("close")
    assert settled[-1].data == b"board> "


def test_a_prompt_that_a_close_cut_short_is_not_taken_for_a_whole_one(call, device, monkeypatch):
    def answer(data):
        if data == b"hello":  # A script has waited for these two bytes, and closes the port.
            device.send(b"=>")
        elif b"\r" in data:
            device.send(data.replace(b"\r", b"\r\n") + b"=>")
            time.sleep(0.005)
            device.send(b" ")
        else:
            device.send(data)

    monkeypatch.setattr(terminal, "PAUSE_MS", 300)  # The space is not late on a loaded machine.
    device.on_data = answer
    call("open", port=device.path)
    call("transact", data="hello", match="=>")
    call("close")
    call("open", port=device.path)
    assert call("run", command="version")["shell"] == "uboot"
