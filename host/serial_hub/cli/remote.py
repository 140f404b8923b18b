"""--hub, and the command that ssh runs for it on the lab's computer."""

import os
from typing import Annotated

from serial_hub.cli.commands import Group, option
from serial_hub.errors import Invalid
from serial_hub.ipc import hosts

app = Group()

_ALWAYS_HERE = ("bridge", "conformance", "doctor", "serve", "service")


def use(hubs: list[str] | None, command: str) -> None:
    """Put --hub in the environment, so that programs which a command starts inherit it."""
    if hubs and command in _ALWAYS_HERE:
        raise Invalid(f"{command} works on the computer that runs it; log in there, and run it")
    if hubs and not all(hubs):
        raise Invalid("--hub needs a value; write ssh://[user@]host[:port], or local")
    if hubs:
        os.environ[hosts.VARIABLE] = ",".join(map(hosts.place, hubs))


Hub = Annotated[
    list[str] | None,
    option(
        "--hub ssh://[USER@]HOST[:PORT]",
        f"Use that computer's hub. Default: {hosts.VARIABLE}, or local. Repeat it for ports.",
        everywhere=True,
    ),
]


@app.command(hidden=True)
def accept() -> None:
    """Join the caller on stdin and stdout to this computer's hub. --hub has ssh run this."""
    from serial_hub.remote import accept

    accept.accept(fixed={})
