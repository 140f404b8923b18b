"""Find the bench file that describes a port.

A bench file can name programs to run, so it is either the user's devices.toml or one that a
program of the user's has named. No argument of an agent's chooses one, and no profile does.
"""

import asyncio
import weakref
from collections.abc import Mapping

import msgspec

from serial_hub.bridge.endpoint import with_scheme
from serial_hub.errors import HubError
from serial_hub.hub.connection import Client, Connection
from serial_hub.hub.hub import Hub, ToolState
from serial_hub.links.local import discovery
from serial_hub.tools import naming
from serial_hub.tools.bench_file import BenchFile, DeviceConfig, users_bench


class BenchDevice(msgspec.Struct, frozen=True):
    bench: BenchFile
    name: str
    env: Mapping[str, str] | None = None
    """For its commands, if it is a test run's. Those of devices.toml get the hub's."""

    @property
    def config(self) -> DeviceConfig:
        return self.bench.devices[self.name]


class Devices(ToolState):
    """Which device each connection is to."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._known = weakref.WeakKeyDictionary[Connection, BenchDevice]()

    def assign(self, connection: Connection, device: BenchDevice) -> None:
        self._known[connection] = device

    async def of(self, client: Client, connection: Connection) -> BenchDevice | None:
        """Reads devices.toml afresh, so that an edit counts at once."""
        known = self._known.get(connection)
        if known and known.env is not None:
            return known
        if found := await asyncio.to_thread(self.find, client, connection.port.source):
            self.assign(connection, found)
        # An adapter that is off the USB cannot be found by its serial number.
        return found or (known if connection.port.outage else None)

    def find(self, client: Client, source: str) -> BenchDevice | None:
        """In devices.toml. Blocks."""
        bench = users_bench(client.settings)
        for name, config in bench.devices.items():
            if self._source(client, config) == source:
                return BenchDevice(bench, name)
        return None

    def _source(self, client: Client, config: DeviceConfig) -> str | None:
        name = with_scheme(config.endpoint) if config.endpoint else str(config.port or "")
        address = name and naming.address_of(self._hub, client, name)
        if config.sn or config.vid or config.pid:
            try:
                address = discovery.select(config.sn, config.vid, config.pid, address or None)
            except HubError:
                return None
        return naming.source_at(self._hub, address)
