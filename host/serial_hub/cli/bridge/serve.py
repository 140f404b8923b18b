"""The command that makes this computer a bridge."""

import contextlib
import signal
import sys
from typing import Annotated

from serial_hub.cli.bridge import carriers
from serial_hub.cli.commands import argument, option
from serial_hub.cli.console import diagnose
from serial_hub.errors import HubError, Invalid

_LISTEN_HELP = "tcp://, ws:// or kcp://HOST:PORT (127.0.0.1:7000). Port 0 picks a free one."


def serve(
    name: Annotated[str, argument("NAME", "Its identity persists under this name.")],
    uart: Annotated[list[str], option("PATH", "A serial port to serve; repeat for more.")],
    listen: Annotated[str | None, option("URL", _LISTEN_HELP, carriers.PANEL)] = None,
    dial: carriers.Dial = None,
    user: carriers.User = None,
    ca: carriers.Ca = None,
    cleartext: carriers.Cleartext = False,
    hub_listens: carriers.HubListens = None,
    ring_bytes: Annotated[
        int | None, option("N", "How much each UART holds for the hub (4 MiB).", min=1)
    ] = None,
    journal_bytes: Annotated[
        int | None, option("N", "How much of that outlasts a restart (4 MiB).", min=1)
    ] = None,
    allow_updates: Annotated[
        bool, option("--allow-updates", "Let paired computers replace the program.")
    ] = False,
) -> None:
    """Make this computer a bridge, pair with it, and print its endpoint once it is ready."""
    from serial_hub.provisioning import posix, ways

    if dial is None and (user, ca, hub_listens) != (None, None, None):
        raise Invalid("--user, --ca and --hub-listens are for a bridge that dials; add --dial URL")
    way: str | posix.Dial = "127.0.0.1:7000" if listen is None else listen
    if changes := carriers.dial_changes(listen, dial, user, ca, cleartext):
        way = posix.Dial(changes, ways.parse_hub_listens(hub_listens) if hub_listens else None)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    sizes = {"--ring-bytes": ring_bytes, "--journal-bytes": journal_bytes}
    options = [word for option, size in sizes.items() if size for word in (option, str(size))]
    with contextlib.ExitStack() as running:
        bridge = running.enter_context(
            posix.serve(posix.build(diagnose), name, uart, way, options, updates=allow_updates)
        )
        if bridge.listening and not bridge.listening.is_loopback:
            from serial_hub.bridge import mdns

            running.enter_context(
                mdns.announced(name.lower(), bridge.listening, len(uart), diagnose)
            )
        print(bridge.endpoint, flush=True)
        if status := bridge.process.wait():
            raise HubError(f"bridge {name} ended with status {status}")
