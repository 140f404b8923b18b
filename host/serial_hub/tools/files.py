"""Decide which files a client may reach."""

import importlib.util
import os
import re
import secrets
import stat
import sys
from datetime import datetime
from pathlib import Path
from typing import BinaryIO

from serial_hub.errors import Conflict, Denied, Invalid
from serial_hub.files import names, storage
from serial_hub.hub.connection import Client
from serial_hub.settings import Settings, variable
from serial_hub.tools.bench_file import users_bench
from serial_hub.tools.remote_client import RemoteClient

# What Python imports from the folder of a script, in place of any module of that name.
_MODULES = (".py", ".pyc", ".pyd", ".so")
# Python or pytest takes these up for their names alone, and runs them or what they name.
_SELF_LOADING = re.compile(
    r"(conftest|test_.*|.*_test|(site|user)customize)\.py|.*\.pth|(pytest|tox)\.ini|setup\.cfg"
)


def reachable(client: Client, text: str, *, writing: bool) -> Path:
    """The real path that `text` names. A relative one starts at the client's working folder.

    It blocks. A remote client gets a stand-in for its own file, as `remote/mirror.py` explains.
    """
    if "\0" in text:
        raise Invalid("a path cannot contain a NUL character; remove it")
    if isinstance(client, RemoteClient):
        return client.files.reach(client, text, writing=writing)
    path = _within_reach(client, text, writing=writing)
    if writing and client.confined:
        refuse_programs(client, path)
    return path


def output_path(client: Client, wanted: str, subject: str, suffix: str) -> Path:
    """`wanted` is a file, a folder with a slash at its end, or empty for the dumps folder."""
    now = datetime.now().astimezone()
    name = f"{subject}-{now:%H%M%S}-{secrets.token_hex(3)}{suffix}"
    wanted = wanted or str(client.settings.dumps_dir / f"{now:%Y-%m-%d}" / name)
    return reachable(client, wanted + name * wanted.endswith(("/", os.sep)), writing=True)


def create(path: Path) -> BinaryIO:
    storage.make_private_dir(path.parent)
    try:
        return open(path, "xb", opener=storage.private)
    except FileExistsError:
        raise Conflict(f"{path} already exists and is never overwritten; choose another") from None


def as_named(client: Client, path: Path | str) -> str:
    """What `reachable` gave, or text that holds it, in the form to store or to show."""
    return client.files.as_named_there(str(path)) if isinstance(client, RemoteClient) else str(path)


def own_folders(settings: Settings) -> dict[str, Path]:
    """Always within reach. For a remote client they stand for the same ones on its computer."""
    return {"dumps": settings.dumps_dir, "dut": settings.profiles_dir / "dut"}


def refuse_programs(client: Client, path: Path) -> None:
    """Only a person may write a file that says what the hub or a test runs, or is run by it."""
    # Windows drops dots and spaces at a name's end, and takes what follows a colon for a stream.
    if re.search(r"\.toml[. ]*(:|$)", path.name, re.IGNORECASE):
        raise Denied(
            f"{path} could name a program to run, as a bench file does, and only the user may "
            "write such a file; choose a name that does not end in .toml"
        )
    if path.is_file() and path.stat().st_mode & stat.S_IXUSR:
        raise Denied(f"{path} is a program, which only the user may replace; choose another name")
    if _SELF_LOADING.fullmatch(path.name.lower()) or _shadows_a_module(path):
        raise Denied(f"{path} could change what Python or pytest runs; add .txt to its name")
    bench = users_bench(client.settings)
    words = [word for each in bench.devices.values() for line in each.commands for word in line]
    named = [(bench.path.parent / os.path.expanduser(word)).resolve() for word in words]  # noqa: PTH111
    folders = [each.parent for each in named if each.suffix in _MODULES]
    folders += [bench.path.parent] * ("-m" in words or "-c" in words)
    is_imported = path.suffix.lower() in _MODULES and any(
        map(folders.__contains__, path.parents[:2])
    )
    if is_imported or str(path).lower() in (str(each).lower() for each in (bench.path, *named)):
        raise Denied(f"{path} could change what {bench.path} runs; choose another folder")


def _shadows_a_module(path: Path) -> bool:
    """As serial.py would, for any script beside it."""
    stem = path.name.partition(".")[0]
    name = path.parent.name if stem == "__init__" else stem
    is_module = path.suffix.lower() in _MODULES and name.isidentifier()
    return is_module and (name in sys.modules or importlib.util.find_spec(name) is not None)


def _within_reach(client: Client, text: str, *, writing: bool) -> Path:
    settings, workspace = client.settings, _workspace(client)
    roots = [*own_folders(settings).values(), *settings.allow_dirs]
    folders = [*filter(None, [workspace]), *roots]
    try:
        path = (workspace or settings.dumps_dir) / Path(text).expanduser()
        if client.confined and names.leads_away(path, folders):
            raise _outside(path, folders)
        path = path.resolve()
    except (RuntimeError, UnicodeError) as error:
        raise Invalid(f"cannot use the path {text!r}: {error}") from None
    if not client.confined:
        return path
    if sys.platform == "win32" and ":" in path.name:  # NAME::$DATA is another name for NAME.
        raise Invalid(f"{path} names a stream of a file; leave out the colon")
    if any(path.is_relative_to(root.resolve()) for root in roots):
        return path
    if workspace and path.is_relative_to(workspace):
        hidden = [part for part in path.relative_to(workspace).parts if part.startswith(".")]
        if not hidden or (hidden == [".pio"] and not writing):
            return path
        raise Denied(f"{path} is hidden, and so out of reach; choose a visible path")
    raise _outside(path, folders)


def _outside(path: Path, folders: list[Path]) -> Denied:
    allowed = ", ".join(map(str, folders))
    return Denied(
        f"{path} is outside the allowed folders ({allowed}); use one of them, or have the user "
        f"add its folder to {variable('allow_dirs')}"
    )


def _workspace(client: Client) -> Path | None:
    if client.cwd is None:
        return None
    folder = client.cwd.resolve()
    # MCP clients often start their servers in the home or the root folder.
    is_too_wide = Path.home().resolve().is_relative_to(folder) or folder == folder.parent
    return None if client.confined and is_too_wide else folder
