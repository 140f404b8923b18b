"""Log in with the user and the password that a profile names."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from serial_hub.console.shells import SURE_MS
from serial_hub.console.terminal import Terminal
from serial_hub.errors import Denied, Invalid, NotFound, kind_of
from serial_hub.hub.connection import Client
from serial_hub.hub.secrets.echoes import MAX_SECRET_BYTES
from serial_hub.operations.payload import to_bytes

# login takes 3 s to refuse a password, and a small board as long to check one.
_STEP_S = 20.0


async def log_in(terminal: Terminal, client: Client) -> None:
    """From the prompt for a user. It tries once, so that a wrong password locks no account."""
    connection = terminal.connection
    if not (user := connection.profile.get("user")):
        raise Denied(
            f"{connection.port.source} asks for a login; open it by a profile that has a user, "
            "or log in with transact"
        )
    password = await asyncio.to_thread(_password, connection.profile, client)

    def has_answered() -> bool:
        screen = terminal.recent
        is_known = screen.asks_for_user or screen.asks_for_password or screen.is_at_prompt
        return is_known or bool(screen.last_line and terminal.quiet_ms >= 4 * SURE_MS)

    terminal.clear()
    await terminal.send(f"{user}\r")
    await terminal.until(has_answered, _STEP_S)
    if terminal.recent.asks_for_password:
        # login discards what is typed before it has turned the echo off.
        await terminal.until(lambda: terminal.quiet_ms >= SURE_MS // 5, 1)
        terminal.clear()
        await connection.send_password(to_bytes("password", password, None, connection.charset))
        await terminal.until(has_answered, _STEP_S)
    if terminal.recent.asks_for_user or terminal.recent.asks_for_password:
        raise Denied(
            f"{connection.port.source} refused the login of {user}; "
            "check the profile's user, and its password_env or password_file, where spaces count"
        )


def _password(profile: Mapping[str, str], client: Client) -> str:
    password = ""
    if name := profile.get("password_env"):
        if name not in client.env:
            raise NotFound(
                f"the profile's password_env, {name}, is not set; set it for this client"
            )
        password = client.env[name]
    elif name := profile.get("password_file"):
        path = client.settings.profiles_dir / Path(name).expanduser()
        try:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                password = file.readline(MAX_SECRET_BYTES).rstrip("\n")
        except OSError as error:
            raise kind_of(error)(f"cannot read password_file {path}: {error.strerror}") from None
    if not password.isprintable() or "\ufffd" in password:
        raise Invalid(f"the password in {name} is not one line of UTF-8 text; save it as that")
    return password
