"""Short commands, and the hub that they start, do not load what only others need."""

import subprocess
import sys
from importlib import import_module

import pytest

from serial_hub.cli.main import COMMANDS
from serial_hub.errors import Unsupported
from serial_hub.ipc import locator
from serial_hub.links import registry
from serial_hub.tools import toolsets
from serial_hub.tools.tool import Tool
from support.waiting import eventually

HEAVY = {"cryptography", "elftools", "mcp", "rich", "starlette", "uvicorn", "zeroconf"}
HUB_ONLY = {"serial_hub.hub.hub", "serial_hub.tools", "serial_hub.links.registry", "jmespath"}
SLOW = {"asyncio", "dataclasses", "logging", "pydantic", "regex", "ssl", "typer"}
FOR_LOGS = {"inspect", "msgspec"}
OTHER_COMMANDS = {"serial_hub.cli.bridge", "serial_hub.cli.frames", "serial_hub.cli.terminal"}


@pytest.mark.parametrize(
    "words",
    [
        ["send", "sim://board", "version", "--newline", "cr"],
        ["run", "sim://board", "--", "version"],
        ["status"],
        ["log", "sim://board", "-n", "3"],
    ],
    ids=lambda words: words[0],
)
def test_a_short_command_loads_nothing_heavy(home, words):
    if words[0] == "log":
        home.run("send", "sim://board", "version")
    script = (
        "import atexit, sys; atexit.register(lambda: print('', *sys.modules, file=sys.stderr));"
        "import serial_hub.__main__"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *words], env=home.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    loaded = set(done.stderr.split())
    assert "serial_hub.cli.main" in loaded
    assert not loaded & (HEAVY | SLOW | HUB_ONLY | OTHER_COMMANDS | {"serial_hub.client"})
    assert words[0] == "log" or not loaded & FOR_LOGS


def test_the_hub_loads_nothing_heavy_before_it_listens():
    script = "import sys, serial_hub.serve.daemon; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    places = toolsets.places_of(["frames", "macro", "dut", "lab"]) | toolsets.NOT_FOR_AGENTS
    later = {*places.values(), *registry.MODULES, "serial_hub.esptool", "serial_hub.remote"}
    assert not (HEAVY | later | {"difflib", "regex"}) & set(loaded)


SLOW_IMPORT = """
import pathlib, sys, time

def hold(event, details):
    if event == "exec" and details[0].co_filename.endswith("tools/core/profiles.py"):
        (held := pathlib.Path(__file__).with_name("held")).touch()
        while held.exists():
            time.sleep(0.01)

sys.addaudithook(hold)
"""


def test_the_hub_goes_on_while_two_first_calls_wait_for_one_import(own_home, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SLOW_IMPORT)
    own_home.run("call", "get_status", PYTHONPATH=tmp_path)
    request = locator.encode_line({"id": 1, "tool": "profile_list", "arguments": {}})
    with own_home.attach("ana") as first, own_home.attach("bo") as second:
        try:
            first._socket.sendall(request)
            eventually((tmp_path / "held").exists)
            second._socket.sendall(request)
            assert own_home.call("get_status")["connections"] == []
        finally:
            (tmp_path / "held").unlink()
        assert b'"result"' in first._lines.readline()
        assert b'"result"' in second._lines.readline()


def test_a_scheme_whose_package_is_broken_names_it(tmp_path, monkeypatch):
    (about := tmp_path / "radio-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: radio")
    (about / "entry_points.txt").write_text("[serial_hub.links]\nradio = radio:Link")
    (tmp_path / "radio.py").write_text("import its_driver")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(Unsupported, match=r"needs radio:Link, .*its_driver"):
        registry.link_type("radio://a")


def test_each_tool_is_where_the_table_says_and_none_is_left_out():
    places = toolsets.places_of(toolsets.TOOLSETS) | toolsets.NOT_FOR_AGENTS
    members = [each for module in places.values() for each in vars(import_module(module)).values()]
    assert (
        toolsets.places_of_loaded(*(each for each in members if isinstance(each, Tool))) == places
    )


def test_each_module_has_the_commands_that_the_table_says():
    for module, names in COMMANDS.items():
        assert list(import_module(f"serial_hub.cli.{module}").app.names()) == names.split()
