"""Relay MCP between this process's stdio and the hub, and outlive the hub if it goes."""

import contextlib
import json
import re
import socket
import sys
import threading
from typing import Any

from serial_hub.errors import Disconnected, HubError, Invalid
from serial_hub.ipc import locator
from serial_hub.ipc.locator import MAX_MESSAGE_BYTES, encode_line

# A script that pipes requests in closes stdin before the answers have come.
LAST_ANSWERS_LIMIT_S = 1.0
_REPLAYED_ID = "serial-hub-relay"
_INVALID_REQUEST, _INTERNAL_ERROR = -32600, -32603
_USUAL_ANSWER = re.compile(rb'\{"jsonrpc":"2\.0","id":(\d{1,18}),"result":')

Message = dict[str, Any]


class _Link:
    """One connection to one hub, with the requests that it has yet to answer."""

    def __init__(self, toolsets: str) -> None:
        self.socket, answer = locator.connect("mcp", toolsets=toolsets)
        self.unanswered: dict[str | int, Message] = {}
        self.leaving = b""
        """The latest line, until it is parsed. It is sent first, so that the call need not wait."""
        self.lost = False
        self.is_replaying = False
        for warning in answer["warnings"]:
            print(f"serial-hub-mcp: {warning}", file=sys.stderr)


class Relay:
    def __init__(self, toolsets: str) -> None:
        self._toolsets = toolsets
        self._handshake: list[Message] = []
        self._changed = threading.Condition()
        self._output = threading.Lock()
        self._link = self._connect()

    def run(self) -> None:
        """Return when the client leaves."""
        stdin = sys.stdin.buffer
        while line := stdin.readline(MAX_MESSAGE_BYTES):
            if len(line) < MAX_MESSAGE_BYTES:
                self._forward(line if line.endswith(b"\n") else line + b"\n")
                continue
            while line and not line.endswith(b"\n"):
                line = stdin.readline(MAX_MESSAGE_BYTES)
            cause = f"a message has at most {MAX_MESSAGE_BYTES} bytes; send the data in parts"
            self._emit(encode_line(_error(None, _INVALID_REQUEST, Invalid(cause))))
        with self._changed:
            self._changed.wait_for(lambda: not self._link.unanswered, LAST_ANSWERS_LIMIT_S)

    def _connect(self) -> _Link:
        link = _Link(self._toolsets)
        link.is_replaying = bool(self._handshake)
        with contextlib.suppress(OSError):
            link.socket.sendall(b"".join(map(encode_line, self._handshake)))
        threading.Thread(target=self._pass_answers, args=(link,), daemon=True).start()
        return link

    def _forward(self, line: bytes) -> None:
        while not self._announce(line):
            message = _parse(line)
            if _request_id(message) is None:
                return  # A notification for the lost hub means nothing to a new one.
            try:
                self._link = self._connect()
            except HubError as error:
                self._emit(_failure(message, error))
                return
        with contextlib.suppress(OSError):  # The other thread reports the loss.
            self._link.socket.sendall(line)
        with self._changed:
            self._note_request(self._link)

    def _announce(self, line: bytes) -> bool:
        """Record the line that is about to be sent. False if the hub is gone."""
        with self._changed:
            if not self._link.lost:
                self._link.leaving = line
            return not self._link.lost

    def _note_request(self, link: _Link) -> None:
        """Note what the hub owes an answer to. Whichever thread comes first does, with the lock."""
        if not link.leaving:
            return
        message, link.leaving = _parse(link.leaving), b""
        if (request_id := _request_id(message)) is not None:
            link.unanswered[request_id] = message
        match message:
            case {"method": "initialize"}:
                self._handshake = [
                    message | {"id": _REPLAYED_ID},
                    {"jsonrpc": "2.0", "method": "notifications/initialized"},
                ]
            case {"method": "notifications/cancelled", "params": {"requestId": str() | int() as n}}:
                link.unanswered.pop(n, None)

    def _pass_answers(self, link: _Link) -> None:
        with contextlib.suppress(OSError), link.socket.makefile("rb") as lines:
            for line in lines:
                if not line.endswith(b"\n"):
                    break
                if link.is_replaying and _parse(line).get("id") == _REPLAYED_ID:
                    link.is_replaying = False
                    continue
                self._emit(line)  # Before the bookkeeping, which the client need not wait for.
                if (request_id := _answered_id(line)) is not None:
                    with self._changed:
                        self._note_request(link)
                        link.unanswered.pop(request_id, None)
                        self._changed.notify()
        with self._changed:
            link.lost = True
            self._note_request(link)
            for request in link.unanswered.values():
                self._emit(_failure(request, Disconnected(locator.HUB_GONE)))
            link.unanswered.clear()
            self._changed.notify()
        with contextlib.suppress(OSError):
            link.socket.shutdown(socket.SHUT_RDWR)

    def _emit(self, line: bytes) -> None:
        with self._output, contextlib.suppress(OSError):  # The client's EOF follows a broken pipe.
            sys.stdout.buffer.write(line)
            sys.stdout.buffer.flush()


def _parse(line: bytes) -> Message:
    """Only for bookkeeping: judging a message is the hub's job."""
    try:
        message = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return message if isinstance(message, dict) else {}


def _request_id(message: Message) -> str | int | None:
    return None if message.get("method") is None else _id(message.get("id"))


def _answered_id(line: bytes) -> str | int | None:
    if usual := _USUAL_ANSWER.match(line):  # This spares parsing the result.
        return int(usual[1])
    message = _parse(line)
    return None if "method" in message else _id(message.get("id"))


def _id(value: object) -> str | int | None:
    return value if isinstance(value, str | int) else None


def _error(request_id: object, rpc_code: int, error: HubError) -> Message:
    fields = {"code": rpc_code, "message": str(error), "data": {"code": error.code}}
    return {"jsonrpc": "2.0", "id": request_id, "error": fields}


def _failure(request: Message, error: HubError) -> bytes:
    if request["method"] != "tools/call":
        return encode_line(_error(request["id"], _INTERNAL_ERROR, error))
    result = {
        "content": [{"type": "text", "text": str(error)}],
        "structuredContent": error.as_json(),
        "isError": True,
        "resultType": "complete",  # Required since MCP 2026-07-28, and ignored before.
    }
    return encode_line({"jsonrpc": "2.0", "id": request["id"], "result": result})
