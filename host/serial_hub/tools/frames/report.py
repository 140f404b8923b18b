"""report: one HTML file to attach to a bug or a CI run."""

import asyncio
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
from pydantic import Field

from serial_hub.errors import HubError, Invalid
from serial_hub.files.documents import FromJson
from serial_hub.logs.omissions import damaged_lines, missing_entries
from serial_hub.logs.records import Entry
from serial_hub.logs.search import Query, search
from serial_hub.operations.logs import Moment
from serial_hub.reports import markup, verdicts
from serial_hub.reports.suite import Suite
from serial_hub.reports.timeline import Timeline
from serial_hub.tools.core.incidents import summarise
from serial_hub.tools.core.logs import in_thread, sources_named
from serial_hub.tools.files import create, output_path
from serial_hub.tools.tool import Arguments, Call, Result, tool

# A run is timed here, and its bytes perhaps on a bridge.
RUN_MARGIN_MS = 100
STILL_FILING = "A bridge's backlog was still arriving, so the end is missing."


class ReportArguments(Arguments):
    connection_id: str | None = Field(None, description="An id or a source, open or not")
    seq_from: int | None = None
    seq_to: int | None = None
    time_from: Moment | None = Field(None, description="Epoch ms, ISO 8601, or an age such as 10m")
    time_to: Moment | None = None
    path: str | None = Field(None, description="Default: a new file in the dumps folder")
    title: str | None = Field(None, max_length=1024)
    run: Annotated[dict[str, Any], FromJson] | None = Field(
        None, description="A result of macro_run, dut_test or dut_smoke. Sets the log and range"
    )


@tool()
async def report(call: Call, arguments: ReportArguments) -> Result:
    """Write a stretch of a log as one self-contained HTML file: a TX/RX timeline with latencies,
    line changes and gaps. With run, each step's verdict and a failure's bytes come first.
    """
    run = None if arguments.run is None else _read_run(arguments.run)
    source = await _source(call, arguments.connection_id, run)
    wanted, subject = arguments.path or "", source or "simulation"
    path = await asyncio.to_thread(output_path, call.client, wanted, subject, ".html")
    sections = [await asyncio.to_thread(verdicts.render, run)] if run else []
    result: Result = {"path": str(path), "entries": 0, "omitted": 0}
    if source:
        query = _query(arguments, run)
        timeline, filling = await begin_timeline(call, source, query)
        await in_thread(query, lambda: deque(filling, maxlen=0))
        table, result["omitted"] = await asyncio.to_thread(timeline.render)
        sections.append(table)
        result["entries"] = timeline.count
        result |= {"warnings": timeline.warnings} if timeline.warnings else {}
    title = arguments.title or (run.name if run else f"Timeline of {source}")
    body = "<h2>Timeline</h2>".join(sections)
    return result | {"bytes": await asyncio.to_thread(_write, path, title, body)}


def _read_run(result: Result) -> Suite:
    try:
        # A Struct checks its fields only when it is converted, and these come from the caller.
        run = msgspec.convert(msgspec.to_builtins(Suite.of(result)), Suite)
        run.omitted = int(result.get("omitted", {}).get("steps", 0))
        ends = [
            each.get("startedAt", run.started_at) + each.get("elapsedMs", each.get("elapsed_ms"))
            for each in (result, *result["steps"][-1:])
        ]
        run.elapsed_ms = int(max(ends) - run.started_at)
    except (KeyError, TypeError, ValueError, AttributeError, msgspec.ValidationError):
        raise Invalid(
            "'run' is not a result of macro_run, dut_test or dut_smoke; pass one whole"
        ) from None
    return run


async def _source(call: Call, wanted: str | None, run: Suite | None) -> str | None:
    """A simulated run has none."""
    try:
        wanted = wanted or (run.source if run else call.hub.connection(call.client, None).id)
    except HubError:
        raise Invalid(
            "report needs connection_id unless you have exactly one connection; pass an id, "
            "or a source that log_stats lists"
        ) from None
    return (await sources_named(call, wanted))[0] if wanted else None


def _query(arguments: ReportArguments, run: Suite | None) -> Query:
    bounds = arguments.model_dump(include={"seq_from", "seq_to", "time_from", "time_to"})
    if run and not any(bounds.values()):
        bounds["time_from"] = run.started_at - RUN_MARGIN_MS
        bounds["time_to"] = run.started_at + run.elapsed_ms + RUN_MARGIN_MS
    return Query(**bounds)


async def begin_timeline(call: Call, source: str, query: Query) -> tuple[Timeline, Iterator[Entry]]:
    """The timeline is filled by running the iterator, which blocks and gives each entry."""
    logs, timeline = call.hub.logs, Timeline(source)
    view = await logs.view(source)
    is_filing = logs.is_filing(source)
    timeline.happened = await summarise(call, [source], query, "", "", with_text=True)

    def fill() -> Iterator[Entry]:
        for hit in search([view], query, {}):
            timeline.add(hit.entry)
            yield hit.entry
        timeline.warnings += [*missing_entries(view, query), *damaged_lines(view)]
        timeline.warnings += filter(None, [logs.refusal(source), STILL_FILING * is_filing])

    return timeline, fill()


def _write(path: Path, title: str, body: str) -> int:
    content = markup.document(title, body).encode(errors="replace")
    with create(path) as file:
        return file.write(content)
