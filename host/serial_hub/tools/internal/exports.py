"""The tools that start, list and end exports. Agents are not offered them."""

import asyncio
import contextlib
import dataclasses
import ipaddress
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from serial_hub.errors import Denied, Invalid, NotFound
from serial_hub.exports.listener import KINDS, Listen
from serial_hub.exports.registry import Exports, Wanted
from serial_hub.exports.shared_port import Export, SharedPort
from serial_hub.links.local import discovery
from serial_hub.links.pacing import Pacing
from serial_hub.operations.ports import Address
from serial_hub.tools import naming
from serial_hub.tools.opening import OpenArguments, open_request
from serial_hub.tools.remote_client import forwarder_of
from serial_hub.tools.tool import Arguments, Call, Result, tool

MAX_DELAY_MS = 10_000


def _network(text: str) -> str:
    try:
        return str(ipaddress.ip_network(text.strip(), strict=False))
    except ValueError:
        raise ValueError("should be an IP address or a network, such as 192.168.1.0/24") from None


ListenAddress = Annotated[
    str,
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
    AfterValidator(lambda text: str(Listen.parse(text.strip()))),
]
Networks = Annotated[
    list[Annotated[str, AfterValidator(_network)]],
    BeforeValidator(lambda value: value.split(",") if isinstance(value, str) else value),
]


class ExportArguments(OpenArguments):
    rfc2217: ListenAddress | None = Field(None, description="HOST:PORT; port 0 picks one")
    tcp: ListenAddress | None = None
    pty: Address | None = Field(None, description="The path of the link to make")
    allow: Networks = Field([], description="Client addresses or networks; needed off loopback")
    char_delay_ms: int = Field(0, ge=0, le=MAX_DELAY_MS)
    line_delay_ms: int = Field(0, ge=0, le=MAX_DELAY_MS)

    def require_consistent(self) -> None:
        super().require_consistent()
        for kind, listen in self.listeners().items():
            if not (listen.host.is_loopback or self.allow):
                raise ValueError(
                    f"{kind} has no login, and {listen} is not on loopback; list the clients' "
                    "addresses in 'allow', such as 192.168.1.0/24"
                )

    @property
    def name(self) -> str:
        """The port, as the user gave it."""
        identity = ":".join(filter(None, (self.vid, self.pid, self.sn)))
        return str(self.port or self.endpoint or self.profile or identity)

    def listeners(self) -> dict[str, Listen]:
        return {kind: Listen.parse(text) for kind in KINDS if (text := getattr(self, kind))}

    def wanted(self, cwd: Path | None) -> Wanted:
        return Wanted(
            self.listeners(),
            _link_path(self.pty, cwd) if self.pty else None,
            list(map(ipaddress.ip_network, self.allow)),
            Pacing(self.char_delay_ms, self.line_delay_ms),
        )


@tool()
async def export(call: Call, arguments: ExportArguments) -> Result:
    """Offer a port to other programs as rfc2217, tcp or pty, until `unexport`."""
    hub, client = call.hub, call.client
    if client.confined:
        raise Denied("only the user can export a port; run 'serial-hub export'")
    if not (arguments.listeners() or arguments.pty):
        raise Invalid("export needs rfc2217, tcp or pty, such as --rfc2217 127.0.0.1:4000")
    request, _ = await open_request(hub, client, arguments)
    hub.require_allowed(client, request.address)
    wanted = dataclasses.replace(
        arguments.wanted(client.cwd), user=client.user, forward=forwarder_of(client)
    )
    shared, started = await hub.kept(Exports).export(arguments.name, request, wanted)
    return {"exports": [_describe(shared, each) for each in started]}


class UnexportArguments(Arguments):
    port: Address = Field(description="A port, for all its exports, or one export's address")


@tool(destructive=True)
async def unexport(call: Call, arguments: UnexportArguments) -> Result:
    """End exports, and disconnect their clients."""
    exports, name = call.hub.kept(Exports), arguments.port
    source = await asyncio.to_thread(naming.source_named, call.hub, call.client, name)
    addresses = [name, str(_link_path(name, call.client.cwd))]
    with contextlib.suppress(ValueError):  # As it was given to `export`.
        addresses += [f"{scheme}://{Listen.parse(name)}" for scheme, _ in KINDS.values()]
    ended = []
    for shared in list(exports.ports):
        is_named = shared.keeper.port.source == source if shared.keeper else shared.name == name
        chosen = [each for each in shared.exports if is_named or each.address in addresses]
        ended += [_describe(shared, each) for each in chosen]
        await exports.end(shared, chosen)
    if not ended:
        raise NotFound(f"{name} is not exported; 'serial-hub exports' lists what is")
    return {"unexported": ended}


@tool(read_only=True)
async def list_exports(call: Call, arguments: Arguments) -> Result:
    """Every export and its clients, and the configured ports that have yet to appear."""
    ports = call.hub.kept(Exports).ports
    return {
        "exports": [_describe(shared, each) for shared in ports for each in shared.exports],
        "waiting": [
            {"port": p.name, "cause": p.opener.cause} for p in ports if p.opener and not p.keeper
        ],
    }


def _link_path(text: str, cwd: Path | None) -> Path:
    path = Path(discovery.absolute_path(text, cwd))
    return path.parent.resolve() / path.name  # The link itself is not to be followed.


def _describe(shared: SharedPort, export: Export) -> Result:
    port = shared.keeper.port if shared.keeper else None
    return {
        "port": port.address if port else shared.name,
        "source": port.source if port else None,
        "state": "waiting" if not port else "reconnecting" if port.outage else "open",
        "kind": export.kind,
        "address": export.address,
        **export.describe(),
        "clients": sorted(client.connection.name for client in export.clients),
    }
