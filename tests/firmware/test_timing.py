"""The core on a virtual clock (virtual_port.c). Times are in ms, and a character takes one."""

import contextlib
import random
from collections import defaultdict

import pytest

from firmware.harness import HELLO, NEVER, SETTINGS, data_of, make_config
from serial_hub.bridge import codec, config_record
from serial_hub.bridge.codec import Err, Op
from support.firmware import Program

KINDS = [None, "data", "overrun", "parity", "framing", "break", "down", "up"]
MS = 1000


class Core:
    def __init__(self, program, ring_bytes=4096, marks=256):
        self.program = program
        self.now = 0
        self.actions = []
        self.answers = defaultdict(list)
        self.decoder = codec.Decoder()
        self.last_id = 0
        program.ask("start", ring_bytes, marks, config_record.encode(make_config()))
        self.request(Op.HELLO, **HELLO, uart=0, epoch=1)

    def arrives(self, at, data=b"", *, kind="data", since=None):
        since = at if since is None else since
        self.program.ask("input", KINDS.index(kind), at * MS, since * MS, data)

    def request(self, op, **fields):
        """Returns the list in which its answers collect."""
        self.last_id += 1
        self.program.ask("request", codec.encode({"id": self.last_id, "op": op, **fields}))
        self.turn()
        return self.answers[self.last_id]

    def effect(self, op, n, deadline=None, **fields):
        return self.request(op, n=n, deadline=deadline * MS if deadline else NEVER, **fields)

    def turn(self):
        for word, value in self.program.ask("turn", self.now):
            if word == "frames":
                for message in self.decoder.feed(bytes.fromhex(value)):
                    self.answers[message.pop("id")].append(message)
            elif word in ("due", "drop_at"):
                setattr(self, word, int(value))
            else:
                detail = bytes.fromhex(value) if word == "write" else f"{word} {value}"
                self.actions.append((self.now / MS, detail))

    def run_until(self, end):
        """Turn whenever the core asks, as a loop that is never late would."""
        self.turn()
        while self.due <= end * MS:
            self.now = max(self.now, self.due)
            self.turn()
        self.now = end * MS
        self.turn()

    def stall_until(self, end):
        self.now = end * MS
        self.run_until(end)


@pytest.fixture
def program():
    with contextlib.closing(Program("virtual_port")) as program:
        yield program


@pytest.fixture
def core(program):
    return Core(program)


def test_baud_change_waits_for_the_last_bit_and_an_equal_one_does_nothing(core):
    write = core.effect(Op.WRITE, 1, data=b"x" * 40)
    core.effect(Op.CONFIG, 2, **SETTINGS)
    core.effect(Op.CONFIG, 3, **SETTINGS)
    core.effect(Op.WRITE, 4, data=b"y")
    core.run_until(39)
    assert write == [{"more": True, "start": 0, "at": 0}]
    core.run_until(100)
    assert write[1:] == [{"written": 40}]
    assert core.actions == [(0, b"x" * 40), (40, "baud 115200"), (40, b"y")]
    assert core.due == NEVER


def test_deadline_stops_a_write_and_the_next_effect_waits_for_the_byte_in_flight(core):
    write = core.request(Op.WRITE, n=1, deadline=10_500, data=b"x" * 40)
    core.effect(Op.CONFIG, 2, **SETTINGS)
    core.run_until(100)
    assert (write[-1]["err"], write[-1]["written"]) == (Err.EXPIRED, 11)
    assert core.actions[1:] == [(11, "baud 115200")]


def test_write_that_left_in_time_succeeds_though_the_loop_stalled_past_its_deadline(core):
    write = core.effect(Op.WRITE, 1, deadline=10, data=b"abc")
    core.stall_until(500)
    assert write[-1] == {"written": 3}


def test_piece_is_written_the_moment_its_after_has_come_and_else_expires(core):
    core.effect(Op.WRITE, 1, data=b"a")
    core.effect(Op.WRITE, 2, data=b"b", chain=True, after=b"OK")
    unanswered = core.effect(Op.WRITE, 3, deadline=80, data=b"c", chain=True, after=b"OK")
    for at, data in ((10, b"O"), (20, b"KO")):
        core.run_until(at - 1)
        core.arrives(at, data)
        core.stall_until(at)
    core.run_until(79)
    assert (core.actions, unanswered, core.due) == ([(0, b"a"), (20, b"b")], [], 80 * MS)
    core.run_until(80)
    assert (unanswered[-1]["err"], unanswered[-1]["written"]) == (Err.EXPIRED, 0)


def test_after_is_not_matched_against_bytes_that_overwrote_the_answer(program):
    core = Core(program, ring_bytes=32)
    core.effect(Op.WRITE, 1, data=b"a")
    core.arrives(5, b"NO" + b"OK" * 16)
    core.stall_until(5)
    late = core.effect(Op.WRITE, 2, data=b"b", chain=True, after=b"OK")
    assert (late[-1]["err"], core.actions) == (Err.UNEXPECTED, [(0, b"a")])


def test_paced_byte_is_not_written_after_its_deadline(core):
    write = core.effect(Op.WRITE, 1, deadline=50, data=b"ab", char_delay_ms=10)
    core.run_until(5)
    core.stall_until(500)
    assert (write[-1]["err"], write[-1]["written"]) == (Err.EXPIRED, 1)
    assert core.actions == [(0, b"a")]


def test_queued_effect_expires_on_time_behind_a_long_one(core):
    core.effect(Op.BREAK, 1, duration_ms=100)
    write = core.effect(Op.WRITE, 2, deadline=30, data=b"x")
    core.run_until(29)
    assert (write, core.due) == ([], 30 * MS)
    core.run_until(200)
    assert write[-1]["err"] == Err.EXPIRED
    assert core.actions == [(0, "break 1"), (100, "break 0")]


def test_pauses_count_from_an_idle_line_and_carry_across_pieces(core):
    core.effect(Op.WRITE, 1, data=b"a\r\nb\rc\r", line_delay_ms=100)
    core.effect(Op.WRITE, 2, data=b"\nd", line_delay_ms=100, char_delay_ms=10, chain=True)
    core.run_until(1000)
    assert core.actions == [(0, b"a\r\n"), (103, b"b\r"), (205, b"c\r"), (217, b"\n"), (328, b"d")]


def test_stall_lengthens_one_line_step_and_shortens_none(core):
    steps = [{"dtr": False, "hold_ms": 100}, {"dtr": True, "rts": False, "hold_ms": 50}]
    lines = core.effect(Op.LINES, 1, steps=[*steps, {"dtr": False}])
    core.stall_until(140)
    core.run_until(1000)
    assert core.actions == [(0, "levels 01"), (140, "levels 10"), (190, "levels 00")]
    assert lines == [{"dtr": False, "rts": False}]


@pytest.mark.parametrize(
    ("terms", "end", "reason"),
    [
        ({"timeout_ms": 1000, "idle_ms": 20}, 6, "idle"),
        ({"timeout_ms": 1000, "idle_ms": 20, "match": b"next"}, 6, "idle"),
        ({"timeout_ms": 15, "idle_ms": 20}, 3, "budget"),
        ({"timeout_ms": 1000, "match": b"onet"}, 4, "match"),
        ({"timeout_ms": 1000, "max_bytes": 7}, 7, "max_bytes"),
    ],
)
def test_watch_is_judged_on_capture_times_though_the_loop_stalled(core, terms, end, reason):
    transact = core.effect(Op.TRANSACT, 1, data=b"??", **terms)
    core.arrives(10, b"one")
    core.arrives(25, b"two")
    core.arrives(60, b"next frame")
    core.stall_until(2000)
    assert transact[-1] == {"start": 0, "end": end, "reason": reason}


def test_chunk_that_took_long_to_arrive_is_no_silence(core):
    watch = core.request(Op.TRANSACT, start=0, timeout_ms=1000, idle_ms=5)
    core.arrives(1, b"a")
    core.arrives(41, b"b" * 40, since=1)
    core.stall_until(100)
    assert watch == [{"start": 0, "end": 41, "reason": "idle"}]


def test_match_that_overlaps_itself_is_found_in_a_ring_shorter_than_it(program):
    core = Core(program, ring_bytes=4)
    watch = core.request(Op.TRANSACT, start=0, timeout_ms=1000, match=b"ababacab")
    core.arrives(1, b"abababababacab...")
    core.stall_until(2)
    assert watch == [{"start": 0, "end": 14, "reason": "match"}]


def test_barrier_lies_after_all_that_the_port_holds(program):
    core = Core(program, ring_bytes=16)
    core.arrives(0, b"stale OK " * 7)
    transact = core.effect(Op.TRANSACT, 1, data=b"?", timeout_ms=10, match=b"OK")
    core.run_until(100)
    assert transact[-1] == {"start": 63, "end": 63, "reason": "budget"}


def test_outage_during_a_stall_still_fails_the_effects(core):
    write = core.effect(Op.WRITE, 1, data=b"x" * 1000)
    core.arrives(5, kind="down")
    core.arrives(6, kind="up")
    core.stall_until(10)
    assert write[-1]["err"] == Err.UART_DOWN


def test_outage_between_two_pieces_breaks_the_chain(core):
    first = core.effect(Op.WRITE, 1, data=b"erase ")
    core.arrives(50, kind="down")
    core.arrives(60, kind="up")
    core.run_until(100)
    late = core.effect(Op.WRITE, 2, data=b"all", chain=True)
    fresh = core.effect(Op.WRITE, 3, data=b"a")
    more = core.effect(Op.WRITE, 4, data=b"b", chain=True)
    core.run_until(200)
    errors = [answers[-1].get("err") for answers in (first, late, fresh, more)]
    assert errors == [None, Err.CHAIN_BROKEN, None, None]
    assert [data for _, data in core.actions if isinstance(data, bytes)] == [b"erase ", b"a", b"b"]


def test_replug_stops_an_effect_even_after_its_events_are_forgotten(core):
    core.arrives(5, kind="down")
    core.arrives(6, kind="up")
    for at in range(10, 50):
        core.arrives(at, kind="overrun")
    core.run_until(100)
    stale = core.effect(Op.WRITE, 1, data=b"erase", events=1)
    fresh = core.effect(Op.WRITE, 2, data=b"a", events=2)  # Other events stop nothing.
    core.run_until(200)
    assert [answers[-1].get("err") for answers in (stale, fresh)] == [Err.REPLUGGED, None]
    assert [data for _, data in core.actions if isinstance(data, bytes)] == [b"a"]


def test_trickle_fills_the_whole_ring_and_only_old_times_blur(program):
    core = Core(program, ring_bytes=1000, marks=64)
    data = random.Random(1).randbytes(1500)
    times = [index + 60_000 * (index // 100) for index in range(len(data))]  # Bursts of 100 ms.
    for at, byte in zip(times, data, strict=True):
        core.arrives(at, bytes([byte]))
    core.stall_until(times[-1])

    gap, *parts, _ = core.request(Op.READ, offset=0, credit=1000)
    assert (gap["missing"], data_of(parts)) == (500, data[500:])
    errors = []
    for part in parts:
        marks = dict(zip(part["times"][::2], part["times"][1::2], strict=True))
        at = marks[0]
        for index in range(len(part["data"])):
            at = marks.get(index, at)
            errors.append(times[part["offset"] + index] - at / MS)
    assert all(0 <= error < 100 for error in errors)
    assert errors[-16:] == [0] * 16


def test_part_with_many_times_is_split_and_loses_none(core):
    for at in range(200):
        core.arrives(at, b".")
    core.stall_until(200)
    *parts, _ = core.request(Op.READ, offset=0, credit=200)
    assert [at for part in parts for at in part["times"][1::2]] == list(range(0, 200 * MS, MS))


def test_line_errors_are_all_counted_but_reported_once_a_second(core):
    for at in range(0, 1500, 100):
        core.arrives(at, kind="parity")
    core.arrives(1500, kind="break")
    core.stall_until(2000)
    events = [(part["kind"], part["at"] / MS) for part in core.request(Op.READ, offset=0, credit=1)]
    assert events == [("parity", 0), ("parity", 1000), ("break", 1500)]
    assert core.request(Op.STATUS)[0]["uarts"][0]["line_errors"] == 16


def test_lost_events_show_as_a_jump_in_their_numbers(core):
    for at in range(40):
        core.arrives(at, kind="overrun")
    core.stall_until(40)
    parts = core.request(Op.READ, offset=0, credit=1)
    assert [part["event"] for part in parts] == list(range(8, 40))


def test_only_a_whole_frame_keeps_a_connection_alive(core):
    core.run_until(3000)
    core.request(Op.PING)
    core.program.ask("request", b"SH")
    core.run_until(9000)
    assert core.drop_at == 13_000 * MS
