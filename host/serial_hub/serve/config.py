"""The TOML file of `serve --config`: the hub's settings, and ports to keep open, log and export."""

import asyncio
import functools
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from serial_hub.errors import HubError, Invalid, nearest
from serial_hub.exports.registry import Exports
from serial_hub.files.toml_file import TomlFile
from serial_hub.hub.connection import Client
from serial_hub.hub.hub import Hub, OpenRequest
from serial_hub.links.registry import check_endpoint
from serial_hub.serve.on_crash import CrashCommand, OnCrash
from serial_hub.settings import HUB_WIDE, Settings, variable
from serial_hub.tools.internal.exports import ExportArguments
from serial_hub.tools.opening import open_request

FORMAT = 1

_TOP_LEVEL = ("format", "hub", "ports", "on_crash")
_FOLDERS = ("logs_dir", "dumps_dir", "profiles_dir", "allow_dirs")
_SETTINGS = sorted({*_FOLDERS, *HUB_WIDE, "allow_ports"})
_SEPARATORS = {"allow_dirs": os.pathsep, "allow_ports": ","}


@dataclass(frozen=True)
class Config:
    folder: Path
    """Where relative paths start."""
    variables: dict[str, str] = field(default_factory=dict)
    """The settings, as the environment would give them."""
    ports: dict[str, ExportArguments] = field(default_factory=dict)
    """By their place in the file."""
    on_crash: OnCrash | None = None

    @classmethod
    def load(cls, path: Path) -> Self:
        """Check all that can be checked without opening anything."""
        file = TomlFile.read(path, FORMAT)
        config = cls(path.absolute().parent, on_crash=_on_crash(file))
        for name in file.tables:
            if name not in _TOP_LEVEL:
                raise Invalid(f"{file.place(name)}: {_misplaced(name)}")
        hub, ports = file.tables.get("hub", {}), file.tables.get("ports", [])
        if not isinstance(hub, dict):
            raise Invalid(f"{file.place('hub')}: write [hub] above the settings")
        if not isinstance(ports, list) or not all(isinstance(each, dict) for each in ports):
            raise Invalid(f"{file.place('ports')}: write [[ports]] above each port")
        for name, value in hub.items():
            config._add_setting(file.place(name), name, value)
        for index, table in enumerate(ports):
            config._add_port(f"{file.place('ports', index=index)}: port {index + 1}", table)
        return config

    async def start(self, hub: Hub, report: Callable[[str], None]) -> None:
        client = Client("serve", hub.settings, self.folder, confined=False)

        async def locate(port: ExportArguments) -> OpenRequest:
            return (await open_request(hub, client, port))[0]

        if self.on_crash:
            hub.kept(CrashCommand).start(self.on_crash, self.folder, report)
        exports = hub.kept(Exports)
        # First the ports, so that whoever finds an export listening finds its port open.
        kept = await asyncio.gather(
            *(
                exports.keep_open(port.name, functools.partial(locate, port), report)
                for port in self.ports.values()
            )
        )
        for shared, (place, port) in zip(kept, self.ports.items(), strict=True):
            try:
                started = await exports.start(shared, port.wanted(self.folder))
            except HubError as error:
                raise error.reworded(f"{place}: {error}") from None
            for export in started:
                report(f"exporting {port.name} as {export.address}")

    def _add_setting(self, place: str, name: str, value: Any) -> None:
        if name not in _SETTINGS:
            raise Invalid(f"{place}: unknown setting '{name}'; {nearest(name, _SETTINGS)}")
        items = value if isinstance(value, list) and name in _SEPARATORS else [value]
        kinds = (str, int, bool) if name == "log_archive" else (str, int)
        if not all(type(item) in kinds and str(item).isprintable() for item in items):
            raise Invalid(f"{place}: '{name}' should be one line of text or a whole number")
        if name in _FOLDERS:
            items = [self.folder / os.path.expanduser(str(item)) for item in items]  # noqa: PTH111
        setting = {variable(name): _SEPARATORS.get(name, "").join(map(str, items))}
        try:
            Settings.from_env(setting, self.folder)
        except HubError as error:
            raise Invalid(f"{place}: {str(error).replace(variable(name), name)}") from None
        self.variables.update(setting)

    def _add_port(self, place: str, table: Mapping[str, Any]) -> None:
        port = ExportArguments.check(place, table)
        if not port.name:
            raise Invalid(f'{place}: it names no device; add a line such as port = "/dev/ttyUSB0"')
        try:
            check_endpoint(port.name)
        except HubError as error:
            raise Invalid(f"{place}: {error}") from None
        for number, earlier in enumerate(self.ports.values(), 1):
            if shared := self._claims(port) & self._claims(earlier):
                raise Invalid(f"{place}: port {number} has {min(shared)} too; change one of them")
        if port.rfc2217 and port.rfc2217 == port.tcp and not port.tcp.endswith(":0"):
            raise Invalid(f"{place}: rfc2217 and tcp both have {port.tcp}; change one of them")
        self.ports[place] = port

    def _claims(self, port: ExportArguments) -> set[str]:
        wanted = port.wanted(self.folder)
        fixed = [listen for listen in wanted.listeners.values() if listen.port]
        return {str(each) for each in (port.name, wanted.pty, *fixed) if each}


def _on_crash(file: TomlFile) -> OnCrash | None:
    if (table := file.tables.get("on_crash")) is None:
        return None
    place = file.place("on_crash")
    if not isinstance(table, dict):
        raise Invalid(f"{place}: write [on_crash] above its command")
    if isinstance(table.get("command"), str):
        raise Invalid(f'{place}: no shell runs the command, so write it as a list: ["./notify"]')
    return OnCrash.check(place, table)


def _misplaced(name: str) -> str:
    if name in _SETTINGS:
        return f"'{name}' belongs under [hub]"
    if name in ExportArguments.model_fields:
        return f"'{name}' belongs under a line [[ports]]"
    return f"unknown name '{name}'; {nearest(name, _TOP_LEVEL)}"
