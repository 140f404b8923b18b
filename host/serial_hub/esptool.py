"""Run esptool, and turn what it prints into progress, results and errors.

It is a subprocess because it is GPL and this project is MIT. Cancelling a call ends the process.
Images may hold secrets, so they pass through a folder that only their owner can enter.
"""

import asyncio
import configparser
import contextlib
import os
import re
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from serial_hub.errors import HubError, Invalid

Progress = Callable[[int, int], None]
"""Gets the bytes done and the bytes in all."""

SYNC_REQUEST = b"\xc0\x00\x08"
"""How the first packet that esptool sends to a chip begins."""

# These would change what esptool does to an image, or make it print for a terminal.
_WITHHELD_VARIABLES = {"ESPTOOL_FF", "ESPTOOL_FM", "ESPTOOL_FS", "FORCE_COLOR", "TTY_COMPATIBLE"}
_ADVICE = {
    "Could not open": "check the port's name and your rights to it, and close it in other programs",
    "Failed to connect": "hold the board's BOOT button, tap its reset button and try again",
    "Wrong chip argument": "check that this is the right board",
}
_USUAL_ADVICE = "check the cable and the power, and try again, perhaps at a lower baud rate"


class EsptoolError(HubError):
    def __init__(self, subject: str, cause: str, advice: str | None = None) -> None:
        advice = advice or next((_ADVICE[sign] for sign in _ADVICE if sign in cause), _USUAL_ADVICE)
        super().__init__(f"esptool failed on {subject}: {cause}; {advice}")
        self.cause = cause


def timeouts_for(round_trip_s: float, lag_s: float = 0) -> dict[str, float]:
    """What esptool's config file needs across a network, in seconds. Its defaults suit a cable.

    `lag_s` is how long earlier requests may still keep the chip busy.
    """
    if not (round_trip_s or lag_s):
        return {}
    return {
        # No longer than needed: a chip that is not in its bootloader costs 35 of these.
        "sync_timeout": round(0.3 + 2 * round_trip_s, 1),
        "mem_end_rom_timeout": round(3 + 4 * round_trip_s, 1),
        "timeout": round(3 + 4 * round_trip_s + lag_s, 1),
    }


@dataclass(frozen=True)
class Chip:
    name: str
    """Such as ESP32-S3."""
    mac: str | None
    flash_bytes: int | None


@dataclass(frozen=True)
class Written:
    chip: Chip
    verified: bool
    """False where the chip gives no hash, as with flash encryption."""


@dataclass(frozen=True)
class Esptool:
    port: str
    """A device, or a pyserial URL such as socket://host:port."""
    chip: str = "auto"
    baud_rate: int = 460_800
    min_timeouts: Mapping[str, float] = field(default_factory=dict)
    """By their names in esptool's config file. The user's own file may make them longer."""
    resets: bool = True
    """False if the caller puts the chip into its bootloader and takes it out again."""
    subject: str | None = None
    """What errors call the port, if not `port`."""
    watchdog: bool = False
    """Restart the chip by its watchdog, whatever `resets` is. After a download mode entered with
    the BOOT button, a reset through USB Serial/JTAG does not read that pin again."""

    async def identify(self) -> Chip:
        """Leaves the chip in its bootloader, as `read` does."""
        with tempfile.TemporaryDirectory() as folder:
            return _chip(await self._run(folder, ["flash-id"]))

    async def read(self, offset: int, size: int) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            await self._run(folder, ["read-flash", hex(offset), hex(size), "read.bin"])
            return Path(folder, "read.bin").read_bytes()

    async def write(
        self,
        images: Sequence[tuple[int, bytes]],
        on_progress: Progress = lambda done, total: None,
        hung_up: asyncio.Future[None] | None = None,
    ) -> Written:
        """Write and verify each offset's bytes, in the order given, and restart the chip.

        `hung_up` says that esptool has closed its socket, after which pyserial sleeps for 0.3 s.
        If every image is verified by then, that is not waited for.
        """
        done = dict.fromkeys((offset for offset, _ in images), 0)
        total = sum(len(content) for _, content in images)
        unfinished, unverified = list(images), len(images)
        finished: asyncio.Future[None] = asyncio.Future()

        def on_hang_up(_: object) -> None:
            if unverified <= 0:
                finished.set_result(None)

        def on_line(line: str) -> None:
            nonlocal unverified
            unverified -= "Hash of data verified" in line
            reached = re.match(r"Writing at (0x[0-9a-f]+)", line)
            if unfinished and (reached or line.startswith("Wrote ")):
                offset, content = unfinished[0] if reached else unfinished.pop(0)
                written = int(reached[1], 16) - offset if reached else len(content)
                done[offset] = max(done[offset], min(written, len(content)))
                on_progress(sum(done.values()), total)

        if hung_up:
            hung_up.add_done_callback(on_hang_up)
        with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as files:
            command, inherited = ["write-flash"], []
            for number, (offset, content) in enumerate(images):
                inherited += _store(Path(folder, f"image{number}.bin"), content, files)
                command += [hex(offset), f"image{number}.bin"]
            output = await self._run(
                folder, command, on_line, restart=True, inherited=inherited, finished=finished
            )
        return Written(_chip(output), unverified <= 0)

    async def restart(self) -> None:
        """Let the chip run its program again."""
        with tempfile.TemporaryDirectory() as folder:
            await self._run(folder, ["read-mac"], restart=True)

    async def _run(
        self,
        folder: str,
        command: Sequence[str],
        on_line: Callable[[str], None] = lambda line: None,
        *,
        restart: bool = False,
        inherited: Sequence[int] = (),
        finished: asyncio.Future[None] | None = None,
    ) -> str:
        """Once `finished` is done, esptool is ended, and fails only if it has printed an error."""
        after = "watchdog-reset" if self.watchdog else "hard-reset" if self.resets else "no-reset"
        is_path = sys.platform != "win32" and "://" not in self.port
        config = Path(folder, "esptool.cfg")
        await asyncio.to_thread(_write_config, config, self.min_timeouts)
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-u", "-X", "utf8", "-m", "esptool"),
            f"--port={Path(self.port).absolute() if is_path else self.port}",
            f"--chip={self.chip}",
            f"--baud={self.baud_rate}",
            f"--before={'default-reset' if self.resets else 'no-reset'}",
            f"--after={after if restart else 'no-reset'}",
            *command,
            cwd=folder,
            pass_fds=inherited,
            env=_environment() | {"ESPTOOL_CFGFILE": str(config)},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
        )
        assert process.stdout
        if finished:
            finished.add_done_callback(lambda _: _kill(process))
        lines = []
        try:
            async for line in process.stdout:
                lines.append(line.decode(errors="replace").strip())
                on_line(lines[-1])
            status = await process.wait()
        finally:
            _kill(process)
            await process.wait()
        output = "\n".join(lines)
        if status and ((cause := _cause(output)) or not (finished and finished.done())):
            raise EsptoolError(self.subject or self.port, cause or f"it ended with status {status}")
        return output


def _kill(process: asyncio.subprocess.Process) -> None:
    if process.returncode is None:
        process.kill()


def _store(path: Path, content: bytes, files: contextlib.ExitStack) -> list[int]:
    """Return the descriptors that esptool needs. On Linux, not even a kill leaves a copy behind."""
    descriptors: list[int] = []
    if sys.platform == "linux":
        nameless = files.enter_context(tempfile.TemporaryFile(dir=path.parent))  # noqa: SIM115
        nameless.write(content)
        nameless.flush()
        path.symlink_to(f"/proc/self/fd/{nameless.fileno()}")
        descriptors.append(nameless.fileno())
    else:
        path.write_bytes(content)
    return descriptors


def _write_config(path: Path, min_timeouts: Mapping[str, float]) -> None:
    """esptool reads only one config file, so this one carries the user's options too."""
    origin, options = _users_config()
    for name, least in min_timeouts.items():
        try:
            options[name] = str(max(least, float(options.get(name, 0))))
        except ValueError:
            raise Invalid(
                f"{origin}: {name} is {options[name]!r}; give it in seconds, such as 0.5"
            ) from None
    config = configparser.RawConfigParser()
    config["esptool"] = options
    with path.open("w", encoding="utf-8") as file:
        config.write(file)


def _users_config() -> tuple[Path | None, dict[str, str]]:
    """The first file with an [esptool] section, in the order in which esptool looks."""
    home = Path.home()
    folder = home / ("AppData/Local" if sys.platform == "win32" else ".config") / "esptool"
    names = ("esptool.cfg", "setup.cfg", "tox.ini")
    paths = [place / name for place in (folder, home) for name in names]
    if chosen := os.environ.get("ESPTOOL_CFGFILE"):
        paths.insert(0, Path(chosen))
    for path in paths:
        config = configparser.RawConfigParser()
        with contextlib.suppress(UnicodeError, configparser.Error):  # esptool skips it too.
            config.read(path, encoding="utf-8-sig")
            return path, dict(config.items("esptool"))
    return None, {}


def _environment() -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if name not in _WITHHELD_VARIABLES}
    return kept | {"NO_COLOR": "1", "COLUMNS": "1000"}


def _chip(output: str) -> Chip:
    def after(label: str) -> str:
        found = re.search(rf"^{label} *(.*)$", output, re.MULTILINE)
        return found[1] if found else ""

    size = re.fullmatch(r"(\d+)([KM])B", after("Detected flash size:"))
    return Chip(
        name=after("Connected to").partition(" on ")[0],
        mac=after("MAC:") or None,
        flash_bytes=int(size[1]) << (10 if size[2] == "K" else 20) if size else None,
    )


def _cause(output: str) -> str:
    """esptool's own error, else its complaint about the arguments, else a traceback's last line."""
    for pattern in (
        r"error occurred: (.+(?:\n\(.+\))?)",
        r"(Invalid value.+?)[\s│|]*$",
        r"^(\S*(?:Error|Exception)\b.*)",
    ):
        if found := re.findall(pattern, output, re.MULTILINE):
            return str(found[-1]).replace("\n", " ").rstrip(".!")
    return ""
