"""The package as users get it, run outside the checkout."""

import sys
from pathlib import Path

import pytest

from support import installed
from support.home import is_alive
from support.waiting import eventually


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    clone = installed.snapshot(tmp_path_factory.mktemp("repository"))
    (clone / "firmware/esp32s3/sdkconfig").write_text("# As idf.py leaves it")
    return clone


@pytest.fixture(scope="module", params=["wheel", "git URL"])
def command(request, repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    return installed.install(repository, folder, as_wheel=request.param == "wheel") / "serial-hub"


def test_what_was_built_in_the_clone_is_not_installed(command):
    (firmware,) = command.parents[1].glob("lib/*/site-packages/serial_hub/firmware/esp32s3")
    assert (firmware / "sdkconfig.defaults").exists()
    assert not (firmware / "sdkconfig").exists()


def test_the_demo_shows_all_four_steps(own_home, command):
    shown = own_home.run("demo", command=command).stdout
    assert shown.count("version -> demo-board") == 2
    assert "no byte lost" in shown
    assert "rx: panic: watchdog timeout" in shown
    assert len(shown.splitlines()) < 20
    assert not own_home.state.exists()


def test_without_a_compiler_the_demo_runs_its_local_part(own_home, command):
    shown = own_home.run("demo", command=command, PATH=Path(sys.executable).parent).stdout
    assert shown.count("version -> demo-board") == 1
    assert "there is no C compiler" in shown
    assert "rx: demo-board" in shown


def test_bridge_serve_pairs_keeps_its_identity_and_ends_with_its_process(
    own_home, command, agent, device
):
    device.echo()
    pairings = set()
    for is_first in (True, False):
        options = ["--uart", device.path, "--listen", "127.0.0.1:0"]
        serving = own_home.spawn(command, "bridge", "serve", "Desk", *options)
        opened = agent.open(transport="remote", endpoint=serving.stdout.readline().strip())
        assert opened["source"] == "desk-uart0"
        assert agent.transact(data="hi", match="hi")["matched"]
        agent.close()
        pairings.add((own_home.state / "bridges/desk/config.bin").read_bytes())

        (bridge,) = Path(f"/proc/{serving.pid}/task/{serving.pid}/children").read_text().split()
        serving.kill()
        eventually(lambda bridge=bridge: not is_alive(bridge))
        assert ("compiling" in serving.stderr.read()) == is_first
    assert len(pairings) == 1
