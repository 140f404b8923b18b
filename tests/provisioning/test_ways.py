"""Choosing a board's carrier: what goes in its record, and what its pairing remembers."""

import dataclasses
import json

import pytest

from provisioning import images
from serial_hub.bridge import config_record, pairing
from serial_hub.errors import HubError
from serial_hub.provisioning import ways, wiring
from support.servers import Authority

IDENTITY = pairing.new_identity("desk")


def test_a_board_dials_a_broker_and_later_listens(chip, home, tmp_path):
    old, new, tls = tmp_path / "old.bin", tmp_path / "new.bin", Authority(tmp_path)
    old.write_bytes(images.merged())
    new.write_bytes(images.merged(images.app(b"_serial-hub serial-hub.v1")))

    def flash(*options):
        passwords = {"SERIAL_HUB_WIFI_PASSWORD": "", "SERIAL_HUB_BROKER_PASSWORD": "sesame\r\n"}
        done = home.run("bridge", "flash", chip.port, *options, "--json", check=False, **passwords)
        assert "sesame" not in done.stdout + done.stderr
        return json.loads(done.stdout)

    def record():
        return config_record.decode(chip.flash.read(images.offset("config"), 0x3000))

    options = ["--name", "desk", "--wifi", "lab", "--dial", "MQTTS://localhost", "--user", "desk"]
    assert "knows only TCP" in flash(*options, "--image", old)["error"]
    flashed = flash(*options, "--ca", tls.ca, "--image", new)
    assert flashed["endpoint"] == "mqtts://localhost:8883/desk"
    assert (record().dial, record().dial_password) == ("mqtts://localhost:8883", "sesame")
    assert not any(b"sesame" in path.read_bytes() for path in home.state.rglob("*.json"))

    assert flash("--config-only", "--listen", "udp://:7001")["endpoint"] == "kcp://desk:7001"
    assert (record().carrier, record().dial_password, record().dial_ca) == ("kcp", None, None)


def test_a_login_does_not_follow_a_bridge_to_another_server():
    login = {"dial_user": "desk", "dial_password": "sesame"}
    config = ways.changed(IDENTITY, {"dial": "wss://one/a"} | login)
    assert ways.changed(config, {"dial": "wss://one:443/b"}).dial_password == "sesame"
    for url in ("ws://one:443/a", "wss://two/a", "wss://one:444/a"):
        assert ways.changed(config, {"dial": url}).dial_password is None


@pytest.mark.parametrize("carrier", [{"listen": "kcp"}, {"dial": "mqtt://broker"}])
def test_a_carrier_that_does_not_fit_names_the_board_that_it_needs(carrier):
    two_uarts = wiring.with_defaults(ways.changed(IDENTITY, carrier), "devkitc-1-psram")
    wiring.check(two_uarts, "devkitc-1-psram")
    wiring.check(dataclasses.replace(two_uarts, uarts=two_uarts.uarts[:1]), "devkitc-1")
    with pytest.raises(HubError, match="use --board devkitc-1-psram or xiao"):
        wiring.check(two_uarts, "devkitc-1")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_an_authority_that_a_windows_editor_saved_is_the_same(tmp_path, encoding):
    clean, saved = Authority(tmp_path).ca, tmp_path / "saved.pem"
    saved.write_text(clean.read_text(), encoding, newline="\r\n")
    assert ways.read_ca(saved) == ways.read_ca(clean)


@pytest.mark.parametrize("url", ["mqtt://broker.invalid", "ws://proxy.invalid"])
def test_a_password_travels_without_tls_only_if_asked_to(own_home, chip, device, url):
    def bridge(*words):
        secret = {"SERIAL_HUB_BROKER_PASSWORD": "sesame"}
        return own_home.run("bridge", *words, "--user", "desk", check=False, **secret)

    for words in (
        ("login", url),
        ("serve", "desk", "--uart", device.path, "--dial", url),
        ("flash", chip.port, "--name", "desk", "--dial", url),
    ):
        refused = bridge(*words)
        assert refused.returncode == 1
        assert "--cleartext-password" in refused.stderr
    assert "add --dial URL" in bridge("flash", chip.port, "--config-only").stderr
    assert not list(own_home.state.glob("logins/*"))

    assert bridge("login", url, "--cleartext-password").returncode == 0
    (stored,) = own_home.state.glob("logins/*.json")
    assert json.loads(stored.read_text())["password"] == "sesame"
