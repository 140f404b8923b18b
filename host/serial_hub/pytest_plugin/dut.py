"""The `dut` fixture: the client's port, with expect, run, reset and power control."""

import contextlib
import functools
import re
import shlex
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

from serial_hub.client import Port, Received
from serial_hub.errors import Disconnected, HubError, Invalid, TimedOut, Unsupported
from serial_hub.operations.console import Completed, ShellName, Stretch
from serial_hub.operations.exchange import Capture, Gap, Regex, Replies
from serial_hub.operations.incidents import Crash
from serial_hub.operations.payload import Bytes
from serial_hub.pytest_plugin.bench_port import BenchPort, comes_true
from serial_hub.pytest_plugin.log_slice import LogSlice
from serial_hub.text.lines import shown
from serial_hub.tools.bench_file import ACTIONS

_SHOWN_CHARS = 200
# Such bytes reach the log, but not the reader that fell behind.
_READERS_GAP = "rx_buffer_overflow"

Reading = TypeVar("Reading", bound=Callable[..., Capture])


def _noting_gaps(method: Reading) -> Reading:
    @functools.wraps(method)
    def call(self: "Dut", /, *arguments: Any, **keywords: Any) -> Capture:
        __tracebackhide__ = True
        result = method(self, *arguments, **keywords)
        self._overflows += [gap for gap in result.gaps if gap.reason == _READERS_GAP]
        return result

    return cast(Reading, call)


def _with_actions(method: Reading) -> Reading:
    """`reset` may name one of the bench file's actions."""

    @functools.wraps(method)
    def call(self: "Dut", /, *arguments: Any, **keywords: Any) -> Capture:
        __tracebackhide__ = True
        if (name := str(keywords.get("reset")).strip().lower()) not in ACTIONS:
            return method(self, *arguments, **keywords)
        if name not in self._bench_port.device.actions:
            raise self._unconfigured(name)
        self._bench_port.use_bench()
        with self._restarting(unplugs=False):  # The hub waits for the port to go.
            return method(self, *arguments, **keywords)

    return cast(Reading, call)


class Dut(Port):
    """A device under its lease. Its cursor and its slice of the log start with the test."""

    def __init__(self, port: BenchPort) -> None:
        # Not Port's own set-up, which would close the shared connection along with this object.
        vars(self).update(vars(port.connection))
        self.name = port.name
        self.features = port.device.all_features
        self.log = LogSlice(self.hub, self.source)
        self._bench_port = port
        self._overflows: list[Gap] = []
        self._accounted_for: set[int | str] = set()
        """The seq of each gap in the log that was expected or reported, and lasting faults."""
        self._expected: list[range] = []
        """The entries in which a crash was expected, or has been reported."""

    read = _noting_gaps(Port.read)
    transact = _noting_gaps(Port.transact)
    receive = _noting_gaps(_with_actions(Port.receive))
    dump_to_file = _noting_gaps(_with_actions(Port.dump_to_file))

    def expect(
        self,
        match: Bytes | Regex | None = None,
        *,
        regex: Regex | None = None,
        timeout_ms: int = 5000,
        on: Replies | None = None,
        fail_on: Regex | Sequence[Regex] | None = None,
    ) -> Received:
        """Read up to the end of a text or a pattern, or fail. Only `bytes` see colours."""
        __tracebackhide__ = True
        if not (match or regex):
            raise Invalid("expect has nothing to wait for; pass a text or regex=")
        if isinstance(match, re.Pattern):
            match, regex = None, match
        is_text = not match or isinstance(match, str)
        got = self.receive(
            match=match,
            regex=regex,
            budget_ms=timeout_ms,
            strip_ansi=is_text,
            on=on,
            fail_on=fail_on,
        )
        if not got.matched:
            before = f" before {fail_on!r}" if got.failed_on else ""
            when = f"in {timeout_ms} ms" if got.timed_out else f"({got.stopped_reason})"
            raise self._failure(f"print {match or regex!r}{before} {when}", got, got.incidents)
        return got

    def run(
        self,
        command: str,
        *,
        shell: ShellName | None = None,
        timeout_ms: int = 30_000,
        char_delay_ms: int = 0,
    ) -> Completed:
        """Run a command in the profile's shell, or else a POSIX one. One that overruns fails."""
        __tracebackhide__ = True
        shell = shell or cast(ShellName, self.opened.shell or "posix")
        # In a subshell, one test's `cd` or `exit` does not reach the next test.
        typed = f"(eval {shlex.quote(command)})" if shell == "posix" else command
        try:
            done = super().run(
                typed, shell=shell, timeout_ms=timeout_ms, char_delay_ms=char_delay_ms
            )
        except (TimedOut, Disconnected) as error:
            cause = str(error).partition("; ")[0]  # The rest may quote this test's secrets.
            raise AssertionError(f"{self.name} did not finish {command!r}: {cause}") from None
        self._overflows += [gap for gap in done.gaps if gap.reason == _READERS_GAP]
        if done.whole and (done.timed_out or done.pager_ended):
            when = f"in {timeout_ms} ms" if done.timed_out else "(it started a pager)"
            raise self._failure(f"finish {command!r} {when}", done.whole, done.incidents)
        if done.whole and shell == "posix" and done.exit_code is None:
            ending = f"finish {command!r} (it went back to its login)"
            raise self._failure(ending, done.whole, done.incidents)
        return done

    def reset(self) -> None:
        """Reset as the bench file says. What was unread is skipped, so the boot log comes next."""
        __tracebackhide__ = True
        if not (reset := self._bench_port.device.reset):
            raise self._unconfigured("reset")
        self._bench_port.skip_unread()
        with self._restarting(reset.unplugs):
            self._perform("reset", "reset")

    def power_cycle(self) -> None:
        """Switch off for the bench file's `off_ms`, and on again. The boot log comes next."""
        __tracebackhide__ = True
        with self.powered_off():
            pass

    @contextlib.contextmanager
    def powered_off(self) -> Iterator[None]:
        """Keep the power off for the block, and at least `off_ms`. It returns whatever happens."""
        __tracebackhide__ = True
        if not (power := self._bench_port.device.power):
            raise self._unconfigured("power")
        with self._restarting(power.unplugs):
            try:
                self._perform("power", "off")
                on_at = time.monotonic() + power.off_ms / 1000
                yield
                time.sleep(max(on_at - time.monotonic(), 0))
                self._bench_port.skip_unread()
            finally:
                self._perform("power", "on")

    @contextlib.contextmanager
    def replugging(self) -> Iterator[None]:
        """For a block that takes the port off the USB: wait until it has gone and is back."""
        self.annotate("expecting the port to go and come back")
        with self._restarting(unplugs=True):
            yield

    @contextlib.contextmanager
    def allowing_gaps(self, reason: str, *more_reasons: str) -> Iterator[None]:
        """Gaps with these reasons that come to light during the block do not fail the test."""
        reasons = {reason, *more_reasons}
        start, earlier = self.log.next_seq(), len(self._overflows)
        try:
            yield
        finally:
            self._accounted_for |= {g.seq for g in self.log.gaps(start) if g.reason in reasons}
            self._accounted_for |= reasons & {"log_evicted"}
            if _READERS_GAP in reasons:
                del self._overflows[earlier:]

    @contextlib.contextmanager
    def expecting_crash(self, *, timeout_ms: int = 2000) -> Iterator[None]:
        """A crash in the block does not fail the test. Its end waits that long for one."""
        start = self.log.next_seq()
        try:
            yield
            comes_true(lambda: self.log.crashes(start, None, None), timeout_ms / 1000)
        finally:
            self._expected.append(range(start, self.log.next_seq()))

    def new_crashes(self) -> list[Crash]:
        """The crashes that the test did not expect, and that have not been reported yet."""
        device, found, start = self._bench_port.device, list[Crash](), 0
        if not device.fail_on_crash:
            return []
        for expected in sorted(self._expected, key=lambda each: each.start):
            if start < expected.start:
                found += self.log.crashes(start, expected.start - 1, device.elf)
            start = max(start, expected.stop)
        found += self.log.crashes(start, None, device.elf)
        self._expected += [range(each.seq_from + 1) for each in found]
        return found

    def new_gaps(self) -> list[str]:
        """The gaps that the test did not allow, and that have not been reported yet."""
        found: dict[int | str, str] = {}
        is_awaited = not (self.closed or "outage" in self._accounted_for)
        if is_awaited and (cause := self._bench_port.outage()):
            found["outage"] = f"the end is missing: {cause}"
        if self.log.is_cut_short():
            found["log_evicted"] = "the start is missing: log_evicted"
        found |= {gap.seq: f"at offset {gap.offset}, {gap.line}" for gap in self.log.gaps()}
        new = [text for key, text in found.items() if key not in self._accounted_for]
        new += [
            f"at offset {gap.offset}, {gap.bytes} bytes missing: {gap.reason}"
            for gap in self._overflows
        ]
        self._accounted_for |= found.keys()
        self._overflows = []
        return new

    @contextlib.contextmanager
    def _restarting(self, unplugs: bool) -> Iterator[None]:
        """A restart may take the port off the USB once. That excuses no other gap."""
        __tracebackhide__ = True
        start, limit_ms = self.log.next_seq(), self._bench_port.device.return_ms

        def unpluggings() -> list[int]:
            return [gap.seq for gap in self.log.gaps(start) if gap.reason == "unplugged"]

        try:
            yield
            if unplugs and not comes_true(unpluggings, limit_ms / 1000):
                raise AssertionError(f"the port of {self.name} did not go away in {limit_ms} ms")
            if cause := self._bench_port.outage():
                self._accounted_for.add("outage")
                raise AssertionError(f"{self.name} did not come back in {limit_ms} ms: {cause}")
        finally:
            self._accounted_for.update(unpluggings()[:1])

    def _perform(self, action: str, step: str) -> None:
        __tracebackhide__ = True
        self._bench_port.use_bench()
        self.call("restart", action=action, step=step)

    def _unconfigured(self, key: str) -> HubError:
        return Unsupported(
            f"{self.name} has no '{key}' in the bench file; add one, or mark the test with "
            f'@pytest.mark.requires("{key}") to skip it on such a bench'
        )

    def _failure(self, what: str, got: Received | Stretch, incidents: list[str]) -> AssertionError:
        # From the log, because a result has the echo of this test's own secrets.
        data = self.log.last_received(got.start_offset, got.end_offset)
        text = shown(data.decode(self.opened.charset, "replace"))[-_SHOWN_CHARS:]
        has_spoken = got.end_offset > got.start_offset
        last = f"its last output was {text!r}" if has_spoken else "it was silent"
        # Only their kinds, because a cause may have such an echo too.
        kinds = ", ".join(dict.fromkeys(re.split(r" \(|,", each)[0] for each in incidents))
        meanwhile = f"; meanwhile: {kinds}" if kinds else ""
        return AssertionError(f"{self.name} did not {what}{meanwhile}; {last}")
