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


@contextlib.asynccontextmanager
async def open_copier(
    connection: Connection, client: Client, purpose: str, shell: str | None, progress: Progress
) -> AsyncIterator[tuple[Copier, PrivateLine]]:
    async with open_console(connection, client, purpose, shell) as console:
        line = PrivateLine(connection, console.job)
        match console.shell:
            case "posix":
                yield Posix(console, line, connection.charset, progress), line
            case "uboot":
                yield UBoot(console, line, progress), line
            case "micropython":
                yield MicroPython(console, line, progress), line
            case other:
                raise Unsupported(
                    f"the shell '{other}' has no way to copy files; pass shell if it is posix, "
                    "uboot or micropython, or start a receiver and use send_file (or send-file)"
                )
