"""Incidents as agents, the command and hub.toml's command meet them."""

import json
import re
import sys
from pathlib import Path

import pytest

from support.agent import ToolError
from support.crashes import ESP_BOOT, GURU, OOPS, ZEPHYR, wire
from support.elfs import Firmware
from support.scripts import action, contains, pack_of, profile_of, send
from support.waiting import eventually


def play(agent, device, text):
    device.send(wire(text) + b"(end)\r\n")
    assert agent.receive(match="(end)\r\n", budget_ms=20_000)["matched"]


def test_a_boot_loop_is_one_row_that_says_where_to_read_it(agent, device, source):
    play(agent, device, (ESP_BOOT + GURU) * 5 + ZEPHYR)
    result = agent.incidents(connection_id=source)
    assert (result["boots"], result["reset_reasons"]) == (5, {"SW_CPU_RESET": 5})
    loop, fault = result["crashes"]
    assert (loop["kind"], loop["cause"], loop["count"]) == ("panic", "LoadProhibited", 5)
    assert loop["frames"][0] == {"address": "0x400d1a2b"}
    assert re.fullmatch(r"[\d-]{10} [\d:]{8}", loop["first"])
    assert fault["uptime_ms"] == 62_500
    entries = agent.entries(source, seq_from=loop["seq_from"], seq_to=loop["seq_to"])
    assert (entries[0]["line"][:4], entries[-1]["line"]) == ("Guru", "Rebooting...")
    later = agent.incidents(connection_id=source, seq_from=loop["seq_from"])
    assert (later["boots"], [each["count"] for each in later["crashes"]]) == (0, [1, 1])
    assert agent.incidents(connection_id=source, time_to="1h")["crashes"] == []


def test_a_backlog_is_searched_too(agent, device, home, cleanup):
    bridge = cleanup.enter_context(home.bridge("night-bench", device))
    device.send(wire(GURU))
    eventually(lambda: not device.unread())
    source = agent.open(endpoint=str(bridge.endpoint))["source"]
    eventually(lambda: agent.incidents(connection_id=source)["crashes"])


def test_a_crash_outlasts_eviction_and_the_hub_but_not_clearing(own_home, device):
    settings = {"log_retain_bytes": "64KiB", "log_part_bytes": "16KiB", "log_archive": 0}
    agent = own_home.agent(**settings)
    source = agent.open(port=device.path)["source"]
    device.echo()
    agent.transact(data="hunter2-hunter2", newline="lf", secret=True, match="\n")
    play(agent, device, GURU + "chatter\n" * 3000)
    agent.leave()
    own_home.run("stop")

    result = own_home.call("incidents", connection_id=source, include_text=True)
    (crash,) = result["crashes"]
    assert crash["evicted"]
    assert crash["text"].startswith("*" * 15 + "\nGuru Meditation")
    assert "evicted" in result["warnings"][0]
    assert "has been closed since" in result["warnings"][1]
    own_home.call("log_clear", connection_id=source)
    assert own_home.call("incidents", connection_id=source)["crashes"] == []
    assert not any(b"Guru" in path.read_bytes() for path in (own_home.logs / source).iterdir())


def test_a_gap_is_stated(agent, device):
    source = agent.open(port=device.path)["source"]
    device.unplug()
    eventually(lambda: "unplugged" in str(agent.incidents(connection_id=source).get("warnings")))


def test_frames_get_their_lines_unless_the_hash_differs(agent, device, home, tmp_path):
    firmware = Firmware(home.project / tmp_path.name)
    address = firmware.functions["read_sensor"].start
    crash = GURU.replace("0x400d1a2b", f"{address:#010x}")
    source = agent.open(port=device.path)["source"]
    play(agent, device, crash.replace("5ca1ab1e0", firmware.sha256[:9]) + crash)

    ours, other = agent.incidents(connection_id=source, elf=str(firmware.path))["crashes"]
    assert ours["frames"][0]["function"] == "read_sensor"
    assert "does not match" in other["note"]
    assert not any("function" in frame for frame in other["frames"])
    printed = home.run("incidents", source, "--since", "1h", "--elf", firmware.path).stdout
    assert re.search(r"panic \(LoadProhibited\)\n.*\n +0x\w+ read_sensor at \S+main.c:\d+", printed)
    with pytest.raises(ToolError, match="outside the allowed folders"):
        agent.incidents(connection_id=source, elf=str(tmp_path / "app.elf"))


def test_many_sorts_of_crash_fit_an_agents_result(agent, device):
    source = agent.open(port=device.path)["source"]
    play(agent, device, "".join(GURU.replace("1a2b", f"{n:04x}") for n in range(150)))
    call = agent.start("incidents", connection_id=source, include_text=True)
    result = call.result()
    assert len(call.text) <= 10 * 1024
    assert len(result["crashes"]) + result["omitted"] == 150


def test_a_wait_ends_at_a_crash_with_its_whole_dump(agent, device, source):
    head, rest = wire(GURU).split(b"Backtrace")
    waiting = agent.start("receive", match="never", stop_on_crash=True, budget_ms=30_000)
    device.send(b"a panic is near\r\n" + head)
    eventually(lambda: not device.unread())
    device.send(b"Backtrace" + rest)
    result = waiting.result()
    assert (result["stopped_reason"], result["matched"]) == ("crash", False)
    assert result["incidents"] == ["panic (LoadProhibited)"]
    assert "Rebooting..." in result["text"]

    device.answer(lambda line: wire(OOPS[: OOPS.index("[   41.250600")]))
    result = agent.transact(data="go\n", match="ok", stop_on_crash=True, timeout_ms=30_000)
    assert result["stopped_reason"] == "crash"


def test_a_wait_that_times_out_says_what_happened(agent, device, source):
    device.answer(lambda line: wire(GURU + ESP_BOOT * 2 if line == b"go" else "no\n"))
    result = agent.transact(data="go\n", match="done", timeout_ms=700)
    assert result["timed_out"]
    assert result["incidents"] == ["panic (LoadProhibited)", "boot (SW_CPU_RESET), 2 times"]
    assert "incidents" not in agent.transact(data="stay\n", match="done", timeout_ms=100)


def test_frames_and_dut_steps_that_time_out_name_the_crash(new_agent, device, home):
    agent = new_agent("--toolsets", "core,frames,dut")
    agent.open(port=device.path)
    device.answer(lambda line: wire(GURU))
    result = agent.frames(framing="line", send="go", count=50, timeout_ms=500)
    assert result["incidents"] == ["panic (LoadProhibited)"]
    actions = [action("send-raw", hex="0a"), action("expect-extra", hex="ff", timeoutMs=500)]
    (home.project / "chip.json").write_text(profile_of(*actions))
    result = agent.dut_test(profile="chip.json", name="c")
    assert "meanwhile: panic (LoadProhibited)" in str(result)


def test_a_macro_that_waits_in_vain_names_the_crash(new_agent, device):
    agent = new_agent("--toolsets", "core,macro")
    agent.open(port=device.path)
    device.answer(lambda line: wire(GURU))
    result = agent.macro_run_inline(
        pack_json=pack_of(send("go\n"), contains("done", timeout_ms=500)),
        target={"kind": "macro", "name": "m"},
        input={"mode": "connection"},
    )
    assert "meanwhile: panic (LoadProhibited)" in str(result)


def test_a_report_links_to_each_crash(new_agent, device):
    agent = new_agent("--toolsets", "core,frames")
    source = agent.open(port=device.path)["source"]
    play(agent, device, ESP_BOOT + "assert failed: f a.c:1 (<b>)\n")
    page = Path(agent.report(connection_id=source)["path"]).read_text()
    (row,) = re.findall(r'assert \(&lt;b&gt;\) at f a.c:1</b> <a href="#(\w+)"', page)
    assert re.search(rf'id="{row}".*assert failed', page)
    assert "Boots: 1 (1 SW_CPU_RESET)" in page


def test_a_command_gets_each_crash_but_not_too_often(own_home, device):
    script = (
        "import os, sys; assert 'PYDANTIC_DISABLE_PLUGINS' not in os.environ;"
        "open('crashes', 'a').write(sys.stdin.read())"
    )
    (own_home.project / "hub.toml").write_text(
        f'[[ports]]\nport = "{device.path}"\n'
        f"[on_crash]\ncommand = {json.dumps([sys.executable, '-c', script])}\n"
        "min_interval_ms = 1500"
    )
    hub = own_home.spawn("serial-hub", "serve", "--config", "hub.toml")
    assert any("is ready" in line for line in hub.stderr)
    eventually(device.is_held)
    (runs := own_home.project / "crashes").touch()
    device.send(wire(GURU))
    eventually(runs.read_text)
    device.send(wire(GURU * 2 + ZEPHYR))
    eventually(lambda: runs.read_text().count("\n") == 2)
    first, second = map(json.loads, runs.read_text().splitlines())
    assert (first["cause"], first["skipped"], len(first["frames"])) == ("LoadProhibited", 0, 3)
    assert "Rebooting..." in first["text"]
    assert (second["kind"], second["skipped"], second["source"]) == ("fault", 2, first["source"])


def test_a_command_for_a_shell_is_refused(home, tmp_path):
    (tmp_path / "hub.toml").write_text('\n[on_crash]\ncommand = "mail me"')
    done = home.run("serve", "--check", "--config", tmp_path / "hub.toml", check=False)
    assert "hub.toml:2: no shell runs the command" in done.stderr
