"""A bridge, its record and its pairing, all made by release 0.3.0 itself."""

import json
import sys

import pytest

from support import carriers, releases
from support.device import end_exclusive_mode


@pytest.fixture
def release(tmp_path):
    return releases.unpack(releases.RELEASE_0_3_0, tmp_path)


def test_its_bridge_serves_this_hub_and_then_moves_to_a_broker(
    own_home, agent, device, release, tmp_path
):
    device.answer(lambda line: line.upper())
    serve = ["bridge", "serve", "desk", "--uart", device.path, "--listen", "127.0.0.1:0"]
    old = own_home.spawn(sys.executable, "-m", "serial_hub", *serve, **release)
    assert old.stdout.readline().startswith("tcp://"), old.stderr.read()
    status = json.loads(own_home.run("bridge", "status", "desk", "--json").stdout)
    assert status["firmware"] == "0.3.0"
    stored_name = agent.open(port="desk")["port"]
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
