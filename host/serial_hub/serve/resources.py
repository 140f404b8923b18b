"""MCP resources. Each is a read-only call of a tool, and is offered where that tool is."""

import re
from collections.abc import Callable, Collection, Coroutine, Mapping
from typing import Any
from urllib.parse import parse_qsl, unquote

import mcp_types as types
import msgspec
from mcp.shared.exceptions import MCPError

from serial_hub.errors import HubError, NotFound
from serial_hub.operations.base import Progress
from serial_hub.tools.tool import Result

PORTS = "serial://ports"
FRAMES = "serial://{connection_id}/frames"

_JSON = "application/json"
_FRAMES_URI = re.compile(r"serial://([^/?]+)/frames(?:\?(.*))?")
_ABOUT_FRAMES = (
    "The newest frames in both directions. A query takes the arguments of the frames tool, "
    "as in ?framing=modbus_rtu&count=20"
)

CallTool = Callable[[str, Mapping[str, Any], Progress, bool], Coroutine[Any, Any, Result]]
"""The last argument bounds the result to what suits an agent."""


class Resources:
    def __init__(self, tools: Collection[str], call_tool: CallTool) -> None:
        self._tools = tools
        self._call_tool = call_tool

    async def on_list(self, context: object, params: object) -> types.ListResourcesResult:
        listed = []
        if "list_ports" in self._tools:
            about = "Serial ports and bridges, and who has them open"
            listed.append(
                types.Resource(uri=PORTS, name="ports", description=about, mime_type=_JSON)
            )
        if "get_status" in self._tools and "frames" in self._tools:
            listed += [
                types.Resource(
                    uri=FRAMES.format(connection_id=each["connection_id"]),
                    name=f"frames of {each['connection_id']}",
                    description=_ABOUT_FRAMES,
                    mime_type=_JSON,
                )
                for each in (await self._call("get_status", {}))["connections"]
                if each["yours"]
            ]
        return types.ListResourcesResult(resources=listed)

    async def on_list_templates(
        self, context: object, params: object
    ) -> types.ListResourceTemplatesResult:
        template = types.ResourceTemplate(
            uri_template=FRAMES, name="frames", description=_ABOUT_FRAMES, mime_type=_JSON
        )
        offered = [template] if "frames" in self._tools else []
        return types.ListResourceTemplatesResult(resource_templates=offered)

    async def on_read(
        self, context: object, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        uri = params.uri
        if uri == PORTS:
            result = await self._call("list_ports", {})
        elif named := _FRAMES_URI.fullmatch(uri):
            fixed = {"connection_id": unquote(named[1]), "history": True}
            arguments = dict(parse_qsl(named[2] or "")) | fixed
            result = await self._call("frames", arguments, bounded=True)
        else:
            raise refusal(NotFound(f"there is no resource {uri[:200]!r}; read {PORTS} or {FRAMES}"))
        text = msgspec.json.encode(result).decode()
        contents = types.TextResourceContents(uri=uri, mime_type=_JSON, text=text)
        return types.ReadResourceResult(contents=[contents])

    async def _call(self, tool: str, arguments: Mapping[str, Any], bounded: bool = False) -> Result:
        """Lists come whole, because a resource's reader has no way to pass a cursor."""
        try:
            if tool not in self._tools:
                advice = "start with --toolsets core,frames"
                raise NotFound(f"that resource needs the tool {tool}; {advice}")
            return await self._call_tool(tool, arguments, lambda *progress: None, bounded)
        except HubError as error:
            raise refusal(error) from None


def refusal(error: HubError) -> MCPError:
    """For a failure that MCP wants as a protocol error, and not as a tool's result."""
    return MCPError(types.INVALID_PARAMS, str(error), {"code": error.code})
