"""The dut toolset: test a chip's firmware as its profile describes."""

import asyncio
import json
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from pydantic import Field, PlainValidator, WithJsonSchema

from serial_hub.errors import HubError, NotFound, nearest
from serial_hub.files.documents import FromJson
from serial_hub.operations.base import Milliseconds
from serial_hub.sequences import engine
from serial_hub.sequences.mcp_uart.actions import compile_actions
from serial_hub.sequences.mcp_uart.profile import ActionList, Command, Profile, to_byte
from serial_hub.sequences.mcp_uart.results import DutRun, smoke_result
from serial_hub.sequences.port_line import leased
from serial_hub.sequences.results import EVERYTHING, Detail
from serial_hub.sequences.steps import (
    MAX_RUN_MS,
    MAX_STEPS,
    Step,
    check_limits,
    check_size,
    step_count,
)
from serial_hub.tools.excerpt import json_size
from serial_hub.tools.extract import ExtractPath, extract
from serial_hub.tools.scripted.dut_profiles import folder, load, read_all
from serial_hub.tools.scripted.running import Bounded, step_progress
from serial_hub.tools.tool import Call, OnConnection, Result, tool

Byte = Annotated[int, PlainValidator(to_byte), WithJsonSchema({"type": "string"})]
_PROFILE = "A name in the profiles folder's dut/, or a path"
_BYTE = "A byte, such as 90 or 0x5A"


class ListArguments(Bounded):
    profile: str | None = Field(None, description=f"{_PROFILE}; gives this one in full")


@tool(read_only=True)
async def dut_list_profiles(call: Call, arguments: ListArguments) -> Result:
    """List the DUT profiles, with each chip's serial settings, commands and smoke run."""
    if arguments.profile:
        profiles, problems = [await load(call.client, arguments.profile)], list[str]()
    else:
        found, problems = await asyncio.to_thread(read_all, call.client)
        profiles = list(found.values())

    def show(detail: Detail) -> Result:
        result: Result = {"count": len(profiles), "folder": str(folder(call.client))}
        detail.add_list(result, "profiles", profiles, lambda each: _describe(each, detail))
        if problems:
            detail.add_list(result, "warnings", problems, detail.text)
        return result

    return arguments.fit(show)


class OnDut(Bounded, OnConnection):
    profile: str = Field(description=_PROFILE)
    extract: ExtractPath | None = Field(
        None, description="Return only this value and the verdict, such as frames[-1].bytes[2]"
    )

    def result(self, call: Call, profile: Profile, show: Callable[[Detail], Result]) -> Result:
        heading = {"profile": profile.name, "source": call.connection.port.source}
        if not self.extract:
            return self.fit(lambda detail: heading | show(detail))
        whole = heading | show(EVERYTHING)
        try:
            value = extract(whole, self.extract)
            brief = {"verdict": whole["verdict"], "ok": whole["ok"], "value": value}
            if json_size(brief) <= self.room:
                return brief
            problem = "'extract' selects too much; narrow it, or raise max_bytes"
        except HubError as error:
            problem = str(error)
        # The run has happened, so its result must not be lost to a bad path.
        return self.fit(lambda detail: heading | show(detail) | {"extractError": problem})


class TestArguments(OnDut):
    name: str = Field(max_length=128, description="The command")
    cmd: Byte | None = Field(None, description=f"Overrides the first frame's. {_BYTE}")
    p1: Byte | None = None
    p2: Byte | None = None


@tool(destructive=True)
async def dut_test(call: Call, arguments: TestArguments) -> Result:
    """Run one command of a profile, at the profile's serial settings, and judge it: PASS, FAIL,
    TIMEOUT, or REPORT if there is nothing to judge. failedChecks says what failed.
    """
    profile = await load(call.client, arguments.profile)
    command = _command(profile, arguments.name)
    overrides = arguments.model_dump(include={"cmd", "p1", "p2"}, exclude_none=True)
    plan = compile_actions(f"{command.name}: ", command.actions, profile.frame, overrides)
    run = await _run(call, profile, plan, command)
    return arguments.result(call, profile, run.in_full)


class CmdArguments(OnDut):
    cmd: Byte = Field(description=_BYTE)
    p1: Byte | None = None
    p2: Byte | None = None
    expect_frames: int = Field(
        1, ge=0, le=256, description="Result frames to await; 0 leaves out the handshake"
    )
    timeout_ms: Milliseconds = 3000


@tool(destructive=True)
async def dut_cmd(call: Call, arguments: CmdArguments) -> Result:
    """Send any command frame with the profile's checksum, await its echo, send it again as the
    handshake, and collect the result frames.
    """
    profile, timeout_ms = await load(call.client, arguments.profile), arguments.timeout_ms
    frame = arguments.model_dump(include={"cmd", "p1", "p2"}, exclude_none=True)
    actions: list[dict[str, Any]] = [
        {"type": "send-frame", **frame},
        {"type": "collect-frames", "count": 1, "timeoutMs": timeout_ms},
    ]
    if count := arguments.expect_frames:
        # An earlier command's late frame must not pass for the echo, or the echo is the result.
        actions[1] = {"type": "expect-echo", "timeoutMs": timeout_ms, "resendMs": timeout_ms or 1}
        actions += [
            {"type": "handshake"},
            {"type": "collect-frames", "count": count, "timeoutMs": timeout_ms},
        ]
    run = await _run(call, profile, _compile("dut_cmd", actions, profile, MAX_RUN_MS))
    timed_out = {"timedOut": run.verdict == "TIMEOUT"}
    return arguments.result(call, profile, lambda detail: run.evidence(detail) | timed_out)


class SmokeArguments(OnDut):
    include_low_power: bool = Field(False, description="Also run the profile's lowPower list")


@tool(destructive=True)
async def dut_smoke(call: Call, arguments: SmokeArguments) -> Result:
    """Run every command in the profile's smoke list. allPassed needs one PASS and no failure."""
    profile = await load(call.client, arguments.profile)
    names = profile.smoke + (profile.low_power if arguments.include_low_power else [])
    if not names:
        raise NotFound(f"profile {profile.name!r} has no smoke list; add one, or call dut_test")
    commands = {each.name: each for each in profile.commands}
    plans = {
        name: compile_actions(f"{name}: ", commands[name].actions, profile.frame)
        for name in set(names)
    }
    counts = {name: step_count(plan) for name, plan in plans.items()}
    check_size("the smoke run", sum(counts[name] for name in names), MAX_STEPS, "steps")
    steps = [step for name in names for step in plans[name]]
    check_limits("the smoke run", steps)
    runs: list[DutRun] = []
    async with leased(call.hub, call.connection, "smoke run", steps, _settings(profile)) as line:
        ends_at = line.now() + MAX_RUN_MS
        for name in names:
            call.progress(len(runs), len(names), name)
            budget_ms = ends_at - line.now()
            outcome = await engine.run(plans[name], line, profile.frame, budget_ms=budget_ms)
            runs.append(DutRun.judged(outcome, commands[name]))
            if outcome.error or outcome.stopped == "budget":
                break
    return arguments.result(call, profile, lambda detail: smoke_result(runs, len(names), detail))


class SequenceArguments(OnDut):
    actions: Annotated[list[dict[str, Any]], FromJson] = Field(
        description="Objects with a type and its fields: send-frame (cmd, p1?, p2?); handshake; "
        "expect-echo (timeoutMs, resendMs?); get-result (timeoutMs, retryMs?; sends the "
        "handshake itself); collect-frames (count, timeoutMs); send-raw (hex); expect-extra (hex, "
        "timeoutMs); wait (ms); wake-pulse (ms?); signals (dtr?, rts?, break?, holdMs?); "
        "clear-state; repeat (times, steps, abortOnFail?, logRepeat?); poll (send: {frame: {cmd, "
        "p1?, p2?}} or {hex}, intervalMs, timeoutMs, matchHex or framesCount, matchMode?, "
        "twoPhase?, ignoreExisting?). Any may have mark and baseline"
    )
    total_budget_ms: int = Field(25_000, ge=1, le=MAX_RUN_MS)
    abort_on_error: bool = Field(False, description="Stop at the first action that fails")


@tool(destructive=True)
async def dut_sequence(call: Call, arguments: SequenceArguments) -> Result:
    """Run a list of actions with the profile's framing, timed in the hub. recoveryMs counts from
    the baseline action to a poll's match. Control lines are restored at the end.
    """
    profile, budget_ms = await load(call.client, arguments.profile), arguments.total_budget_ms
    plan = await asyncio.to_thread(_compile, "dut_sequence", arguments.actions, profile, budget_ms)
    run = await _run(
        call, profile, plan, budget_ms=budget_ms, stop_on_failure=arguments.abort_on_error
    )
    outcome = run.outcome
    ending = {
        "stopped": outcome.stopped,
        "summary": {
            "firstRxLatencyMs": outcome.first_rx_ms,
            "recoveryMs": outcome.recovery_ms,
            "framesSent": len(outcome.frames_sent),
            "framesParsed": len(outcome.inbox.frames),
            "extras": len(outcome.inbox.extras),
        },
    }
    return arguments.result(call, profile, lambda detail: run.in_full(detail) | ending)


def _compile(
    subject: str, actions: list[dict[str, Any]], profile: Profile, budget_ms: int
) -> list[Step]:
    listed = ActionList.parse(subject, json.dumps({"actions": actions}).encode())
    plan = compile_actions(f"{subject}: ", listed.actions, profile.frame)
    check_limits(subject, plan, budget_ms)
    return plan


async def _run(
    call: Call,
    profile: Profile,
    plan: Sequence[Step],
    command: Command | None = None,
    *,
    budget_ms: int = MAX_RUN_MS,
    stop_on_failure: bool = True,
) -> DutRun:
    async with leased(call.hub, call.connection, "DUT test", plan, _settings(profile)) as line:
        outcome = await engine.run(
            plan,
            line,
            profile.frame,
            budget_ms=budget_ms,
            stop_on_failure=stop_on_failure,
            on_step=step_progress(call, plan),
        )
    return DutRun.judged(outcome, command)


def _settings(profile: Profile) -> dict[str, Any]:
    return profile.serial.model_dump(exclude={"wiring"})


def _command(profile: Profile, name: str) -> Command:
    commands = {each.name: each for each in profile.commands}
    if name not in commands:
        raise NotFound(
            f"profile {profile.name!r} has no command {name!r}; {nearest(name, commands):.500}"
        )
    return commands[name]


def _describe(profile: Profile, detail: Detail) -> Result:
    def command(each: Command) -> Result:
        remarks = {"params", "note", "fpga_suitable"} if detail.of_successes else set()
        shown = each.model_dump(include=remarks, by_alias=True, exclude_none=True)
        return {"name": each.name, "title": detail.text(each.title), **shown}

    result: Result = {
        "name": profile.name,
        "chip": detail.text(profile.chip),
        "description": detail.text(profile.description),
        **profile.model_dump(include={"serial", "frame"}, by_alias=True, exclude_none=True),
    }
    detail.add_list(result, "commands", profile.commands, command)
    detail.add_list(result, "smoke", profile.smoke, str)
    detail.add_list(result, "lowPower", profile.low_power, str)
    return result
