"""serial-hub reset and power-cycle: restart a device and print its boot log."""

import sys
from typing import Annotated, Any

from serial_hub.cli import options
from serial_hub.cli.commands import Group, option, option_group
from serial_hub.cli.console import JsonFlag, diagnose, tell_gaps
from serial_hub.cli.send import NO_MATCH_STATUS, print_reply
from serial_hub.errors import Disconnected, Invalid

app = Group()

_listening = option_group(
    "listening",
    "The boot log",
    match=(str, "--match -m TEXT", "Ends it."),
    regex=(str, "PATTERN", "Ends it, instead of --match."),
    on=(list[str], "PATTERN=REPLY", r"Answer at once; REPLY may have \r or \xNN. Repeatable."),
    fail_on=(list[str], "PATTERN", "Ends it as a failure. Repeatable."),
    budget_ms=(int, "--timeout-ms --budget-ms MS", "The longest wait (10000)."),
    idle_timeout_ms=(int, "--idle-ms --idle-timeout-ms MS", "Silence that ends it."),
)


@app.command()
@options.with_line_settings
@_listening
def reset(
    settings: dict[str, Any],
    listening: dict[str, Any],
    port: options.Port,
    reset: Annotated[
        str | None, option("--lines dtr|rts|esp", "Pulse these, instead of the device's reset.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Reset a device as devices.toml says, and print its boot log."""
    _restart(port, settings, listening | {"reset": reset or "reset"}, as_json)


@app.command()
@options.with_line_settings
@_listening
def power_cycle(
    settings: dict[str, Any],
    listening: dict[str, Any],
    port: options.Port,
    as_json: JsonFlag = False,
) -> None:
    """Switch a device off and on as devices.toml says, and print its boot log."""
    _restart(port, settings, listening | {"reset": "power"}, as_json)


def _restart(port: str, settings: dict[str, Any], listening: dict[str, Any], as_json: bool) -> None:
    listening["on"] = [_pair(each) for each in listening.get("on", [])]
    with options.opened(port, **settings) as hub:
        log = hub.call("receive", listening | {"start": "flush", "include_hex": True})
    print_reply(log, as_json=as_json)
    tell_gaps(log.get("gaps", []))
    sought = listening.get("match") or listening.get("regex")
    failed_on = log.get("failed_on")
    if log["stopped_reason"] == "disconnected":
        raise Disconnected(
            "the port was disconnected during the boot; if the reset does that, give it "
            "unplugs = true in devices.toml"
        )
    if failed_on is not None or (sought and not log["matched"]):
        diagnose(f"the device printed '{failed_on}'" if failed_on else f"no '{sought}' came")
        sys.exit(NO_MATCH_STATUS)
    if not log["bytes"]:
        diagnose("the device printed nothing; check the baud rate and the wiring")


def _pair(text: str) -> tuple[str, str]:
    pattern, equals, reply = text.rpartition("=")
    if not (equals and reply):
        raise Invalid(rf"--on {text} has no reply; write PATTERN=REPLY, and \x3d for = in REPLY")
    return pattern, reply
