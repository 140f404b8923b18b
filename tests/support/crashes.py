"""What devices print as they boot and crash, written from their projects' format strings."""

ESP_BOOT = """\
ets Jul 29 2019 12:21:46

rst:0xc (SW_CPU_RESET),boot:0x13 (SPI_FAST_FLASH_BOOT)
\x1b[0;32mI (212) app_init: ELF file SHA256:  5ca1ab1e0...\x1b[0m
\x1b[0;32mI (900) app: ready\x1b[0m
"""
ESP_END = """
Backtrace: 0x400d1a2b:0x3ffb4f10 0x400d2c3d:0x3ffb4f30 0x40088e4f:0x3ffb4f50 |<-CORRUPTED

ELF file SHA256: 5ca1ab1e0

Rebooting...
"""
GURU = (
    """\
Guru Meditation Error: Core  1 panic'ed (LoadProhibited). Exception was unhandled.

Core  1 register dump:
PC      : 0x400d1a2e  PS      : 0x00060330  A0      : 0x800d2c40  A1      : 0x3ffb4f10
"""
    + ESP_END
)
ZEPHYR = """\
[00:01:02.500,000] \x1b[1;31m<err> os: ***** HARD FAULT *****\x1b[0m
[00:01:02.500,000] <err> os:   Fault escalation (see below)
[00:01:02.500,000] <err> os: ***** BUS FAULT *****
[00:01:02.500,000] <err> os:   Precise data bus error
[00:01:02.500,000] <err> os: r0/a1:  0x00000001  r1/a2:  0x00000002  r2/a3:  0x00000003
[00:01:02.500,000] <err> os: r3/a4:  0x00000004 r12/ip:  0x00000000 r14/lr:  0x08001235
[00:01:02.500,000] <err> os: Faulting instruction address (r15/pc): 0x08004568
[00:01:02.500,000] <err> os: >>> ZEPHYR FATAL ERROR 25: Unknown error on CPU 0
[00:01:02.500,000] <err> os: Current thread: 0x20000100 (main)
[00:01:02.510,000] <err> os: Halting system
"""
OOPS = """\
[   41.250000] Unable to handle kernel NULL pointer dereference at virtual address 0000000000000008
[   41.250100] Internal error: Oops: 0000000096000004 [#1] PREEMPT SMP
[   41.250200] pc : probe_lamp+0x1c/0x80 [lamp]
[   41.250300] Call trace:
[   41.250400]  probe_lamp+0x1c/0x80 [lamp]
[   41.250500]  really_probe+0xc0/0x2f0
[   41.250600] ---[ end trace 0000000000000000 ]---
[   41.250700] Kernel panic - not syncing: Fatal exception
"""


def wire(text):
    return text.replace("\n", "\r\n").encode()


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
