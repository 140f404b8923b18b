"""The stream, the line splitter and the search, against simple models."""

import collections
import contextlib
import itertools
import tempfile
from pathlib import Path
from unittest import mock

from hypothesis import given
from hypothesis import strategies as st

from serial_hub.hub import byte_queue
from serial_hub.hub.timeline import Timeline
from serial_hub.logs import partition, view
from serial_hub.logs.folder import LogFolder
from serial_hub.logs.lines import MAX_LINE_BYTES, LineSplitter
from serial_hub.logs.records import Position, Received, Sent, gap_event
from serial_hub.logs.replay import replay
from serial_hub.logs.retention import Retention
from serial_hub.logs.search import Query, search
from serial_hub.pieces import Chunk, Gap

texts = st.lists(st.sampled_from([b"a", b"b", b"\n", b"\r\n", "é".encode()])).map(b"".join)
chunks = st.lists(st.binary(min_size=1) | texts.filter(bool) | st.just(b"x" * 3000), max_size=12)


def split(pieces, pauses):
    splitter, offset, ts = LineSplitter("s", 1, "utf-8"), 0, 0
    for data, pause in zip(pieces, itertools.cycle(pauses or ["none"]), strict=False):
        ts += 500 * (pause == "time")
        if pause == "write":
            splitter.add(Sent(offset, b"?", ts, "someone"))
        splitter.add(Received(offset, data, ts))
        offset += len(data)
    splitter.cut()
    return splitter.entries


pauses = st.lists(st.sampled_from(["none", "time", "write"]))


@contextlib.contextmanager
def stored(entries):
    """In blocks and partitions so small that every boundary is met."""
    with tempfile.TemporaryDirectory() as root, mock.patch.object(partition, "BLOCK_BYTES", 300):
        with contextlib.closing(LogFolder(Path(root) / "s", Retention(0, 1000, 0))) as folder:
            folder.append(list(entries))
        yield view.LogView(folder.path)


@given(chunks, pauses)
def test_received_entries_joined_are_the_exact_stream(pieces, pauses):
    entries = split(pieces, pauses)
    received = [entry for entry in entries if entry.dir == "rx"]
    assert bytes.fromhex("".join(entry.hex for entry in received)) == b"".join(pieces)
    assert [entry.seq for entry in entries] == list(range(1, len(entries) + 1))
    assert all(before.end == after.offset for before, after in itertools.pairwise(entries))
    assert all(
        e.bytes <= MAX_LINE_BYTES and b"\n" not in bytes.fromhex(e.hex)[:-1] for e in received
    )


@given(chunks, st.lists(st.sampled_from([1, 1, 90, 199, 200, -150]), min_size=1))
def test_reads_split_together_give_the_entries_that_they_give_apart(pieces, steps_ms):
    offsets = itertools.accumulate(map(len, pieces), initial=0)
    times = itertools.accumulate(itertools.cycle(steps_ms))
    queue = collections.deque(map(Received, offsets, pieces, times))
    apart, together = LineSplitter("s", 1, "utf-8"), LineSplitter("s", 1, "utf-8")
    for record in queue:
        apart.add(record)
    while queue:
        together.add_run(together.take_run(queue, 10_000) or [queue.popleft()])
    assert (together.entries, together.unfinished) == (apart.entries, apart.unfinished)


def test_a_log_that_is_behind_takes_seconds_of_lines_in_one_run():
    queue = collections.deque(Received(n * 5, b"ne\nli", n * 20) for n in range(100))
    assert len(LineSplitter("s", 1, "utf-8").take_run(queue, 10_000)) == 100


@given(chunks, pauses, st.integers(0, 200), st.integers(0, 7000))
def test_any_stretch_can_be_read_back_from_the_log(pieces, pauses, start, length):
    whole = b"".join(pieces)
    start = min(start, len(whole))
    with stored(split(pieces, pauses)) as log:
        read = list(replay(log, Position(start), Position(min(start + length, len(whole)))))
        read = [record for record in read if isinstance(record, Received)]
    assert b"".join(piece.data for piece in read) == whole[start : start + length]


@given(texts, st.integers(1, 3), pauses, st.booleans())
def test_a_search_finds_every_match_wherever_lines_are_cut(text, step, pauses, descending):
    needle = "aé".encode()
    entries = split([text[at : at + step] for at in range(0, len(text), step)], pauses)
    with stored(entries) as log:
        hits = [h.entry for h in search([log], Query(contains="aé", descending=descending), {})]
    starts = [at for at in range(len(text)) if text.startswith(needle, at)]
    for at in starts:
        assert any(hit.offset <= at < hit.end for hit in hits)
    for hit in hits:
        assert any(hit.offset < at + len(needle) and at < hit.end for at in starts)
    assert [hit.seq for hit in hits] == sorted({hit.seq for hit in hits}, reverse=descending)


@mock.patch.object(byte_queue, "PAGE_BYTES", 4)
@given(
    st.lists(st.binary(min_size=1, max_size=9) | st.integers(1, 9) | st.none() | st.just("read")),
    st.integers(1, 30),
    st.integers(1, 7),
)
def test_a_reader_gets_each_byte_or_a_gap_for_it(events, capacity, step):
    timeline, truth, seen = Timeline(0, capacity), [], []
    position = timeline.live_end
    for event in [*events, "read"]:
        while event == "read" and (found := timeline.next_piece(position, timeline.end, step))[0]:
            seen.append(found[0])
            position = found[1]
        if isinstance(event, bytes):
            timeline.append(event, 1)
            truth += event
        elif event != "read":
            timeline.mark(gap_event(timeline.end, event, "lost", 1))
            truth += [None] * (event or 0)

    assert [piece.offset for piece in seen] == [0, *(piece.end for piece in seen)][: len(seen)]
    assert position.offset == len(truth)
    assert all(list(p.data) == truth[p.offset : p.end] for p in seen if isinstance(p, Chunk))
    gaps = [piece for piece in seen if isinstance(piece, Gap)]
    if all(gap.reason == "lost" for gap in gaps):
        assert [gap.size for gap in gaps] == [e for e in events if not isinstance(e, bytes | str)]
