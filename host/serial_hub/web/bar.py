"""What the page's bar sends: one or more lines, each with its ending or its checksum."""

import re
from typing import Annotated, Literal

from serial_hub.errors import HubError, Invalid
from serial_hub.framing.base import Options
from serial_hub.framing.checksums import CHECKSUMS
from serial_hub.framing.delimited import Nmea
from serial_hub.hub.connection import Connection
from serial_hub.hub.reader import Goal
from serial_hub.hub.secrets.echoes import MAX_SECRET_BYTES
from serial_hub.operations.payload import NEWLINES, Newline, to_bytes
from serial_hub.tools.frames.arguments import one_of
from serial_hub.tools.tool import Call, OnConnection, Result, tool

MAX_LINES = 1000
SEALS = [*CHECKSUMS, "nmea"]
# Many consoles drop what comes while they answer, and a bus must be quiet between two requests.
_BETWEEN_LINES = Goal(timeout_ms=250, idle_ms=30)


class BarArguments(OnConnection):
    text: str
    encoding: Literal["text", "hex", "escaped"]
    newline: Newline = "none"
    checksum: Annotated[str, one_of(SEALS)] | None = None
    secret: bool = False


@tool(destructive=True)
async def send_lines(call: Call, arguments: BarArguments) -> Result:
    """Send each line by itself, but none if one is faulty. If it fails after the first, the
    result has the `problem` and the `unsent` lines.
    """
    connection = call.connection
    lines = _lines(arguments)
    payloads = [
        _payload(line, f"Line {number}" if len(lines) > 1 else "That", arguments, connection)
        for number, line in enumerate(lines, 1)
    ]
    # Like typed keys, a whole line need not queue behind an agent that awaits a reply.
    job = connection.job("write" if arguments.newline == "none" else "keys")
    for index, payload in enumerate(payloads):
        try:
            with connection.reader(connection.live_end) as answer:
                await job.send_all(payload, lambda _: None, secret=arguments.secret)
                if index + 1 < len(payloads):
                    await answer.wait(_BETWEEN_LINES, lambda _: None)
        except HubError as error:
            if not index:
                raise
            problem = f"Only {index} of {len(lines)} lines were sent: {error}"
            return {"secret": job.is_secret, "problem": problem, "unsent": "\n".join(lines[index:])}
    return {"secret": job.is_secret}


def _lines(arguments: BarArguments) -> list[str]:
    if arguments.encoding == "text" and arguments.newline == "none":
        return [arguments.text]  # With no ending to add, its line ends are sent as they are.
    lines = re.split(r"\r\n?|\n", arguments.text, maxsplit=MAX_LINES)
    if len(lines) > MAX_LINES:
        raise Invalid(f"The bar sends at most {MAX_LINES} lines; use 'serial-hub send-file'")
    return lines


def _payload(line: str, name: str, arguments: BarArguments, connection: Connection) -> bytes:
    encoding = None if arguments.encoding == "text" else arguments.encoding
    try:
        data = to_bytes("data", line, encoding, connection.charset)
        if data and arguments.checksum == "nmea":
            data = Nmea(Options()).encode(data)
        elif data and arguments.checksum:
            data = CHECKSUMS[arguments.checksum].append(data)
    except Invalid as error:
        raise error.reworded(re.sub("^'(data|send)'", name, str(error))) from None
    if arguments.secret and len(data) > MAX_SECRET_BYTES:
        raise Invalid(f"A secret has at most {MAX_SECRET_BYTES} bytes; send it in parts")
    return data + NEWLINES[arguments.newline]
