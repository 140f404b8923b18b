"""Find the hub, start it if need be, and introduce this process to it.

A client sends one line of JSON, its greeting, and the hub answers with one. The greeting's `role`
says what follows: MCP messages (`mcp`), tool calls (`calls`), a tunnel from another computer
(`remote`), or the hub's exit (`stop`).
"""

import contextlib
import json
import os
import socket
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import serial_hub
from serial_hub.errors import Disconnected, HubError
from serial_hub.files import identity, storage
from serial_hub.ipc import hosts

if TYPE_CHECKING:
    import subprocess

FORMAT = 1
MAX_MESSAGE_BYTES = 16 * 1024 * 1024
START_LIMIT_S = 30.0
ALREADY_RUNNING = "a hub is already running"
HUB_GONE = (
    "the hub stopped or died during this call, or stayed out of reach, and its connections are "
    "closed; call open again, and mind that a write may have been sent even if the log lacks it"
)
NO_ADDRESS = b"{}"
"""Written to hub.json on exit, if Windows refuses to delete that file."""
_RETRY_S = 0.05
_PASSED_ON = (storage.ENV_PREFIX, "XDG_CACHE_HOME", "XDG_CONFIG_HOME")


def lock_path() -> Path:
    return storage.make_private_dir(storage.state_dir()) / "hub.lock"


def address_path() -> Path:
    """Holds the running hub's `address` and the `token` that it asks of local clients."""
    return storage.state_dir() / "hub.json"


def socket_path() -> Path:
    """The Unix socket, or a link to it."""
    return storage.state_dir() / "hub.sock"


def diagnostics_path() -> Path:
    return storage.state_dir() / "hub.log"


def encode_line(message: object) -> bytes:
    return json.dumps(message, separators=(",", ":")).encode() + b"\n"


def connect(
    role: str, hub: str | None = None, **greeting: Any
) -> tuple[socket.socket, dict[str, Any]]:
    """Return the socket and the answer of that hub, or of the one that the environment names."""
    if host := hosts.choose(hub):
        return _connect_over_ssh(host, {**_about_this_process(), "role": role, **greeting})
    return connect_here(role, **greeting)


def connect_here(role: str, **greeting: Any) -> tuple[socket.socket, dict[str, Any]]:
    """To this computer's hub, which is started if none is running."""
    give_up_at = time.monotonic() + START_LIMIT_S
    while (joined := connect_if_running(role, **greeting)) is None:
        if time.monotonic() > give_up_at:
            raise Disconnected(f"the hub does not answer; see {diagnostics_path()}")
        if is_running() or not _start_hub():
            time.sleep(_RETRY_S)  # Another hub is just starting, or just stopping.
    return joined


def connect_if_running(role: str, **greeting: Any) -> tuple[socket.socket, dict[str, Any]] | None:
    try:
        found = storage.load_json(address_path(), FORMAT)
        if not address_path().stat().st_size:  # The hub started on a full disk.
            found = {"address": str(socket_path().resolve()), "token": ""}
    except (HubError, FileNotFoundError):
        return None  # The next hub writes it anew.
    # Without the lock, the address is a dead hub's, and anyone may be listening there now.
    if not found or not is_running():
        return None
    address = found["address"]
    family = socket.AF_INET
    if sys.platform != "win32":
        family = socket.AF_UNIX
    link = socket.socket(family)
    try:
        link.settimeout(START_LIMIT_S)
        link.connect(address if isinstance(address, str) else tuple(address))
        link.sendall(encode_line({**_about_this_process(), "role": role, **greeting, **found}))
        answer = json.loads(_read_line(link))
        link.settimeout(None)
    except (OSError, ValueError):
        answer = {"restarting": True}
    if "error" in answer or answer.get("restarting"):
        link.close()
        if "error" in answer:
            raise HubError.from_json(answer)
        return None
    if family == socket.AF_INET:
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link, answer


def is_running() -> bool:
    return storage.is_locked(lock_path())


def state_here() -> str:
    """`running`, `stopped`, or `died`, for a hub that has left its address behind."""
    if is_running():
        return "running"
    with contextlib.suppress(FileNotFoundError):
        if address_path().read_bytes() != NO_ADDRESS:
            return "died"
    return "stopped"


def state() -> str:
    """As `state_here`, of the hub that the environment names. This never starts one."""
    if not hosts.choose():
        return state_here()
    link, answer = connect("state")
    link.close()
    return str(answer["state"])


def stop_hub() -> int | None:
    """Return the pid of the hub once it is gone, or None if none was running."""
    give_up_at = time.monotonic() + START_LIMIT_S
    while (joined := connect_if_running("stop")) is None:
        if not is_running():
            return None
        if time.monotonic() > give_up_at:
            raise Disconnected(
                f"the hub does not answer; end the process named in {address_path()}"
            )
        time.sleep(_RETRY_S)
    link, answer = joined
    with link, contextlib.suppress(ConnectionError):
        link.recv(1)  # The hub keeps this open until it exits.
    pid: int = answer["pid"]
    _await_exit(pid)
    return pid


def _await_exit(pid: int) -> None:
    """A dying process closes its sockets a moment before it is gone."""
    with contextlib.suppress(OSError):
        if sys.platform == "win32":
            from serial_hub.ipc import windows

            windows.await_exit(pid, limit_ms=2000)
        else:
            for _ in range(40):  # It stays a zombie for as long as its parent does not collect it.
                os.kill(pid, 0)
                time.sleep(0.005)


def _about_this_process() -> dict[str, Any]:
    try:
        cwd = str(Path.cwd())
    except FileNotFoundError:
        cwd = None
    env = {name: value for name, value in os.environ.items() if name.startswith(_PASSED_ON)}
    return {"version": serial_hub.__version__, "cwd": cwd, "env": env, "user": identity.user()}


def _read_line(link: socket.socket) -> bytes:
    """The hub says nothing more until it is asked, so this never reads too far."""
    line = b""
    while not line.endswith(b"\n") and (data := link.recv(65536)):
        line += data
    return line


def _connect_over_ssh(
    host: hosts.Host, greeting: dict[str, Any]
) -> tuple[socket.socket, dict[str, Any]]:
    """The socket leads to a process of `remote/caller.py`, which answers as the hub would."""
    link, theirs = socket.socketpair()
    with theirs:
        inherited = () if sys.platform == "win32" else (theirs.fileno(),)
        with _spawn("remote.caller", inherited, has_stdin=True) as starter:
            assert starter.stdin
            assert starter.stdout
            handle: str | int = theirs.fileno()
            if pid := starter.stdout.readline():
                if sys.platform == "win32":
                    handle = theirs.share(int(pid)).hex()
                order = {"hub": str(host), "greeting": greeting, "socket": handle}
                starter.stdin.write(encode_line(order))
    answer = json.loads(_read_line(link) or b"{}")
    if not answer or "error" in answer:
        link.close()
        failure = Disconnected(f"cannot reach {host}; see {diagnostics_path()}")
        raise HubError.from_json(answer) if answer else failure
    return link, answer


def _spawn(
    module: str, inherited: tuple[int, ...] = (), *, has_stdin: bool = False
) -> "subprocess.Popen[bytes]":
    """Detached, so that ending this process's tree spares it. The child itself soon exits."""
    import subprocess  # Slow to import, and most clients find a hub running.

    stdin = subprocess.PIPE if has_stdin else subprocess.DEVNULL
    # -P keeps the working folder, which may be anyone's checkout, off the import path.
    command = [sys.executable, "-P", "-m", f"serial_hub.{module}"]
    storage.make_private_dir(storage.state_dir())
    with open(diagnostics_path(), "ab", opener=storage.private_appending) as diagnostics:
        streams: dict[str, Any] = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": diagnostics}
        if sys.platform == "win32":
            from serial_hub.ipc import windows

            return windows.start(command, **streams)
        return subprocess.Popen(command, start_new_session=True, pass_fds=inherited, **streams)


def _start_hub() -> bool:
    """Return False if another hub got there first."""
    with _spawn("serve.on_demand") as starter:
        assert starter.stdout
        report: str = starter.stdout.readline().decode(errors="replace").strip()
    if report in ("ready", ALREADY_RUNNING):
        return report == "ready"
    try:
        cause = HubError.from_json(json.loads(report))
    except ValueError:  # It died before it could report.
        cause = HubError(report or f"see {diagnostics_path()}")
    raise cause.reworded(f"the hub cannot start: {cause}")
