"""`serial-hub conformance` against the compiled bridge, as it is and with faults put in."""

import contextlib
import json
import os
import select
import socket
import ssl
import subprocess
import termios
import threading

import pytest
from cryptography.hazmat.primitives import serialization

from serial_hub.bridge import codec, config_record, pairing
from serial_hub.bridge.codec import Err
from serial_hub.bridge.endpoint import Endpoint
from serial_hub.conformance import conversations
from serial_hub.conformance.candidate import Candidate, WiredDevice
from serial_hub.conformance.peer import Peer
from support.home import COMMANDS
from support.waiting import PATIENCE_S, eventually

PATIENT = ["--timeout-ms", str(PATIENCE_S * 1000)]


@pytest.fixture
def adapter(device, new_device):
    """A port that is wired to the bridge's UART, which is `device`."""
    adapter = new_device()
    adapter.on_data, device.on_data = device.send, adapter.send
    return adapter


@pytest.fixture
def bridge(own_home, device, new_device, cleanup):
    """It has a journal and update slots, and `device` is its second UART."""
    device.add_control_lines()
    return cleanup.enter_context(own_home.bridge("mine", new_device(), device, updates=True))


@pytest.fixture
def identity(home, bridge):
    return config_record.decode((home.state / "bridges/mine/config.bin").read_bytes())


def outcomes(done):
    return {each["name"]: each["outcome"] for each in json.loads(done.stdout)["conversations"]}


def uart_status(home):
    return json.loads(home.run("bridge", "status", "mine", "--json").stdout)["uarts"][1]


def test_a_bridge_that_has_been_in_use_passes_and_is_left_tidy(home, bridge, device, adapter):
    device.send(b"from before")
    device.overrun()
    for _ in range(2):
        options = ["--device", adapter.path, "--yes", "--json", *PATIENT]
        done = home.run("conformance", "mine/1", *options, check=False)
        not_passed = {name: how for name, how in outcomes(done).items() if how != "passed"}
        assert not_passed == {"overwrite": "skipped", "unplug": "skipped"}, done.stdout
        assert (done.returncode, json.loads(done.stdout)["passed"]) == (0, 9)
    assert (uart_status(home)["ring_used"], device.speed()) == (0, termios.B115200)
    assert device.line_changes()[-1][1:] == (1, 1, 0)


def test_a_token_and_a_fingerprint_stand_in_for_a_pairing(home, bridge, identity):
    home.run("bridge", "forget", "mine")
    pinned = bytes.fromhex(pairing.fingerprint(identity.certificate)).hex(":").upper()

    def run(fingerprint, token):
        arguments = [str(bridge.endpoint), "--fingerprint", fingerprint, "--yes", *PATIENT]
        return home.run("conformance", *arguments, check=False, SERIAL_HUB_BRIDGE_TOKEN=token)

    done = run(pinned, identity.token.hex())
    assert (done.returncode, done.stdout.endswith("2 passed, 0 failed, 9 skipped\n")) == (0, True)
    assert "skipped  read       it needs --device" in done.stdout
    assert "skipped  control    this UART has no DTR" in done.stdout
    assert "so the token was not sent" in run("0" * 64, identity.token.hex()).stderr
    assert "refuses the token" in run(pinned, "0" * 64).stderr
    assert "SERIAL_HUB_BRIDGE_TOKEN does not hold 64 hex digits" in run(pinned, "").stderr


def test_the_log_is_cleared_only_with_consent(home, bridge, device):
    device.send(b"the only copy")
    eventually(lambda: uart_status(home)["unconfirmed"] == 13)
    refused = home.run("conformance", "mine/1", check=False)
    assert (refused.returncode, "13 bytes that no hub has stored" in refused.stderr) == (1, True)

    keyboard, terminal = os.openpty()
    for answer, status, left in ((b"\n", 1, 13), (b"y\n", 0, 0)):
        os.write(keyboard, answer)
        command = [COMMANDS / "serial-hub", "conformance", "mine/1", "--only", "claims", *PATIENT]
        done = subprocess.run(command, env=home.env, stdin=terminal, capture_output=True)
        assert (done.returncode, uart_status(home)["unconfirmed"]) == (status, left)
    os.close(keyboard)
    os.close(terminal)


def test_a_uart_in_use_or_a_wrong_name_is_refused(home, bridge, agent):
    agent.open(port="mine/1")
    for arguments, message in (
        (["mine/1"], "is using this UART"),
        (["mine/2"], "has no UART 2"),
        (["mine", "--only", "reed"], "did you mean 'read'?"),
        (["mine", "--device", home.path / "absent"], "check --device"),
    ):
        done = home.run("conformance", *arguments, "--yes", check=False)
        assert (done.returncode, message in done.stderr) == (1, True), done.stderr
    assert agent.status()["state"] == "open"


@pytest.fixture
def altered(bridge, identity, tmp_path, cleanup):
    """Gives the endpoint of a bridge that sends `alter(message)` for each message of ours."""
    key = serialization.load_der_private_key(identity.key, None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (tmp_path / "pem").write_text(ssl.DER_cert_to_PEM_cert(identity.certificate) + key.decode())
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "pem")

    def relay(plain, alter):
        inner = socket.create_connection(("127.0.0.1", bridge.endpoint.port))
        for end in (plain, inner):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        far, decoder = (
            Peer(inner, pairing.fingerprint(identity.certificate)).socket,
            codec.Decoder(),
        )
        with (
            contextlib.suppress(OSError),
            far,
            context.wrap_socket(plain, server_side=True) as near,
        ):
            for end in (near, far):
                end.setblocking(False)
            while ready := select.select([near, far], [], [])[0]:
                with contextlib.suppress(ssl.SSLWantReadError):
                    if not (data := ready[0].recv(1 << 16)):
                        return
                    if ready[0] is near:
                        far.sendall(data)
                        continue
                    for message in decoder.feed(data):
                        near.sendall(b"".join(map(codec.encode, alter(message))))

    def start(alter):
        listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        cleanup.callback(listener.shutdown, socket.SHUT_RDWR)

        def accept():
            with contextlib.suppress(OSError):
                while plain := listener.accept()[0]:
                    threading.Thread(target=relay, args=(plain, alter), daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        return Endpoint(*listener.getsockname(), uart=1)

    return start


def where(field, change):
    return lambda message: change(message) if field in message else [message]


def test_a_wrong_bridge_fails_with_the_place_and_both_messages(home, altered, adapter):
    endpoint = altered(lambda m: [m | {"err": Err.BUSY} if m.get("err") == Err.EXPIRED else m])
    options = ["--device", adapter.path, "--only", "write", "--only", "read", "--yes", *PATIENT]
    done = home.run("conformance", str(endpoint), *options, check=False)
    passed, failed, field, expected, came, summary = done.stdout.splitlines()
    assert (done.returncode, passed, field.split()) == (1, "passed   read", ["field", "err"])
    assert failed.startswith('failed   write      line 15: a < {"id": 4')
    assert expected.endswith('{"id": 4, "err": "EXPIRED", "written": 0}')
    assert '"err": "BUSY"' in came
    assert summary.endswith("1 passed, 1 failed, 0 skipped")


@pytest.fixture
def judge(altered, identity, adapter, cleanup):
    def play(name, alter, patience_s=PATIENCE_S):
        fingerprint = pairing.fingerprint(identity.certificate)
        candidate = Candidate(altered(alter), fingerprint, identity.token, patience_s)
        wired = WiredDevice(adapter.path, patience_s)
        with wired.port:
            (verdict,) = candidate.judge([c for c in conversations.load() if c.name == name], wired)
        return verdict

    return play


def test_each_kind_of_fault_is_found(judge, device):
    for name, field, alter in (
        ("read", "data", where("data", lambda m: [m | {"data": m["data"].upper()}])),
        ("read", "data", where("data", lambda m: [m | {"data": m["data"].decode("latin-1")}])),
        ("read", "times", where("times", lambda m: [m | {"times": [0, 1]}])),
        ("read", "times", where("times", lambda m: [m | {"times": [0]}])),
        ("read", "msg", where("msg", lambda m: [m | {"msg": None}])),
        ("read", "holder", where("next", lambda m: [m | {"holder": "me"}])),
        ("write", "more", where("at", lambda m: [])),
        ("claims", "epochs", where("epochs", lambda m: [m | {"epochs": 1}])),
        ("claims", "epochs", where("epochs", lambda m: [m | {"epochs": None}])),
        ("backlog", "first_at", where("first_at", lambda m: [m | {"first_at": 0}])),
        ("transact", None, where("reason", lambda m: [m, m])),
    ):
        verdict = judge(name, alter)
        assert (verdict.outcome, verdict.field) == ("failed", field), verdict
    assert "none within 1 s" in judge("read", where("next", lambda m: []), patience_s=1).came

    forward = device.on_data
    device.on_data = lambda data: forward(data.lower())
    verdict = judge("write", lambda message: [message])
    assert (verdict.expected, verdict.came) == (r'"AT+GMR\r"', r'"at+gmr\r"')


def test_what_the_spec_leaves_free_is_no_fault(judge):
    def bytewise(part):
        indices, times = part["times"][::2], part["times"][1::2]
        for index, byte in enumerate(part["data"]):
            at = times[sum(each <= index for each in indices) - 1]
            alone = {"offset": part["offset"] + index, "data": bytes([byte]), "times": [0, at]}
            yield part | alone | {"vendor": "extension"}

    assert judge("read", where("data", bytewise)).outcome == "passed"
