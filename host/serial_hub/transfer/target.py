"""The types and limits that copies to every kind of device share."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from serial_hub.errors import HubError, Invalid

MAX_FILE_BYTES = 64 * 1024 * 1024
READ_BACK = "read back"

Progress = Callable[[int, int], None]
"""Takes how many bytes are done, and of how many."""


@dataclass(frozen=True)
class File:
    name: str
    data: bytes
    modified: int
    is_executable: bool = False

    @classmethod
    def read(cls, path: Path) -> "File":
        status = path.stat()
        if not path.is_file():
            raise Invalid(f"{path} is not a regular file; name one that is")
        require_within_limit(str(path), status.st_size)
        return cls(path.name, path.read_bytes(), int(status.st_mtime), bool(status.st_mode & 0o100))


@dataclass(frozen=True)
class Copy:
    """A finished copy, which has been verified."""

    remote: str
    data: bytes
    method: str
    checksum: str
    """The algorithm and the value, or READ_BACK."""


def require_within_limit(name: str, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise Invalid(
            f"{name} is {size} bytes, and the limit is {MAX_FILE_BYTES}; send it in parts"
        )


def mismatch(remote: str) -> HubError:
    return HubError(
        f"the copy does not match {remote}; check that nothing changes it meanwhile, and that "
        "the line loses no bytes"
    )
