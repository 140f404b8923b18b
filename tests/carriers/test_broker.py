"""Mosquitto with TLS, passwords and the manual's access list."""

import asyncio
import contextlib
import queue
import re
import socket
from pathlib import Path

import pytest
from paho.mqtt import client as paho

from serial_hub.bridge import inspection
from serial_hub.bridge.carrier import mqtt
from serial_hub.bridge.endpoint import Endpoint
from serial_hub.provisioning import posix, ways
from support import firmware, servers
from support.agent import ToolError
from support.stored import stored_in
from support.waiting import PATIENCE_S, eventually

PASSWORDS = {"hub": "hub's sécret", "desk": "desk's sécret", "attic": "attic's sécret"}
MANUAL = (firmware.ROOT / "docs/carriers.md").read_text()
ACCESS_LIST = re.search(r"```text\n(pattern read.*?)```", MANUAL, re.DOTALL)[1]


@pytest.fixture
def tls(tmp_path):
    return servers.Authority(tmp_path)


@pytest.fixture
def broker(tmp_path, tls):
    with servers.mosquitto(tmp_path, passwords=PASSWORDS, access_list=ACCESS_LIST, tls=tls) as it:
        it.url = f"mqtts://localhost:{it.port}"
        yield it


def log_in(home, url, password=PASSWORDS["hub"]):
    home.run("bridge", "login", url, "--user", "hub", SERIAL_HUB_BROKER_PASSWORD=password)


def online():
    return {each.name: each.uarts for each in asyncio.run(inspection.survey([], 0.3, []))}


@pytest.fixture
def quick_compiler(own_home, tmp_path):
    """`bridge serve` gets the program that the suite has built already."""
    (script := tmp_path / "cc").write_text(
        f'for output; do :; done; cp "{firmware.sanitized_bridge()}" "$output"'
    )
    own_home.env["CC"] = f"sh {script}"


@pytest.mark.usefixtures("quick_compiler")
def test_a_fleet_shares_one_connection_and_no_password_shows(
    own_home, broker, tls, agent, device, new_device, cleanup, monkeypatch
):
    home = own_home
    monkeypatch.setenv("HOME", str(home.path))
    monkeypatch.setenv("SERIAL_HUB_MCP_MDNS_INTERFACES", "none")
    options = ["--uart", device.path, "--dial", broker.url, "--user", "desk", "--ca", tls.ca]
    secret = {"SERIAL_HUB_BROKER_PASSWORD": PASSWORDS["desk"]}
    desk = home.spawn("serial-hub", "bridge", "serve", "desk", *options, **secret)
    assert desk.stdout.readline() == f"{broker.url}/desk\n", desk.stderr.read()
    login = {"dial_user": "attic", "dial_password": PASSWORDS["attic"]}
    dial = posix.Dial({"dial": broker.url, "dial_ca": ways.read_ca(tls.ca)} | login)
    cleanup.enter_context(home.bridge("attic", new_device(), new_device(), listen=dial))

    log_in(home, broker.url, "a wrong sécret")
    with pytest.raises(ToolError, match=r"does not let this computer log in.*bridge login") as no:
        agent.open(port="desk")
    log_in(home, broker.url)
    eventually(lambda: online() == {"desk": 1, "attic": 2})
    assert f"attic  yes     yes         {broker.url}/attic" in home.run("bridge", "list").stdout
    logins_before = broker.log.read_text().count("u'hub'")
    opened = [agent.open(port=name) for name in ("desk", "attic", "attic/1")]
    assert broker.log.read_text().count("u'hub'") == logins_before + 1

    (program,) = Path(f"/proc/{desk.pid}/task/{desk.pid}/children").read_text().split()
    shown = [Path(f"/proc/{program}/{each}").read_text() for each in ("cmdline", "environ")]
    desk.terminate()
    eventually(lambda: online() == {"attic": 2})
    shown += [*desk.communicate(), str(no.value), str(opened), str(agent.get_status())]
    assert "cret" not in "".join([*shown, home.run("bridge", "export", "desk").stdout])
    holders = [path for path, data in stored_in(home.path).items() if "sécret".encode() in data]
    assert sorted(path.parent.name for path in holders) == ["attic", "desk", "logins"]
    assert {path.stat().st_mode & 0o777 for path in holders} == {0o600}

    # The bridge's login is in its record now, so a service needs no password.
    home.spawn("serial-hub", "bridge", "serve", "desk", *options[:4])
    eventually(lambda: "desk" in online())
    device.send(b"back")
    connection = {"connection_id": opened[0]["connection_id"]}
    eventually(lambda: "back" in agent.read(wait_ms=500, **connection)["text"])


def test_a_running_hub_takes_up_a_new_login(own_home, broker, tls, agent, device, cleanup):
    home = own_home
    device.echo()
    login = {"dial_user": "desk", "dial_password": PASSWORDS["desk"]}
    dial = posix.Dial({"dial": broker.url, "dial_ca": ways.read_ca(tls.ca)} | login)
    cleanup.enter_context(home.bridge("desk", device, listen=dial))

    # The broker admits this user, and then drops its messages to another bridge.
    wrong = {"SERIAL_HUB_BROKER_PASSWORD": PASSWORDS["attic"]}
    home.run("bridge", "login", broker.url, "--user", "attic", **wrong)
    with pytest.raises(ToolError, match="the broker's access list"):
        agent.open(port="desk")
    log_in(home, broker.url)
    agent.open(port="desk")
    assert agent.transact(data="hi", match="hi")["matched"]


def test_the_access_list_confines_a_bridge_to_its_own_topics(broker, tls, cleanup):
    def join(user):
        client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        client.heard = queue.SimpleQueue()
        client.on_message = lambda _, __, message: client.heard.put(message.topic)
        client.username_pw_set(user, PASSWORDS[user])
        client.tls_set(str(tls.ca))
        client.connect("localhost", broker.port)
        client.subscribe("#")
        client.loop_start()
        cleanup.callback(client.loop_stop)
        cleanup.callback(client.disconnect)
        publish(client, "elsewhere")  # Once that is answered, it has subscribed.
        return client

    def publish(client, *topics):
        for topic in topics:
            client.publish(f"serial-hub/{topic}", b"x", qos=1).wait_for_publish(PATIENCE_S)

    hub, desk, attic = map(join, ("hub", "desk", "attic"))
    publish(desk, "attic/presence", "attic/up/1", "attic/down/1", "desk/down/1", "desk/up/2")
    publish(attic, "attic/up/3", "attic/presence")
    publish(hub, "attic/down/4", "desk/down/5")
    firsts = [each.heard.get(timeout=PATIENCE_S) for each in (hub, attic, desk)]
    assert firsts == ["serial-hub/desk/up/2", "serial-hub/attic/down/4", "serial-hub/desk/down/5"]


def test_a_default_broker_that_replays_and_retains_a_session_repeats_nothing(
    own_home, agent, device, tmp_path, cleanup
):
    broker = cleanup.enter_context(servers.mosquitto(tmp_path, nodelay=False))
    recorder, heard = paho.Client(paho.CallbackAPIVersion.VERSION2), []
    recorder.on_message = lambda _, __, message: heard.append(message)
    recorder.connect("127.0.0.1", broker.port)
    recorder.subscribe("#")
    recorder.loop_start()
    cleanup.callback(recorder.loop_stop)
    cleanup.callback(recorder.disconnect)
    recorder.publish("ready", qos=1).wait_for_publish(PATIENCE_S)
    lines = []
    device.answer(lambda line: lines.append(line.strip()) or line.upper())

    def replay():
        for message in [each for each in heard.copy() if "presence" not in each.topic]:
            sent = recorder.publish(message.topic, message.payload, qos=1, retain=True)
        sent.wait_for_publish(PATIENCE_S)

    dial = posix.Dial({"dial": f"mqtt://127.0.0.1:{broker.port}"})
    with own_home.bridge("desk", device, listen=dial):
        agent.open(port="desk")
        assert agent.transact(data="one\n", match="ONE")["matched"]
        replay()
        assert agent.transact(data="two\n", match="TWO")["matched"]
        agent.close()
    with own_home.bridge("desk", device, listen=dial):  # It is given what was retained.
        agent.open(port="desk")
        replay()
        assert agent.transact(data="three\n", match="THREE")["matched"]
    assert lines == [b"one", b"two", b"three"]
    assert agent.logged_stream("desk-uart0") == b"ONETWOTHREE"


def test_a_login_goes_only_to_its_own_server(own_home, agent, device):
    """Whoever may name an endpoint, as an agent may, cannot have a stored password sent there."""
    with contextlib.ExitStack() as running:
        own, other = (running.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in "12")
        urls = [f"mqtt://127.0.0.1:{each.getsockname()[1]}" for each in (own, other)]
        with own_home.bridge("desk", device):
            log_in(own_home, urls[0])
        for server, url, is_told in zip((own, other), urls, (True, False), strict=True):
            call = agent.start("open", endpoint=f"{url}/desk")
            with server.accept()[0] as visitor:
                assert (PASSWORDS["hub"].encode() in visitor.recv(1000)) == is_told
            with pytest.raises(ToolError, match="the broker is out of reach"):
                call.result()


def test_messages_keep_a_connection_whose_pings_wait_behind_them(own_home, monkeypatch):
    monkeypatch.setenv("HOME", str(own_home.path))
    monkeypatch.setattr(paho, "time_func", lambda: now)
    now = 1

    async def play_the_broker(port, visitors):
        nonlocal now
        joining = asyncio.create_task(mqtt._Broker.at(Endpoint.parse(f"mqtt://127.0.0.1:{port}/a")))
        reader, writer = await visitors.get()
        for answer in ("20 02 0000", "90 03 0001 00"):  # CONNACK, SUBACK
            await reader.read(1000)
            writer.write(bytes.fromhex(answer))
        broker = await joining
        for name in "abc":
            writer.write(mqtt.publish(f"serial-hub/{name}/presence".encode(), b'{"online":true}'))
            while name not in broker.presences:
                await asyncio.sleep(0.01)
            now += 11
            broker.client.wire.keep_alive()
            assert await reader.read(1000) == bytes.fromhex("c0 00")  # PINGREQ
        now += 11
        assert await reader.read() == b""  # Silence ends it.
        writer.close()

    async def run():
        visitors = asyncio.Queue()
        serving = asyncio.start_server(lambda *ends: visitors.put_nowait(ends), "127.0.0.1", 0)
        async with asyncio.timeout(PATIENCE_S), await serving as server:
            await play_the_broker(server.sockets[0].getsockname()[1], visitors)

    asyncio.run(run())
