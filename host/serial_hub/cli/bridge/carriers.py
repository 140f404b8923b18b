"""The options that choose a bridge's carrier, and this computer's logins to brokers and proxies."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from serial_hub.cli.bridge.passwords import BROKER_VARIABLE, ask_password, one_line
from serial_hub.cli.commands import argument, option
from serial_hub.cli.console import JsonFlag, print_result
from serial_hub.errors import Invalid

if TYPE_CHECKING:
    from serial_hub.bridge.endpoint import Endpoint

PANEL = "Carrier"
_PASSWORD_HELP = f"Its password is asked for, or in {BROKER_VARIABLE}."

Dial = Annotated[str | None, option("URL", "Call mqtt[s]://BROKER, or ws[s]://HUB.", PANEL)]
User = Annotated[str | None, option("--user NAME", f"Log in as this. {_PASSWORD_HELP}", PANEL)]
Ca = Annotated[Path | None, option("FILE", "Trust this private authority.", PANEL)]
HubListens = Annotated[
    str | None, option("HOST:PORT", "Where the hub takes that call, if through a proxy.", PANEL)
]
Cleartext = Annotated[
    bool, option("--cleartext-password", "Send the password even without TLS.", PANEL)
]
Server = Annotated[str, argument("URL", "mqtt[s]://BROKER[:PORT] or ws[s]://PROXY[:PORT]")]


def dial_changes(
    listen: str | None, dial: str | None, user: str | None, ca: Path | None, cleartext: bool
) -> dict[str, Any]:
    """The fields of the record that these options change."""
    from serial_hub.provisioning import ways

    if listen is not None and (dial, user, ca) != (None, None, None):
        raise Invalid("a bridge either listens or dials; give --listen, or --dial and its options")
    changes: dict[str, Any] = {}
    server = None if dial is None else ways.parse_dial(one_line(dial, "--dial"))
    if server:
        changes["dial"] = server.server + server.path
    if ca is not None:
        changes["dial_ca"] = ways.read_ca(ca)
    if user is not None:
        changes["dial_user"], changes["dial_password"] = _credentials(user, server, cleartext)
    return changes


def login(
    url: Server,
    user: Annotated[str | None, option("--user NAME", _PASSWORD_HELP)] = None,
    ca: Annotated[Path | None, option("FILE", "Trust this private authority there.")] = None,
    cleartext: Cleartext = False,
    as_json: JsonFlag = False,
) -> None:
    """Store how this computer logs in to a broker or a proxy."""
    from serial_hub.bridge import logins
    from serial_hub.provisioning import ways

    server = _server(url)
    if user is None and ca is None:
        raise Invalid("there is nothing to store; give --user, --ca or both")
    if ca and server.scheme not in ways.TLS_SCHEMES:
        raise Invalid(
            f"{server.server} has no TLS, so --ca does not apply; use {server.scheme}s://"
        )
    stored = logins.load(server)
    if ca:
        stored = dataclasses.replace(stored, ca=ways.read_ca(ca))
    if user is not None:
        stored = logins.Login(*_credentials(user, server, cleartext), stored.ca)
    logins.save(server, stored)
    print_result({"server": server.server}, as_json, f"stored the login for {server.server}")


def logout(url: Server, as_json: JsonFlag = False) -> None:
    """Remove this computer's login to a broker or a proxy."""
    from serial_hub.bridge import logins

    logins.forget(server := _server(url))
    print_result({"server": server.server}, as_json, f"removed the login for {server.server}")


def _server(url: str) -> "Endpoint":
    from serial_hub.bridge.endpoint import Endpoint, scheme_of

    if scheme_of(url) not in ("mqtt", "mqtts", "ws", "wss"):
        raise Invalid("a login is for mqtt[s]://BROKER[:PORT] or ws[s]://PROXY[:PORT]; give one")
    return Endpoint.parse_server(one_line(url, "the URL"))


def _credentials(
    user: str, server: "Endpoint | None", cleartext: bool
) -> tuple[str | None, str | None]:
    from serial_hub.provisioning.ways import TLS_SCHEMES

    if not (user := one_line(user, "--user")):
        return None, None
    if ":" in user:
        raise Invalid(f"--user takes a name with no ':'. {_PASSWORD_HELP}")
    if server is None:
        raise Invalid("--user is for a bridge that dials; add --dial URL")
    password = ask_password(BROKER_VARIABLE, user, "a login with none")
    if password and not (server.scheme in TLS_SCHEMES or server.is_loopback or cleartext):
        raise Invalid(
            f"{server.server} has no TLS, so others on the network could read the password; "
            f"use {server.scheme}s://, or add --cleartext-password if you trust them"
        )
    return user, password
