"""The operation that runs a command in a console's shell, and what a profile says of that shell."""

from typing import Annotated, Literal

from serial_hub.operations.base import (
    AnyCase,
    Fields,
    FromConnection,
    Milliseconds,
    OnConnection,
    Operation,
    Record,
    Rule,
)
from serial_hub.operations.exchange import Gap

MAX_COMMAND_CHARS = 64 * 1024
PASSWORD_PREFIX = "SERIAL_HUB_MCP_LOGIN_"
"""Required, because a client passes only variables with serial-hub's prefix to the hub."""

ShellName = Annotated[Literal["posix", "uboot", "zephyr", "micropython", "prompt"], AnyCase]


def _password_variable(name: str) -> str:
    if not name.startswith(PASSWORD_PREFIX):
        raise ValueError(f"should be the name of a variable that starts with {PASSWORD_PREFIX}")
    return name


class ConsoleFields(Fields):
    shell: ShellName | None = None
    user: Annotated[str | None, Rule(pattern=r"^[^\x00-\x20\x7f]{1,256}$")] = None
    password_env: Annotated[str, Rule(after=_password_variable)] | None = None
    password_file: Annotated[str | None, Rule(pattern=r"^[^\x00]{1,1024}$")] = None


class Stretch(Record):
    start_offset: int
    end_offset: int


class Completed(FromConnection, kw_only=True):
    output: str
    """Standard output and error, without colours and with plain line feeds."""
    exit_code: int | None
    shell: str
    logs: list[str] = []
    timed_out: bool = False
    pager_ended: bool = False
    whole: Stretch | None = None
    """Where the port's stream has all of it, if the command or its output was cut short."""
    gaps: list[Gap] = []
    incidents: list[str] = []


class _Command(Fields, kw_only=False):
    command: Annotated[str, Rule(pattern=r"\S", max_length=MAX_COMMAND_CHARS)]


class Run(_Command, Operation[Completed], OnConnection):
    """Run a command in the console's shell, logging in if the profile has a user. Returns output
    and exit_code with no echo or prompt, and kernel lines apart in logs. State such as cd lasts.
    A pager or an overrun is ended.
    """

    shell: Annotated[ShellName | None, Rule("Default: the profile's, or recognised")] = None
    timeout_ms: Milliseconds = 30_000
    char_delay_ms: Milliseconds = 0
