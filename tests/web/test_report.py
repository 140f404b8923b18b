import itertools
import json
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from serial_hub.logs.records import Entry
from serial_hub.reports.markup import duration
from serial_hub.reports.timeline import MAX_TABLE_BYTES, Timeline
from support.agent import ToolError
from support.scripts import DEMO_CHIP, WiredDut, contains, pack_of, send
from support.waiting import eventually

MARKUP = "</title></td><img src=x onerror=alert(1)><b>&amp;"
WRITE = {"dir": "tx", "by": "ada"}
GAP = {"dir": "event", "event": "gap", "missing": 7}


def test_a_report_with_no_connection_asks_for_a_source(agent):
    with pytest.raises(ToolError, match="or a source"):
        agent.report()


def test_a_report_holds_only_its_range_and_never_overwrites(agent, device):
    device.answer(lambda line: b"got " + line + b"\r\n")
    source = agent.open(port=device.path)["source"]
    for word in ("early", "wanted", "late"):
        agent.transact(data=word, newline="lf", match="\n")
    (sent, _) = agent.log_query(connection_id=source, contains="wanted")["entries"]
    arguments = {"seq_from": sent["seq"], "seq_to": sent["seq"] + 1, "path": f"{source}.html"}
    made = agent.report(connection_id=source, **arguments)
    html = Path(made["path"]).read_text()
    assert (made["entries"], made["omitted"]) == (2, 0)
    assert "got wanted" in html
    assert "got early" not in html
    assert "got late" not in html
    with pytest.raises(ToolError, match="never overwritten"):
        agent.report(**arguments)
    with pytest.raises(ToolError, match="outside the allowed folders"):
        agent.report(path="../report.html")


def test_a_timeline_shows_latencies_line_changes_and_gaps_as_text(agent, device, local, tab):
    device.answer(lambda line: f"\x1b[1;32m{MARKUP}\x1b[0m\u202e\r\n".encode())
    agent.transact(data=MARKUP, newline="lf", match="\n")
    agent.set_dtr_rts(dtr=False)
    agent.annotate(text=MARKUP)
    device.overrun()
    device.send(b"\x00\xff\x01")
    eventually(lambda: agent.log_query(connection_id=local, contains="overrun")["count"])
    agent.receive(match="01", match_encoding="hex")
    sent, reply = agent.log_query(connection_id=local, contains=MARKUP)["entries"][:2]

    tab.goto(Path(agent.report(title=MARKUP)["path"]).as_uri())
    assert tab.title() == tab.locator("h1").inner_text() == MARKUP
    assert tab.locator("script, img, b, link, [src]").count() == 0
    expect(tab.locator(".rx .ansi2.bold")).to_have_text(MARKUP)
    expect(tab.locator("tr.rx .control")).to_have_text("\\u202e")
    expect(tab.locator("tr.rx .latency").first).to_have_text(duration(reply["ts"] - sent["ts"]))
    expect(tab.locator("tr.lines")).to_contain_text("D0")
    expect(tab.locator("tr.problem")).to_contain_text("overrun")
    expect(tab.locator("tr.rx").last).to_contain_text("00 ff 01")
    expect(tab.locator(".alarming")).to_have_text(["Gaps1", "Missingunknown"])
    tab.get_by_label("Sent").uncheck()
    expect(tab.locator("tr.tx")).to_be_hidden()


def long_timeline(count, line, marks):
    """Its HTML, and the entries in its table. `marks` has the fields of those not received."""
    timeline, data = Timeline("port"), line.encode()
    for seq in range(1, count + 1):
        fields = {"dir": "rx", "line": line, "hex": data.hex(), "bytes": len(data)}
        timeline.add(Entry(seq, seq, "port", offset=0, **fields | marks.get(seq, {})))
    html, omitted = timeline.render()
    shown = [int(seq) for seq in re.findall(r'<tr id="seq(\d+)"', html)]
    assert (shown[0], shown[-1], len(shown) + omitted) == (1, count, count)
    for before, after in itertools.pairwise(shown):
        if after > before + 1:
            assert f"{after - before - 1:,} entries after entry {before} are left out" in html
    return html, set(shown)


@pytest.mark.parametrize(
    ("count", "line"), [(20_000, "short"), (900, "\x1b" * 400), (7000, "<" * 400)]
)
def test_a_long_timeline_keeps_its_ends_and_each_write_and_gap_with_surroundings(count, line):
    write, gap = count // 3, count // 2
    html, shown = long_timeline(count, line, {write: WRITE, gap: GAP})
    assert shown >= {seq + step for seq in (write, gap) for step in range(-5, 6)}
    assert not shown & {write - 6, write + 6}
    assert len(html.encode()) < MAX_TABLE_BYTES + 400_000


def test_a_timeline_with_too_many_writes_says_so_and_keeps_every_gap(monkeypatch):
    monkeypatch.setattr("serial_hub.reports.timeline.MAX_MIDDLE_BYTES", 10_000)
    html, shown = long_timeline(6000, "x", dict.fromkeys(range(6001), WRITE) | {1900: GAP})
    assert 1900 in shown
    assert f"{6000 - len(shown)} writes and events in the middle do not fit" in html


def test_a_failed_macro_is_reported_with_its_bytes_and_timeline(agent, device, local, tab):
    device.answer(lambda line: MARKUP.encode())
    pack = pack_of(send("id\n"), contains("OK", max_bytes=len(MARKUP), timeout_ms=30_000))
    run = agent.macro_run_inline(pack_json=pack, target={"name": "m"}, input={"mode": "connection"})
    tab.goto(Path(agent.report(run=run)["path"]).as_uri())
    expect(tab.locator(".verdict")).to_have_text(["FAIL", "PASS", "FAIL"])
    expect(tab.locator("details[open] pre")).to_contain_text(f"{MARKUP!r}  {MARKUP.encode().hex()}")
    expect(tab.locator("tr.rx")).to_contain_text(MARKUP)
    assert tab.locator("img").count() == 0
    for broken in ({}, run | {"steps": 3}, run | {"started_at": "<b>"}):
        with pytest.raises(ToolError, match="'run' is not a result"):
            agent.report(run=broken)


def test_the_command_reports_a_smoke_run_and_a_single_test(home, agent, device, tmp_path):
    WiredDut(device)
    source = agent.open(port=device.path)["source"]
    profile = shutil.copy(DEMO_CHIP, home.project)
    one = agent.dut_test(profile=profile, name="set_fault", p1=8)
    assert "set_fault" in Path(agent.report(run=one)["path"]).read_text()
    smoke, path = json.dumps(agent.dut_smoke(profile=profile)), tmp_path / "out/smoke.html"
    assert (
        home.run("report", "--run", "-", "-o", path, stdin=f"\ufeff{smoke}").stdout == f"{path}\n"
    )
    assert "expected 00, got 08 in frame 1" in path.read_text()
    assert "02 08 00 f5" in path.read_text()
    made = json.loads(home.run("report", source, "--since", "1h", "--seq-to", "2", "--json").stdout)
    assert made["entries"] == 2


def test_a_line_that_was_edited_with_backspaces_is_text():
    timeline, line = Timeline("port"), "$ lxx\b \b\b \bs"
    timeline.add(Entry(1, 0, "port", "rx", 0, line, line.encode().hex(), len(line)))
    assert "<td>$ ls" in timeline.render()[0]
