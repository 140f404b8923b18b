"""A log's incidents within a bound. No I/O.

Old ones that are alike are folded into one with a count, so a boot loop pushes out no other crash.
"""

from collections.abc import Iterable
from operator import attrgetter

import msgspec

from serial_hub.incidents.incident import Incident

MAX_INCIDENTS = 2000
NEVER_FOLDED = 500
MAX_TEXTS = 100
_HOUR_MS = 3_600_000
_FOLDING_SPANS_MS = (_HOUR_MS // 6, _HOUR_MS, 24 * _HOUR_MS, 10**15)


class History(msgspec.Struct):
    incidents: list[Incident] = []
    """Oldest first."""
    dropped_until_ts: int | None = None

    def add(self, found: Iterable[Incident]) -> None:
        for incident in found:
            self.incidents.append(incident)
            if len(self.incidents) > MAX_INCIDENTS:
                self.trim()

    def trim(self) -> None:
        self.incidents.sort(key=attrgetter("seq"))
        if len(self.incidents) > MAX_INCIDENTS:
            old, new = self.incidents[:-NEVER_FOLDED], self.incidents[-NEVER_FOLDED:]
            room = MAX_INCIDENTS // 2
            for span_ms in _FOLDING_SPANS_MS:
                old = folded(old, span_ms) if len(old) > room else old
            if len(old) > room:
                self.dropped_until_ts = max(old[-room - 1].ts, self.dropped_until_ts or 0)
            self.incidents = old[-room:] + new
        # Only MAX_TEXTS keep their text. The newest of each signature has priority.
        with_text = [each for each in self.incidents if each.text]
        latest = {each.signature: each.seq for each in with_text}
        with_text.sort(key=lambda each: (latest[each.signature] == each.seq, each.seq))
        for each in with_text[:-MAX_TEXTS]:
            each.text = ""


def folded(incidents: Iterable[Incident], span_ms: int = _FOLDING_SPANS_MS[-1]) -> list[Incident]:
    """One for all that are alike within each span of time, in the order of their last."""
    groups: dict[object, Incident] = {}
    for incident in incidents:
        key = incident.signature, incident.ts // span_ms
        earlier = groups.pop(key, None)
        groups[key] = incident
        if earlier:
            # A dump that was cut short, by a reset for example, may lack what an earlier one has.
            groups[key] = msgspec.structs.replace(
                incident,
                count=earlier.count + incident.count,
                frames=incident.frames or earlier.frames,
                first_ts=min(earlier.earliest_ts, incident.earliest_ts),
                first_seq=min(earlier.earliest_seq, incident.earliest_seq),
            )
    return list(groups.values())
