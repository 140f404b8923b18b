"""Macro packs, in the format of serial-mcp-server 0.3."""

import functools
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from serial_hub.errors import Invalid, NotFound, nearest
from serial_hub.files.documents import AnyCase, ClosedPart, Name, require_unique
from serial_hub.hub.reader import Goal
from serial_hub.operations.payload import CHARSETS, Encoding, to_bytes
from serial_hub.sequences import steps
from serial_hub.sequences.fields import PositiveDuration, TypeInAnyCase
from serial_hub.text.patterns import Pattern

MAX_EXPECT_BYTES = 1024 * 1024

Kind = Literal["macro", "assembly"]
_BINARY = ("hex", "binary", "base64")


class _WithData(ClosedPart):
    data: str
    encoding: Encoding | None = Field(
        None, json_schema_extra={"enum": [None, "utf8", *CHARSETS, *_BINARY, "escaped"]}
    )

    def payload(self, charset: str) -> bytes:
        """As in `write`, text with no `encoding` is in the connection's character set."""
        return to_bytes("data", self.data, self.encoding, charset)

    @model_validator(mode="after")
    def _can_be_decoded(self) -> Self:
        try:
            self.payload("utf-8")
        except Invalid as error:
            raise ValueError(str(error)) from None
        return self


class SendStep(_WithData):
    """Send the data. No newline is added."""

    type: Literal["send"]


class DelayStep(ClosedPart):
    type: Literal["delay"]
    ms: PositiveDuration


class ExpectStep(_WithData):
    type: Literal["expect"]
    op: Annotated[Literal["contains", "equals", "regex"], AnyCase]
    """contains and regex end at the first hit; equals reads until silence and compares."""
    timeout_ms: PositiveDuration = 1000
    idle_ms: PositiveDuration = 50
    max_bytes: int = Field(1024, ge=1, le=MAX_EXPECT_BYTES)
    trim: bool = False
    """For equals: ignore white space at both ends."""

    @functools.cached_property
    def regex(self) -> Pattern | None:
        return Pattern(self.data) if self.op == "regex" else None

    def payload(self, charset: str) -> bytes:
        if self.op == "regex":  # Only shown in results, so the port need not have its characters.
            return self.data.encode(charset, "backslashreplace")
        return super().payload(charset)

    def goal(self, payload: bytes) -> Goal:
        is_text = self.encoding not in _BINARY
        goal = functools.partial(Goal, max_bytes=self.max_bytes, ignore_ansi=is_text)
        if self.op == "equals":
            return goal(idle_ms=self.idle_ms)
        if self.op == "regex":
            return goal(regex=self.regex)
        return goal(match=payload) if payload else goal(min_bytes=1)

    @model_validator(mode="after")
    def _is_a_regex(self) -> Self:
        try:
            if self.regex and self.encoding and not self.encoding.startswith("utf"):
                raise ValueError("a regex is text; leave out encoding")
        except Invalid as error:
            raise ValueError(str(error)) from None
        return self


MacroStep = Annotated[SendStep | DelayStep | ExpectStep, Field(discriminator="type"), TypeInAnyCase]


class Macro(ClosedPart):
    name: Name
    description: str | None = None
    steps: list[MacroStep] = Field(min_length=1, fail_fast=True)


class MacroCall(ClosedPart):
    type: Annotated[Literal["macro"], AnyCase]
    name: Name


class Assembly(ClosedPart):
    name: Name
    description: str | None = None
    steps: list[MacroCall] = Field(min_length=1, fail_fast=True)


class Pack(ClosedPart):
    """A macro pack: named lists of things to send and replies to expect."""

    schema_version: Literal["0.3"]
    name: Name
    description: str | None = None
    macros: list[Macro] = Field(min_length=1, fail_fast=True)
    assemblies: list[Assembly] = Field(default_factory=list, fail_fast=True)

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        require_unique(
            (f"{field}[{index}]", each.name)
            for field in ("macros", "assemblies")
            for index, each in enumerate(getattr(self, field))
        )
        known = {macro.name for macro in self.macros}
        for index, assembly in enumerate(self.assemblies):
            for number, call in enumerate(assembly.steps):
                if call.name not in known:
                    raise ValueError(
                        f"assemblies[{index}].steps[{number}].name: there is no macro "
                        f"{call.name!r}, {nearest(call.name, known):.300}"
                    )
        return self

    def expand(self, name: str, kind: Kind | None) -> tuple[Kind, list[tuple[str, MacroStep]]]:
        """What a macro or an assembly is, and its steps, each with the name of its macro."""
        macros = {macro.name: macro for macro in self.macros}
        assemblies = {each.name: [call.name for call in each.steps] for each in self.assemblies}
        if name not in macros and name not in assemblies:
            raise NotFound(
                f"pack {self.name!r} has no {kind or 'macro or assembly'} {name!r}; "
                f"{nearest(name, [*macros, *assemblies]):.300}"
            )
        found: Kind = "macro" if name in macros else "assembly"
        if kind not in (None, found):
            raise Invalid(f"{name!r} in pack {self.name!r} is no {kind}; pass kind {found!r}")
        called = [macros[each] for each in assemblies.get(name, [name])]
        steps.check_size(repr(name), sum(len(m.steps) for m in called), steps.MAX_STEPS, "steps")
        return found, [(macro.name, step) for macro in called for step in macro.steps]


def compile_macro(
    name: str, expanded: list[tuple[str, MacroStep]], charset: str = "utf-8"
) -> list[steps.Step]:
    @functools.cache  # An assembly may repeat a large step thousands of times.
    def payload(macro: str, step: SendStep | ExpectStep) -> bytes:
        try:
            return step.payload(charset)
        except Invalid as error:
            raise Invalid(f"macro {macro!r}: {error}") from None

    compiled: list[steps.Step] = []
    awaits_reply = False
    for macro, step in expanded:
        label = steps.Label(step.type, macro)
        match step:
            case SendStep():
                # An old reply must not answer a new command, but commands may be pipelined.
                compiled.append(
                    steps.Send(label, payload(macro, step), "new" if awaits_reply else "dropped")
                )
                awaits_reply = True
            case DelayStep():
                compiled.append(steps.Pause(label, step.ms))
            case ExpectStep():
                data = payload(macro, step)
                compiled.append(
                    steps.Expect(label, data, step.timeout_ms, step.goal(data), step.trim)
                )
                awaits_reply = False
    steps.check_limits(repr(name), compiled)
    return compiled
