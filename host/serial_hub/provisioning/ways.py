"""The way between a bridge and its hub: the carrier in its record, and its pairing's endpoint."""

import dataclasses
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from serial_hub.bridge import logins
from serial_hub.bridge.config_record import LISTEN_KINDS, BadRecordError, BridgeConfig
from serial_hub.bridge.endpoint import HUB_LISTENS, Endpoint, scheme_of, with_scheme
from serial_hub.errors import Invalid, explaining
from serial_hub.provisioning.wiring import Changes

# A record holds 8192 bytes, with the bridge's own certificate, its passwords and its wiring.
_MAX_CA_BYTES = 5000
_MAX_CA_FILE_BYTES = 1 << 20
_HTTP_PORT = 80
TLS_SCHEMES = ("mqtts", "wss")
_NO_LOGIN = dict.fromkeys(("dial_user", "dial_password", "dial_ca"))


def is_bare_carrier(text: str) -> bool:
    return text.lower() in (*LISTEN_KINDS, "udp")


def parse_listen(text: str) -> Endpoint:
    """`kcp`, `ws://:7000` and `0.0.0.0:7000` all say how to listen."""
    url = f"{text}://" if is_bare_carrier(text) else with_scheme(text)
    if scheme_of(url) not in LISTEN_KINDS:
        raise Invalid(
            f"a bridge cannot listen for {scheme_of(url)}://; --listen takes tcp://, ws:// or "
            "kcp://. For a broker use --dial, and for wss:// put a proxy in front of ws://"
        )
    scheme, _, rest = url.partition("://")
    host = "0.0.0.0" if rest[:1] in ("", ":") else ""
    return dataclasses.replace(Endpoint.parse_server(f"{scheme}://{host}{rest}"), path="")


def parse_dial(text: str) -> Endpoint:
    if scheme_of(text) not in ("mqtt", "ws", *TLS_SCHEMES):
        raise Invalid("--dial takes mqtt[s]://BROKER[:PORT], or ws[s]://HUB[:PORT][/PATH]")
    server = Endpoint.parse_server(text, ws_port=_HTTP_PORT)
    if server.is_broker and server.path:
        raise Invalid(
            f"--dial names only the broker, as the bridge has its name; give {server.server}"
        )
    return server


def parse_hub_listens(text: str) -> Endpoint:
    return Endpoint.parse_server(f"{HUB_LISTENS}://{text.rpartition('://')[2]}")


def read_ca(path: Path) -> bytes:
    """The certificates of a PEM or DER file, in DER."""
    with explaining(f"cannot read {path}", "check --ca"), path.open("rb") as file:
        content = file.read(_MAX_CA_FILE_BYTES)
    try:
        if content.startswith((b"\xff\xfe", b"\xfe\xff")):
            content = content.decode("utf-16").encode()
        if b"-----BEGIN" in content:
            certificates = x509.load_pem_x509_certificates(content)
        else:
            certificates = [x509.load_der_x509_certificate(content)]
    except ValueError:
        raise Invalid(f"{path} holds no certificate; give --ca one in PEM or DER") from None
    return b"".join(each.public_bytes(Encoding.DER) for each in certificates)


def changed(config: BridgeConfig, changes: Changes) -> BridgeConfig:
    """A login stays with the server that it was given for."""
    if "dial" in changes and _server(changes["dial"]) != _server(config.dial):
        changes = _NO_LOGIN | changes
    try:
        config = dataclasses.replace(config, **changes)
    except BadRecordError as error:
        raise Invalid(f"{error}; correct it") from None
    except UnicodeError:
        raise Invalid("a name or password is not valid text; give it in UTF-8") from None
    if config.dial_ca and config.carrier not in TLS_SCHEMES:
        raise Invalid("--ca is for a bridge that dials with TLS; add --dial mqtts://… or wss://…")
    if len(config.dial_ca or b"") > _MAX_CA_BYTES:
        raise Invalid(
            f"--ca holds over {_MAX_CA_BYTES} bytes of certificates, more than a bridge keeps; "
            "give only your server's authority, or leave it out for a public one"
        )
    return config


def meeting_place(
    config: BridgeConfig, hub_listens: Endpoint | None, before: Endpoint | None
) -> Endpoint | None:
    """Where a bridge that dials is met. `before` is its endpoint, if it dials what it did."""
    server = parse_dial(config.dial) if config.dial else None
    if server is None or server.is_broker:
        if hub_listens:
            raise Invalid("--hub-listens is for a bridge that dials a hub; add --dial ws://…")
    elif not hub_listens and not (before and before.scheme == HUB_LISTENS):
        if server.scheme == "wss":
            raise Invalid(
                "a hub takes wss:// through a proxy; say where that proxy sends it, "
                "as in --hub-listens 127.0.0.1:7080"
            )
        anywhere = "::" if ":" in server.host else "0.0.0.0"
        host = server.host if server.is_loopback else anywhere
        hub_listens = Endpoint(host, server.port, scheme=HUB_LISTENS)
    if server is None:
        return None
    kept = before if before and before.is_meeting_place else None
    return (hub_listens or kept or server).for_bridge(config.name)


def share_trust(config: BridgeConfig) -> None:
    """The authority that a bridge was given for its broker serves this computer too."""
    if config.dial and config.dial_ca and (broker := parse_dial(config.dial)).is_broker:
        login = logins.load(broker)
        if login.ca is None:
            logins.save(broker, dataclasses.replace(login, ca=config.dial_ca))


def _server(url: str | None) -> str | None:
    return url and parse_dial(url).server
