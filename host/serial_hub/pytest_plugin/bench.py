"""Hand out the bench's devices, each to one holder at a time across all processes."""

import contextlib
import os
import random
import time
from collections.abc import Callable, Iterator, Sequence

from serial_hub.client import Hub, connect
from serial_hub.errors import Busy, Conflict, HubError, Invalid, NotFound, nearest
from serial_hub.ipc import hosts
from serial_hub.pytest_plugin.bench_port import BenchPort, DeviceMissingError
from serial_hub.pytest_plugin.dut import Dut
from serial_hub.text.printable import inert
from serial_hub.text.times import readable_time
from serial_hub.tools.bench_file import BenchFile

_MAX_PURPOSE_CHARS = 64
_MAX_NOTE_CHARS = 1024
# At random, so that no run always asks just after another.
_ASK_AGAIN_S = (0.1, 0.4)


class Bench:
    """The `bench` fixture. It joins the hub when a device is first wanted."""

    def __init__(self, file: BenchFile, wait_s: int) -> None:
        self.path = file.path
        self.devices = file.devices
        self.to_reserve: set[str] | None = None
        """If the run reserves its devices: those that it is known to need."""
        self.report: Callable[[str], None] = lambda message: None
        """Gets what a run is waiting for."""
        self._reserved: set[str] = set()
        self._wait_s = wait_s
        self._ports: dict[str, BenchPort] = {}
        self._hubs: dict[str, Hub] = {}
        self._purpose: str | None = None
        self._cleanup = contextlib.ExitStack()

    @property
    def hub(self) -> Hub:
        """The hub of the devices that name no other."""
        return self._hub_at(hosts.place())

    def _hub_at(self, place: str) -> Hub:
        if place not in self._hubs:
            name = f"pytest {os.environ.get('PYTEST_XDIST_WORKER', '')}".strip()
            self._hubs[place] = self._cleanup.enter_context(connect(name, hub=place))
        return self._hubs[place]

    def _by_hub(self, ports: list[BenchPort]) -> list[tuple[Hub, dict[str, str]]]:
        """Each hub with its devices' names by source, in the order that every run uses."""
        named: dict[str, dict[str, str]] = {}
        for port in ports:
            named.setdefault(hosts.place(port.device.hub), {})[port.source] = port.name
        return [(self._hub_at(place), named[place]) for place in sorted(named)]

    def close(self) -> None:
        self._cleanup.close()

    @contextlib.contextmanager
    def lease(
        self, *names: str, purpose: str = "setting up", any_of: Sequence[str] = ()
    ) -> Iterator[dict[str, Dut]]:
        """Queue for devices, for the first of `any_of` to be free, and for those that reset or
        power them.

        Nobody can deadlock, because everyone takes all that they need at once, in order of source.
        """
        __tracebackhide__ = True
        if self._purpose:
            raise Conflict(
                f"cannot lease {', '.join([*names, *any_of])} while this process holds devices "
                f"for {self._purpose}, which could deadlock; ask for all of them at once"
            )
        purpose = self._purpose = inert(purpose)
        try:
            with contextlib.ExitStack() as held:
                ports = self._queue(held, names, any_of, _shortened(purpose))
                duts = {each.name: Dut(each) for each in ports}
                for dut in duts.values():
                    dut.annotate(purpose[:_MAX_NOTE_CHARS])
                yield duts
        finally:
            self._purpose = None

    def _queue(
        self, held: contextlib.ExitStack, names: Sequence[str], any_of: Sequence[str], purpose: str
    ) -> list[BenchPort]:
        """The hub has a queue for given devices. For a choice, or another hub's, ask again."""
        __tracebackhide__ = True
        give_up_at, reported = time.monotonic() + self._wait_s, None
        # Those that the run has reserved come first, so that it takes no more than it needs.
        choices = [[*names, each] for each in sorted(any_of, key=lambda n: n not in self._reserved)]
        while True:
            refusals: list[HubError] = []
            wait_ms = 0 if choices[1:] else max(round((give_up_at - time.monotonic()) * 1000), 0)
            for choice in choices or [list(names)]:
                try:
                    return self._take(held, choice, purpose, wait_ms)
                except (Busy, DeviceMissingError) as refusal:
                    refusals.append(refusal)
            busy = next((each for each in refusals if isinstance(each, Busy)), None)
            if busy is None or time.monotonic() >= give_up_at:
                raise busy or refusals[0]
            if not reported:
                self.report(reported := f"waiting: {busy}")
            time.sleep(random.uniform(*_ASK_AGAIN_S))

    def _take(
        self, held: contextlib.ExitStack, names: Sequence[str], purpose: str, wait_ms: int
    ) -> list[BenchPort]:
        __tracebackhide__ = True
        ports = self._connected(names)
        if self.to_reserve is not None:
            self._reserve({*self.to_reserve, *names}, wait_ms)
        else:
            self._require_unreserved(ports)
        for name in self._needed(names):  # Those that another user had reserved are still closed.
            self._ports[name].connect()
        with contextlib.ExitStack() as taken:
            for port in ports:
                taken.enter_context(port.connection.lease(purpose, wait_ms=wait_ms))
            for port in ports:
                port.prepare()
                taken.callback(_restore_settings, port)
            held.push(taken.pop_all())
        return ports

    def _reserve(self, names: set[str], wait_ms: int) -> None:
        """Before every test, because a hub that has restarted has forgotten it."""
        ports: list[BenchPort] = []
        for name in sorted(names):
            with contextlib.suppress(DeviceMissingError):  # Its own tests say so.
                ports += self._connected([name])
        for hub, sources in self._by_hub(ports):
            granted = hub.reserve(
                sorted(sources),
                purpose=_shortened(inert(f"tests in {self.path.parent.name}")),
                wait_ms=wait_ms,
                hold=True,
                progress=lambda done, total, place: self.report(place),
            )
            for warning in granted.warnings:
                self.report(warning)
        self._reserved |= names

    def _require_unreserved(self, ports: list[BenchPort]) -> None:
        """Or a test could hold one lease, needed by a reservation's user, while it waits."""
        for hub, sources in self._by_hub(ports):
            for each in hub.reserve().reservations:
                if each.source in sources and not each.yours:
                    end = readable_time(each.until) if each.until else "that program ends"
                    terms = f"by {each.by} for {each.purpose} until {end}"
                    raise Busy(f"{sources[each.source]} is reserved {terms}")

    def _needed(self, names: Sequence[str]) -> list[str]:
        return sorted(set(names).union(*(self.devices[each].helpers for each in names)))

    def _connected(self, names: Sequence[str]) -> list[BenchPort]:
        """Connect all that are needed and not kept closed, and return those to lease, in order."""
        __tracebackhide__ = True
        for name in set(names) - self.devices.keys():
            raise NotFound(f"{self.path} has no device {name!r}; {nearest(name, self.devices)}")
        by_source: dict[tuple[str, str], BenchPort] = {}
        for name in self._needed(names):
            place = hosts.place(self.devices[name].hub)
            if name not in self._ports:
                hub = self._hub_at(place)
                self._ports[name] = BenchPort(name, self.devices[name], hub, self.path)
            port = self._ports[name]
            try:
                port.identify()
            except Busy:
                # The hub that has this bridge may be waiting for one that is open here.
                for other in self._ports.values():
                    other.leave_bridge()
                raise
            if (twin := by_source.setdefault((port.source, place), port)) is not port:
                raise Invalid(f"{twin.name} and {name} are the same port; mend {self.path}")
        in_order = (by_source[source] for source in sorted(by_source))
        return [each for each in in_order if each.name in names or not each.device.shared]


def _restore_settings(port: BenchPort) -> None:
    """Restore the settings for people who watch the port. The next test does so anyway."""
    with contextlib.suppress(HubError):
        if not port.connection.get_status().cause:
            port.restore()


def _shortened(purpose: str) -> str:
    """Keeps the end, which is the most telling part of a test's id."""
    return (
        purpose if len(purpose) <= _MAX_PURPOSE_CHARS else f"…{purpose[1 - _MAX_PURPOSE_CHARS :]}"
    )
