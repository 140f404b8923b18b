"""Outcomes as JSON, at whatever level of detail fits. Failures are the last thing to go."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from serial_hub.operations.base import Json
from serial_hub.sequences.outcome import Outcome, Record

T = TypeVar("T")


@dataclass(frozen=True)
class Detail:
    """How much a result shows."""

    items: int
    """The most entries in a list."""
    size: int
    """The most bytes or characters in a value."""
    of_successes: bool = False
    """Whether what went well shows its bytes."""

    def add_list(
        self,
        into: Json,
        name: str,
        items: Sequence[T],
        show: Callable[[T], Any],
        matters: Callable[[T], bool] | None = None,
    ) -> None:
        """Put as many items in a result as fit, first those that `matters`. Count the others."""
        chosen: Sequence[int] = range(len(items))
        if len(items) > self.items:
            if matters:
                chosen = sorted(chosen, key=lambda index: not matters(items[index]))
            into.setdefault("omitted", {})[name] = len(items) - self.items
        into[name] = [show(items[index]) for index in sorted(chosen[: self.items])]

    def text(self, text: str) -> str:
        size = max(self.size, 256)
        return text if len(text) <= size else f"{text[:size]}..."

    def data(self, data: bytes, charset: str) -> Json:
        shown = data[: self.size]
        clipped = {"omitted": len(data) - len(shown)} if len(shown) < len(data) else {}
        return {"text": shown.decode(charset, "replace"), "hex": shown.hex(), **clipped}


EVERYTHING = Detail(1 << 60, 1 << 60, of_successes=True)
_LEVELS = [
    *(Detail(items, 16 * items) for items in (0, 1, 2, 4, 8, 16, 32, 64, 256, 1024, 4096)),
    Detail(4096, 65536, of_successes=True),
]


def fitted(show: Callable[[Detail], Json], max_bytes: int) -> Json:
    """The most detailed result that fits. Trying the smallest first never builds a huge one."""
    results = map(show, _LEVELS)
    best = next(results)
    for result in results:
        if len(json.dumps(result)) > max_bytes:
            break
        best = result
    return best


def macro_result(outcome: Outcome, step_count: int, detail: Detail) -> Json:
    def step(numbered: tuple[int, Record]) -> Json:
        index, record = numbered
        is_shown = detail.of_successes or index >= shown_from
        return {
            "index": index,
            "kind": record.label.kind,
            "status": record.status,
            "bytes_written": sum(map(len, record.sent)),
            "bytes_read": len(record.received),
            "source_macro": record.label.place,
            "at_ms": record.at_ms,
            "elapsed_ms": record.elapsed_ms,
            **step_evidence(record, detail, outcome.charset, shown=is_shown),
        }

    records = outcome.records
    # A failure makes sense only beside the command that led to it.
    sends = (index for index in reversed(range(len(records))) if records[index].sent)
    shown_from = len(records) if outcome.succeeded else next(sends, len(records) - 1)
    result: Json = {
        "success": outcome.succeeded,
        "started_at": outcome.started_at,
        "elapsed_ms": outcome.elapsed_ms,
        "start_offset": outcome.start_offset,
        "end_offset": outcome.end_offset,
        "not_run": step_count - len(records),
        **({"error": detail.text(outcome.error)} if outcome.error else {}),
    }
    essential = {len(records) - 1, shown_from} if detail.items > 1 else {len(records) - 1}
    detail.add_list(
        result, "steps", list(enumerate(records)), step, lambda each: each[0] in essential
    )
    return result


def step_evidence(record: Record, detail: Detail, charset: str, *, shown: bool) -> Json:
    evidence: Json = {"message": detail.text(record.message)} if record.message else {}
    if shown and record.sent:
        evidence["sent"] = detail.data(b"".join(record.sent), charset)
    if shown and record.expected is not None:
        evidence["expected"] = detail.data(record.expected, charset)
    if shown and (record.received or record.expected is not None):
        evidence["received"] = detail.data(record.received, charset)
    return evidence
