"""The rules that hold for every tool."""

import json

import pytest

from serial_hub.errors import HubError
from serial_hub.operations.payload import to_bytes
from support.agent import ToolError


@pytest.fixture
def listing(agent):
    return agent.request("tools/list")["result"]


def test_every_schema_is_flat_with_one_type_a_field(new_agent):
    for tool in new_agent("--toolsets", "all").request("tools/list")["result"]["tools"]:
        assert not {"$ref", "$defs", "anyOf", "oneOf", "allOf"} & set(json.dumps(tool).split('"'))
        for name, field in tool["inputSchema"]["properties"].items():
            types = ("string", "integer", "number", "boolean", "array", "object")
            assert "type" not in field if name == "fault" else field["type"] in types
        assert {"readOnlyHint", "destructiveHint"} <= tool["annotations"].keys()
        assert tool["description"]


def test_the_default_listing_is_under_20_kb(listing):
    assert len(json.dumps(listing)) < 20_000


def test_descriptions_and_instructions_suggest_cr_for_shells(agent, listing):
    (transact,) = (tool for tool in listing["tools"] if tool["name"] == "transact")
    assert "cr for shells" in transact["inputSchema"]["properties"]["newline"]["description"]
    assert "cr for shells" in agent.welcome["instructions"]


def test_numbers_and_booleans_may_be_strings_and_choices_any_case(agent):
    opened = agent.open(
        endpoint="sim://board", baud_rate="9600", parity="Even", dtr="true", sn=None
    )
    assert (opened["baud_rate"], opened["parity"], opened["dtr"]) == (9600, "even", True)
    assert agent.transact(data="123", match="3", timeout_ms="5000")["text"] == "123"


@pytest.mark.parametrize(("tool", "more"), [("open", {}), ("profile_save", {"name": "long"})])
def test_a_serial_number_has_at_most_1024_characters(agent, tool, more):
    with pytest.raises(ToolError, match=r"'sn' .*at most 1024"):
        getattr(agent, tool)(sn="x" * 1025, **more)


def test_the_longest_serial_number_is_taken(agent):
    assert agent.profile_save(name="longest", sn="x" * 1024)["saved"]
    agent.profile_delete(name="longest")


def test_an_unknown_tool_is_a_protocol_error(agent):
    error = agent.request("tools/call", name="transakt", arguments={})["error"]
    assert error["code"] == -32602
    assert "did you mean 'transact'" in error["message"]


def test_text_that_is_not_utf_8_breaks_no_answer(new_agent, tmp_path):
    (folder := tmp_path / "caf\udce9").mkdir()
    agent = new_agent(cwd=folder)
    agent.open(endpoint="sim://echo")
    assert agent.dump_to_file(path="x", budget_ms=1)["path"].endswith("caf?/x")
    with pytest.raises(ToolError, match="already exists"):
        agent.dump_to_file(path="x")
    refusal = agent.request("tools/call", name="write", arguments={"data": "\udce9"})
    assert "lone surrogate" in refusal["error"]["message"]


def test_a_tool_that_is_not_offered_is_told_with_its_toolset(agent):
    error = agent.request("tools/call", name="send_file", arguments={})["error"]
    assert error["code"] == -32602
    assert "needs the toolset frames" in error["message"]


@pytest.mark.parametrize(
    ("tool", "arguments", "message"),
    [
        ("open", {"baudrate": 9600}, "unknown argument 'baudrate', did you mean 'baud_rate'"),
        ("open", {"path": "x"}, "did you mean 'port'"),
        ("receive", {"timeout_ms": 1}, "did you mean 'budget_ms'"),
        ("transact", {"data": "x", "expect": "y"}, "did you mean 'match'"),
        ("log_query", {"source": "x"}, "did you mean 'connection_id'"),
        ("log_query", {"direction": "rx"}, "did you mean 'dir'"),
        ("log_query", {"tail": 5}, "did you mean 'limit'"),
        ("flash", {"images": "app.bin"}, "'images' is not valid JSON"),
        ("flash", {"images": '["app.bin"]'}, "'images.0' should be an object"),
        ("open", {}, "needs a port"),
        ("open", {"transport": "remote"}, "needs an endpoint"),
        ("open", {"endpoint": "tpc://x"}, "did you mean 'tcp'"),
        ("open", {"endpoint": "tcp://host:port"}, r"write tcp://host\[:port\]"),
        ("open", {"endpoint": "sim://bord"}, "did you mean 'board'"),
        ("open", {"port": "/dev/null"}, "not a serial terminal device"),
        ("open", {"port": "/etc/hostname"}, "not a serial terminal device"),
        ("open", {"port": "/dev/no-such-port"}, "No such file"),
        ("open", {"port": "x", "parity": "evn"}, "'parity' should be 'none', 'even'"),
        ("open", {"port": "x", "charset": "rot13"}, "one of these character sets"),
        ("write", {}, "'data' is required"),
        ("write", {"data": 12}, "should be a string"),
        ("write", {"data": "x"}, "no connections are open; call open first"),
        ("read", {"wait_ms": 600_001}, "less than or equal to 600000"),
        ("read", {"max_bytes": 2**20 + 1}, "less than or equal to 1048576"),
        ("read", {"match": "a", "regex": "b"}, "not both"),
        ("log_query", {"time_from": "yesterday"}, "epoch ms, ISO 8601, or an age"),
        ("log_query", {"time_from": 1767225600}, "epoch seconds"),
        ("log_query", {"regex": "("}, "is not valid"),
        ("log_query", {"regex": "(a{9999}){9999}"}, "too large"),
        ("log_query", {"cursor": "nonsense"}, "cursor is not valid"),
        ("log_query", {"connection_id": "../.."}, "there is no log"),
        ("log_clear", {}, "confirm: true"),
    ],
)
def test_bad_input_gets_its_cause(agent, tool, arguments, message):
    with pytest.raises(ToolError, match=message):
        agent.start(tool, **arguments).result()


@pytest.mark.parametrize(
    "typed",
    ["01030aff", "01 03 0A FF", "0x01,0x03,0x0a,0xFF", "01:03:0a:ff", "01-03-0A-FF", "1 3 a ff",
     r"\x01\x03\x0a\xff", "{0x1, 0x3, 0xa, 0xff}", "0103\r\n0aff\n", "0x01030aff"],
)  # fmt: skip
def test_hex_is_taken_as_people_type_it(typed):
    assert to_bytes("data", typed, "hex", "utf-8") == b"\x01\x03\x0a\xff"


@pytest.mark.parametrize(
    ("typed", "encoding"),
    [("123", "hex"), ("0g", "hex"), ("a*b=", "base64"), (r"\q", "escaped"), (r"\400", "escaped"),
     ("é", "ascii"), ("x" * (2**20 + 1), "utf-8")],
    ids=lambda value: value[:10],
)  # fmt: skip
def test_a_bad_payload_is_refused_without_being_repeated(typed, encoding):
    with pytest.raises(HubError, match="'data' ") as refusal:
        to_bytes("data", typed, encoding, "utf-8")
    assert typed not in str(refusal.value)


@pytest.mark.parametrize("text", [r"a\r\n", '{"hex": "01"}', "0x41", " padded "])
def test_payload_strings_are_never_reinterpreted(text):
    assert to_bytes("data", text, None, "utf-8") == text.encode()
