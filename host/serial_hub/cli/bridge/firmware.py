"""The commands that put firmware on a bridge: over USB at first, and then over its link."""

import asyncio
import contextlib
import dataclasses
import re
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from serial_hub.cli.bridge import carriers
from serial_hub.cli.bridge.pairings import BridgeName
from serial_hub.cli.bridge.passwords import WIFI_VARIABLE, ask_password, one_line
from serial_hub.cli.commands import argument, option
from serial_hub.cli.console import (
    JsonFlag,
    diagnose,
    inert,
    print_json,
    print_result,
    progress_bar,
    warn,
)
from serial_hub.errors import HubError, Invalid

if TYPE_CHECKING:
    from serial_hub.provisioning.image import MergedImage

_WIRING = "Wiring (what is left out stays as it is, or takes the board's default)"
_UART_HELP = (
    "Pins (tx, rx, rts, cts, de, dtr_out, rts_out, en, boot) and settings at boot (baud, "
    "data_bits, stop_bits, parity, flow), such as tx=17,rx=18,en=none,baud=9600."
)


def flash(
    port: Annotated[str, argument("PORT", "The board's USB port.")],
    name: Annotated[str | None, option("NAME", "The bridge's name on the network.")] = None,
    wifi: Annotated[
        str | None, option("SSID", f"Its password is asked for, or in {WIFI_VARIABLE}.")
    ] = None,
    board: Annotated[
        str | None, option("NAME", "devkitc-1 (a new one's default), devkitc-1-psram or xiao.")
    ] = None,
    image: Annotated[
        Path | None, option("FILE", "A release's merged image, in place of building one.")
    ] = None,
    config_only: Annotated[bool, option("--config-only", "Leave the firmware as it is.")] = False,
    new_identity: Annotated[
        bool, option("--new-identity", "Make a new key and token, which unpairs other computers.")
    ] = False,
    replace: Annotated[bool, option("--replace", "Take the name from another bridge.")] = False,
    tcp_port: Annotated[
        int | None, option("N", "Where it listens (7000).", min=1, max=65535)
    ] = None,
    listen: Annotated[
        str | None, option("URL", "Wait for tcp://, ws:// or kcp://[:PORT].", carriers.PANEL)
    ] = None,
    dial: carriers.Dial = None,
    user: carriers.User = None,
    ca: carriers.Ca = None,
    cleartext: carriers.Cleartext = False,
    hub_listens: carriers.HubListens = None,
    baud: Annotated[int, option("N", "The speed of flashing.", min=9600)] = 460_800,
    uart0: Annotated[str | None, option("KEY=VALUE,…", _UART_HELP, _WIRING)] = None,
    uart1: Annotated[str | None, option("KEY=VALUE,…", "The same, or off.", _WIRING)] = None,
    led: Annotated[str | None, option("GPIO", "The status LED's pin, or none.", _WIRING)] = None,
    led_kind: Annotated[
        str | None, option("high|low|rgb", "The level that lights it; rgb is a WS2812.", _WIRING)
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Make an ESP32-S3 a bridge, or change one, and pair with it."""
    from serial_hub.bridge import pairing
    from serial_hub.esptool import Esptool
    from serial_hub.provisioning import provision, ways, wiring

    if config_only and image:
        raise Invalid("--config-only writes no firmware; leave out either it or --image")
    name = None if name is None else pairing.checked_name(one_line(name, "--name"))
    board = wiring.checked_board(board) if board else _board_of_release(image)
    uarts = {
        number: wiring.parse_uart(f"--uart{number}", text)
        for number, text in enumerate((uart0, uart1))
        if text is not None
    }
    given = {"name": name, "port": tcp_port, "led_kind": led_kind and led_kind.lower()}
    settings: dict[str, Any] = {key: value for key, value in given.items() if value is not None}
    if led is not None:
        settings["led"] = wiring.parse_pin("--led", led)
    if wifi is not None:
        wifi = one_line(wifi, "--wifi")
        password = ask_password(WIFI_VARIABLE, wifi, "an open network")
        settings |= {"wifi_ssid": wifi, "wifi_password": password}
    settings |= carriers.dial_changes(listen, dial, user, ca, cleartext)
    settings |= {} if listen is None else _listen_changes(listen, tcp_port)
    listener = ways.parse_hub_listens(hub_listens) if hub_listens else None
    provision.check_settings(settings)

    board_is_guessed = not (board or image or config_only)
    if board_is_guessed:
        boards = (each.board for each in pairing.load_accepted()[0] if each.name == name)
        board = next(boards, None) or wiring.DEFAULT_BOARD
    firmware = None if config_only else _merged_image(image or str(board))
    order = provision.Order(
        firmware, board, board_is_guessed, settings, uarts, new_identity, replace, listener
    )
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that esptool ends too.
    with progress_bar("Writing") as on_progress:
        result = asyncio.run(provision.flash(Esptool(port, baud_rate=baud), order, on_progress))
    if as_json:
        print_json(result)
    else:
        _print_flashed(result)


def update(
    name: BridgeName,
    board: Annotated[
        str | None, option("NAME", "Its kind of board, if not what it was flashed as.")
    ] = None,
    image: Annotated[
        Path | None, option("FILE", "A release's -app.bin image, in place of building one.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Send a bridge new firmware over its link. It goes back to the old one if that fails."""
    from serial_hub.bridge import pairing
    from serial_hub.provisioning import platformio, wiring
    from serial_hub.provisioning.image import read_file
    from serial_hub.provisioning.update import update

    known = pairing.require(name)
    board = wiring.checked_board(board) if board else known.board
    if board and (meant_for := _board_of_release(image)) not in (None, board):
        raise Invalid(
            f"{image} is for a {meant_for}, and bridge {known.name} is a {board}; "
            f"use that board's image, or add --board {meant_for}"
        )
    if image:
        firmware, subject = read_file(image), str(image)
    elif board:
        firmware, subject = platformio.build(board).app, "the build"
    else:
        raise Invalid(
            f"the board of bridge {known.name} is not known; give --board or --image, "
            "or if 'bridge serve' runs it, upgrade serial-hub there"
        )
    with contextlib.ExitStack() as sending:
        on_progress = sending.enter_context(progress_bar("Sending"))

        def on_sent() -> None:
            sending.close()
            diagnose(f"{known.name} is restarting; it keeps the new firmware if that gets online")

        result = asyncio.run(update(known.name, firmware, subject, on_progress, on_sent))
    sentence = {
        "updated": "{name} was updated, and the new firmware ({firmware}) stays",
        "unchanged": "{name} already runs this firmware ({firmware})",
        "rolled_back": "{name} rolled back to its old firmware ({firmware})",
    }[result["outcome"]]
    print_result(result, as_json, sentence.format(**result))
    if result["outcome"] == "rolled_back":
        raise HubError(f"{subject} crashed or did not get online; check that it is for this board")
    if board != known.board and (stored := pairing.load(known.name)):
        pairing.save(dataclasses.replace(stored, board=board))


def _listen_changes(listen: str, tcp_port: int | None) -> dict[str, Any]:
    from serial_hub.provisioning import ways

    place = ways.parse_listen(listen)
    if place.host != "0.0.0.0":
        raise Invalid(
            f"a board listens on all its addresses; give --listen {place.scheme}://:{place.port}"
        )
    has_port = re.search(r":\d+(/|$)", listen)
    if has_port and tcp_port not in (None, place.port):
        raise Invalid("--listen and --tcp-port name different ports; leave out --tcp-port")
    return {"listen": place.scheme, "dial": None} | ({"port": place.port} if has_port else {})


def _board_of_release(image: Path | None) -> str | None:
    from serial_hub.provisioning.wiring import BOARDS

    named = image and re.match(r"serial-hub-bridge-([a-z0-9-]+)", image.name)
    board = named[1].removesuffix("-app") if named else None
    return board if board in BOARDS else None


def _merged_image(source: Path | str) -> "MergedImage":
    """From a file, or built for a board."""
    from serial_hub.provisioning import image, platformio

    if isinstance(source, Path):
        return image.MergedImage.parse(image.read_file(source), str(source))
    return image.MergedImage.merge(**vars(platformio.build(source)))


def _print_flashed(result: dict[str, Any]) -> None:
    warn(result)
    if result["previous_name"] not in (None, result["name"]):
        diagnose(f"this bridge was called {result['previous_name']}")
    if result["previous_name"] and result["identity"] == "new":
        diagnose("other computers must import its pairing again")
    network = f"{result['wifi']}{' with no password' if result['wifi_is_open'] else ''}"
    print(inert(f"{result['name']} is flashed and paired, and is joining {network}"))
    for number, uart in enumerate(result["uarts"]):
        wiring = ",".join(f"{key}={value}" for key, value in uart.items())
        print(f"{result['endpoint']}/{number}  {wiring}")
