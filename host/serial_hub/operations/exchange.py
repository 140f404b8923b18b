"""The operations that move bytes."""

import builtins
import functools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from serial_hub.errors import Invalid
from serial_hub.operations.base import (
    AnyCase,
    Fields,
    FilePath,
    FromConnection,
    Json,
    Milliseconds,
    OnConnection,
    Operation,
    Record,
    Rule,
    absolute,
)
from serial_hub.operations.payload import Bytes, Data, Encoding, Newline
from serial_hub.text.payload import MAX_PAYLOAD_BYTES

MAX_RECEIVED_BYTES = 16 * 1024 * 1024
"""The limit on one result, which the hub holds in memory as bytes, as text and as hex."""

MAX_TRIGGERS = 16

Regex = str | re.Pattern[str]
Replies = Mapping[Any, str | Bytes] | Sequence[tuple[Regex, str | Bytes]]
"""By pattern, or as pairs of a pattern and a reply."""


def regex_text(regex: Any) -> Any:
    """A compiled pattern with its flags written in. Anything else stays, for the hub to check."""
    if not isinstance(regex, re.Pattern):
        return regex
    flags = "".join(letter for letter in "aisx" if regex.flags & re.RegexFlag[letter.upper()])
    return f"(?{flags}){regex.pattern}" if flags else regex.pattern


def _pairs(given: Any) -> list[Any]:
    """`on` as [pattern, reply] lists, from a mapping, pairs, or objects with those two keys."""
    pairs = [given] if isinstance(given, Mapping) and "reply" in given else given
    if isinstance(pairs, Mapping):
        pairs = list(pairs.items())
    if isinstance(pairs, list | tuple):
        pairs = [(p.get("pattern"), p.get("reply")) if isinstance(p, Mapping) else p for p in pairs]
        if all(isinstance(pair, list | tuple) and len(pair) == 2 and all(pair) for pair in pairs):
            return [[regex_text(pattern), _escaped(reply)] for pattern, reply in pairs]
    raise ValueError('should be pairs of a pattern and a reply, such as [["autoboot", " "]]')


def _escaped(reply: Any) -> Any:
    return "".join(rf"\x{byte:02x}" for byte in bytes(reply)) if isinstance(reply, Bytes) else reply


def _patterns(given: Any) -> list[Any]:
    return list(map(regex_text, given if isinstance(given, list | tuple) else [given]))


class _Payload(Fields, kw_only=False):
    data: Data


class Sending(_Payload, OnConnection):
    encoding: Annotated[
        Encoding | None,
        Rule(r"utf8 (default), hex, base64, escaped (\r \n \xNN) or a character set"),
    ] = None
    newline: Annotated[
        Newline | None,
        Rule("Appended to data. Default: the connection's. Use cr for shells and logins"),
    ] = None
    char_delay_ms: Annotated[Milliseconds, Rule("Pause between bytes, for slow devices")] = 0
    line_delay_ms: Milliseconds = 0
    secret: Annotated[bool, Rule("Keep data and its echo out of the log")] = False


class Written(FromConnection):
    bytes_written: int
    newline: str
    secret: bool = False


class Write(Sending, Operation[Written]):
    """Send bytes without waiting for a reply; returns once they have left the UART.
    No newline is added unless asked.
    """

    timeout_ms: Annotated[Milliseconds | None, Rule("Default: 10 s plus the time on the line")] = (
        None
    )


class Matching(Fields, OnConnection):
    match: Annotated[str | Bytes | None, Rule("Stop after this literal text", sent_as=str)] = None
    match_encoding: Annotated[
        Encoding | None,
        Rule("Of match: utf8 (default, whatever encoding is), hex, base64 or escaped"),
    ] = None
    regex: Annotated[
        Regex | None, Rule("Stop after this pattern, instead of match", sent_as=str)
    ] = None
    max_bytes: Annotated[int | None, Rule(ge=1, le=MAX_PAYLOAD_BYTES)] = None
    include_hex: bool | None = None
    strip_ansi: bool = False
    stop_on_crash: bool | None = None

    unbounded: ClassVar[Json] = {"max_bytes": MAX_RECEIVED_BYTES}

    def require_consistent(self) -> None:
        if self.match and self.regex:
            raise ValueError("pass match or regex, not both")

    @classmethod
    def from_python(cls, given: Json) -> Json:
        return given | {"include_hex": True}


class Showing(Matching):
    last_lines: Annotated[int | None, Rule(ge=1, le=10_000)] = None


class Gap(Record, kw_only=True):
    offset: int
    bytes: int | None = None
    """None where nobody can know how many are missing."""
    reason: str


class Capture(FromConnection, kw_only=True):
    bytes: int
    start_offset: int
    end_offset: int
    matched: bool
    timed_out: bool
    stopped_reason: Literal[
        "match", "max_bytes", "idle", "budget", "closed", "disconnected", "data", "crash", "fail_on"
    ]
    gaps: list[Gap] = []
    more_gaps: int = 0
    match_sought: bool = False
    incidents: list[str] = []
    """The crashes and boots that a wait saw, if it failed or had stop_on_crash."""
    groups: list[str | None] = []
    """What the regex captured, from group 1 on."""
    named_groups: dict[str, str | None] = {}
    failed_on: str | None = None

    def __bool__(self) -> bool:
        """Otherwise `assert port.transact(…, match="OK")` would hold after a time-out."""
        return self.matched if self.match_sought else self.bytes > 0 and self.failed_on is None


class Omitted(Record):
    start_offset: int
    end_offset: int
    bytes: int


class Received(Capture, dict=True):
    """All that a read, a transaction or a wait took."""

    text: str
    hex: str
    omitted: Omitted | None = None
    """What the call took but `text` and `hex` leave out, as with last_lines."""
    remaining: int | None = None
    skipped: int = 0
    newline: str | None = None
    interrupted_by: str | None = None
    secret: bool = False
    replies: list[int] = []
    """How often each pair of `on` was answered."""

    @functools.cached_property
    def data(self) -> builtins.bytes:
        return builtins.bytes.fromhex(self.hex)


class Read(Showing, Operation[Received]):
    """Return unread bytes, oldest first, waiting up to wait_ms for min_bytes or a match.
    If `remaining` is above 0, read again. max_bytes (up to 1 MiB) lifts the 10 KiB result limit.
    A gap of reason rx_buffer_overflow is still in the log: pass its offset as from_offset.
    """

    wait_ms: Milliseconds = 0
    min_bytes: Annotated[int, Rule(ge=1, le=MAX_PAYLOAD_BYTES)] = 1
    from_offset: Annotated[
        int | None, Rule("Reread from here, from the log if need be; the cursor stays", ge=0)
    ] = None


class Transact(Showing, Sending, Operation[Received]):
    """Send, then return only what arrives after that: up to the end of match or regex, or
    until silence. A time-out returns what did arrive. No checksum is added: for Modbus, end data
    with its CRC (or use the toolset frames).
    """

    timeout_ms: Annotated[Milliseconds, Rule("For the reply, once data is sent")] = 5000
    idle_timeout_ms: Annotated[
        Milliseconds | None,
        Rule("Stop after this much silence. Default: 50 if nothing is to match"),
    ] = None


class Listening(Matching):
    start: Annotated[Literal["cursor", "flush"], AnyCase, Rule("flush skips what is unread")] = (
        "cursor"
    )
    reset: Annotated[Literal["none", "dtr", "rts", "esp", "reset", "power"], AnyCase] = "none"
    reset_pulse_ms: Milliseconds = 100
    idle_timeout_ms: Annotated[
        Milliseconds | None, Rule("Counts from the first byte. Default: 300 if nothing is to match")
    ] = None
    budget_ms: Milliseconds = 10_000

    @property
    def skips_unread(self) -> bool:
        return self.start == "flush" or self.reset in ("reset", "power")


class Receive(Listening, Showing, Operation[Received]):
    """Listen until a match, max_bytes, silence or the budget. For a boot log, pass start=flush
    and reset (reset and power are open's `actions`). A long result shows its head and tail;
    read with from_offset fetches `omitted`.
    """

    on: Annotated[
        Replies | None,
        Rule(
            "[regex, reply] pairs, answered at once",
            sent_as=list[list[str]],
            before=_pairs,
            max_length=MAX_TRIGGERS,
        ),
    ] = None
    fail_on: Annotated[
        Regex | Sequence[Regex] | None,
        Rule("Regexes", sent_as=list[str], before=_patterns, max_length=MAX_TRIGGERS),
    ] = None

    @classmethod
    def from_python(cls, given: Json) -> Json:
        on, fail_on = given.get("on"), given.get("fail_on")
        try:
            triggers = {"on": _pairs(on or []), "fail_on": _patterns(fail_on or [])}
        except ValueError as error:
            raise Invalid(f"receive: 'on' {error}") from None
        patterns = [*triggers["fail_on"], *(pattern for pattern, _ in triggers["on"])]
        if any(isinstance(pattern, Bytes) for pattern in patterns):
            raise Invalid("on and fail_on search text, not bytes; write each pattern as a str")
        return super().from_python(given | triggers)


class Dumped(Capture):
    path: Path
    preview: str


class _NewFile(Fields, kw_only=False):
    path: Annotated[
        FilePath | None, Rule("Default: a new file in the dumps folder", sent_as=str)
    ] = None


class DumpToFile(_NewFile, Listening, Operation[Dumped]):
    """As receive, but streams the exact bytes to a new file and returns its path and a preview."""

    max_bytes: Annotated[int | None, Rule(ge=1)] = None
    budget_ms: Milliseconds = 5000
    flush: Annotated[bool, Rule("The same as start=flush")] = False
    dir: Annotated[FilePath | None, Rule(sent_as=str)] = None

    unbounded: ClassVar[Json] = {}

    @property
    def skips_unread(self) -> bool:
        return self.flush or super().skips_unread

    @classmethod
    def from_python(cls, given: Json) -> Json:
        path, folder = given.get("path"), given.get("dir")
        whole_path = path and absolute(Path(folder or "", path))
        return given | {"path": whole_path, "dir": folder and absolute(folder)}
