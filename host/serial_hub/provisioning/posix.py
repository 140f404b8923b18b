"""Build the firmware's POSIX port from the packaged sources, and run it as a paired bridge."""

import contextlib
import hashlib
import os
import shlex
import shutil
import ssl
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from serial_hub.bridge import config_record, pairing
from serial_hub.bridge.config_record import BadRecordError, BridgeConfig
from serial_hub.bridge.endpoint import Endpoint, with_scheme
from serial_hub.errors import Conflict, HubError, NotFound, StorageError, Unsupported
from serial_hub.files import storage
from serial_hub.provisioning import ways
from serial_hub.provisioning.wiring import Changes

_SOURCE_FOLDERS = ("core", "net", "port/posix")
_LIBRARIES = ("-pthread", "-lmbedtls", "-lmbedx509", "-lmbedcrypto")
_INSTALL_ADVICE = (
    "install a C compiler and Mbed TLS ('sudo apt install gcc libmbedtls-dev' on Debian or "
    "Ubuntu, 'brew install mbedtls' on macOS)"
)


class CannotBuildError(Unsupported):
    pass


@dataclass(frozen=True)
class RunningBridge:
    process: subprocess.Popen[str]
    endpoint: Endpoint
    """Where this computer reaches it."""
    listening: Endpoint | None
    """None if it dials."""


@dataclass(frozen=True)
class Dial:
    changes: Changes = field(repr=False)
    """Changes to the record, in which the program finds its server and its login."""
    hub_listens: Endpoint | None = None


def build(tell: Callable[[str], None] = lambda note: None) -> Path:
    """Compile once for each version of the sources."""
    if sys.platform == "win32":
        raise CannotBuildError("the bridge program runs on Linux and macOS; on Windows, use WSL")
    root = storage.packaged("firmware") / "esp32s3"
    files = sorted(path for name in _SOURCE_FOLDERS for path in (root / name).glob("*.[ch]"))
    compiler = shlex.split(os.environ.get("CC") or "cc")
    flags = shlex.split(f"{os.environ.get('CFLAGS', '')} {os.environ.get('LDFLAGS', '')}")
    digest = hashlib.sha256(b"".join(map(Path.read_bytes, files)) + repr(flags).encode())
    program = storage.state_dir() / "build" / f"serial-hub-bridge-{digest.hexdigest()[:16]}"
    if program.exists():
        return program
    if not shutil.which(compiler[0]):
        raise CannotBuildError(
            f"cannot build the bridge: there is no C compiler '{compiler[0]}'; {_INSTALL_ADVICE}"
        )
    if sys.platform == "darwin":
        flags += ["-I/opt/homebrew/include", "-L/opt/homebrew/lib"]
    draft = storage.make_private_dir(program.parent) / f".{program.name}.{os.getpid()}"
    sources = [str(path) for path in files if path.suffix == ".c"]
    command = [*compiler, "-std=c11", "-O2", "-pthread", f"-I{root}", *sources, *flags, *_LIBRARIES]
    tell("compiling the bridge, once for this version; that can take a minute")
    built = subprocess.run(
        [*command, "-o", draft], capture_output=True, text=True, errors="replace", check=False
    )
    if built.returncode:
        errors = [line for line in built.stderr.splitlines() if "error" in line]
        cause = errors[0] if errors else f"{compiler[0]} exited with status {built.returncode}"
        raise CannotBuildError(f"cannot build the bridge: {cause}; {_INSTALL_ADVICE}")
    return draft.replace(program)


@contextlib.contextmanager
def serve(
    program: Path,
    name: str,
    uarts: Sequence[str],
    way: str | Dial,
    options: Sequence[str] = (),
    *,
    updates: bool = False,
) -> Iterator[RunningBridge]:
    """Run the bridge `name`, paired with this computer. It ends with this process at the latest.

    `way` is where to listen, or what to dial.
    """
    name = pairing.checked_name(name)
    folder = storage.make_private_dir(storage.state_dir() / "bridges" / name)
    busy = f"bridge {name} is already running; stop it, or choose another name"
    with storage.lock(folder / "lock", busy):
        record = folder / "config.bin"
        identity = _identity(name, record)
        command = [str(program), "--config", str(record), "--exit-with-stdin"]
        met_at = None
        if isinstance(way, Dial):
            identity, met_at = _store_dial(identity, record, way)
            command += _trust_options(identity)
        else:
            command += ["--listen", _listen_option(way)]
        command += ["--journal", str(folder / "journal")]
        command += ["--slots", str(folder / "slots")] if updates else []
        command += [word for uart in uarts for word in ("--uart", uart)]
        with subprocess.Popen(
            [*command, *options], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                where = _await_ready(name, process)
                endpoint, bound, public = met_at, None, None
                if endpoint is None:
                    bound = Endpoint.parse(with_scheme(where))
                    endpoint = bound.from_here
                    public = str(replace(bound, host=name)) if endpoint != bound else None
                pairing.save(pairing.Pairing.of(identity, str(endpoint), public_endpoint=public))
                yield RunningBridge(process, endpoint, bound)
            finally:
                process.terminate()


def _identity(name: str, record: Path) -> BridgeConfig:
    is_new = not record.exists()
    try:
        identity = (
            pairing.new_identity(name) if is_new else config_record.decode(record.read_bytes())
        )
    except BadRecordError as error:
        raise StorageError(f"{record}: {error}; remove it to make a new identity") from None
    paired = pairing.load(name)
    if paired and paired.fingerprint != pairing.fingerprint(identity.certificate):
        raise Conflict(
            f"another bridge is already paired as {name}; "
            f"choose another name, or run 'serial-hub bridge forget {name}'"
        )
    if is_new:
        storage.replace_file(record, config_record.encode(identity))
    return identity


def _listen_option(listen: str) -> str:
    if "://" not in listen and not ways.is_bare_carrier(listen):
        return listen
    place = ways.parse_listen(listen)
    if place.host not in listen.lower():  # The network gets in only if an address is given.
        place = place.from_here
    return place.server.removeprefix("tcp://")


def _store_dial(before: BridgeConfig, record: Path, dial: Dial) -> tuple[BridgeConfig, Endpoint]:
    config = ways.changed(before, dial.changes)
    known = pairing.load(config.name) if config.dial == before.dial else None
    met_at = ways.meeting_place(config, dial.hub_listens, known.way if known else None)
    assert met_at
    if config != before:
        storage.replace_file(record, config_record.encode(config))
    ways.share_trust(config)
    return config, met_at


def _trust_options(config: BridgeConfig) -> list[str]:
    if config.dial_ca or config.carrier not in ways.TLS_SCHEMES:
        return []
    if not (bundle := ssl.get_default_verify_paths().cafile):
        raise NotFound("this system has no file of authorities; give the server's with --ca FILE")
    return ["--ca-file", bundle]


def _await_ready(name: str, process: subprocess.Popen[str]) -> str:
    assert process.stdout
    word, _, where = process.stdout.readline().strip().partition(" ")
    if word not in ("listening", "dialling"):
        raise HubError(f"bridge {name} did not start, for the reason printed above")
    return where
