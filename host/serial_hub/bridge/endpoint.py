"""Addresses as users write them: HOST:PORT, and a bridge's endpoint on each carrier."""

import ipaddress
import re
from dataclasses import dataclass, replace
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from serial_hub.errors import Invalid

DEFAULT_PORT = 7000
HUB_LISTENS = "ws+listen"
"""The scheme of a bridge that dials this computer. The host and port are where the hub listens."""
NAME = r"[a-z0-9](?:[a-z0-9_-]{0,61}[a-z0-9])?"
"""A DNS label, so that a bridge's name also serves as an mDNS name, a topic and a file name."""
TOKEN_BYTES = 32
"""The size of the secret by which a bridge admits a hub."""

_UART = r"(?:/(?:uart)?(?P<uart>\d{1,3})/?)?"


class _Form(NamedTuple):
    port: int
    path: str
    usage: str
    example: str


_PLAIN = rf"(?P<path>)(?:{_UART}|/)"
_NAMED = rf"(?P<path>/{NAME})(?:{_UART}|/)"
_ANY_PATH = rf"(?P<path>[!-~]*?){_UART}"
_FORMS = {
    "tcp": _Form(DEFAULT_PORT, _PLAIN, "host[:port]", "esp32s3-01:7000/1"),
    "kcp": _Form(DEFAULT_PORT, _PLAIN, "host[:port]", "esp32s3-01:7000/1"),
    "ws": _Form(DEFAULT_PORT, _ANY_PATH, "host[:port][/path]", "esp32s3-01:7000/1"),
    "wss": _Form(443, _ANY_PATH, "host[:port][/path]", "proxy.example/bench"),
    "mqtt": _Form(1883, _NAMED, "broker[:port]/NAME", "broker.example/esp32s3-01"),
    "mqtts": _Form(8883, _NAMED, "broker[:port]/NAME", "broker.example/esp32s3-01"),
    HUB_LISTENS: _Form(DEFAULT_PORT, _NAMED, "host[:port]/NAME", "0.0.0.0:7000/esp32s3-01"),
}
_ALIASES = {"udp": "kcp"}
SCHEMES = (*_FORMS, *_ALIASES)


@dataclass(frozen=True)
class Endpoint:
    host: str
    port: int = DEFAULT_PORT
    uart: int = 0
    scheme: str = "tcp"
    path: str = ""
    """A WebSocket's path, or /NAME where many bridges meet the hub in one place."""

    @classmethod
    def parse(cls, address: str) -> Self:
        scheme = scheme_of(address)
        form = _FORMS.get(scheme, _FORMS["tcp"])
        server = cls._split(address, form.port)
        if not (server and (parts := re.fullmatch(form.path, server.path, re.IGNORECASE))):
            scheme = scheme if scheme in _FORMS else "tcp"
            raise Invalid(
                f"{address!r} is not a bridge's endpoint; write {scheme}://{form.usage}[/uart], "
                f"such as {scheme}://{form.example}"
            )
        path = parts["path"].lower() if server.is_meeting_place else parts["path"]
        return replace(server, uart=int(parts["uart"] or 0), path="" if path == "/" else path)

    @classmethod
    def parse_server(cls, url: str, *, ws_port: int = DEFAULT_PORT) -> Self:
        """A URL that names no UART, so all of its path is kept."""
        scheme = scheme_of(url)
        port = ws_port if scheme == "ws" else _FORMS.get(scheme, _FORMS["tcp"]).port
        if not (server := cls._split(url, port)):
            raise Invalid(
                f"{url!r} is not a server's URL; write SCHEME://host[:port], "
                "such as mqtts://broker.example or ws://lab.example:7000"
            )
        return replace(server, path="") if server.path == "/" else server

    @classmethod
    def _split(cls, address: str, default_port: int) -> Self | None:
        if "@" in address:  # The message must not repeat it.
            raise Invalid(
                "an endpoint holds no user or password, since it is shown and logged; "
                "store them with 'serial-hub bridge login', or a bridge's own with --user"
            )
        try:
            url = urlsplit(address)
            if url.hostname and scheme_of(address) in _FORMS and not (url.query or url.fragment):
                url.hostname.encode("idna")
                port = default_port if url.port is None else url.port
                return cls(url.hostname, port, 0, scheme_of(address), url.path)
        except ValueError:
            pass
        return None

    @property
    def is_broker(self) -> bool:
        return self.scheme in ("mqtt", "mqtts")

    @property
    def is_meeting_place(self) -> bool:
        """The bridge dials it too, and is known there by its name."""
        return self.is_broker or self.scheme == HUB_LISTENS

    @property
    def is_direct(self) -> bool:
        """The host is the bridge itself, and no broker, proxy or hub."""
        return self.scheme in ("tcp", "kcp", "ws") and not self.path

    @property
    def name(self) -> str | None:
        """The bridge that it may name: `bench` for bench, bench.local and mqtt://broker/bench."""
        if self.is_meeting_place:
            return self.path[1:]
        if self.is_loopback or _ip_address(self.host):
            return None
        return self.host.removesuffix(".").removesuffix(".local")

    @property
    def is_loopback(self) -> bool:
        address = _ip_address(self.host)
        return address.is_loopback if address else self.host == "localhost"

    @property
    def from_here(self) -> Self:
        """Where this computer reaches what listens at this address."""
        return replace(self, host={"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host))

    @property
    def server(self) -> str:
        return f"{self.scheme}://{host_and_port(self.host, self.port)}"

    def for_bridge(self, name: str) -> Self:
        """A server's URL as the way to that bridge."""
        if self.is_meeting_place:
            return replace(self, path=f"/{name}")
        return self if self.scheme in ("ws", "wss") else replace(self.parse(str(self)), uart=0)

    def __str__(self) -> str:
        may_be_path = self.scheme in ("ws", "wss")
        looks_like_uart = may_be_path and re.search(r"(?i)/(uart)?\d{1,3}/?$", self.path)
        return f"{self.server}{self.path}{f'/{self.uart}' if self.uart or looks_like_uart else ''}"


def scheme_of(address: str) -> str:
    scheme = address.partition("://")[0].lower() if "://" in address else ""
    return _ALIASES.get(scheme, scheme)


def is_bridge(address: str) -> bool:
    return scheme_of(address) in _FORMS


def with_scheme(address: str) -> str:
    """Where only a bridge can be meant, tcp:// may be left out."""
    return address if "://" in address else f"tcp://{address}"


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
