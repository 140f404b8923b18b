"""The Save dialog."""

import re
from datetime import datetime

from playwright.sync_api import expect

from support.page import numbered, press

NOTE_PROGRESS = """(bar) => {
    window.shares = [];
    new MutationObserver(() => shares.push(bar.value)).observe(bar, { attributes: true });
}"""


def saved(page, name):
    with page.expect_download() as download:
        page.get_by_role("button", name=name).press("Enter")
    expect(page.get_by_role("dialog")).to_be_hidden()
    return download.value.path().read_bytes()


def test_a_range_is_downloaded_in_each_form_with_progress(agent, device, local, view):
    device.send(numbered(0, 4500))
    agent.receive(match="line 04499\r\n", budget_ms=30_000)
    page = view(local)
    page.locator("#save-progress").evaluate(NOTE_PROGRESS)
    press(page, "Save")
    assert saved(page, "Received bytes") == numbered(0, 4500)
    assert any(0 < share < 1 for share in page.evaluate("shares"))
    expect(page.get_by_role("button", name="Save")).to_be_focused()
    page.keyboard.press("Enter")
    assert saved(page, "Log as text").endswith(b" < line 04499\n")

    second = agent.log_query(order="desc", limit=1)["entries"][0]["ts"] // 1000 + 1
    press(page, "Save")
    page.get_by_label("Range").select_option("between")
    start = page.get_by_label("From", exact=True)
    page.get_by_label("To", exact=True).clear()
    start.fill("2999-01-01T00:00")
    page.get_by_role("button", name="Log as text").press("Enter")
    expect(page.get_by_role("dialog")).to_contain_text("has nothing in that range")
    page.wait_for_function("second => Date.now() > 1000 * second", arg=second)
    agent.write(data="wanted", newline="lf")
    start.fill(datetime.fromtimestamp(second).isoformat().removesuffix(":00"))
    report = saved(page, "HTML report")
    assert report.startswith(b"<!doctype html>")
    assert b"wanted" in report
    assert b"line 04499" not in report


def test_saved_text_has_the_rows_of_the_log_command(home, agent, device, local, view):
    device.echo()
    for key in "ls\n":
        agent.transact(data=key, match=key, timeout_ms=30_000)
    device.send(b"\x01\x03\x02\r\x05\n")
    agent.receive(match="\x05\n", budget_ms=30_000)
    page = view(local)
    press(page, "Save")
    text = saved(page, "Log as text").decode()
    assert text == home.run("log", local).stdout
    assert re.findall(" < (.*)", text) == ["ls", r"\x01\x03\x02\r\x05"]
