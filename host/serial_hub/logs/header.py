"""What the folders of the logs hold besides entries. Everything here blocks."""

import contextlib
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from serial_hub.errors import HubError
from serial_hub.files import storage

if TYPE_CHECKING:  # Slow to import, and `serial-hub log` needs no settings.
    from serial_hub.settings import Settings

FORMAT = 1
HEADER_NAME = "source.json"
_TOTAL_NAME = ".total.json"
_REACHED_NAME = re.compile(r"\.reached-(\d+)-(\d+)")


class Header(msgspec.Struct):
    """What the partitions cannot say once they are evicted or cleared."""

    address: str = ""
    first_seq: int = 1
    """The first `seq` since the log was last cleared. Lower ones do not count as evicted."""
    next_seq: int = 1
    next_offset: int = 0
    bookmark: dict[str, Any] = {}
    retain_bytes: int | None = None
    """0 keeps everything. Release 0.3.0 did not store it."""


def read_header(folder: Path) -> Header:
    try:
        return msgspec.convert(storage.load_json(folder / HEADER_NAME, FORMAT), Header)
    except storage.NewerFormatError:
        raise
    except (HubError, msgspec.ValidationError):
        return Header()  # Most of it can be rebuilt from the partitions.


def write_header(folder: Path, header: Header) -> None:
    storage.save_json(folder / HEADER_NAME, FORMAT, msgspec.to_builtins(header))


def total_bytes(root: Path, settings: "Settings") -> int:
    """The size limit for all logs together.

    A limit that the user sets is stored, so that a later hub without it does not evict down to
    the default.
    """
    path = root / _TOTAL_NAME
    if "log_total_bytes" in settings.model_fields_set:
        with contextlib.suppress(OSError):  # A full disk must not keep a hub from starting.
            storage.save_json(path, FORMAT, {"total_bytes": settings.log_total_bytes})
        return settings.log_total_bytes
    try:
        return max(int(storage.load_json(path, FORMAT)["total_bytes"]), 0)
    except (KeyError, NotADirectoryError):
        return settings.log_total_bytes
    except (OSError, HubError, TypeError, ValueError):
        return 0  # The stored limit is unreadable and may have been large, so set none.


class Reached(NamedTuple):
    """How far a port had got while the disk refused its entries.

    It is stored as the name of an empty file, which a full disk still takes.
    """

    next_seq: int = 0
    next_offset: int = 0


def read_reached(folder: Path) -> Reached:
    return max(_reached_files(folder).values(), default=Reached())


def write_reached(folder: Path, reached: Reached) -> None:
    """While the disk refuses entries, so that no later hub gives their numbers out again."""
    path = folder / f".reached-{reached.next_seq}-{reached.next_offset}"
    with contextlib.suppress(OSError):
        if earlier := _reached_files(folder):
            next(iter(earlier)).replace(path)
        else:
            path.touch(0o600)


def remove_reached(folder: Path) -> None:
    for path in _reached_files(folder):
        path.unlink(missing_ok=True)


def _reached_files(folder: Path) -> dict[Path, Reached]:
    matches = {path: _REACHED_NAME.fullmatch(path.name) for path in folder.glob(".reached-*")}
    return {path: Reached(int(each[1]), int(each[2])) for path, each in matches.items() if each}
