"""The hooks and fixtures of a run that has a bench."""

import contextlib
import os
import types
from collections.abc import Generator, Iterator
from pathlib import Path

import pytest

from serial_hub.errors import HubError
from serial_hub.ipc import hosts
from serial_hub.pytest_plugin.bench import Bench
from serial_hub.pytest_plugin.bench_port import DeviceMissingError
from serial_hub.pytest_plugin.dut import Dut
from serial_hub.pytest_plugin.evidence import Evidence
from serial_hub.text.printable import inert
from serial_hub.tools.bench_file import BenchFile, fixture_name

_CI_VARIABLES = ("CI", "JENKINS_URL", "TF_BUILD", "TEAMCITY_VERSION")
_MARKER = (
    "requires(*features, **features_by_device): skip unless the bench's dut has these features, "
    "and the bench has the other devices with theirs."
)
_ANY = "any_dut"
_EVIDENCE = pytest.StashKey[Evidence]()
_ABSENCE = pytest.StashKey[str]()


def activate(config: pytest.Config, path: str) -> None:
    try:
        file = BenchFile.load(Path(path).expanduser())
        for device in file.devices.values():
            hosts.choose(device.hub)
    except HubError as error:
        raise pytest.UsageError(inert(str(error))) from None
    bench = Bench(file, config.getoption("bench_wait"))
    config.add_cleanup(bench.close)
    config.addinivalue_line("markers", _MARKER)
    hooks = Hooks(config, bench)
    config.pluginmanager.register(hooks, "serial-hub-bench")
    config.pluginmanager.register(_fixtures(bench, hooks), "serial-hub-devices")


class Hooks:
    def __init__(self, config: pytest.Config, bench: Bench) -> None:
        self._bench = bench
        artifacts = Path(config.getoption("bench_artifacts")).expanduser()
        self._artifacts = config.invocation_params.dir / artifacts
        in_ci = any(os.getenv(name, "").lower() not in ("", "0", "false") for name in _CI_VARIABLES)
        self._missing = config.getoption("bench_missing") or ("fail" if in_ci else "skip")
        unshared = [name for name, device in bench.devices.items() if not device.shared]
        self.device_of = {fixture_name(name): name for name in unshared}
        """By the name of the fixture."""
        if len(unshared) == 1:
            self.device_of.setdefault("dut", unshared[0])
        self._config, self._unshared = config, unshared
        bench.report = self._report

    def candidates(self, item: pytest.Item) -> list[str]:
        """The devices that can be a test's `any_dut`: not its other devices, nor any relay."""
        devices = self._bench.devices
        wanted = {each for name, some in _requirements(item) if name == _ANY for each in some}
        taken = self._named(item).union(*(each.helpers for each in devices.values()))
        return [n for n in self._unshared if n not in taken and wanted <= devices[n].all_features]

    def _named(self, item: pytest.Item) -> set[str]:
        return {self.device_of[name] for name in _wanted(item) & self.device_of.keys()}

    def _wants_any(self, item: pytest.Item) -> bool:
        return _ANY in _wanted(item) - self.device_of.keys()

    def _report(self, message: str) -> None:
        """At once, because pytest shows captured output only when a test has ended."""
        plugins = self._config.pluginmanager
        if terminal := plugins.get_plugin("terminalreporter"):
            capture = plugins.get_plugin("capturemanager")
            with capture.global_and_fixture_disabled() if capture else contextlib.nullcontext():
                terminal.write_line(f"serial-hub: {inert(message)}", yellow=True)
                terminal.flush()

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if self._config.getoption("bench_reserve"):
            run = (item for item in session.items if not item.get_closest_marker("skip"))
            self._bench.to_reserve = {name for item in run for name in self._named(item)}

    def pytest_report_header(self) -> str:
        return f"bench: {self._bench.path} ({', '.join(self._bench.devices)})"

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        """Pytest hides the reasons for skips, and a run without its device would seem to pass."""
        skipped = terminalreporter.stats.get("skipped", [])
        for absence in sorted({getattr(report, "bench_absence", "") for report in skipped} - {""}):
            terminalreporter.write_line(f"tests were skipped because {absence}", yellow=True)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if self._wants_any(item) and not self.candidates(item):
            item.add_marker(pytest.mark.skip(f"no device of this bench can be its {_ANY}"))
        for name, features in _requirements(item):
            if name == _ANY and self._wants_any(item):
                continue
            if name not in self.device_of:
                item.add_marker(pytest.mark.skip(f"this bench has no {name}"))
            elif lacking := features - self._bench.devices[self.device_of[name]].all_features:
                item.add_marker(pytest.mark.skip(f"{name} lacks {', '.join(sorted(lacking))}"))

    @pytest.fixture
    def _leased_devices(self, request: pytest.FixtureRequest) -> Iterator[dict[str, Dut]]:
        __tracebackhide__ = True
        item = request.node
        names = self._named(item) | {
            self.device_of[n] for n in request.fixturenames if n in self.device_of
        }
        any_of = self.candidates(item) if self._wants_any(item) else []
        lease = self._bench.lease(*names, purpose=item.nodeid, any_of=any_of)
        with contextlib.ExitStack() as held:
            try:
                duts = held.enter_context(lease)
            except DeviceMissingError:
                raise
            except HubError as error:
                raise _failure(str(error)) from None
            evidence = item.stash[_EVIDENCE] = Evidence(item, duts, self._artifacts)
            yield duts
            evidence.save()
            if problems := evidence.problems():
                raise _failure(problems)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        try:
            return (yield)
        except DeviceMissingError as error:
            if self._missing == "fail":
                raise _failure(str(error)) from None
            absence = item.stash[_ABSENCE] = inert(str(error))
            # The last argument places the skip at the test instead of here.
            raise pytest.skip.Exception(absence, _use_item_location=True) from None

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        __tracebackhide__ = True
        try:
            yield
        except (Exception, pytest.fail.Exception) as error:
            with contextlib.suppress(HubError):
                if problems := _problems(item):
                    error.add_note(problems)
            raise
        if problems := _problems(item):
            raise _failure(problems)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if _ABSENCE in item.stash:  # Only the report gets from an xdist worker to the terminal.
            vars(report)["bench_absence"] = item.stash[_ABSENCE]
        if evidence := item.stash.get(_EVIDENCE, None):
            if report.failed:
                evidence.explain(report)
            if report.when == "teardown":
                del item.stash[_EVIDENCE]
        return report


def _fixtures(bench: Bench, hooks: Hooks) -> types.ModuleType:
    @pytest.fixture(name="bench", scope="session")
    def whole_bench() -> Bench:
        """The bench file's devices. `bench.lease(name)` serves fixtures of a wider scope."""
        return bench

    def fixture_for(name: str, device: str) -> object:
        @pytest.fixture(name=name)
        def leased_device(_leased_devices: dict[str, Dut]) -> Dut:
            """A device of the bench, leased for this test."""
            if device not in _leased_devices:
                raise _failure(
                    f"{name} was asked for after the test's other devices were leased, which could "
                    f"deadlock; make it an argument, or add @pytest.mark.requires({name}=[])"
                )
            return _leased_devices[device]

        return leased_device

    @pytest.fixture(name=_ANY)
    def any_device(request: pytest.FixtureRequest, _leased_devices: dict[str, Dut]) -> Dut:
        """The first free device that has the features of `requires(any_dut=[...])`."""
        for name in hooks.candidates(request.node):
            if name in _leased_devices:
                return _leased_devices[name]
        raise _failure(f"{_ANY} was asked for too late; make it an argument of the test")

    device_of = hooks.device_of
    module = types.ModuleType("serial_hub_devices")
    vars(module).update(
        {f"device_{name}": fixture_for(name, device_of[name]) for name in device_of},
        bench=whole_bench,
    )
    if _ANY not in device_of:
        vars(module)[_ANY] = any_device
    return module


def _wanted(item: pytest.Item) -> set[str]:
    return {*getattr(item, "fixturenames", ()), *(name for name, _ in _requirements(item))}


def _requirements(item: pytest.Item) -> Iterator[tuple[str, set[str]]]:
    for marker in item.iter_markers("requires"):
        if marker.args:
            yield "dut", set(map(str, marker.args))
        for name, features in marker.kwargs.items():
            yield name, {features} if isinstance(features, str) else set(features)


def _problems(item: pytest.Item) -> str | None:
    return item.stash[_EVIDENCE].problems() if _EVIDENCE in item.stash else None


def _failure(message: str) -> BaseException:
    return pytest.fail.Exception("\n".join(map(inert, message.split("\n"))), pytrace=False)
