"""nginx in front of a bridge that listens, and in front of a hub that listens."""

import asyncio
import contextlib
import json

import pytest
from websockets import InvalidStatus
from websockets.sync.client import connect

from serial_hub.bridge.carrier import listener, unauthenticated
from serial_hub.provisioning import posix, ways
from support import servers
from support.agent import ToolError
from support.network import free_port
from support.waiting import PATIENCE_S


@pytest.fixture
def tls(tmp_path):
    return servers.Authority(tmp_path)


@pytest.fixture
def proxy_to(tmp_path, tls, cleanup):
    """Gives the URL. It lets in only ada."""

    def start(port):
        (tmp_path / "users").write_text("ada:{PLAIN}open sesame\n")
        location = f"""location /lab/desk {{
            auth_basic lab; auth_basic_user_file {tmp_path / "users"};
            proxy_pass http://127.0.0.1:{port}; proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection upgrade; }}"""
        nginx = cleanup.enter_context(servers.nginx(tmp_path, location, tls))
        return f"wss://localhost:{nginx.port}/lab/desk"

    return start


def test_a_hub_reaches_a_bridge_through_a_proxy(own_home, agent, device, proxy_to, tls):
    home = own_home
    device.answer(lambda line: line.upper())
    with home.bridge("desk", device, listen="ws://127.0.0.1:0") as bridge:
        url = proxy_to(bridge.endpoint.port)
        home.run(
            "bridge", "import", "--address", url, stdin=home.run("bridge", "export", "desk").stdout
        )
        with pytest.raises(ToolError, match=r"certificate is not trusted.* at wss:.*--ca FILE'$"):
            agent.open(port="desk")
        home.run("bridge", "login", url, "--ca", tls.ca)
        with pytest.raises(ToolError, match=r"HTTP 401.*--user"):
            agent.open(port="desk")
        home.run("bridge", "login", url, "--user", "ada", SERIAL_HUB_BROKER_PASSWORD="open sesame")
        with pytest.raises(ToolError, match="HTTP 404"):
            agent.open(endpoint=url.replace("desk", "attic"))
        agent.open(port="desk")
        assert agent.transact(data="ping\n", match="PING")["matched"]


def test_a_bridge_reaches_a_hub_through_a_proxy_and_no_stranger_does(
    own_home, agent, device, proxy_to, tls
):
    port = free_port()
    login = {"dial_user": "ada", "dial_password": "open sesame", "dial_ca": ways.read_ca(tls.ca)}
    dial = posix.Dial({"dial": proxy_to(port)} | login, ways.parse_hub_listens(f"127.0.0.1:{port}"))
    device.answer(lambda line: line.upper())

    def dial_in(name, ticket):
        headers = {"Serial-Hub-Bridge": name, "Serial-Hub-Ticket": ticket}
        offer = {"subprotocols": [listener.MANY_STREAMS], "additional_headers": headers}
        return connect(f"ws://127.0.0.1:{port}", proxy=None, **offer)

    with own_home.bridge("desk", device, listen=dial):
        with pytest.raises(ToolError, match="nothing listens there"):
            agent.open(endpoint=f"ws+listen://127.0.0.1:{free_port()}/desk")
        agent.open(port="desk")
        token = json.loads(own_home.run("bridge", "export", "desk").stdout)["token"]
        overheard = listener.ticket(bytes.fromhex(token))
        for name, ticket in (("desk", "0" * 64), ("attic", overheard), ("../hub", "")):
            with pytest.raises(InvalidStatus, match="403"):
                dial_in(name, ticket)
        with dial_in("desk", overheard):  # It gets in, but takes nothing from the true bridge.
            assert agent.transact(data="ping\n", match="PING")["matched"]
            assert "desk at ws+listen://" in own_home.run("bridge", "status", "desk").stdout


def test_strangers_are_few_and_push_out_only_each_other(own_home, device, monkeypatch):
    monkeypatch.setenv("HOME", str(own_home.path))
    monkeypatch.setattr(listener, "CONNECT_LIMIT_S", 10 * PATIENCE_S)  # No time-out ends them.
    monkeypatch.setattr(unauthenticated, "MAX_PEERS", 8)
    port = free_port()
    dial = posix.Dial(
        {"dial": f"ws://127.0.0.1:{port}"}, ways.parse_hub_listens(f"127.0.0.1:{port}")
    )

    async def call_from(address):
        ends = await asyncio.open_connection("127.0.0.1", port, local_addr=(address, 0))
        writers.append(ends[1])
        return ends

    async def is_cut_off(reader):
        with contextlib.suppress(ConnectionError):
            assert await reader.read() == b""
        return True

    async def visit(place):
        await listener._Listener.at(place)
        slow_reader, slow_writer = await call_from("127.0.0.1")
        crowd = [(await call_from("127.0.0.2"))[0] for _ in range(20)]
        assert all([await is_cut_off(reader) for reader in crowd[:13]])
        slow_writer.write(b"GET / HTTP/1.1\r\nHost: hub\r\n\r\n")
        assert (await slow_reader.readline()).startswith(b"HTTP/1.1 426")

        reader, writer = await call_from("127.0.0.1")
        writer.write(b"GET / HTTP/1.1\r\n" + (b"Long: %s\r\n" % (b"x" * 1000)) * 40)
        assert await is_cut_off(reader)

        for _ in range(8):  # Behind a proxy, all have the bridge's address.
            await call_from("127.0.0.1")
        stream = await listener.open_stream(place)
        for reader, _ in [await call_from("127.0.0.1") for _ in range(20)][:12]:
            assert await is_cut_off(reader)
        assert not stream.is_closing()
        for writer in writers:
            writer.close()

    writers = []
    with own_home.bridge("desk", device, listen=dial) as bridge:
        asyncio.run(asyncio.wait_for(visit(bridge.endpoint), PATIENCE_S))
