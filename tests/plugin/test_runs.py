"""Whole pytest runs, in a project of their own."""

import json
import re
from pathlib import Path

from support.waiting import eventually

RIVAL = """
    import pytest

    def pytest_addoption(parser):
        parser.addoption("--bench", action="store_true")

    @pytest.fixture
    def dut():
        return "theirs"
"""


def test_without_a_bench_nothing_is_imported_printed_or_claimed(project):
    project.write("conftest.py", RIVAL)
    project.write(
        "test_theirs.py",
        """
        import sys

        def test_it(dut, request):
            assert (dut, request.config.getoption("bench")) == ("theirs", True)
            loaded = {name for name in sys.modules if name.startswith("serial_hub.")}
            assert loaded <= {"serial_hub.pytest_plugin"}
        """,
    )
    with_it, without_it = (
        re.sub(r"plugins: .*| in [\d.]+s =*|=+", "", project.run("--bench", *options))
        for options in ((), ("-p", "no:serial_hub"))
    )
    assert "1 passed" in with_it
    assert with_it == without_it
    assert not (project.path / "bench-artifacts").exists()


def test_with_a_bench_dut_is_ours_even_beside_a_plugin_that_has_one(project, device):
    project.write("rival.py", RIVAL)
    project.write("bench.toml", f'[devices.the-one]\nport = "{device.path}"')
    project.write("test_ours.py", "def test_it(dut, the_one):\n    assert dut is the_one")
    assert "1 passed" in project.run("-p", "rival", "--serial-hub-bench=bench.toml")


def test_a_bad_bench_file_stops_the_run_with_one_line(project):
    project.write("bench.toml", "[devices.dut]\nprot = 1")
    shown = project.run("--bench", "bench.toml").strip()
    assert (
        shown == "ERROR: bench.toml:1: devices.dut: unknown argument 'prot', did you mean 'port'?"
    )


def test_a_missing_device_skips_on_a_desk_and_fails_in_ci(project):
    project.write("bench.toml", '[devices.dut]\nport = "./unplugged"\nfeatures = ["ble"]')
    project.write(
        "test_it.py",
        """
        import pytest

        @pytest.fixture(scope="module")
        def flashed(bench):
            with bench.lease("dut"):
                pass

        def test_plain(dut): ...
        def test_flashed(flashed): ...

        @pytest.mark.requires("wifi", "ble")
        def test_feature(dut): ...

        @pytest.mark.requires(peer=[])
        def test_peer(dut, peer): ...
        """,
    )
    for variables, outcome in (({"CI": "false"}, "skipped"), ({"CI": "true"}, "error")):
        project.run("--bench=bench.toml", "--strict-markers", "-Werror", **variables)
        plain, flashed, feature, peer = project.cases().values()
        assert (plain.outcome, flashed.outcome) == (outcome, outcome)
        assert f"dut is missing: cannot open {project.path}/unplugged" in plain.text
        assert (feature.outcome, peer.outcome) == ("skipped", "skipped")
        assert feature.text.endswith("dut lacks wifi")
        assert peer.text.endswith("this bench has no peer")
    assert project.run("--bench=bench.toml", "-n1", CI="0").count("dut is missing: cannot") == 1


def test_failures_and_gaps_explain_themselves_in_inert_text(project, device, new_device):
    def answer(line):
        if line == b"overrun":
            device.overrun()
        return b"\x1b[31mpanic\x1b[0m\x1b]52;c;eA==\x07\r::error::\x00<script>\xc2\x9b\r\nok\r\n"

    device.add_control_lines()
    device.answer(answer)
    project.write(
        "bench.toml",
        f'[devices.dut]\nport = "{device.path}"\n[devices.peer]\nport = "{new_device().path}"',
    )
    project.write(
        "test_it.py",
        r"""
        import pytest

        @pytest.fixture
        def late_gap(dut):
            yield
            dut.transact("overrun\n", match="ok")

        @pytest.fixture
        def broken(dut):
            dut.transact("hi\n", match="ok")
            raise RuntimeError

        def test_wrong(dut, peer):
            assert not dut.transact("hi\n", match="ok").matched

        def test_gap(dut):
            dut.transact("overrun\n", match="ok")

        def test_gap_and_wrong(dut):
            assert not dut.transact("overrun\n", match="ok").matched

        def test_late_gap(late_gap): ...
        def test_broken(broken): ...

        def test_late_device(dut, request):
            request.getfixturevalue("peer")

        @pytest.mark.parametrize("name", ["../../A", "../../a", "é" * 300])
        def test_names(dut, name): ...
        """,
    )
    shown = project.run("--bench=bench.toml", "--bench-artifacts=out")
    wrong, gap, both, late_gap, broken, late_device, *names = project.cases().values()

    assert not re.search("[\x00\x07\x1b\x9b]|^::error", shown, re.MULTILINE)
    for case in (wrong, gap, both, late_gap, broken):
        assert re.search(r"< panic\n\S+ < ::error::\\x00<script>\\x9b\n", case.text)
        assert ("may hide a line" in case.text) == (case in (gap, both, late_gap))
    assert [case.outcome for case in (gap, both, late_gap)] == ["failure", "failure", "error"]
    assert "last output of peer" in wrong.text
    assert "requires(peer=[])" in late_device.text

    assert {case.outcome for case in names} == {"passed"}
    folders = {Path(case.properties["dut.log"]).parent for case in names}
    assert {folder.parent for folder in folders} == {project.path / "out"}
    assert len({folder.name.lower() for folder in folders}) == 3
    entries = map(json.loads, Path(wrong.properties["dut.entries"]).read_text().splitlines())
    assert "".join(e["hex"] for e in entries if e["dir"] == "rx") == answer(b"hi").hex()


def test_others_see_who_has_the_port_and_get_it_when_that_run_is_killed(
    project, new_bench, device, agent, home, cleanup
):
    bench = new_bench(f'[devices.dut]\nport = "{device.path}"')
    project.write(
        "test_it.py",
        "def test_soak(dut):\n    dut.write('mine')\n    dut.expect('never', timeout_ms=600_000)",
    )
    agent.open(port=device.path)
    holder = cleanup.enter_context(project.start("--bench=bench.toml"))
    cleanup.callback(holder.kill)
    device.expect(b"mine")
    assert "is held by ada (pytest) for test_it.py::test_soak" in home.run("status").stdout
    device.send(b"watched")
    assert agent.read(match="watched", wait_ms=30_000)["matched"]

    project.run("--bench=bench.toml", "--bench-wait=0")
    assert "held by ada (pytest) for test_it.py::test_soak" in project.cases()["test_soak"].text
    holder.kill()
    with bench.lease("dut") as devices:
        devices["dut"].write("next")
    eventually(lambda: device.received == b"minenext")


def test_a_password_that_a_test_types_reaches_no_artifact(project, device):
    device.answer(lambda line: b"Password: " if line == b"ada" else line + b"\r\n# ", b"\r")
    project.write("bench.toml", f'[devices.dut]\nport = "{device.path}"')
    project.write(
        "test_login.py",
        """
        def test_it(dut):
            dut.transact("ada\\r", match="Password: ")
            dut.write("qzjx".upper() + "\\r")
            dut.expect("welcome", timeout_ms=500)
        """,
    )
    output = project.run("--bench", "bench.toml")
    files = [path for path in (project.path / "bench-artifacts").rglob("*") if path.is_file()]
    stored = "".join(path.read_text() for path in files)
    assert "1 failed" in output
    assert "****" in stored
    assert "QZJX" not in output + stored
