"""The process that stands in for the lab's hub on the caller's computer, one for each client.

It keeps the tunnel up, and does here what the hub asks: files, and listening for exports and the
page. As a process of its own, it can free the ports at once when its client is killed, and keep
an export going after the command that asked for it.
"""

import asyncio
import contextlib
import itertools
import json
import os
import socket
import sys
from typing import Any

from serial_hub import event_loop
from serial_hub.errors import HubError
from serial_hub.files.storage import ENV_PREFIX
from serial_hub.ipc import hosts
from serial_hub.ipc.locator import encode_line
from serial_hub.remote.own_files import OwnFiles
from serial_hub.remote.ssh import Ssh, dial
from serial_hub.remote.tunnel import OUTAGE_LIMIT_S, PROTOCOL, Request, Tunnel

_RETRY_S, _LONGEST_RETRY_S = 0.1, 3.0
_GOODBYE_S = 2.0


class Caller:
    def __init__(self, host: hosts.Host, greeting: dict[str, Any]) -> None:
        self._host = host
        self._hello: dict[str, Any] = greeting | {
            "protocol": PROTOCOL,
            "computer": socket.gethostname(),
        }
        self._hello["ports"] = self._hello.pop("env").get(f"{ENV_PREFIX}ALLOW_PORTS")
        self._attempts = itertools.count(1)
        self._files = OwnFiles(
            confined=greeting.get("confined", True), uses_cwd=greeting.get("uses_cwd", True)
        )
        self._tunnel = Tunnel(self._serve, is_caller=True)
        self._ssh: Ssh

    async def run(self, client: socket.socket) -> None:
        """Answer the client's greeting, and go on until nothing uses the tunnel."""
        try:
            self._ssh, answer = await dial(self._host, self._hello)
        except HubError as error:
            client.sendall(encode_line(error.as_json()))
            return
        if "error" in answer:
            answer["error"] = f"{self._host}: {answer['error']}"
        key = answer.pop("resume", None)
        with contextlib.suppress(OSError):  # The tunnel then finds the client gone, and says so.
            client.sendall(encode_line(answer))
        if key:
            linking = asyncio.create_task(self._keep_linked(key))
            linking.add_done_callback(lambda _: self._tunnel.ended.set())
            self._tunnel.start(self._carry(client))
            await self._tunnel.ended.wait()
            await self._tunnel.close()
            if not linking.cancel():
                linking.result()
        await self._ssh.close(_GOODBYE_S)

    async def _carry(self, client: socket.socket) -> None:
        await self._tunnel.open({"for": "calls"}, client, self._files.note_calls)
        await self._tunnel.drain()
        self._tunnel.ended.set()

    async def _keep_linked(self, key: str) -> None:
        answer = {"received": 0}
        while "error" not in answer:
            await self._tunnel.run(self._ssh.reader, self._ssh.writer, answer["received"])
            if self._tunnel.ended.is_set():
                return
            await self._ssh.close()
            answer = await self._redial(key)

    async def _redial(self, key: str) -> dict[str, Any]:
        """Retries until it is cancelled, which happens when the tunnel reaches OUTAGE_LIMIT_S."""
        hello, pause_s = self._hello | {"resume": key, "received": self._tunnel.received}, _RETRY_S
        while True:
            hello["attempt"] = next(self._attempts)
            with contextlib.suppress(HubError, TimeoutError):
                self._ssh, answer = await asyncio.wait_for(
                    dial(self._host, hello), OUTAGE_LIMIT_S / 3
                )
                return answer
            await asyncio.sleep(pause_s := min(2 * pause_s, _LONGEST_RETRY_S))

    async def _serve(self, request: Request, channel: socket.socket) -> None:
        if request["for"] != "forward":
            await asyncio.to_thread(self._files.serve, request, channel)
        elif self._hello.get("confined", True):
            channel.close()
        else:
            from serial_hub.remote.forwards import forward  # Slow to import.

            await forward(request, channel, self._tunnel, self._files)


def main() -> None:
    """Takes one line on stdin: the hub, the greeting, and the socket to the client."""
    print(os.getpid(), flush=True)  # Windows shares a socket with one named process.
    order = json.loads(sys.stdin.buffer.readline())
    if sys.platform == "win32":
        client = socket.fromshare(bytes.fromhex(order["socket"]))
    else:
        client = socket.socket(fileno=order["socket"])
        if os.fork():  # No longer the client's child, so that it need not be waited for.
            os._exit(0)
    host = hosts.choose(order["hub"])
    assert host

    async def run() -> None:
        await Caller(host, order["greeting"]).run(client)
        os._exit(0)  # A normal exit would wait for a thread that is stuck on a file.

    event_loop.run(run())


if __name__ == "__main__":
    main()
