"""Be the user's one hub: hold the lock, and listen where clients will look."""

import contextlib
import os
import secrets
import shutil
import socket
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from serial_hub.files import storage
from serial_hub.ipc import locator

# sun_path holds 104 bytes on macOS and 108 on Linux.
_MAX_SOCKET_PATH_BYTES = 100


def take_hub_lock() -> IO[bytes] | None:
    for _ in range(5):
        if lock := storage.try_lock(locator.lock_path()):
            _withdraw_address()
            return lock
        time.sleep(0.01)  # A client that looks whether a hub is running holds it for a moment.
    return None


@contextlib.contextmanager
def local_listener() -> Iterator[tuple[socket.socket, str]]:
    """Yield a socket that only this user can use, and the token that proves it."""
    with contextlib.ExitStack() as cleanup:
        if sys.platform == "win32":
            listener = socket.create_server(("127.0.0.1", 0))
        else:
            path = locator.socket_path()
            if len(os.fsencode(path)) > _MAX_SOCKET_PATH_BYTES:
                path = Path(tempfile.mkdtemp(prefix="serial-hub-", dir="/tmp")) / path.name
                cleanup.callback(shutil.rmtree, path.parent, ignore_errors=True)
                locator.socket_path().unlink(missing_ok=True)
                locator.socket_path().symlink_to(path)
                cleanup.callback(locator.socket_path().unlink, missing_ok=True)
            path.unlink(missing_ok=True)
            cleanup.callback(path.unlink, missing_ok=True)
            listener = socket.socket(socket.AF_UNIX)
            listener.bind(str(path))
            path.chmod(0o600)
            listener.listen(socket.SOMAXCONN)
        token = secrets.token_hex(32)
        about = {"pid": os.getpid(), "address": listener.getsockname(), "token": token}
        line = locator.encode_line({"format": locator.FORMAT, **about})
        try:
            storage.replace_file(locator.address_path(), line)
        except OSError:
            if sys.platform == "win32":  # A file that another program has open can be written over.
                with open(locator.address_path(), "wb", opener=storage.private) as file:
                    file.write(line)
            else:
                # A full disk still takes an empty file. The socket's mode alone keeps others out.
                locator.address_path().touch(0o600)
                token = ""
        cleanup.callback(_withdraw_address)
        yield listener, token


def _withdraw_address() -> None:
    try:
        locator.address_path().unlink(missing_ok=True)
    except PermissionError:  # Windows deletes no file that another program has open.
        with contextlib.suppress(PermissionError):
            locator.address_path().write_bytes(locator.NO_ADDRESS)
