"""`on` and `fail_on`: answer what a device prints during a wait, or end the wait at it."""

from typing import Any

from serial_hub.errors import Invalid
from serial_hub.hub.connection import Connection
from serial_hub.hub.matcher import Matcher
from serial_hub.hub.reader import Reader
from serial_hub.links.base import Outgoing
from serial_hub.operations.payload import to_bytes
from serial_hub.pieces import Chunk, Piece
from serial_hub.text.patterns import Pattern
from serial_hub.tools.tool import Result

MAX_REPLIES = 1000
"""For each pattern. A reply whose echo matches its own pattern would never stop."""


class _Trigger:
    def __init__(self, subject: str, regex: str, reply: bytes | None, charset: str) -> None:
        pattern = Pattern(regex)
        if pattern.matches_empty_text:
            raise Invalid(f"{subject} {regex!r} matches empty text; name the text to wait for")
        self.regex, self.reply, self.count = regex, reply, 0
        self.matcher = Matcher(pattern, charset, ignore_ansi=True)

    async def matches(self, data: bytes) -> list[tuple[int, str]]:
        """Where each match ends in `data`, and its text."""
        found, start = list[tuple[int, str]](), 0
        while start < len(data) and len(found) <= MAX_REPLIES:
            if (count := await self.matcher.end_of_match(data[start:])) is None:
                break
            assert self.matcher.groups
            start += count
            found.append((start, self.matcher.groups.whole))
            if self.reply is None:
                break
            self.matcher.restart(mid_line=data[start - 1 : start] not in (b"\r", b"\n"))
        return found


class Triggers:
    def __init__(self, connection: Connection, on: Any, fail_on: Any) -> None:
        """Takes the arguments as the hub has checked them: lists of text, or None."""
        charset = connection.charset
        self._connection = connection
        self._replies = [
            _Trigger("on", regex, to_bytes("a reply", reply, "escaped", charset), charset)
            for regex, reply in on or ()
        ]
        self._all = [
            *(_Trigger("fail_on", each, None, charset) for each in fail_on or ()),
            *self._replies,
        ]
        self.failed_on: str | None = None

    def __bool__(self) -> bool:
        return bool(self._all)

    def start_at(self, reader: Reader) -> None:
        for trigger in self._all:
            trigger.matcher.restart(mid_line=reader.is_mid_line())

    async def add(self, piece: Piece) -> None:
        """Reply in the order of the matches, but not to what follows a failure."""
        if not isinstance(piece, Chunk):
            for trigger in self._all:
                trigger.matcher.restart()
            return
        found = [(*at, each) for each in self._all for at in await each.matches(piece.data)]
        for _, text, trigger in sorted(found, key=lambda each: each[0]):
            if self.failed_on is not None:
                return
            if trigger.reply is None:
                self.failed_on = text
                return
            if trigger.count == MAX_REPLIES:
                raise Invalid(
                    f"on {trigger.regex!r} was answered {MAX_REPLIES} times, the limit; "
                    "check that it does not match the echo of its reply"
                )
            trigger.count += 1
            await self._connection.job().write(Outgoing(trigger.reply))

    def fields(self) -> Result:
        return {"replies": [each.count for each in self._replies]} if self._replies else {}
