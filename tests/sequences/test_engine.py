"""Both formats on simulated input, where time is exact."""

import asyncio
import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from serial_hub.logs.records import Received
from serial_hub.sequences import engine
from serial_hub.sequences.inbox import Inbox
from serial_hub.sequences.line import SimulatedLine
from serial_hub.sequences.mcp_uart.actions import compile_actions
from serial_hub.sequences.mcp_uart.profile import FrameFormat, Profile
from serial_hub.sequences.mcp_uart.results import DutRun, smoke_result
from serial_hub.sequences.pack import Pack, compile_macro
from serial_hub.sequences.results import EVERYTHING, fitted
from support.scripts import action, contains, equals, pack_of, profile_of, send

ECHO, RESULT, OTHER = "010000fe", "010203f9", "090000f6"
SILENCE = ""
FRAME = action("send-frame", cmd=1)
EXCHANGE = [FRAME, action("expect-echo", timeoutMs=2000), action("get-result", timeoutMs=1000)]


def run_macro(steps, reads):
    plan = compile_macro("m", Pack.parse("p", pack_of(*steps).encode()).expand("m", None)[1])
    return asyncio.run(engine.run(plan, SimulatedLine(map(str.encode, reads), plan)))


def run_command(actions, reads, judge=None):
    profile = Profile.parse("chip", profile_of(*actions, judge=judge).encode())
    (command,) = profile.commands
    plan = compile_actions("", command.actions, profile.frame)
    line = SimulatedLine(map(bytes.fromhex, reads))
    return DutRun.judged(asyncio.run(engine.run(plan, line, profile.frame)), command)


def result_of(actions, reads, judge=None):
    return run_command(actions, reads, judge).in_full(EVERYTHING)


@pytest.mark.parametrize(
    ("step", "reads", "is_met", "received"),
    [
        (contains("PONG"), ["PO", "NG\n", "more"], True, b"PONG"),
        (contains("PONG"), ["PO", SILENCE, "NG"], False, b"PO"),
        (contains("PONG", max_bytes=5), ["..PONG"], False, b"..PON"),
        (contains("4f 4b", encoding="hex"), ["OK"], True, b"OK"),
        (contains(""), [], False, b""),
        (equals("OK"), ["O", "K", SILENCE, "more"], True, b"OK"),
        (equals("OK"), ["OK", "\r\n"], False, b"OK\r\n"),
        (equals(" OK", trim=True), ["\r\nOK\r\n"], True, b"\r\nOK\r\n"),
        (equals(""), [], True, b""),
    ],
)
def test_what_an_expect_takes(step, reads, is_met, received):
    outcome = run_macro([step], reads)
    assert (outcome.succeeded, outcome.records[0].received) == (is_met, received)


@pytest.mark.parametrize(
    "reads", [["PONG", "OK"], ["PO", "NG", "\r\n", "O", "K"], ["PONG", SILENCE, "OK"]]
)
def test_each_equals_takes_its_own_simulated_reply(reads):
    steps = [send("a"), equals("PONG", trim=True), send("b"), equals("OK")]
    assert run_macro(steps, reads).succeeded


def test_what_follows_a_match_is_left_for_the_next_expect_but_not_for_the_next_command():
    reads = ["ready, id 42"]
    assert run_macro([contains("ready,"), contains("id"), equals(" 42")], reads).succeeded
    assert not run_macro([contains("ready,"), send("id?"), contains("42")], reads).succeeded


def test_choices_may_be_in_any_letter_case():
    step = {"type": "Expect", "op": "EQUALS", "data": "4f4b", "encoding": "Hex"}
    assert run_macro([step], ["OK"]).succeeded
    repeat = action("Repeat", times=2, steps=[action("SEND-FRAME", cmd=1)], logRepeat="Each")
    assert result_of([repeat], [])["sent"] == [ECHO] * 2


def test_a_macro_sends_exact_bytes_and_stops_at_the_first_failure():
    both_alphabets = [send("+/8=", encoding="base64"), send("-_8", encoding="base64")]
    outcome = run_macro([send("é"), *both_alphabets, contains("x"), send("never")], [])
    assert outcome.sent == ["é".encode(), b"\xfb\xff", b"\xfb\xff"]
    assert outcome.records[-1].message == "nothing arrived within 1000 ms"


@pytest.mark.parametrize(
    ("length", "index", "checksum", "frame"),
    [
        (4, 3, "sum", "f0210314"),
        (4, 3, "sum-complement", "f02103eb"),
        (4, 0, "xor", "d2f02103"),
        (6, 5, "sum", "f02103000014"),
    ],
)
def test_a_frame_has_the_length_and_checksum_of_its_profile(length, index, checksum, frame):
    shape = FrameFormat(length=length, checksumIndex=index, checksum=checksum)
    assert shape.build(0xF0, 0x21, 0x03).hex() == frame
    assert shape.holds(bytes.fromhex(frame))


@given(st.lists(st.binary(max_size=6) | st.just(bytes.fromhex(RESULT))), st.integers(1, 9))
def test_every_byte_is_a_frame_or_stray_wherever_the_stream_is_cut(parts, step):
    shape, data = FrameFormat(length=4, checksumIndex=3, checksum="sum-complement"), b"".join(parts)
    whole, cut = Inbox(shape), Inbox(shape)
    whole.add(Received(0, data, 0))
    for at in range(0, len(data), step):
        cut.add(Received(at, data[at : at + step], 0))
    assert (cut.frames, cut.extras) == (whole.frames, whole.extras)
    assert 4 * len(cut.frames) + len(cut.extras) == len(data)
    assert all(data.startswith(frame.data, frame.offset) for frame in cut.frames)


@pytest.mark.parametrize(
    ("judge", "failed"),
    [
        ({"echoMatches": True, "resultEchoesCmd": True, "bytes": {"2": "0x03"}}, []),
        ({"bytes": {"1": 2, "2": "0x5A"}}, ["bytes[2]: expected 5a, got 03 in frame 1"]),
        ({"resultIdx": 0, "bytes": {"1": 2}}, ["bytes[1]: expected 02, got 00 in frame 0"]),
        ({"resultIdx": 2, "resultEchoesCmd": True}, ["resultEchoesCmd: frame 2 never arrived"]),
        ({"framesBytes": [None, {"1": 7}]}, ["framesBytes[1][1]: expected 07, got 02 in frame 1"]),
        ({"extraContains": "55"}, []),
        ({"extraContains": "0203"}, ["extraContains: 0203 is not among the bytes outside frames"]),
    ],
)
def test_a_judge_names_the_check_that_fails(judge, failed):
    result = result_of(EXCHANGE, [ECHO, RESULT + "55"], judge)
    assert (result["verdict"], result["failedChecks"]) == ("FAIL" if failed else "PASS", failed)


def test_a_wrong_echo_and_a_wrong_command_are_named():
    actions = [FRAME, action("collect-frames", count=2, timeoutMs=5)]
    result = result_of(actions, [OTHER, OTHER], {"echoMatches": True, "resultEchoesCmd": True})
    assert [each["check"] for each in result["failures"]] == ["echoMatches", "resultEchoesCmd"]


def test_bytes_that_wake_the_chip_are_not_what_it_must_echo():
    actions = [action("send-raw", hex="55"), *EXCHANGE]
    assert result_of(actions, [ECHO, RESULT], {"echoMatches": True})["verdict"] == "PASS"


def test_stale_frames_are_passed_over_and_lost_frames_sent_again():
    result = result_of(EXCHANGE, [OTHER, SILENCE, ECHO, SILENCE, RESULT], {"echoMatches": True})
    assert [frame["hex"] for frame in result["frames"]] == [ECHO, RESULT]
    assert bytes(result["extras"]).hex() == OTHER
    assert (result["verdict"], result["sent"], result["elapsedMs"]) == ("PASS", [ECHO] * 4, 1200)


def test_a_time_out_is_never_a_mere_report():
    result = result_of(EXCHANGE, [ECHO, "0102"])
    assert (result["verdict"], len(result["sent"])) == ("TIMEOUT", 4)
    assert result["failedChecks"] == [
        "actions[2] get-result: a result frame did not arrive within 1000 ms"
    ]
    assert result["failures"][0]["received"]["hex"] == "0102"


def test_an_expected_stray_byte_cannot_begin_a_frame():
    actions = [FRAME, action("expect-extra", hex="f9", timeoutMs=5), EXCHANGE[2]]
    assert [each["hex"] for each in result_of(actions, ["f9", RESULT])["frames"]] == [RESULT]


def test_clear_state_forgets_frames_and_stray_bytes():
    result = result_of([*EXCHANGE, action("clear-state")], [ECHO, RESULT + "55"])
    assert (result["frames"], result["extras"]) == ([], [])


@pytest.mark.parametrize(
    ("fields", "reads", "attempts", "sent"),
    [
        ({"matchHex": "0102"}, [SILENCE, OTHER, SILENCE, RESULT], 3, 3),
        ({"framesCount": 2}, [OTHER, SILENCE, OTHER], 2, 2),
        ({"matchHex": "f655", "matchMode": "raw-hex"}, [SILENCE, OTHER, "55"], 2, 2),
        ({"matchHex": "0102", "twoPhase": True}, [SILENCE, SILENCE, ECHO, RESULT], 2, 4),
    ],
)
def test_a_poll_probes_until_it_matches_and_times_the_recovery(fields, reads, attempts, sent):
    poll = action("poll", send={"frame": {"cmd": 1}}, intervalMs=100, timeoutMs=900, **fields)
    result = result_of([action("wait", ms=7), action("wait", ms=30, baseline=True), poll], reads)
    assert (result["steps"][2]["attempts"], len(result["sent"])) == (attempts, sent)
    assert result["recoveryMs"] == 30 + 100 * (attempts - 1)


@pytest.mark.parametrize(("ignores", "verdict"), [(True, "TIMEOUT"), (False, "REPORT")])
def test_a_poll_takes_earlier_frames_only_if_asked(ignores, verdict):
    poll = action("poll", send={"hex": "00"}, matchHex="0102", intervalMs=5, timeoutMs=20)
    actions = [*EXCHANGE, poll | {"ignoreExisting": ignores}]
    assert result_of(actions, [ECHO, RESULT])["verdict"] == verdict


@pytest.mark.parametrize(
    ("fields", "completed", "records"),
    [({}, 2, 2), ({"abortOnFail": True}, 1, 2), ({"logRepeat": "each"}, 2, 7)],
)
def test_a_repeat_counts_its_rounds_and_always_shows_a_failed_step(fields, completed, records):
    body = [FRAME, action("collect-frames", count=1, timeoutMs=5)]
    repeat = action("repeat", times=3, steps=body, **fields)
    result = result_of([repeat], [ECHO, SILENCE, ECHO])
    assert (result["steps"][0]["completed"], len(result["steps"])) == (completed, records)
    assert "actions[0].steps[1] collect-frames" in result["failedChecks"][1]


def test_a_long_smoke_result_is_bounded_and_keeps_its_failure():
    good = run_command(EXCHANGE, [ECHO, RESULT * 2000], {})
    bad = run_command(EXCHANGE, [ECHO, RESULT], {"bytes": {"1": 0}})
    runs = [*itertools.repeat(good, 400), bad, good]
    result = fitted(lambda detail: smoke_result(runs, len(runs), detail), 10_000)
    assert len(json.dumps(result)) <= 10_000
    assert result["steps"][-1]["failures"][0]["received"]["hex"] == RESULT
    assert (result["passed"], len(result["steps"]) + result["omitted"]["steps"]) == (401, 402)


def test_a_smoke_run_that_judges_nothing_has_not_passed():
    result = smoke_result([run_command(EXCHANGE, [ECHO, RESULT])], 1, EVERYTHING)
    assert (result["allPassed"], result["report"]) == (False, 1)
