"""What text shows, and that a wait matches just that however the bytes are cut."""

import asyncio

import pytest

from serial_hub.hub.matcher import Matcher
from serial_hub.text.lines import readable, runs, shown
from serial_hub.text.patterns import Pattern

ESP = b"\x1b[0;31mE (412) pump: no pressure\x1b[0m\r\n"
SYSTEMD = b"[\x1b[31mFAILED\x1b[0m] Could not start \x1b[1mpump\x1b[0m.\r\n"
VT102 = b"\x1b[1mpump\x1b[m\x0f ok\r\n"
SCALE = b"net 1.0 kg\rnet 2.0 kg\rnet 3.0 kg\r"
PROMPT = b"\x1b[1;32muart:~$ \x1b[m"
ZEPHYR = PROMPT + b"\x1b[8D\x1b[J[00:00:01.000,000] <inf> main: up\x1b[0m\r\n" + PROMPT


@pytest.mark.parametrize(
    ("text", "seen"),
    [
        ("$ lx\b \bs", "$ ls"),
        ("$ lx\b\x1b[Ks", "$ ls"),
        ("$ lx\x1b[1D\x1b[Js", "$ ls"),
        ("Erasing: 100%\x1b[4D\x1b[Jdone", "Erasing: done"),
        ("uart:~$ help\x1b[4D\x1b[Jkernel uptime", "uart:~$ kernel uptime"),
        ("uart:~$ help\x1b[4D\x1b[Jls\x1b[10D\x1b[J<inf> up", "<inf> up"),
        ("uart:~$ \x1b[8D\x1b[Jerase 100%\x1b[4D\x1b[Jdone", "erase done"),
        ("\x00\ufffduart:~$ \x1b[8D\x1b[J<inf> up", "<inf> up"),
        ("\x00up\x1b[J", "\x00up"),
        ("$ ls fo\ao", "$ ls foo"),
        ("$ ls \afx\b \bo", "$ ls fo"),
        ("hello\b\b", "hello"),
        ("abc\b\b\x1b[1P", "ac"),
        ("load 50%\x1b[3D75%", "load 75%"),
        ("> \x1b[2K\x1b[Gboot\r\n> ", "boot\r\n> "),
        ("> \x1b[1Kboot", "boot"),
        ("\x1b[1mpump\x1b[m\x0f ok", "pump ok"),
        ("\x1b[1mpump\x1b[m\x0f oj\bk", "pump ok"),
        ("\x1b]0;title\aroot# ", "root# "),
    ],
)
def test_a_line_shows_what_a_terminal_would(text, seen):
    assert shown(text) == seen
    assert "".join(part for part, _ in runs(text, strings=False)) == seen.replace("\r", "")


@pytest.mark.parametrize(
    ("text", "listed"),
    [
        ("ls fo\a\b\x1b[K", "ls f"),
        ("uart:~$ foo\a\x1b[11D\x1b[J<inf> up", "<inf> up"),
        ("\atank\a low\b\b\bhigh", r"\x07tank\x07 high"),
        ("\x01\x03\x08AB\x07C", r"\x01\x03\x08AB\x07C"),
        ("\x00Loading the kernel: 5%\b\b6%", r"\x00Loading the kernel: 6%"),
    ],
)
def test_a_listing_gives_a_bell_no_column_and_a_binary_frame_all_its_bytes(text, listed):
    assert readable(text) == listed


def test_colours_are_kept_as_styles_and_other_controls_are_spelt_out():
    assert runs("a\x1b[1;31mb\x1b[38;5;32mc\x1b[mD") == [("a", ""), ("bc", "ansi1 bold"), ("D", "")]
    assert readable("1\r2\x1b[0m\r\n\x00\t\x1b") == "1\n2\n\\x00\t\\x1b"


@pytest.mark.parametrize(
    ("data", "sought", "ends_after"),
    [
        (ESP, r"^E \(", b"E ("),
        (ESP, "pressure$", b"pressure"),
        (ESP, r"\x1b\[0;31m", b"31m"),
        (ESP, b"\x1b[0m", b"\x1b[0m"),
        (ESP, b"31", None),
        (VT102, r"^pump ok$", b"ok"),
        (VT102, r"\x0f", b"\x0f"),
        (VT102, b"\x0f", b"\x0f"),
        (SYSTEMD, b"start pump", b"pump"),
        (b"\aALARM: tank\a low\r\n", r"^ALARM: tank low$", b"low"),
        (b"tank\a low", b"tank low", b"low"),
        (b"\x1b[1mC:\\app\x1b[m>", r"^C:\\app>", b">"),
        (b"tank\a low", b"\a", b"\a"),
        (b"tank\a low", r"k\a", b"\a"),
        (b"\x01\x03A\aB", b"AB", None),
        (b"A\bB\bC\bD\x01E", "A.B.C.D.E", b"E"),
        (SCALE, r"^net 2\.0 kg$", b"2.0 kg"),
        (SCALE, r"^net 2\.0 kg\r", b"2.0 kg\r"),
        (SCALE, r"1\.0.*3\.0", None),
        (b"Connecting.... done\r\n", r"^Connecting\.+$|^ done|^$", None),
        (b"temp: 21\r\n", r"^temp: .*$", b"21"),
        (b"n=123\r\n", r"^n=\d+$", b"123"),
        (b"box login: ", "login: $", b"login: "),
        (ZEPHYR, r"^\[00:.* up$", b" up"),
        (ZEPHYR, r"^uart:~\$ $", b"$ "),
        (b"load 10%\b\b\b" + b"2\b" * 50 + b"3\x1b[2C ok", r"^load 30% ok", b"ok"),
        (ESP * 40 + b"ok", r"^\d|;|^ok", b"ok"),
    ],
)
def test_a_wait_ends_at_the_same_match_however_the_bytes_are_cut(data, sought, ends_after):
    async def end(step):
        wanted = Pattern(sought) if isinstance(sought, str) else sought
        matcher = Matcher(wanted, "utf-8", ignore_ansi=True)
        for at in range(0, len(data), step):
            if (count := await matcher.end_of_match(data[at : at + step])) is not None:
                return shown(data[: at + count].decode()).rstrip("\r")
        return None

    expected = ends_after and shown(data[: data.index(ends_after) + len(ends_after)].decode())
    for step in (1, 2, 3, 7, len(data)):
        assert asyncio.run(end(step)) == (expected and expected.rstrip("\r"))


@pytest.mark.parametrize("update", [b"%3d%%\x1b[4D\x1b[J", b"%3d%%\b\b\b\b"])
def test_a_wait_keeps_the_label_of_a_progress_line_however_many_updates_follow(update):
    data = b"Erasing: " + b"".join(update % (n % 100) for n in range(10_000)) + b"done"
    matcher = Matcher(b"Erasing: done", "utf-8", ignore_ansi=True)
    assert asyncio.run(matcher.end_of_match(data)) == len(data)
