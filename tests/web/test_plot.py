"""The Plot view."""

import re

from playwright.sync_api import expect

from support.page import press, show

# Ticks are only on the canvas, so this notes what is written there.
NOTE_LABELS = """() => {
    const { fillText } = CanvasRenderingContext2D.prototype;
    window.labels = new Set();
    CanvasRenderingContext2D.prototype.fillText = function (text, ...place) {
        labels.add(text);
        fillText.call(this, text, ...place);
    };
}"""


def legend(page):
    return page.locator(".u-legend tr")


def test_cut_lines_are_no_samples_and_small_values_get_ticks(page, agent, device):
    page.evaluate(NOTE_LABELS)
    show(page, "Plot")
    device.send(b"mp:20\r\nboot: 3 sensors\r\n<b>:0.0001\r\n<b> : 0.0003\r\nhumidity:4")
    agent.receive(match="humidity:4", budget_ms=30_000)
    agent.close()
    agent.open(port=device.path)
    device.send(b"40\r\n(0.0002, nan)\r\n")
    expected = ["line3", "<b>0.0003", "value 10.0002", re.compile(r"value 2\D")]
    expect(legend(page)).to_have_text(expected)
    page.wait_for_function("() => labels.has('0.0002')")
    agent.close()
    page.reload()
    expect(legend(page)).to_have_text(expected)


def test_a_reload_keeps_every_sample_and_a_paused_plot_stands_still(page, agent, device):
    device.send(b"\n" + b"".join(b"n:%d\r\n" % number for number in range(1, 10_001)))
    agent.receive(match="n:10000\r\n", budget_ms=30_000)
    show(page, "Plot")
    page.reload()
    expect(legend(page)).to_have_text(["line10000", "n10000"])

    press(page, "Pause")
    device.send(b"n:-1\r\n")
    agent.receive(match="n:-1\r\n", budget_ms=30_000)
    page.emulate_media(color_scheme="dark")
    page.locator("#plot-span").select_option("100")
    page.locator("#chart").press("ArrowLeft")
    expect(legend(page)).to_have_text(["line9999", "n9999"])
    page.keyboard.press("Tab")
    expect(legend(page)).to_have_text(["line10000", "n10000"])
    page.keyboard.press("Enter")
    expect(legend(page).last).to_contain_class("u-off")
    press(page, "Resume")
    expect(legend(page).first).to_have_text("line10001")


def test_a_closed_ports_plot_keeps_its_character_set_after_much_ascii(agent, device, view):
    source = agent.open(port=device.path, charset="gbk")["source"]
    device.send("\n温度:21\r\n".encode("gbk") + b"idle\r\n" * 2000 + b"end\r\n")
    agent.receive(match="end\r\n", budget_ms=30_000)
    agent.close()
    page = view(source)
    show(page, "Plot")
    expect(legend(page).last).to_have_text("温度21")


def test_a_closed_port_keeps_its_character_set_in_the_plot_and_in_frames(agent, device, view):
    source = agent.open(port=device.path, charset="gbk")["source"]
    device.send("\n温度:21\r\n".encode("gbk"))
    agent.receive(match="21\r\n", budget_ms=30_000)
    agent.close()
    page = view(source)
    show(page, "Plot")
    expect(legend(page).last).to_have_text("温度21")
    show(page, "Frames")
    page.get_by_label("Framing", exact=True).select_option("line")
    expect(page.locator("#frame-rows .data").last).to_contain_text("温度:21")
