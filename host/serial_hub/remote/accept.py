"""The lab's end of ssh: introduce the caller to this computer's hub, and then pass bytes.

Whatever the caller sends is only its own claim. `fixed` comes from this process's command line,
which a forced command in authorized_keys sets, and names the caller's limited key.
"""

import contextlib
import json
import os
import socket
import sys
import threading
from typing import Any, NoReturn

from serial_hub import __version__
from serial_hub.errors import Denied, Disconnected, HubError, Invalid, Unsupported
from serial_hub.ipc import locator
from serial_hub.remote.ssh import MARK
from serial_hub.remote.tunnel import PROTOCOL

_MAX_HELLO_BYTES = 64 * 1024


def accept(fixed: dict[str, Any]) -> NoReturn:
    link = None
    try:
        link, answer = _join(_hello(), fixed)
    except HubError as error:
        answer = error.as_json()
    with contextlib.suppress(OSError):
        _emit(MARK + locator.encode_line(answer))
        if link:
            threading.Thread(target=_pass_input, args=(link,), daemon=True).start()
            while data := link.recv(65536):
                _emit(data)
    os._exit(0)  # The thread holds stdin, which a normal exit would wait for.


def _hello() -> dict[str, Any]:
    try:
        hello = json.loads(sys.stdin.buffer.readline(_MAX_HELLO_BYTES))
        protocol, version = hello["protocol"], str(hello["version"])[:20]
    except (ValueError, TypeError, KeyError, RecursionError):
        raise Invalid("this is for serial-hub to call; run 'serial-hub --hub ssh://...'") from None
    if protocol != PROTOCOL:
        raise Unsupported(
            f"serial-hub {__version__} there does not fit {version} here; "
            "install the same release on both"
        )
    return dict(hello)


def _join(
    hello: dict[str, Any], fixed: dict[str, Any]
) -> tuple[socket.socket | None, dict[str, Any]]:
    if hello.get("role") == "state":
        return None, {"state": locator.state_here()}
    if hello.get("role") == "stop":
        if fixed:
            raise Denied("this key cannot stop the hub; ask the lab's owner")
        return None, {"pid": locator.stop_hub()}
    if "resume" not in hello:
        link, answer = locator.connect_here("remote", caller=hello, fixed=fixed)
    elif joined := locator.connect_if_running("remote", caller=hello, fixed=fixed):
        link, answer = joined
    else:
        raise Disconnected("the hub has stopped")
    link.sendall(b"\n")  # The hub sends frames only once its answer has been read.
    return link, answer


def _pass_input(link: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(sys.stdin.fileno(), 65536):
            link.sendall(data)
    with contextlib.suppress(OSError):
        link.shutdown(socket.SHUT_WR)


def _emit(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()
