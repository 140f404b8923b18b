"""The result of a macro or a DUT run as test cases: for people to read, and as JUnit XML."""

import re
from datetime import UTC, datetime
from typing import Annotated, Literal, Self
from xml.etree import ElementTree

import msgspec

from serial_hub.operations.base import Json

Ending = Literal["PASS", "FAIL", "TIMEOUT", "REPORT", "ERROR"]
Milliseconds = Annotated[int, msgspec.Meta(ge=0, le=10**13)]

_NOT_XML = re.compile("[^\t\n\x20-\x7e\xa0-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


class Case(msgspec.Struct):
    name: str
    verdict: Ending
    elapsed_ms: Milliseconds = 0
    message: str = ""
    evidence: list[str] = msgspec.field(default_factory=list)

    @property
    def has_failed(self) -> bool:
        return self.verdict not in ("PASS", "REPORT")


class Suite(msgspec.Struct):
    name: Annotated[str, msgspec.Meta(max_length=1024)]
    cases: list[Case]
    passed: bool = False
    started_at: Milliseconds = 0
    source: str | None = None
    not_run: int = 0
    elapsed_ms: int = 0
    omitted: int = 0
    """The steps that the run's own result had no room for."""

    @classmethod
    def of(cls, result: Json) -> Self:
        """Takes the result of a macro, of a smoke run or of one DUT command."""
        if "success" in result:
            name = f"{result['pack_name']}.{result['target_name']}"
            cases = [_macro_case(step) for step in result["steps"]]
            started_at, source = result["started_at"], result.get("source")
            return cls(name, cases, result["success"], started_at, source, result["not_run"])
        cases = [_dut_case(run) for run in ([result] if "command" in result else result["steps"])]
        if not result["ok"] and result["verdict"] == "REPORT":
            cases.append(Case("smoke", "FAIL", message="no command has a judge, so none passed"))
        started_at, not_run = result["startedAt"], result.get("notRun", 0)
        return cls(result["profile"], cases, result["ok"], started_at, result["source"], not_run)

    def to_xml(self) -> bytes:
        verdicts = [case.verdict for case in self.cases]
        root = ElementTree.Element("testsuites")
        suite = _add(
            root,
            "testsuite",
            name=self.name,
            tests=len(verdicts),
            failures=verdicts.count("FAIL") + verdicts.count("TIMEOUT"),
            errors=verdicts.count("ERROR"),
            time=sum(case.elapsed_ms for case in self.cases) / 1000,
        )
        if self.started_at:
            suite.set("timestamp", f"{datetime.fromtimestamp(self.started_at / 1000, UTC):%FT%T}")
        if self.source:
            _add(_add(suite, "properties"), "property", name="source", value=self.source)
        for case in self.cases:
            seconds, text = case.elapsed_ms / 1000, "\n".join(case.evidence)
            element = _add(suite, "testcase", classname=self.name, name=case.name, time=seconds)
            if case.has_failed:
                tag = "error" if case.verdict == "ERROR" else "failure"
                _add(element, tag, text, message=case.message, type=case.verdict)
            elif text:
                _add(element, "system-out", text)
        ElementTree.indent(root)
        return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def _macro_case(step: Json) -> Case:
    verdicts: Json = {"ok": "PASS", "failed": "FAIL", "timeout": "TIMEOUT", "error": "ERROR"}
    name = f"{step['index']} {step['source_macro']}: {step['kind']}"
    message = step.get("message", "")
    evidence = [
        f"{part:<9}{data['text']!r}  {data['hex']}{'...' if 'omitted' in data else ''}".rstrip()
        for part in ("sent", "expected", "received")
        if (data := step.get(part))
    ]
    return Case(name, verdicts[step["status"]], step["elapsed_ms"], message, evidence)


def _dut_case(run: Json) -> Case:
    lists = {"sent": run.get("sent"), "frames": [frame["hex"] for frame in run.get("frames", [])]}
    evidence = [f"{name:<9}{' '.join(items)}" for name, items in lists.items() if items]
    if extras := bytes(run.get("extras", [])):
        evidence.append(f"extras   {extras.hex()}  {extras.decode(errors='replace')!r}")
    verdict: Ending = "ERROR" if "error" in run else run["verdict"]
    message = "; ".join(run.get("failedChecks", []))
    return Case(run["command"], verdict, run["elapsedMs"], message, evidence)


def _add(
    parent: ElementTree.Element, tag: str, text: str = "", **attributes: object
) -> ElementTree.Element:
    element = ElementTree.SubElement(parent, tag, {k: _as_xml(v) for k, v in attributes.items()})
    element.text = _as_xml(text) or None
    return element


def _as_xml(value: object) -> str:
    """XML cannot carry most control characters, even escaped, so they are spelt out."""
    return _NOT_XML.sub(lambda found: found[0].encode("unicode_escape").decode(), str(value))
