"""The commands that show paired bridges, and share and forget their pairings."""

import asyncio
import datetime
import os
import stat
import sys
from pathlib import Path
from typing import Annotated

from serial_hub.cli.commands import argument, option
from serial_hub.cli.console import JsonFlag, Result, diagnose, print_listing, print_result, table
from serial_hub.cli.options import create_file

_STD = Path("-")
BridgeName = Annotated[str, argument("NAME", "A paired bridge.")]


def list_bridges(
    wait_ms: Annotated[
        int, option("MS", "How long to look on the network; 0 skips it.", min=0, max=60_000)
    ] = 2000,
    as_json: JsonFlag = False,
) -> None:
    """List the paired bridges, and those that announce themselves on this network or a broker."""
    from serial_hub.bridge import inspection, pairing

    pairings, problems = pairing.load_accepted()
    heard = asyncio.run(inspection.survey(pairings, wait_ms / 1000, problems)) if wait_ms else []
    for problem in problems:
        diagnose(problem)
    bridges = inspection.listing(pairings, heard)
    columns = _columns(bridges, "name", "paired", "discovered", "address", "version", "uarts")
    advice = "no bridges; make one with 'serial-hub bridge flash' or 'serial-hub bridge serve'"
    print_listing({"bridges": bridges}, as_json, *columns, advice)


def status(name: BridgeName, as_json: JsonFlag = False) -> None:
    """Ask a bridge how it is. This disturbs no one who is using it."""
    from serial_hub.bridge import inspection

    report = asyncio.run(inspection.status(name))
    facts = {
        "bridge": f"{report['name']} at {report['address']}",
        "firmware": f"{report['firmware']}{' (on trial)' if report['trial'] else ''}",
        "running for": datetime.timedelta(seconds=report["uptime_s"]),
        "last reset": report["reset_reason"],
        "round trip": f"{report['round_trip_ms']} ms",
        "signal": report["signal_dbm"] and f"{report['signal_dbm']} dBm",
        "free memory": report["free_memory"] and f"{report['free_memory']} bytes",
    }
    lines = [f"{label:<13}{fact}" for label, fact in facts.items() if fact is not None]
    uarts = [each | {"received": each["end"]} for each in report["uarts"]]
    counts = ("received", "written", "unconfirmed", "overwritten", "overruns", "line_errors")
    uart_table = table(*_columns(uarts, "uart", "up", "holder", *counts))
    print_result(report, as_json, *lines, "", *uart_table)


def export(
    name: BridgeName,
    file: Annotated[Path, argument("FILE", "A new file; - is stdout.")] = _STD,
    as_json: JsonFlag = False,
) -> None:
    """Write a pairing for another computer. Whoever has it can use the bridge."""
    from serial_hub.bridge import sharing

    text = sharing.export(name)
    if file == _STD:
        if sys.platform != "win32" and stat.S_ISREG(os.fstat(sys.stdout.fileno()).st_mode):
            os.fchmod(sys.stdout.fileno(), 0o600)  # The shell made it, for all to read.
        print(text)
        return
    with create_file(file) as output:
        output.write(f"{text}\n".encode())
    print_result(
        {"name": name.lower(), "path": str(file)}, as_json, f"wrote {file}; keep it secret"
    )


def import_pairing(
    file: Annotated[Path, argument("FILE", "From 'bridge export'; - is stdin.")] = _STD,
    address: Annotated[
        str | None, option("HOST[:PORT]|URL", "Where this computer reaches it.")
    ] = None,
    replace: Annotated[bool, option("--replace", "Give up a pairing that is in the way.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Pair with a bridge that another computer has exported."""
    from serial_hub.bridge import sharing
    from serial_hub.bridge.endpoint import Endpoint

    if file == _STD:
        offered = sharing.read(sys.stdin.buffer, "the input")
    else:
        with file.open("rb") as source:
            offered = sharing.read(source, str(file))
    if address and "://" not in address:
        address = f"{offered.way.scheme}://{address}"
    place = Endpoint.parse_server(address) if address else None
    stored = sharing.accept(offered, place, replace=replace)
    result = {"name": stored.name, "endpoint": str(stored.by_name)}
    print_result(result, as_json, f"paired with {stored.name}; open it by that name")


def forget(name: BridgeName, as_json: JsonFlag = False) -> None:
    """Remove this computer's pairing. The bridge, other computers and the logs are untouched."""
    from serial_hub.bridge import pairing

    pairing.forget(name)
    print_result({"name": name.lower(), "forgotten": True}, as_json, f"forgot {name.lower()}")


def _columns(rows: list[Result], *columns: str) -> tuple[list[str], list[list[object]]]:
    def cell(value: object) -> object:
        return ("yes" if value else "no") if isinstance(value, bool) else value

    headings = [column.upper().replace("_", " ") for column in columns]
    return headings, [[cell(row.get(column)) for column in columns] for row in rows]
