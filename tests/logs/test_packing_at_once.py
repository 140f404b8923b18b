"""Under a heavy load, busy logs skip their partitions. They are the same logs all the same."""

import asyncio
import contextlib
import errno
import os
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from serial_hub.hub import hub
from serial_hub.links.local.transport import SelectorTransport
from serial_hub.logs import listing, load, writer
from serial_hub.logs.appender import LogAppender
from serial_hub.logs.archive.archiver import Archiver
from serial_hub.logs.folder import LogFolder
from serial_hub.logs.listing import is_archive, log_files
from serial_hub.logs.load import LoadGauge
from serial_hub.logs.records import Received, Sent
from serial_hub.logs.retention import Retention
from serial_hub.logs.search import Query, search
from serial_hub.logs.view import LogView
from serial_hub.settings import DEFAULT_RETAIN_BYTES, MIB
from support.waiting import eventually

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows always writes partitions")

DEFAULT = Retention(DEFAULT_RETAIN_BYTES, 8 * MIB, 1000, True, True, 2048 * MIB)


class Log:
    def __init__(self, path, charset="utf-8", retention=DEFAULT):
        self.folder = LogFolder(path, retention)
        self.folder.is_busy = True
        self.end, self.ts = self.folder.header.next_offset, 10**12
        self.appender = LogAppender(self.folder, charset, 1000, lambda: self.end)

    def add(self, *steps, finish=False):
        """Bytes are received, a text is written, and a number moves the clock. Then one turn."""
        for step in steps:
            if isinstance(step, bytes):
                self.appender.queue.append(Received(self.end, step, self.ts, b"*" in step))
                self.end += len(step)
            elif isinstance(step, str):
                self.appender.queue.append(Sent(self.end, step.encode(), self.ts, "ada"))
            else:
                self.ts += step
        self.appender.turn(finish, 60)

    def close(self):
        self.appender.close()


@pytest.fixture
def log(tmp_path):
    with contextlib.closing(Log(tmp_path / "s")) as log:
        yield log


def stream(view):
    entries = list(view.walk())
    assert [entry.seq for entry in entries] == list(range(1, len(entries) + 1))
    return b"".join(bytes.fromhex(entry.hex) for entry in entries)


def found(folder, **query):
    return [hit.entry for hit in search([LogView(folder)], Query(**query), {})]


FRAGMENTS = [b"a", b"b", b"\n", b"\r\n", b"\r", b"\xc3", b"\xa9", b"\x1b[31m", b"\x08", b"ab\n"]
received = st.lists(st.sampled_from(FRAGMENTS), min_size=1).map(b"".join)
step = received | st.sampled_from([b"*\n", b"x" * 3000, "?", 1, 500, -1000])


@settings(max_examples=100)
@given(
    st.lists(
        st.tuples(st.sampled_from([True, True, False]), st.lists(step, max_size=5)), max_size=12
    ),
    st.sampled_from(["utf-8", "latin-1", "shift_jis"]),
)
def test_no_entry_and_no_answer_depends_on_when_a_log_was_busy(turns, charset):
    def answers(path, may_be_busy):
        with contextlib.closing(Log(path, charset)) as log:
            for is_busy, steps in turns:
                log.folder.is_busy = is_busy and may_be_busy
                log.add(*steps)
            log.add(finish=True)
            assert (log.appender.error, log.folder.files()) == (None, log_files(path))
        queries = [{"contains": "ab"}, {"contains": "aé"}, {"contains": "a", "time_to": 10**12}]
        return list(LogView(path).walk()), [found(path, **query) for query in queries]

    with (
        tempfile.TemporaryDirectory() as root,
        mock.patch.object(os, "fsync"),
        mock.patch.object(LogAppender, "_unfinished_is_due", return_value=False),
    ):
        assert answers(Path(root, "busy/s"), True) == answers(Path(root, "plain/s"), False)


def test_a_slow_line_is_found_by_the_time_at_which_it_began(log):
    for part in (b"Connecting", b".", b".", b".", b" done\n"):
        log.add(part, 500, finish=True)
    (line,) = found(log.folder.path, contains="Connecting", time_to=10**12)
    assert line.line == "Connecting... done"


@pytest.mark.parametrize("is_power_cut", [False, True])
def test_a_crash_at_any_step_keeps_all_that_was_confirmed(tmp_path, log, is_power_cut):
    folder, crashes, confirmed = log.folder.path, [], [0]
    synced_sizes, synced_names = {}, {}
    log.appender.on_synced = confirmed.append

    def snapshot():
        copy = Path(shutil.copytree(folder, tmp_path / f"{len(crashes)}/s"))
        for path in folder.glob("archive-*") if is_power_cut else ():
            content, inode = path.read_bytes(), path.stat().st_ino
            (copy / path.name).unlink()
            # The name on the disk is the last that was synced, or else any later one.
            if name := path.name if len(crashes) % 2 else synced_names.get(inode):
                (copy / name).write_bytes(content[: synced_sizes.get(inode, 0)])
        crashes.append((copy, confirmed[-1] if is_power_cut else log.folder.header.next_offset))

    def fsync(descriptor):
        snapshot()
        synced_sizes[os.fstat(descriptor).st_ino] = os.fstat(descriptor).st_size
        if os.path.samestat(os.fstat(descriptor), folder.stat()):
            synced_names.update({path.stat().st_ino: path.name for path in folder.iterdir()})

    def rename(*arguments, real=os.rename, **options):
        snapshot()
        real(*arguments, **options)
        snapshot()

    lines = [b"line %d\n" % number for number in range(7)]
    with mock.patch.multiple(os, fsync=fsync, rename=rename):
        for line in lines:
            log.add(line, finish=True)
    assert confirmed[-1] == len(b"".join(lines))
    for crashed, safe in crashes:
        with mock.patch.object(os, "fsync"), contextlib.closing(Log(crashed)) as reopened:
            kept = b"".join(lines)[: reopened.end]
            assert len(kept) >= safe
            reopened.folder.is_busy = False
            reopened.add(b"after\n")
        entries = list(LogView(crashed).walk())
        assert bytes.fromhex("".join(entry.hex for entry in entries)) == kept + b"after\n"
        assert [entry.seq for entry in entries] == sorted({entry.seq for entry in entries})


def test_a_file_is_not_closed_under_a_slow_sync(log):
    began, may_end, confirmed = threading.Event(), threading.Event(), []
    log.appender.on_synced = confirmed.append

    def fsync(descriptor):
        if not began.is_set():
            before = os.fstat(descriptor)
            began.set()
            may_end.wait()
            assert os.path.samestat(before, os.fstat(descriptor))

    with mock.patch.object(os, "fsync", fsync):
        log.add(b"packed\n")
        began.wait()
        log.folder.is_busy = False
        rolling = threading.Thread(target=log.add, args=[b"plain\n"])
        rolling.start()
        rolling.join(0.05)
        confirmed_early = list(confirmed)
        may_end.set()
        rolling.join()
        log.add(finish=True)
    assert (log.appender.error, confirmed_early, confirmed) == (None, [], [7, 13])


@pytest.mark.parametrize("before", [b"", b"one\n"])
@pytest.mark.parametrize("stays_busy", [True, False])
def test_what_a_full_disk_refuses_is_written_later_and_once(log, before, stays_busy):
    log.add(before)
    with mock.patch.object(os, "rename", side_effect=OSError(errno.ENOSPC, "No space")):
        log.add(b"two\nthree\nfo")
    assert "No space" in log.appender.error
    assert stream(LogView(log.folder.path)) == before
    log.folder.is_busy = stays_busy
    log.add(b"ur\n")
    assert stream(LogView(log.folder.path)) == before + b"two\nthree\nfour\n"


def test_a_view_keeps_its_entries_while_the_file_is_renamed_under_every_listing(log):
    log.add(b"line\n")

    def names(folder, real=listing._names):
        listed = real(folder)
        log.add(b"line\n")
        return listed

    with mock.patch.object(listing, "_names", names):
        view = LogView(log.folder.path)
    seen = stream(view)
    log.add(b"later\n")
    assert seen.startswith(b"line\nline\n")
    assert stream(view) == seen


def test_logging_goes_on_when_the_folder_is_removed(log):
    log.add(b"before\n")
    shutil.rmtree(log.folder.path)
    log.add(b"after\n")
    assert [(each.seq, each.line) for each in LogView(log.folder.path).walk()] == [(2, "after")]


def test_the_total_never_takes_the_file_that_is_growing(tmp_path, log):
    log.folder.is_busy = False
    log.add(b"plain\n")
    log.folder.is_busy = True
    log.add(b"packed\n")
    Archiver(tmp_path, Retention(DEFAULT_RETAIN_BYTES, MIB, 0, True, True, 1), bool).catch_up()
    log.add(b"later\n")
    assert [entry.line for entry in LogView(log.folder.path).walk()] == ["packed", "later"]
    assert log.folder.displaced_ts is None


@pytest.mark.parametrize(
    "retention", [Retention(0, MIB, 0, archives=True), Retention(MIB, MIB, 0, archives=False)]
)
def test_a_log_that_is_set_to_stay_plain_does(tmp_path, retention):
    with contextlib.closing(Log(tmp_path / "s", retention=retention)) as log:
        log.add(b"line\n")
    assert [is_archive(name) for name in log_files(tmp_path / "s")] == [False]


@pytest.mark.parametrize(
    ("rates", "busy"),
    [([92_160] * 64 + [11_520], 64), ([92_160] * 32, 0), ([30e6], 0), ([11_520] * 512, 0)],
)
def test_only_many_fast_ports_make_a_heavy_load(rates, busy):
    gauge = LoadGauge()
    assert not gauge.measure(dict.fromkeys(range(len(rates)), 10**9), 100)
    ends = {number: 10**9 + rate for number, rate in enumerate(rates)}
    assert gauge.measure(ends, 101) == set(range(busy))
    assert not gauge.measure(ends, 102)


def test_what_a_heavy_load_left_queued_is_packed_too(tmp_path, monkeypatch):
    is_heavy = iter([True])

    def measure(gauge, ends, now):
        return set(ends) if next(is_heavy, False) else set()

    async def main():
        log = writer.LogWriter(LogFolder(tmp_path / "s", DEFAULT), "utf-8", 0, writer.LogFlusher())
        for offset in range(0, 1_000_000, 10_000):
            log.add(Received(offset, b"some text\n" * 1000, 0))
        while log.appender.has_unwritten:
            await asyncio.sleep(0.01)
        await log.close()

    monkeypatch.setattr(LoadGauge, "measure", measure)
    monkeypatch.setattr(writer, "TURN_S", 0.001)
    asyncio.run(main())
    packed = filter(is_archive, log_files(tmp_path / "s"))
    assert max(map(listing.last_seq_of, packed)) > 90_000


def test_no_log_waits_for_two_rounds(tmp_path, monkeypatch):
    """A killed hub would lose twice as much of it."""
    turns = []

    def slow_turn(appender, turn_s):
        turns.append(appender)
        time.sleep(0.001)
        return False

    async def main():
        flusher = writer.LogFlusher()
        folders = [LogFolder(tmp_path / f"s{number}", DEFAULT) for number in range(12)]
        logs = [writer.LogWriter(folder, "utf-8", 0, flusher) for folder in folders]
        for log in logs[:-1]:
            log.add(Received(0, b"line\n", 0))
        while not turns:
            await asyncio.sleep(0)
        logs[-1].add(Received(0, b"late\n", 0))
        while len(turns) < 2 * len(logs):
            await asyncio.sleep(0.01)
        for log in logs:
            await log.close()
        assert turns[: 2 * len(logs)] == 2 * [log.appender for log in logs]

    monkeypatch.setattr(LogAppender, "routine_turn", slow_turn)
    asyncio.run(main())


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux polls")
@pytest.mark.parametrize("ending", ["reply", "unplugged"])
def test_a_polled_port_loses_nothing_and_answers_as_any_other(
    call, device, monkeypatch, tmp_path, ending
):
    for name in ("BUSY_BYTES_PER_S", "HEAVY_BYTES_PER_S", "HEAVY_LOGS", "WINDOW_S"):
        monkeypatch.setattr(load, name, 0)
    monkeypatch.setattr(writer, "CROWD_LOGS", 0)
    real_poll, sent = SelectorTransport._poll, []

    def poll(transport):
        """The device is never silent."""
        sent.append(b"line %d\n" % len(sent))
        device.send(sent[-1])
        real_poll(transport)

    def has_been_polled():
        sent.append(b"start\n")
        device.send(sent[-1])
        call("get_status")  # The hub runs only during a call.
        return any(tmp_path.rglob("*.pack")) and sum(b"line" in each for each in sent) > 2

    monkeypatch.setattr(SelectorTransport, "_poll", poll)
    call("open", port=device.path)
    eventually(has_been_polled)
    if ending == "unplugged":
        monkeypatch.setattr(device, "send", lambda data: None)
        device.unplug()
        eventually(lambda: "unplugged" in str(call("log_query", dir="event")))
    else:
        device.send(b"done\n")
        text = call("read", match="done\n", wait_ms=20_000, max_bytes=MIB)["text"]
        assert b"".join(sent).startswith(text.encode().removesuffix(b"done\n"))
        eventually(lambda: call("log_query", contains="done")["count"] == 1)


def test_ports_share_memory_unless_they_ask_for_a_size(call, new_device, monkeypatch):
    monkeypatch.setattr(hub, "SHARED_CAPACITY", 6 * MIB)
    sizes = [{"rx_buffer_size": 8 * MIB}, {}, {}]
    ids = [call("open", port=new_device().path, **size)["connection_id"] for size in sizes]

    def size_mib(connection_id):
        (status,) = call("get_status", connection_id=connection_id)["connections"]
        return status["rx_buffer_size"] / MIB

    assert list(map(size_mib, ids)) == [8, 3, 3]
    call("close", connection_id=ids.pop())
    assert list(map(size_mib, ids)) == [8, 4]
