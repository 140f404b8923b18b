"""Reach a console's prompt, and copy in the way that its shell allows."""

import contextlib
from collections.abc import AsyncIterator

from serial_hub.console.driver import open_console
from serial_hub.errors import Unsupported
from serial_hub.hub.connection import Client, Connection
from serial_hub.transfer.micropython import MicroPython
from serial_hub.transfer.posix import Posix
from serial_hub.transfer.private_line import PrivateLine
from serial_hub.transfer.target import Progress
from serial_hub.transfer.u_boot import UBoot

Copier = Posix | UBoot | MicroPython
_BY_SHELL: dict[str, type[Copier]] = {"posix": Posix, "uboot": UBoot, "micropython": MicroPython}


@contextlib.asynccontextmanager
async def open_copier(
    connection: Connection, client: Client, purpose: str, shell: str | None, progress: Progress
) -> AsyncIterator[tuple[Copier, PrivateLine]]:
    async with open_console(connection, client, purpose, shell) as console:
        if console.shell not in _BY_SHELL:
            raise Unsupported(
                f"the shell '{console.shell}' has no way to copy files; pass shell if it is posix, "
                "uboot or micropython, or start a receiver and use send_file (or send-file)"
            )
        line = PrivateLine(connection, console.job)
        yield _BY_SHELL[console.shell](console, line, progress), line
