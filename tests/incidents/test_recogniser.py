"""Where one crash ends and the next begins, and which are the same."""

import subprocess
import sys

import pytest

from incidents.recognising import recognised
from serial_hub.incidents.recogniser import MAX_FRAMES, MAX_TEXT_CHARS
from support.crashes import (
    ABORT,
    ESP_BOOT,
    ESP_END,
    GURU,
    GURU_HEAD,
    KERNEL_PANIC,
    LINUX_BOOT,
    NUTTX,
    OOPS,
    RUST_EXCEPTION,
    ZEPHYR,
)


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        ("panicked at src/main.rs:8:5:\nthe len is 3 but the index is 7\n", "is 7", "is 12"),
        (
            'Traceback (most recent call last):\n  File "a.py", line 2\n'
            "MemoryError: memory allocation failed, allocating 96 bytes\n",
            *("96", "512"),
        ),
        ("[    7.000000] BUG: stack guard page was hit at ffffc90000abcff8\n", "abc", "def"),
        ("[    7.000000] BUG: Bad page state in process pump  pfn:1a2b3\n", "pump", "lamp"),
        ("INFO: task kworker/0:1:31 blocked for more than 120 seconds.\n", "0:1:31", "1:2:77"),
        (
            GURU_HEAD + "(Unhandled debug exception).\n"
            "Debug exception reason: Stack canary watchpoint triggered (lamp)\n" + ESP_END,
            *("0x400d1a2b", "0x400d7777"),
        ),
    ],
)
def test_repeats_of_a_crash_are_alike_whatever_varies_in_them(text, old, new):
    (first,), (second,) = recognised(text), recognised(text.replace(old, new))
    assert first.signature == second.signature


@pytest.mark.parametrize(
    ("text", "old", "new"),
    [
        (KERNEL_PANIC, "dim", "pump"),
        (NUTTX, "08000a10", "08000b20"),
        (RUST_EXCEPTION, "42000a10", "42000b20"),
        (ZEPHYR.replace("0x08004568", "0x00000000"), "08001235", "08002345"),
        (GURU.replace("0x400d1a2b", "0xfffffffd"), "400d2c3d", "400d7777"),
    ],
)
def test_crashes_that_only_share_a_handler_or_a_null_pointer_differ(text, old, new):
    (first,), (second,) = recognised(text), recognised(text.replace(old, new))
    assert first.signature != second.signature


@pytest.mark.parametrize("cut_at", range(1, 8))
def test_oopses_of_two_cpus_are_two_wherever_the_second_interrupts(cut_at):
    first = OOPS.splitlines(keepends=True)[:-1]
    other = OOPS.replace("NULL pointer dereference", "paging request").replace("#1", "#2")
    second = other.replace("probe_lamp", "dim").splitlines(keepends=True)
    found = recognised(*first[:cut_at], second[0], *first[cut_at:], *second[1:])
    assert [(each.cause, *map(str, each.frames)) for each in found] == [
        ("kernel NULL pointer dereference", "probe_lamp", "really_probe"),
        ("kernel paging request", "dim", "really_probe"),
    ]


@pytest.mark.parametrize(
    ("panic", "count"),
    [
        ("KASAN: panic_on_warn set ...", 1),
        ("synchronous external abort: Fatal exception", 1),
        ("Attempted to kill init! exitcode=0x0000000b", 1),
        ("VFS: Unable to mount root fs", 2),
    ],
)
def test_a_panic_that_a_crash_causes_is_no_other_even_after_a_long_report(panic, count):
    oops = OOPS.partition("[   41.250600]")[0]
    found = recognised(oops, "a held lock\n" * 200, f"Kernel panic - not syncing: {panic}\n")
    assert len(found) == count


def test_an_oops_after_the_trace_of_a_bug_is_another_crash():
    bug = "[    7.000000] BUG: scheduling while atomic: lamp/31/0x00000002\n dim+0x8/0x40\n"
    found = recognised(bug, "Oops: divide error: 0000 [#1] SMP\n")
    assert [each.kind for each in found] == ["bug", "oops"]


def test_a_mention_does_not_name_the_crash_that_follows_it():
    (crash,) = recognised("checking for a bus fault\nHardFault\nPC: 0x08000a10\n")
    assert crash.cause == "HardFault"


def test_a_crash_that_interrupts_a_line_counts_once_its_dump_follows():
    (crash,) = recognised("I (4000) app: temperature=2", GURU)
    assert (crash.cause, crash.uptime_ms) == ("LoadProhibited", 4000)


@pytest.mark.parametrize(
    ("command", "tag"),
    [
        ("dmesg", ""),
        ("cat /proc/kmsg", "<6>"),
        ("logread", "Fri Jan  1 10:00:00 2027 kern.info kernel: "),
        ("tail -n 500 /var/log/kern.log", "Jan  1 10:00:00 pump kernel: "),
    ],
)
def test_what_a_command_repeats_counts_once_and_what_is_new_still_counts(command, tag):
    oops = OOPS.rpartition("[   41.250700]")[0]
    later = oops.replace("41.25", "97.25")
    repeated = "".join(tag + line for line in (LINUX_BOOT + oops).splitlines(keepends=True))
    found = recognised(
        *(LINUX_BOOT, "# ", oops, f"# {command}\n", repeated, later),
        *("# reboot\n", LINUX_BOOT, oops),
    )
    assert [each.kind for each in found] == ["boot", "oops", "oops", "boot", "oops"]
    assert [each.uptime_ms for each in found if each.is_crash] == [41250, 97250, 41250]


@pytest.mark.parametrize("file", ["/sys/fs/pstore/*", "console-ramoops-0"])
def test_a_crash_that_is_read_back_after_the_reboot_counts_once(file):
    found = recognised(LINUX_BOOT, OOPS, LINUX_BOOT, f"# cat {file}\n", LINUX_BOOT, OOPS)
    assert [each.kind for each in found] == ["boot", "oops", "boot"]


def test_a_crash_has_the_hash_and_the_uptime_of_its_boot_and_the_lines_before_it():
    _, crash = recognised(ESP_BOOT, "button\n", ABORT)
    assert (crash.elf_sha256, crash.uptime_ms, crash.place) == ("5ca1ab1e0", 902, "0x400d7001")
    assert crash.text.endswith(f"I (900) app: ready\nbutton\n{ABORT}")


def test_an_endless_dump_is_bounded():
    (crash,) = recognised(OOPS[: OOPS.index("[   41.250600")], " again+0x1/0x2\n" * 2000)
    assert (len(crash.frames), len(crash.text)) == (MAX_FRAMES, MAX_TEXT_CHARS)


@pytest.mark.parametrize("first", [GURU, ABORT + ESP_END])
def test_a_fault_in_the_panic_handler_is_part_of_the_crash_that_it_handles(first):
    inner = (
        GURU_HEAD + "(Unhandled debug exception).\n"
        "Debug exception reason: Stack canary watchpoint triggered (lamp)\n"
        "Backtrace: 0x40081111:0x3ffb4e10\n"
    )
    (alone,), (nested,) = recognised(first), recognised(first.replace("ELF ", inner * 2 + "ELF "))
    assert (nested.signature, nested.elf_sha256) == (alone.signature, "5ca1ab1e0")
    assert "Stack canary" in nested.text
    assert len(recognised(first, GURU)) == 2


@pytest.mark.parametrize("ending", ["", " from error"])
def test_a_chain_of_exceptions_is_one_crash(ending):
    program = f"try: 1 / 0\nexcept Exception as error: raise OSError(5){ending}"
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    found = recognised(printed, printed)
    assert [each.cause for each in found] == ["ZeroDivisionError: division by zero"] * 2


@pytest.mark.parametrize("left", ["", "Connecting...", 'got "x", waiting'])
def test_text_that_a_shell_leaves_before_its_erased_prompt_hides_no_crash(left):
    erased = f"{left}uart:~$ \x1b[8D\x1b[J"
    (failed,) = recognised(f"{erased}ASSERTION FAIL [n > 0] @ main.c:7\r\n")
    assert (failed.kind, failed.cause) == ("assert", "n > 0")
    error = "[00:00:03.000,000] <err> os: >>> ZEPHYR FATAL ERROR 4: Kernel panic on CPU 0"
    (fatal,) = recognised(f"{erased}{error}\r\n")
    assert fatal.uptime_ms == 3000
