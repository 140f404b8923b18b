"""Work out which port the arguments of `open` mean, and with which settings."""

import asyncio
from typing import Any

from serial_hub.bridge.endpoint import with_scheme
from serial_hub.errors import HubError, Invalid
from serial_hub.hub.connection import Client
from serial_hub.hub.hub import Hub, OpenRequest
from serial_hub.hub.profiles import Profile, Profiles
from serial_hub.links.base import LineSettings
from serial_hub.links.local import discovery
from serial_hub.links.registry import is_endpoint
from serial_hub.operations.ports import (
    PROFILE_CONSOLE,
    PROFILE_LOGIN,
    PROFILE_NOTES,
    LineFields,
    Open,
)
from serial_hub.tools import naming
from serial_hub.tools.tool import Arguments

_USB_IDENTITY = {"sn", "vid", "pid"}
_LOCATORS = {"port", "endpoint", "transport", *_USB_IDENTITY}


class OpenArguments(Open, Arguments):
    pass


async def open_request(
    hub: Hub, client: Client, arguments: OpenArguments
) -> tuple[OpenRequest, Profile]:
    """What the arguments of `open` ask of the hub, and the profile that they name."""
    try:
        return await asyncio.to_thread(_request, hub, client, arguments)
    except (HubError, OSError):
        if client.access:  # The usual errors name other ports and profiles.
            name = arguments.port or arguments.profile or arguments.endpoint or "that port"
            raise client.access.refusal(str(name)) from None
        raise


def _request(hub: Hub, client: Client, arguments: OpenArguments) -> tuple[OpenRequest, Profile]:
    chosen, profile = with_profile(client, arguments)
    request = OpenRequest(
        _address(hub, client, chosen),
        line_settings(chosen),
        chosen.model_dump(include={"dtr", "rts"}, exclude_none=True),
        chosen.charset,
        chosen.rx_buffer_size,
        chosen.newline or "none",
        chosen.label,
    )
    return request, profile


def with_profile(client: Client, arguments: OpenArguments) -> tuple[OpenArguments, Profile]:
    """Fill in what the device or the profile that they name has. Blocks."""
    named = "" if arguments.profile else str(arguments.port or "")
    if device := naming.device_named(client, named):
        arguments = arguments.model_copy(update={"port": None})
    elif named and naming.is_profile(client, named):
        arguments = arguments.model_copy(update={"profile": arguments.port, "port": None})
    name = arguments.profile
    profile = Profiles(client.settings.profiles_dir).get(name) if name else {}
    profile = device.for_open() if device else profile
    if client.access or any(getattr(arguments, name) for name in _LOCATORS):
        # The password is for the profile's own device, and must not be led to another. Nor may a
        # limited key have it, by flashing a program that asks for it.
        profile = {key: value for key, value in profile.items() if key not in PROFILE_LOGIN}
    of_open = OpenArguments.model_fields.keys() - {"profile"}  # An export has more.
    given = arguments.model_dump(include=of_open, exclude_none=True)
    located_by = given.keys() & _LOCATORS - {"transport"}
    # A place in the arguments replaces the profile's, though USB identities add up.
    replaced = _LOCATORS - _USB_IDENTITY if located_by <= _USB_IDENTITY else _LOCATORS
    dropped = PROFILE_NOTES | PROFILE_CONSOLE | (replaced if located_by else set())
    kept = {name: value for name, value in profile.items() if name not in dropped}
    return OpenArguments.check(f"profile {arguments.profile!r}", kept | given), profile


def named_address(hub: Hub, client: Client, chosen: OpenArguments) -> str | None:
    """The path or the endpoint, if they give one. Blocks."""
    if chosen.endpoint:
        return with_scheme(chosen.endpoint)
    address = naming.address_of(hub, client, str(chosen.port)) if chosen.port else None
    if chosen.transport == "remote" and not is_endpoint(address or ""):
        raise Invalid("open: transport remote needs an endpoint, such as tcp://esp32s3-01:7000")
    return address


def _address(hub: Hub, client: Client, chosen: OpenArguments) -> str:
    address = named_address(hub, client, chosen)
    if chosen.sn or chosen.vid or chosen.pid:
        return discovery.select(chosen.sn or None, chosen.vid, chosen.pid, address)
    if not address:
        raise Invalid("open needs a port, profile, sn/vid/pid or endpoint; call list_ports")
    naming.refuse_typo(client, str(chosen.port or ""), address)
    return address


def line_settings(given: LineFields) -> dict[str, Any]:
    return {name: value for name in vars(LineSettings()) if (value := getattr(given, name))}
