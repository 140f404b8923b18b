"""What the commands share: calling the hub, and printing with control characters made harmless."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Annotated, Any, NoReturn

from serial_hub.cli.commands import option
from serial_hub.errors import HubError
from serial_hub.ipc.blocking import BlockingCalls
from serial_hub.text.printable import inert as inert

Result = dict[str, Any]
JsonFlag = Annotated[bool, option("--json", "Print the result as JSON.")]

wants_json = ContextVar("wants_json", default=False)
_has_printed_json = False
_warned: set[str] = set()


def shared_hub() -> BlockingCalls:
    """What this client opens stays open after the process has ended."""
    return BlockingCalls(name="cli", shared=True, confined=False)


def call_tool(
    tool: str, arguments: Result | None = None, client: BlockingCalls | None = None
) -> Result:
    with client or shared_hub() as hub:
        warn(hub.welcome)
        return hub.call(tool, arguments)


def diagnose(message: str) -> None:
    print(f"serial-hub: {inert(message)}", file=sys.stderr)


def warn(result: Result) -> None:
    for warning in result.get("warnings", []):
        diagnose(warning)
        _warned.add(warning)


def tell_gaps(gaps: Iterable[Result]) -> None:
    for gap in gaps:
        count = gap.get("bytes") or "some"
        diagnose(f"{count} bytes are missing at offset {gap['offset']}: {gap['reason']}")


def fail(error: HubError) -> NoReturn:
    """Where JSON was asked for and none has been printed, the failure is the result."""
    if str(error) not in _warned:  # A version mismatch may have been printed as a warning.
        diagnose(str(error))
    if wants_json.get() and not _has_printed_json:
        print_json(error.as_json())
    sys.exit(1)


def print_json(result: object) -> None:
    global _has_printed_json
    _has_printed_json = True
    print(json.dumps(result, indent=2 if sys.stdout.isatty() else None), flush=True)


def print_result(result: object, as_json: bool, *lines: str) -> None:
    """Print the result as JSON, or else the lines that say the same to a person."""
    if as_json:
        print_json(result)
    else:
        print(*map(inert, lines), sep="\n")
    sys.stdout.flush()


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [
        headings,
        *([inert(str(cell)) if cell or cell == 0 else "-" for cell in r] for r in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def print_listing(
    result: object, as_json: bool, headings: Sequence[str], rows: Sequence[Any], if_empty: str
) -> None:
    if as_json or rows:
        print_result(result, as_json, *table(headings, rows))
    else:
        diagnose(if_empty)


@contextlib.contextmanager
def progress_bar(action: str) -> Iterator[Callable[[float, float], None]]:
    """Gives a function of bytes done and in all. The bar is hidden until its first call."""
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    bar = Progress(*Progress.get_default_columns(), DownloadColumn(), console=Console(stderr=True))
    task = bar.add_task(action)

    def show(done: float, total: float) -> None:
        bar.update(task, completed=done, total=total)
        bar.start()

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
