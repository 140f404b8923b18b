"""A bridge, its record and its pairing, all made by release 0.3.0 itself."""

import contextlib
import json
import random
import sys

import pytest

from support import carriers, releases
from support.device import end_exclusive_mode
from support.esp_target import EspTarget


@pytest.fixture
def release(tmp_path):
    return releases.unpack(releases.RELEASE_0_3_0, tmp_path)


def test_its_bridge_serves_this_hub_and_then_moves_to_a_broker(
    own_home, agent, device, release, tmp_path
):
    serve = ["bridge", "serve", "desk", "--uart", device.path, "--listen", "127.0.0.1:0"]
    old = own_home.spawn(sys.executable, "-m", "serial_hub", *serve, **release)
    assert old.stdout.readline().startswith("tcp://"), old.stderr.read()
    status = json.loads(own_home.run("bridge", "status", "desk", "--json").stdout)
    assert status["firmware"] == "0.3.0"
    stored_name = agent.open(port="desk")["port"]
    # It would send a batch of requests without waiting for the chip's answers.
    with contextlib.closing(EspTarget(device)) as target:
        target.start_bootloader()
        (own_home.project / "app.bin").write_bytes(random.Random(3).randbytes(40_000))
        assert agent.flash(images=[{"offset": 0x10000, "path": "app.bin"}], reset="none")[
            "verified"
        ]
    device.answer(lambda line: line.upper())
    assert agent.transact(data="ping\n", match="PING")["matched"]
    agent.close()
    export = own_home.run("bridge", "export", "desk").stdout
    own_home.run(
        "-m", "serial_hub", "bridge", "import", command=sys.executable, stdin=export, **release
    )
    old.terminate()
    old.wait()
    end_exclusive_mode(device.path)

    with carriers.Route("mqtt", tmp_path) as route, route.bridge(own_home, "desk", device):
        agent.open(port=stored_name)
        assert agent.transact(data="again\n", match="AGAIN")["matched"]
        moved = json.loads(own_home.run("bridge", "export", "desk").stdout)
    assert (moved["fingerprint"], moved["format"]) == (status["fingerprint"], 2)
