"""Make a remote caller's files usable as if they were here.

A tool turns every path into a real one with `tools.files.reachable`. For a remote caller that is
a stand-in in a private folder, which is first made to look like the caller's path: a file is
fetched, a folder is listed, and what is missing there is missing here. What a call writes is sent
back as it ends, and its result names the caller's paths. So no tool knows where its files are, and
no path that a caller gives ever names a file of this computer.
"""

import asyncio
import contextlib
import json
import re
import secrets
import shutil
import socket
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextvars import ContextVar
from io import BufferedIOBase
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from serial_hub.errors import Busy, Disconnected, HubError, Invalid, explaining
from serial_hub.files import storage
from serial_hub.hub.connection import Client
from serial_hub.operations.base import Json
from serial_hub.remote.own_files import MAX_FILE_BYTES, copy_exactly
from serial_hub.remote.tunnel import Request
from serial_hub.tools.files import own_folders

_MAX_MIRROR_BYTES = 2 * MAX_FILE_BYTES
_MAX_ANSWER_BYTES = 4 * 1024 * 1024


class _Reached(NamedTuple):
    stand_in: Path
    request: Request
    before: tuple[int, int, int] | None


_reached: ContextVar[list[_Reached]] = ContextVar("reached")
"""The paths that the running call has used. Its threads inherit the list."""


def mirrors_dir() -> Path:
    return storage.state_dir() / "callers"


class Mirror:
    def __init__(self, open_channel: Callable[[Request, socket.socket], object]) -> None:
        self._open_channel = open_channel
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.current_thread()
        self._root = mirrors_dir() / secrets.token_hex(8)
        # The second part is for a caller on Windows, whose paths start with a drive.
        self._prefix = re.compile(re.escape(str(self._root)) + r"(/(?=[A-Za-z]:))?")
        self._fetched: dict[Path, tuple[int, int]] = {}
        """The size and the time of change that each had on the caller's computer."""
        self._being_written: set[Path] = set()
        self._changing = threading.Lock()

    def reach(self, client: Client, text: str, *, writing: bool) -> Path:
        assert threading.current_thread() is not self._loop_thread, "this would never return"
        request = {"path": self.as_named_there(text), "writing": writing}
        request["confined"] = client.confined
        for name, folder in own_folders(client.settings).items():
            if Path(text).is_relative_to(folder):
                request |= {"in": name, "path": str(Path(text).relative_to(folder))}
        with self._changing, self._ask({"for": "fetch", **request}) as stream:
            about = _answer(stream)
            stand_in = self._root.joinpath(*_names(about["path"].lstrip("/")))
            if stand_in not in self._being_written:
                self._make_like(stand_in, about, None if writing else stream)
            if writing:
                self._being_written.add(stand_in)
        _reached.get([]).append(
            _Reached(stand_in, request | {"path": about["path"]}, _signature(stand_in))
        )
        return stand_in

    def as_named_there(self, text: str) -> str:
        return self._prefix.sub("", text)

    def run(self, bench: Path, command: list[str]) -> None:
        request = {"for": "run", "path": self.as_named_there(str(bench)), "command": command}
        with self._ask(request) as stream:
            _answer(stream)

    async def during(self, call: Awaitable[Json]) -> Json:
        _reached.set(reached := list[_Reached]())
        try:
            try:
                result = await call
            finally:
                if written := [each for each in reached if each.request["writing"]]:
                    await asyncio.to_thread(self._send_back, written)
        except HubError as error:
            raise error.reworded(self.as_named_there(str(error))) from None
        return dict(self._renamed(result)) if reached else result

    async def close(self) -> None:
        await asyncio.to_thread(shutil.rmtree, self._root, ignore_errors=True)

    def _renamed(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._renamed(each) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return list(map(self._renamed, value))
        return self.as_named_there(value) if isinstance(value, str) else value

    def _make_like(self, stand_in: Path, about: Json, content: BufferedIOBase | None) -> None:
        if about["kind"] == "folder":
            self._list(stand_in, about["files"])
            return
        stamp = (about.get("size", 0), about.get("changed", 0))
        if content and self._fetched.get(stand_in) == stamp:
            return
        self._remove(stand_in)
        if about["kind"] == "missing":
            if not content:
                storage.make_private_dir(stand_in.parent)
            return
        storage.make_private_dir(stand_in.parent)
        with open(stand_in, "xb", opener=storage.private) as file:
            if content:
                held = sum(size for size, _ in self._fetched.values())
                if not 0 <= stamp[0] <= _MAX_MIRROR_BYTES - held:
                    raise Busy("the hub holds too many of this client's files; connect again")
                content.write(b"\n")
                content.flush()
                copy_exactly(content, file, stamp[0])
                self._fetched[stand_in] = stamp
        stand_in.chmod(about["mode"] & 0o777 | 0o600)

    def _list(self, folder: Path, names: list[str]) -> None:
        """Its files are empty until each is reached in turn."""
        if folder.is_file():
            self._remove(folder)
        storage.make_private_dir(folder)
        listed = {folder / _names(name)[-1] for name in names}
        for gone in set(filter(Path.is_file, folder.iterdir())) - listed - self._being_written:
            self._remove(gone)
        for new in listed - set(folder.iterdir()):
            new.touch(0o600)

    def _remove(self, stand_in: Path) -> None:
        self._fetched = {p: s for p, s in self._fetched.items() if not p.is_relative_to(stand_in)}
        if stand_in.is_dir():
            shutil.rmtree(stand_in)
        stand_in.unlink(missing_ok=True)

    def _send_back(self, written: list[_Reached]) -> None:
        try:
            for stand_in, request, before in {each[0]: each for each in written[::-1]}.values():
                if (now := _signature(stand_in)) and now != before:
                    order = {key: request[key] for key in ("path", "confined")}
                    order |= {"for": "store", "size": now[1], "replace": before is not None}
                    with (
                        explaining(f"cannot send {stand_in} back", "try again"),
                        stand_in.open("rb") as file,
                        self._ask(order) as stream,
                    ):
                        _answer(stream)
                        copy_exactly(file, stream, now[1])
                        _answer(stream)
        finally:
            with self._changing:
                for each in written:
                    self._being_written.discard(each.stand_in)
                    if each.stand_in.is_file():
                        self._remove(each.stand_in)

    @contextlib.contextmanager
    def _ask(self, request: Request) -> Iterator[BufferedIOBase]:
        near, far = socket.socketpair()
        self._loop.call_soon_threadsafe(self._open_channel, request, far)
        with near, near.makefile("rwb") as stream:
            yield stream


def _answer(stream: BufferedIOBase) -> Json:
    line = stream.readline(_MAX_ANSWER_BYTES)
    if not line.endswith(b"\n"):
        raise Disconnected("the caller's computer went away with its files; try again")
    answer: Json = json.loads(line)
    if "error" in answer:
        raise HubError.from_json(answer)
    return answer


def _names(relative: str) -> tuple[str, ...]:
    """The caller has resolved the path, but is not trusted to have."""
    names = PurePosixPath(relative).parts
    if not names or {"..", "/", "//"} & set(names):
        raise Invalid(f"cannot use the path {relative!r} on another computer; choose another")
    return names


def _signature(path: Path) -> tuple[int, int, int] | None:
    if not path.is_file():
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
