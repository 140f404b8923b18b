"""Call the hub's tools one at a time, with no event loop, which short commands do not wait to load.

After the greeting, each line is `{id, tool, arguments}` or `{cancel: id}`, and each answer is
`{id, result}` or `{id, error, code}`, after any number of
`{id, progress: [done, total, message]}`. A call with `bounded: true` is made for an agent.
"""

import contextlib
import itertools
import json
import re
import select
import socket
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

import serial_hub
from serial_hub.errors import Disconnected, HubError, Invalid, Unsupported
from serial_hub.ipc import locator
from serial_hub.ipc.locator import MAX_MESSAGE_BYTES, encode_line

# Windows delivers Ctrl-C only between waits.
_WAKE_S = 0.1

Progress = Callable[[float, float, str], None]


def request_line(call_id: int, tool: str, arguments: Mapping[str, Any], bounded: bool) -> bytes:
    line = encode_line({"id": call_id, "tool": tool, "arguments": arguments, "bounded": bounded})
    if len(line) >= MAX_MESSAGE_BYTES:
        raise Invalid(f"a call has at most {MAX_MESSAGE_BYTES} bytes; send the data in parts")
    return line


def result_of(reply: dict[str, Any], welcome: dict[str, Any]) -> dict[str, Any]:
    if "error" in reply:
        raise _error_of(reply, welcome)
    result: dict[str, Any] = reply["result"]
    return result


def _error_of(reply: dict[str, Any], welcome: dict[str, Any]) -> HubError:
    """A hub of another release takes a tool or an argument that it lacks for a misspelt one.

    Only its wording shows that: 0.3.0 sends no codes, and later releases send those of any typo.
    """
    is_other_release = welcome["version"] != serial_hub.__version__
    if is_other_release and re.search("unknown (tool|argument) '", reply["error"]):
        return Unsupported(welcome["warnings"][-1])  # The last warning is about the version.
    return HubError.from_json(reply)


class BlockingCalls:
    """Connected within a `with` block. Ctrl-C cancels a call in the hub."""

    def __init__(self, **greeting: Any) -> None:
        self._greeting = greeting
        self._ids = itertools.count(1)
        self._unread = bytearray()

    def __enter__(self) -> Self:
        self._link, self.welcome = locator.connect("calls", **self._greeting)
        return self

    def __exit__(self, *exception: object) -> None:
        self._link.close()

    @property
    def is_connected(self) -> bool:
        """The hub sends nothing between calls, so a readable socket means that it has closed."""
        return not select.select([self._link], [], [], 0)[0]

    def call(
        self,
        tool: str,
        arguments: Mapping[str, Any] | None = None,
        progress: Progress | None = None,
        give_up_at: float = float("inf"),
    ) -> dict[str, Any]:
        """At `give_up_at`, on the monotonic clock, it cancels the call and raises TimeoutError."""
        call_id = next(self._ids)
        line = request_line(call_id, tool, arguments or {}, bounded=False)
        try:
            self._send(line)
            while (reply := self._next_reply(give_up_at))["id"] != call_id or "progress" in reply:
                if progress and reply["id"] == call_id:
                    progress(*reply["progress"])
        except ConnectionError:
            raise Disconnected(locator.HUB_GONE) from None
        except (KeyboardInterrupt, TimeoutError):
            with contextlib.suppress(OSError):
                self._link.sendall(encode_line({"cancel": call_id}))
            raise
        return result_of(reply, self.welcome)

    def _send(self, line: bytes) -> None:
        try:
            self._link.sendall(line)
        except KeyboardInterrupt:
            self._link.shutdown(socket.SHUT_RDWR)  # The hub could parse nothing after half a line.
            raise

    def _next_reply(self, give_up_at: float) -> dict[str, Any]:
        searched = 0
        while (end := self._unread.find(b"\n", searched)) < 0:
            searched = len(self._unread)
            if (left_s := give_up_at - time.monotonic()) <= 0:
                raise TimeoutError
            if select.select([self._link], [], [], min(left_s, _WAKE_S))[0]:
                if not (data := self._link.recv(1 << 18)):
                    raise ConnectionResetError
                self._unread += data
        line, self._unread = self._unread[:end], self._unread[end + 1 :]
        reply: dict[str, Any] = json.loads(line)
        return reply
