"""serial-hub. Each command imports what it needs when it runs, so that all of them start fast."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import Annotated, NoReturn

from serial_hub import __version__
from serial_hub.cli import options, remote, streams
from serial_hub.cli.commands import Command, Group, option
from serial_hub.cli.console import diagnose, fail, wants_json
from serial_hub.cli.parsing import COMPLETION_OPTIONS, HelpWanted, UsageError, parse
from serial_hub.errors import HubError, kind_of

# Each module's `app` has these commands. --help lists them in this order.
COMMANDS = {
    "hub": "demo ports status stop serve call",
    "terminal": "term",
    "send": "send",
    "run": "run",
    "cp": "cp",
    "boot": "reset power-cycle",
    "log": "log",
    "record": "record",
    "incidents": "incidents",
    "doctor": "doctor",
    "exports": "export unexport exports",
    "flash": "flash",
    "lending": "with",
    "reservations": "reserve release",
    "frames": "frames send-file",
    "sequences": "macro dut",
    "lab": "lab",
    "web": "web",
    "report": "report",
    "conformance": "conformance",
    "remote": "accept",
    "skill": "skill",
    "bridge": "bridge",
    "service": "service",
    "user": "user",
}


class _AllCommands(Group):
    """Loads a command's module only when it is asked for."""

    def names(self) -> list[str]:
        return " ".join(COMMANDS.values()).split()

    def find(self, name: str) -> Command:
        (module,) = (module for module, names in COMMANDS.items() if name in names.split())
        app: Group = import_module(f"serial_hub.cli.{module}").app
        return app.find(name)


def _options(
    user: options.As = None,
    hubs: remote.Hub = None,
    version: Annotated[bool, option("--version", "Show the version.", final=True)] = False,
) -> None:
    if version:
        print(f"serial-hub {__version__}", flush=True)
        sys.exit()
    options.act_as(user)
    remote.use(hubs, options.command_name.get())


ROOT = _AllCommands(
    "Share serial ports, local or behind Wi-Fi bridges, among agents, people and tools.", _options
)


def main() -> None:
    atexit.register(gc.freeze)  # Collecting every imported class at exit takes a tenth of the time.
    streams.prepare()
    try:
        _run_and_explain(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # As under `| head`. Python would complain again as it flushes.
        for stream in (sys.stdout, sys.stderr):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        sys.exit(1)


def _run_and_explain(words: list[str]) -> None:
    try:
        _run(words)
    except UsageError as error:
        diagnose(str(error))
        sys.exit(2)
    except HubError as error:
        fail(error)
    except EOFError:
        fail(HubError("the input ended before an answer came, so nothing was done"))
    except BrokenPipeError:
        raise
    except OSError as error:
        cause = f"cannot use {error.filename}: {error.strerror}" if error.filename else str(error)
        fail(kind_of(error)(cause))


def _run(words: list[str]) -> None:
    if os.environ.get("_SERIAL_HUB_COMPLETE") or (words and words[0] in COMPLETION_OPTIONS):
        from serial_hub.cli.completion import complete

        complete(ROOT, words)
    try:
        steps = parse(ROOT, words)
    except HelpWanted as wanted:
        _exit_with_help(wanted.path, 0)
    last = steps[-1]
    options.command_name.set(next(iter(last.path), "cli"))
    wants_json.set(last.arguments.get("as_json", False))
    try:
        for step in steps:
            step.command.function(**step.arguments)
    except HubError as error:
        from serial_hub.cli.rewording import with_option_names

        raise with_option_names(error, last.command, words) from None
    if isinstance(last.command, Group):  # No command was named, so they are listed.
        _exit_with_help(last.path, 2)


def _exit_with_help(path: list[str], status: int) -> NoReturn:
    from serial_hub.cli.help import describe

    print(describe(ROOT, path), flush=True)
    sys.exit(status)
