"""Copy to and from a POSIX shell: by lrzsz, or else as text, with whichever programs it has."""

import asyncio
import base64
import contextlib
import hashlib
import posixpath
import re
import secrets
import zlib
from collections.abc import AsyncIterator, Callable, Iterable, Mapping

from serial_hub.console.driver import Console
from serial_hub.errors import Denied, HubError, Invalid, NotFound, Unsupported
from serial_hub.transfer.command_loop import ATTEMPTS, CommandLoop
from serial_hub.transfer.private_line import PrivateLine
from serial_hub.transfer.target import (
    READ_BACK,
    Copy,
    File,
    Progress,
    mismatch,
    require_within_limit,
)
from serial_hub.transfer.zmodem import Zmodem

# A shell of its own leaves the user's variables, aliases and history alone. Its first command is
# the loop, so that others see only this line.
_START = """command -p sh -c 'echo @0=$?\\;;read -r n l;eval "$l"'"""
# $f is the file, $d its folder, and $t the draft that takes its place once it is verified.
_SET_UP = (
    'r=0; while echo "@$n=$r;"; p=$n; read -r n l && [ "$n" ]; '
    'do [ "$n" = "$p" ] || { command eval "$l"; r=$?; }; done',
    "export LC_ALL=C; t=; s=$(stty -g 2>/dev/null) && stty -echo",
    """trap '[ -z "$t" ] || rm -f "$t"; [ -z "$s" ] || stty "$s"' EXIT; trap exit HUP INT TERM""",
)
# POSIX lets a terminal limit a line to 255 bytes, and Linux holds 4095 of unread input.
_LINE_CHARS, _BATCH_CHARS = 232, 3072
_GARBLED = 99
_READ_S, _MAX_READ_BYTES = 1.0, 32 * 1024
# A slow board's speed at reading and hashing a file.
_HASHED_BYTES_PER_S = 100_000
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


def _cksum(data: bytes) -> str:
    """zlib's CRC with the bits in the other order, over the data and then its length."""
    length = len(data).to_bytes((len(data).bit_length() + 7) // 8, "little")
    crc = zlib.crc32((data + length).translate(_REVERSED_BITS), 0xFFFFFFFF)
    return str(int(f"{crc:032b}"[::-1], 2))


def _hash(name: str) -> Callable[[bytes], str]:
    return lambda data: hashlib.new(name, data, usedforsecurity=False).hexdigest()


def _octal(data: bytes) -> str:
    """As a format for printf."""
    return re.sub(rb"[^\w ./,:=]", lambda byte: b"\\%03o" % byte[0][0], data).decode()


_CHECKSUMS: Mapping[str, Callable[[bytes], str]] = {
    **{f"{name}sum": _hash(name) for name in ("sha256", "sha1", "md5", "sha512")},
    "cksum": _cksum,
    "crc32": lambda data: f"{zlib.crc32(data):08x}",
}
_BASE64_ROW, _HEX_ROW = re.compile(r"[A-Za-z0-9+/=]+"), re.compile(r"(?:[0-9a-f]{2} *)+")
_ENCODERS = {
    "base64": _BASE64_ROW,
    "od -An -v -tx1": _HEX_ROW,
    "xxd -p": _HEX_ROW,
    """hexdump -v -e '32/1 "%02x" "\\n"'""": _HEX_ROW,
}


class Posix:
    def __init__(self, console: Console, line: PrivateLine, progress: Progress) -> None:
        self._console, self._line, self._progress = console, line, progress
        self._loop = CommandLoop(line)
        self._checksum: str | None = None

    async def put(self, file: File, remote: str) -> Copy:
        loop, data, draft = self._loop, file.data, f"serial-hub-{secrets.token_hex(4)}.part"
        async with self._session(remote):
            if await self._holds('[ -d "$f" ]'):
                await self._name(remote := posixpath.join(remote, file.name))
            await self._make_draft(remote, draft)
            if not self._checksum:
                await self._encoder()  # Refuse now if the copy could not be verified.
            if rz := await self._lrzsz("rz"):
                async with self._zmodem(f'(cd "$d" && {rz} -bqy)', len(data)) as zmodem:
                    await zmodem.send(draft, data)
            method = "zmodem" if rz else await self._write(data)
            checksum = await self._verify('"$t"', data, remote)
            if file.is_executable:
                await loop.ask('[ -e "$f" ] || chmod +x "$t"')
            await loop.require('mv -f "$t" "$f" && t=', f"cannot put {remote} in place")
        return Copy(remote, data, method, checksum)

    async def get(self, remote: str) -> Copy:
        async with self._session(remote):
            if not await self._holds('[ -f "$f" ] && [ -r "$f" ]'):
                if not await self._holds('[ -e "$f" ]'):
                    raise NotFound(f"the device has no file {remote}; check its name")
                await self._require_regular(remote)
                raise Denied(f"the device's user may not read {remote}; log in as one who may")
            size = await self._loop.number('a=$(wc -c <"$f") && echo "=$a;"')
            require_within_limit(remote, size)
            # sz takes the size from the file system, where the files of /proc have none.
            if await self._holds('[ -s "$f" ]') and (sz := await self._lrzsz("sz")):
                async with self._zmodem(f'{sz} -bq "$f"', size) as zmodem:
                    method, data = "zmodem", await zmodem.receive()
                if len(data) < size:
                    raise mismatch(remote)
            else:
                method, data = await self._read('"$f"', size, remote)
            return Copy(remote, data, method, await self._verify('"$f"', data, remote))

    @contextlib.asynccontextmanager
    async def _session(self, remote: str) -> AsyncIterator[None]:
        async with self._loop.running(self._console, _START):
            for command in _SET_UP:
                await self._loop.ask(command)
            await self._name(remote)
            self._checksum = await self._first(
                (name, _prints(f"printf a | {name}", of(b"a"))) for name, of in _CHECKSUMS.items()
            )
            yield

    async def _name(self, remote: str) -> None:
        """Set $f. Only a leading ~ is expanded, and no program can take it for an option."""
        start = "" if remote.startswith("/") else "./"
        if remote.partition("/")[0] == "~":
            start, remote = "$HOME", remote[1:]
        await self._with_text(_octal(remote.encode(self._line.charset)), f'f={start}$(printf "$a")')

    async def _make_draft(self, remote: str, draft: str) -> None:
        await self._loop.ask('[ -h "$f" ] && a=$(readlink -f "$f") && f=$a; d=${f%/*}/')
        if not await self._holds('[ -d "$d" ]'):
            raise NotFound(f"the device has no folder for {remote}; create it first")
        if await self._holds('[ -e "$f" ]'):
            await self._require_regular(remote)
        # The copy gives the draft the owner and the mode of the file that it replaces.
        if not await self._holds(
            f'{{ [ -w "$f" ] || [ ! -e "$f" ]; }} && t=${{d}}{draft} && '
            '{ cp -p "$f" "$t"; true >"$t"; }'
        ):
            raise Denied(f"the device cannot write {remote}; check permissions and free space")

    async def _require_regular(self, remote: str) -> None:
        if not await self._holds('[ -f "$f" ]'):
            raise Invalid(f"{remote} is not a regular file on the device; name one that is")

    async def _holds(self, test: str, patience_s: float = 0) -> bool:
        quiet = f"{{ {test}; }} >/dev/null 2>&1"
        return not (await self._loop.ask(quiet, patience_s=30 + patience_s)).status

    async def _first(self, tests: Iterable[tuple[str, str]]) -> str | None:
        for name, test in tests:
            if await self._holds(test):
                return name
        return None

    async def _lrzsz(self, name: str) -> str | None:
        if self._line.settings.data_bits != 8:
            return None
        return await self._first((each, f"{each} --version") for each in (name, f"l{name}"))

    @contextlib.asynccontextmanager
    async def _zmodem(self, command: str, size: int) -> AsyncIterator[Zmodem]:
        loop = self._loop
        await loop.start(f"{command} 2>/dev/null")
        zmodem = Zmodem(self._line, loop.end_of_command, lambda done: self._progress(done, size))
        try:
            yield zmodem
        except (HubError, asyncio.CancelledError):
            with contextlib.suppress(HubError):
                await zmodem.abort()
            raise
        finally:
            await zmodem.await_exit()
            await self._line.write(b"\x15\x15")  # Ctrl-U discards what the program left unread.

    async def _with_text(self, text: str, command: str) -> None:
        """Run `command` with `text` in $a, once all of that has arrived."""
        pieces = (text[at : at + _LINE_CHARS] for at in range(0, len(text), _LINE_CHARS))
        commands = ["a=", *(f"a=$a'{piece}'" for piece in pieces)]
        checked = f"if [ ${{#a}} = {len(text)} ]; then {command}; else (exit {_GARBLED}); fi"
        for _ in range(ATTEMPTS):
            if not (status := (await self._loop.ask(*commands, checked)).status):
                return
            if status != _GARBLED:
                raise self._loop.failure("the device cannot write the file")
            self._line.retries += 1
        raise HubError("the device keeps losing input; lower the baud rate, or use flow control")

    async def _write(self, data: bytes) -> str:
        has_base64 = await self._holds(_prints("echo YQ== | base64 -d", "a"))
        step = _BATCH_CHARS * 3 // 4 if has_base64 else _BATCH_CHARS // 4
        for start in range(0, len(data), step):
            part = data[start : start + step]
            if has_base64:
                await self._with_text(base64.b64encode(part).decode(), 'echo $a|base64 -d >>"$t"')
            else:
                await self._with_text(_octal(part), 'printf "$a" >>"$t"')
            self._progress(start + len(part), len(data))
        return "base64" if has_base64 else "printf"

    async def _encoder(self) -> str:
        encoder = await self._first((each, f"echo | {each}") for each in _ENCODERS)
        if not encoder or not await self._holds("dd count=0 </dev/null"):
            raise Unsupported(
                "the device cannot print a file; it needs dd, and base64, od, xxd or hexdump"
            )
        return encoder

    async def _read(self, file: str, size: int, remote: str) -> tuple[str, bytes]:
        if not size:
            return "shell", b""
        encoder, data = await self._encoder(), bytearray()
        step = min(int(_READ_S / self._line.settings.seconds_on_line(1)), _MAX_READ_BYTES)
        is_sized = await self._holds(f"[ -s {file} ]")
        for start in range(0, size, step):
            # A read in /proc can be short, so there the first dd fills the second one's blocks.
            source = f"dd if={file}" if is_sized else f"dd if={file} obs={step} 2>/dev/null | dd"
            part = f"{source} bs={step} skip={start // step} count=1 2>/dev/null"
            data += await self._read_part(part, encoder, min(step, size - start), remote)
            self._progress(len(data), size)
        return encoder.split()[0], bytes(data)

    async def _read_part(self, part: str, encoder: str, size: int, remote: str) -> bytes:
        """A broken row shows in the length. The whole file's checksum finds any other damage."""
        rows = _ENCODERS[encoder]
        for _ in range(ATTEMPTS):
            text = "".join((await self._loop.ask(f"{part} | {encoder}", rows=rows)).rows)
            with contextlib.suppress(ValueError):
                data = base64.b64decode(text) if rows is _BASE64_ROW else bytes.fromhex(text)
                if len(data) >= size:  # A log may have grown.
                    return data[:size]
            self._line.retries += 1
        raise mismatch(remote)

    async def _verify(self, file: str, data: bytes, remote: str) -> str:
        """A file that is only read may have grown, as logs do. Then its start must match."""
        name, is_draft = self._checksum, file == '"$t"'
        if not name:
            is_longer = is_draft and not await self._holds(f"[ $(wc -c <{file}) -eq {len(data)} ]")
            if is_longer or (await self._read(file, len(data), remote))[1] != data:
                raise mismatch(remote)
            return READ_BACK
        value = await asyncio.to_thread(_CHECKSUMS[name], data)
        sources = [f"{name} <{file}", *([] if is_draft else [f"head -c {len(data)} {file}|{name}"])]
        for source in sources:
            if await self._holds(_prints(source, value), len(data) / _HASHED_BYTES_PER_S):
                return f"{'cksum' if name == 'cksum' else name.removesuffix('sum')}:{value}"
        raise mismatch(remote)


def _prints(command: str, word: str) -> str:
    """The device compares, because a kernel line could break into the value on its way here."""
    return f'set -- $({command}); [ "$1" = {word} ]'
