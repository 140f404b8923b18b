"""The errors that users are meant to see. Programs decide by `code`, never by the message."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterable, Iterator, Mapping


class HubError(Exception):
    """A failure whose message gives the subject, the cause and the next step."""

    code = "failed"

    def __init__(self, *message: object, reserved: str | None = None) -> None:
        super().__init__(*message)
        self.reserved = reserved
        """The source of the port, if the cause is that another user has reserved it."""

    def as_json(self) -> dict[str, str]:
        """As every front end reports it. The bytes of a path that is not UTF-8 become `?`."""
        fields = {"error": str(self).encode(errors="replace").decode(), "code": self.code}
        return fields | {"reserved": self.reserved} if self.reserved else fields

    @staticmethod
    def from_json(fields: Mapping[str, str]) -> "HubError":
        kind = _KINDS.get(fields.get("code", ""), HubError)
        return kind(fields["error"], reserved=fields.get("reserved"))

    def reworded(self, message: str) -> "HubError":
        """The same kind of error, for a caller that knows more of the subject."""
        return _KINDS.get(self.code, HubError)(message, reserved=self.reserved)


class Invalid(HubError):
    """An argument, a setting or a file is wrong, so the same call would fail again."""

    code = "invalid"


class NotFound(HubError):
    """No such port, connection, log, profile or file."""

    code = "not_found"


class Busy(HubError):
    """Someone else has it, or a limit is reached. Nothing was done, and a later call may work."""

    code = "busy"


class Conflict(HubError):
    """It clashes with what is there: a port open with other settings, or a name that is taken."""

    code = "conflict"


class Denied(HubError):
    """The caller is not allowed to."""

    code = "denied"


class Unsupported(HubError):
    """This port, driver or system cannot do that."""

    code = "unsupported"


class Disconnected(HubError):
    """The device, its bridge or the hub is out of reach, or was during the call."""

    code = "disconnected"


class TimedOut(HubError):
    """The time ran out. The message says how far the call got."""

    code = "timeout"


class StorageError(HubError):
    """A file cannot be read or written: the disk is full, or the file is damaged or too new."""

    code = "storage"


_KINDS = {kind.code: kind for kind in HubError.__subclasses__()}
_KINDS_BY_ERRNO: dict[int | None, type[HubError]] = {
    errno.ENOENT: NotFound,
    errno.EEXIST: Conflict,
    **dict.fromkeys((errno.EACCES, errno.EPERM), Denied),
    **dict.fromkeys((errno.EBUSY, errno.EADDRINUSE, errno.EMFILE), Busy),
    **dict.fromkeys((errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG, errno.ELOOP), Invalid),
    errno.EADDRNOTAVAIL: Invalid,
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS), StorageError),
}
# ERROR_SHARING_VIOLATION and ERROR_LOCK_VIOLATION, which Python gives as EACCES.
_IN_USE_ON_WINDOWS = (32, 33)
_FIRST_WINSOCK_ERROR = 10_000


def system_words(error: OSError) -> str:
    """The cause as the system words it, without what asyncio adds."""
    if sys.platform == "win32":
        import ctypes

        code = error.winerror or (error.errno if (error.errno or 0) >= _FIRST_WINSOCK_ERROR else 0)
        if code:
            return ctypes.FormatError(code).rstrip(".")
    return os.strerror(error.errno) if error.errno else str(error)


def kind_of(error: OSError) -> type[HubError]:
    if getattr(error, "winerror", None) in _IN_USE_ON_WINDOWS:
        return Busy
    return _KINDS_BY_ERRNO.get(error.errno, HubError)


@contextlib.contextmanager
def explaining(failure: str, advice: str) -> Iterator[None]:
    """Turn an OSError into the HubError `failure: cause; advice`."""
    try:
        yield
    except OSError as error:
        raise kind_of(error)(f"{failure}: {error.strerror}; {advice}") from None


def nearest(word: str, known: Iterable[str]) -> str:
    """Say what a mistyped name may have meant."""
    import difflib  # Slow to import, and every command imports this module.

    names = sorted(known)
    close = difflib.get_close_matches(word.lower(), names, n=1, cutoff=0.5)
    if close:
        return f"did you mean '{close[0]}'?"
    return f"use one of: {', '.join(names)}" if names else "there are none"
