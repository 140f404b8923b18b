"""The tools that find, open, describe and close ports."""

import asyncio
import re

from serial_hub.bridge import pairing
from serial_hub.errors import HubError, Invalid
from serial_hub.hub.connection import Connection
from serial_hub.hub.hub import Hub
from serial_hub.hub.port import Port
from serial_hub.hub.profiles import Profile
from serial_hub.links.local import discovery
from serial_hub.links.registry import is_endpoint
from serial_hub.operations.console import ConsoleFields
from serial_hub.operations.ports import (
    PROFILE_NOTES,
    Annotate,
    Annotation,
    AnyConnection,
    GetStatus,
    ListedBridge,
    ListedPort,
    Listing,
    ListPorts,
    Opened,
    Reconfigure,
    Settings,
    Status,
)
from serial_hub.pieces import now_ms
from serial_hub.tools.devices import Devices
from serial_hub.tools.listing import paged
from serial_hub.tools.opening import OpenArguments, line_settings, open_request
from serial_hub.tools.recorded.registry import RecordedPorts
from serial_hub.tools.tool import Arguments, Call, Result, plain, tool


class _ConsoleArguments(ConsoleFields, Arguments):
    prompt: str | None = None


@tool(read_only=True)
async def list_ports(call: Call, arguments: ListPorts) -> Result:
    hub = call.hub
    found = await asyncio.to_thread(
        lambda: [(each, hub.port_at(each.path)) for each in discovery.serial_ports()]
    )
    listed = {port for _, port in found}
    unlisted = [p for p in hub.ports.values() if not (p in listed or p.link.records_alone)]
    found += [(discovery.SerialPort(port.address), port) for port in unlisted]
    pairings, problems = await asyncio.to_thread(pairing.load_all)
    ports = [_describe_port(hub, *each) for each in found]
    bridges, recorded = [_describe_bridge(hub, each) for each in pairings], hub.kept(RecordedPorts)
    listing = Listing(ports, bridges, problems + recorded.warnings, await recorded.describe())
    return paged(call, listing, arguments.cursor)


@tool()
async def open_(call: Call, arguments: OpenArguments) -> Result:
    request, profile = await open_request(call.hub, call.client, arguments)
    console = _console_of(arguments, profile)
    connection = await call.hub.open(call.client, request)
    connection.profile = console
    port = connection.port
    opened = Opened(
        **_describe_connection(connection),
        **{name: profile[name] for name in PROFILE_NOTES & profile.keys()},
        shell=console.get("shell"),
        offset=connection.cursor.offset,
        shared_with=[each.name for each in call.hub.connections_on(port) if each is not connection],
        warnings=call.client.warnings,
    )
    try:
        device = await call.hub.kept(Devices).of(call.client, connection)
        opened.actions = device.config.actions if device else []
    except (HubError, OSError) as error:  # A mistake in devices.toml must not lock every port.
        opened.warnings = [*opened.warnings, str(error)]
    if request.idle and port.levels is None:
        opened.unapplied = [*opened.unapplied, *request.idle]
    return plain(opened) | port.link.status()


@tool()
async def close(call: Call, arguments: AnyConnection) -> Result:
    """Close a connection, ending its waits. The port closes with its last one; the log stays."""
    connection = call.hub.connection(call.client, arguments.connection_id)
    if not (arguments.connection_id or connection.was_opened_by(call.client)):
        raise Invalid(
            f"you have no connection open, and {connection.id} was opened by {connection.name}; "
            "pass it as connection_id if you mean to close it"
        )
    await call.hub.close(connection)
    refusal = call.hub.logs.refusal(connection.port.source)
    warnings = {"warnings": [refusal]} if refusal else {}
    return {"connection_id": connection.id, "closed": True, **warnings}


@tool(read_only=True)
async def get_status(call: Call, arguments: GetStatus) -> Result:
    recorded = call.hub.kept(RecordedPorts)
    recordings = [] if arguments.connection_id else await recorded.describe()
    connections = list(call.hub.connections.values())
    if wanted := arguments.connection_id:
        connections = [call.hub.connections.get(wanted) or call.hub.connection(call.client, wanted)]
    result = {"connections": [_status(call, connection) for connection in connections]}
    if call.bounded:  # The caller's own connections go on the first page.
        result["connections"].sort(key=lambda status: not status["yours"])
    if recordings:
        result["recordings"] = list(map(plain, recordings))
    warnings = {"warnings": recorded.warnings} if recorded.warnings else {}
    return paged(call, result | warnings, arguments.cursor)


@tool(destructive=True)
async def reconfigure(call: Call, arguments: Reconfigure) -> Settings:
    connection = call.connection
    await connection.reconfigure(line_settings(arguments))
    return Settings(**_line_fields(connection.port))


@tool()
async def annotate(call: Call, arguments: Annotate) -> Annotation:
    port = call.connection.port
    port.note("note", arguments.text, call.connection.name)
    return Annotation(port.end)


def _console_of(arguments: OpenArguments, profile: Profile) -> dict[str, str]:
    given = {name: profile[name] for name in _ConsoleArguments.model_fields if name in profile}
    if not given:  # Building the model would slow a hub's first `open`.
        return {}
    checked = _ConsoleArguments.check(f"profile {arguments.profile or arguments.port!r}", given)
    return checked.model_dump(exclude_none=True)


def _describe_port(hub: Hub, found: discovery.SerialPort, port: Port | None) -> ListedPort:
    return ListedPort(
        path=found.path,
        source=port.source if port else found.source,
        description=found.description,
        manufacturer=found.manufacturer,
        serialNumber=found.serial_number,
        vendorId=found.vid,
        productId=found.pid,
        locationId=found.location,
        open_by=[each.name for each in hub.connections_on(port)] if port else [],
    )


def _describe_bridge(hub: Hub, paired: pairing.Pairing) -> ListedBridge:
    users = [
        each.name
        for each in hub.connections.values()
        if re.fullmatch(rf"{paired.name}-uart\d+", each.port.source)
    ]
    address = str(paired.last_address) if paired.last_address else None
    return ListedBridge(paired.name, str(paired.by_name), address, users)


def _line_fields(port: Port) -> Result:
    return vars(port.settings) | {"unapplied": port.link.unapplied}


def _describe_connection(connection: Connection) -> Result:
    port = connection.port
    outage = port.outage
    return {
        "connection_id": connection.id,
        "source": port.source,
        "port": port.address,
        "transport": "remote" if is_endpoint(port.address) else "serial",
        "state": "reconnecting" if outage else "open",
        "cause": outage or None,
        **_line_fields(port),
        "newline": connection.newline,
        "charset": connection.charset,
        "rx_buffer_size": port.recording.timeline.capacity,
        **(vars(port.levels) if port.levels else {"dtr": None, "rts": None}),
        "label": connection.label or None,
    }


def _status(call: Call, connection: Connection) -> Result:
    last_ts = connection.port.last_byte_ts
    status = Status(
        **_describe_connection(connection),
        opened_by=connection.name,
        yours=connection.was_opened_by(call.client),
        bytes_in=connection.bytes_in,
        bytes_out=connection.bytes_out,
        unread=connection.unread,
        rx_dropped=connection.rx_dropped,
        last_byte_age_ms=None if last_ts is None else max(now_ms() - last_ts, 0),
        lease=connection.port.holder,
        log_error=call.hub.logs.error(connection.port.source),
    )
    return plain(status) | connection.port.link.status()
