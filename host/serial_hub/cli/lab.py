"""serial-hub lab: run a lab file until interrupted, taking faults from standard input."""

import asyncio
import contextlib
import signal
import sys
import threading
from typing import Annotated

from serial_hub.cli import options
from serial_hub.cli.commands import Group, argument, option
from serial_hub.cli.console import JsonFlag, Result, call_tool, diagnose, print_result, table, warn
from serial_hub.errors import Disconnected, HubError
from serial_hub.ipc.calls import HubCalls

app = Group()

_COMMANDS = "type 'inject NODE FAULT', 'unplug NODE' or 'replug NODE'; Ctrl-C stops the lab"


@app.command()
def lab(
    file: Annotated[str, argument("FILE", "A lab file (JSON).")],
    check: Annotated[bool, option("--check", "Only check the file.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Run virtual serial ports and devices, until interrupted. Prints the ports once ready."""
    if check:
        result = call_tool("vserial_validate", {"config": file}, options.user_hub())
        print_result(result, as_json, "the lab file is valid")
        return
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A script's `&` turns it off.
    if sys.platform != "win32":
        signal.signal(signal.SIGTTIN, signal.SIG_IGN)  # Reading would suspend a background job.
    with contextlib.suppress(KeyboardInterrupt):
        asyncio.run(_run(file, as_json))


async def _run(file: str, as_json: bool) -> None:
    async with HubCalls(**options.as_user()) as hub:
        _show(await hub.call("vserial_start", {"config": file}), as_json)
        obeying = asyncio.create_task(_obey_input(hub, as_json))
        try:
            await asyncio.wait([hub.hub_gone()])
        except asyncio.CancelledError:
            # Disconnecting would stop the lab too, but its links must be gone when we exit.
            warn(await hub.call("vserial_stop", {}))
            raise
        finally:
            obeying.cancel()
    raise Disconnected("the hub has stopped, and the lab with it")


async def _obey_input(hub: HubCalls, as_json: bool) -> None:
    loop, lines = asyncio.get_running_loop(), asyncio.Queue[bytes]()

    def read() -> None:
        # Unbuffered, because a thread that waits in sys.stdin would hold its lock at exit.
        with contextlib.suppress(OSError, RuntimeError), open(0, "rb", 0, closefd=False) as typed:
            for line in typed:
                loop.call_soon_threadsafe(lines.put_nowait, line)

    threading.Thread(target=read, daemon=True).start()
    if sys.stdin and sys.stdin.isatty():
        diagnose(_COMMANDS)
    while True:
        try:
            await _obey(hub, (await lines.get()).decode(errors="replace"), as_json)
        except HubError as error:
            diagnose(str(error))


async def _obey(hub: HubCalls, line: str, as_json: bool) -> None:
    match line.strip().split(maxsplit=2):
        case ["inject", node, fault]:
            print_result(await hub.call("vserial_inject", {"node": node, "fault": fault}), True)
        case ["unplug" | "replug" as verb, node]:
            await hub.call("vserial_attach", {"node": node, "attached": verb == "replug"})
            _show(await hub.call("vserial_ports", {}), as_json)
        case [_, *_]:
            diagnose(_COMMANDS)


def _show(result: Result, as_json: bool) -> None:
    columns = ("node", "backend", "path", "link")
    rows = [[port[column] for column in columns] for port in result["ports"]]
    print_result(result, as_json, *table([column.upper() for column in columns], rows))
