"""The tools that run a virtual lab."""

import asyncio
import contextlib
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, WithJsonSchema

from serial_hub.errors import Conflict, HubError, Invalid, NotFound, Unsupported
from serial_hub.hub.connection import Client
from serial_hub.hub.hub import Hub
from serial_hub.lab.config import LabConfig, parse
from serial_hub.lab.faults import parse_fault
from serial_hub.lab.lab import Lab
from serial_hub.operations.base import Paged
from serial_hub.tools.files import reachable, refuse_programs
from serial_hub.tools.listing import paged
from serial_hub.tools.remote_client import RemoteClient
from serial_hub.tools.tool import Arguments, Call, Result, tool

_CONFIG = """A lab, or the path of a lab file. Example: {"topology": "null_modem" or "bus", \
"baud_rate": 19200, "parity": "even", "trace": "lab.jsonl", "noise": {"seed": 1, "flip": 0.001, \
"drop": 0}, "nodes": [{"name": "a", "link": "a-tty"}, {"name": "b", "device": "modbus"}]}. A node \
has a backend (pty by default, tcp, rfc2217) or is a device (echo, board, at, nmea, modbus, dut)"""


class ConfigArguments(Arguments):
    config: Annotated[Any, WithJsonSchema({"type": "object"})] = Field(description=_CONFIG)


class NodeArguments(Arguments):
    node: str = Field(max_length=64)


class InjectArguments(NodeArguments):
    # With no type, or a client that checks its calls would refuse either the words or the objects.
    fault: Any = Field(
        description='"drop", "break", {"xor": n}, {"delay_ms": n}, '
        'or {"error": "parity", "framing" or "overrun"}'
    )


class AttachArguments(NodeArguments):
    attached: bool


class _ClientLab:
    """Holds one client's lab, while it has one running."""

    def __init__(self, hub: Hub) -> None:
        self.changing = asyncio.Lock()
        self._hub = hub
        self._lab: Lab | None = None
        # A lab that `serial-hub call` started has no client, yet the hub must not exit as idle.
        self._keeper = Client("lab", hub.settings)

    @property
    def lab(self) -> Lab:
        if self._lab is None:
            raise NotFound("no lab is running")
        return self._lab

    async def start(self, client: Client, given: object) -> Lab:
        async with self.changing:
            if self._lab:
                raise Conflict("a lab is already running; stop it first")
            lab = Lab(await asyncio.to_thread(_load, client, given))
            await lab.start()
            self._lab = lab
            self._hub.join(self._keeper)
            return lab

    async def close(self) -> None:
        async with self.changing:
            lab, self._lab = self._lab, None
            if lab:
                lab.stop()
                await self._hub.leave(self._keeper)


@tool(read_only=True)
async def vserial_validate(call: Call, arguments: ConfigArguments) -> Result:
    """Check a lab's description without starting it."""
    await asyncio.to_thread(_load, call.client, arguments.config)
    return {"valid": True}


@tool()
async def vserial_start(call: Call, arguments: ConfigArguments) -> Result:
    """Start virtual serial ports and devices, wired together and paced at the baud rate. Open a
    port by its link or path, with `open` or any program. The lab stops when you leave.
    vserial_ports takes a next_cursor.
    """
    lab = await _own_lab(call).start(call.client, arguments.config)
    return paged(call, {"ports": lab.ports()}, ports="node")


@tool(read_only=True)
async def vserial_ports(call: Call, arguments: Paged) -> Result:
    """List the running lab's ports, in node order."""
    lab = _own_lab(call).lab
    result = {"ports": lab.ports(), **_warnings(lab)}
    return paged(call, result, arguments.cursor, ports="node")


@tool()
async def vserial_inject(call: Call, arguments: InjectArguments) -> Result:
    """Damage the next byte that a node receives. Several faults take a byte each, in order."""
    _own_lab(call).lab.node(arguments.node).faults.inject(parse_fault(arguments.fault))
    return {"injected": True}


@tool()
async def vserial_attach(call: Call, arguments: AttachArguments) -> Result:
    """Unplug a node, or plug it in again. A pty comes back under a new path and the same link."""
    own = _own_lab(call)
    async with own.changing:
        node = own.lab.node(arguments.node)
        if arguments.attached:
            await node.attach()
        else:
            node.detach()
    return {"attached": node.attached}


@tool()
async def vserial_stop(call: Call, arguments: Arguments) -> Result:
    """Stop the lab, and remove its ports and links. The trace stays."""
    own = _own_lab(call)
    lab = own.lab
    await own.close()
    return {"stopped": True, **_warnings(lab)}


def _own_lab(call: Call) -> _ClientLab:
    return call.hub.kept(_ClientLab, call.client)


def _warnings(lab: Lab) -> Result:
    return {"warnings": [lab.trace.failure]} if lab.trace.failure else {}


def _load(client: Client, given: object) -> LabConfig:
    """The lab, with every path made absolute and known to be within the client's reach. Blocks."""
    if isinstance(given, str) and not given.lstrip().startswith("{"):
        return _placed(client, given, LabConfig.read(reachable(client, given, writing=False)))
    if isinstance(given, str | dict):
        return _placed(client, "config", parse("config", given))
    raise Invalid("config should be an object, or the path of a lab file")


def _placed(client: Client, subject: str, config: LabConfig) -> LabConfig:
    if isinstance(client, RemoteClient) and (config.trace or any(n.link for n in config.nodes)):
        raise Unsupported(
            f"{subject}: a lab on another computer can have no trace and no link here; leave "
            "them out, or use a local hub"
        )
    trace = config.trace and str(reachable(client, config.trace, writing=True))
    users, nodes = {trace: "trace"}, []
    for index, node in enumerate(config.nodes):
        link, place = node.link and str(_link_path(client, node.link)), f"nodes[{index}].link"
        if link and users.setdefault(link, place) != place:
            raise Invalid(f"{subject}: {place} is the same path as {users[link]}; change one")
        nodes.append(node.model_copy(update={"link": link}))
    return config.model_copy(update={"trace": trace, "nodes": nodes})


def _link_path(client: Client, text: str) -> Path:
    """A link that is already there is not followed: it will be replaced or refused."""
    with contextlib.suppress(HubError):
        path = reachable(client, str(Path(text).parent), writing=True) / Path(text).name
        if path.is_symlink():
            if client.confined:
                refuse_programs(client, path)
            return path
    return reachable(client, text, writing=True)
