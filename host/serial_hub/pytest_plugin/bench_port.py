"""The connection to one device of the bench, which lasts for the whole run.

A port that closed between tests would miss output, and opening it again resets some boards.
"""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from serial_hub.client import Hub, Port
from serial_hub.errors import Busy, Conflict, HubError, NotFound, nearest
from serial_hub.ipc import hosts
from serial_hub.links.base import Levels, LineSettings
from serial_hub.operations.ports import PROFILE_CONSOLE, PROFILE_NOTES
from serial_hub.tools.bench_file import DeviceConfig

_POLL_S = 0.05
_MAX_SETTLE_S = 2.0
_OTHERS_POWER_CYCLE_S = 120.0
_LINE, _LEVELS = vars(LineSettings()), vars(Levels())
_SETTINGS = {*_LINE, *_LEVELS}
_PLACE = {"port", "endpoint", "sn", "vid", "pid"}


class DeviceMissingError(NotFound):
    """The bench file names it, but it cannot be reached."""


def comes_true(condition: Callable[[], object], limit_s: float) -> bool:
    give_up_at = time.monotonic() + limit_s
    while not condition():
        if time.monotonic() >= give_up_at:
            return False
        time.sleep(_POLL_S)
    return True


class BenchPort:
    connection: Port
    source: str

    def __init__(self, name: str, device: DeviceConfig, hub: Hub, file: Path) -> None:
        self.name = name
        self.device = device
        self._hub = hub
        self._file = file
        self._given = device.for_open()
        self._arguments = self._with_profile(self._given)
        self._is_connected = False
        self._absence: str | None = None

    def connect(self) -> None:
        """Connect, or reconnect if a test closed the connection or the hub was stopped."""
        if self._is_connected:
            with contextlib.suppress(HubError):
                self.connection.get_status()
                return
        elif self._absence:  # Looking for a bridge takes seconds, so not for every test.
            raise self._missing()
        comes_true(self._open_or_give_up, _OTHERS_POWER_CYCLE_S)
        if self._absence:
            raise self._missing()

    def identify(self) -> None:
        """Connect, or learn the source of a port that stays closed for whoever has reserved it."""
        try:
            self.connect()
            self.source = self.connection.source
        except Busy as refusal:
            if not refusal.reserved:
                raise
            self.source = refusal.reserved

    def leave_bridge(self) -> None:
        """Free it for other hubs. A bridge captures meanwhile, and closing moves no line."""
        if self._is_connected and self.connection.opened.bridge is not None:
            self.connection.close()

    def outage(self) -> str | None:
        """Give the port its time to come back, and say why if it does not."""
        try:
            comes_true(lambda: not self.connection.get_status().cause, self.device.return_ms / 1000)
            return self.connection.get_status().cause
        except HubError:
            return "its connection was closed, or the hub stopped"

    def prepare(self) -> None:
        """Once leased, restore the settings, as the last holder may have died before it could."""
        self._absence = self.connection.get_status().cause if self._absence else self.outage()
        if self._absence:
            raise self._missing()
        self.restore()
        comes_true(lambda: not self.skip_unread(self.device.settle_ms), _MAX_SETTLE_S)

    def restore(self) -> None:
        self.restore_line_settings()
        now, levels = self.connection.get_status(), self._chosen(_LEVELS)
        if now.dtr is not None and levels != {"dtr": now.dtr, "rts": now.rts}:
            self.connection.set_dtr_rts(**levels)

    def restore_line_settings(self) -> None:
        self.connection.reconfigure(**self._chosen(_LINE))

    def use_bench(self) -> None:
        """Before an action: the hub runs it, and a command needs this process's environment."""
        # With a remote hub the command runs here all the same, so its secrets need not travel.
        env = {} if hosts.choose(self.device.hub) else dict(os.environ)
        self.connection.call("use_bench", path=self._file, device=self.name, env=env)

    def skip_unread(self, listen_ms: int = 1) -> int:
        """Move the cursor to the UART's present. Returns how many bytes came while it listened."""
        heard = self.connection.call(
            "receive", start="flush", budget_ms=listen_ms, idle_timeout_ms=0
        )
        return int(heard["end_offset"] - heard["start_offset"])

    def _chosen(self, defaults: dict[str, Any]) -> dict[str, Any]:
        return {name: self._arguments.get(name, default) for name, default in defaults.items()}

    def _open_or_give_up(self) -> bool:
        was_cycling = self._is_someone_cycling_power()
        try:
            self.connection = self._open()
        except Busy:
            raise
        except HubError as error:
            self._absence = str(error)
            return not (was_cycling or self._is_someone_cycling_power())
        self._is_connected, self._absence = True, None
        return True

    def _open(self) -> Port:
        arguments = _without(self._arguments, PROFILE_CONSOLE)
        # The hub takes a shell and a login only from a profile that it reads itself.
        has_console = arguments != self._arguments
        try:
            return self._hub.open(**(self._given if has_console else arguments))
        except Conflict:
            # Someone has it open with other settings; ours follow when we have the lease.
            port = self._hub.open(**_without(arguments, _SETTINGS))
        if not has_console:
            return port
        with port:
            present = {name: getattr(port.opened, name) for name in arguments.keys() & _SETTINGS}
        return self._hub.open(**self._given | present)

    def _is_someone_cycling_power(self) -> bool:
        return any(each.cause and each.lease for each in self._hub.get_status().connections)

    def _with_profile(self, given: dict[str, Any]) -> dict[str, Any]:
        """Replace a profile's name with its settings, so that those can be restored too."""
        saved = {each["name"]: each for each in self._hub.profile_list().profiles}
        if "profile" not in given and given.get("port") in saved:
            given["profile"] = given.pop("port")
        if (name := given.get("profile")) is None:
            return given
        if name not in saved:
            raise NotFound(f"{self.name}: there is no profile {name!r}; {nearest(name, saved)}")
        replaced = {*_PLACE, "transport"} if given.keys() & _PLACE else set()
        kept = _without(saved[name], {"name", *PROFILE_NOTES, *replaced})
        return kept | _without(given, {"profile"})

    def _missing(self) -> DeviceMissingError:
        return DeviceMissingError(f"{self.name} is missing: {self._absence}")


def _without(arguments: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in arguments.items() if name not in names}
