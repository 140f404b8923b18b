"""The ports that a client with a limited key reaches. It starts with none."""

from collections.abc import Mapping

import msgspec

from serial_hub.access.grant import Grant
from serial_hub.bridge.endpoint import Endpoint, is_bridge
from serial_hub.errors import Denied


class Access(msgspec.Struct):
    grant: Grant
    sources: frozenset[str] = frozenset()
    """The sources whose logs and status it may read."""
    addresses: Mapping[str, str | None] = {}
    """What it may open, each with the source that must be there, where that is known. An address
    counts only as it is spelt here, so the hub follows no path and dials no host of the caller's.
    """

    def require_port(self, address: str) -> None:
        if spelling(address) not in self.addresses:
            raise self.refusal(address)

    def leads_to_own(self, address: str, found: str) -> bool:
        """Another device may have taken the address since the ports were looked up."""
        return found in self.sources or self.source_at(address) is None

    def source_at(self, address: str) -> str | None:
        return self.addresses.get(spelling(address))

    def refusal(self, name: str) -> Denied:
        """The same for a port that is someone else's, and for one that does not exist."""
        return Denied(
            f"{name[:200]} is not among the ports of {self.grant.name}'s key "
            f"({', '.join(self.grant.ports):.400}), or is not plugged in; list the ports, or ask "
            "the lab's owner"
        )


def spelling(address: str) -> str:
    return str(Endpoint.parse(address)) if is_bridge(address) else address
