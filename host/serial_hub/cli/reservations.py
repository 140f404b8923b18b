"""`serial-hub reserve` and `release`."""

import asyncio
import contextlib
import sys
from pathlib import Path
from typing import Annotated

from serial_hub.cli import options
from serial_hub.cli.commands import Group, argument, option
from serial_hub.cli.console import JsonFlag, Result, call_tool, diagnose, inert, print_result, warn
from serial_hub.cli.hub import describe_reservations
from serial_hub.cli.lending import exit_status, run_program
from serial_hub.errors import Disconnected, HubError, Invalid
from serial_hub.ipc.calls import HubCalls

app = Group()

_DAY_MS = 86_400_000

Ports = Annotated[
    list[str] | None,
    argument("PORT...", options.PORT_HELP, complete=options.port_names),
]


@app.command()
def reserve(
    ports: Ports = None,
    command: Annotated[
        list[str] | None,
        argument("-- COMMAND", "Hold the ports only while this runs.", after_dashes=True),
    ] = None,
    duration: Annotated[
        str | None,
        option("--for TIME", "How long from now, such as 2h (30m, or the command's life)."),
    ] = None,
    purpose: Annotated[str | None, option("--purpose TEXT", "What others are told.")] = None,
    wait: Annotated[bool, option("--wait", "Queue, for up to a day.")] = False,
    user: options.As = None,
    as_json: JsonFlag = False,
) -> None:
    """Keep ports for yourself, or with `-- COMMAND` while that runs. With no port, list."""
    options.act_as(user)
    if command == [] or (command and not ports):
        raise Invalid("the ports go before -- and the command after it: reserve PORT -- pytest")
    arguments: Result = {"ports": ports, "duration": duration, "purpose": purpose}
    arguments["wait_ms"] = _DAY_MS if wait else 0
    if command:
        arguments |= {"hold": True, "purpose": purpose or inert(Path(command[0]).name)[:64]}
        sys.exit(asyncio.run(_hold(arguments, command)))

    async def ask() -> Result:
        async with HubCalls(**options.as_user()) as hub:
            return await _reserve(hub, arguments)

    result = asyncio.run(ask())
    print_result(result, as_json, *describe_reservations(result) or ["nothing is reserved"])


@app.command()
def release(
    ports: Ports = None,
    force: Annotated[bool, option("--force", "End another user's, who is told.")] = False,
    user: options.As = None,
    as_json: JsonFlag = False,
) -> None:
    """End the reservations of these ports, or all of yours."""
    if force and not ports:
        raise Invalid("--force ends the reservations of the ports that you name; add a PORT")
    options.act_as(user)
    arguments = {"ports": ports, "release": True, "force": force}
    result = call_tool("reserve", arguments, options.user_hub())
    warn(result)
    lines = [f"released {r['user']}'s reservation of {r['source']}" for r in result["reservations"]]
    print_result(result, as_json, *lines or ["there was nothing to release"])


async def _reserve(hub: HubCalls, arguments: Result) -> Result:
    result = await hub.call("reserve", arguments, lambda done, total, place: diagnose(place))
    warn(result)
    return result


async def _hold(arguments: Result, command: list[str]) -> int:
    async with HubCalls(**options.as_user()) as hub:
        await _reserve(hub, arguments)
        keeping = asyncio.create_task(_keep(hub, arguments, hub.hub_gone()))
        try:
            status = await run_program(command)
        finally:
            keeping.cancel()
        # So that the ports are free by the time this returns.
        if not hub.hub_gone().done():
            with contextlib.suppress(HubError):
                await hub.call("reserve", {"release": True, "hold": True})
    return exit_status(status)


async def _keep(hub: HubCalls, arguments: Result, keeper_gone: asyncio.Task[None]) -> None:
    """Say when a port is lost, and reserve again in a hub that has restarted."""
    try:
        while True:
            with contextlib.suppress(Disconnected):
                while (ended := await hub.call("await_release", {}))["warnings"]:
                    warn(ended)
                if not keeper_gone.done():  # Otherwise a restarted hub answered: reserve again.
                    return
            again = arguments | {"wait_ms": _DAY_MS}
            try:
                await _reserve(hub, again)
            except Disconnected:  # A dying hub may still accept a connection.
                await _reserve(hub, again)
            keeper_gone = hub.hub_gone()
    except HubError as error:
        diagnose(f"the reservation is lost: {error}")
