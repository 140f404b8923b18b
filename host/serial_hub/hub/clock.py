"""Notice when the computer has slept, or its clock was set."""

import asyncio
import functools
import sys
import time
from collections.abc import Callable

CHECK_EVERY_S = 1.0
# Less than this is the ordinary drift and slewing of a clock.
_NOTICEABLE_S = 1.0

if sys.platform == "win32":
    import ctypes

    def _seconds_awake() -> float:
        hundreds_of_ns = ctypes.c_ulonglong()
        ctypes.windll.kernel32.QueryUnbiasedInterruptTime(ctypes.byref(hundreds_of_ns))
        return hundreds_of_ns.value / 1e7

    _seconds_in_all = time.monotonic
else:
    _seconds_awake = time.monotonic

    # On macOS, CLOCK_MONOTONIC runs on during sleep, as only BOOTTIME does on Linux.
    _seconds_in_all = functools.partial(
        time.clock_gettime, getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
    )


class ClockWatch:
    """Compares the clocks at each `check`, and once a second while it is running."""

    def __init__(self, on_wake: Callable[[float], None], on_jump: Callable[[float], None]) -> None:
        self._on_wake = on_wake
        self._on_jump = on_jump
        self._timer: asyncio.TimerHandle | None = None
        self._slept_s, self._epoch_s = _read_clocks()

    def set_running(self, running: bool) -> None:
        if running and self._timer is None:
            self._slept_s, self._epoch_s = _read_clocks()
            self._tick()
        elif self._timer and not running:
            self._timer.cancel()
            self._timer = None

    def check(self) -> None:
        """Cheap while the wall clock has kept step with the time awake."""
        if abs(time.time() - _seconds_awake() - self._slept_s - self._epoch_s) >= _NOTICEABLE_S:
            self._look()

    def _look(self) -> None:
        slept_s, epoch_s = _read_clocks()
        nap_s, jump_s = slept_s - self._slept_s, epoch_s - self._epoch_s
        self._slept_s, self._epoch_s = slept_s, epoch_s
        if nap_s >= _NOTICEABLE_S:
            self._on_wake(nap_s)
        if abs(jump_s) >= _NOTICEABLE_S:
            self._on_jump(jump_s)

    def _tick(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(CHECK_EVERY_S, self._tick)
        self._look()


def _read_clocks() -> tuple[float, float]:
    """The time slept since boot, and the wall clock's reading for that boot."""
    in_all = _seconds_in_all()
    return in_all - _seconds_awake(), time.time() - in_all
