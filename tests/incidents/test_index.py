"""Finding incidents in a log, and keeping them."""

import contextlib
import json
import threading
from unittest import mock

import pytest

from serial_hub.incidents import history
from serial_hub.incidents.incident import Incident
from serial_hub.incidents.index import FILE_NAME
from serial_hub.incidents.rules import load_rules
from serial_hub.incidents.scanning import StreamScanner, scan
from serial_hub.incidents.watch import Watch
from serial_hub.logs.appender import LogAppender
from serial_hub.logs.archive import packing
from serial_hub.logs.folder import LogFolder
from serial_hub.logs.lines import LineSplitter
from serial_hub.logs.listing import log_files
from serial_hub.logs.records import Received
from serial_hub.logs.retention import Retention
from serial_hub.logs.view import LogView
from serial_hub.pieces import Chunk
from support.crashes import ESP_BOOT, GURU, OOPS, wire

CHATTER = b"".join(b"reading %d\r\n" % n for n in range(2000))


def write(path, reads, watch=None):
    """Each read comes after a pause, which cuts an unfinished line."""
    with contextlib.closing(LogFolder(path, Retention(0, 100_000, 0))) as folder:
        folder.follower = watch and watch.follow(path, folder.header.next_seq)
        splitter = LineSplitter(path.name, folder.header.next_seq, "utf-8")
        offset = folder.header.next_offset
        for number, data in enumerate(reads):
            splitter.add(Received(offset, data, 10**12 + 250 * number))
            splitter.cut()
            folder.append(splitter.entries)
            offset += len(data)


def known(path):
    watch = Watch(path.parent)
    return watch.index(path).catch_up(lambda: LogView(path), watch.read_rules()).incidents


@pytest.mark.parametrize("way", ["watched", "plain", "packed"])
def test_every_way_to_a_log_finds_the_same(tmp_path, way):
    guru, log = wire(GURU), tmp_path / "log"
    cut = guru.index(b"nic'ed")
    reads = [wire(ESP_BOOT), CHATTER, guru[:cut], guru[cut:120], guru[120:], CHATTER, wire(OOPS)]
    write(log, reads, Watch(tmp_path) if way == "watched" else None)
    for name in log_files(log) if way == "packed" else ():
        packing.pack(log, [name], 2**20, lambda: None)

    boot, panic, oops = known(log)
    assert (boot.cause, panic.cause, oops.kind) == ("SW_CPU_RESET", "LoadProhibited", "oops")
    assert panic.addresses == [0x400D1A2B, 0x400D2C3D, 0x40088E4F]
    assert panic.text.startswith("reading 1980\n")
    assert "reading 1999\nGuru Meditation" in panic.text
    assert known(log) == [boot, panic, oops]


def test_a_wait_takes_no_boot_for_the_output_of_a_command_long_before_it():
    scanner = StreamScanner(load_rules(), "utf-8")
    for data in (b"# ls /sys/fs/pstore\r\n", CHATTER, b"[    0.000000] Linux version 6.1\r\n"):
        scanner.add(Chunk(0, data))
    assert [each.kind for each in scanner.incidents] == ["boot"]


def test_a_log_that_is_packed_at_once_is_watched_alike(tmp_path):
    green = b"\x1b[0;32mI (1) pump: ok\x1b[0m\r\n" * 50
    divided = b"\x1b[0;31massert \x1b[1mfailed: publish mqtt.c:88 (ok)\x1b[0m\r\n"
    stream = wire(ESP_BOOT) + CHATTER + wire(GURU) + CHATTER + wire(OOPS) + green + divided + green

    def incidents(path, is_busy):
        folder = LogFolder(path, Retention(2**20, 2**20, 0, archives=True))
        folder.follower, folder.is_busy = Watch(tmp_path).follow(path, 1), is_busy
        with contextlib.closing(LogAppender(folder, "utf-8", 0, int)) as appender:
            for offset in range(0, len(stream), 150):
                appender.queue.append(Received(offset, stream[offset : offset + 150], 10**12))
                appender.turn(False)
        return known(path)

    with mock.patch.object(LogAppender, "_unfinished_is_due", return_value=False):
        plain = incidents(tmp_path / "plain", False)
        assert (len(plain), incidents(tmp_path / "busy", True)) == (4, plain)


@pytest.mark.parametrize("lines_in_block", [0, 5, 39, 40, 41])
def test_a_crash_has_the_lines_before_it_wherever_its_block_starts(tmp_path, lines_in_block):
    log, lines = tmp_path / "log", CHATTER.splitlines(keepends=True)
    at = len(lines) - lines_in_block
    write(log, [b"".join(lines[:at]), b"".join(lines[at:]) + wire(GURU)])
    entries = list(LogView(log).walk())
    view = mock.Mock(blocks=lambda *_, **__: [entries[at:]], walk=LogView(log).walk)
    (panic,) = scan(view, load_rules(), range(1, len(entries) + 1), threading.Event())
    assert panic.text.startswith("reading 1980\n")
    assert "reading 1999\nGuru Meditation" in panic.text


def test_a_dump_is_followed_across_blocks(tmp_path):
    lines = wire(OOPS).splitlines(keepends=True)
    registers = b"[   41.250250] x1 : 0000000000000000\r\n" * 1500
    write(tmp_path / "log", [CHATTER, *lines[:2], registers, *lines[2:], CHATTER])
    (oops,) = known(tmp_path / "log")
    assert [each.function for each in oops.frames] == ["probe_lamp", "really_probe"]


def test_what_a_killed_hub_had_not_saved_is_found_again_once(tmp_path):
    write(log := tmp_path / "log", [wire(GURU)], Watch(tmp_path))
    saved = json.loads((log / FILE_NAME).read_text()) | {"next_seq": 1}
    write(log, [wire(OOPS)], Watch(tmp_path))
    (log / FILE_NAME).write_text(json.dumps(saved))
    assert [each.kind for each in known(log)] == ["panic", "oops"]


def test_new_rules_apply_to_what_was_logged_before(tmp_path):
    write(log := tmp_path / "log", [wire(GURU), b"MELTDOWN\r\n"], Watch(tmp_path))
    (tmp_path / "incidents.toml").write_text("[[crash]]\ncontains = 'MELTDOWN'")
    assert [each.cause for each in known(log)] == ["LoadProhibited", "MELTDOWN"]


@pytest.mark.parametrize("content", ['{"format": 2, "incidents": 5}', '{"form'])
def test_an_unreadable_file_is_reported_and_a_newer_one_kept(tmp_path, call, content):
    write(log := tmp_path / "logs/old", [wire(GURU)])
    (log / FILE_NAME).write_text(content)
    result = call("incidents", connection_id="old")
    assert len(result["crashes"]) == 1
    assert "only the incidents that are still in the log" in result["warnings"][0]
    assert ((log / FILE_NAME).read_text() == content) == ("2" in content)


def test_a_boot_loop_keeps_its_count_and_pushes_nothing_out():
    kept = history.History()
    kept.add([Incident("fault", "rare", 0, 1, 1, text="once")])
    kept.add(Incident("panic", "loop", n * 1000, n, n, text="again") for n in range(2, 10_002))
    kept.trim()
    assert len(kept.incidents) <= history.MAX_INCIDENTS
    assert sum(bool(each.text) for each in kept.incidents) == history.MAX_TEXTS
    rare, loop = history.folded(kept.incidents)
    assert (rare.text, loop.count, loop.first_seq, loop.seq) == ("once", 10_000, 2, 10_001)
    assert kept.dropped_until_ts is None


def test_too_many_sorts_are_bounded_and_said_to_be():
    kept = history.History()
    kept.add(Incident("assert", "", n, n, n, place=f"a.c:{n}") for n in range(2500))
    assert len(kept.incidents) <= history.MAX_INCIDENTS
    assert kept.dropped_until_ts == kept.incidents[0].ts - 1


@pytest.mark.parametrize("torn", [b"\x1b", b"\x1b[0;3"])
def test_an_escape_sequence_that_broke_off_hides_nothing_on_the_next_line(tmp_path, torn):
    crash = b"assert failed: publish mqtt.c:88 (ok)\r\n"
    write(tmp_path / "log", [CHATTER + torn + b"\r\n" + crash + CHATTER], Watch(tmp_path))
    assert [each.kind for each in known(tmp_path / "log")] == ["assert"]
