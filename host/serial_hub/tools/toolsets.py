"""Which tools there are, in the groups that a client chooses among.

Each is named by its place in `tools/` and imported when it is needed, so that a hub starts fast.
"""

from collections.abc import Iterable
from importlib import import_module

from serial_hub.errors import Invalid, NotFound, nearest
from serial_hub.tools.tool import Tool

Places = dict[str, str]
"""The module of each tool, by the tool's name."""

loaded: dict[tuple[str, str], Tool] = {}
"""By module and name. `sys.modules` would also list a module that is still being imported."""


def _in(module: str, names: str) -> Places:
    return dict.fromkeys(names.split(), f"serial_hub.tools.{module}")


TOOLSETS: dict[str, Places] = {
    "core": {
        **_in("core.ports", "list_ports open close get_status"),
        **_in("core.record", "record"),
        **_in("core.reservations", "reserve"),
        **_in("core.exchange", "write read transact receive"),
        **_in("core.console", "run"),
        **_in("core.copying", "put_file get_file"),
        **_in("core.dump", "dump_to_file"),
        **_in("core.lines", "set_dtr_rts send_break"),
        **_in("core.ports", "reconfigure annotate"),
        **_in("core.profiles", "profile_save profile_list profile_delete"),
        **_in("core.logs", "log_query log_stats log_clear"),
        **_in("core.incidents", "incidents"),
        **_in("core.service", "service_info"),
        **_in("core.flash", "flash"),
    },
    "frames": {
        **_in("frames.decode", "frames"),
        **_in("frames.send", "send_file"),
        **_in("frames.report", "report"),
    },
    "macro": _in(
        "scripted.macro", "macro_load macro_list macro_unload macro_plan macro_run macro_run_inline"
    ),
    "dut": _in("scripted.dut", "dut_list_profiles dut_test dut_cmd dut_smoke dut_sequence"),
    "lab": _in(
        "lab",
        "vserial_validate vserial_start vserial_ports vserial_inject vserial_attach vserial_stop",
    ),
}
NOT_FOR_AGENTS: Places = {
    **_in("core.reservations", "await_release"),
    **_in("internal.attached", "follow history type_keys answer_query lease release"),
    **_in("internal.auto_baud", "find_baud_rate"),
    **_in("internal.devices", "use_bench device_actions restart"),
    **_in("internal.exports", "export unexport list_exports"),
    **_in("internal.lending", "lend take_back"),
    **_in("internal.log_reading", "start_reading read_on"),
}


def choose(text: str) -> tuple[str, ...]:
    """The toolsets that a list such as `core,lab` or `all` names."""
    names = text.lower().replace(",", " ").split() or ["core"]
    for name in names:
        if name != "all" and name not in TOOLSETS:
            raise Invalid(f"there is no toolset {name!r}; {nearest(name, [*TOOLSETS, 'all'])}")
    return tuple(name for name in TOOLSETS if name in names or "all" in names)


def places_of(toolsets: Iterable[str]) -> Places:
    return {name: module for each in toolsets for name, module in TOOLSETS[each].items()}


def tools_of(toolsets: Iterable[str]) -> dict[str, Tool]:
    return {name: load(module, name) for name, module in places_of(toolsets).items()}


def places_of_loaded(*tools: Tool) -> Places:
    return {tool.name: tool.function.__module__ for tool in tools}


def load(module: str, name: str) -> Tool:
    """Blocks the first time, for as long as the import takes."""
    if (module, name) not in loaded:
        members = vars(import_module(module)).values()
        loaded.update({(module, each.name): each for each in members if isinstance(each, Tool)})
    return loaded[module, name]


def unknown_tool(name: str, offered: Iterable[str]) -> NotFound:
    """What to tell a client that calls a tool which it was not offered."""
    advice = nearest(name[:80], offered)
    for toolset in TOOLSETS:
        if name in TOOLSETS[toolset]:
            advice = f"it needs the toolset {toolset}, so have the user add that to --toolsets"
    return NotFound(f"unknown tool {name[:80]!r}; {advice}")
