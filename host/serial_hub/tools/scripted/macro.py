"""The macro toolset: load, plan and run macro packs."""

import asyncio
import json
import secrets
from collections.abc import Callable
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from serial_hub.errors import Busy, Invalid, NotFound, nearest
from serial_hub.files.documents import AnyCase, FromJson
from serial_hub.hub.hub import Hub, ToolState
from serial_hub.sequences import engine
from serial_hub.sequences.line import SimulatedLine
from serial_hub.sequences.pack import Kind, MacroStep, Pack, compile_macro
from serial_hub.sequences.port_line import leased
from serial_hub.sequences.results import Detail, macro_result
from serial_hub.sequences.steps import Step
from serial_hub.tools.files import reachable
from serial_hub.tools.scripted.running import Bounded, step_progress
from serial_hub.tools.tool import Arguments, Call, Result, tool

MAX_PACKS = 64


def _as_text(pack: Any) -> Any:
    """Some clients turn JSON text into the object that it spells."""
    return json.dumps(pack) if isinstance(pack, dict) else pack


def _named(target: Any) -> Any:
    is_name = isinstance(target, str) and not target.lstrip().startswith("{")
    return {"name": target} if is_name else target


PackJson = Annotated[str, BeforeValidator(_as_text)]


class Packs(ToolState):
    """The packs that one client has loaded."""

    def __init__(self, hub: Hub) -> None:
        self.by_id: dict[str, Pack] = {}

    def get(self, pack_id: str) -> Pack:
        if pack_id not in self.by_id:
            advice = nearest(pack_id[:80], self.by_id) if self.by_id else "call macro_load"
            raise NotFound(f"pack {pack_id[:80]!r} is not loaded; {advice:.500}")
        return self.by_id[pack_id]


class Target(Arguments):
    """The macro or assembly, by name"""

    kind: Annotated[Kind, AnyCase] | None = None
    name: str = Field(max_length=128)


GivenTarget = Annotated[Target, FromJson, BeforeValidator(_named)]


class Input(Arguments):
    """Default: your connection. For a simulation, reads are the replies to the expect steps"""

    mode: Annotated[Literal["connection", "simulation"], AnyCase] | None = None
    connection_id: str | None = None
    reads: list[str] | None = None

    @property
    def is_simulation(self) -> bool:
        return self.mode == "simulation" if self.mode else self.reads is not None

    def require_consistent(self) -> None:
        if self.connection_id if self.is_simulation else self.reads:
            raise ValueError("takes connection_id in mode connection, and reads in mode simulation")


class LoadArguments(Bounded):
    pack_json: PackJson | None = Field(None, description="The pack, as JSON text")
    path: str | None = None


@tool()
async def macro_load(call: Call, arguments: LoadArguments) -> Result:
    """Check a macro pack and keep it for this session. A pack is {schema_version: "0.3", name,
    macros: [{name, steps}], assemblies?: [{name, steps: [{type: "macro", name}]}]}. Steps:
    {type: "send", data, encoding?}, {type: "delay", ms}, {type: "expect", op: "contains",
    "equals" or "regex", data, encoding?, timeout_ms?, idle_ms?, max_bytes?, trim?}. No newline is
    added.
    """
    pack = await _pack(call, pack_json=arguments.pack_json, path=arguments.path)
    packs = call.hub.kept(Packs, call.client).by_id
    if len(packs) >= MAX_PACKS:
        raise Busy(f"{MAX_PACKS} packs are loaded, which is the limit; call macro_unload")
    pack_id = f"{pack.name}-{secrets.token_hex(4)}"
    packs[pack_id] = pack
    return arguments.fit(lambda detail: _describe(pack_id, pack, detail))


class ListArguments(Bounded):
    pack_id: str | None = None


@tool(read_only=True)
async def macro_list(call: Call, arguments: ListArguments) -> Result:
    """List the loaded packs, or one, with the names of their macros and assemblies."""
    packs = call.hub.kept(Packs, call.client)
    ids = [arguments.pack_id] if arguments.pack_id else sorted(packs.by_id)

    def show(detail: Detail) -> Result:
        result: Result = {}
        detail.add_list(result, "packs", ids, lambda id_: _describe(id_, packs.get(id_), detail))
        return result

    return arguments.fit(show)


class UnloadArguments(Arguments):
    pack_id: str = Field(max_length=256)


@tool()
async def macro_unload(call: Call, arguments: UnloadArguments) -> Result:
    """Forget a loaded pack."""
    pack = call.hub.kept(Packs, call.client).by_id.pop(arguments.pack_id, None)
    return {"pack_id": arguments.pack_id, "unloaded": pack is not None}


class PlanArguments(LoadArguments):
    pack_id: str | None = None
    target: GivenTarget


@tool(read_only=True)
async def macro_plan(call: Call, arguments: PlanArguments) -> Result:
    """Show the steps that a macro or an assembly would run. Needs no port."""
    sources = arguments.model_dump(include={"pack_id", "pack_json", "path"})
    pack, target = await _pack(call, **sources), arguments.target
    kind, expanded = pack.expand(target.name, target.kind)
    await asyncio.to_thread(compile_macro, target.name, expanded)  # For its checks.

    def show(detail: Detail) -> Result:
        def step(each: tuple[str, MacroStep]) -> Result:
            fields = {"type": each[1].type, "source_macro": each[0], **each[1].model_dump()}
            return fields | ({"data": detail.text(fields["data"])} if "data" in fields else {})

        result = _heading(pack, kind, target)
        detail.add_list(result, "steps", expanded, step)
        return result

    return arguments.fit(show)


class Running(Bounded):
    target: GivenTarget
    input: Annotated[Input, FromJson] | None = None
    connection_id: str | None = None

    def require_consistent(self) -> None:
        if self.input and self.connection_id:
            raise ValueError("pass input or connection_id, not both")


class RunArguments(Running):
    pack_id: str


@tool(destructive=True)
async def macro_run(call: Call, arguments: RunArguments) -> Result:
    """Run a loaded macro or assembly, holding the port alone, or on simulated replies. Stops at
    the first failed step: see `success`, and that step's `expected` and `received`.
    """
    pack = call.hub.kept(Packs, call.client).get(arguments.pack_id)
    return await _run(call, lambda: pack, arguments)


class InlineArguments(Running):
    pack_json: PackJson = Field(description="The pack, as JSON text; see macro_load")


@tool(destructive=True)
async def macro_run_inline(call: Call, arguments: InlineArguments) -> Result:
    """As macro_run, for a pack that is not loaded."""
    return await _run(call, lambda: _parse(arguments.pack_json), arguments)


async def _pack(call: Call, **sources: str | None) -> Pack:
    given = [(name, text) for name, text in sources.items() if text]
    match given:
        case [("pack_id", pack_id)]:
            return call.hub.kept(Packs, call.client).get(pack_id)
        case [("pack_json", text)]:
            return await asyncio.to_thread(_parse, text)
        case [("path", path)]:
            file = await asyncio.to_thread(reachable, call.client, path, writing=False)
            return await asyncio.to_thread(Pack.read, file)
    raise Invalid(f"the pack is needed once; pass exactly one of: {', '.join(sources)}")


def _parse(pack_json: str) -> Pack:
    return Pack.parse("pack_json", pack_json.encode(errors="surrogatepass"))


async def _run(call: Call, get_pack: Callable[[], Pack], arguments: Running) -> Result:
    target = arguments.target
    given = arguments.input or Input(connection_id=arguments.connection_id)

    def prepare(charset: str) -> tuple[Result, list[Step]]:
        """Blocks: a large pack takes seconds."""
        pack = get_pack()
        kind, expanded = pack.expand(target.name, target.kind)
        return _heading(pack, kind, target), compile_macro(target.name, expanded, charset)

    if given.is_simulation:
        heading, plan = await asyncio.to_thread(prepare, SimulatedLine.charset)
        heading["mode"] = "simulation"
        line = SimulatedLine((read.encode(errors="replace") for read in given.reads or ()), plan)
        outcome = await engine.run(plan, line, on_step=step_progress(call, plan))
    else:
        connection = call.hub.connection(call.client, given.connection_id)
        # The turn comes first, so that no later call on the connection overtakes this one.
        async with connection.port.after(connection.turn):
            heading, plan = await asyncio.to_thread(prepare, connection.charset)
            async with leased(call.hub, connection, "macro", plan) as port_line:
                outcome = await engine.run(plan, port_line, on_step=step_progress(call, plan))
        source = connection.port.source
        heading |= {"mode": "connection", "connection_id": connection.id, "source": source}
    return arguments.fit(lambda detail: heading | macro_result(outcome, len(plan), detail))


def _heading(pack: Pack, kind: Kind, target: Target) -> Result:
    return {"pack_name": pack.name, "target_kind": kind, "target_name": target.name}


def _describe(pack_id: str, pack: Pack, detail: Detail) -> Result:
    inventory: Result = {"schema_version": pack.schema_version, "name": pack.name}
    detail.add_list(inventory, "macros", pack.macros, lambda macro: macro.name)
    detail.add_list(inventory, "assemblies", pack.assemblies, lambda assembly: assembly.name)
    return {"pack_id": pack_id, "inventory": inventory}
