"""The pieces that the page's terminal draws: the parts of a port's log or live end."""

import asyncio

import msgspec

from serial_hub.logs.joining import Joiner, text_of
from serial_hub.logs.lines import LineSplitter
from serial_hub.logs.records import Entry, TimelineRecord
from serial_hub.operations.logs import LogQuery
from serial_hub.tools.core.logs import log_query
from serial_hub.tools.tool import Call, Result, plain, tool


class PieceMaker:
    """Remembers the lines that are unfinished, so that a piece can say if it `joins` one."""

    def __init__(self, charset: str = "utf-8") -> None:
        self._splitter = LineSplitter("", 0, charset)
        self._joiner = Joiner("keys")

    def live(self, records: list[TimelineRecord]) -> list[Result]:
        for record in records:
            self._splitter.add(record)
        self._splitter.cut()
        entries, self._splitter.entries = self._splitter.entries, []
        return [piece | {"seq": None} for entry in entries for piece in self.pieces(entry)]

    def pieces(self, entry: Entry) -> list[Result]:
        return [_piece(line) for line in self._joiner.add(entry)]


def _piece(line: list[Entry]) -> Result:
    part = line[-1]
    piece: Result = msgspec.to_builtins(part)
    del piece["line"]
    if part.dir == "tx":
        piece["typed"] = "".join(map(text_of, line))
    return piece | {"text": text_of(part), "joins": len(line) > 1}


@tool(read_only=True)
async def log_pieces(call: Call, arguments: LogQuery) -> Result:
    """As log_query, with pieces for its entries, oldest first."""
    found = plain(await log_query.function(call, arguments))

    def pieces() -> list[Result]:
        maker, made = PieceMaker(), []
        for fields in found["entries"][:: -1 if arguments.order == "desc" else 1]:
            entry = msgspec.convert(fields | {"line": fields.get("raw", fields["line"])}, Entry)
            made += maker.pieces(entry)
        return made

    return found | {"entries": await asyncio.to_thread(pieces)}
