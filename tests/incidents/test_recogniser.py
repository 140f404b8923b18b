"""The rules, against what each platform prints."""

from pathlib import Path

import pytest

from serial_hub.errors import Invalid
from serial_hub.files.toml_file import TomlFile
from serial_hub.incidents import rules
from serial_hub.incidents.recogniser import MAX_FRAMES, MAX_TEXT_CHARS, Recogniser
from serial_hub.incidents.rules import load_rules
from support.crashes import ESP_BOOT, ESP_END, GURU, OOPS, ZEPHYR

TRACE = "0x400d1a2b 0x400d2c3d 0x40088e4f"
ABORT = "abort() was called at PC 0x400d7001 on core 0\n"
GURU_HEAD = "Guru Meditation Error: Core  0 panic'ed "
LINUX_BOOT = "[    0.000000] Booting Linux on physical CPU 0x0\n[    0.000000] Linux version 6.1\n"
NUTTX = (
    "arm_hardfault: PANIC!!! Hard fault: 40000000\n"
    "up_assert: Assertion failed at file:armv7-m/arm_hardfault.c line: 135\n"
    f"up_registerdump: R8:{' 00000000' * 6} 08000f01 08000a10\n"
)
RUST_EXCEPTION = (
    "panicked at esp-hal/src/exception_handler/mod.rs:90:5:\n"
    "[ProCpu] Exception 'Load access fault (5)' mepc=0x42000a10, mtval=0x00000004\n"
)
KERNEL_PANIC = (
    "Kernel panic - not syncing: panic_on_warn set ...\nCall trace:\n dump_backtrace+0x10/0x80\n"
    " show_stack+0x10/0x80\n panic+0x10/0x80\n __warn.cold+0x10/0x80\n dim+0x8/0x40\n"
)
CRASHES = [
    (GURU, "panic (LoadProhibited)", TRACE),
    (
        GURU_HEAD + "(Store access fault). Exception was unhandled.\nCore  0 register dump:\n"
        "MEPC    : 0x42001234  RA      : 0x42005678  SP      : 0x3fc90000  GP      : 0x3fc8a000\n",
        "panic (Store access fault)",
        "0x42001234 0x42005678",
    ),
    (ABORT + ESP_END, "abort (abort() was called)", TRACE),
    (
        # On RISC-V both registers are in the panic handler, so only the message has the caller.
        ABORT + "Core  0 register dump:\nMEPC    : 0x40380412  RA      : 0x40384a10  SP      : 0\n",
        "abort (abort() was called)",
        "0x40380412 0x40384a10 0x400d7001",
    ),
    (
        "CORRUPT HEAP: Size at 0x3ffb8a10 expected <=0x00000020 got 0x00414141\n",
        "heap_corruption (Bad size)",
        "",
    ),
    ("assert failed: tick main.c:12 (n < 4)\n" + ABORT + ESP_END, "assert (n < 4)", TRACE),
    (
        "ESP_ERROR_CHECK failed: esp_err_t 0x101 (ESP_ERR_NO_MEM) at 0x400d7000\n" + ABORT,
        "abort (ESP_ERROR_CHECK failed: esp_err_t 0x101 (ESP_ERR_NO_MEM))",
        "",
    ),
    (
        "***ERROR*** A stack overflow in task blink has been detected.\n" + ESP_END,
        "stack_overflow (stack overflow in task blink)",
        TRACE,
    ),
    (
        GURU_HEAD + "(Unhandled debug exception).\n"
        "Debug exception reason: Stack canary watchpoint triggered (loopTask)\n" + ESP_END,
        "stack_overflow (Stack canary watchpoint triggered (loopTask))",
        TRACE,
    ),
    (
        "CORRUPT HEAP: Bad tail at 0x3ffb8a10. Expected 0xbaad5678 got 0x00000000\n"
        "assert failed: multi_heap_free multi_heap_poisoning.c:279 (head != NULL)\n" + ESP_END,
        "heap_corruption (Bad tail)",
        TRACE,
    ),
    (
        GURU_HEAD + "(Interrupt wdt timeout on CPU0).\n"
        "Backtrace:0x400d1a2b:0x3ffb4f100x400d2c3d:0x3ffb4f30\n"
        "Core  1 register dump:\nBacktrace: 0x400e0000:0x3ffb0000\n",
        "watchdog (Interrupt wdt timeout)",
        "0x400d1a2b 0x400d2c3d",
    ),
    (
        "E (5300) task_wdt: Task watchdog got triggered. The following tasks did not reset:\n"
        "E (5300) task_wdt:  - IDLE0 (CPU 0)\nE (5300) task_wdt: Aborting.\n" + ABORT + ESP_END,
        "watchdog (Task watchdog: IDLE0)",
        TRACE,
    ),
    ("E BOD: Brownout detector was triggered\n", "brownout (Brownout detector was triggered)", ""),
    (
        "Exception (28):\nepc1=0x40201040 epc2=0x00000000 epc3=0x00000000\n>>>stack>>>\n"
        "3ffffdd0:  feefeffe 40202abc 3ffee4f0 40100d15  \n<<<stack<<<\n",
        "exception (LoadProhibited)",
        "0x40201040 0x40202abc 0x40100d15",
    ),
    ("Soft WDT reset\n", "watchdog (Soft WDT reset)", ""),
    (ZEPHYR, "fault (BUS FAULT: Precise data bus error)", "0x08004568 0x08001235"),
    (
        "ASSERTION FAIL [len > 0] @ src/main.c:40\nE: r0/a1:  0x00000004  r1/a2:  0x00000028\n"
        "E: >>> ZEPHYR FATAL ERROR 4: Kernel panic on CPU 0\n",
        "assert (len > 0)",
        "",
    ),
    (
        "E:  mcause: 2, Illegal instruction\nE:      ra: 80000abc\nE:    mepc: 80000def\n"
        "E: >>> ZEPHYR FATAL ERROR 0: CPU exception on CPU 0\n",
        "fault (Illegal instruction)",
        "0x80000def 0x80000abc",
    ),
    (
        "++ MbedOS Fault Handler ++\nFaultType: BusFault\nLR   : 00001F01\nPC   : 00002A10\n",
        "fault (BusFault)",
        "0x00002a10 0x00001f01",
    ),
    (
        "[Hard fault handler]\nR0 = 0x00000000\nLR [R14] = 0x08000f01\nPC [R15] = 0x08000a10\n",
        "fault (Hard fault)",
        "0x08000a10 0x08000f01",
    ),
    ("HardFault: pc=0x08000a10 lr=0x08000f01\n", "fault (HardFault)", "0x08000a10 0x08000f01"),
    (OOPS, "oops (kernel NULL pointer dereference)", "probe_lamp really_probe"),
    (
        "login: [    9.000000] Kernel panic - not syncing: VFS: Unable to mount root fs\n",
        "panic (VFS: Unable to mount root fs)",
        "",
    ),
    (
        "[   60.000000] watchdog: BUG: soft lockup - CPU#0 stuck for 22s! [spin:80]\n",
        "lockup (soft lockup)",
        "",
    ),
    (
        "[    7.000000] kernel BUG at mm/slub.c:42!\n"
        "[    7.000001] Internal error: Oops - BUG: 0 [#1] SMP\n",
        "bug (kernel BUG)",
        "",
    ),
    ("Out of memory: Killed process 311 (hog) total-vm:9000kB\n", "out_of_memory (hog)", ""),
    (
        "scanning bus... data abort\npc : [<9ff60010>]\t   lr : [<9ff70021>]\n"
        "reloc pc : [<87800010>]\t   lr : [<87810021>]\nResetting CPU ...\n",
        "exception (data abort)",
        "0x87800010 0x87810021",
    ),
    ('"Synchronous Abort" handler, esr 0x96000004\n', "exception (Synchronous Abort)", ""),
    (
        'Traceback (most recent call last):\n  File "main.py", line 9, in <module>\n'
        '  File "lamp.py", line 3, in dim\nOSError: [Errno 19] ENODEV\n',
        "exception (OSError: [Errno 19] ENODEV)",
        "lamp.py:3 main.py:9",
    ),
    (
        "panicked at src/main.rs:8:5:\nno sensor\n\nBacktrace:\n\n0x42000a10\n0x42000b20\n",
        "panic (no sensor)",
        "0x42000a10 0x42000b20",
    ),
    (
        "thread 'main' panicked at 'no sensor', src/main.rs:8:5\n" + ABORT + ESP_END,
        "panic (no sensor)",
        TRACE,
    ),
    (
        "Guru Meditation Error of type StoreProhibited occurred on core  1. Exception was "
        "unhandled.\n" + ESP_END,
        "panic (StoreProhibited)",
        TRACE,
    ),
    (
        "Task watchdog got triggered. The following tasks did not reset the watchdog in time:\n"
        " - pump (CPU 1)\nTasks currently running:\n",
        "watchdog (Task watchdog: pump)",
        "",
    ),
    (
        "assert failed: dim lamp.c:7 (level < 4 && lam\n" + ESP_END,
        "assert (level < 4 && lam)",
        TRACE,
    ),
    (f"assert failed: void Lamp<{'Dimmer, ' * 22}\n" + ESP_END, "assert", TRACE),
    (
        "lamp/queue.c:90 (xQueueTake)- assert failed!\n" + ABORT + ESP_END,
        "assert (xQueueTake)",
        TRACE,
    ),
    (
        "Soft WDT reset - deliberate infinite loop detected\nException (4):\nepc1=0x40201040\n",
        "watchdog (Soft WDT reset - deliberate infinite loop detected)",
        "0x40201040",
    ),
    ("Abort called\n>>>stack>>>\n", "abort (Abort called)", ""),
    ("Panic lamp.cpp:12 dim\n>>>stack>>>\n", "abort (dim)", ""),
    (
        "Stack smashing detected at 0x40201040\n>>>stack>>>\n",
        "stack_overflow (Stack smashing detected)",
        "",
    ),
    (
        "E:  ** FATAL EXCEPTION\nE:  ** CPU 0 EXCCAUSE 29 (store prohibited)\n"
        "E:  **  PC 0x400d1a2e VADDR 0x8\nBacktrace:0x400d1a2b:0x3ffb4f10 0x400d2c3d:0x3ffb4f30\n"
        "E: >>> ZEPHYR FATAL ERROR 0: CPU exception on CPU 0\n",
        "fault (store prohibited)",
        "0x400d1a2b 0x400d2c3d",
    ),
    (
        "ASSERTION FAIL @ src/main.c:40\nE:  ** FATAL EXCEPTION\n"
        "E:  ** CPU 0 EXCCAUSE 63 (zephyr exception)\nE:  **  PC 0x400d1a2e VADDR (nil)\n"
        "E: >>> ZEPHYR FATAL ERROR 4: Kernel panic on CPU 0\n",
        "assert (Kernel panic)",
        "0x400d1a2e",
    ),
    (
        "E:      a0: 00000003    t0: 00000000\nE:    mepc: 80000def\nE: call trace:\n"
        "E:       0: fp: 80009000   ra: 80000def\nE:       1: ra: 80000abc [dim+0x8]\n"
        "E: >>> ZEPHYR FATAL ERROR 3: Kernel oops on CPU 0\n",
        "fault (Kernel oops)",
        "0x80000def 0x80000abc",
    ),
    (
        "E:  mcause: 11, Environment call from M-mode\nE:    mepc: 80000def\n"
        "E: >>> ZEPHYR FATAL ERROR 4: Kernel panic on CPU 0\n",
        "fault (Kernel panic)",
        "0x80000def",
    ),
    (
        "E: ELR_ELn: 0x0000000040001a20\nE:   EC:  0x26 (SP alignment fault exception)\n"
        "E: x18: 0x0000000000000000  lr:  0x0000000040002b30\n",
        "fault (SP alignment fault exception)",
        "0x40001a20 0x40002b30",
    ),
    (
        "++ MbedOS Error Info ++\nError Message: Assertion failed: lit\nLocation: 0x2A11\n",
        "abort (Assertion failed: lit)",
        "0x00002a11",
    ),
    (
        "++ MbedOS Fault Handler ++\nFaultType: HardFault\nPC   : 00002A10\n"
        "++ MbedOS Error Info ++\nError Message: Fault exception\nLocation: 0x7001\n",
        "fault (HardFault)",
        "0x00002a10",
    ),
    (
        "Fault on thread lamp\n===== Thread stack information =====\n"
        + "  addr: 20000a00    data: 00000001\n" * 20
        + "  R12: 00000000  LR : 08000f01  PC : 08000a10  PSR: 61000000\n"
        "Bus fault is caused by stacking error\nThe bus fault occurred address is 00000004\n"
        "Show more call stack info by run: addr2line -e a.elf -afpiC 08000a10 08000efc 08000c00\n",
        "fault (Bus fault: stacking error)",
        "0x08000a10 0x08000efc 0x08000c00",
    ),
    (
        "msh />psr: 0x61000000\nr00: 0x00000000\n lr: 0x08000f01\n pc: 0x08000a10\n"
        "hard fault on thread: lamp\n"
        + "lamp      20  suspend 0x00000090 0x00000400    30%   0x00000005 000\n" * 14
        + "bus fault:\nSCB_CFSR_BFSR:0x82 PRECISERR SCB->BFAR:00000004\n",
        "fault (bus fault)",
        "0x08000a10 0x08000f01",
    ),
    ("(lit) assertion failed at function:dim, line number:7\n", "assert (lit)", ""),
    (NUTTX, "fault (Hard fault)", "0x08000a10 0x08000f01"),
    (
        "_assert: Assertion failed lit: at file: lamp.c:7 task: lamp 0x8000c01\n"
        "up_dump_register: IP: 00000000 SP: 20000a00 LR: 08000f01  PC: 08000a10\n",
        "assert (lit)",
        "0x08000a10 0x08000f01",
    ),
    (
        "Context before hardfault:\n   lr: 0x08000f01\n   pc: 0x08000a10\nEXC_RET: 0xfffffff1\n"
        "Hard fault occurred in ISR number 5\nIn GDB:\n  set $pc=0x8000a10\n"
        "*** RIOT kernel panic:\nHARD FAULT HANDLER\n*** halted.\n",
        "fault (hardfault)",
        "0x08000a10 0x08000f01",
    ),
    ("*** RIOT kernel panic (3): FAILED ASSERTION.\n", "panic (FAILED ASSERTION.)", ""),
    (
        '"Error" handler, esr 0xbf000002\nelr: 0000000000010a10 lr : 0000000000010f00\n',
        "exception (Error)",
        "0x00010a10 0x00010f00",
    ),
    (
        "Unhandled kernel unaligned access[#1]:\nepc   : 80200a10 dim+0x8/0x40\n",
        "oops (Unhandled kernel unaligned access)",
        "dim",
    ),
    (
        "Unhandled fault: page domain fault (0x01b) at 0x00000010\npgd = 0a1b2c3d\n"
        "Internal error: : 1b [#1] SMP ARM\nPC is at dim+0x8/0x40\n",
        "oops (page domain fault)",
        "dim",
    ),
    ("Oops: divide error: 0000 [#1] SMP\nEIP: dim+0x8/0x40\n", "oops (divide error)", "dim"),
    ("BUG: KASAN: use-after-free in dim+0x8/0x40\n", "bug (KASAN: use-after-free)", ""),
    (
        "INFO: task kworker/u4:2:31 blocked in I/O wait for more than 120 seconds.\nCall trace:\n"
        " __switch_to+0x10/0x80\n __schedule+0x10/0x80\n schedule+0x10/0x80\n dim+0x8/0x40\n",
        "lockup (task kworker: blocked)",
        "dim",
    ),
    (
        "Exception occurred 'LoadProhibited'\nContext\nPC=0x42000a10       PS=0x00060010\n"
        + "A0=0x00000000       A1=0x00000000\n" * 14
        + "0x42000b20\n",
        "exception (LoadProhibited)",
        "0x42000a10 0x42000b20",
    ),
    (RUST_EXCEPTION, "panic (Load access fault (5))", "0x42000a10"),
    ("!! A panic occured in 'src/main.rs', at line 8, column 5\n", "panic", ""),
]


def recognised(*pieces, rules=None):
    recogniser = Recogniser(rules or load_rules())
    found = [each for n, text in enumerate(pieces, 1) for each in recogniser.feed(text, n, n)]
    return found + recogniser.finish()


@pytest.mark.parametrize(("text", "summary", "frames"), CRASHES, ids=[c[1] for c in CRASHES])
def test_a_crash_is_one_incident_however_it_arrives(text, summary, frames):
    lines = text.splitlines()
    coloured = "".join(f"\x1b[31m{line[:7]}\x1b[1m{line[7:]}\x1b[0m\r\n" for line in lines)
    interleaved = "".join(f"{line}\nI (77) wifi: beacon\n" for line in lines)
    ways = [[text], list(text), [coloured], [interleaved]]
    # Only its place tells the message of a Rust panic from any other line.
    for pieces in ways[:3] if text.startswith("panicked") else ways:
        (crash,) = recognised(*pieces)
        assert (str(crash), " ".join(map(str, crash.frames))) == (summary, frames)


def test_crashes_that_follow_each_other_stay_apart():
    found = recognised(*(text + "-\n" * 61 for text, _, _ in CRASHES), GURU, ZEPHYR, OOPS, OOPS)
    assert [str(each) for each in found[:-4]] == [summary for _, summary, _ in CRASHES]
    assert [each.kind for each in found[-4:]] == ["panic", "fault", "oops", "oops"]


@pytest.mark.parametrize(
    "line",
    [
        "I (50) app: last time: Guru Meditation Error: Core  1 panic'ed (LoadProhibited)",
        '# dmesg | grep "Kernel panic - not syncing: x"',
        "[    0.000000] Kernel command line: console=ttyS0 panic=5 oops=panic",
        "[    8.900000] drm: registered panic notifier",
        "HardFault handler installed, 0 hard faults so far",
        "usage: trigger abort() was called at PC 0x40000000",
        "BUG: the LED is inverted",
        "Linux version 6.1.0 (from cat /proc/version)",
        "Reset cause: asked for at the prompt",
        "> hardfault",
        "I2C bus fault, retrying\nError Message: NACK from 0x48",
        "CAN bus fault cleared\naddr: 40006400 data: 00000001",
        "no hard fault so far\ntshell 20 running 0x000000cc 0x00001000 15% 0x00000004 000",
        "bus fault:\n  none\nusage fault:\n  none",
        "Fault on thread 3\nError Message: timeout",
        "fdcan1 psr: 0x00000708\nfdcan1 psr: 0x00000708",
        "psr: 0x01000000\nmsp: 0x20001000",
        "data0: 00001023  t0: 25\ndata1: 00001000  t1: 26",
        "Exception occurred 'ETIMEDOUT'",
        "stack guard enabled for task [#2]",
        "upload: 0000 [#1] done",
        "I: Bootloader chainload address offset: 0xc000",
        'Traceback (most recent call last):\n  File "code.py", line 2\nReloadException: ',
        'Traceback (most recent call last):\n  File "main.py", line 2\nKeyboardInterrupt: ',
    ],
)
def test_a_mention_is_no_incident(line):
    assert recognised(f"{line}\nI (60) app: all is well\n") == []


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


@pytest.mark.parametrize("prefix", ["os: ", "uart:~$ E: ", "[    2.500000] <err> os: "])
def test_zephyrs_dump_is_read_in_any_log_format(prefix):
    (crash,) = recognised(ZEPHYR.replace("[00:01:02.500,000] <err> os: ", prefix))
    assert (crash.cause, crash.addresses[0]) == ("BUS FAULT: Precise data bus error", 0x08004568)


@pytest.mark.parametrize(
    "boot",
    [
        "*** Booting My Application v1.2.0-0a1b2c ***\n*** Using Zephyr OS v4.0.99-0a1b2c ***\n",
        "*** Booting nRF Connect SDK v2.5.0 ***\nAttempting to boot from address 0x8200.\n"
        "*** Booting nRF Connect SDK v2.5.0 ***\nI: Bootloader chainload address offset: 0xc000\n"
        "*** Booting nRF Connect SDK v2.5.0 ***\n",
        "U-Boot 1.1.4 (Jan  8 2014 - 10:00:00)\nDRAM:  64 MB\n",
        "soft reboot\n",
    ],
)
def test_each_start_of_a_chain_of_images_is_one_boot(boot):
    assert [each.kind for each in recognised(boot, boot)] == ["boot", "boot"]


def test_each_start_of_an_image_with_no_banner_is_a_boot():
    mcuboot = "*** Booting Zephyr OS v3.5 ***\nI: Bootloader chainload address offset: 0xc000\n"
    assert [each.kind for each in recognised(mcuboot * 5)] == ["boot"] * 5


def test_a_mention_does_not_name_the_crash_that_follows_it():
    (crash,) = recognised("checking for a bus fault\nHardFault\nPC: 0x08000a10\n")
    assert crash.cause == "HardFault"


@pytest.mark.parametrize(
    "line", [":" * 4000 + "- assert failed!", "Oops for " * 450 + "[#x] [#x]"], ids=["esp", "oops"]
)
def test_a_long_line_makes_no_rule_run_out_of_time(line, monkeypatch):
    monkeypatch.setattr(rules, "_MATCH_LIMIT_S", 0.1)
    fresh = rules.Rules([TomlFile.read(Path(rules.__file__).with_suffix(".toml"), rules.FORMAT)])
    assert (Recogniser(fresh).feed(f"{line}\n"), fresh.too_slow()) == ([], [])


def test_everyday_lines_are_passed_over_unread():
    assert not load_rules().may_start_in("DEBUG: INFO: default failed, reset by handler")
    assert len(load_rules().texts) <= 52  # Each is sought in all that devices print.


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


@pytest.mark.parametrize(
    "compiler", ["aarch64-poky-linux-gcc (GCC) 13.2.0", "clang version 17.0.6"]
)
def test_u_boots_version_is_no_boot_but_a_hang_after_its_banner_is(compiler):
    banner = "U-Boot 2024.01 (Jan 08 2024 - 10:00:00 +0000)\n\n"
    text = f"{banner}DRAM:  1 GiB\n=> version\n{banner}{compiler}\n=> reset\n{banner}"
    recogniser = Recogniser(load_rules())
    assert [each.kind for each in recogniser.feed(text)] == ["boot"]
    assert recogniser.pending.kind == "boot"
    assert len(recognised(*text)) == 2


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("AssertionError: \n", "AssertionError:"),
        ("socket.timeout: timed out\n", "socket.timeout: timed out"),
        ("oops: x\nMicroPython v1.24.0 on 2024-10-25; a board\n", ""),
    ],
)
def test_a_traceback_is_known_at_its_end_whatever_the_exception_is_called(ending, cause):
    start = 'Traceback (most recent call last):\n  File "a.py", line 2, in f\n'
    (crash,) = Recogniser(load_rules()).feed(start + ending)
    assert (crash.cause, str(crash.frames[0])) == (cause, "a.py:2")


def test_the_stages_of_a_boot_count_once():
    linux = (
        "U-Boot SPL 2024.01 (Jan 08 2024)\nU-Boot 2024.01 (Jan 08 2024)\nReset cause: WDOG\n"
        "[    0.000000] Booting Linux on physical CPU 0x0\n[    0.000000] Linux version 6.6.0\n"
    )
    zephyr = "*** Booting MCUboot v2.1.0 ***\n*** Booting Zephyr OS build v3.7.0 ***\n"
    esp8266 = " ets Jan  8 2013,rst cause:4, boot mode:(3,6)\n"
    found = recognised(linux, linux, zephyr, ESP_BOOT, esp8266, "MPY: soft reboot\n")
    assert [each.cause for each in found] == [
        *("WDOG", "WDOG", "", "SW_CPU_RESET", "hardware watchdog", "soft reboot")
    ]


def test_a_crash_has_the_hash_and_the_uptime_of_its_boot_and_the_lines_before_it():
    _, crash = recognised(ESP_BOOT, "button\n", ABORT)
    assert (crash.elf_sha256, crash.uptime_ms, crash.place) == ("5ca1ab1e0", 902, "0x400d7001")
    assert crash.text.endswith(f"I (900) app: ready\nbutton\n{ABORT}")


def test_an_endless_dump_is_bounded():
    (crash,) = recognised(OOPS[: OOPS.index("[   41.250600")], " again+0x1/0x2\n" * 2000)
    assert (len(crash.frames), len(crash.text)) == (MAX_FRAMES, MAX_TEXT_CHARS)


def test_users_add_rules(tmp_path):
    (tmp_path / "incidents.toml").write_text(
        '[[boot]]\ncontains = "lamp v"\n'
        "[[crash]]\ncontains = 'FATAL'\nregex = 'FATAL (?P<cause>\\w+)'\ndump = 'lamp'\n"
        "[dump.lamp]\nlines = ['at (?P<address>\\w+)']\n"
    )
    boot, crash = recognised("lamp v2\n[3] FATAL heat\nat 1f0\n", rules=load_rules(tmp_path))
    assert (boot.kind, str(crash), crash.addresses) == ("boot", "crash (heat)", [0x1F0])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[crash]]\ncontain = 'abc'", "toml:1: unknown name 'contain'; did you mean 'contains'"),
        ("\n[[crash]]\ncontains = 'abc'\nregex = '('", "toml:2: regex .* is not valid"),
        ("[[crash]]\ncontains = 'abc'\ndump = 'zephir'", "did you mean 'zephyr'"),
        ("[[boot]]\nregex = 'abc'", "missing required field `contains`"),
        ("[crash]\ncontains = 'abc'", r"write \[\[crash\]\]"),
        ("[[crash]]\ncontains = 'abc'\nregex = '(?P<casue>.)'", "did you mean 'cause'"),
        ("[[crash]]\ncontains = 'abc'\nkind = 'boot'", "'kind' takes up to 32 letters"),
        ("[[boot]]\ncontains = 'lamp\N{NO-BREAK SPACE}v'", "toml:1: it has a no-break space"),
        ("[dump.mine]\nlines = ['(']", "toml:1: regex .* is not valid"),
    ],
)
def test_a_bad_rule_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "incidents.toml").write_text(text, "utf-8")
    with pytest.raises(Invalid, match=message):
        load_rules(tmp_path)
