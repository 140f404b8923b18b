"""Packs and profiles as users save them, their mistakes, and the schemas."""

import codecs
import json
import re
import subprocess
import sys

import jsonschema
import pytest

from serial_hub.errors import HubError
from serial_hub.sequences.mcp_uart.actions import read_profile
from serial_hub.sequences.mcp_uart.profile import Profile
from serial_hub.sequences.pack import Pack, compile_macro
from support.scripts import DEMO_CHIP, DEMO_PACK, ROOT, action, contains, pack_of, profile_of, send

FRAME = action("send-frame", cmd=1)


def nested(depth, times=1):
    return action("repeat", times=times, steps=[nested(depth - 1, times)]) if depth else FRAME


def poll(**fields):
    return action("poll", send={"frame": {"cmd": 1}}, intervalMs=1, timeoutMs=1, **fields)


def test_the_schemas_are_current(tmp_path):
    def schemas_in(folder):
        return {path.name: path.read_text() for path in folder.glob("*.schema.json")}

    subprocess.run([sys.executable, ROOT / "schemas/generate.py", tmp_path], check=True)
    assert schemas_in(ROOT / "schemas") == schemas_in(tmp_path), "run python schemas/generate.py"


@pytest.mark.parametrize(
    ("name", "examples", "wrong"),
    [
        ("macro-pack", "macros", pack_of(send("x", newline="cr"))),
        ("dut-profile", "dut", profile_of(action("send-frame", cmd=256))),
    ],
    ids=["pack", "profile"],
)
def test_a_schema_takes_the_examples_and_not_a_wrong_file(name, examples, wrong):
    schema = json.loads((ROOT / f"schemas/{name}.schema.json").read_text())
    paths = list((ROOT / "examples" / examples).glob("*.json"))
    assert paths
    for path in paths:
        jsonschema.validate(json.loads(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(json.loads(wrong), schema)


@pytest.mark.parametrize(("model", "example"), [(Pack, DEMO_PACK), (Profile, DEMO_CHIP)])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_from_a_windows_editor_loads_the_same(model, example, encoding, tmp_path):
    saved = tmp_path / "saved.json"
    saved.write_text(example.read_text(), encoding=encoding, newline="\r\n")
    assert model.read(saved) == model.read(example)


def refusals(*cases):
    return pytest.mark.parametrize(("text", "message"), cases, ids=[each[1] for each in cases])


@refusals(
    ('{\r\n "name": "p",\r\n "macros" []}', "line 3, column 11: Expecting ':'"),
    ("[]", "should be a JSON object"),
    ("[" * 100_000, "nested too deeply"),
    ('{"name": "a", "name": "b"}', "has the field 'name' twice"),
    ('{"name": "\\ud800"}', "save it as UTF-8"),
    (" " * 2**20 + "{}", "past the limit of 1048576 bytes"),
    (pack_of(send("x"), schema_version="0.2"), "schema_version: should be '0.3'"),
    (pack_of(), "macros[0].steps: should not be empty"),
    (pack_of(send("x"), {"type": "expct"}), "steps[1]: unknown type 'expct', did you mean 'exp"),
    (pack_of({"data": "x"}), "steps[0]: needs a 'type'"),
    (pack_of("send"), "steps[0]: should be a JSON object"),
    (pack_of(contains("x", timeout=5)), "unknown field 'timeout', did you mean 'timeout_ms'"),
    (pack_of({"type": "delay"}), "macros[0].steps[0].ms: is required"),
    (pack_of({"type": "delay", "ms": 600_001}), "ms: should be less than or equal to 600000"),
    (pack_of(send("0g", encoding="hex")), "steps[0]: 'data' is not valid hex"),
    (pack_of(send("a!b", encoding="base64")), "steps[0]: 'data' is not valid base64"),
    (
        pack_of(send("x"), assemblies=[{"name": "m", "steps": [action("macro", name="m")]}]),
        "assemblies[0].name: macros[0] is also named 'm'",
    ),
    (
        pack_of(send("x"), assemblies=[{"name": "a", "steps": [action("macro", name="a")]}]),
        "assemblies[0].steps[0].name: there is no macro 'a'",
    ),
)
def test_a_bad_pack_is_refused_by_place_and_cause(text, message):
    with pytest.raises(HubError, match=re.escape(message)):
        Pack.parse("pack", codecs.BOM_UTF8 + text.encode())


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (send("x"), "has 90000 steps"),
        (send("x" * 20_000), "has 6000000 bytes to send"),
        ({"type": "delay", "ms": 3000}, "has 900000 ms of pauses"),
    ],
    ids=["steps", "bytes", "pauses"],
)
def test_an_assembly_past_a_limit_is_refused(step, message):
    assembly = {"name": "a", "steps": [action("macro", name="m")] * 300}
    text = pack_of(*[step] * (300 if "steps" in message else 1), assemblies=[assembly])
    with pytest.raises(HubError, match=message):
        compile_macro("a", Pack.parse("pack", text.encode()).expand("a", None)[1])


@refusals(
    (profile_of(action("send-frame", cmd="5A")), "commands[0].actions[0].cmd: should be a byte"),
    (profile_of(action("send-frame", cmd=256)), "from 0 to 255"),
    (profile_of(action("send-raw", hex="abc")), "actions[0].hex: write pairs of digits"),
    (profile_of(action("get-result", timeout_ms=5)), "did you mean 'timeoutMs'"),
    (profile_of(action("signals", dtr=False, holdms=5)), "did you mean 'holdMs'"),
    (profile_of(FRAME, judge={"always": True}), "judge: unknown field 'always'"),
    (profile_of(FRAME, judge={"bytes": {"4": 0}}), "judge: a frame of length 4 has no byte 4"),
    (profile_of(FRAME, judge={"framesBytes": [{"x": 0}]}), "judge.framesBytes[0].x: should be"),
    (profile_of(FRAME, judge={}).replace('"judge"', '"jugde"'), "did you mean 'judge'"),
    (profile_of(FRAME, smoke=["c", "d"]), "smoke[1]: there is no command 'd'"),
    (profile_of(FRAME, serial={}), "serial.baudRate: is required"),
    (
        profile_of(FRAME, frame={"length": 4, "checksumIndex": 4, "checksum": "xor"}),
        "frame: checksumIndex should be less than the length",
    ),
    (
        profile_of(FRAME, frame={"length": 1, "checksumIndex": 0, "checksum": "xor"}),
        "commands[0].actions[0]: a frame of length 1 has no room",
    ),
    (profile_of(action("handshake")), "actions[0]: handshake needs a send-frame before it"),
    (profile_of(action("signals", **{"break": True}), FRAME), "cannot run while BREAK is held"),
    (profile_of(poll()), "needs matchHex or framesCount"),
    (profile_of(poll(matchHex="0100")), "an echo would match"),
    (profile_of(action("repeat", times=2, steps=[action("wait")])), "[0].steps[0].ms: is required"),
    (profile_of(nested(5)), "repeats nest at most 4 deep"),
    (profile_of(nested(300)), "nested too deeply"),
    (profile_of(nested(2, times=1000)), "commands[0] has 1001001 steps"),
)
def test_a_bad_profile_is_refused_by_place_and_cause(text, message, tmp_path):
    (tmp_path / "chip.json").write_text(text)
    with pytest.raises(HubError, match=f"chip.json.*{re.escape(message)}"):
        read_profile(tmp_path / "chip.json")


def test_a_profile_may_carry_nulls_and_fields_of_its_own():
    text = profile_of(
        FRAME | {"note": "why", "cmd": 1.0, "p1": None}, **{"$schema": "x", "owner": "lab 3"}
    )
    assert Profile.parse("chip", text.encode()) == Profile.parse("chip", profile_of(FRAME).encode())
