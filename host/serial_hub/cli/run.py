"""serial-hub run: one command in the console's shell."""

import shlex
import sys
from typing import Annotated, Any

from serial_hub.cli import options
from serial_hub.cli.commands import Group, argument, option
from serial_hub.cli.console import JsonFlag, Result, diagnose, print_json, tell_gaps
from serial_hub.text.lines import readable

# As timeout(1) and ssh(1) have them.
OVERRUN_STATUS = 124
UNFINISHED_STATUS = 255

app = Group()


@app.command()
@options.with_line_settings
def run(
    settings: dict[str, Any],
    port: options.Port,
    command: Annotated[list[str], argument("-- COMMAND", "One quoted line, or its words.")],
    shell: Annotated[
        str | None,
        option("--shell posix|uboot|zephyr|micropython|prompt", "The profile's, or recognised."),
    ] = None,
    timeout_ms: Annotated[int, option("MS", "Then the command is interrupted.")] = 30_000,
    charset: options.Charset = None,
    char_delay: options.CharDelay = 0,
    as_json: JsonFlag = False,
) -> None:
    """Run COMMAND in the console's shell, print its output and exit with its code."""
    # A word with a space in it was quoted, and stays one word.
    words = [shlex.quote(word) if len(word.split()) != 1 else word for word in command]
    line = " ".join(words) if len(command) > 1 else command[0]
    running = {"shell": shell, "timeout_ms": timeout_ms, "char_delay_ms": char_delay}
    with options.opened(port, charset=charset, **settings) as hub:
        done = hub.call("run", {"command": line, **running})
    if as_json:
        print_json(done)
    else:
        output = done["output"]
        print(readable(output) if sys.stdout.isatty() else output, end="", flush=True)
        for logged in done.get("logs", []):
            print(readable(logged), file=sys.stderr)
    sys.exit(_judge(done, timeout_ms))


def _judge(done: Result, timeout_ms: int) -> int:
    """Say what went wrong, and return the exit status."""
    tell_gaps(done.get("gaps", []))
    exit_code: int | None = done["exit_code"]
    timed_out, pager_ended, is_cut = map(done.get, ("timed_out", "pager_ended", "whole"))
    if done["shell"] == "posix" and exit_code is None and not timed_out:
        seen = f"; meanwhile: {', '.join(done['incidents'])}" if done.get("incidents") else ""
        diagnose(
            readable(f"the device asks for a login, so the command did not reach its end{seen}")
        )
        return UNFINISHED_STATUS
    if is_cut and not (timed_out or pager_ended):
        diagnose("the middle of the output is left out; 'serial-hub log' has it")
    if pager_ended:
        diagnose("a pager was ended, so the output is only its first page")
    if timed_out:
        diagnose(f"the command did not end within {timeout_ms} ms, and was interrupted")
        return OVERRUN_STATUS
    if exit_code:  # Zephyr's are negative.
        return exit_code % 256 or 1
    return UNFINISHED_STATUS if done.get("gaps") or is_cut else 0
