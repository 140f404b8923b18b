"""The tool that sends a file."""

import asyncio
import time
from typing import Annotated

from pydantic import Field

from serial_hub.errors import HubError
from serial_hub.links.pacing import Pacing
from serial_hub.operations.base import Milliseconds
from serial_hub.tools.files import reachable
from serial_hub.tools.frames.arguments import one_of
from serial_hub.tools.tool import Call, OnConnection, Result, tool
from serial_hub.transfer.target import File
from serial_hub.transfer.xmodem import PROTOCOLS, Sender, StreamChannel

Delay = Annotated[int, Field(ge=0, le=60_000)]


class SendFileArguments(OnConnection):
    path: str
    protocol: Annotated[str, one_of(["raw", *PROTOCOLS], xmodemcrc="xmodem")] = "raw"
    timeout_ms: Milliseconds = Field(60_000, description="How long the receiver may take to start")
    char_delay_ms: Delay = Field(0, description="raw: pause between bytes")
    line_delay_ms: Delay = Field(0, description="raw: pause after each line")
    chunk_bytes: int | None = Field(None, ge=1, description="raw: pause after this many bytes")
    chunk_delay_ms: Delay = 0

    @property
    def pacing(self) -> Pacing:
        return Pacing(self.char_delay_ms, self.line_delay_ms, self.chunk_bytes, self.chunk_delay_ms)

    def require_consistent(self) -> None:
        if self.protocol != "raw" and self.pacing != Pacing():
            raise ValueError(f"in {self.protocol} the receiver sets the pace; leave pacing out")
        if bool(self.chunk_bytes) != bool(self.chunk_delay_ms):
            raise ValueError("pass chunk_bytes and chunk_delay_ms together")


@tool(destructive=True)
async def send_file(call: Call, arguments: SendFileArguments) -> Result:
    """Send a file as it is (raw), or by XMODEM or YMODEM; for those, first start the receiver on
    the device (such as loady or rx). No one else can write meanwhile. The cursor stays.
    """
    connection, port, protocol = call.connection, call.connection.port, arguments.protocol
    path = await asyncio.to_thread(reachable, call.client, arguments.path, writing=False)
    file = await asyncio.to_thread(File.read, path)
    size, started = len(file.data), time.monotonic()

    def progress(done: int) -> None:
        call.progress(done, size, f"sent {done} of {size} bytes")

    details: Result = {}
    job = None
    try:
        async with connection.exclusive_job("send_file", arguments.pacing) as job:
            text = f"sending {file.name} ({size} bytes, {protocol})"
            port.note("transfer", text, connection.name)
            if protocol == "raw":
                await job.send_all(file.data, progress)
            else:
                sender = Sender(StreamChannel(connection, job), progress)
                details = await sender.send(file, protocol, arguments.timeout_ms)
    except HubError as error:
        if job and protocol == "raw":
            done = f"{job.written} of {size} bytes"
            raise error.reworded(f"the file stopped after {done}: {error}") from None
        raise
    elapsed_ms = round((time.monotonic() - started) * 1000)
    sent = {"path": str(path), "protocol": protocol, "bytes": size, "elapsed_ms": elapsed_ms}
    return sent | details
