import asyncio
import contextlib
import os
import random
import re
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta

import msgspec
import pytest

import serial_hub
from serial_hub import HubError
from serial_hub.client import blocking
from serial_hub.operations.exchange import MAX_RECEIVED_BYTES
from serial_hub.tools.excerpt import MAX_LISTED_GAPS
from serial_hub.tools.toolsets import TOOLSETS
from support.agent import ToolError
from support.esp_target import BOOT_LOG, EspTarget
from support.waiting import PATIENCE_S, eventually

MIB = 1024 * 1024
PATIENCE_MS = PATIENCE_S * 1000


def test_text_and_all_byte_values_go_both_ways_beside_an_agent(device, where, source, agent):
    device.echo()
    every_byte = bytes(range(256))
    with serial_hub.open(**where, label="script") as port:
        reply = port.transact("AT OK\r", match="OK\r")
        assert (reply.text, reply.matched, reply.stopped_reason) == ("AT OK\r", True, "match")
        assert port.transact(every_byte, match=b"\xfe\xff").data == every_byte
        assert port.opened.shared_with == ["ada (agent)"]
    assert {entry["by"] for entry in agent.entries(source, dir="tx")} == {"script"}


def test_a_result_is_true_if_it_matched_or_with_nothing_to_match_has_bytes(device, port, tmp_path):
    device.echo()
    assert not port.read()
    assert port.transact("OK", match="OK")
    unmatched = port.transact("ERROR", regex="OK", max_bytes=5)
    assert unmatched.data == b"ERROR"
    assert not unmatched
    port.write("xy")
    assert port.read(wait_ms=PATIENCE_MS, max_bytes=1)
    assert not port.dump_to_file(tmp_path / "dump", match="OK", max_bytes=1)


@pytest.mark.parametrize(
    ("sought", "advice"),
    [
        ({"match": re.compile("OK")}, "as regex"),
        ({"regex": b"OK"}, "as a str"),
        ({"regex": re.compile(b"OK", re.IGNORECASE)}, "as a str"),
    ],
)
def test_a_pattern_of_the_wrong_kind_is_refused(port, sought, advice):
    with pytest.raises(HubError, match=advice):
        port.transact("AT", **sought)
    assert port.get_status().bytes_out == 0


def test_a_reply_far_past_every_bound_comes_whole(device, port):
    text = "".join(f"\x1b[32m{n} é€\x1b[0m\n" for n in range(70_000)) + "done"
    device.answer(lambda line: text.encode() + b"later")
    reply = port.transact("dump\n", match="done", timeout_ms=PATIENCE_MS, strip_ansi=True)
    assert reply.bytes == len(text.encode()) > MIB
    assert reply.data == text.encode()
    assert reply.text == text.replace("\x1b[32m", "").replace("\x1b[0m", "")
    assert port.read(wait_ms=PATIENCE_MS, min_bytes=5).text == "later"


def test_a_plain_read_takes_all_that_is_unread(device, port):
    sent = random.Random(1).randbytes(MIB + 5000)
    device.send(sent)
    eventually(lambda: port.get_status().unread == len(sent))
    assert port.read().data == sent
    assert port.read(from_offset=port.opened.offset).data == sent


def test_a_long_result_lists_its_gap_and_ends_at_its_match(device):
    with serial_hub.open(device.path, rx_buffer_size=50_000) as port:
        sent = b"x" * 200_000 + b"end" + b"y" * 100
        device.send(sent)
        eventually(lambda: port.get_status().bytes_in == len(sent))
        got = port.receive(match="end")
        assert got.data.endswith(b"xend")
        assert got.bytes + sum(gap.bytes for gap in got.gaps) == 200_003


def test_a_result_lists_every_gap(device, port):
    for _ in range(MAX_LISTED_GAPS + 1):
        device.unplug()
        eventually(lambda: port.get_status().cause)
        device.plug()
        eventually(lambda: not port.get_status().cause)
    got = port.read()
    assert (len(got.gaps), got.more_gaps) == (MAX_LISTED_GAPS + 1, 0)


def test_a_character_split_between_reads_is_kept(device, port):
    device.send("€".encode()[:2])
    assert port.read(wait_ms=PATIENCE_MS, min_bytes=2).text == ""
    device.send("€".encode()[2:])
    assert port.read(wait_ms=PATIENCE_MS).text == "€"


def test_a_log_query_has_every_hit_and_huge_entries_whole(device):
    with serial_hub.open(device.path, baud_rate=4_000_000) as port:
        written = b"w" * (MIB // 2)
        port.write(written)
        device.send(b"".join(b"line %d\n" % n for n in range(12_000)))
        port.receive(match="line 11999\n")
        assert [entry.data for entry in port.log_query(dir="tx").entries] == [written]
        lines = port.log_query(dir="rx", limit=None, time_from=timedelta(hours=1))
        assert [entry.line for entry in lines.entries] == [f"line {n}" for n in range(12_000)]
        most = port.log_query(dir="rx", limit=11_000, time_from="1h")
        assert (most.count, most.truncated) == (11_000, True)


def test_a_range_may_start_around_1970(home, device, port, tmp_path):
    device.send(b"MPY: soft reboot\n")
    port.receive(match="\n")
    assert port.incidents(time_from=datetime(1970, 1, 2)).boots == 1
    assert port.incidents(time_to=timedelta(weeks=9999)).boots == 0
    assert '"boots": 1' in home.run("incidents", device.path, "--since", "9999w", "--json").stdout
    home.run("report", device.path, "--since", "1970-01-02", "-o", tmp_path / "all.html")
    assert "soft reboot" in (tmp_path / "all.html").read_text()


def test_only_an_agents_results_are_bounded(device, port, agent):
    agent.open(port=device.path)
    sent = "".join(f"line {n}\n" for n in range(5000))
    device.send(sent.encode())
    whole, bounded = port.call("receive", match="line 4999\n"), agent.read()
    assert whole["text"] == sent
    assert 0 < bounded["bytes"] < 10 * 1024
    assert bounded["text"] + agent.read(max_bytes=MIB)["text"] == sent
    assert port.call("log_query", dir="rx", limit=5000)["count"] == 5000
    assert agent.log_query(connection_id=port.source, limit=5000)["truncated"]


def test_a_wait_stops_at_the_limit_of_one_result_and_loses_nothing(device):
    sent = b"x" * MAX_RECEIVED_BYTES + b"the end"
    with serial_hub.open(device.path, rx_buffer_size=2 * len(sent)) as port:
        device.send(sent)
        first = port.receive(match="end", budget_ms=PATIENCE_MS)
        assert (first.stopped_reason, first.bytes) == ("max_bytes", MAX_RECEIVED_BYTES)
        assert first.data + port.receive(match="end").data == sent


def test_ctrl_c_cancels_work_that_has_only_just_been_handed_over(monkeypatch):
    loop, cancelled = blocking._loop_of(os.getpid()), threading.Event()
    started, hand_over = threading.Event(), loop.call_soon_threadsafe

    async def work():
        started.set()
        try:
            await asyncio.Event().wait()
        finally:
            cancelled.set()

    def interrupted(*arguments):
        monkeypatch.undo()
        hand_over(*arguments)
        started.wait(PATIENCE_S)
        raise KeyboardInterrupt

    monkeypatch.setattr(loop, "call_soon_threadsafe", interrupted)
    with pytest.raises(KeyboardInterrupt):
        blocking._run(work())
    assert cancelled.wait(PATIENCE_S)


def test_the_client_imports_neither_the_hub_nor_its_checks():
    slow = {"pydantic", "regex", "serial_hub.hub", "serial_hub.tools"}
    script = f"import sys, serial_hub.client; print({slow} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_every_core_tool_is_a_method():
    for hub, port in [
        (serial_hub.Hub, serial_hub.Port),
        (serial_hub.AsyncHub, serial_hub.AsyncPort),
    ]:
        assert set(TOOLSETS["core"]) <= {*dir(hub), *dir(port)}


def test_results_have_every_field_of_their_tool(device, tmp_path, monkeypatch):
    convert, dropped = msgspec.convert, set()

    def checking(fields, kind, **options):
        result = convert(fields, kind, **options)
        dropped.update((kind, name) for name in fields if not hasattr(result, name))
        dropped.discard((kind, "match_sought"))
        return result

    monkeypatch.setattr(msgspec, "convert", checking)
    device.add_control_lines()
    device.echo()
    with serial_hub.connect("bench") as hub:
        assert hub.profile_save("typed", port=device.path, note="n").saved
        assert "typed" in [profile["name"] for profile in hub.profile_list().profiles]
        port = hub.open("typed")
        assert port.write("abc").bytes_written == 3
        monkeypatch.chdir(tmp_path)
        assert port.dump_to_file("out.bin", match="c").path.read_bytes() == b"abc"
        assert (tmp_path / "out.bin").exists()
        assert port.transact("d", match="d").hex == "64"
        assert port.read().bytes == 0
        assert port.set_dtr_rts(dtr=False).dtr is False
        assert port.send_break(1).duration_ms == 1
        assert port.reconfigure(baud_rate=9600).baud_rate == 9600
        assert port.annotate("hello").offset == 4
        assert port.get_status().opened_by == "ada (bench)"
        assert ["ada (bench)"] in [each.open_by for each in hub.list_ports().ports]
        assert port.log_stats().entries == port.log_clear().cleared
        assert hub.service_info().version == serial_hub.__version__
        assert hub.profile_delete("typed").deleted
    assert port.closed
    assert not dropped


def test_a_lease_shuts_others_out_until_the_block_ends(device, port, agent):
    agent.open(port=device.path)
    with port.lease("soak test"):
        with port.lease("nested"):
            pass
        with pytest.raises(ToolError, match="soak test"):
            agent.write(data="no", timeout_ms=50)
        port.write("mine")
    agent.write(data=" yours")
    device.expect(b"mine yours")


def test_a_lease_that_is_granted_as_its_request_is_cancelled_is_given_back(device, port):
    async def script():
        async with serial_hub.open_async(device.path) as other:
            asking = asyncio.ensure_future(other.lease("job").__aenter__())
            await asyncio.sleep(0)
            eventually(lambda: port.get_status().lease)  # Blocks, so the answer stays unread.
            asking.cancel()
            await asyncio.wait([asking])
            assert port.get_status().lease is None

    asyncio.run(script())


def test_a_compiled_pattern_keeps_its_flags(device, port):
    device.echo()
    assert (
        port.transact("Ready\n1 2", regex=re.compile(r"READY.\d", re.I | re.S)).text == "Ready\n1"
    )


def test_images_may_be_given_as_the_tool_takes_them(port, tmp_path):
    path = tmp_path / "app.bin"
    path.write_bytes(bytes(8192))
    with pytest.raises(HubError, match=r"app.bin at 0x1000 runs into app.bin at 0x2000"):
        port.flash([{"offset": "0x1000", "path": path}, (0x2000, path)])


def test_threads_get_their_own_replies(device, port):
    device.answer(lambda line: line + b" ok\n")
    with ThreadPoolExecutor(8) as threads:
        replies = threads.map(lambda n: port.transact(f"{n}\n", match="ok\n").text, range(40))
        assert list(replies) == [f"{n} ok\n" for n in range(40)]


def test_the_plain_client_works_inside_a_running_event_loop(device):
    async def cell():
        with serial_hub.open(device.path) as port:
            return port.transact("hi", match="hi").text

    device.echo()
    assert asyncio.run(cell()) == "hi"


def test_ctrl_c_cancels_the_call_in_the_hub(device, port):
    main = threading.main_thread().ident
    device.on_data = lambda data: signal.pthread_kill(main, signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        port.transact("x", match="never", timeout_ms=600_000)
    eventually(lambda: port.get_status().lease is None)
    device.echo()
    assert port.transact("again", match="again").matched


def test_the_async_client_can_be_awaited_entered_and_cancelled(device):
    async def script():
        async with serial_hub.open_async(device.path) as port, port.lease("job"):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(port.receive(match="never", budget_ms=600_000), 0.05)
            assert (await port.transact(b"hi", match=b"hi")).data == b"hi"
        port = await serial_hub.open_async(device.path)
        assert port.opened.shared_with == []
        await port.close()
        await port.close()
        with pytest.raises(HubError, match="is closed"):
            await port.write("late")

    device.echo()
    asyncio.run(script())


def test_a_forgotten_port_and_a_killed_program_leave_nothing_open(device, port):
    def users():
        return [each for each in port.hub.get_status().connections if each.source == port.source]

    serial_hub.open(device.path)
    eventually(lambda: len(users()) == 1)
    script = f"""
import os, serial_hub
with serial_hub.open({device.path!r}) as port, port.lease("doomed"):
    os._exit(0)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    eventually(lambda: [each.lease for each in users()] == [None])


def test_mistakes_are_hub_errors_that_say_what_to_do(port):
    with pytest.raises(HubError, match="did you mean 'timeout_ms'"):
        port.transact("AT", timeout=1)
    with pytest.raises(HubError, match="cannot open /dev/nothing-here"):
        serial_hub.open("/dev/nothing-here")


def test_importing_the_package_loads_nothing_else():
    script = "import sys, serial_hub; print({'asyncio', 'msgspec'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_flash_reports_progress_on_the_callers_thread(device, cleanup, tmp_path):
    target = cleanup.enter_context(contextlib.closing(EspTarget(device)))
    image = random.Random(3).randbytes(40_000)
    (tmp_path / "app.bin").write_bytes(image)
    threads = set()
    with serial_hub.open(device.path) as port:
        flashed = port.flash(
            {0x10000: tmp_path / "app.bin"},
            progress=lambda done, total, message: threads.add(threading.current_thread()),
        )
    assert target.flash.read(0x10000, len(image)) == image
    assert (flashed.verified, flashed.boot_log) == (True, BOOT_LOG.decode())
    assert threads == {threading.current_thread()}


def test_the_package_offers_what_its_types_promise():
    assert serial_hub.__all__ == serial_hub.client.__all__
    assert all(getattr(serial_hub, name) for name in serial_hub.__all__)


def test_closing_again_leaves_the_state_folder_alone(port, tmp_path, monkeypatch):
    """The garbage collector does so too, at any later time."""
    port.close()
    monkeypatch.setenv("SERIAL_HUB_MCP_STATE_DIR", str(tmp_path / "state"))
    port.close()
    assert not (tmp_path / "state").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere every file name is Unicode")
def test_a_result_may_name_a_folder_that_is_not_utf8(port, tmp_path):
    folder = tmp_path / "caf\udce9"
    folder.mkdir()
    (tmp_path / "link").symlink_to(folder)
    dumped = port.call("dump_to_file", path=str(tmp_path / "link/dump.bin"), budget_ms=1)
    assert dumped["path"] == str(folder / "dump.bin")
