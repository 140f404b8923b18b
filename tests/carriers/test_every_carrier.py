"""What works over TCP works over each other carrier, with the compiled bridge."""

import contextlib
import itertools
import json
import random

import pytest

from support import carriers, firmware
from support.esp_target import BOOT_LOG, EspTarget
from support.home import Home
from support.waiting import PATIENCE_S, eventually

pytestmark = pytest.mark.parametrize("carrier", ["mqtt", "ws", "ws-dial", "kcp"])
_numbers = itertools.count(1)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    with contextlib.closing(Home(tmp_path_factory.mktemp("home"))) as home:
        yield home


@pytest.fixture
def name():
    return f"desk-{next(_numbers)}"


@pytest.fixture
def route(carrier, tmp_path, cleanup):
    return cleanup.enter_context(carriers.Route(carrier, tmp_path))


def test_a_name_serves_agents_and_commands_at_once(
    route, name, home, agent, device, new_device, tmp_path
):
    second, newer = new_device(), tmp_path / "newer"
    newer.write_bytes(firmware.sanitized_bridge().read_bytes() + b"newer")
    second.answer(lambda line: line.upper())
    with route.bridge(home, name, device, second, updates=True):
        device.send(b"before any hub")
        first = agent.open(port=name)
        assert first["source"] == f"{name}-uart0"
        # As a profile or a recording from before the carrier was chosen would name it.
        other = {"connection_id": agent.open(endpoint=f"tcp://{name}/1")["connection_id"]}
        assert agent.transact(data="ping\n", match="PING", **other)["matched"]

        updated = home.run("bridge", "update", name, "--image", newer, "--json")
        assert json.loads(updated.stdout)["outcome"] == "updated"
        eventually(lambda: {c["state"] for c in agent.get_status()["connections"]} == {"open"})
        assert agent.transact(data="again\n", match="AGAIN", **other)["matched"]
        assert agent.logged_stream(f"{name}-uart0").startswith(b"before any hub")


def test_a_target_is_flashed(route, name, home, device, cleanup):
    target = cleanup.enter_context(contextlib.closing(EspTarget(device)))
    (home.project / "app.bin").write_bytes(app := random.Random(3).randbytes(40_000))
    with route.bridge(home, name, device):
        done = home.run("flash", name, "0x10000", "app.bin", "--chip", "ESP32-S3")
    assert target.flash.read(0x10000, len(app)) == app
    assert done.stdout.splitlines() == BOOT_LOG.decode().splitlines()


def test_the_golden_conversations_pass(route, name, home, device, new_device):
    adapter = new_device()
    adapter.on_data, device.on_data = device.send, adapter.send
    device.add_control_lines()
    with route.bridge(home, name, device):
        options = ["--device", adapter.path, "--yes", "--timeout-ms", str(PATIENCE_S * 1000)]
        done = home.run("conformance", name, *options, check=False)
    assert done.stdout.endswith("9 passed, 0 failed, 2 skipped\n"), done.stdout + done.stderr
