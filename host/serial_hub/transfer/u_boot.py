"""Copy to U-Boot's memory with `loady`, and from it with `md`."""

import asyncio
import contextlib
import re
import time
import zlib
from collections.abc import AsyncIterator

from serial_hub.console.driver import Console
from serial_hub.errors import HubError, Invalid, NotFound, Unsupported
from serial_hub.hub.reader import Goal
from serial_hub.transfer.private_line import PrivateLine, log_line_in
from serial_hub.transfer.target import (
    READ_BACK,
    Copy,
    File,
    Progress,
    mismatch,
    require_within_limit,
)
from serial_hub.transfer.xmodem import CAN, Sender

_NUMBER = re.compile(r"(?:0x)?[0-9a-f]{1,16}", re.IGNORECASE)
_VARIABLE = re.compile(r"\$(\w{1,64})|\$\{(\w{1,64})\}", re.ASCII)
_ROW = re.compile(r"\r*([0-9a-f]{8,16}):((?: [0-9a-f]{2}){1,16})  ")
_START_MS = 15_000
_ROW_BYTES, _ROW_S = 16, 2.0
_ATTEMPTS = 3
_QUIET_S = 0.3


class UBoot:
    def __init__(self, console: Console, line: PrivateLine, progress: Progress) -> None:
        self._console, self._line, self._progress = console, line, progress

    async def put(self, file: File, remote: str) -> Copy:
        address = await self._number(remote, "an address, such as 0x40200000 or $loadaddr")
        if not file.data:
            raise Invalid(f"{file.name} is empty, so there is nothing to load")
        sender = Sender(_Loady(self._line), lambda done: self._progress(done, len(file.data)))
        async with self._running(f"loady {address:#x}", stop=CAN * 8):
            self._line.retries += (await sender.send(file, "ymodem", _START_MS))["retries"]
        return Copy(f"{address:#x}", file.data, "loady", await self._verify(address, file.data))

    async def get(self, remote: str) -> Copy:
        form = "ADDRESS+LENGTH in hex, such as 0x40200000+0x100 or $loadaddr+$filesize"
        start, _, length = remote.partition("+")
        address, size = await self._number(start, form), await self._number(length, form)
        if not size:
            raise Invalid(f"{remote} has a length of 0; give {form}")
        require_within_limit(remote, size)
        data = await self._read(address, size)
        return Copy(f"{address:#x}+{size:#x}", data, "md", await self._verify(address, data))

    async def _number(self, text: str, form: str) -> int:
        text = text.strip()
        if variable := _VARIABLE.fullmatch(text):
            name = variable[1] or variable[2]
            text = (await self._console.run(f"printenv {name}")).output.partition("=")[2].strip()
            if not _NUMBER.fullmatch(text):
                raise NotFound(f"U-Boot's variable {name} holds no number; give {form}")
        if not _NUMBER.fullmatch(text):
            raise Invalid(f"U-Boot has memory in place of files; as the remote name give {form}")
        return int(text, 16)

    @contextlib.asynccontextmanager
    async def _running(self, command: str, stop: bytes) -> AsyncIterator[None]:
        """The command's output is diverted. After a failure, `stop` ends it."""
        console, line = self._console, self._line
        await console.type(command)
        try:
            with line.diverted():
                try:
                    await console.enter()
                    end_of_echo = await line.next_line(time.monotonic() + _ROW_S)
                    line.pass_on(line.bytes_of(end_of_echo or ""))
                    yield
                except (HubError, asyncio.CancelledError):
                    with contextlib.suppress(HubError):
                        await line.write(stop)
                        while text := await line.next_line(time.monotonic() + _QUIET_S):
                            if not _ROW.match(text):
                                line.pass_on_lines_in(line.bytes_of(text))
                    raise
        except (HubError, asyncio.CancelledError):
            with contextlib.suppress(HubError):
                await console.finish(_START_MS)
            raise
        await console.finish(_START_MS)

    async def _read(self, address: int, size: int) -> bytes:
        rows: dict[int, bytes] = {}
        starts, stalls = range(address, address + size, _ROW_BYTES), 0
        while wanted := [start for start in starts if start not in rows]:
            first, before = wanted[0], len(rows)
            end = next((start for start in starts if start > first and start in rows), starts.stop)
            self._line.retries += bool(rows)
            async with self._running(f"md.b {first:#x} {end - first:#x}", b"\x03"):
                async for start, row in self._rows(range(first, end, _ROW_BYTES)):
                    rows[start] = row
                    self._progress(len(rows) * _ROW_BYTES, size)
            if (stalls := 0 if len(rows) > before else stalls + 1) == _ATTEMPTS:
                raise HubError(f"md did not show {first:#x}; read what U-Boot printed")
        return b"".join(rows[start] for start in starts)

    async def _rows(self, starts: range) -> AsyncIterator[tuple[int, bytes]]:
        """The intact ones, each with its address."""
        line, is_rest_of_row = self._line, False
        row_s = _ROW_S + line.settings.seconds_on_line(100)
        while text := await line.next_line(time.monotonic() + row_s):
            row, log_line = _ROW.match(text), log_line_in(text)
            if len(log_line) > _ROW_BYTES:  # A shorter one is a row's own column of text.
                line.pass_on_line(log_line)
                is_rest_of_row = is_rest_of_row or not text.startswith(log_line)
            elif row and (start := int(row[1], 16)) in starts:
                if len(data := bytes.fromhex(row[2])) == min(_ROW_BYTES, starts.stop - start):
                    yield start, data
                if start == starts[-1]:
                    return
            elif text.startswith("Unknown command"):
                line.pass_on_line(text)
                raise Unsupported("this U-Boot has no md; build it with CONFIG_CMD_MEMORY")
            elif is_rest_of_row:
                is_rest_of_row = False
            else:
                line.pass_on_line(text)

    async def _verify(self, address: int, data: bytes) -> str:
        value = f"{zlib.crc32(data):08x}"
        output = (await self._console.run(f"crc32 {address:#x} {len(data):#x}")).output
        if f"==> {value}" in output:
            return f"crc32:{value}"
        if "Unknown command" in output and await self._read(address, len(data)) == data:
            return READ_BACK
        raise mismatch(f"the memory at {address:#x}")


class _Loady:
    """The YMODEM sender's `Channel` to loady, which passes on the lines that U-Boot prints."""

    def __init__(self, line: PrivateLine) -> None:
        self._line = line
        self._heard = b""

    async def listen(self, goal: Goal) -> bytes:
        line = self._line
        if not line.unread:
            await line.await_bytes((goal.timeout_ms or 0) / 1000)
        if not goal.max_bytes:
            await line.await_bytes(_QUIET_S / 4)
        if b"Unknown command" in self._heard + line.unread:
            raise Unsupported("this U-Boot has no loady; build it with CONFIG_CMD_LOADB")
        return self._take(goal.max_bytes or len(line.unread))

    async def write(self, packet: bytes) -> None:
        self._take(len(self._line.unread))
        await self._line.write(packet)

    def _take(self, count: int) -> bytes:
        data = self._line.take(count)
        lines, end, self._heard = (self._heard + data).rpartition(b"\n")
        self._line.pass_on_lines_in(lines + end)
        return data
