"""libFuzzer on the C parsers. What it finds in frames and records goes to the Python parsers too.

A run is short and seeded, unless FUZZ_SECONDS asks for a long one, as `make fuzz` does.
"""

import contextlib
import json
import os
import subprocess

import msgpack
import pytest

from firmware.far_ends import UPGRADE
from firmware.harness import HELLO, NEVER, SETTINGS
from protocol.test_codecs import as_the_probe_prints, decode_in_c, decode_in_python, seal
from serial_hub.bridge import config_record
from serial_hub.bridge.codec import MAX_BODY_BYTES, Op
from support.firmware import ROOT, Program, fuzzer

SECONDS = os.environ.get("FUZZ_SECONDS")
pytestmark = [pytest.mark.timeout(0)] if SECONDS else []


def golden(name):
    return json.loads((ROOT / "protocol/golden" / name).read_text())


def envelopes(name, key):
    return [bytes.fromhex(case[key]) for cases in golden(name).values() for case in cases]


def repeats_a_key(body):
    """The spec leaves open what such a body means."""
    repeats = []
    with contextlib.suppress(ValueError, TypeError):
        msgpack.unpackb(
            body, object_pairs_hook=lambda pairs: repeats.append(len(dict(pairs)) < len(pairs))
        )
    return any(repeats)


@pytest.fixture
def fuzz(tmp_path):
    """Runs a fuzzer, and returns the inputs that reached new code."""

    def run(name, seeds, runs):
        corpus = tmp_path / "corpus"
        corpus.mkdir()
        for number, seed in enumerate(seeds):
            (corpus / str(number)).write_bytes(seed)
        extent = [f"-max_total_time={SECONDS}"] if SECONDS else ["-seed=1", f"-runs={runs}"]
        command = [fuzzer(name), *extent, "-timeout=20", f"-max_len={MAX_BODY_BYTES // 4}", corpus]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, errors="replace")
        assert result.returncode == 0, f"the input is in {tmp_path}\n{result.stderr[-6000:]}"
        print(name, *result.stderr.splitlines()[-1:])
        return [found for path in corpus.iterdir() if not repeats_a_key(found := path.read_bytes())]

    return run


@pytest.fixture
def probe():
    with contextlib.closing(Program("codec_probe")) as program:
        yield program


def test_frames(fuzz, probe):
    frames = envelopes("frames.json", "frame")
    for found in fuzz("fuzz_frame", frames + [frame[5:-4] for frame in frames], 100_000):
        for stream in (found, seal(found)):
            assert decode_in_c(probe, stream) == decode_in_python(stream), found


def test_configuration_records(fuzz, probe):
    bodies = [record[5:-4] for record in envelopes("config_records.json", "record")]
    for found in fuzz("fuzz_config", bodies, 20_000):
        record = seal(found, config_record.MAGIC)
        in_c = probe.ask("record", record)
        try:
            assert in_c == as_the_probe_prints(config_record.decode(record)), found
        except config_record.BadRecordError:
            assert in_c[0][0] == "fault", found


def test_requests(fuzz):
    def piece(kind, content):
        return bytes([kind, len(content)]) + content

    def request(op, **fields):
        return piece(0, msgpack.packb({"id": op, "op": op, **fields}))

    effect = {"n": 1, "deadline": NEVER}
    span = {"uart": 0, "boot": 1, "end": 300}
    hello = request(Op.HELLO, **HELLO | {"token": bytes(32)}, uart=0, epoch=1)
    traffic = piece(70, b"line\n" * 40) + piece(1, b"\0") + piece(70, b"OK\r\n" * 50)
    talks = [
        request(Op.PING) + request(Op.STATUS) + request(Op.CLOSE),
        request(Op.READ, offset=0, event=0, credit=999) + request(Op.CANCEL, request=Op.READ),
        request(Op.CONFIRM, boot=1, offset=9) + request(Op.LOG_STATS, uart=1),
        request(Op.CONFIG, **effect, **SETTINGS)
        + request(Op.BREAK, **effect | {"n": 2}, duration_ms=5),
        request(Op.WRITE, **effect, data=b"a\r\nb", chain=False, char_delay_ms=1, line_delay_ms=2),
        request(Op.WRITE, **effect, data=b"a")
        + request(Op.WRITE, **effect | {"n": 2}, data=b"b", chain=True, after=b"line\nline\n")
        + request(Op.WRITE, **effect | {"n": 3}, data=b"c", chain=True, after=b"line!"),
        request(Op.TRANSACT, **effect, data=b"AT", timeout_ms=5000, match=b"OK", max_bytes=999),
        request(Op.TRANSACT, start=390, timeout_ms=9, idle_ms=1),
        request(Op.LINES, **effect, steps=[{"dtr": True, "hold_ms": 9}, {"rts": False}]),
        request(Op.LOG_EXPORT, **span, offset=0, credit=99, event=0, event_end=2),
        request(Op.LOG_CLEAR, **span) + request(Op.LOG_QUERY, uart=0),
        request(Op.UPDATE_BEGIN, size=2, sha256=bytes(32))
        + request(Op.UPDATE_DATA, offset=0, data=b"ab")
        + request(Op.UPDATE_END),
    ]
    seeds = [hello + traffic + talk + traffic for talk in talks]
    assert len(fuzz("fuzz_request", seeds, 3000)) > len(seeds)


def pieces(*hexes):
    return b"".join(bytes([len(piece)]) + piece for piece in map(bytes.fromhex, hexes))


def test_links(fuzz):
    carriers = golden("carriers.json")
    topic = "0027" + b"serial-hub/golden/down/0123456789abcdef".hex()
    seeds = [
        pieces(*(step.get("broker", "") for step in carriers["mqtt"]), "9003 0001 00"),
        pieces(b"HTTP/1.1 101 OK\r\nUpgrade: websocket\r\n\r\n".hex()),
    ]
    for case in carriers["streams"]:
        sized = [(len(bytes.fromhex(message)), message) for message in case["hub"]]
        seeds.append(pieces(*(f"82 {size:02x} {message}" for size, message in sized)))
        seeds.append(pieces(*(f"30 {41 + size:02x} {topic} {message}" for size, message in sized)))
    assert len(fuzz("fuzz_link", seeds, 10_000)) > len(seeds)


def test_websockets(fuzz):
    ping = golden("carriers.json")["websocket"]["ping"]
    seed = pieces(UPGRADE.hex(), "02 81 01020304 16", ping, "80 fe 0001 01020304 16")
    assert len(fuzz("fuzz_websocket", [seed], 10_000)) > 1


def test_kcp(fuzz):
    datagrams = [each.replace(".", "1") for each in golden("carriers.json")["kcp"].values()]
    assert len(fuzz("fuzz_kcp", [pieces(*datagrams)], 10_000)) > 1


def test_journals(fuzz):
    sectors = (
        bytes.fromhex("".join(each["records"])) for each in golden("journal.json")["sectors"]
    )
    assert len(fuzz("fuzz_journal", [b"".join(s.ljust(512, b"\xff") for s in sectors)], 400)) > 1
