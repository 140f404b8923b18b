"""Leases, restarts and gaps, as the fixtures use them."""

import contextlib
import re
import sys
import termios
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from serial_hub.errors import HubError
from serial_hub.pytest_plugin.bench_port import DeviceMissingError
from support.esp_target import EspTarget
from support.network import Proxy
from support.waiting import eventually

RELAY = """
power.off = {{ device = "relay", send = "A0 00", encoding = "hex" }}
power.on = {{ device = "relay", send = "A0 01", encoding = "hex" }}
power.off_ms = 0
power.unplugs = true
[devices.relay]
port = "{}"
baud_rate = 9600
shared = true
"""


@pytest.fixture
def device(device):
    device.add_control_lines()
    return device


@contextlib.contextmanager
def leased(bench):
    with bench.lease("dut") as devices:
        yield devices["dut"]


def test_the_next_holder_gets_neither_output_nor_settings_from_one_that_died(
    new_bench, table, device
):
    first, second = (new_bench(table + "baud_rate = 57600\nrts = false") for _ in range(2))
    with leased(first) as dut:
        dut.reconfigure(baud_rate=9600, stop_bits=2)
        dut.set_dtr_rts(dtr=False, rts=True)

        def next_test():
            with leased(second) as dut:
                return dut.get_status(), dut.read().text, dut.log.tail()

        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(next_test)
            eventually(lambda: len(first.hub.get_status().connections) == 2)
            device.send(b"left over\n")
            dut.expect("left")
            dut.close()
            status, unread, log = waiting.result()
    assert (status.baud_rate, status.stop_bits, status.dtr, status.rts) == (57600, 1, True, False)
    assert unread == ""
    assert "over" not in log
    with leased(first) as dut:
        assert dut.get_status().state == "open"


def test_a_profiles_settings_are_restored_too(new_bench, device, agent):
    agent.profile_save(name="slow", port=device.path, baud_rate=19200, newline="cr")
    agent.open(port=device.path, baud_rate=9600)
    with leased(new_bench('[devices.dut]\nport = "slow"')) as dut:
        assert (device.speed(), dut.opened.newline) == (termios.B19200, "cr")
    agent.profile_delete(name="slow")


@pytest.mark.parametrize("others_baud_rate", [None, 9600])
def test_a_profiles_shell_and_login_apply(new_bench, device, agent, cleanup, others_baud_rate):
    agent.profile_save(name="gateway", port=device.path, baud_rate=19200, shell="posix", user="ada")
    cleanup.callback(agent.profile_delete, name="gateway")
    if others_baud_rate:
        agent.open(port=device.path, baud_rate=others_baud_rate)
    device.on_data = lambda data: device.send(b"\r\nlogin: ")
    with leased(new_bench('[devices.dut]\nport = "gateway"')) as dut:
        assert (device.speed(), dut.opened.shell) == (termios.B19200, "posix")
        with pytest.raises(HubError):
            dut.run("true")
    assert b"ada\r" in device.received


def test_a_device_is_missing_for_its_own_reason_while_other_ports_are_open(
    new_bench, device, agent
):
    agent.open(port=device.path, baud_rate=9600)
    bench = new_bench('[devices.dut]\nport = "./unplugged"\nbaud_rate = 57600')
    with pytest.raises(DeviceMissingError, match=r"cannot open .*unplugged"), leased(bench):
        pass


def test_devices_asked_for_in_opposite_orders_never_deadlock(new_bench, new_device):
    paths = [new_device().path for _ in range(2)]
    text = '[devices.a]\nport = "{}"\nsettle_ms = 0\n[devices.b]\nport = "{}"\nsettle_ms = 0'
    benches = [new_bench(text.format(*order)) for order in (paths, paths[::-1])]
    together, holders = threading.Barrier(2), []

    def use(bench):
        for _ in range(5):
            together.wait()
            with bench.lease("a", "b") as devices:
                holders.append(bench)
                devices["a"].write("x")
                assert holders == [bench]
                holders.pop()

    with ThreadPoolExecutor() as pool:
        list(pool.map(use, benches))
    with benches[0].lease("a"), pytest.raises(HubError, match="all of them at once"):
        benches[0].lease("b").__enter__()


def test_two_names_for_one_port_are_refused(new_bench, device):
    bench = new_bench(f'[devices.a]\nport = "{device.path}"\n[devices.b]\nport = "{device.path}"')
    with pytest.raises(HubError, match="a and b are the same port"), bench.lease("a", "b"):
        pass


def test_a_reset_by_lines_and_a_flash_give_this_boots_log(new_bench, table, device, tmp_path):
    (tmp_path / "app.bin").write_bytes(b"app!" * 256)
    bench = new_bench(table + 'reset = "esp"')
    with contextlib.closing(EspTarget(device)) as target, leased(bench) as dut:
        device.send(b"stale app: ready\r\n")
        eventually(lambda: dut.get_status().unread == 18)
        dut.reset()
        assert dut.expect(re.compile("app: rea.y")).text.startswith("ESP-ROM")
        assert dut.flash({0x10000: tmp_path / "app.bin"}).verified
        assert target.boots == ["application", "bootloader", "application"]
        assert dut.new_gaps() == []


def test_a_reset_by_one_line_inverts_it_and_restores_it(new_bench, device):
    text = f'[devices.dut]\nport = "{device.path}"\nrts = false\nreset = "rts"'
    with leased(new_bench(text)) as dut:
        before = len(device.line_changes())
        dut.reset()
        assert [(c.dtr, c.rts) for c in device.line_changes()[before:]] == [(1, 1), (1, 0)]


def test_a_failure_does_not_quote_the_echo_of_a_secret(new_bench, device):
    device.echo()
    with leased(new_bench(f'[devices.dut]\nport = "{device.path}"')) as dut:
        dut.write("hunter2\n", secret=True)
        eventually(lambda: dut.get_status().unread == 8)
        with pytest.raises(AssertionError, match=r"last output was '\*{7}\\n'"):
            dut.expect("welcome", timeout_ms=50)


def test_a_reset_command_runs_without_a_shell_beside_the_bench_file(new_bench, device, project):
    project.write(
        "bin/reset",
        f"#!{sys.executable}\nimport sys\nopen('ran', 'x').write(sys.argv[1])",
    )
    (project.path / "bin/reset").chmod(0o755)
    text = f'[devices.dut]\nport = "{device.path}"\nreset.command = ["bin/reset", "$HOME; *"]'
    with leased(new_bench(text)) as dut:
        dut.reset()
        assert (project.path / "ran").read_text() == "$HOME; *"
        with pytest.raises(HubError, match=r"exit code 1: .*File exists"):
            dut.reset()
        with pytest.raises(HubError, match="no 'power' in the bench file"):
            dut.power_cycle()


def test_a_power_cycle_excuses_its_own_unplugging_and_no_other(
    new_bench, table, device, new_device
):
    def switch(data):
        if b"\x00" in data:
            device.unplug()
        if b"\x01" in data:
            device.plug(True)

    relay = new_device()
    relay.on_data = switch
    with leased(new_bench(table + RELAY.format(relay.path))) as dut:
        dut.power_cycle()
        assert (relay.received.hex(), relay.speed()) == ("a000a001", termios.B9600)
        device.send(b"booted\n")
        dut.expect("booted")
        assert dut.new_gaps() == []

        device.unplug()
        eventually(lambda: len(dut.log.gaps()) == 2)
        device.plug(True)
        (gap,) = dut.new_gaps()
        assert "unplugged" in gap

        with pytest.raises(ZeroDivisionError), dut.powered_off():
            _ = 1 / 0
        relay.expect(b"\xa0\x00\xa0\x01" * 2)
        relay.stop_reading()


def test_a_run_that_starts_during_anothers_power_cut_waits_for_the_device(new_bench, device):
    first, second = (new_bench(f'[devices.dut]\nport = "{device.path}"') for _ in range(2))
    looked = threading.Event()
    opening = second.hub.open

    def open_and_tell(**arguments):
        try:
            return opening(**arguments)
        finally:
            looked.set()

    def next_test():
        with leased(second) as dut:
            return dut.get_status().state

    second.hub.open = open_and_tell
    with ThreadPoolExecutor() as pool:
        with leased(first) as dut, dut.replugging():
            device.unplug()
            eventually(dut.log.gaps)
            waiting = pool.submit(next_test)
            looked.wait()
            device.plug()
        assert waiting.result() == "open"


def test_an_overrun_is_excused_only_by_name(new_bench, device):
    def overrun():
        device.overrun()
        device.send(b"after\n")
        dut.expect("after")

    text = f'[devices.dut]\nport = "{device.path}"\npower.off.send = "0"\npower.on.send = "1"\n'
    with leased(new_bench(text + "power.off_ms = 0")) as dut:
        with dut.allowing_gaps("overrun"):
            overrun()
        assert dut.new_gaps() == []
        with dut.powered_off(), dut.allowing_gaps("unplugged"):
            overrun()
        (gap,) = dut.new_gaps()
        assert "overrun" in gap


def test_a_reader_that_fell_behind_and_a_cleared_log_are_gaps(new_bench, device):
    with leased(new_bench(f'[devices.dut]\nport = "{device.path}"\nrx_buffer_size = 16')) as dut:
        device.send(b"panic" + bytes(100) + b"done")
        eventually(lambda: dut.get_status().bytes_in == 109)
        dut.expect("done")
        assert dut.new_gaps() == ["at offset 0, 93 bytes missing: rx_buffer_overflow"]
        dut.log_clear()
        assert dut.new_gaps() == ["the start is missing: log_evicted"]


def test_a_cut_link_is_no_gap_unless_it_lasts(new_bench, home, device, cleanup):
    bridge = cleanup.enter_context(home.bridge("cut-bench", device))
    link = cleanup.enter_context(contextlib.closing(Proxy(bridge.endpoint.port)))
    text = f'[devices.dut]\nport = "{link.endpoint}"\n'
    with leased(new_bench(text)) as dut:
        link.cut()
        device.send(b"meanwhile\n")
        link.mend()
        dut.expect("meanwhile", timeout_ms=30_000)
        assert dut.new_gaps() == []

    impatient = new_bench(text + "return_ms = 0")
    with leased(impatient) as dut:
        link.cut()
        eventually(lambda: dut.get_status().cause)
        assert dut.new_gaps()[0].startswith("the end is missing")
    with pytest.raises(DeviceMissingError, match="dut is missing"), leased(impatient):
        pass


def test_a_stopped_hub_fails_one_test_and_not_the_next(own_home, new_bench):
    bench = new_bench('[devices.dut]\nport = "sim://board"')
    with leased(bench) as dut:
        own_home.kill_hub()
        (gap,) = dut.new_gaps()
        assert "the hub stopped" in gap
    with leased(bench) as dut:
        assert dut.transact("at\r", match="OK").matched
        assert dut.new_gaps() == []


def test_expect_answers_captures_and_fails_early(new_bench, device):
    answers = {b"R": b"autoboot", b"\x03": b" v2.1\n"}
    device.on_data = lambda data: device.send(answers[data])
    with leased(new_bench(f'[devices.dut]\nport = "{device.path}"\nreset.send = "R"')) as dut:
        dut.reset()
        got = dut.expect(regex=r"v(\d)\.(?P<minor>\d)$", on={re.compile("AUTO", re.I): b"\x03"})
        assert (got.groups, got.named_groups, got.replies) == (["2", "1"], {"minor": "1"}, [1])
        assert not dut.receive(reset="reset", fail_on="autoboot")
        dut.reset()
        with pytest.raises(AssertionError, match="did not print 'login' before 'auto'"):
            dut.expect("login", fail_on="auto", timeout_ms=600_000)


def test_a_command_gets_the_runs_environment_and_a_leased_relay_its_bytes(
    new_bench, agent, device, new_device, project, monkeypatch
):
    agent.open(port=device.path)  # The hub is older than the variable.
    monkeypatch.setenv("OUTLET", "7")
    monkeypatch.setenv("NOT_UTF_8", "\udce9")
    relay = new_device()
    text = f"""[devices.dut]\nport = "{device.path}"\npower.off_ms = 0
        power.off = ["sh", "-c", "echo $OUTLET > off"]
        power.on = {{ device = "relay", send = "1" }}
        [devices.relay]\nport = "{relay.path}" """
    with leased(new_bench(text)) as dut:
        dut.power_cycle()
    relay.expect(b"1")
    assert (project.path / "off").read_text() == "7\n"
