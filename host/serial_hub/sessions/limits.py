"""What a client with a limited key may call. A tool that is not listed here is closed to it.

Before listing a tool, see that it finds ports, logs, connections and files only through
`Hub.open`, `sources_named`, `Hub.connection` and `reachable`, which all keep to the client's
`Access`. Whatever a tool tries, the lease refuses every effect of a client that only watches.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from serial_hub.errors import Denied
from serial_hub.hub.access import Access, spelling
from serial_hub.hub.connection import source_of
from serial_hub.hub.hub import Hub
from serial_hub.operations import base
from serial_hub.sessions.granted_ports import granted_ports
from serial_hub.tools.listing import KEYS, paged
from serial_hub.tools.opening import OpenArguments, open_request
from serial_hub.tools.tool import Call, Result, Tool

_WATCH = """
    list_ports get_status service_info open close read receive frames follow history
    profile_list device_actions log_query log_stats incidents dump_to_file report
    start_reading read_on
"""
_USE = """
    write transact type_keys run set_dtr_rts send_break reconfigure annotate lease release
    answer_query find_baud_rate
    reserve await_release use_bench restart lend take_back flash send_file put_file get_file
    dut_list_profiles dut_test dut_cmd dut_smoke dut_sequence
    macro_load macro_list macro_unload macro_plan macro_run macro_run_inline
"""
OPEN_TO = {"watch": frozenset(_WATCH.split()), "use": frozenset((_WATCH + _USE).split())}

# These use a connection that the client already has, so its ports need not be looked up again.
_ON_CONNECTION = ("close", "follow", "history")
_LISTINGS = ("list_ports", "get_status", "reserve", "profile_list")
# The owner's notes and paths, and warnings that may be about anything in the lab.
_WITHHELD = {"open": ("note", "elf", "warnings"), "service_info": ("warnings",)}

Run = Callable[[Mapping[str, Any], bool], Awaitable[Result]]
"""Runs the tool with these arguments, and with a bounded result or a whole one."""


async def run_limited(call: Call, tool: Tool, given: Mapping[str, Any], run: Run) -> Result:
    hub, access = call.hub, call.client.access
    assert access
    _require_role(access, tool.name, given)
    if not (issubclass(tool.arguments, base.OnConnection) or tool.name in _ON_CONNECTION):
        access.sources, access.addresses = await asyncio.to_thread(
            granted_ports, hub, call.client, access.grant
        )
    if tool.name == "reserve":
        for name in vars(tool.arguments.check(tool.name, given))["ports"] or []:
            if not (name in access.sources and name.startswith("usb-")):  # It may be unplugged.
                await _require_own_port(call, access, {"port": name})
    if tool.name in _LISTINGS:
        return await _list(call, access, tool, given, run)
    if tool.name == "open":
        await _require_own_port(call, access, given)
    result = await run(given, call.bounded)
    if tool.name == "service_info":
        result["endpoints"] = [call.client.endpoint]
    return {key: value for key, value in result.items() if key not in _WITHHELD.get(tool.name, ())}


def _require_role(access: Access, name: str, given: Mapping[str, Any]) -> None:
    grant = access.grant
    if name not in OPEN_TO["use"]:
        raise Denied(f"{name} is closed to {grant.name}'s key; ask the lab's owner to run it")
    # A reset may open a relay's port before it asks for the lease.
    resets = given.get("reset") not in (None, "none")
    lists = name == "reserve" and not (given.get("ports") or given.get("release"))
    if not (lists or name in OPEN_TO[grant.role]) or (resets and grant.only_watches):
        raise grant.refusal_to_change()


async def _require_own_port(call: Call, access: Access, given: Mapping[str, Any]) -> None:
    """Also checks the profile alone, so that another port's profile cannot be used on this one."""
    named = [{key: given[key]} for key in ("profile", "port") if given.get(key)]
    for each in [given, *(each for each in named if each != given)]:
        request, _ = await open_request(call.hub, call.client, OpenArguments.check("open", each))
        if spelling(request.address) not in access.addresses:
            # By the caller's name for it, since the address is not the caller's to know.
            raise access.refusal(str(each.get("port") or each.get("profile") or request.address))


async def _list(
    call: Call, access: Access, tool: Tool, given: Mapping[str, Any], run: Run
) -> Result:
    """Cut into pages only afterwards, because a cursor names an item."""
    tool.arguments.check(tool.name, given)
    wanted = given.get("connection_id")
    if wanted and source_of(wanted) not in access.sources:
        call.hub.connection(call.client, wanted)  # Someone else's is as if it did not exist.
    whole = await run({**given, "cursor": None}, False)
    result = {
        name: [each for each in whole[name] if each.get("source") in access.sources]
        for name in KEYS
        if name in whole
    }
    if tool.name == "reserve" and "warnings" in whole:  # Such as that one was taken away.
        result["warnings"] = whole["warnings"]
    if "bridges" in whole:
        result["bridges"] = _own_bridges(call.hub, access, whole["bridges"])
    if "profiles" in whole:
        result["profiles"] = await _own_profiles(call, access, whole["profiles"])
    if call.bounded and "connections" in result:
        result["connections"].sort(key=lambda status: not status["yours"])
    return paged(call, result, given.get("cursor"))


async def _own_profiles(call: Call, access: Access, profiles: list[Result]) -> list[Result]:
    """With only the arguments of `open`, and so with no note, path or login."""
    own, shown = [], {"name", *OpenArguments.model_fields}
    for profile in profiles:
        with contextlib.suppress(Denied):
            await _require_own_port(call, access, {"profile": profile["name"]})
            own.append({key: value for key, value in profile.items() if key in shown})
    return own


def _own_bridges(hub: Hub, access: Access, bridges: list[Result]) -> list[Result]:
    own = []
    for bridge in bridges:
        uarts = {each for each in access.sources if each.rpartition("-uart")[0] == bridge["name"]}
        users = [each.name for each in hub.connections.values() if each.port.source in uarts]
        own += [bridge | {"open_by": users}] if uarts else []
    return own
