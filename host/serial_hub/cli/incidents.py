"""serial-hub incidents: a log's boots and crashes."""

from collections.abc import Iterator
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated

from serial_hub.cli import options
from serial_hub.cli.commands import Group, option
from serial_hub.cli.console import JsonFlag, call_tool, print_result, warn

if TYPE_CHECKING:
    from serial_hub.operations.incidents import Happened

app = Group()


@app.command()
def incidents(
    port: Annotated[
        str | None, options.port_argument(f"{options.PORT_HELP} Default: every log.")
    ] = None,
    since: Annotated[str | None, option("WHEN", "Such as 8h, 14:30 or ISO 8601.")] = None,
    until: Annotated[str | None, option("WHEN", "As --since.")] = None,
    elf: Annotated[str | None, option("FILE", "The firmware's ELF, for source lines.")] = None,
    text: Annotated[
        bool, option("--text", "Show each crash as it was printed, and what led to it.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """List the boots and crashes in a port's log, with their source lines."""
    import msgspec

    from serial_hub.operations.base import absolute
    from serial_hub.operations.incidents import Happened

    arguments = {
        "connection_id": port,
        **options.time_range(since, until),
        "elf": elf and absolute(elf),
        "include_text": text,
    }
    result = call_tool("incidents", arguments)
    warn(result)
    print_result(result, as_json, *_lines(msgspec.convert(result, Happened)))


def _lines(happened: "Happened") -> Iterator[str]:
    reasons = ", ".join(f"{count} {reason}" for reason, count in happened.reset_reasons.items())
    details = f" ({reasons}), the last at {happened.last_boot}" if happened.boots else ""
    yield f"boots: {happened.boots}{details}"
    yield f"crashes: {sum(crash.count for crash in happened.crashes)}"
    for crash in happened.crashes:
        when = f"at {crash.last}"
        if crash.count > 1:
            when = f"{crash.count} times from {crash.first}, the last {when}"
        if crash.uptime_ms is not None:
            when += f", after {timedelta(seconds=round(crash.uptime_ms / 1000))} of uptime"
        where = f"entries {crash.seq_from} to {crash.seq_to}"
        yield ""
        yield f"{crash.source}: {crash.title}" if crash.source else crash.title
        yield f"  {when}; {'evicted from the log' if crash.evicted else where}"
        yield from (f"    {line}" for line in crash.details())
        yield from (f"  | {line}" for line in (crash.text or "").splitlines())
