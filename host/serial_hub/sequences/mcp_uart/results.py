"""The verdict on a DUT run, and its result with mcp-uart's field names."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from serial_hub.operations.base import Json
from serial_hub.sequences.mcp_uart.judging import Failure, failed_checks
from serial_hub.sequences.mcp_uart.profile import Command
from serial_hub.sequences.outcome import Outcome, Record
from serial_hub.sequences.results import Detail, step_evidence


@dataclass(frozen=True)
class DutRun:
    outcome: Outcome
    verdict: Literal["PASS", "FAIL", "TIMEOUT", "REPORT"]
    failures: list[Failure]
    command: Command | None

    @classmethod
    def judged(cls, outcome: Outcome, command: Command | None) -> Self:
        if outcome.error:
            received = outcome.failures[-1].received if outcome.failures else b""
            failure = Failure("connection", outcome.error, None, received)
            return cls(outcome, "FAIL", [failure], command)
        if not outcome.succeeded:
            failures = [
                Failure(f"{r.label.place} {r.label.kind}", r.message, r.expected, r.received)
                for r in outcome.failures
            ]
            return cls(outcome, "TIMEOUT", failures, command)
        if not (command and command.judge):
            return cls(outcome, "REPORT", [], command)
        failures = list(failed_checks(outcome, command.judge))
        return cls(outcome, "FAIL" if failures else "PASS", failures, command)

    @property
    def is_ok(self) -> bool:
        return self.verdict in ("PASS", "REPORT")

    def summary(self, detail: Detail) -> Json:
        command, outcome = self.command, self.outcome
        return {
            **({"command": command.name, "title": detail.text(command.title)} if command else {}),
            "verdict": self.verdict,
            "ok": self.is_ok,
            "startedAt": outcome.started_at,
            "elapsedMs": outcome.elapsed_ms,
            **({"recoveryMs": outcome.recovery_ms} if outcome.recovery_ms is not None else {}),
            **({"error": detail.text(outcome.error)} if outcome.error else {}),
        }

    def evidence(self, detail: Detail) -> Json:
        outcome = self.outcome
        result = self.summary(detail)
        result |= {"startOffset": outcome.start_offset, "endOffset": outcome.end_offset}
        if self.command and self.command.note:
            result["note"] = detail.text(self.command.note)
        detail.add_list(result, "sent", outcome.sent, lambda data: _hex(data, detail))
        detail.add_list(
            result,
            "frames",
            outcome.inbox.frames,
            lambda frame: {"bytes": list(frame.data), "hex": frame.data.hex(), "ts": frame.ts},
        )
        Detail(detail.size, 0).add_list(result, "extras", outcome.inbox.extras, int)
        detail.add_list(
            result, "failedChecks", self.failures, lambda f: detail.text(f"{f.check}: {f.message}")
        )
        detail.add_list(
            result, "failures", self.failures, lambda f: _failure(f, detail, outcome.charset)
        )
        return result

    def in_full(self, detail: Detail) -> Json:
        result = self.evidence(detail)
        detail.add_list(
            result,
            "steps",
            self.outcome.records,
            lambda record: _action(record, detail, self.outcome.charset),
            lambda record: record.status != "ok",
        )
        return result


def smoke_result(runs: Sequence[DutRun], planned: int, detail: Detail) -> Json:
    verdicts = [run.verdict for run in runs]
    failed = sum(not run.is_ok for run in runs)
    all_passed = "PASS" in verdicts and not failed
    result: Json = {
        "verdict": "PASS" if all_passed else "FAIL" if failed else "REPORT",
        "ok": all_passed,
        "allPassed": all_passed,
        "passed": verdicts.count("PASS"),
        "failed": failed,
        "report": verdicts.count("REPORT"),
        "notRun": planned - len(runs),
        "startedAt": runs[0].outcome.started_at,
        "elapsedMs": sum(run.outcome.elapsed_ms for run in runs),
    }

    def show(run: DutRun) -> Json:
        if run.verdict != "PASS":
            return run.evidence(detail)
        share = dataclasses.replace(detail, items=max(detail.items // len(runs), 8))
        return run.evidence(share) if detail.of_successes else run.summary(detail)

    detail.add_list(result, "steps", runs, show, lambda run: not run.is_ok)
    return result


def _action(record: Record, detail: Detail, charset: str) -> Json:
    label = record.label
    notes = {"mark": label.mark, "attempts": record.attempts, "completed": record.completed}
    return {
        "place": label.place,
        "action": label.kind,
        "status": record.status,
        "atMs": record.at_ms,
        "elapsedMs": record.elapsed_ms,
        **{name: value for name, value in notes.items() if value is not None},
        **step_evidence(
            record, detail, charset, shown=detail.of_successes or record.status != "ok"
        ),
    }


def _failure(failure: Failure, detail: Detail, charset: str) -> Json:
    result: Json = {"check": failure.check}
    if failure.expected is not None:
        result["expected"] = detail.data(failure.expected, charset)
    if failure.at is not None:
        result["at"] = failure.at
    return result | {"received": detail.data(failure.received, charset)}


def _hex(data: bytes, detail: Detail) -> str:
    return data[: detail.size].hex() + ("..." if len(data) > detail.size else "")
