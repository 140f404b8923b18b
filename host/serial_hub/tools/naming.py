"""What a bare name means where a port is expected: a device, a profile, a source or a bridge."""

import sys
from pathlib import Path

from serial_hub.bridge import pairing
from serial_hub.errors import HubError, NotFound
from serial_hub.hub.connection import Client
from serial_hub.hub.hub import Hub
from serial_hub.hub.profiles import Profiles
from serial_hub.links.local import discovery
from serial_hub.links.registry import is_bare, is_endpoint, link_type
from serial_hub.tools.bench_file import DeviceConfig, users_bench


def device_named(client: Client, name: str) -> DeviceConfig | None:
    return users_bench(client.settings).devices.get(name) if name and is_bare(name) else None


def is_profile(client: Client, name: str) -> bool:
    return is_bare(name) and name in Profiles(client.settings.profiles_dir).all()


def address_of(hub: Hub, client: Client, name: str) -> str:
    """Any other name is a path or an endpoint. Blocks."""
    if is_endpoint(name):
        return name
    if port := hub.ports.get(name):
        return port.address
    if bridge := pairing.endpoint_for(name):
        return str(bridge)
    if is_bare(name):
        if name.startswith("usb-"):  # Its last path may be another adapter's by now.
            found = [port.path for port in discovery.serial_ports() if port.source == name]
            return found[0] if found else discovery.absolute_path(name, client.cwd)
        if name in hub.logs.sources() and (address := hub.logs.address(name)):
            return address
    return discovery.absolute_path(name, client.cwd)


def refuse_typo(client: Client, name: str, address: str) -> None:
    """Else a mistyped name is reported as a missing file in the working folder. Blocks."""
    if sys.platform != "win32" and is_bare(name) and not is_endpoint(address):
        import difflib  # Slow to import.

        known = [*Profiles(client.settings.profiles_dir).all()]
        known += users_bench(client.settings).devices
        known += [each.name for each in pairing.load_all()[0]]
        close = difflib.get_close_matches(name, known, n=1, cutoff=0.75)
        close += [each.path for each in discovery.serial_ports() if each.path == f"/dev/{name}"]
        if close and name not in known and not Path(address).exists():
            raise NotFound(f"there is no port {name!r}; did you mean {close[0]!r}?")
        # A client with no folder, such as the page, cannot have meant a file in it.
        if address == f"/{name}" and not Path(address).exists():
            raise NotFound(f"there is no port {name!r}; give its path, such as /dev/ttyUSB0")


def source_named(hub: Hub, client: Client, name: str) -> str | None:
    """The source whose log a user means, without reaching for the device. Blocks."""
    known = hub.logs.sources()
    if (device := device_named(client, name)) or is_profile(client, name):
        profile = device.for_open() if device else Profiles(client.settings.profiles_dir).get(name)
        name = str(profile.get("port") or profile.get("endpoint") or "")
        if serial_number := profile.get("sn"):
            return next((each for each in known if each.endswith(f"-{serial_number}")), None)
    return source_at(hub, address_of(hub, client, name))


def source_at(hub: Hub, address: str) -> str | None:
    known = hub.logs.sources()
    if port := hub.port_at(address):
        return port.source
    candidates = [discovery.SerialPort(address).source]
    if bridge := pairing.endpoint_for(address):
        candidates = [f"{bridge.name}-uart{bridge.uart}"]
    elif not is_endpoint(address):
        device = discovery.real_path(address)
        candidates[:0] = [port.source for port in discovery.serial_ports() if port.path == device]
    candidates += [source for source in known if hub.logs.address(source) == address]
    if found := next((source for source in candidates if source in known), None):
        return found
    if is_endpoint(address):
        return next((each for each in known if _is_alike(hub.logs.address(each), address)), None)
    return None


def _is_alike(logged: str | None, endpoint: str) -> bool:
    """Whether both spell one endpoint, as sim://gps and sim://nmea do."""
    if not logged or logged.partition("://")[0] != endpoint.partition("://")[0].lower():
        return False
    try:
        parse = link_type(endpoint).parse
        return parse(logged) == parse(endpoint)
    except HubError:
        return False


def profile_elf(hub: Hub, client: Client, name: str, source: str) -> str | None:
    """That of the profile `name`, or else the one on which a source's profiles agree. Blocks."""
    profiles = Profiles(client.settings.profiles_dir).all()
    if not any(profile.get("elf") for profile in profiles.values()):
        return None

    def is_of_source(each: str) -> bool:
        try:
            return source_named(hub, client, each) == source
        except HubError:
            return False

    names = [name] if name in profiles else filter(is_of_source, profiles)
    elfs = {str(profiles[each].get("elf") or "") for each in names}
    return elfs.pop() or None if len(elfs) == 1 else None
