"""Cut a list into pages for an agent. The CLI, the Python client and the web page get it whole."""

from serial_hub.errors import Invalid
from serial_hub.operations.base import MAX_RESULT_BYTES, Record
from serial_hub.tools.excerpt import json_size
from serial_hub.tools.tool import Call, Result, plain

KEYS = {
    "ports": "path",
    "bridges": "name",
    "connections": "connection_id",
    "recordings": "port",
    "reservations": "source",
    "profiles": "name",
    "sources": "source",
}
"""The lists that are cut into pages, each with the field that tells its items apart."""
_SEPARATOR_BYTES = len(", ")


def paged(call: Call, whole: Record | Result, cursor: str | None = None, **keys: str) -> Result:
    """The page of `whole` that starts at `cursor`. `keys` replaces entries of KEYS.

    A cursor names the first item of its page, so items that come and go before it shift nothing.
    A page has at least one item, and splits none.
    """
    result = plain(whole)
    keys = {name: key for name, key in (KEYS | keys).items() if name in result}
    items = [(name, item) for name in keys for item in result[name]]
    cursors = [f"{name}:{item[keys[name]]}" for name, item in items]
    if cursor and cursor not in cursors:
        raise Invalid("cursor is not valid, or its item has gone; start again without it")
    start = cursors.index(cursor) if cursor else 0
    page: Result = result | {name: [] for name in keys}
    ending = {"omitted": len(items), "next_cursor": max(cursors, key=json_size, default="")}
    room = MAX_RESULT_BYTES - json_size(page | ending)
    for index, (name, item) in enumerate(items[start:], start):
        if call.bounded:
            room -= json_size(item) + _SEPARATOR_BYTES
            if room <= 0 and index > start:
                return page | {"omitted": len(items) - index, "next_cursor": cursors[index]}
        page[name].append(item)
    return page
