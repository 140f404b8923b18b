"""Make a bridge's identity, and keep what this computer needs in order to recognise it."""

import contextlib
import dataclasses
import datetime
import hashlib
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from serial_hub.bridge.endpoint import NAME, TOKEN_BYTES, Endpoint, is_bridge
from serial_hub.errors import HubError, Invalid, NotFound, StorageError, nearest
from serial_hub.files import names, storage

if TYPE_CHECKING:
    from serial_hub.bridge.config_record import BridgeConfig

FORMAT = 2
"""Format 1 is the same, with only tcp:// as an endpoint."""

_FIELD_PATTERNS = {
    "name": NAME,
    "fingerprint": r"[0-9a-f]{64}",
    "token": rf"[0-9a-f]{{{2 * TOKEN_BYTES}}}",
    "endpoint": r"[!-~]*",
    "public_endpoint": r"[!-~]*",
    "board": r"[\w.-]*",
}
# RFC 5280, 4.1.2.5: the date of a certificate that never expires.
_NO_EXPIRY = datetime.datetime(9999, 12, 31, 23, 59, 59, tzinfo=datetime.UTC)


@dataclass(frozen=True)
class Pairing:
    name: str
    fingerprint: str
    token: bytes = field(repr=False)
    endpoint: str | None = None
    """The way to it: its broker, proxy or listener, or where it was last seen. Until it is seen,
    its name and port.
    """
    public_endpoint: str | None = None
    """For a bridge on this computer, how others reach it."""
    board: str | None = None
    """The PlatformIO environment that it was flashed with."""

    @classmethod
    def of(cls, config: "BridgeConfig", endpoint: str | None = None, **more: str | None) -> Self:
        return cls(config.name, fingerprint(config.certificate), config.token, endpoint, **more)

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Self:
        """Raise ValueError, with the name of the field that is missing or wrong."""
        for name, pattern in _FIELD_PATTERNS.items():
            value = "" if fields.get(name) is None else fields[name]
            if not isinstance(value, str) or not re.fullmatch(pattern, value):
                raise ValueError(name)
        values: dict[str, Any] = {name: fields.get(name) or None for name in _FIELD_PATTERNS}
        for name in ("endpoint", "public_endpoint"):
            try:
                place = values[name] and Endpoint.parse(values[name])
            except HubError:
                raise ValueError(name) from None
            if place and place.is_meeting_place and place.name != values["name"]:
                raise ValueError(name)
            values[name] = place and str(place)
        values["token"] = bytes.fromhex(values["token"])
        return cls(**values)

    def fields(self) -> dict[str, str]:
        return {name: value for name, value in vars(self).items() if value} | {
            "token": self.token.hex()
        }

    @property
    def format(self) -> int:
        """The oldest file format that can hold it, so that older releases read a TCP pairing."""
        return 1 if self.way.scheme == "tcp" else FORMAT

    @property
    def way(self) -> Endpoint:
        return Endpoint.parse(self.endpoint) if self.endpoint else Endpoint(self.name)

    @property
    def last_address(self) -> Endpoint | None:
        way = self.way
        return None if way.is_direct and way.name == self.name else way

    def is_at(self, place: Endpoint) -> bool:
        return place.name == self.name or dataclasses.replace(place, uart=0) == self.last_address

    @property
    def by_name(self) -> Endpoint:
        """The endpoint that follows the bridge wherever it goes."""
        way = self.way
        return way if way.is_meeting_place else Endpoint(self.name, way.port, scheme=way.scheme)


@dataclass(frozen=True)
class UnfinishedFlash:
    """A record on its way to a chip. Until the flash succeeds, the chip may or may not have it.

    So its identity is accepted beside the stored pairing, and the next flash starts from it if
    the chip was left with none.
    """

    pairing: Pairing
    mac: str
    record: bytes = field(repr=False)

    @property
    def path(self) -> Path:
        return _folder() / "unfinished" / f"{self.pairing.fingerprint[:16]}.json"

    def save(self) -> None:
        fields = self.pairing.fields() | {"mac": self.mac, "record": self.record.hex()}
        storage.save_json(self.path, self.pairing.format, fields)


def checked_name(name: str) -> str:
    if not re.fullmatch(NAME, name.lower()):
        shown = re.sub("//.*@", "//", name)  # A mistaken URL may hold a password.
        raise Invalid(
            f"{shown!r} cannot name a bridge; use up to 63 letters, digits and inner - or _"
        )
    return name.lower()


def fingerprint(certificate: bytes) -> str:
    return hashlib.sha256(certificate).hexdigest()


def new_identity(name: str) -> "BridgeConfig":
    # Slow to import, and the hub only reads pairings.
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization
    from cryptography.hazmat.primitives.asymmetric import ec

    from serial_hub.bridge.config_record import BridgeConfig

    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    certificate = x509.CertificateBuilder(
        issuer_name=subject,
        subject_name=subject,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=datetime.datetime.now(datetime.UTC).replace(tzinfo=None),
        not_valid_after=_NO_EXPIRY.replace(tzinfo=None),
    ).sign(key, hashes.SHA256())
    der = serialization.Encoding.DER
    return BridgeConfig(
        name,
        secrets.token_bytes(TOKEN_BYTES),
        certificate.public_bytes(der),
        key.private_bytes(der, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()),
    )


def save(pairing: Pairing) -> None:
    storage.save_json(_path(pairing.name), pairing.format, pairing.fields())


def load(name: str) -> Pairing | None:
    path = _path(name)
    if not (fields := storage.load_json(path, FORMAT)):
        return None
    try:
        return Pairing.from_fields(fields | {"name": name})
    except ValueError as wrong:
        raise StorageError(
            f"the pairing {path} has no valid {wrong}; remove it and pair again"
        ) from None


def load_all() -> tuple[list[Pairing], list[str]]:
    """The pairings, and what is wrong with those that cannot be read."""
    pairings, problems = [], []
    for path in sorted(_folder().glob("*.json")):
        try:
            if pairing := load(path.stem):
                pairings.append(pairing)
        except HubError as error:
            problems.append(str(error))
    return pairings, problems


def unfinished_flashes() -> list[UnfinishedFlash]:
    """Oldest first."""
    found = []
    for path in (_folder() / "unfinished").glob("*.json"):
        with contextlib.suppress(HubError, KeyError, ValueError, FileNotFoundError):
            fields = storage.load_json(path, FORMAT)
            record = bytes.fromhex(fields["record"])
            flash = UnfinishedFlash(Pairing.from_fields(fields), fields["mac"], record)
            found.append((path.stat().st_mtime_ns, flash))
    return [flash for _, flash in sorted(found, key=lambda each: each[0])]


def load_accepted() -> tuple[list[Pairing], list[str]]:
    """As `load_all`, followed by the identities that unfinished flashes may have left on chips."""
    pairings, problems = load_all()
    return pairings + [flash.pairing for flash in unfinished_flashes()], problems


def accepted_as(name: str | None) -> list[Pairing]:
    """Those of `load_accepted` that have this name, without reading a whole fleet's files."""
    if not (name and re.fullmatch(NAME, name)):
        return []
    found = [flash.pairing for flash in unfinished_flashes() if flash.pairing.name == name]
    with contextlib.suppress(HubError):
        found[:0] = filter(None, [load(name)])
    return found


def require(name: str) -> Pairing:
    name = checked_name(name)
    if found := load(name) or next(iter(accepted_as(name)), None):
        return found
    others = {each.name for each in load_accepted()[0]}
    advice = nearest(name, others) if others else "see 'serial-hub bridge --help'"
    raise NotFound(f"no bridge is paired as {name}; {advice}")


def endpoint_for(port: str) -> Endpoint | None:
    """The bridge's UART that a user means: an endpoint, or a paired NAME, NAME/1 or NAME-uart1."""
    if is_bridge(port):
        return Endpoint.parse(port)
    meanings = [(port.lower(), 0)]
    if numbered := re.fullmatch(r"(.+?)(?:/|[/-]uart)(\d{1,3})", port.lower()):
        meanings.append((numbered[1], int(numbered[2])))
    for name, uart in meanings:
        if known := accepted_as(name):
            return dataclasses.replace(known[0].by_name, uart=uart)
    return None


def remember(seen: Pairing, address: Endpoint) -> None:
    """Note where a bridge is.

    Loopback is left alone: it is a tunnel, or a bridge served here. Only a user chooses a
    broker, proxy or listener, or leaves one.
    """
    stored = load(seen.name)
    if stored is None or stored.fingerprint != seen.fingerprint or stored.last_address == address:
        return
    if all(place.is_direct and not place.is_loopback for place in (address, stored.way)):
        save(dataclasses.replace(stored, endpoint=str(address)))


def adopt(pairing: Pairing) -> None:
    """Make this the one pairing of its name and of its bridge, which may have been renamed."""
    save(pairing)
    for other in load_all()[0]:
        if other.fingerprint == pairing.fingerprint and other.name != pairing.name:
            _path(other.name).unlink()


def forget(name: str) -> None:
    name = checked_name(name)
    paths = [flash.path for flash in unfinished_flashes() if flash.pairing.name == name]
    if not paths and not _path(name).exists():
        require(name)
    for path in (_path(name), *paths):
        path.unlink(missing_ok=True)


def hub_id() -> bytes:
    """The same across restarts, so that a bridge lets this hub replace its own stale link."""
    path = storage.state_dir() / "hub.id"
    if not path.exists():
        storage.replace_file(path, secrets.token_bytes(16))
    return hashlib.sha256(path.read_bytes()).digest()[:16]


def _folder() -> Path:
    return storage.state_dir() / "pairings"


def _path(name: str) -> Path:
    if names.is_device(f"{name}.json"):
        raise Invalid(f"Windows keeps the name {name} for a device; give the bridge another name")
    return _folder() / f"{name}.json"
