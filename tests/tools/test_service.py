import io
import os
import threading

import pytest

from serial_hub.files import storage
from serial_hub.tools.excerpt import json_size


def test_service_info_gives_the_upgrade_steps_first_and_keeps_to_the_bound(
    call, tmp_path, monkeypatch
):
    changelog = tmp_path / "CHANGELOG.md"
    changelog.write_text(
        "# Changelog\n\n## 2\n\nFrom 0, also take\nthe steps under 1.\n\n### To upgrade\n\n"
        "| If you | Then | Because |\n|---|---|---|\n"
        "| Have bridges | Update them. | They changed. |\n\n"
        + "- A fault is\n  fixed.\n" * 1000
        + "\n## 1\n\n| Are early | Wait. | It is old. |\n"
    )
    monkeypatch.setattr(storage, "packaged", lambda name: changelog)
    note, step, *fixes = call("service_info")["changes"]
    assert note == "From 0, also take the steps under 1."
    assert step == "To upgrade, if you: Have bridges. Update them. Because: They changed."
    assert fixes == ["A fault is fixed."] * 1000
    for_agent = call("service_info", bounded=True)
    assert json_size(for_agent) <= 10 * 1024
    assert for_agent["changes"][:2] == [note, step]
    assert "CHANGELOG.md" in for_agent["changes"][-1]


def test_profiles_are_read_and_synced_off_the_event_loop(call, monkeypatch):
    threads = []

    def noting(function):
        return lambda *given: threads.append(threading.current_thread()) or function(*given)

    monkeypatch.setattr(os, "fsync", noting(os.fsync))
    monkeypatch.setattr(storage, "load_json", noting(storage.load_json))
    call("profile_save", name="off-loop", endpoint="sim://echo")
    call("profile_list")
    call("open", port="off-loop")
    assert call("profile_delete", name="off-loop")["deleted"]
    assert threads
    assert threading.current_thread() not in threads


def test_profiles_saved_at_once_are_all_kept(own_home, agent):
    names = {f"board-{n}" for n in range(20)}
    for saving in [agent.start("profile_save", name=name, port="COM3") for name in names]:
        saving.result()
    assert {each["name"] for each in agent.profile_list()["profiles"]} == names


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("list_ports", {}),
        ("service_info", {}),
        ("dump_to_file", {"budget_ms": 1}),
        ("log_query", {"connection_id": "sim://echo"}),
        ("log_stats", {}),
        ("log_clear", {"confirm": True}),
    ],
)
def test_a_tool_leaves_the_disk_to_other_threads(call, monkeypatch, tool, arguments):
    call("open", endpoint="sim://echo")
    call(tool, **arguments)  # A first call also imports.
    loop_thread, on_the_loop = threading.current_thread(), []

    def noting(function):
        def noted(*given, **named):
            if threading.current_thread() is loop_thread:
                on_the_loop.append((function.__name__, given[:1]))
            return function(*given, **named)

        return noted

    with monkeypatch.context() as patch:
        for name in ("open", "stat", "scandir", "listdir", "mkdir", "fsync"):
            patch.setattr(os, name, noting(getattr(os, name)))
        patch.setattr(io, "open", noting(io.open))
        call(tool, **arguments)
    assert on_the_loop == []
