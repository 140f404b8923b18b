"""What the page shows of a port's place on the bench. Asking opens nothing and changes nothing."""

import asyncio

from serial_hub.tools.devices import Devices
from serial_hub.tools.tool import Call, Result, tool
from serial_hub.web.sources import OfSource


@tool(read_only=True)
async def has_power(call: Call, arguments: OfSource) -> Result:
    """Whether devices.toml says how to switch this port's device."""
    device = await asyncio.to_thread(call.hub.kept(Devices).find, call.client, arguments.source)
    return {"has_power": bool(device and "power" in device.config.actions)}
