"""`term --elf`, `log --elf` and a profile's ELF, with a real build's addresses."""

import contextlib
import shutil

import pytest

from support.agent import ToolError
from support.crashes import ZEPHYR, wire
from support.terminal import Terminal
from support.waiting import eventually


@pytest.fixture
def firmware(build):
    return build("xtensa", "-gdwarf-4")


@pytest.fixture
def in_terminal(home, cleanup):
    return lambda *arguments: cleanup.enter_context(contextlib.closing(Terminal(home, *arguments)))


def panic(firmware, elf_hash=None):
    trace = (firmware.functions["give_up"].start, firmware.functions["fail"].stop - 3)
    return wire(
        "Guru Meditation Error: Core  0 panic'ed (LoadProhibited). Exception was unhandled.\n\n"
        f"Backtrace: {' '.join(f'{address:#x}:0x3ffb4f10' for address in trace)}\n\n"
        f"ELF file SHA256: {elf_hash or firmware.sha256[:9]}\n\nRebooting...\nup again\n"
    )


def test_log_puts_frames_under_a_backtrace_also_where_a_search_hides_the_hash(
    home, device, agent, firmware
):
    source = agent.open(port=device.path)["source"]
    device.send(panic(firmware) + panic(firmware, "0ddba11c0") + b"done\r\n")
    agent.receive(match="done\r\n")
    for search in ([], ["--contains", "Backtrace"]):
        rows = home.run("log", source, "--elf", firmware.path, *search).stdout.splitlines()
        right, other = (n for n, row in enumerate(rows) if "Backtrace:" in row)
        assert rows[right + 1].endswith(f": give_up at {firmware.path.parent}/main.c:4")
        assert rows[right + 2].endswith(f": fail at {firmware.path.parent}/main.c:15")
        assert "the device printed 0ddba11c0" in rows[other + 1]
        assert sum("main.c" in row for row in rows) == 2
    refused = home.run("log", source, "--elf", firmware.path.with_name("main.c"), check=False)
    assert "main.c is not an ELF file" in refused.stderr


def test_a_follower_decodes_each_crash_once(device, agent, firmware, in_terminal):
    source = agent.open(port=device.path)["source"]
    device.send(panic(firmware, "0ddba11c0"))
    agent.receive(match="up again\r\n")
    follower = in_terminal("log", source, "-f", "--elf", str(firmware.path))
    follower.shows("up again")
    device.send(panic(firmware))
    eventually(lambda: b": fail at" in follower.output)
    assert (follower.output.count(b"does not match"), follower.output.count(b"give_up")) == (1, 1)


def test_term_puts_frames_between_a_dump_and_the_next_boot(device, firmware, in_terminal):
    terminal = in_terminal("term", str(device.path), "--elf", str(firmware.path))
    terminal.shows("q quits")
    device.send(panic(firmware))
    terminal.shows("up again")
    said = terminal.output
    assert said.index(b"Rebooting...\r") < said.index(b": give_up at") < said.index(b"up again")


def test_term_decodes_a_dump_that_never_ends_with_the_profiles_elf(
    home, device, build, in_terminal
):
    firmware = build("arm", "-gdwarf-4")
    home.call("profile_save", name="halting", port=str(device.path), elf=str(firmware.path))
    terminal = in_terminal("term", "halting")
    terminal.shows("q quits")
    dump = ZEPHYR.partition("[00:01:02.500,000] <err> os: Current")[0]
    dump = dump.replace("0x08004568", f"{firmware.functions['give_up'].start:#010x}")
    device.send(wire(dump.replace("0x08001235", f"{firmware.functions['fail'].stop | 1:#010x}")))
    eventually(lambda: b": fail at" in terminal.output)
    assert b": give_up at" in terminal.output
    assert ": give_up at" in home.run("log", "halting").stdout
    home.call("profile_delete", name="halting")


def test_an_agent_gets_a_profiles_elf_only_within_its_folders(home, device, agent, firmware):
    port = str(device.path)
    with pytest.raises(ToolError, match="outside the allowed folders"):
        agent.profile_save(name="motor", port=port, elf=str(firmware.path))
    with pytest.raises(ToolError, match="4096"):
        agent.profile_save(name="motor", port=port, elf="build/" * 2000)
    shutil.copy(firmware.path, home.project / "motor.elf")
    agent.profile_save(name="motor", port=port, elf="motor.elf")
    opened = agent.open(profile="motor")
    assert opened["elf"] == str(home.project / "motor.elf")
    device.send(panic(firmware))
    agent.receive(match="up again")
    for log in ("motor", opened["source"]):
        (crash,) = agent.incidents(connection_id=log)["crashes"]
        assert [frame["function"] for frame in crash["frames"]] == ["give_up", "fail"]

    home.call("profile_save", name="motor", port=port, elf=str(firmware.path))
    found = agent.incidents(connection_id="motor")
    assert "function" not in found["crashes"][0]["frames"][0]
    assert "outside the allowed folders" in found["warnings"][0]
    agent.profile_delete(name="motor")
