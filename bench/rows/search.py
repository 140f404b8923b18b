"""`log_query` beside grep, on logs that the hub wrote itself."""

import os
from collections.abc import Iterator
from pathlib import Path

from bench import talker
from bench.client import Client
from bench.figures import MIB, Figure, at_most, duration, medians, tenfold, timed
from bench.rig import KEEP_ALL_LOGS, Rig, program
from bench.traffic import Traffic, await_logged

RARE = "watchdog bit"
_COLOURED = {
    "coloured lines": b"\x1b[0;32m%s\x1b[0m\r\n",
    "lines with coloured words": b"[\x1b[32m OK \x1b[0m] %s\r\n",
}
# An entry takes under five times its line on disk, so each step stays short of the size.
_DISK_BYTES_PER_BYTE = 6
_STEP_BYTES = 4 * MIB


def search(rig: Rig) -> Iterator[Figure]:
    rig.env |= KEEP_ALL_LOGS
    rig.start_hub()
    client = rig.client()
    small = rig.size(64, 1)
    took = {}
    for mib in (small, 10 * small):
        took[mib] = each = _time_queries(rig, client, _fill(rig, client, mib * MIB))
        work = f"`log_query` for a rare string in {mib} MiB"
        yield at_most(1, work, each["rare"], "`grep -F`", each["grep"])
        work = "The same, in the hub's first search of that log"
        yield at_most(1, work, each["first"], "`grep -F`", each["grep"])
        work = f"The newest 100 entries of {mib} MiB"
        yield Figure(work, duration(each["newest"]), "", "5 ms", each["newest"] <= 0.005)
    yield tenfold("log search", f"{10 * small} MiB", took[10 * small]["rare"], took[small]["rare"])
    for name, form in _COLOURED.items():
        each = _time_queries(rig, client, _fill_coloured(rig, client, form, small * MIB))
        work = f"`log_query` for a rare string in {small} MiB of {name}"
        yield at_most(1, work, each["rare"], "`grep -F`", each["grep"])


def _fill_coloured(rig: Rig, client: Client, form: bytes, disk_bytes: int) -> str:
    pty = rig.pty()
    connection = client.open(pty.path)
    text = b"".join(form % line for line in talker.lines(4096).splitlines())
    end = 0
    for data in [text] * max(disk_bytes // (5 * len(text)), 1) + [form % RARE.encode()]:
        with open(pty.device_end, "wb", closefd=False) as device:
            end += device.write(data)
        await_logged(client, connection, end)
    return connection


def _fill(rig: Rig, client: Client, disk_bytes: int) -> str:
    """Return a connection whose log has that size, to within 1%, and ends with the rare line."""
    pty = rig.pty()
    connection = client.open(pty.path)
    end, left = 0, disk_bytes
    while left > disk_bytes / 100:
        traffic = Traffic(rig, [pty], min(left / _DISK_BYTES_PER_BYTE, _STEP_BYTES))
        traffic.finish()
        end += traffic.size
        await_logged(client, connection, end)
        left = disk_bytes - client.call("log_stats", connection_id=connection)["disk_bytes"]
    end += os.write(pty.device_end, f"E (1) task: {RARE}\r\n".encode())
    await_logged(client, connection, end)
    return connection


def _time_queries(rig: Rig, client: Client, connection: str) -> dict[str, float]:
    (stats,) = client.call("log_stats", connection_id=connection)["sources"]
    grep = [program("grep", "grep"), "-F", RARE, *map(str, Path(stats["dir"]).glob("*.jsonl"))]

    def expect(count: int, **query: object) -> None:
        found = client.call("log_query", connection_id=connection, **query)
        assert found["count"] == count, found

    works = {
        "rare": lambda: expect(1, contains=RARE),
        "grep": lambda: rig.run(grep),
    }
    newest = {"newest": lambda: expect(100, order="desc", max_bytes=MIB)}
    first = {"first": timed(works["rare"])}
    return first | medians(works, rig.size(5, 1)) | medians(newest, rig.size(50, 3))
