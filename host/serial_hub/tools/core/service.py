"""service_info: what this hub is."""

import asyncio
import os
import re

from serial_hub import __version__
from serial_hub.files import storage
from serial_hub.operations.base import MAX_RESULT_BYTES
from serial_hub.operations.ports import Service, ServiceInfo
from serial_hub.tools.excerpt import json_size
from serial_hub.tools.recorded.registry import RecordedPorts
from serial_hub.tools.tool import Call, Result, plain, tool

NAME = "serial-hub"
_MOST_LOG_WARNINGS = 4


@tool(read_only=True)
async def service_info(call: Call, arguments: ServiceInfo) -> Service:
    client, endpoints = call.client, sorted({each.endpoint for each in call.hub.clients})
    service = Service(
        **await asyncio.to_thread(public_info, client.toolsets, endpoints),
        pid=os.getpid(),
        logs_dir=call.hub.logs.root,
        dumps_dir=client.settings.dumps_dir,
        profiles_dir=client.settings.profiles_dir,
        warnings=client.warnings
        + call.hub.kept(RecordedPorts).warnings
        + (await call.hub.logs.warnings())[:_MOST_LOG_WARNINGS],
    )
    while call.bounded and service.changes[1:] and json_size(plain(service)) > MAX_RESULT_BYTES:
        service.changes[-2:] = ["The rest is in CHANGELOG.md."]
    return service


def public_info(toolsets: tuple[str, ...], endpoints: list[str]) -> Result:
    """Safe to show without a token. Blocks."""
    return {
        "name": NAME,
        "version": __version__,
        "endpoints": endpoints,
        "toolsets": list(toolsets),
        "changes": _latest_changes(),
    }


def _latest_changes() -> list[str]:
    """The newest release's paragraphs, the rows of its upgrade table, and its list items."""
    changelog = storage.packaged("CHANGELOG.md").read_text(encoding="utf-8")
    release = changelog.split("\n## ")[1]
    changes = re.findall(r"\n\n([^-#|\n].*(?:\n.+)*)", release)
    steps = re.findall(r"^\| (?!If you \|)(.*?) \| (.*?) \| (.*) \|$", release, re.MULTILINE)
    changes += [f"To upgrade, if you: {who}. {then} Because: {why}" for who, then, why in steps]
    changes += re.findall(r"^- (.*(?:\n  .*)*)", release, re.MULTILINE)
    return [" ".join(change.split()) for change in changes]
