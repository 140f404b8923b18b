"""`incidents`: the size of its answer, its time on a long log, and what watching costs a flood."""

import itertools
import json
import os
import shutil
import time
from collections.abc import Iterator

from bench import talker
from bench.figures import MB, Figure, at_most, medians
from bench.rig import KEEP_ALL_LOGS, Rig
from bench.rows import archive
from bench.traffic import Traffic, await_logged
from serial_hub.incidents.rules import load_rules
from serial_hub.incidents.scanning import EntryScanner
from serial_hub.logs.lines import LineSplitter
from serial_hub.logs.records import Received

_BOOT = "rst:0xc (SW_CPU_RESET),boot:0x13 (SPI_FAST_FLASH_BOOT)\r\n"
_TRACE = " ".join(f"0x400d{0x1000 + 0x124 * n:04x}:0x3ffb{0x4000 + 32 * n:04x}" for n in range(8))
_END = f"Backtrace: {_TRACE}\r\nELF file SHA256: 5ca1ab1e0\r\nRebooting...\r\n{_BOOT}"
_PANIC = f"Guru Meditation Error: Core  1 panic'ed (LoadProhibited). \r\n{_END}"
_ASSERT = f"assert failed: publish mqtt.c:88 (length < 512)\r\n{_END}"
_OVERFLOW = f"***ERROR*** A stack overflow in task sensor has been detected.\r\n{_END}"
_BROWNOUT = f"Brownout detector was triggered\r\n{_BOOT}"
_NIGHT = [_BOOT, _PANIC, _BROWNOUT, _PANIC, _ASSERT * 40, _OVERFLOW, _PANIC]
_NIGHT_BOOTS, _NIGHT_CRASHES = 46, 45
_LINE_BYTES = 55


def incidents(rig: Rig) -> Iterator[Figure]:
    night_bytes = rig.size(8 * 3600 * 5, 5000) * _LINE_BYTES
    archive.plain(rig, "night", _with(_NIGHT, night_bytes), night_bytes)
    sample_bytes, week_bytes = rig.size((8 * MB, 1000 * MB), (MB, 20 * MB))
    sample = archive.plain(rig, "sample", _with([_PANIC], sample_bytes), sample_bytes)
    repeats = archive.repeated(archive.packed(sample), "week", week_bytes)
    rounds, week = rig.size(5, 1), sample.with_name("week")
    unwatched = [
        shutil.copytree(week, week.with_name(f"week-{number}"), copy_function=os.link)
        for number in range(1 + rounds)
    ]
    rig.env |= KEEP_ALL_LOGS
    rig.start_hub()
    client = rig.client()

    night = client.call("incidents", connection_id="night")
    found = night["boots"], sum(crash["count"] for crash in night["crashes"])
    size = len(json.dumps(night, separators=(",", ":")))
    yield Figure(
        "`incidents` on eight hours at 5 lines a second, with four sorts of crash",
        f"{found[0]} boots and {found[1]} crashes in {size} characters",
        f"{_NIGHT_BOOTS} boots and {_NIGHT_CRASHES} crashes",
        "all, in at most 3000 characters",
        found == (_NIGHT_BOOTS, _NIGHT_CRASHES) and size <= 3000,
    )

    def ask(source: str = "week") -> None:
        (crash,) = client.call("incidents", connection_id=source)["crashes"]
        assert crash["count"] == repeats, crash

    def search() -> None:
        assert client.call("log_query", connection_id="week", contains=archive.RARE)["count"] == 1

    works = {"ask": ask, "first": lambda: ask(unwatched.pop().name), "search": search}
    took = medians(works, rounds)
    work = f"`incidents` on {week_bytes // MB} MB of archived stream"
    yield at_most(2, work, took["ask"], "a substring search", took["search"])
    work = "The same, once, for a log that no hub has watched"
    yield at_most(2, work, took["first"], "a substring search", took["search"])

    pty = rig.pty()
    connection = client.open(pty.path)
    traffic = Traffic(rig, [pty], rig.size(100 * MB, 2 * MB))
    traffic.finish()
    await_logged(client, connection, traffic.size)
    share = _watching_s_per_byte() * traffic.size / (time.monotonic() - traffic.started)
    work = "Watching for incidents, as a share of a flood's time"
    yield Figure(work, f"{share:.1%}", "", "at most 10%", share <= 0.1)


def _with(texts: list[str], stream_bytes: int) -> Iterator[bytes]:
    """Ordinary lines, with those texts spread among the first half of them."""
    lines = archive.lines()
    for text in texts:
        yield from itertools.islice(lines, stream_bytes // _LINE_BYTES // len(texts) // 2)
        yield text.encode()
    yield from lines


def _watching_s_per_byte() -> float:
    data, splitter = talker.lines(2048), LineSplitter("flood", 1, "utf-8")
    splitter.add(Received(0, data, 0))
    scanner = EntryScanner(load_rules())
    return medians({"watch": lambda: scanner.feed(splitter.entries)}, 50)["watch"] / len(data)
