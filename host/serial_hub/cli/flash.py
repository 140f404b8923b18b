"""serial-hub flash: the `flash` tool, under a progress bar."""

from pathlib import Path
from typing import Annotated, Any

from serial_hub.cli import options
from serial_hub.cli.commands import Group, argument, option
from serial_hub.cli.console import JsonFlag, diagnose, print_json, warn
from serial_hub.errors import Invalid, NotFound
from serial_hub.text.lines import readable

app = Group()


@app.command()
def flash(
    port: options.Port,
    images: Annotated[
        list[str],
        argument("OFFSET FILE...", "Pairs such as 0x10000 app.bin, or one ESP-IDF build folder."),
    ],
    chip: Annotated[str | None, option("NAME", "Refuse any other, such as esp32s3.")] = None,
    baud: Annotated[int | None, option("--baud --baud-rate -b", "While writing (921600).")] = None,
    reset: Annotated[str, option("auto|none", "none leaves the control lines alone.")] = "auto",
    as_json: JsonFlag = False,
) -> None:
    """Flash the ESP chip on a port, without closing anything, and show its boot log."""
    arguments = {**_what_to_flash(images), "chip": chip, "baud_rate": baud, "reset": reset}
    result = options.call_on_port(port, "flash", arguments, "flashing")
    if as_json:
        print_json(result)
        return
    checked = "verified" if result["verified"] else "not verified"
    seconds = result["elapsed_ms"] / 1000
    written = f"{result['bytes_written']} bytes to the {result['chip']}"
    diagnose(f"wrote {written} in {seconds:.1f} s, {checked}")
    warn(result)
    if not result["reset"]:
        diagnose("the chip was not reset; press its reset button to start the new firmware")
    if boot_log := result.get("boot_log"):
        print(readable(boot_log).removesuffix("\n"))


def _what_to_flash(words: list[str]) -> dict[str, Any]:
    if len(words) == 1 and Path(words[0]).is_dir():
        return {"build_dir": words[0]}
    if len(words) == 1 and not Path(words[0]).exists():
        raise NotFound(f"{words[0]} does not exist; give a build folder, or 0x10000 app.bin")
    if len(words) % 2:
        raise Invalid("give an offset before each file, as in: 0x10000 app.bin")
    pairs = zip(words[::2], words[1::2], strict=True)
    return {"images": [{"offset": offset, "path": path} for offset, path in pairs]}
