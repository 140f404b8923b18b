"""The tools that move bytes: write, read, transact and receive."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable

from msgspec.structs import replace

from serial_hub.errors import Invalid
from serial_hub.hub.connection import Connection
from serial_hub.hub.reader import Goal, Reader
from serial_hub.hub.secrets.echoes import MAX_SECRET_BYTES
from serial_hub.links.base import Outgoing
from serial_hub.logs.records import Position
from serial_hub.operations.base import MAX_RESULT_BYTES, MAX_WAIT_MS
from serial_hub.operations.exchange import (
    Listening,
    Matching,
    Read,
    Receive,
    Sending,
    Showing,
    Transact,
    Write,
    Written,
)
from serial_hub.operations.payload import NEWLINES, to_bytes
from serial_hub.pieces import Piece
from serial_hub.text.patterns import Pattern
from serial_hub.tools.bench_file import ACTIONS
from serial_hub.tools.core.restart import Restart
from serial_hub.tools.core.triggers import Triggers
from serial_hub.tools.core.waiting import Outcome, wait
from serial_hub.tools.excerpt import Excerpt, Style
from serial_hub.tools.line_steps import reset_steps
from serial_hub.tools.tool import Call, Result, tool

TRANSACT_IDLE_MS = 50
RECEIVE_IDLE_MS = 300
# A device that was told to reboot, or was just powered, pauses for longer.
BOOT_IDLE_MS = 1000


def payload_of(arguments: Sending, connection: Connection) -> bytes:
    data = to_bytes("data", arguments.data, arguments.encoding, connection.charset)
    if arguments.secret and len(data) > MAX_SECRET_BYTES:
        raise Invalid(f"a secret has at most {MAX_SECRET_BYTES} bytes; send it in parts")
    return data + NEWLINES[arguments.newline or connection.newline]


def outgoing_of(arguments: Sending, connection: Connection) -> Outgoing:
    outgoing = Outgoing(
        payload_of(arguments, connection), arguments.char_delay_ms, arguments.line_delay_ms
    )
    if outgoing.pauses_ms > MAX_WAIT_MS:
        raise Invalid(
            f"the delays add up to {outgoing.pauses_ms // 1000} s, and the limit is "
            f"{MAX_WAIT_MS // 1000} s; send it in parts"
        )
    return outgoing


def goal_of(
    arguments: Matching,
    connection: Connection,
    timeout_ms: int | None,
    idle_ms: int | None,
    usual_idle_ms: int,
) -> Goal:
    """`usual_idle_ms` applies if the caller names neither a silence nor a pattern."""
    match = to_bytes("match", arguments.match or "", arguments.match_encoding, connection.charset)
    pattern = Pattern(str(arguments.regex)) if arguments.regex else None
    ignore_ansi = arguments.strip_ansi or arguments.match_encoding not in ("hex", "base64")
    at_crash = bool(arguments.stop_on_crash)
    if idle_ms is None and not (match or pattern or at_crash):
        idle_ms = usual_idle_ms
    return Goal(
        timeout_ms,
        idle_ms,
        match or None,
        pattern,
        arguments.max_bytes,
        ignore_ansi=ignore_ansi,
        at_crash=at_crash,
    )


def style_of(arguments: Matching, connection: Connection) -> Style:
    last_lines = arguments.last_lines if isinstance(arguments, Showing) else None
    return Style(connection.charset, arguments.include_hex, arguments.strip_ansi, last_lines)


@tool(destructive=True)
async def write(call: Call, arguments: Write) -> Written:
    connection = call.connection
    outgoing = outgoing_of(arguments, connection)
    if outgoing.data:
        await connection.job().write(
            outgoing, (arguments.timeout_ms or 0) / 1000, secret=arguments.secret
        )
    newline = arguments.newline or connection.newline
    return Written(len(outgoing.data), newline, outgoing.is_secret)


@tool(read_only=True)
async def read(call: Call, arguments: Read) -> Result:
    connection = call.connection
    goal = goal_of(arguments, connection, arguments.wait_ms or None, None, 0)
    start, rereading = connection.cursor, arguments.from_offset is not None
    if arguments.from_offset is not None:
        if arguments.from_offset > (end := connection.port.end):
            raise Invalid(f"from_offset is past the end of the stream; pass at most {end}")
        start = Position(arguments.from_offset)
    if not goal.has_pattern:
        enough = goal.max_bytes or max(MAX_RESULT_BYTES + 1, arguments.min_bytes)
        most = goal.max_bytes if arguments.last_lines else enough
        goal = replace(goal, max_bytes=most, min_bytes=min(arguments.min_bytes, enough))

    excerpt = Excerpt(start.offset, arguments.max_bytes, all_gaps=not call.bounded)
    with connection.reader(start, uses_log=rereading) as reader:
        outcome = await wait(call, reader, goal, excerpt.add)

    excerpt.leave_room_for(outcome.fields(bounded=call.bounded))
    style = style_of(arguments, connection)
    unfinished = b"" if rereading else connection.unfinished_character
    show = excerpt.head_and_tail if goal.has_pattern or style.last_lines else excerpt.oldest_part
    shown = show(style, unfinished)
    is_only_unread = outcome.reason == "budget" and not arguments.wait_ms
    if not goal.has_pattern and (outcome.reason == "max_bytes" or is_only_unread):
        outcome = Outcome("data")
    if not rereading:
        connection.consume(reader, shown.end, shown.unfinished_character)
    return (
        shown.fields
        | outcome.fields(bounded=call.bounded)
        | {"remaining": connection.port.end - shown.end}
    )


@tool(destructive=True)
async def transact(call: Call, arguments: Transact) -> Result:
    connection = call.connection
    outgoing = outgoing_of(arguments, connection)
    if not outgoing.data:
        raise Invalid("transact has nothing to send; pass data or newline, or call receive")
    goal = goal_of(
        arguments, connection, arguments.timeout_ms, arguments.idle_timeout_ms, TRANSACT_IDLE_MS
    )
    async with connection.transaction("transact", outgoing, goal, secret=arguments.secret) as reply:
        excerpt = Excerpt(reply.reader.offset, arguments.max_bytes, all_gaps=not call.bounded)
        outcome = await wait(call, reply.reader, goal, excerpt.add)

    excerpt.leave_room_for(ending := outcome.fields(bounded=call.bounded))
    shown = excerpt.head_and_tail(style_of(arguments, connection), b"")
    connection.consume(reply.reader, shown.end, shown.unfinished_character)
    newline = arguments.newline or connection.newline
    secrecy = {"secret": True} if outgoing.is_secret else {}  # A prompt may have decided that.
    return shown.fields | ending | reply.fields() | {"newline": newline} | secrecy


@tool(destructive=True)
async def receive(call: Call, arguments: Receive) -> Result:
    connection = call.connection
    unfinished = b"" if arguments.skips_unread else connection.unfinished_character
    triggers = Triggers(connection, arguments.on, arguments.fail_on)
    start = start_of(arguments, connection)
    async with listening(call, arguments, start, ends_at_silence=not triggers) as (reader, goal):
        excerpt = Excerpt(reader.offset, arguments.max_bytes, all_gaps=not call.bounded)
        triggers.start_at(reader)

        def collect(piece: Piece) -> Awaitable[None] | None:
            excerpt.add(piece)
            return triggers.add(piece) if triggers else None

        goal = replace(goal, until=lambda: triggers.failed_on is not None)
        outcome = await wait(call, reader, goal, collect)
    if triggers.failed_on is not None:
        outcome = Outcome("fail_on", outcome.incidents, failed_on=triggers.failed_on)
    ending = outcome.fields(bounded=call.bounded) | triggers.fields()
    excerpt.leave_room_for(ending)
    shown = excerpt.head_and_tail(style_of(arguments, connection), unfinished)
    connection.consume(reader, shown.end, shown.unfinished_character)
    return shown.fields | ending


def start_of(arguments: Listening, connection: Connection) -> Position:
    return connection.live_end if arguments.skips_unread else connection.cursor


@contextlib.asynccontextmanager
async def listening(
    call: Call, arguments: Listening, start: Position, *, ends_at_silence: bool = True
) -> AsyncIterator[tuple[Reader, Goal]]:
    """Reset if that is asked for, and be ready to read."""
    connection, reset = call.connection, arguments.reset
    usual_idle_ms = (BOOT_IDLE_MS if reset in ACTIONS else RECEIVE_IDLE_MS) * ends_at_silence
    goal = goal_of(
        arguments, connection, arguments.budget_ms, arguments.idle_timeout_ms, usual_idle_ms
    )
    with connection.reader(start) as reader:
        if reset == "none":
            yield reader, goal
        elif reset in ACTIONS:
            restart = await Restart.find(call, connection, reset)
            async with restart.running(reader.skip) as work:
                reader.start, watching = reader.position, reader.watch_after(work, goal)
                try:
                    yield reader, goal
                finally:
                    watching.cancel()
                    await asyncio.gather(watching, return_exceptions=True)
        else:
            # Old bytes must not start the silence before the board has begun to boot.
            goal = replace(goal, silence_from=connection.port.end)
            steps = reset_steps(reset, arguments.reset_pulse_ms, connection.port)
            await connection.set_lines(steps, "reset")
            yield reader, goal
