"""serial-hub report: write a timeline, or the verdicts of a run, as one HTML file."""

import json
import sys
from pathlib import Path
from typing import Annotated

from serial_hub.cli import options
from serial_hub.cli.commands import Group, option
from serial_hub.cli.console import JsonFlag, call_tool, diagnose, print_result, warn
from serial_hub.errors import Invalid

app = Group()

_RANGE = "Range (default: the whole log, or the run)"


@app.command()
def report(
    port: Annotated[str | None, options.port_argument()] = None,
    run: Annotated[
        Path | None,
        option("FILE", "What macro run or dut printed with --json; - is stdin."),
    ] = None,
    output: Annotated[
        str | None, option("--output -o FILE", "Default: in the dumps folder.")
    ] = None,
    title: Annotated[str | None, option("TEXT", "The heading.")] = None,
    since: Annotated[str | None, option("WHEN", "Such as 10m, 14:30 or ISO 8601.", _RANGE)] = None,
    until: Annotated[str | None, option("WHEN", "As --since.", _RANGE)] = None,
    seq_from: Annotated[int | None, option("N", "The first entry.", _RANGE)] = None,
    seq_to: Annotated[int | None, option("N", "The last entry.", _RANGE)] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write a port's timeline, or a run's PASS/FAIL report, as one new HTML file."""
    if not (port or run):
        raise Invalid("a report needs something to show; name a PORT, or pass --run")
    try:
        outcome = json.loads(_read(run)) if run else None
    except ValueError as error:
        raise Invalid(f"--run is not valid JSON: {error}; make it with --json") from None
    arguments = {"connection_id": port, "run": outcome, "path": output, "title": title}
    arguments |= options.time_range(since, until)
    result = call_tool("report", arguments | {"seq_from": seq_from, "seq_to": seq_to})
    warn(result)
    if result["omitted"]:
        diagnose(f"{result['omitted']} entries in the middle are left out; narrow the range")
    print_result(result, as_json, result["path"])


def _read(path: Path) -> bytes:
    return sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
