"""`frames` for the page: without a connection, and so for a closed port too.

As in watch.py, the reader sends nothing, and so sees every secret hidden.
"""

import asyncio
from typing import Any

from serial_hub.errors import Invalid
from serial_hub.framing.catalog import FRAMERS
from serial_hub.framing.summary import TEXT_FRAMINGS, summary
from serial_hub.hub.connection import Connection
from serial_hub.logs.view import LogView
from serial_hub.tools.core.logs import sources_named
from serial_hub.tools.frames.arguments import FramesArguments
from serial_hub.tools.frames.history import LOOK_BACK_BYTES, look_back, look_back_in_log
from serial_hub.tools.tool import Arguments, Call, Result, tool
from serial_hub.web.bar import SEALS
from serial_hub.web.sources import charset_between

_PAGE = {"history": True, "count": 250, "max_bytes": 512 * 1024}
_FOR_EVERY_FRAMING = (
    "silence_ms", "max_frame_bytes", "encoding", "direction", "contains", "contains_hex",
    "min_length",
)  # fmt: skip


class WatchFramesArguments(Arguments):
    source: str
    framing: str
    options: dict[str, Any]
    cursor: str | None = None


@tool(read_only=True)
async def framings(call: Call, arguments: Arguments) -> Result:
    """The names for the page's menus."""
    return {"framings": list(FRAMERS), "checksums": SEALS}


@tool(read_only=True)
async def watch_frames(call: Call, arguments: WatchFramesArguments) -> Result:
    """The newest frames, or those after the cursor, each with its `summary`."""
    wanted = _checked(arguments)
    (source,) = await sources_named(call, arguments.source)
    if port := call.hub.ports.get(source):
        # The hub never learns of this connection, so it does not keep the port open.
        viewer = Connection(port, call.client, None, "none", port.charset)
        result = await look_back(call.hub.logs, viewer, wanted)
    else:
        result = await asyncio.to_thread(_in_log, await call.hub.logs.view(source), wanted)
    frames = [*result["frames"], *result.pop("unsolicited", [])]
    return result | {
        "frames": [frame | {"summary": summary(frame)} for frame in frames],
        "is_text": wanted.framing in TEXT_FRAMINGS,
        "is_open": port is not None,
    }


def _in_log(view: LogView, wanted: FramesArguments) -> Result:
    end = last.end if (last := view.last()) else 0
    charset = wanted.encoding or charset_between(view, max(end - LOOK_BACK_BYTES, 0), end)
    return look_back_in_log(view, wanted.model_copy(update={"encoding": charset}))


def _checked(arguments: WatchFramesArguments) -> FramesArguments:
    if kind := FRAMERS.get(arguments.framing):
        known = [*kind.needs, *kind.takes, *_FOR_EVERY_FRAMING]
        if unknown := [name for name in arguments.options if name not in known]:
            raise Invalid(
                f"{arguments.framing} has no option {unknown[0][:80]!r}; it has {', '.join(known)}"
            )
    given = arguments.options | _PAGE | {"framing": arguments.framing, "cursor": arguments.cursor}
    return FramesArguments.check("Options", given)
