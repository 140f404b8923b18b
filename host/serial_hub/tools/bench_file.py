"""The bench file: the devices, what they can do, and how to reset or power them."""

import keyword
import os
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

import msgspec
from pydantic import Field, model_validator

from serial_hub.bridge import pairing
from serial_hub.errors import HubError, Invalid, nearest
from serial_hub.files.documents import AnyCase
from serial_hub.files.toml_file import TomlFile
from serial_hub.links.registry import check_endpoint, is_bare, is_endpoint
from serial_hub.operations.base import Milliseconds
from serial_hub.operations.payload import Encoding, to_bytes
from serial_hub.operations.ports import Open
from serial_hub.settings import Settings
from serial_hub.tools.line_steps import NAMED_SEQUENCES, PULSES, parse_sequence
from serial_hub.tools.tool import Arguments

FORMAT = 1
ACTIONS = ("reset", "power")

_TOP_LEVEL = ("format", "devices")
_TAKEN_NAMES = ("bench", "request")

T = TypeVar("T", bound=Arguments)


class Action(Arguments):
    lines: Annotated[str, AnyCase] | None = None
    command: list[str] | None = None
    send: str | None = None
    encoding: Encoding | None = None
    device: str | None = None
    """Whose port gets the lines or the bytes, if not the device's own."""

    @property
    def data(self) -> bytes:
        return to_bytes("send", self.send or "", self.encoding, "utf-8")

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if sum(map(bool, (self.lines, self.command, self.send))) != 1:
            raise ValueError("give exactly one of lines, command and send")
        if self.command and self.device:
            raise ValueError("a command runs on this computer; leave out 'device'")
        try:
            _ = self.data
            if self.lines and self.lines not in (*NAMED_SEQUENCES, *PULSES):
                parse_sequence(self.lines)
        except HubError as error:
            raise ValueError(error) from None
        return self


class Reset(Action):
    unplugs: bool = False


class Power(Arguments):
    off: Action
    on: Action
    off_ms: Milliseconds = 1000
    unplugs: bool = False


class DeviceConfig(Open, Arguments):
    hub: str | None = None
    """The one that has it, if not the test run's own."""
    features: list[str] = Field(default_factory=list)
    reset: Reset | None = None
    power: Power | None = None
    settle_ms: Milliseconds = 100
    return_ms: Milliseconds = 15_000
    shared: bool = False
    elf: str | None = None
    fail_on_crash: bool = True

    @property
    def actions(self) -> list[str]:
        return [name for name in ACTIONS if getattr(self, name)]

    @property
    def all_features(self) -> set[str]:
        return {*self.features, *self.actions}

    @property
    def commands(self) -> list[list[str]]:
        return [action.command for action in self._steps() if action.command]

    @property
    def helpers(self) -> set[str]:
        """The devices through which this one is reset or powered."""
        return {action.device for action in self._steps() if action.device}

    def _steps(self) -> list[Action]:
        power = (self.power.off, self.power.on) if self.power else ()
        return [action for action in (self.reset, *power) if action]

    def for_open(self) -> dict[str, Any]:
        return self.model_dump(exclude=set(DeviceConfig.__annotations__), exclude_none=True)


class BenchFile(msgspec.Struct, frozen=True):
    path: Path
    devices: dict[str, DeviceConfig]

    @classmethod
    def load(cls, path: Path, *, may_be_empty: bool = False) -> Self:
        """Check all that can be checked without opening anything."""
        file = TomlFile.read(path, FORMAT)
        for name in file.tables:
            if name not in _TOP_LEVEL:
                belongs = "it belongs under a line such as [devices.dut]"
                advice = belongs if name in DeviceConfig.model_fields else nearest(name, _TOP_LEVEL)
                raise Invalid(f"{file.place(name)}: unknown name {name!r}; {advice}")
        named = file.tables.get("devices", {})
        if not ((named or may_be_empty) and isinstance(named, dict)):
            raise Invalid(f"{path} names no device; add a table such as [devices.dut]")

        bench = cls(path.absolute(), {})
        for name, table in named.items():
            place = f"{file.place('devices', name)}: devices.{name}"
            fixture, taken = fixture_name(name), [*_TAKEN_NAMES, *map(fixture_name, bench.devices)]
            if not fixture.isidentifier() or keyword.iskeyword(fixture) or fixture in taken:
                raise Invalid(f"{place}: {name!r} cannot name a fixture; use one such as board_2")
            bench.devices[name] = device = _device(place, table, bench.path.parent)
            for helper in device.helpers - named.keys():
                raise Invalid(f"{place}: there is no device {helper!r}; {nearest(helper, named)}")
        for name, device in bench.devices.items():
            for helper in (h for h in device.helpers if bench.devices[h].hub != device.hub):
                place = f"{file.place('devices', name)}: devices.{name}"
                raise Invalid(f"{place}: {helper} is on another hub; give both the same 'hub'")
        return bench


def users_bench_path(settings: Settings) -> Path:
    return settings.profiles_dir / "devices.toml"


def users_bench(settings: Settings) -> BenchFile:
    """The devices that every client knows. The file may be a link to a project's. Blocks."""
    path = users_bench_path(settings).resolve()
    if not path.is_file():
        return BenchFile(path, {})
    bench = BenchFile.load(path, may_be_empty=True)
    for name, device in bench.devices.items():
        if device.hub:
            raise Invalid(
                f"{path}: devices.{name} names a hub, as only a test's bench file can; describe "
                "it in that computer's devices.toml"
            )
        if device.profile:
            raise Invalid(
                f"{path}: devices.{name} names a profile, which an agent could point at another "
                "port; give its port and settings here"
            )
    return bench


def fixture_name(device: str) -> str:
    return device.replace("-", "_")


def _device(place: str, table: object, folder: Path) -> DeviceConfig:
    device = _checked(DeviceConfig, place, table)
    if not any((device.port, device.endpoint, device.profile, device.sn, device.vid, device.pid)):
        raise Invalid(f'{place}: it names no port; add a line such as port = "/dev/ttyUSB0"')
    if device.elf:
        elf = folder / os.path.expanduser(device.elf)  # noqa: PTH111
        device = device.model_copy(update={"elf": str(elf)})
    port = str(device.port or "")
    try:
        check_endpoint(port or device.endpoint or "")
    except HubError as error:
        raise Invalid(f"{place}: {error}") from None
    if port and not is_endpoint(port):
        path = folder / os.path.expanduser(port)  # noqa: PTH111
        # A name is that of a profile, a source, a COM port, a bridge or a bridge's UART.
        is_name = is_bare(port) or pairing.endpoint_for(port)
        if not is_name or path.is_symlink():
            return device.model_copy(update={"port": str(path)})
    return device


_INNER_TABLES: dict[type[Arguments], dict[str, type[Arguments]]] = {
    DeviceConfig: {"reset": Reset, "power": Power},
    Power: {"off": Action, "on": Action},
}


def _checked(kind: type[T], place: str, table: object) -> T:
    """Inner tables first, so that a misspelt key is compared with those of its own table."""
    if issubclass(kind, Action) and isinstance(table, str | list):
        table = {"lines" if isinstance(table, str) else "command": table}
    if not isinstance(table, dict):
        example = "[devices.dut]" if kind is DeviceConfig else '{ lines = "esp_reset" }'
        example = "{ off = { … }, on = { … } }" if kind is Power else example
        raise Invalid(f"{place}: it should be a table, such as {example}")
    if issubclass(kind, Action) and isinstance(table.get("command"), str):
        raise Invalid(
            f'{place}: no shell runs the command, so write it as a list: ["uhubctl", "-a", "off"]'
        )
    inner = {
        key: _checked(inner_kind, f"{place}.{key}", table[key])
        for key, inner_kind in _INNER_TABLES.get(kind, {}).items()
        if key in table
    }
    return kind.check(place, table | inner)
