"""serial-hub macro and serial-hub dut."""

import json
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from serial_hub.cli import options
from serial_hub.cli.commands import Group, argument, option
from serial_hub.cli.console import (
    JsonFlag,
    Result,
    call_tool,
    diagnose,
    print_listing,
    print_result,
    table,
    warn,
)
from serial_hub.errors import HubError, Invalid
from serial_hub.ipc.blocking import BlockingCalls

if TYPE_CHECKING:
    from serial_hub.reports.suite import Suite

app = Group()
macro = app.group("macro", "Plan and run macro packs.")
dut = app.group("dut", "Test a chip as its DUT profile describes.")

_PROFILE_HELP = "A DUT profile's file, or its name in the profiles folder's dut/."

Pack = Annotated[Path, argument("PACK", "A macro pack's file.")]
Target = Annotated[
    str | None,
    argument("NAME", "A macro or an assembly, if the pack leaves a choice."),
]
Profile = Annotated[str, argument("PROFILE", _PROFILE_HELP)]
Junit = Annotated[Path | None, option("--junit FILE", "Write the result as JUnit XML.")]
Override = Annotated[str | None, option("BYTE", "Replace this byte of the first frame.")]


@macro.command("list")
def list_macros(pack: Pack, as_json: JsonFlag = False) -> None:
    """Check a pack, and list its macros and assemblies."""
    inventory = call_tool("macro_load", {"path": str(pack)}, options.user_hub())["inventory"]
    kinds = {"macros": "macro", "assemblies": "assembly"}
    rows = [(name, kind) for key, kind in kinds.items() for name in inventory[key]]
    print_result(inventory, as_json, *table(["NAME", "KIND"], rows))


@macro.command()
def plan(pack: Pack, name: Target = None, as_json: JsonFlag = False) -> None:
    """Show the steps that a run would take."""
    result, rows = _on_pack("macro_plan", pack, name), []
    for step in map(dict, result["steps"]):
        row = [step.pop("source_macro"), step.pop("type")]
        rows.append([*row, " ".join(f"{key}={json.dumps(value)}" for key, value in step.items())])
    print_result(result, as_json, *table(["MACRO", "STEP", "WITH"], rows))
    if not as_json and (omitted := result.get("omitted")):
        diagnose(f"{omitted['steps']} more steps are not shown")


@macro.command()
@options.with_line_settings
def run(
    settings: dict[str, Any],
    port: options.Port,
    pack: Pack,
    name: Target = None,
    junit: Junit = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a macro or an assembly on a port. Exits with 1 unless every step succeeds."""

    def on_port() -> Result:
        # Opening a port may reset a board, so a bad pack is refused before that.
        _on_pack("macro_plan", pack, name)
        with options.opened(port, **settings) as hub:
            chosen = _choose(hub, pack, name)
            return hub.call("macro_run", chosen | {"input": {"mode": "connection"}})

    _report(pack.stem, on_port, junit, as_json)


@macro.command()
def simulate(
    pack: Pack,
    name: Target = None,
    read: Annotated[
        list[str] | None, option("--read TEXT", "A reply, for expect steps to read in turn.")
    ] = None,
    junit: Junit = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a macro or an assembly on given replies, with no port."""
    given = {"mode": "simulation", "reads": read}
    _report(pack.stem, lambda: _on_pack("macro_run", pack, name, input=given), junit, as_json)


@dut.command("list")
def list_profiles(
    profile: Annotated[str | None, argument("PROFILE", _PROFILE_HELP)] = None,
    as_json: JsonFlag = False,
) -> None:
    """List the DUT profiles; or check one, and list its commands."""
    result = call_tool("dut_list_profiles", {"profile": profile})
    warn(result)
    if profile and not as_json:
        (found,) = result["profiles"]
        commands = [
            (each["name"], "yes" if each["name"] in found["smoke"] else "", each.get("title"))
            for each in found["commands"]
        ]
        print(*table(["COMMAND", "SMOKE", "TITLE"], commands), sep="\n")
    else:
        rows = [(p["name"], p["serial"]["baudRate"], p["chip"]) for p in result["profiles"]]
        advice = f"there are no DUT profiles in {result['folder']}; put one there, or give a path"
        print_listing(result, as_json, ["PROFILE", "BAUD", "CHIP"], rows, advice)


@dut.command("test")
def run_command(
    port: options.Port,
    profile: Profile,
    command: Annotated[str, argument("COMMAND", "One of the profile's.")],
    cmd: Override = None,
    p1: Override = None,
    p2: Override = None,
    junit: Junit = None,
    as_json: JsonFlag = False,
) -> None:
    """Run one command of a profile. Exits with 1 on FAIL or TIMEOUT."""
    arguments = {"name": command, "cmd": cmd, "p1": p1, "p2": p2}
    name = Path(profile).stem
    _report(name, lambda: _on_dut("dut_test", port, profile, arguments), junit, as_json)


@dut.command()
def smoke(
    port: options.Port,
    profile: Profile,
    low_power: Annotated[
        bool, option("--low-power", "Also run the profile's lowPower list.")
    ] = False,
    junit: Junit = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a profile's smoke list. Exits with 1 unless some command passes and none fails."""
    arguments = {"include_low_power": low_power}
    name = Path(profile).stem
    _report(name, lambda: _on_dut("dut_smoke", port, profile, arguments), junit, as_json)


def _choose(hub: BlockingCalls, pack: Path, name: str | None) -> Result:
    """Load a pack, and give the arguments that name a target in it."""
    loaded = hub.call("macro_load", {"path": str(pack)})
    macros, assemblies = loaded["inventory"]["macros"], loaded["inventory"]["assemblies"]
    if name is None and len(assemblies or macros) > 1:
        raise Invalid(f"{pack} leaves a choice; name one of: {', '.join(assemblies + macros)}")
    target = {"name": name or (assemblies or macros)[0]}
    return {"pack_id": loaded["pack_id"], "target": target}


def _on_pack(tool: str, pack: Path, name: str | None, **arguments: Any) -> Result:
    with options.user_hub() as hub:
        return hub.call(tool, _choose(hub, pack, name) | arguments)


def _on_dut(tool: str, port: str, profile: str, arguments: Result) -> Result:
    with options.user_hub() as hub:
        hub.call("dut_list_profiles", {"profile": profile})  # Before the port is disturbed.
    with options.opened(port) as hub:
        return hub.call(tool, {"profile": profile, **arguments})


def _report(name: str, run: Callable[[], Result], junit: Path | None, as_json: bool) -> None:
    from serial_hub.reports.suite import Case, Suite

    def save(suite: Suite) -> None:
        if junit:
            junit.write_bytes(suite.to_xml())

    if junit:
        junit.parent.mkdir(parents=True, exist_ok=True)
    # Whatever ends this command, CI must not find the pass of an earlier run.
    save(Suite(name, [Case("run", "ERROR", message="the run did not finish")]))
    try:
        result = run()
    except HubError as error:
        save(Suite(name, [Case("run", "ERROR", message=str(error))]))
        raise
    suite = Suite.of(result)
    save(suite)
    print_result(result, as_json, *_lines(suite))
    if not suite.passed:
        sys.exit(1)


def _lines(suite: "Suite") -> Iterator[str]:
    for case in suite.cases:
        yield f"{case.verdict:<8}{case.name} ({case.elapsed_ms} ms)"
        if case.verdict != "PASS":
            yield from (f"{'':8}{line}" for line in [case.message, *case.evidence] if line)
    not_run = f", with {suite.not_run} more not run" if suite.not_run else ""
    yield f"{suite.name} {'passed' if suite.passed else 'FAILED'}{not_run}"
