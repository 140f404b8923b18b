"""The page's terminal, in Chromium."""

import contextlib
import re
import subprocess

import pytest
from playwright.sync_api import expect

from support.page import row, show
from support.shells import SHELLS, on_terminal
from support.waiting import eventually

MARKUP = "<img src=x onerror=alert(1)></div><b>&amp;"
ROWS = "#screen .xterm-rows > div"
# tmux reports a line-drawing character as the letter that stands for it.
AS_LETTERS = str.maketrans("┘┐┌└┼─├┤┴┬│▒\xa0", "jklmnqtuvwxa ")
CONTRAST = """(cell) => {
    const light = (colour) => {
        const [r, g, b] = colour.match(/[\\d.]+/g).map((value) => (value / 255) ** 2.2);
        return 0.2126 * r + 0.7152 * g + 0.0722 * b + 0.05;
    };
    let behind = cell;
    const paper = () => getComputedStyle(behind).backgroundColor;
    while (paper() === "rgba(0, 0, 0, 0)") behind = behind.parentElement;
    const ratio = light(getComputedStyle(cell).color) / light(paper());
    return Math.max(ratio, 1 / ratio);
}"""
LEAST_CONTRAST = f"""() => Math.min(...[...document.querySelectorAll("{ROWS} span")]
    .filter((cell) => cell.textContent.includes("cell")).map({CONTRAST}))"""


def lines(page):
    return [each.replace("\xa0", " ").rstrip() for each in page.locator(ROWS).all_text_contents()]


def shows(page, *wanted):
    """The screen has these rows and no others."""
    with contextlib.suppress(AssertionError):
        eventually(lambda: "\n".join(lines(page)).rstrip() == "\n".join(wanted))
    assert "\n".join(lines(page)).rstrip().split("\n") == list(wanted)


@pytest.fixture
def terminal(page, device):
    """The page with its terminal focused, once that follows the port live."""
    show(page, "Terminal")
    for _ in ("perhaps from the log", "live"):
        device.send(b"ready\r\n")
        shows(page, "ready")
        device.send(b"\x1bc")
        shows(page, "")
    return page


@pytest.fixture
def reference(device, tmp_path):
    """Gives the rows of a tmux of 80x24 that gets all that the device sends."""
    copy, send = tmp_path / "output", device.send
    tmux = ["tmux", "-u", "-f", "/dev/null", "-S", tmp_path / "reference"]
    with copy.open("wb", 0) as file:
        device.send = lambda data: (file.write(data), send(data))
        reader = f"stty raw -echo; exec tail -c +1 -f {copy}"
        subprocess.run([*tmux, "new", "-d", "-x", "80", "-y", "24", reader], check=True)
        yield lambda: subprocess.check_output([*tmux, "capture-pane", "-p"], text=True).splitlines()
        subprocess.run([*tmux, "kill-server"], check=True)


def test_the_terminal_sends_only_what_the_user_types(page, device):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.evaluate("navigator.clipboard.writeText('mine')")
    show(page, "Terminal")
    questions = "[>c [?6n [?25$p [21t [>q P$qm\x1b\\ ]10;?\a ]4;1;?\a ]52;c;?\a"
    requests = "[?1004h [?1003h [?1006h ]52;c;dGhlaXJz\a ]8;;https://example.invalid\alink"
    device.send(b"x" + b"".join(b"\x1b[2000000000%c" % final for final in b"bILMSTZ@PX") + b"\r")
    device.send("".join(f"\x1b{each}" for each in f"{questions} {requests}".split()).encode())
    device.send(f"\r\n{MARKUP}\r\nwrong\rright".encode())
    expect(page.locator("#screen")).to_contain_text(f"link{MARKUP}right")
    page.locator(".xterm-screen").click(position={"x": 12, "y": 8})
    device.echo()
    page.keyboard.type("ls")
    for key in ("ArrowUp", "Control+c", "Enter", "Shift+Escape"):
        page.keyboard.press(key)
    device.expect(b"\r")
    assert device.received == b"ls\x1b[A\x03\r"
    assert page.evaluate("navigator.clipboard.readText()") == "mine"
    assert page.locator("#screen [class*=underline]").count() == 0
    expect(page.get_by_role("tab", name="Terminal")).to_be_focused()
    page.keyboard.press("ArrowRight")
    expect(page.locator("#plot")).to_be_visible()


@pytest.mark.parametrize("term", ["xterm", "vt100"])
def test_full_screen_programs_look_as_in_another_terminal(
    terminal, reference, device, agent, tmp_path, term
):
    def looks_right(keys, sign):
        for text, key in re.findall(r"([^<]*)(?:<(.+?)>)?", keys):
            terminal.keyboard.type(text)
            if key:
                terminal.keyboard.press(key)
        expect(terminal.locator(".xterm-rows")).to_contain_text(sign)
        agent.annotate(text="a note that stays off the screen")

        def both():
            screens = lines(terminal), reference()
            return [[each.translate(AS_LETTERS).rstrip() for each in rows] for rows in screens]

        with contextlib.suppress(AssertionError):
            eventually(lambda: (now := both())[0] == now[1])
        ours, theirs = both()
        assert ours == theirs

    (tmp_path / "text").write_text("".join(f"{' ' * (n % 7)}line {n} é\n" for n in range(1, 99)))
    (tmp_path / "conf").write_text("set -g status-right ''\nset -g default-command 'bash --norc'")
    terminal.get_by_label("Size").select_option("80x24")
    terminal.locator(".xterm-screen").click()
    env = {"TERM": term, "LANG": "C.UTF-8", "HOME": str(tmp_path)}
    with on_terminal(device, SHELLS["bash"], tmp_path, **env):
        looks_right("", "root#")
        looks_right("whiptail --menu Pick 12 40 3 a Apple b Pear<Enter>", "<Cancel>")
        looks_right("<Enter>", "root#")
        looks_right("nano text<Enter>", "line 1 é")
        looks_right("<PageDown><PageDown>", "line 40 é")
        looks_right("<Control+x>", "root#")
        looks_right("tmux -f conf -S inner new 'vim -u NONE -N text' \\; splitw -h<Enter>", "[0]")
        looks_right("<Control+b>o30<Control+e>", "line 50 é")
        looks_right("3jddOnew<Escape><Control+y>:vsplit<Enter>", "text [+]")
        looks_right(":!tmux kill-server<Enter>", "[server exited]")


def test_a_query_is_answered_and_a_replayed_one_is_not(terminal, device):
    terminal.keyboard.press("Enter")
    device.expect(b"\r")
    device.send(b"\xc3\xa9\x1b[1m\x1b[6")
    shows(terminal, "é")
    device.send(b"n\x1b[5n")
    device.expect(b"\x1b[0n")

    show(terminal, "Text")
    device.send(b" unseen\x1b[6n")
    expect(row(terminal, "unseen")).to_be_visible()
    show(terminal, "Terminal")
    terminal.get_by_label("Received CR").select_option("new-line")  # It draws everything again.
    device.send(b"\ragain")
    shows(terminal, "é unseen", "again")
    terminal.locator(".xterm-screen").click()
    terminal.keyboard.press("Enter")
    device.expect(b"n\r")
    assert device.received == b"\r\x1b[1;2R\x1b[0n\r"
    expect(terminal.locator("#terminal-marks li")).to_have_count(0)

    columns, rows = re.findall(r"\d+", terminal.locator("#terminal-size").text_content())
    device.send(b"\x1b[c\x1b7\x1b[r\x1b[9999;9999H\x1b[6n")  # As `resize` asks.
    device.expect(f"\x1b[?1;2c\x1b[{rows};{columns}R".encode())


def test_others_are_marked_beside_the_screen_and_ctrl_c_copies_once(terminal, device, agent):
    terminal.context.grant_permissions(["clipboard-read"])
    device.send(b"first\nsecond\n> ")
    shows(terminal, "first", "second", ">")
    agent.write(data=MARKUP, newline="cr")
    device.send(b"\n")
    device.overrun()
    device.send(b"after")
    marks = [f"ada (agent) → {MARKUP}\\r", re.compile("bytes missing")]
    expect(terminal.locator("#terminal-marks li")).to_have_text(marks)
    expect(terminal.locator(".beside").last).to_contain_text("bytes missing")
    shows(terminal, "first", "second", ">", "after")

    device.received.clear()
    terminal.locator(".xterm-screen").dblclick(position={"x": 12, "y": 8})
    for key in ("Control+c", "Control+c", "Backspace"):
        terminal.keyboard.press(key)
    terminal.get_by_label("Backspace sends").select_option("bs")
    terminal.locator(".xterm-screen").click()
    terminal.keyboard.press("Backspace")
    device.expect(b"\b")
    assert device.received == b"\x03\x7f\b"
    assert terminal.evaluate("navigator.clipboard.readText()") == "first"
    expect(terminal.locator("#terminal-marks li")).to_have_count(2)


def test_every_colour_is_readable_in_both_themes(terminal, device):
    styles = ["7", "1;7", "37;7", "30;47", "37;40", "97", "30", "33;7", "30;42", "37;44"]
    device.send("".join(f"\x1b[{style}mcell\x1b[0m " for style in styles).encode())
    cells = terminal.locator(f"{ROWS} span").filter(has_text="cell")
    for theme in ("light", "dark"):
        terminal.emulate_media(color_scheme=theme)
        expect(cells).to_have_count(len(styles))
        eventually(lambda: terminal.evaluate(LEAST_CONTRAST) > 4)


def test_cr_a_filter_and_highlights(terminal, device):
    device.send(b"I (1) boot\rW (2) low heap\r")
    shows(terminal, "W (2) low heap")
    terminal.get_by_label("Received CR").select_option("new-line")
    shows(terminal, "I (1) boot", "W (2) low heap")
    device.send(b"\nE (3) no Heap\r\r\n")
    shows(terminal, "I (1) boot", "W (2) low heap", "E (3) no Heap")

    terminal.get_by_label("Lines to show").press_sequentially("@warning")
    terminal.get_by_label("Text to mark").press_sequentially("heap")
    marked = terminal.locator(f"{ROWS} .xterm-bg-257")
    expect(marked).to_have_text(["heap", "Heap"])
    device.send(b"I (4) hid")
    passing = ["ready", "ready", "W (2) low heap", "E (3) no Heap"]
    shows(terminal, *passing, "I (4) hid")
    device.send(b"den\r\npanic\r\n> ")
    shows(terminal, *passing, "panic", ">")

    terminal.get_by_label("Lines to show").press_sequentially("(")
    expect(terminal.locator("#terminal-problem")).to_contain_text("is not valid: missing )")
    expect(terminal.locator(".xterm-rows")).to_contain_text("I (4) hidden")
    terminal.reload()
    expect(terminal.get_by_label("Received CR")).to_have_value("new-line")


def test_a_flood_of_writes_does_not_push_out_the_mark_of_a_gap(terminal, agent, device):
    device.unplug()
    agent.await_status(state="reconnecting")
    device.plug()
    agent.await_status(state="open")
    for number in range(250):
        agent.write(data=f"write {number}", newline="lf")
    expect(terminal.locator("#terminal-marks li").last).to_contain_text("write 249")
    expect(terminal.locator("#terminal-marks .problem")).to_contain_text("bytes missing")
