"""What each platform prints when it crashes, and lines that only look like it."""

import pytest

from incidents.recognising import recognised
from serial_hub.incidents.recogniser import Recogniser
from serial_hub.incidents.rules import load_rules
from support.crashes import ABORT, ESP_END, GURU, GURU_HEAD, NUTTX, OOPS, RUST_EXCEPTION, ZEPHYR

TRACE = "0x400d1a2b 0x400d2c3d 0x40088e4f"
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


@pytest.mark.parametrize("prefix", ["os: ", "uart:~$ E: ", "[    2.500000] <err> os: "])
def test_zephyrs_dump_is_read_in_any_log_format(prefix):
    (crash,) = recognised(ZEPHYR.replace("[00:01:02.500,000] <err> os: ", prefix))
    assert (crash.cause, crash.addresses[0]) == ("BUS FAULT: Precise data bus error", 0x08004568)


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
