"""What a test leaves behind: files, properties for the JUnit report, and a verdict."""

import contextlib
import hashlib
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from serial_hub.errors import HubError
from serial_hub.pytest_plugin.dut import Dut
from serial_hub.text.printable import inert

_MAX_NAME_CHARS = 80
_MAX_GAPS_SHOWN = 10
_SUFFIXES = {"log": "log", "entries": "jsonl", "timeline": "html"}


def folder_name(test_id: str) -> str:
    """Safe on every system. The hash keeps apart ids that differ in case or punctuation alone."""
    readable = re.sub(r"[^A-Za-z0-9_]+", "-", test_id)[-_MAX_NAME_CHARS:].strip("-")
    return f"{readable}-{hashlib.sha256(ascii(test_id).encode()).hexdigest()[:8]}"


class Evidence:
    def __init__(self, item: pytest.Item, duts: dict[str, Dut], artifacts: Path) -> None:
        self._item = item
        self._duts = duts
        self._folder = artifacts / folder_name(item.nodeid)

    def problems(self) -> str | None:
        """Crashes and gaps, which fail the test whatever it asserted. Each is given once."""
        return "\n".join([*self._crashes(), *self._gaps()]) or None

    def _crashes(self) -> Iterator[str]:
        for name, dut in self._duts.items():
            for crash in dut.new_crashes():
                times = f" {crash.count} times" if crash.count > 1 else ""
                yield inert(f"{name} crashed{times}: {crash.title}")
                yield from (f"    {inert(line)}" for line in crash.details())

    def _gaps(self) -> Iterator[str]:
        """A message about the gaps that have not been reported yet, if there are any."""
        gaps = [f"{name}: {gap}" for name, dut in self._duts.items() for gap in dut.new_gaps()]
        more = len(gaps) - _MAX_GAPS_SHOWN
        shown = "; ".join(gaps[:_MAX_GAPS_SHOWN]) + (f"; and {more} more" if more > 0 else "")
        if gaps:
            yield f"the capture has a gap, which may hide a line. {inert(shown)}"

    def explain(self, report: pytest.TestReport) -> None:
        """Add each device's last output to the failure, as JUnit reports omit captured output."""
        for name, dut in self._duts.items():
            try:
                tail = dut.log.tail()
            except HubError as error:
                tail = inert(str(error))
            files = self._files(name)
            title = f"last output of {name} ({dut.source})"
            text = f"{tail}\n\nlog: {files['log']}\ntimeline: {files['timeline']}"
            if add_section := getattr(report.longrepr, "addsection", None):
                add_section(title, text)
            else:
                report.sections.append((title, text))

    def save(self) -> None:
        """Still under the lease, so that nothing of the next test gets in."""
        for name, dut in self._duts.items():
            with contextlib.suppress(HubError):  # Fetch what a bridge has yet to deliver.
                dut.call("receive", start="flush", budget_ms=1)
            dut.log.finish()
            files = self._files(name)
            dut.log.save(**files, title=inert(f"{self._item.nodeid} on {name}"))
            properties = {kind: str(path) for kind, path in files.items()}
            properties["output"] = dut.log.tail()
            self._item.user_properties += [(f"{name}.{k}", v) for k, v in properties.items()]
            if self._item.config.getoption("xmlpath", None):
                # As Jenkins and GitLab look for them.
                links = "".join(f"[[ATTACHMENT|{path}]]\n" for path in files.values())
                self._item.add_report_section("teardown", "stdout", links)

    def _files(self, name: str) -> dict[str, Path]:
        return {kind: self._folder / f"{name}.{suffix}" for kind, suffix in _SUFFIXES.items()}
