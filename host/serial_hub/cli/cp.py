"""serial-hub cp: `put_file` and `get_file`, under a progress bar."""

import re
from pathlib import Path
from typing import Annotated, Any

from serial_hub.cli import options
from serial_hub.cli.commands import Group, argument, option
from serial_hub.cli.console import JsonFlag, diagnose, print_json
from serial_hub.errors import Invalid
from serial_hub.files.names import leads_away
from serial_hub.text.lines import readable

app = Group()

_URL = re.compile(r"(\w+://(?:\[[^\]]*\])?[^:/]*(?::\d+(?=[:/?]))?[^:]*):(.*)", re.DOTALL)


@app.command()
@options.with_line_settings
def cp(
    settings: dict[str, Any],
    source: Annotated[str, argument("FROM", "A file, or PORT:REMOTE.")],
    target: Annotated[str, argument("TO", "PORT:REMOTE, or a file or folder.")],
    shell: Annotated[
        str | None, option("--shell posix|uboot|micropython", "The profile's, or recognised.")
    ] = None,
    overwrite: Annotated[bool, option("--overwrite", "Replace a file on this computer.")] = False,
    charset: options.Charset = None,
    as_json: JsonFlag = False,
) -> None:
    """Copy a file to or from a device's shell, U-Boot or MicroPython, and verify it."""
    on_source, on_target = on_device(source), on_device(target)
    arguments: dict[str, Any] = {"shell": shell}
    if on_target and (not on_source or Path(source).is_file()):
        tool, (port, remote) = "put_file", on_target
        arguments |= {"path": source}
    elif on_source and (not on_target or Path(target).parent.is_dir()):
        tool, (port, remote) = "get_file", on_source
        arguments |= {"path": target, "overwrite": overwrite}
    else:
        raise Invalid(
            "one of FROM and TO must be a file here, and the other PORT:REMOTE, as in: "
            "serial-hub cp app.bin /dev/ttyUSB0:/tmp/"
        )
    arguments["remote"] = remote or "."
    result = options.call_on_port(port, tool, arguments, "copying", charset=charset, **settings)
    if as_json:
        print_json(result)
        return
    place = result["remote" if tool == "put_file" else "path"]
    how = f"in {result['elapsed_ms'] / 1000:.1f} s by {result['method']}"
    diagnose(readable(f"copied {result['bytes']} bytes to {place} {how}, verified"))


def on_device(word: str) -> tuple[str, str] | None:
    """PORT and REMOTE. A port's own colons are those of a URL, or of a path that exists."""
    if "://" in word:
        url = _URL.fullmatch(word)
        is_only_a_port = url and url[2].isdigit() and not re.search(r":\d+$", url[1])
        return (url[1], url[2]) if url and not is_only_a_port else None
    colons = [found.start() for found in re.finditer(":", word)]
    if not colons or colons[0] == 0 or Path(word).drive.endswith(":"):
        return None
    at = next((at for at in reversed(colons) if _exists(Path(word[:at]))), colons[0])
    return word[:at], word[at + 1 :]


def _exists(path: Path) -> bool:
    """On Windows, to ask that of COM5 would open it."""
    return not leads_away(path, folders=()) and path.exists()
