"""The conversations, and their notation as protocol/golden/README.md defines it. No I/O."""

import functools
import json
import re
from dataclasses import dataclass, field
from typing import Any

from serial_hub.bridge.codec import Err, Message, Op
from serial_hub.files import storage

NEVER = 2**64 - 1
SETTINGS: Message = {
    "baud": 115200,
    "data_bits": 8,
    "stop_bits": 1,
    "parity": "none",
    "flow": "none",
}

_BINARY_FIELDS = {"token", "hub", "data", "after", "match"}
_CODES: dict[str, type[Op] | type[Err]] = {"op": Op, "err": Err}
_COUNTER_OF = {
    **dict.fromkeys(("offset", "start", "end", "next", "confirmed"), "end"),
    **dict.fromkeys(("event", "event_end", "events"), "events"),
    **{name: name for name in ("epochs", "overwritten")},
}
STATUS_COUNTERS = ("written", "overruns", "line_errors")


@dataclass(frozen=True)
class Step:
    line: int
    actor: str
    verb: str
    argument: str = ""

    def __str__(self) -> str:
        return f"{self.actor} {self.verb} {self.argument}".rstrip()


@dataclass(frozen=True)
class Conversation:
    name: str
    steps: list[Step]


@functools.cache
def load() -> list[Conversation]:
    conversations = []
    for path in sorted(storage.packaged("protocol/golden").glob("conversations/*.txt")):
        lines = enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
        steps = [Step(n, *line.split(maxsplit=2)) for n, line in lines if line[:1] not in "#"]
        conversations.append(Conversation(path.stem, steps))
    return conversations


@functools.cache
def _expected_fields() -> set[str]:
    expectations = (s.argument for each in load() for s in each.steps if s.verb == "<")
    return set(re.findall(r'"(\w+)":', "".join(expectations)))


@dataclass
class Notation:
    """What a conversation's words mean on one bridge."""

    values: dict[str, Any]
    """Of each `$name` that is known so far."""
    origins: dict[str, int] = field(default_factory=dict)
    """Where the bridge's counters stood at the start. After a boot, all are 0."""

    def message(self, text: str) -> Message:
        message: Message = json.loads(text, object_hook=self._translate)
        if isinstance(message.get("uarts"), list):
            before, after = self.values["$uart"], self.values["$uarts"] - self.values["$uart"] - 1
            message["uarts"] = ["*"] * before + message["uarts"] + ["*"] * after
        wants_events = message.get("op") in (Op.READ, Op.LOG_EXPORT) and "offset" in message
        if wants_events and self.origins.get("events"):
            message.setdefault("event", self.origins["events"])
        return message

    def difference(self, came: Any, expected: Any, path: str = "") -> str | None:
        """The path of the first field that differs. A `$name` that is new takes what came."""
        if isinstance(expected, dict) and isinstance(came, dict):
            for key in (*expected, *came):
                if (key in came) != (key in expected) and key in _expected_fields():
                    return f"{path}.{key}"
            pairs = [(came.get(key), value, f"{path}.{key}") for key, value in expected.items()]
        elif isinstance(expected, list) and isinstance(came, list) and len(came) == len(expected):
            pairs = [(came[at], value, f"{path}[{at}]") for at, value in enumerate(expected)]
        else:
            if isinstance(expected, str) and expected.startswith("$"):
                expected = self.values.setdefault(expected, came)
            is_same = came == expected and isinstance(came, bool) == isinstance(expected, bool)
            return None if is_same or expected == "*" else path
        return next(filter(None, (self.difference(*pair) for pair in pairs)), None)

    def _translate(self, written: Message) -> Message:
        counters = _COUNTER_OF
        if written.keys() >= {*STATUS_COUNTERS}:
            counters = counters | {name: name for name in STATUS_COUNTERS}
        return {
            key: value + self.origins.get(counters[key], 0)
            if key in counters and isinstance(value, int)
            else self._value(key, value)
            for key, value in written.items()
        }

    def _value(self, key: str, written: Any) -> Any:
        if not isinstance(written, str):
            return written
        if written.startswith("$"):
            return NEVER if written == "$never" else self.values.get(written, written)
        if key in _CODES:
            return _CODES[key][written]
        return written.encode("latin-1") if key in _BINARY_FIELDS else written


def spelled(message: Message | str) -> str:
    """A message as a conversation would write it."""
    if isinstance(message, str):
        return message
    names = {key: c.name for key, codes in _CODES.items() for c in codes if message.get(key) == c}
    return json.dumps(message | names, default=lambda binary: binary.decode("latin-1"))
