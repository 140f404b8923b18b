"""serial-hub with: lend a port to one program."""

import asyncio
import contextlib
import os
import re
import signal
import sys
import time
from pathlib import Path
from typing import Annotated, Any

from serial_hub.cli import options
from serial_hub.cli.commands import Group, argument, option
from serial_hub.cli.console import diagnose, inert, warn
from serial_hub.errors import Disconnected, Invalid

app = Group()

_PLACEHOLDER = re.compile(r"\{(pty|rfc2217|tcp)\}")
_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP")
# As a shell gives them.
_CANNOT_RUN, _NOT_FOUND, _SIGNALLED = 126, 127, 128


@app.command("with")
@options.with_line_settings
def with_(
    settings: dict[str, Any],
    port: options.Port,
    command: Annotated[
        list[str],
        argument("-- PROGRAM...", "With {pty}, {rfc2217} or {tcp} where it wants the port."),
    ],
    reset: Annotated[
        str | None,
        option(
            "SEQUENCE",
            "When the program opens the port: arduino, esp_bootloader, 'D0 100 D1', or the "
            "device's own reset or power.",
        ),
    ] = None,
    wait_ms: Annotated[int, option("MS", "How long to queue for the port.")] = 10_000,
) -> None:
    """Lend a port to one program, such as a flasher, and exit with its status."""
    kinds = sorted({kind for word in command for kind in _PLACEHOLDER.findall(word)})
    if not kinds:
        raise Invalid(
            "the command does not say where the port goes; put {pty}, {rfc2217} or {tcp} there, "
            "as in: -- avrdude -P {pty}"
        )
    program = inert(Path(command[0]).name)[:64]
    give_up_at = time.monotonic() + wait_ms / 1000
    with options.opened(port, give_up_at=give_up_at, **settings) as hub:
        left_ms = min(max(round((give_up_at - time.monotonic()) * 1000), 0), wait_ms)
        lending = {"program": program, "kinds": kinds, "reset": reset, "wait_ms": left_ms}
        addresses = hub.call("lend", lending)["addresses"]

        def address(found: re.Match[str]) -> str:
            return str(addresses[found[1]]).removeprefix("socket://")

        status = asyncio.run(run_program([_PLACEHOLDER.sub(address, word) for word in command]))
        if not hub.is_connected:
            raise Disconnected(f"the hub stopped while {command[0]} had {port}; run it again")
        ended = hub.call("take_back", {"drain": status >= 0})
    warn(ended)
    if ended["refusal"]:
        diagnose(f"{command[0]} was cut off: {ended['refusal']}")
        sys.exit(exit_status(status) or 1)
    if not (ended["used"] or status):
        diagnose(f"{command[0]} never opened the port")
    sys.exit(exit_status(status))


def exit_status(status: int) -> int:
    return status if status >= 0 else _SIGNALLED - status


async def run_program(command: list[str]) -> int:
    """The exit status, or minus the signal that ended it."""
    try:
        process = await asyncio.create_subprocess_exec(*command)
    except OSError as error:
        diagnose(f"cannot run {command[0]}: {error.strerror}")
        return _NOT_FOUND if isinstance(error, FileNotFoundError) else _CANNOT_RUN

    def pass_on(number: int, _: object) -> None:
        if number != signal.SIGINT or not _is_in_foreground():
            with contextlib.suppress(ProcessLookupError):
                process.send_signal(number)

    numbers = [getattr(signal, name) for name in _PASSED_ON if hasattr(signal, name)]
    wanted = [each for each in numbers if signal.getsignal(each) != signal.SIG_IGN]
    before = {number: signal.signal(number, pass_on) for number in wanted}
    try:
        return await process.wait()
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _is_in_foreground() -> bool:
    """If so, the terminal sends Ctrl-C to the program itself. A second may abort its clean-up."""
    if sys.platform == "win32":
        return True
    try:
        with open("/dev/tty", "rb", 0) as terminal:  # noqa: PTH123
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False
