"""PORT and the line settings, as every command that opens a port takes them."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, BinaryIO

from serial_hub.cli.commands import Usage, argument, option, option_group
from serial_hub.cli.console import Result, progress_bar, warn
from serial_hub.errors import Busy, HubError, Invalid, explaining
from serial_hub.files import identity, storage
from serial_hub.ipc.blocking import BlockingCalls

LINE = "Line settings (a port that is already open keeps its own)"
_ASK_AGAIN_S = 0.25


def port_names(incomplete: str) -> list[str]:
    """Ports, profiles, bridges and logged sources. Completing never starts a hub."""
    from serial_hub.bridge import pairing
    from serial_hub.hub.profiles import Profiles
    from serial_hub.links.local import discovery
    from serial_hub.settings import Settings
    from serial_hub.tools.bench_file import users_bench

    names = [port.path for port in discovery.serial_ports()]
    names += [paired.name for paired in pairing.load_all()[0]]
    with contextlib.suppress(HubError, OSError):
        settings = Settings.from_env(os.environ, Path.cwd())
        names += sorted(folder.name for folder in settings.logs_dir.glob("*/"))
        names += Profiles(settings.profiles_dir).all()
        names += users_bench(settings).devices
    names.append("sim://board")
    return [n for n in dict.fromkeys(names) if n.startswith(incomplete) and n.isprintable()]


PORT_HELP = "A path, a source, a device, a profile, a paired bridge's name or an endpoint."


def port_argument(help: str = PORT_HELP) -> Usage:
    return argument("PORT", help, complete=port_names)


Port = Annotated[str, port_argument()]
Charset = Annotated[str | None, option("NAME", "The device's character set (utf-8).")]
CharDelay = Annotated[
    int, option("--char-delay-ms --char-delay MS", "Pause after each byte sent.", min=0, max=9999)
]
LineDelay = Annotated[
    int, option("--line-delay-ms --line-delay MS", "Pause after each line sent.", min=0, max=9999)
]


_LINE_SETTINGS: dict[str, tuple[Any, str, str]] = {
    "baud_rate": (int, "--baud --baud-rate -b N", "Baud rate (115200)."),
    "data_bits": (int, "5|6|7|8", "Data bits (8)."),
    "stop_bits": (int, "1|2", "Stop bits (1)."),
    "parity": (str, "--parity none|even|odd|mark|space", "Parity (none)."),
    "flow_control": (
        str,
        "--flow --flow-control none|rtscts|dsrdtr|xonxoff",
        "Flow control (none).",
    ),
}
_AUTO_BAUD = (str, "--baud --baud-rate -b N", "Baud rate (115200), or auto to listen for it.")
with_line_settings = option_group("settings", LINE, **_LINE_SETTINGS)
with_line_settings_or_auto = option_group(
    "settings", LINE, **_LINE_SETTINGS | {"baud_rate": _AUTO_BAUD}
)


def moment(option: str, text: str | None) -> int | None:
    """The value of --since or --until, as epoch ms."""
    if text is None:
        return None

    from datetime import date

    from serial_hub.operations.logs import epoch_ms

    when = text.strip()
    if re.fullmatch(r"\d?\d:\d\d(:\d\d)?", when):
        when = f"{date.today()}T{when if when[1] != ':' else f'0{when}'}"
    with contextlib.suppress(ValueError):
        return epoch_ms(when)
    raise Invalid(
        f"{option} {text} is not a time; write an age such as 90s, 10m or 2h, a time today such "
        "as 14:30, ISO 8601, or epoch ms"
    )


def time_range(since: str | None, until: str | None) -> dict[str, int | str | None]:
    """--since and --until, as a tool's arguments."""
    from serial_hub.operations.logs import moment_to_send

    return {
        "time_from": moment_to_send(moment("--since", since)),
        "time_to": moment_to_send(moment("--until", until)),
    }


def create_file(path: Path) -> BinaryIO:
    """A new file that only its owner can read."""
    with explaining(f"cannot create {path}", "choose a new file, as files are never overwritten"):
        return open(path, "xb", opener=storage.private)


def act_as(name: str | None) -> None:
    """Through the environment, so that the programs which a command runs inherit it."""
    if name is not None:
        os.environ[identity.VARIABLE] = identity.checked(name.strip())


As = Annotated[
    str | None, option("--as NAME", "Act as this user, such as a CI job (SERIAL_HUB_AS).")
]

command_name = ContextVar("command_name", default="cli")
"""The program name that other users see for this client, as in `ada (term)`."""


def as_user() -> dict[str, Any]:
    """The greeting of a client named after the command, whose connections end with this process."""
    return {"name": command_name.get(), "shared": False, "confined": False}


def user_hub() -> BlockingCalls:
    return BlockingCalls(**as_user())


@contextlib.contextmanager
def opened(port: str, *, give_up_at: float = 0, **arguments: Any) -> Iterator[BlockingCalls]:
    """Keep PORT open. It is the client's only connection, so calls may leave its id out.

    A busy port is asked for again until `give_up_at`, on the monotonic clock.
    """
    with user_hub() as hub:
        while True:
            try:
                connection = hub.call("open", {"port": port, **arguments})
                break
            except Busy:
                if time.monotonic() >= give_up_at:
                    raise
            time.sleep(_ASK_AGAIN_S)
        warn(connection)
        try:
            yield hub
        finally:
            # So that the device is free by the time the command returns.
            with contextlib.suppress(HubError):
                warn(hub.call("close", {"connection_id": connection["connection_id"]}))


def call_on_port(port: str, tool: str, arguments: Result, action: str, **opening: Any) -> Result:
    """Open PORT for one long call, whose progress shows as a bar labelled `action`."""
    with opened(port, **opening) as hub, progress_bar(action) as show:
        return hub.call(tool, arguments, lambda done, total, _: show(done, total))
